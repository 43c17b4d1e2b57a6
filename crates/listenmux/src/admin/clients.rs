//! Who is connected, and who holds what.

use std::collections::BTreeMap;
use std::time::Duration;

use listenmux_events::webhooks::WebhookReport;
use listenmux_hub::MAX_FOUND;
use listenmux_hub::inspect::Query;
use listenmux_oauth::LinkReport;
use listenmux_runtime::clock;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout_at};

use super::status::Status;
use crate::telemetry::turned_away::{Asked, Entry};

/// How long a table of the state is searched. A state that is away must not hide the streams for long.
const PATIENCE: Duration = Duration::from_secs(3);

/// How many match, and the first of them.
#[derive(Default)]
struct Found {
    /// A row that moves while Valkey's table is searched may count twice.
    count: usize,
    by_id: BTreeMap<String, Value>,
    /// Why there may be more.
    problem: Option<String>,
}

impl Found {
    /// Searches a table of the state, holding one page at a time. `id_if_wanted` is `None` for a row that does not match.
    async fn among<T: Serialize>(
        page: impl AsyncFn(Option<String>) -> Result<(Vec<T>, Option<String>), String>,
        id_if_wanted: impl Fn(&T) -> Option<&str>,
    ) -> Self {
        let (mut found, mut cursor, deadline) = (Self::default(), None, Instant::now() + PATIENCE);
        loop {
            let too_slow = |_| Err(format!("the search took over {} s", PATIENCE.as_secs()));
            let (rows, next) = match timeout_at(deadline, page(cursor))
                .await
                .unwrap_or_else(too_slow)
            {
                Ok(page) => page,
                Err(cause) => {
                    return Self {
                        problem: Some(cause),
                        ..found
                    };
                }
            };
            for (id, row) in rows
                .iter()
                .filter_map(|row| Some((id_if_wanted(row)?, row)))
            {
                found.count += usize::from(!found.by_id.contains_key(id));
                if found.by_id.len() < MAX_FOUND {
                    found.by_id.insert(id.to_owned(), json!(row));
                }
            }
            if next.is_none() {
                return found;
            }
            cursor = next;
        }
    }
}

async fn subscriptions(status: &Status, query: &Query) -> Found {
    let page = async |cursor| {
        let page = status.webhooks.page(cursor).await;
        page.map_err(|fault| fault.refusal.error.message.to_string())
    };
    Found::among(page, |one: &WebhookReport| {
        let is_wanted =
            query.matches_holding(&one.server, one.subject.as_deref(), Some(&one.event));
        is_wanted.then_some(one.id.as_str())
    })
    .await
}

async fn links(status: &Status, query: &Query) -> Found {
    if status.linked_servers().is_empty() {
        return Found::default();
    }
    let page = async |cursor| status.oauth.links(cursor).await;
    Found::among(page, |one: &LinkReport| {
        let matches =
            |user: &Option<String>| query.matches_holding(&one.server, user.as_deref(), None);
        (matches(&one.subject) || matches(&one.name)).then_some(one.id.as_str())
    })
    .await
}

fn instances(status: &Status, query: &Query) -> (usize, Vec<Value>) {
    let tables = status.instances();
    let all = tables.iter().flat_map(|table| table.reports());
    let mut wanted =
        all.filter(|one| query.matches_holding(&one.server, one.subject.as_deref(), None));
    let shown = Vec::from_iter(wanted.by_ref().take(MAX_FOUND).map(|one| json!(one)));
    (shown.len() + wanted.count(), shown)
}

/// Streams and then calls, up to [`MAX_FOUND`] of each, the latest first.
fn turned_away(status: &Status, query: &Query) -> Vec<Entry> {
    let (snapshot, mut all) = (status.current.load(), Vec::new());
    for kind in [Asked::Stream, Asked::Call] {
        let servers = snapshot.servers.values();
        let mut found = Vec::from_iter(servers.flat_map(|it| it.turned_away.find(query, kind)));
        found.sort_by(|a, b| b.at.total_cmp(&a.at));
        all.extend(found.into_iter().take(MAX_FOUND));
    }
    all
}

fn groups_of(status: &Status, member: &str) -> Vec<String> {
    let snapshot = status.current.load();
    let servers = snapshot.servers.iter();
    let groups = servers.filter(|(_, it)| it.members.iter().any(|one| &*one.name == member));
    groups.map(|(name, _)| name.clone()).collect()
}

/// Waits for the hubs and the state, so it is not for a serving thread.
pub(super) fn report(status: &Status, parameter: impl Fn(&str) -> String) -> Value {
    let query = Query {
        server: parameter("server"),
        groups: groups_of(status, &parameter("server")),
        subject: parameter("subject"),
        client: parameter("client"),
        address: parameter("address"),
        uri: parameter("uri"),
    };
    let (streams, subscriptions, links) = Handle::current().block_on(async {
        tokio::join!(
            status.hubs.find(&query),
            subscriptions(status, &query),
            links(status, &query)
        )
    });
    let (session_count, sessions) = status.sessions.find(&query);
    let (instance_count, instances) = instances(status, &query);
    let problems = [
        ("subscriptions", subscriptions.problem),
        ("links", links.problem),
    ];
    let problems = problems
        .into_iter()
        .filter_map(|(list, cause)| Some((list, cause?)));
    json!({
        "now": clock::unix_seconds(),
        "can_end": status.current.load().config.admin_token.is_some(),
        "stream_count": streams.total,
        "streams": streams.open,
        "ended": streams.ended,
        "turned_away": turned_away(status, &query),
        "session_count": session_count,
        "sessions": sessions,
        "subscription_count": subscriptions.count,
        "subscriptions": Vec::from_iter(subscriptions.by_id.into_values()),
        "instance_count": instance_count,
        "instances": instances,
        "link_count": links.count,
        "links": Vec::from_iter(links.by_id.into_values()),
        "incomplete": BTreeMap::from_iter(problems),
    })
}
