//! Finding out a server's era.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::HeaderMap;
use listenmux_config::EraSetting;
use listenmux_wire::json::Object;
use listenmux_wire::{Era, Method, VERSION, code};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::credential::Credential;
use crate::fault::Fault;
use crate::rpc;
use crate::seams::Calls;

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// What is known of one server's era.
pub(super) struct Detector {
    fixed: Option<Era>,
    detected: Mutex<Option<Era>>,
    is_child: bool,
    /// A child that ignored the probe, or died of it, is not probed again until it refuses `initialize`.
    shuns_probe: AtomicBool,
    /// Held during a probe, so that a crowd causes one.
    probing: tokio::sync::Mutex<()>,
}

impl Detector {
    pub(super) fn new(setting: EraSetting, is_child: bool) -> Self {
        Self {
            fixed: match setting {
                EraSetting::Auto => None,
                EraSetting::Modern => Some(Era::Modern),
                EraSetting::Legacy => Some(Era::Legacy),
            },
            detected: None.into(),
            is_child,
            shuns_probe: false.into(),
            probing: ().into(),
        }
    }

    pub(super) fn known(&self) -> Option<Era> {
        self.fixed.or(*self.detected.lock())
    }

    pub(super) fn fixed(&self) -> Option<Era> {
        self.fixed
    }

    pub(super) fn is_fixed(&self) -> bool {
        self.fixed.is_some()
    }

    pub(super) fn forget(&self) {
        if !self.shuns_probe.load(Relaxed) {
            *self.detected.lock() = None;
        }
    }

    /// The server has refused `initialize`, so even a child is worth another probe.
    pub(super) fn doubt(&self) {
        self.shuns_probe.store(false, Relaxed);
        self.forget();
    }

    pub(super) async fn era(
        &self,
        server: &dyn Calls,
        credential: &Credential,
    ) -> Result<Era, Fault> {
        if let Some(era) = self.known() {
            return Ok(era);
        }
        let detect = async {
            let _probing = self.probing.lock().await;
            if let Some(era) = self.known() {
                return Ok(era);
            }
            let era = match timeout(PROBE_TIMEOUT, self.probe(server, credential)).await {
                Ok(era) => era?,
                Err(_) => self.unanswered(),
            };
            Ok(*self.detected.lock().insert(era))
        };
        let silent = |_| Fault::too_slow("the upstream did not answer server/discover");
        timeout(PROBE_TIMEOUT * 2, detect).await.map_err(silent)?
    }

    /// Some legacy servers ignore a request that they do not know, or break on it. If this guess is wrong,
    /// `initialize` fails and the era is forgotten.
    fn unanswered(&self) -> Era {
        self.shuns_probe.store(self.is_child, Relaxed);
        Era::Legacy
    }

    /// Only `server/discover` is a safe probe: a legacy child runs a modern `tools/call`.
    async fn probe(&self, server: &dyn Calls, credential: &Credential) -> Result<Era, Fault> {
        let discover = rpc::modern(
            HeaderMap::new(),
            rpc::next_id(),
            &Method::Discover,
            Object::default(),
        );
        let answer = match server.call(discover.made_as(credential)).await {
            Ok(answer) => answer,
            Err(fault) if fault.was_sent || self.is_child => return Ok(self.unanswered()),
            Err(fault) => return Err(fault),
        };
        let status = answer.status().as_u16();
        let refusal = match rpc::result_of(answer).await {
            Ok(result) => return Ok(era_of(&result, "supportedVersions")),
            Err(refusal) => refusal,
        };
        match (status, refusal.error.code) {
            (_, code::HEADER_MISMATCH | code::MISSING_CAPABILITY) => Ok(Era::Modern),
            (_, code::UNSUPPORTED_VERSION) => {
                let data = refusal.error.data.as_ref();
                let data = data.and_then(|data| Object::parse(data.get().as_bytes()));
                Ok(era_of(&data.unwrap_or_default(), "supported"))
            }
            (500.., _) if self.is_child => Ok(self.unanswered()),
            // These say nothing of the request itself.
            (401 | 403 | 408 | 429 | 502.., _) => Err(refusal.into()),
            _ => Ok(Era::Legacy),
        }
    }
}

/// The era of a server that names its revisions in `field`. Revisions are dates, so they sort as text.
pub(super) fn era_of(said: &Object, field: &str) -> Era {
    let versions: Vec<String> = said.get(field).unwrap_or_default();
    if versions.iter().any(|version| version.as_str() >= VERSION) {
        Era::Modern
    } else {
        Era::Legacy
    }
}
