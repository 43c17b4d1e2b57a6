//! Asking a provider about an opaque token (RFC 7662).

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use listenmux_config::{Introspection, InvalidKey};
use listenmux_runtime::{Recent, clock};
use listenmux_upstream::tokens::{Provider, ProviderError};
use listenmux_wire::json::Object;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use crate::audit::Denial;
use crate::principal::{Checker, Digest, Principal, Registered};

const MAX_TOKENS: usize = 20_000;
const MAX_TOKEN_BYTES: usize = 8 << 10;
/// So the remembered answers take 160 MiB at the very most.
const MAX_CLAIMS_BYTES: usize = 8 << 10;
/// How long an answer is believed, and so how long a revoked token still makes calls.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);
const FAILURE_PAUSE: Duration = Duration::from_secs(5);
/// For a token without `exp`. Its streams end then, so that it is asked about again.
const ASSUMED_LIFETIME_SECONDS: f64 = 3_600.0;
const MAX_OPEN_QUESTIONS: usize = 16;
const LONGEST_WAIT_FOR_TURN: Duration = Duration::from_secs(5);
/// How many unknown tokens a second may turn out not to be valid, from one address and from all.
const MAX_MISSES: (u32, u32) = (20, 200);

pub(crate) struct Introspector {
    pub(crate) config: Introspection,
    pub(crate) checker: Arc<Checker>,
    provider: Provider,
    tokens: Recent<Digest, Known>,
    turns: Semaphore,
    misses: Mutex<Misses>,
}

#[derive(Default)]
struct Known {
    verdict: Mutex<Option<Verdict>>,
    /// Held while the token is asked about, so all who show it share one question.
    asking: tokio::sync::Mutex<()>,
}

impl Known {
    fn current(&self) -> Option<Result<Arc<Principal>, Denial>> {
        let verdict = self.verdict.lock();
        let current = verdict
            .as_ref()
            .filter(|verdict| Instant::now() < verdict.good_until);
        current.map(|verdict| verdict.holder.clone())
    }

    fn last_holder(&self) -> Option<Arc<Principal>> {
        self.verdict.lock().as_ref()?.holder.clone().ok()
    }
}

struct Verdict {
    holder: Result<Arc<Principal>, Denial>,
    good_until: Instant,
}

/// The misses of the current second. The limit on all of them bounds the map.
#[derive(Default)]
struct Misses {
    second: u64,
    by_address: HashMap<u64, u32>,
    total: u32,
}

impl Misses {
    fn current(&mut self) -> &mut Self {
        let second = clock::now().as_secs();
        if second != self.second {
            *self = Self {
                second,
                ..Self::default()
            };
        }
        self
    }

    fn are_too_many(&self, address: u64) -> bool {
        self.by_address.get(&address) >= Some(&MAX_MISSES.0) || self.total >= MAX_MISSES.1
    }

    fn add(&mut self, address: u64) {
        *self.by_address.entry(address).or_default() += 1;
        self.total += 1;
    }
}

impl Introspector {
    /// The answers that `previous` has are kept, if the same provider is meant.
    pub(crate) fn new(
        config: &Introspection,
        subject_prefix: String,
        threads: usize,
        previous: Option<&Arc<Self>>,
    ) -> Result<Arc<Self>, InvalidKey> {
        let checker = Arc::new(Checker {
            name: config.url.to_string(),
            subject_prefix,
        });
        if let Some(same) =
            previous.filter(|known| known.config == *config && known.checker == checker)
        {
            return Ok(same.clone());
        }
        let provider = Provider::new(
            &config.url,
            &config.client_id,
            &config.client_secret,
            config.client_auth,
            threads,
        );
        Ok(Arc::new(Self {
            config: config.clone(),
            checker,
            provider: provider.map_err(|error| InvalidKey::new("auth.introspection.url", error))?,
            tokens: Recent::new(MAX_TOKENS),
            turns: Semaphore::new(MAX_OPEN_QUESTIONS),
            misses: Mutex::default(),
        }))
    }

