//! Asking a provider about an opaque token (RFC 7662).

use std::sync::Arc;
use std::time::Duration;

use listenmux_config::{Introspection, InvalidKey};
use listenmux_runtime::{PerSecond, Recent, clock};
use listenmux_upstream::tokens::{Provider, ProviderError};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::audit::Check;
use crate::checker::Checker;
use crate::key_source::is_same_issuer;
use crate::principal::{Digest, Principal, Registered, Token, sha256};
use crate::standing::{Queue, Standing};
use crate::token_kind::{check_is_access_token, is_access_label};

const MAX_TOKENS: usize = 20_000;
const MAX_TOKEN_BYTES: usize = 8 << 10;
/// So the remembered tokens and answers take 320 MiB at the very most.
const MAX_CLAIMS_BYTES: usize = 8 << 10;
/// How long an answer is believed, and so how long a revoked token still makes calls and keeps its streams.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);
const FAILURE_PAUSE: Duration = Duration::from_secs(5);
/// For a token without `exp`. Its streams end then.
const ASSUMED_LIFETIME_SECONDS: f64 = 3_600.0;
const MAX_OPEN_QUESTIONS: usize = 16;
const LONGEST_WAIT_FOR_TURN: Duration = Duration::from_secs(5);
/// How many unknown tokens a second may turn out not to be valid, from one address and from all.
const MAX_MISSES: (usize, usize) = (20, 200);

pub(crate) struct Introspector {
    pub(crate) config: Introspection,
    pub(crate) checker: Arc<Checker>,
    provider: Provider,
    tokens: Recent<Digest, Known>,
    turns: Semaphore,
    /// By address, and under `None` for all.
    misses: PerSecond<Option<u64>>,
    rechecks: Queue,
}

#[derive(Default)]
struct Known {
    verdict: Mutex<Option<Verdict>>,
    /// Held while the token is asked about, so all who show it share one question.
    asking: tokio::sync::Mutex<()>,
}

impl Known {
    fn current(&self) -> Option<Verdict> {
        let verdict = self.verdict.lock().clone();
        verdict.filter(|verdict| clock::now() < verdict.good_until)
    }

    fn last_holder(&self) -> Option<Arc<Principal>> {
        self.verdict.lock().as_ref()?.holder.clone().ok()
    }

    fn record(&self, answered: Result<Holder, ProviderError>) -> Verdict {
        let verdict = Verdict::new(answered, self.last_holder());
        *self.verdict.lock() = Some(verdict.clone());
        verdict
    }
}

/// Whom a token lets in, or why nobody.
type Holder = Result<Arc<Principal>, Check>;

#[derive(Clone)]
pub(crate) struct Verdict {
    pub(crate) holder: Holder,
    /// A time of the process's clock.
    pub(crate) good_until: Duration,
    /// False if the provider was away, and what was known before stands in.
    pub(crate) is_answered: bool,
}

impl Verdict {
    fn new(answered: Result<Holder, ProviderError>, was_valid: Option<Arc<Principal>>) -> Self {
        let is_answered = answered.is_ok();
        let (holder, lasts) = match answered {
            Ok(holder) => (holder, ASK_AGAIN_AFTER),
            Err(error) => {
                tracing::warn!(%error, "cannot introspect a token");
                (was_valid.ok_or(Check::NoIntrospection), FAILURE_PAUSE)
            }
        };
        Self {
            holder,
            good_until: clock::now() + lasts,
            is_answered,
        }
    }
}

