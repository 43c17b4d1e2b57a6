//! A server's tools in the report. A group's are those of its members, under the group's names.

use std::collections::BTreeMap;

use listenmux_auth::Glob;
use listenmux_runtime::clock;
use listenmux_wire::List;
use serde_json::{Value, json};

use crate::server::Server;
use crate::telemetry::tool_metrics::{OTHER, OUTCOMES, Series};

/// A search adds at most this many of each server's tools for each of its words.
const MAX_FOUND: usize = 20;

/// Which tools are shown besides those that have been called on the server itself.
#[derive(Clone, Copy)]
pub(super) enum Wanted<'a> {
    All,
    /// Those whose name has one of these words, which are in lower case.
    Named(&'a [&'a str]),
}

pub(super) fn report(server: &Server, wanted: Wanted) -> Value {
    let mut tools = BTreeMap::new();
    match wanted {
        Wanted::All => {
            for (owner, offered) in offered_by(server) {
                let called = BTreeMap::from_iter(owner.tool_metrics.called());
                for (name, own) in offered {
                    let series = called.get(&own).map(|series| &**series);
                    let mut tool = describe(owner, &name, series);
                    if let Some(fields) = tool.as_object_mut().filter(|_| server.naming.is_some()) {
                        fields.insert("source".into(), json!({"server": owner.name, "name": own}));
                    }
                    tools.insert(name, tool);
                }
            }
        }
        Wanted::Named([]) => {}
        Wanted::Named(words) => {
            let offered = offered_by(server);
            for word in words {
                let all = offered.iter().flat_map(|(_, names)| names);
                let found = all.filter(|(name, _)| name.to_lowercase().contains(word));
                for (name, _) in found.take(MAX_FOUND) {
                    tools.insert(name.clone(), describe(server, name, None));
                }
            }
        }
    }
    for (name, series) in server.tool_metrics.called() {
        tools.insert(name.to_string(), describe(server, &name, Some(&series)));
    }
    tools.into_values().collect()
}

/// Tools by their names on a route, and by their server's own.
type Names = Vec<(String, Box<str>)>;

/// Each server that has tools of the route, with those tools.
fn offered_by(route: &Server) -> Vec<(&Server, Names)> {
    let (Some(naming), Some(group)) = (&route.naming, route.config.group()) else {
        let names = route.catalog.tools.names().into_iter();
        return vec![(route, names.map(|own| (own.to_string(), own)).collect())];
    };
    let globs =
        (group.tools.as_ref()).map(|all| Vec::from_iter(all.iter().map(|it| Glob::new(it))));
    let is_offered = |name: &str| {
        let prefixed = naming.unaliased(List::Tools, name);
        let matches = |glob: &Glob| glob.matches(prefixed);
        globs.as_ref().is_none_or(|globs| globs.iter().any(matches))
    };
    let members = route.members.iter().map(|member| {
        let names = member.catalog.tools.names().into_iter();
        let names = names.map(|own| (naming.outer(List::Tools, &member.name, &own), own));
        let offered = names.filter(|(name, _)| is_offered(name));
        (&**member, offered.collect())
    });
    members.collect()
}

fn describe(owner: &Server, name: &str, series: Option<&Series>) -> Value {
    let calls = series.map(|series| series.calls.each_ref().map(|counter| counter.get()));
    let calls = BTreeMap::from_iter(OUTCOMES.into_iter().zip(calls.unwrap_or_default()));
    let judged = series.filter(|_| name != OTHER);
    let failing = judged.and_then(|it| it.attempts.failing(clock::now(), owner.recovered_at()));
    json!({
        "name": name,
        "calls_total": calls,
        "seconds_total": series.map_or(0.0, |series| series.duration.seconds()),
        "failing": failing.map(|tally| json!({"attempts": tally.attempts, "failures": tally.failures})),
    })
}
