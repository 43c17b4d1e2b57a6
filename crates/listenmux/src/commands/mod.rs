//! The command line.

mod advice;
mod examples;
mod first_events;
mod header_args;
mod login;
mod pins;
mod probe;
mod stdio;
mod tools;
mod try_call;
mod unmatched;
mod watch;

use std::io::Write;
use std::path::PathBuf;

use anyhow::bail;
use clap::builder::BoolishValueParser;
use clap::{Args, CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use listenmux_config::{Address, Config, Origin, Source, SpanOrOff};
use listenmux_runtime::{reaper, threads};

pub use self::advice::next_step;
use self::header_args::HeaderArgs;
pub use self::try_call::Denied;
use crate::signals::Stop;
use crate::{demo, lifecycle};

/// A gateway for MCP servers. It holds one listen on each, however many clients listen, and relays everything else.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, after_help = examples::GATEWAY)]
pub struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// Run in front of a built-in example server, and print three of its events
    #[arg(long, env = "LISTENMUX_DEMO", value_parser = BoolishValueParser::new())]
    demo: bool,
    #[command(flatten)]
    source: SourceArgs,
}

#[derive(Args)]
struct SourceArgs {
    /// Serve this one MCP server at /mcp
    #[arg(
        long,
        env = "LISTENMUX_UPSTREAM",
        value_name = "URL",
        hide_env_values = true
    )]
    upstream: Option<String>,
    /// Serve what this YAML or JSON file describes
    #[arg(long, env = "LISTENMUX_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where clients connect [default: 127.0.0.1:8080]
    #[arg(long, env = "LISTENMUX_BIND", value_name = "ADDRESS")]
    bind: Option<Address>,
    /// Where the metrics, the health checks and the status page are served [default: 127.0.0.1:9464]
    #[arg(long, env = "LISTENMUX_ADMIN_BIND", value_name = "ADDRESS")]
    admin_bind: Option<Address>,
    /// Let the official clients come back by themselves after a restart of the gateway
    #[arg(long, env = "LISTENMUX_RESUME", value_parser = BoolishValueParser::new())]
    resume: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Validate a config, and exit with 1 if it is wrong
    #[command(after_help = examples::CHECK)]
    Check {
        #[command(flatten)]
        source: SourceArgs,
        /// Also connect to every server and say what it offers, and look at the state. Exit with 1 if one fails
        #[arg(long)]
        probe: bool,
        #[command(flatten)]
        call: try_call::Options,
    },
    /// Review and approve the tools that `pin` withholds
    #[command(subcommand, after_help = examples::PINS)]
    Pins(pins::Command),
    /// Print the tools that a client sees at a URL
    #[command(after_help = examples::TOOLS)]
    Tools {
        /// A route of a gateway, or any MCP server of revision 2026-07-28
        url: String,
        #[command(flatten)]
        headers: HeaderArgs,
    },
    /// Print the notifications or events that a client hears at a URL
    #[command(after_help = examples::WATCH)]
    Watch(watch::Options),
    /// Serve a local client on standard input and output
    #[command(after_help = examples::STDIO)]
    Stdio {
        /// The remote MCP server
        #[arg(
            long,
            env = "LISTENMUX_UPSTREAM",
            value_name = "URL",
            hide_env_values = true
        )]
        upstream: String,
        #[command(flatten)]
        headers: HeaderArgs,
    },
    /// Print the JSON Schema of the config file
    #[command(after_help = examples::SCHEMA)]
    Schema,
    /// Print a script that completes listenmux's commands and flags in a shell
    #[command(after_help = examples::COMPLETIONS)]
    Completions {
        /// The shell to print it for
        shell: Shell,
    },
    /// End the children of a gateway that has gone
    #[command(hide = true, name = reaper::COMMAND)]
    Reap,
    /// Run the example server alone, to have something to put the gateway in front of
    #[command(after_help = examples::DEMO_SERVER)]
    DemoServer {
        /// Where it listens. Port 0 takes any that is free
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0")]
        bind: Address,
    },
}

