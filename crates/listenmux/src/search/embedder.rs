//! Asking an OpenAI-compatible endpoint for embeddings.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::StatusCode;
use listenmux_config::{ClientTls, Embeddings, Http2Setting};
use listenmux_http::body;
use listenmux_http::client::{BadOrigin, Client, Connector};
use listenmux_runtime::{Recent, fingerprint, start_of, timeout};
use listenmux_search::Vector;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

/// How long a search waits for the endpoint.
pub const PATIENCE: Duration = Duration::from_secs(2);
const PATIENCE_FOR_BATCH: Duration = Duration::from_secs(30);
/// How long an endpoint that has failed is left alone.
const REST: Duration = Duration::from_secs(5);
/// Some endpoints take no more.
const BATCH: usize = 32;
/// It has no more tokens than bytes, so it fits the window of even a small model.
const SHORT_TEXT_BYTES: usize = 250;
const MAX_ANSWER_BYTES_PER_TEXT: usize = 256 << 10;
/// Each takes a byte for each dimension.
const MAX_REMEMBERED: usize = 32_768;

/// It outlives reloads that leave its config alone, so a tool's text is sent once.
pub struct Embedder {
    pub config: Embeddings,
    client: Client,
    /// By the fingerprint of a tool's text. No query is kept.
    remembered: Recent<u64, OnceLock<Arc<Vector>>>,
    /// Held for a batch, so that users with the same tools do not each send them.
    turn: tokio::sync::Mutex<()>,
    failed_at: Mutex<Option<Instant>>,
}

enum Failure {
    /// Which says nothing of the next text.
    TextRefused,
    Outage(String),
}

impl Embedder {
    pub fn new(config: &Embeddings, threads: usize) -> Result<Self, BadOrigin> {
        let (tls, proxy) = (ClientTls::default(), config.proxy.as_ref());
        let connector = Connector::new(&config.url, &tls, proxy, Http2Setting::Auto)?;
        Ok(Self {
            config: config.clone(),
            client: Client::with(connector, threads),
            remembered: Recent::new(MAX_REMEMBERED),
            turn: Default::default(),
            failed_at: Mutex::default(),
        })
    }

    pub fn is_resting(&self) -> bool {
        self.failed_at.lock().is_some_and(|at| at.elapsed() < REST)
    }

    pub async fn of_query(&self, query: &str) -> Option<Vector> {
        match self.ask(&[query], PATIENCE).await {
            Ok(mut vectors) => return vectors.pop(),
            Err(Failure::TextRefused) => {}
            Err(Failure::Outage(cause)) => self.note_outage(&cause),
        }
        None
    }

    /// One for each passage, or none at all. What arrived before a failure is remembered.
    pub async fn of_tools(&self, passages: &[String]) -> Option<Vec<Arc<Vector>>> {
        let mut all = Vec::new();
        for batch in passages.chunks(BATCH) {
            let _turn = self.turn.lock().await;
            let slot = |text| self.remembered.get_or_default(fingerprint::of(text));
            let slots = Vec::from_iter(batch.iter().map(slot));
            let lacking = slots
                .iter()
                .zip(batch)
                .filter(|(slot, _)| slot.get().is_none());
            let (empty, texts): (Vec<_>, Vec<_>) =
                lacking.map(|(slot, text)| (slot, text.as_str())).unzip();
            if !texts.is_empty() {
                if self.is_resting() {
                    return None;
                }
                let asked = self.ask_about_tools(&texts).await;
                let vectors = asked.inspect_err(|failure| match failure {
                    Failure::TextRefused => {
                        self.note_outage("it refuses the model or a tool's text")
                    }
                    Failure::Outage(cause) => self.note_outage(cause),
                });
                for (slot, vector) in empty.into_iter().zip(vectors.ok()?) {
                    slot.get_or_init(|| Arc::new(vector));
                }
            }
            all.extend(slots.iter().filter_map(|slot| slot.get().cloned()));
        }
        Some(all)
    }

    /// One text that is too long for the model must not cost every tool its embedding.
    async fn ask_about_tools(&self, texts: &[&str]) -> Result<Vec<Vector>, Failure> {
        match self.ask(texts, PATIENCE_FOR_BATCH).await {
            Err(Failure::TextRefused) => {
                let starts =
                    Vec::from_iter(texts.iter().map(|text| start_of(text, SHORT_TEXT_BYTES)));
                self.ask(&starts, PATIENCE_FOR_BATCH).await
            }
            outcome => outcome,
        }
    }

    /// Another model answers to the name now.
    pub fn forget(&self) {
        self.remembered.take_all().for_each(drop);
    }

    fn note_outage(&self, cause: &str) {
        if self.failed_at.lock().replace(Instant::now()).is_none() {
            tracing::warn!(
                cause,
                "the embeddings endpoint fails, so tools are searched by words"
            );
        }
    }

    async fn ask(&self, texts: &[&str], patience: Duration) -> Result<Vec<Vector>, Failure> {
        let answered = timeout(patience, Box::pin(self.exchange(texts))).await;
        let vectors =
            answered.map_err(|_| Failure::Outage("it did not answer in time".to_owned()))??;
        if self.failed_at.lock().take().is_some() {
            tracing::info!("the embeddings endpoint answers again");
        }
        Ok(vectors)
    }

    async fn exchange(&self, texts: &[&str]) -> Result<Vec<Vector>, Failure> {
        let body = json!({"model": self.config.model, "input": texts});
        let Self { client, config, .. } = self;
        let headers =
            (config.headers.iter()).map(|(name, value)| (name.0.clone(), value.0.clone()));
        let headers = Vec::from_iter(headers);
        let sent = client
            .ask_in_json(&config.url.0, headers, body.to_string())
            .await;
        let response =
            sent.map_err(|error| Failure::Outage(format!("it is unreachable: {error}")))?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::BAD_REQUEST
            | StatusCode::PAYLOAD_TOO_LARGE
            | StatusCode::UNPROCESSABLE_ENTITY => {
                return Err(Failure::TextRefused);
            }
            status => return Err(Failure::Outage(format!("it answered {status}"))),
        }
        let count = texts.len();
        let text = body::collect(response.into_body(), count * MAX_ANSWER_BYTES_PER_TEXT)
            .await
            .ok();
        let vectors = tokio::task::spawn_blocking(move || vectors_in(&text?, count)).await;
        (vectors.ok().flatten())
            .ok_or_else(|| Failure::Outage("its answer has no embedding for each text".to_owned()))
    }
}

fn vectors_in(answer: &[u8], count: usize) -> Option<Vec<Vector>> {
    #[derive(Deserialize)]
    struct Answer {
        data: Vec<Item>,
    }
    #[derive(Deserialize)]
    struct Item {
        #[serde(default)]
        index: usize,
        embedding: Vec<f32>,
    }
    let Answer { mut data } = serde_json::from_slice(answer).ok()?;
    data.sort_by_key(|item| item.index);
    let vectors = data.iter().map(|item| Vector::new(&item.embedding));
    (data.len() == count).then(|| vectors.collect())?
}