impl Introspector {
    /// The answers that `previous` has are kept, if the same provider is meant.
    pub(crate) fn new(
        config: &Introspection,
        checker: Checker,
        rechecks: Queue,
        threads: usize,
        previous: Option<&Arc<Self>>,
    ) -> Result<Arc<Self>, InvalidKey> {
        let checker = Arc::new(checker);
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
            config.proxy.as_ref(),
            threads,
        );
        Ok(Arc::new(Self {
            config: config.clone(),
            checker,
            provider: provider.map_err(|error| InvalidKey::new("auth.introspection.url", error))?,
            tokens: Recent::new(MAX_TOKENS),
            turns: Semaphore::new(MAX_OPEN_QUESTIONS),
            misses: PerSecond::default(),
            rechecks,
        }))
    }

    /// `address` stands for where the token came from.
    pub(crate) async fn verify(&self, token: &str, digest: Digest, address: u64) -> Holder {
        if token.len() > MAX_TOKEN_BYTES {
            return Err(Check::Malformed);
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
        if let Some(verdict) = known.current() {
            return verdict.holder;
        }
        let answered = match known.last_holder() {
            Some(_) => self.ask(token).await,
            None => self.ask_about_stranger(token, address).await?,
        };
        known.record(answered).holder
    }

    /// What a call with the token of an open stream would be told now.
    ///
    /// The token was valid once, so no flood of others keeps it from being asked about. Nor does it push out those that calls use.
    pub(crate) async fn verdict_for_stream(&self, token: &str) -> Verdict {
        let known = self.tokens.get(&sha256(token.as_bytes()));
        let known = known.unwrap_or_default();
        let _asking = known.asking.lock().await;
        match known.current() {
            Some(verdict) => verdict,
            None => known.record(self.ask(token).await),
        }
    }

    fn check_misses(&self, address: u64) -> Result<(), Check> {
        match self.misses.count(&Some(address)) >= MAX_MISSES.0
            || self.misses.count(&None) >= MAX_MISSES.1
        {
            true => Err(Check::TooManyMisses),
            false => Ok(()),
        }
    }

    /// The misses are checked again after the wait, or a burst would all pass before its first answer.
    async fn ask_about_stranger(
        &self,
        token: &str,
        address: u64,
    ) -> Result<Result<Holder, ProviderError>, Check> {
        let turn = timeout(LONGEST_WAIT_FOR_TURN, self.turns.acquire()).await;
        let _turn = turn.map_err(|_| Check::NoIntrospection)?;
        self.check_misses(address)?;
        let answered = self.ask(token).await;
        if !matches!(answered, Ok(Ok(_))) {
            self.misses.add(Some(address));
            self.misses.add(None);
        }
        Ok(answered)
    }

    async fn ask(&self, token: &str) -> Result<Holder, ProviderError> {
        let fields = [("token", token), ("token_type_hint", "access_token")];
        let answer = self.provider.ask(&fields).await?;
        let nonsense = || ProviderError::Nonsense("an introspection response of at most 8 KiB");
        let is_active: bool = answer.get("active").ok_or_else(nonsense)?;
        if !is_active {
            return Ok(Err(Check::Inactive));
        }
        let claims = serde_json::value::to_raw_value(&answer).ok();
        let claims = claims
            .filter(|claims| claims.get().len() <= MAX_CLAIMS_BYTES)
            .ok_or_else(nonsense)?;
        let all = serde_json::from_str(claims.get()).map_err(|_| nonsense())?;
        if let Err(failed) = self.check_answer(&all) {
            return Ok(Err(failed));
        }
        let mut registered = Registered::deserialize(&all).map_err(|_| nonsense())?;
        // A token from the client credentials grant may have no subject but its client.
        registered.sub = registered.sub.or_else(|| answer.get("client_id"));
        registered
            .exp
            .get_or_insert(clock::unix_seconds() + ASSUMED_LIFETIME_SECONDS);

        let (claims, until) = (
            Arc::<RawValue>::from(claims),
            clock::now() + ASK_AGAIN_AFTER,
        );
        let standing = Standing::new(token, claims.clone(), self.rechecks.clone(), until);
        let standing = Some(Arc::new(standing));
        let token = Token::new(&self.checker, registered, &all, claims, standing);
        let holder = token.map(|token| token.into_holder(self.checker.is_first));
        Ok(holder.ok_or(Check::RequiredClaim))
    }

    /// Providers call refresh tokens and ID tokens active too, and one endpoint may answer for several issuers.
    fn check_answer(&self, claims: &Value) -> Result<(), Check> {
        check_is_access_token(None, claims)?;
        if !claims["token_type"].as_str().is_none_or(is_access_label) {
            return Err(Check::TokenType);
        }
        match (claims["iss"].as_str(), &self.checker.issuer) {
            (Some(named), Some(meant)) if !is_same_issuer(named, meant) => Err(Check::Issuer),
            _ => Ok(()),
        }
    }
}
