//! The issuer's signing keys. The last good set stays in use for as long as the issuer is away.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use arc_swap::ArcSwap;
use bytes::Bytes;
use http::{Request, Uri};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey};
use listenmux_wire::json::Object;
use serde_json::value::RawValue;
use tokio::runtime::Handle;

use crate::body;
use crate::config::{ClientTls, Jwt, Url};
use crate::upstream::Client;

const REFRESH: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(5);
/// The least time between two fetches that unknown keys cause.
const UNKNOWN_KEY_PAUSE: Duration = Duration::from_secs(5);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct KeySet {
    /// 0 until the first set has arrived.
    pub(super) serial: u64,
    keys: Vec<(Jwk, DecodingKey)>,
}

impl KeySet {
    /// Keys of kinds that the gateway does not know are passed over, as RFC 7517 asks.
    fn parse(document: &[u8], serial: u64) -> anyhow::Result<Self> {
        let entries: Vec<Box<RawValue>> =
            Object::parse(document).and_then(|set| set.get("keys")).context("expected a JWKS")?;
        let keys = entries.iter().filter_map(|entry| serde_json::from_str::<Jwk>(entry.get()).ok());
        let keys = keys.filter(|jwk| matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature)));
        let keys: Vec<_> = keys.filter_map(|jwk| DecodingKey::from_jwk(&jwk).ok().map(|key| (jwk, key))).collect();
        ensure!(!keys.is_empty(), "expected a JWKS with a signing key");
        Ok(Self { serial, keys })
    }

    pub(super) fn candidates(&self, id: Option<&str>, algorithm: Algorithm) -> impl Iterator<Item = &DecodingKey> {
        self.keys.iter().filter_map(move |(jwk, key)| {
            let is_named = id.is_none() || jwk.common.key_id.is_none() || jwk.common.key_id.as_deref() == id;
            let is_meant = jwk
                .common
                .key_algorithm
                .is_none_or(|meant| meant.to_string().parse::<Algorithm>().is_ok_and(|meant| meant == algorithm));
            (is_named && is_meant && key.family() == algorithm.family()).then_some(key)
        })
    }
}

#[derive(PartialEq)]
enum Location {
    File,
    Url(Uri),
    /// The issuer's OpenID configuration, which names the URL.
    Discovery(Uri),
}

pub(super) struct Keys {
    location: Location,
    set: ArcSwap<KeySet>,
    /// Held during a fetch. Has the time of the last that an unknown key caused.
    fetching: tokio::sync::Mutex<Option<Instant>>,
    is_kept_fresh: AtomicBool,
}

impl Keys {
    pub(super) fn new(jwt: &Jwt, previous: Option<&Arc<Self>>) -> anyhow::Result<Arc<Self>> {
        let (location, set) = match (&jwt.jwks_file, &jwt.jwks_url) {
            (Some(file), _) => (Location::File, KeySet::parse(file.text.as_bytes(), 1).context("auth.jwt.jwks_file")?),
            (None, Some(url)) => (Location::Url(url.0.clone()), KeySet::default()),
            (None, None) => {
                let url =
                    format!("{}/.well-known/openid-configuration", jwt.issuer.trim_end_matches('/')).parse::<Url>();
                let url =
                    url.map_err(|_| anyhow!("auth.jwt.issuer: expected a URL, or else `jwks_url` or `jwks_file`"))?;
                (Location::Discovery(url.0), KeySet::default())
            }
        };
        Ok(match previous.filter(|previous| previous.location == location && location != Location::File) {
            Some(previous) => previous.clone(),
            None => Arc::new(Self {
                location,
                set: ArcSwap::from_pointee(set),
                fetching: None.into(),
                is_kept_fresh: false.into(),
            }),
        })
    }

    pub(super) fn current(&self) -> Arc<KeySet> {
        self.set.load_full()
    }

    pub(super) async fn fetch_for_unknown_key(&self) -> Arc<KeySet> {
        let known = self.current().serial;
        let mut last = self.fetching.lock().await;
        if self.current().serial == known && last.is_none_or(|last| last.elapsed() >= UNKNOWN_KEY_PAUSE) {
            // Set before as well, since the client may go away in the middle of the fetch.
            *last = Some(Instant::now());
            self.refresh().await;
            *last = Some(Instant::now());
        }
        self.current()
    }

    /// Refreshes until a reload drops these keys.
    pub(super) fn keep_fresh(self: &Arc<Self>, runtime: &Handle) {
        async fn run(keys: Weak<Keys>) {
            while let Some(keys) = keys.upgrade() {
                let fetching = keys.fetching.lock().await;
                let pause = if keys.refresh().await { REFRESH } else { RETRY };
                drop(fetching);
                drop(keys);
                tokio::time::sleep(pause).await;
            }
        }
        if self.location != Location::File && !self.is_kept_fresh.swap(true, Ordering::Relaxed) {
            runtime.spawn(run(Arc::downgrade(self)));
        }
    }

    async fn refresh(&self) -> bool {
        let fetched =
            tokio::time::timeout(FETCH_TIMEOUT, self.fetch()).await.unwrap_or_else(|_| Err(anyhow!("timed out")));
        fetched.inspect_err(|error| tracing::warn!(%error, "cannot fetch the issuer's keys")).is_ok()
    }

    async fn fetch(&self) -> anyhow::Result<()> {
        let url = match &self.location {
            Location::File => return Ok(()),
            Location::Url(url) => url.clone(),
            Location::Discovery(url) => {
                let named =
                    Object::parse(&get(url).await?).and_then(|found| found.string("jwks_uri")?.parse::<Uri>().ok());
                named
                    .filter(|named| named.scheme() == url.scheme())
                    .context("the OpenID configuration names no jwks_uri")?
            }
        };
        self.set.store(Arc::new(KeySet::parse(&get(&url).await?, self.current().serial + 1)?));
        Ok(())
    }
}

async fn get(url: &Uri) -> anyhow::Result<Bytes> {
    let request =
        Request::get(url).header("accept", "application/json").header("user-agent", "listenmux").body(Bytes::new())?;
    let response = Client::new(url, &ClientTls::default(), 1)?.send(request).await?;
    ensure!(response.status().is_success(), "the issuer answered {}", response.status());
    body::collect(response.into_body(), MAX_DOCUMENT_BYTES).await.map_err(anyhow::Error::from_boxed)
}
