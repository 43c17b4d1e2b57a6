//! `check --probe`: meets every server and the state once, and says what it found.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use futures_util::{StreamExt, stream};
use listenmux_call::{Ask, Credential, Fault, rpc};
use listenmux_config::{Backend, CacheMode, Config, HttpBackend, ServerConfig, SpanOrOff};
use listenmux_upstream::health::Profile;
use listenmux_wire::events::ChangeEvent;
use listenmux_wire::json::Object;
use listenmux_wire::{Catalog, Era, Filter, Key, List, Method};
use tokio::time::timeout;

use super::unmatched::{self, Names};
use crate::server::Server;
use crate::snapshot::Snapshot;
use crate::state;
use crate::wiring::{self, Parts};

const AT_ONCE: usize = 32;
/// For all that is asked of one server. A child may have to be downloaded first.
const PATIENCE: Duration = Duration::from_secs(60);
const ACK_PATIENCE: Duration = Duration::from_secs(10);

/// Lines about one server. The first sums it up.
type Lines = Vec<String>;

pub async fn run(config: Config, out: &mut impl Write) -> anyhow::Result<()> {
    let Parts {
        factory, status, ..
    } = wiring::start(for_one_visit(config.clone()), 0, None, |_| {})?;
    let snapshot = status.current.load_full();
    let servers = snapshot.servers.values().zip(config.servers.values());
    let visits = servers
        .filter(|(_, configured)| configured.group().is_none())
        .map(async |(server, configured)| {
            let mut names = None;
            let visited = timeout(PATIENCE, visit(server, configured, &mut names)).await;
            let too_slow = || Err(vec![format!("timeout: not done within {PATIENCE:?}")]);
            (
                server.name.clone(),
                visited.unwrap_or_else(|_| too_slow()),
                names,
            )
        });
    let (mut visits, mut failed) = (stream::iter(visits).buffered(AT_ONCE), Vec::new());
    let (mut written, mut listed) = (Ok(()), HashMap::new());
    while let Some((name, visited, names)) = visits.next().await {
        listed.extend(names.map(|names| (name.to_string(), names)));
        failed.extend(visited.is_err().then(|| name.clone()));
        written = written.and(print(out, &name, &visited));
    }
    for warning in unmatched::warnings(&snapshot, &listed) {
        written = written.and(writeln!(out, "warning: {warning}"));
    }

    // Dropping a server ends its session.
    drop(visits);
    drop(snapshot);
    status.current.replace(Snapshot::default(), &factory);
    factory.tasks.stop_children().await;
    tokio::task::yield_now().await;
    factory.tasks.asides.close();
    factory.tasks.asides.wait().await;
    written?;

    let state = state::probe(&config).await;
    if let Some(found) = &state {
        print(out, state::config_key(&config), found)?;
    }
    ensure!(
        failed.is_empty(),
        "these servers failed: {}",
        failed.join(", ")
    );
    ensure!(
        state.is_none_or(|found| found.is_ok()),
        match config.shared_state {
            Some(_) => "`shared_state` cannot be used",
            None if config.key_that_stores_tokens().is_some() =>
                "the state cannot keep the logins and links",
            None if config.webhooks.is_some() => "the state cannot keep the webhook subscriptions",
            None => "the state cannot keep the generated key: correct that, or set `secret`",
        }
    );
    Ok(())
}

fn print(out: &mut impl Write, name: &str, found: &Result<Lines, Lines>) -> io::Result<()> {
    let (verdict, lines) = match found {
        Ok(lines) => ("ok", lines),
        Err(lines) => ("FAILED", lines),
    };
    // A server's words must not steer the terminal.
    let lines: Lines = lines
        .iter()
        .map(|line| line.replace(char::is_control, " "))
        .collect();
    writeln!(out, "\n{name}: {verdict}, {}", lines.join("\n  "))
}

/// Only the servers are contacted. A legacy one lists only on a session, so each may have one.
fn for_one_visit(mut config: Config) -> Config {
    (config.auth, config.shared_state, config.webhooks) = (None, None, None);
    for server in config.servers.values_mut() {
        server.probe = Some(SpanOrOff(None));
        server.isolation = None;
        if let Backend::Http(http) = &mut server.backend {
            let http = Arc::make_mut(http);
            (http.shares_session, http.user_oauth) = (true, None);
        }
    }
    config
}