impl SourceArgs {
    fn into_source(self, demo: bool) -> anyhow::Result<Source> {
        let origin = match (demo, self.upstream, self.config) {
            (true, None, None) => Origin::Demo(demo::spawn(([127, 0, 0, 1], 0).into())?),
            (false, Some(url), None) => Origin::Upstream(url),
            (false, None, Some(path)) => Origin::File(path),
            _ => bail!(
                "give exactly one of --demo, --upstream URL and --config FILE\n\
                 To try it out, run `listenmux --demo`. `listenmux --help` has more examples."
            ),
        };
        Ok(Source {
            origin,
            bind: self.bind,
            admin_bind: self.admin_bind,
            resumes: self.resume,
        })
    }
}

fn check(
    source: SourceArgs,
    probe: bool,
    call: &try_call::Options,
    out: &mut std::io::Stdout,
) -> anyhow::Result<()> {
    let config = lifecycle::Inputs::load(source.into_source(false)?)?.assemble(None);
    let errors = Vec::from_iter(config.refused.iter().map(|refused| refused.error.as_str()));
    anyhow::ensure!(
        errors.is_empty(),
        "{}\nCorrect these. A running gateway leaves them out, and serves the rest.",
        errors.join("\n")
    );
    if call.is_given() {
        return call.run(&config, out);
    }
    writeln!(
        out,
        "{}\nthe configuration is valid",
        config.describe_routes()
    )?;
    for warning in config.warnings() {
        writeln!(out, "warning: {warning}")?;
    }
    if probe {
        threads::block_on(probe::run(config, out))??;
    }
    Ok(())
}

impl Cli {
    pub fn is_check(&self) -> bool {
        matches!(self.command, Some(Command::Check { .. }))
    }

    #[expect(clippy::disallowed_methods, reason = "these commands serve nobody")]
    pub fn run(self) -> anyhow::Result<()> {
        let mut out = std::io::stdout();
        match self.command {
            None => {
                let source = self.source.into_source(self.demo)?;
                threads::block_on(lifecycle::serve(source, move |address| {
                    if self.demo {
                        first_events::show(address);
                    }
                }))?
            }
            Some(Command::Watch(options)) => threads::block_on(watch::run(options))?,
            Some(Command::Tools { url, headers }) => {
                threads::block_on(tools::run(&url, &headers, &mut out))?
            }
            Some(Command::Completions { shell }) => {
                // The generator panics if its reader has gone.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "listenmux", &mut script);
                Ok(out.write_all(&script)?)
            }
            Some(Command::Check {
                source,
                probe,
                call,
            }) => check(source, probe, &call, &mut out),
            Some(Command::Pins(command)) => threads::block_on(pins::run(command, &mut out))?,
            Some(Command::Stdio { upstream, headers }) => {
                let origin = Origin::ForLocalClient {
                    url: upstream,
                    headers: headers.parse()?,
                };
                let mut config = Source {
                    origin,
                    bind: None,
                    admin_bind: None,
                    resumes: false,
                }
                .load()?;
                // It has no page or metric to show the findings on.
                config.probe = SpanOrOff(None);
                threads::block_on(stdio::serve(config))?
            }
            Some(Command::Schema) => Ok(writeln!(
                out,
                "{:#}",
                schemars::schema_for!(Config).as_value()
            )?),
            Some(Command::Reap) => {
                reaper::reap(std::io::stdin().lock());
                Ok(())
            }
            Some(Command::DemoServer { bind }) => {
                let address = demo::spawn(*bind)?;
                threads::block_on(async {
                    let mut stop = Stop::new()?;
                    writeln!(out, "listening on http://{address}")?;
                    stop.signalled().await;
                    Ok(())
                })?
            }
        }
    }
}
