//! Limits on requests a second.

use std::hash::Hash;
use std::time::Duration;

use http::StatusCode;
use listenmux_config::{Count, Limits};
use listenmux_hub::Identity;
use listenmux_upstream::Refusal;
use pingora_limits::rate::Rate;

/// The limit that a request is over.
#[derive(Debug, thiserror::Error)]
#[error("too many requests: over {0}")]
pub struct OverRate(&'static str);

impl From<OverRate> for Refusal {
    fn from(over: OverRate) -> Self {
        Self::busy(StatusCode::TOO_MANY_REQUESTS, over.to_string())
    }
}

/// Each check also counts the request.
pub struct Rates {
    /// Apart from `by_identity`, so that a crowd of identities cannot inflate these few.
    shared: Rate,
    by_identity: Rate,
}

impl Default for Rates {
    fn default() -> Self {
        let second = Duration::from_secs(1);
        Self {
            shared: Rate::new(second),
            by_identity: Rate::new_with_estimator_config(second, 4, 8192),
        }
    }
}

impl Rates {
    pub fn check_identity(&self, limits: &Limits, identity: Identity) -> Result<(), OverRate> {
        let Some(identity) = identity else {
            return Ok(());
        };
        check(
            &self.by_identity,
            &identity,
            number(limits.max_rate_per_identity),
            "limits.max_rate_per_identity",
        )
    }

    pub fn check_server(&self, name: &str, limit: Option<usize>) -> Result<(), OverRate> {
        check(&self.shared, &name, limit, "the server's max_rate")
    }

    /// No server's name starts with a slash.
    pub fn check_total(&self, limits: &Limits) -> Result<(), OverRate> {
        check(
            &self.shared,
            &"/all",
            number(limits.max_rate),
            "limits.max_rate",
        )
    }

    pub fn check_discover(&self, limits: &Limits) -> Result<(), OverRate> {
        check(
            &self.shared,
            &"/discover",
            number(limits.max_discover_rate),
            "limits.max_discover_rate",
        )
    }
}

fn number(limit: Option<Count>) -> Option<usize> {
    limit.map(|limit| *limit)
}

fn check(
    rate: &Rate,
    key: &impl Hash,
    limit: Option<usize>,
    name: &'static str,
) -> Result<(), OverRate> {
    let Some(limit) = limit else { return Ok(()) };
    let seen = usize::try_from(rate.observe(key, 1)).unwrap_or(0);
    if seen > limit {
        Err(OverRate(name))
    } else {
        Ok(())
    }
}