/// Sets `names` if the server could be listed.
async fn visit(
    server: &Server,
    configured: &ServerConfig,
    names: &mut Option<Names>,
) -> Result<Lines, Lines> {
    if let Some(examination) = server.upstream.examine() {
        server.health.probed(examination.await);
    }
    if let Some(trouble) = server.health.trouble() {
        let stderr = trouble.stderr.iter().map(|line| format!("stderr: {line}"));
        let advice = format!("advice: {}", trouble.cause.advice());
        return Err([trouble.words]
            .into_iter()
            .chain(stderr)
            .chain([advice])
            .collect());
    }
    let credential = Credential::default();
    let greeting = match rpc::ask(
        &*server.upstream,
        &credential,
        &Method::Discover,
        Object::default(),
    )
    .await
    {
        Ok(greeting) => greeting,
        Err(fault)
            if fault.cause.is_none() && matches!(fault.refusal.status.as_u16(), 401 | 403) =>
        {
            let mut lines = vec![
                "but it asks for each caller's credential, so nothing could be listed".to_owned(),
            ];
            lines.extend(
                (!configured.has_watcher()).then(|| {
                    "advice: with `listen_as`, its users would share one listen".to_owned()
                }),
            );
            return Ok(lines);
        }
        Err(fault) => return Err(vec![failure("its greeting", &fault)]),
    };
    let profile = server.health.profile();
    let capabilities = greeting.object("capabilities");
    let (counts, is_cacheable, mut listed) = count(server, &capabilities).await?;
    let change_events = ChangeEvent::event_types().filter(|_| configured.has_change_events);
    listed.add(
        List::Events,
        change_events.filter_map(|item| item.get("name")),
    );
    *names = Some(listed);
    let notified = notified(server, &capabilities).await?;

    let mut lines = vec![
        introduction(&profile),
        format!("offers: {}", or_nothing(&counts)),
        format!("notifies of: {}", or_nothing(&notified)),
    ];
    for endpoint in server.upstream.endpoints().unwrap_or_default() {
        if let Some(trouble) = endpoint.trouble {
            let address = endpoint.address;
            lines.push(format!("endpoint {address} is down: {}", trouble.words));
        }
    }
    let is_unshared =
        (configured.http()).is_some_and(HttpBackend::refuses_anonymous_modern_clients);
    let advice = [
        (
            is_unshared && configured.is_exposed && profile.era == Some(Era::Legacy),
            "a server of the other era: modern clients without an identity need `share_session: true`",
        ),
        (
            notified.is_empty() && configured.poll.is_none(),
            "if what it offers can change, `poll: 30s` would tell clients of that",
        ),
        (
            is_cacheable && configured.cache_mode != CacheMode::Store,
            "its lists have a TTL, so `cache: {mode: store}` would spare it calls",
        ),
    ];
    let fitting = advice.into_iter().filter(|(fits, _)| *fits);
    lines.extend(fitting.map(|(_, advice)| format!("advice: {advice}")));
    Ok(lines)
}

fn failure(step: &str, fault: &Fault) -> String {
    let (status, code) = (fault.refusal.status, fault.refusal.error.code);
    match fault.trouble() {
        Some(trouble) => format!("{step} failed: {}", trouble.words),
        None => format!("{step} was refused with {status}, code {code}"),
    }
}

fn introduction(profile: &Profile) -> String {
    let era = if profile.era == Some(Era::Legacy) {
        "legacy"
    } else {
        "modern"
    };
    let protocol = profile.protocol.as_deref().unwrap_or("revision unknown");
    let name = profile.name.as_deref().unwrap_or("no name");
    let version = profile.version.as_deref().unwrap_or("(no version)");
    format!("{era} ({protocol}), {name} {version}")
}

fn or_nothing(items: &[String]) -> String {
    if items.is_empty() {
        "nothing".to_owned()
    } else {
        items.join(", ")
    }
}

/// The size of each catalog, whether one may be cached, and the names in them.
async fn count(server: &Server, capabilities: &Object) -> Result<(Lines, bool, Names), Lines> {
    let mut names = Names::default();
    let (mut counts, mut is_cacheable) = (Vec::new(), false);
    for catalog in Catalog::ALL
        .into_iter()
        .filter(|catalog| catalog.list().declared_in(capabilities).is_some())
    {
        let fetched = server.list(catalog).await;
        let pages = fetched.map_err(|fault| vec![failure(catalog.method(), &fault)])?;
        is_cacheable |= pages.hints().any(rpc::Hints::has_lifetime);
        names.add(
            catalog.list(),
            pages.objects().filter_map(|item| item.get("name")),
        );
        let noun = if catalog == Catalog::Templates {
            "template"
        } else {
            catalog.list().name().trim_end_matches('s')
        };
        let count = pages.items().count();
        counts.push(format!(
            "{count} {noun}{}",
            if count == 1 { "" } else { "s" }
        ));
    }
    Ok((counts, is_cacheable, names))
}

/// For the lists, it is what the ack of a real listen says.
async fn notified(server: &Server, capabilities: &Object) -> Result<Lines, Lines> {
    let declares = |list: List, flag| {
        list.declared_in(capabilities)
            .and_then(|declared| declared.get(flag))
            == Some(true)
    };
    let declared = List::ALL
        .into_iter()
        .filter(|list| declares(*list, "listChanged"));
    let filter: Filter = declared.map(Key::List).collect();
    let mut notified = Vec::new();
    if !filter.is_empty() {
        let credential = if server.config.has_watcher() {
            Credential::of_watcher()
        } else {
            Credential::default()
        };
        let ask = Ask {
            filter,
            credential,
            patience: ACK_PATIENCE,
        };
        let acknowledged = timeout(ACK_PATIENCE, server.upstream.listen(ask)).await;
        let listen = acknowledged.unwrap_or_else(|_| Err(Fault::too_slow("no ack came")));
        let listen = listen.map_err(|fault| vec![failure("a listen", &fault)])?;
        let honoured = List::ALL
            .into_iter()
            .filter(|list| listen.honoured.keys.keys().contains(&Key::List(*list)));
        notified.extend(honoured.map(|list| format!("the list of {}", list.name())));
    }
    notified.extend(declares(List::Resources, "subscribe").then(|| "single resources".to_owned()));
    Ok(notified)
}
