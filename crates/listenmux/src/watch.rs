//! `listenmux watch`: prints the notifications of any MCP server, and listens again when a stream ends.

use std::io::Write;
use std::time::{Duration, Instant, SystemTime};

use anyhow::bail;
use listenmux_config::Url;
use listenmux_core::Retry;
use listenmux_core::listen::Failure;
use listenmux_upstream::answer::ReadError;
use listenmux_upstream::http_transport::{Client, HttpServer};
use listenmux_upstream::messages::Reader;
use listenmux_upstream::{Credential, Fault, listen};
use listenmux_wire::{Filter, Key, List, ListenMessage, meta};
use serde_json::{Value, json};

use crate::header_args::HeaderArgs;
use crate::signals::Stop;

const ACK_TIMEOUT: Duration = Duration::from_secs(15);
const LONGEST_HINT: Duration = Duration::from_secs(300);
/// A stream that lasted this long resets the backoff.
const STEADY: Duration = Duration::from_secs(5);

/// With no filter, all three lists are watched.
#[derive(clap::Args)]
pub struct Options {
    /// The server's MCP endpoint
    url: String,
    /// Watch the list of tools
    #[arg(long)]
    tools: bool,
    /// Watch the list of prompts
    #[arg(long)]
    prompts: bool,
    /// Watch the list of resources
    #[arg(long)]
    resources: bool,
    /// Watch this resource; may be repeated
    #[arg(long = "uri", value_name = "URI")]
    uris: Vec<String>,
    #[command(flatten)]
    headers: HeaderArgs,
    /// Print JSON lines
    #[arg(long)]
    json: bool,
}

/// Why a stream ended, and how long the server asked us to wait.
struct End {
    reason: String,
    hint: Option<Duration>,
    is_clean: bool,
}

impl End {
    fn broken(reason: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            hint: None,
            is_clean: false,
        }
    }
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let url: Url = options.url.parse()?;
    let server = HttpServer::new(
        Client::new(&url, &Default::default(), 1)?,
        &url,
        options
            .headers
            .parse()?
            .into_iter()
            .map(|(name, value)| (name.0, value.0))
            .collect(),
        ACK_TIMEOUT,
        None,
    );
    let (filter, mut stop) = (options.filter(), Stop::new()?);
    let mut retry = Retry::new(Retry::AFTER_FAILURE, fastrand::u64(..));
    let follow = async {
        loop {
            let started = Instant::now();
            let end = options.follow(&server, &filter).await?;
            if started.elapsed() >= STEADY {
                retry = Retry::new(Retry::AFTER_FAILURE, fastrand::u64(..));
            }
            let floor = end.hint.unwrap_or(if end.is_clean {
                Retry::AFTER_CLEAN_END
            } else {
                Duration::ZERO
            });
            let delay = retry.next_delay().max(floor.min(LONGEST_HINT));
            let line = format!(
                "ended: {}; listening again in {:.1} s",
                end.reason,
                delay.as_secs_f64()
            );
            let fields = json!({"clean": end.is_clean, "reason": end.reason, "retryInMs": delay.as_millis()});
            options.print("ended", &line, fields)?;
            tokio::time::sleep(delay).await;
        }
    };
    let outcome: anyhow::Result<()> = tokio::select! {
        outcome = follow => outcome,
        () = stop.signalled() => Ok(()),
    };
    // A reader such as `head` that has had enough is no failure.
    outcome.or_else(|error| match error.downcast_ref::<std::io::Error>() {
        Some(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        _ => Err(error),
    })
}

fn describe<'a>(keys: impl Iterator<Item = &'a Key>) -> String {
    let name = |key: &'a Key| match key {
        Key::List(list) => list.name(),
        Key::Uri(uri) => uri,
    };
    keys.map(name).collect::<Vec<_>>().join(", ")
}

impl Options {
    fn filter(&self) -> Filter {
        let chosen = [self.tools, self.prompts, self.resources];
        let wants_all = !chosen.contains(&true) && self.uris.is_empty();
        let lists = List::ALL
            .into_iter()
            .zip(chosen)
            .filter(|(_, is_chosen)| wants_all || *is_chosen);
        lists
            .map(|(list, _)| Key::List(list))
            .chain(self.uris.iter().map(|uri| Key::Uri(uri.as_str().into())))
            .collect()
    }

