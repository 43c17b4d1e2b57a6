//! `listenmux watch`: prints the notifications of any MCP server, and listens again when a stream ends.

mod end;
mod events;
mod options;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use listenmux_call::answer::ReadError;
use listenmux_call::messages::Reader;
use listenmux_call::{Calls, Credential, listen};
use listenmux_core::Retry;
use listenmux_wire::{Filter, Key, ListenMessage};
use serde_json::{Value, json};
use tokio::time::timeout;

use self::end::{End, may_pass};
use self::events::EventWatcher;
pub use self::options::{Options, printable};
use crate::signals::Stop;

const ACK_TIMEOUT: Duration = Duration::from_secs(15);

struct Watcher {
    options: Options,
    server: Arc<dyn Calls>,
    filter: Filter,
    /// With `--event`, in place of a listen.
    events: Option<EventWatcher>,
    /// The event id with which the last stream can be taken up again.
    event_id: Option<String>,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let mut watcher = Watcher {
        server: options.headers.server_at(&options.url, ACK_TIMEOUT)?,
        filter: options.filter(),
        events: EventWatcher::of(&options)?,
        options,
        event_id: None,
    };
    let mut stop = Stop::new()?;
    let outcome = tokio::select! {
        outcome = watcher.keep_following() => outcome,
        () = stop.signalled() => Ok(()),
    };
    // A reader such as `head` that has had enough is no failure.
    outcome.or_else(|error| match error.downcast_ref::<std::io::Error>() {
        Some(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        _ => Err(error),
    })
}

/// Prints the next `count` events of this name as `--event` does, and leaves. It does not listen again.
pub async fn print_events(url: String, name: &str, count: usize) -> anyhow::Result<()> {
    let options = Options::at(url);
    let server = options.headers.server_at(&options.url, ACK_TIMEOUT)?;
    let mut watcher = EventWatcher::of_first(name, count)?;
    let end = watcher.follow(&*server, &options).await?;
    anyhow::ensure!(end.is_clean, "{}", end.reason);
    Ok(())
}

fn describe(filter: &Filter) -> String {
    let names = filter.keys().iter().map(|key| match key {
        Key::List(list) => list.name(),
        Key::Uri(uri) => uri,
    });
    names.collect::<Vec<_>>().join(", ")
}

impl Watcher {
    async fn keep_following(&mut self) -> anyhow::Result<()> {
        let mut retry = Retry::new(Retry::AFTER_FAILURE, fastrand::u64(..));
        loop {
            let started = Instant::now();
            let end = match (self.resume().await?, &mut self.events) {
                (Some(end), _) => end,
                (None, Some(events)) => events.follow(&*self.server, &self.options).await?,
                (None, None) => self.listen().await?,
            };
            let delay = retry.delay_after(started.elapsed()).max(end.least_delay());
            let seconds = delay.as_secs_f64();
            let what = match &end.trouble {
                Some(trouble) => format!("cannot connect: {trouble}"),
                None => format!("ended: {}", end.reason),
            };
            let next = if self.event_id.is_some() {
                "resuming"
            } else {
                "listening again"
            };
            let line = format!("{what}; {next} in {seconds:.1} s");
            let fields = json!({"clean": end.is_clean, "reason": end.reason, "retryInMs": delay.as_millis()});
            self.options.print("ended", &line, fields)?;
            tokio::time::sleep(delay).await;
        }
    }

    /// Follows the last stream again, to its next end. `None` if it cannot be taken up.
    async fn resume(&mut self) -> std::io::Result<Option<End>> {
        let Some(event_id) = &self.event_id else {
            return Ok(None);
        };
        let reader = match listen::resume(&*self.server, event_id).await {
            Ok(reader) => reader,
            Err(fault) if may_pass(&fault) => return Ok(Some(End::of_fault(&fault))),
            Err(_) => return Ok(None),
        };
        self.options.print("resumed", "resumed", json!({}))?;
        self.follow(reader).await.map(Some)
    }

    /// Follows a new stream to its end. Fails if listening again could not help.
    async fn listen(&mut self) -> anyhow::Result<End> {
        self.event_id = None;
        let nobody = Credential::default();
        let opening = listen::request(&*self.server, &nobody, &self.filter);
        let (honoured, reader) = match timeout(ACK_TIMEOUT, opening).await {
            Err(_) => return Ok(End::broken("no ack in time")),
            Ok(Ok(opened)) => opened,
            Ok(Err(fault)) if may_pass(&fault) => return Ok(End::of_fault(&fault)),
            Ok(Err(fault)) => {
                let cause = printable(&fault.to_string());
                bail!("the server refused the listen: {cause}")
            }
        };

        let ignored = self.filter.narrowed(|key| !honoured.keys().contains(key));
        let mut line = format!("listening to: {}", describe(&honoured));
        if !ignored.is_empty() {
            line += &format!("; not honoured: {}", describe(&ignored));
        }
        let fields = json!({"honoured": honoured, "notHonoured": ignored});
        self.options.print("acknowledged", &line, fields)?;
        if honoured.is_empty() {
            bail!("the server honours nothing of the filter");
        }
        Ok(self.follow(reader).await?)
    }

    async fn follow(&mut self, mut reader: Reader) -> std::io::Result<End> {
        let mut end = self.print_notifications(&mut reader).await?;
        let (event_id, retry) = reader.way_back();
        self.event_id = event_id.filter(|_| !end.is_clean).map(str::to_owned);
        if self.event_id.is_some() {
            end.hint = retry;
        }
        Ok(end)
    }

    async fn print_notifications(&self, reader: &mut Reader) -> std::io::Result<End> {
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
                    self.options.print("notification", &line, fields)?;
                }
                Some(ListenMessage::Closed(result)) => return Ok(End::closed(&result)),
                Some(ListenMessage::Error(error)) => {
                    return Ok(End::broken(format!("{error} (code {})", error.code)));
                }
                Some(ListenMessage::Ack(_) | ListenMessage::Other) => {}
                None => return Ok(End::broken("a malformed event")),
            }
        }
    }
}
