//! One module for each question that the harness answers.

mod busy_calls;
mod calls;
mod contender;
mod events;
mod fanout;
mod flood;
mod group;
mod group_calls;
mod growth;
mod http2;
mod idle;
mod large;
mod load;
mod mcp_calls;
mod mixed;
mod neighbours;
mod overload;
mod restart;
mod resume;
mod rules;
mod scale;
mod scopes;
mod search;
mod secured;
mod servers;
mod soak;
mod stampede;
mod teams;
mod users;
mod webhooks;

use anyhow::Result;
use clap::{Command, FromArgMatches, Subcommand, builder::PossibleValuesParser};

use crate::{Setup, report::Report};

#[derive(Subcommand)]
pub enum Scenario {
    /// Memory per stream, CPU per delivery and latency, beside Nchan and a bare write loop
    Fanout(fanout::BesideNchan),
    /// The same beside mcp-proxy and the SDK servers, at a size that they accept
    McpFanout(fanout::BesideMcp),
    /// CPU per delivery beside Nchan and the bare write loop, event by event
    Delivery(fanout::BesideFloor),
    /// CPU for a client to join, beside Nchan
    Joins(fanout::Joins),
    /// The costs of a TLS stream, beside Nchan with TLS
    Tls(fanout::OverTls),
    /// A million streams over HTTP/2
    Http2(http2::Options),
    /// Push clients and pollers of one event: the server's load, memory, and CPU beside a listen and Nchan
    Events(events::Options),
    /// The latency and CPU of webhooks, with and without dead receivers
    Webhooks(webhooks::Options),
    /// CPU per relayed call, beside nginx, HAProxy, Envoy and a minimal hyper proxy
    Calls(calls::BesideProxies),
    /// CPU per call and per list, beside FastMCP's proxy and nginx
    McpCalls(mcp_calls::Options),
    /// CPU per call with TLS, a JWT, rules and an audit line, beside nginx with TLS and an access log
    Secured(load::Load),
    /// CPU per call through a group, beside a direct one
    GroupCalls(group_calls::Options),
    /// Calls for each CPU-second, with two workers and with one
    Workers(load::Load),
    /// CPU and memory for a large answer, beside nginx
    Large(large::Options),
    /// CPU per call with an API key, a JWT and a login token
    Auth(load::Load),
    /// CPU per call with a JWT, 100 rules, a quota and an audit line, beside a plain call
    Policy(load::Load),
    /// The latency of calls during a fan-out
    BusyCalls(busy_calls::Options),
    /// Upstream calls when every client lists again at once
    Stampede(stampede::Options),
    /// Ten times the streams, URIs, scopes and servers
    Scale(scale::Options),
    /// Memory and bytes of /metrics for each idle server
    Servers(servers::Options),
    /// CPU and keep-alives while nothing happens
    Idle(idle::Options),
    /// Mixed filters on one listen to the TypeScript server
    Mixed(mixed::Options),
    /// Killing and restarting each SDK server under its streams
    Restart(restart::Options),
    /// A whole fleet comes back to a new process
    Resume(resume::Options),
    /// One more file among thousands, beside calls and streams
    Teams(teams::Options),
    /// Users with tokens of their own on one listen
    Users(users::Options),
    /// Clients that each add a new URI
    Growth(growth::Options),
    /// A stalled reader in a flood
    Flood(flood::Options),
    /// Twice the stream limit
    Overload(overload::Options),
    /// Clients of a group of many servers
    Group(group::Options),
    /// CPU per search of 10,000 tools, and the size of a searchable group's list
    Search(search::Options),
    /// Streams on a group whose servers have access rules
    Rules(rules::Options),
    /// Users with a scope and a listen of their own
    Scopes(scopes::Options),
    /// Memory and descriptors over minutes of joins, leaves, events and calls
    Soak(soak::Options),
    /// Polite clients beside one noisy tenant, for each kind of noise
    Noisy(neighbours::Each),
    /// All those noises in turn for twenty minutes, with server restarts and reloads
    NoisySoak(neighbours::Soak),
}