    /// Follows one stream to its end. Fails if listening again could not help.
    async fn follow(&self, server: &HttpServer, filter: &Filter) -> anyhow::Result<End> {
        let nobody = Credential::default();
        let opened =
            tokio::time::timeout(ACK_TIMEOUT, listen::request(server, &nobody, filter)).await;
        let (honoured, reader) = match opened {
            Err(_) => return Ok(End::broken("no ack in time")),
            Ok(Ok(opened)) => opened,
            Ok(Err(fault)) if may_pass(&fault) => {
                return Ok(End {
                    hint: fault.retry_after,
                    ..End::broken(fault.to_string())
                });
            }
            Ok(Err(fault)) => bail!(
                "the server refused the listen: {}",
                printable(&fault.to_string())
            ),
        };
        let ignored = filter.narrowed(|key| !honoured.keys().contains(key));
        let mut line = format!("listening to: {}", describe(honoured.keys().iter()));
        if !ignored.is_empty() {
            line += &format!("; not honoured: {}", describe(ignored.keys().iter()));
        }
        self.print(
            "acknowledged",
            &line,
            json!({"honoured": honoured, "notHonoured": ignored}),
        )?;
        if honoured.is_empty() {
            bail!("the server honours nothing of the filter");
        }
        Ok(self.print_notifications(reader).await?)
    }

    async fn print_notifications(&self, mut reader: Reader) -> std::io::Result<End> {
        loop {
            let message = match reader.next_message().await {
                Ok(Some(message)) => message,
                Ok(None) => return Ok(End::broken("closed without a result")),
                Err(ReadError::Malformed) => return Ok(End::broken("a malformed event")),
                Err(error) => return Ok(End::broken(format!("broken: {error}"))),
            };
            let fields = json!({"method": message.get::<Value>("method"), "params": message.get::<Value>("params")});
            match ListenMessage::of(message) {
                Some(ListenMessage::Change(notice)) => {
                    let line = match &notice.key {
                        Key::List(list) => format!("{} list changed", list.name()),
                        Key::Uri(uri) => format!("resource updated: {uri}"),
                    };
                    self.print("notification", &line, fields)?;
                }
                Some(ListenMessage::Closed(result)) => {
                    let reason = result
                        .get(meta::REASON)
                        .unwrap_or_else(|| "closed by the server".to_owned());
                    let hint = result.get(meta::RETRY_AFTER_MS).map(Duration::from_millis);
                    return Ok(End {
                        reason,
                        hint,
                        is_clean: true,
                    });
                }
                Some(ListenMessage::Error(error)) => {
                    return Ok(End::broken(format!("{error} (code {})", error.code)));
                }
                Some(ListenMessage::Ack(_) | ListenMessage::Other) => {}
                None => return Ok(End::broken("a malformed event")),
            }
        }
    }

    #[expect(clippy::disallowed_methods, reason = "`watch` serves nobody")]
    fn print(&self, event: &str, line: &str, fields: Value) -> std::io::Result<()> {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        if !self.json {
            return writeln!(std::io::stdout(), "{time} {}", printable(line));
        }
        let mut record = serde_json::Map::from_iter([
            ("time".to_owned(), time.into()),
            ("event".to_owned(), event.into()),
        ]);
        record.extend(fields.as_object().cloned().unwrap_or_default());
        writeln!(std::io::stdout(), "{}", Value::from(record))
    }
}

/// A server's text must not steer the terminal.
fn printable(text: &str) -> String {
    text.chars()
        .map(|c| {
            if c.is_control() {
                c.escape_default().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
}

/// A URL that leads nowhere is more likely mistyped here than restarting.
fn may_pass(fault: &Fault) -> bool {
    let leads_nowhere = matches!(fault.refusal.status.as_u16(), 404 | 405 | 410);
    matches!(fault.failure, Failure::Unreachable | Failure::Busy) && !leads_nowhere
}