    /// `address` stands for where the token came from.
    pub(crate) async fn verify(
        &self,
        token: &str,
        digest: Digest,
        address: u64,
    ) -> Result<Arc<Principal>, Denial> {
        if token.len() > MAX_TOKEN_BYTES {
            return Err(Denial::BadCredential);
        }
        // So that a flood does not push the valid tokens out either.
        let known = match self.tokens.get(&digest) {
            Some(known) => known,
            None => self
                .check_misses(address)
                .map(|()| self.tokens.get_or_default(digest))?,
        };
        let _asking = match (known.asking.try_lock(), known.last_holder()) {
            (Ok(asking), _) => asking,
            // A slow provider holds up only one request of a client that it has let in before.
            (Err(_), Some(holder)) => return Ok(holder),
            (Err(_), None) => known.asking.lock().await,
        };
        if let Some(holder) = known.current() {
            return holder;
        }
        let was_valid = known.last_holder();
        let answered = match was_valid {
            Some(_) => self.ask(token).await,
            None => self.ask_about_stranger(token, address).await?,
        };
        let (holder, lasts) = match answered {
            Ok(holder) => (holder.ok_or(Denial::BadCredential), ASK_AGAIN_AFTER),
            Err(error) => {
                tracing::warn!(%error, "cannot introspect a token");
                (was_valid.ok_or(Denial::NoIntrospection), FAILURE_PAUSE)
            }
        };
        let good_until = Instant::now() + lasts;
        *known.verdict.lock() = Some(Verdict {
            holder: holder.clone(),
            good_until,
        });
        holder
    }

    fn check_misses(&self, address: u64) -> Result<(), Denial> {
        match self.misses.lock().current().are_too_many(address) {
            true => Err(Denial::TooManyMisses),
            false => Ok(()),
        }
    }

    /// The misses are checked again after the wait, or a burst would all pass before its first answer.
    async fn ask_about_stranger(
        &self,
        token: &str,
        address: u64,
    ) -> Result<Result<Option<Arc<Principal>>, ProviderError>, Denial> {
        let turn = timeout(LONGEST_WAIT_FOR_TURN, self.turns.acquire()).await;
        let _turn = turn.map_err(|_| Denial::NoIntrospection)?;
        self.check_misses(address)?;
        let answered = self.ask(token).await;
        if !matches!(answered, Ok(Some(_))) {
            self.misses.lock().current().add(address);
        }
        Ok(answered)
    }

    /// `None` if the token is not one that lets anyone in.
    async fn ask(&self, token: &str) -> Result<Option<Arc<Principal>>, ProviderError> {
        let fields = [("token", token), ("token_type_hint", "access_token")];
        let answer = self.provider.ask(&fields).await?;
        let nonsense = || ProviderError::Nonsense("an introspection response of at most 8 KiB");
        let is_active: bool = answer.get("active").ok_or_else(nonsense)?;
        if !is_active || !is_plain_access_token(&answer) {
            return Ok(None);
        }
        let claims = serde_json::value::to_raw_value(&answer).ok();
        let claims = claims
            .filter(|claims| claims.get().len() <= MAX_CLAIMS_BYTES)
            .ok_or_else(nonsense)?;
        let mut registered: Registered =
            serde_json::from_str(claims.get()).map_err(|_| nonsense())?;
        // A token from the client credentials grant may have no subject but its client.
        registered.sub = registered.sub.or_else(|| answer.get("client_id"));
        registered
            .exp
            .get_or_insert(clock::unix_seconds() + ASSUMED_LIFETIME_SECONDS);
        Ok(Principal::of_token(&self.checker, registered, claims).map(Arc::new))
    }
}

/// Providers call refresh tokens active too, and tokens that are bound to a key, which the gateway does not check.
fn is_plain_access_token(answer: &Object) -> bool {
    let is_bearer = |kind: &str| kind.eq_ignore_ascii_case("bearer") || kind == "access_token";
    !answer.has("cnf")
        && answer
            .string("token_type")
            .is_none_or(|kind| is_bearer(&kind))
}
