//! The issuer's signing keys. The last good set stays in use for as long as the issuer is away.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::{Request, StatusCode, Uri};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey};
use listenmux_config::{ClientTls, InvalidKey, Jwt, Url};
use listenmux_upstream::body::{self, BoxError};
use listenmux_upstream::http_client::{BadOrigin, Client, SendError};
use listenmux_wire::json::Object;
use serde_json::value::RawValue;
use tokio::runtime::Handle;

const REFRESH: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(5);
/// The least time between two fetches that unknown keys cause.
const UNKNOWN_KEY_PAUSE: Duration = Duration::from_secs(5);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

/// Why the signing keys could not be had.
#[derive(Debug, thiserror::Error)]
enum KeysError {
    #[error("expected a JWKS")]
    NotAKeySet,
    #[error("expected a JWKS with a signing key")]
    NoSigningKey,
    #[error("the OpenID configuration names no jwks_uri")]
    NoLocation,
    #[error("the issuer answered {0}")]
    Refused(StatusCode),
    #[error("timed out")]
    TimedOut,
    #[error(transparent)]
    BadOrigin(#[from] BadOrigin),
    #[error(transparent)]
    Unreachable(#[from] SendError),
    #[error("{0}")]
    Broken(BoxError),
}

#[derive(Default)]
pub(crate) struct KeySet {
    /// 0 until the first set has arrived.
    pub(crate) serial: u64,
    keys: Vec<(Jwk, DecodingKey)>,
}

impl KeySet {
    /// Keys of kinds that the gateway does not know are passed over, as RFC 7517 asks.
    fn parse(document: &[u8], serial: u64) -> Result<Self, KeysError> {
        let entries = Object::parse(document).and_then(|set| set.get::<Vec<Box<RawValue>>>("keys"));
        let mut keys = Vec::new();
        for entry in entries.ok_or(KeysError::NotAKeySet)? {
            if let Ok(jwk) = serde_json::from_str::<Jwk>(entry.get())
                && matches!(
                    jwk.common.public_key_use,
                    None | Some(PublicKeyUse::Signature)
                )
                && let Ok(key) = DecodingKey::from_jwk(&jwk)
            {
                keys.push((jwk, key));
            }
        }
        if keys.is_empty() {
            Err(KeysError::NoSigningKey)
        } else {
            Ok(Self { serial, keys })
        }
    }

    pub(crate) fn candidates(
        &self,
        id: Option<&str>,
        algorithm: Algorithm,
    ) -> impl Iterator<Item = &DecodingKey> {
        self.keys.iter().filter_map(move |(jwk, key)| {
            let is_named =
                id.is_none() || jwk.common.key_id.is_none() || jwk.common.key_id.as_deref() == id;
            let is_meant = jwk.common.key_algorithm.is_none_or(|meant| {
                meant
                    .to_string()
                    .parse::<Algorithm>()
                    .is_ok_and(|meant| meant == algorithm)
            });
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

pub(crate) struct Keys {
    location: Location,
    set: ArcSwap<KeySet>,
    /// Held during a fetch. Has the time of the last that an unknown key caused.
    fetching: tokio::sync::Mutex<Option<Instant>>,
    is_kept_fresh: AtomicBool,
}

impl Keys {
    pub(crate) fn new(jwt: &Jwt, previous: Option<&Arc<Self>>) -> Result<Arc<Self>, InvalidKey> {
        let (location, set) = match (&jwt.jwks_file, &jwt.jwks_url) {
            (Some(file), _) => {
                let set = KeySet::parse(file.text.as_bytes(), 1);
                (
                    Location::File,
                    set.map_err(|error| InvalidKey::new("jwks_file", error))?,
                )
            }
            (None, Some(url)) => (Location::Url(url.0.clone()), KeySet::default()),
            (None, None) => {
                let url = format!(
                    "{}/.well-known/openid-configuration",
                    jwt.issuer.trim_end_matches('/')
                )
                .parse::<Url>();
                let url = url.map_err(|_| {
                    InvalidKey::new(
                        "issuer",
                        "expected a URL, or else `jwks_url` or `jwks_file`",
                    )
                })?;
                (Location::Discovery(url.0), KeySet::default())
            }
        };
        Ok(
            match previous
                .filter(|previous| previous.location == location && location != Location::File)
            {
                Some(previous) => previous.clone(),
                None => Arc::new(Self {
                    location,
                    set: ArcSwap::from_pointee(set),
                    fetching: None.into(),
                    is_kept_fresh: false.into(),
                }),
            },
        )
    }

    pub(crate) fn current(&self) -> Arc<KeySet> {
        self.set.load_full()
    }

    pub(crate) async fn fetch_for_unknown_key(&self) -> Arc<KeySet> {
        let known = self.current().serial;
        let mut last = self.fetching.lock().await;
        if self.current().serial == known
            && last.is_none_or(|last| last.elapsed() >= UNKNOWN_KEY_PAUSE)
        {
            // Set before as well, since the client may go away in the middle of the fetch.
            *last = Some(Instant::now());
            self.refresh().await;
            *last = Some(Instant::now());
        }
        self.current()
    }

    /// Refreshes until a reload drops these keys.
    pub(crate) fn keep_fresh(self: &Arc<Self>, runtime: &Handle) {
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
        let fetched = tokio::time::timeout(FETCH_TIMEOUT, self.fetch())
            .await
            .unwrap_or(Err(KeysError::TimedOut));
        fetched
            .inspect_err(|error| tracing::warn!(%error, "cannot fetch the issuer's keys"))
            .is_ok()
    }

    async fn fetch(&self) -> Result<(), KeysError> {
        let url = match &self.location {
            Location::File => return Ok(()),
            Location::Url(url) => url.clone(),
            Location::Discovery(url) => {
                let named = Object::parse(&get(url).await?)
                    .and_then(|found| found.string("jwks_uri")?.parse::<Uri>().ok());
                named
                    .filter(|named| named.scheme() == url.scheme())
                    .ok_or(KeysError::NoLocation)?
            }
        };
        self.set.store(Arc::new(KeySet::parse(
            &get(&url).await?,
            self.current().serial + 1,
        )?));
        Ok(())
    }
}

async fn get(url: &Uri) -> Result<Bytes, KeysError> {
    let request = Request::get(url)
        .header("accept", "application/json")
        .header("user-agent", "listenmux");
    let request = request
        .body(Bytes::new())
        .map_err(|error| KeysError::Broken(error.into()))?;
    let response = Client::new(url, &ClientTls::default(), 1)?
        .send(&request)
        .await?;
    if !response.status().is_success() {
        return Err(KeysError::Refused(response.status()));
    }
    body::collect(response.into_body(), MAX_DOCUMENT_BYTES)
        .await
        .map_err(KeysError::Broken)
}