impl Scenario {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        match self {
            Self::Fanout(options) => options.run(setup, report).await,
            Self::McpFanout(options) => options.run(setup, report).await,
            Self::Tls(options) => options.run(setup, report).await,
            Self::Http2(options) => options.run(setup, report).await,
            Self::Events(options) => options.run(setup, report).await,
            Self::Webhooks(options) => options.run(setup, report).await,
            Self::Calls(options) => options.run(setup, report).await,
            Self::McpCalls(options) => options.run(setup, report).await,
            Self::Secured(load) => secured::run(load, setup, report).await,
            Self::GroupCalls(options) => options.run(setup, report).await,
            Self::Servers(options) => options.run(setup, report).await,
            Self::Delivery(options) => options.run(setup, report).await,
            Self::Joins(options) => options.run(setup, report).await,
            Self::Workers(load) => load.run_with_two_workers(setup, report).await,
            Self::Large(options) => options.run(setup, report).await,
            Self::Rules(options) => options.run(setup, report).await,
            Self::Scopes(options) => options.run(setup, report).await,
            Self::Auth(load) => load.run_authenticated(setup, report).await,
            Self::Policy(load) => load.run_under_policy(setup, report).await,
            Self::BusyCalls(options) => options.run(setup, report).await,
            Self::Stampede(options) => options.run(setup, report).await,
            Self::Scale(options) => options.run(setup, report).await,
            Self::Idle(options) => options.run(setup, report).await,
            Self::Mixed(options) => options.run(setup, report).await,
            Self::Restart(options) => options.run(setup, report).await,
            Self::Users(options) => options.run(setup, report).await,
            Self::Teams(options) => options.run(setup, report).await,
            Self::Resume(options) => options.run(setup, report).await,
            Self::Growth(options) => options.run(setup, report).await,
            Self::Flood(options) => options.run(setup, report).await,
            Self::Overload(options) => options.run(setup, report).await,
            Self::Group(options) => options.run(setup, report).await,
            Self::Search(options) => options.run(setup, report).await,
            Self::Soak(options) => options.run(setup, report).await,
            Self::Noisy(options) => options.run(setup, report).await,
            Self::NoisySoak(options) => options.run(setup, report).await,
        }
    }
}

fn parser() -> Command {
    Scenario::augment_subcommands(Command::new("scenario").no_binary_name(true))
}

pub fn names() -> PossibleValuesParser {
    // clap wants names that live for ever, and this runs once.
    PossibleValuesParser::new(
        Box::leak(Box::new(parser()))
            .get_subcommands()
            .map(Command::get_name),
    )
}

/// Every scenario that is not skipped, with its default options.
pub fn all_except(skip: &[String]) -> Result<Vec<Scenario>> {
    let commands = parser();
    let names = commands
        .get_subcommands()
        .map(Command::get_name)
        .filter(|name| !skip.iter().any(|skip| skip == name));
    names
        .map(|name| {
            Ok(Scenario::from_arg_matches(
                &parser().try_get_matches_from([name])?,
            )?)
        })
        .collect()
}

/// Every contender once in each round. The order reverses from round to round, so that none is always first.
fn alternating<T: Clone>(setup: &Setup, contenders: &[T]) -> Vec<T> {
    there_and_back(contenders, setup.rounds).cloned().collect()
}

/// The same for contenders that run side by side. Their turns are so short that all meet the same machine.
fn in_turns<'a, T>(setup: &Setup, contenders: &'a [T]) -> impl Iterator<Item = &'a T> + use<'a, T> {
    there_and_back(contenders, setup.turns)
}

fn there_and_back<T>(contenders: &[T], times: u16) -> impl Iterator<Item = &T> {
    let order = contenders.iter().chain(contenders.iter().rev()).cycle();
    order.take(contenders.len() * usize::from(times))
}
