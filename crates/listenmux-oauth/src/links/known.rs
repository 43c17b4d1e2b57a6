//! What this process has learnt of users' links, so that a call reads nothing from the state.

use std::sync::Arc;

use http::HeaderValue;
use listenmux_runtime::Recent;
use listenmux_upstream::tokens::TokenCache;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

/// Pairs of a user and a server.
const MAX_KNOWN: usize = 200_000;

/// It holds until the link changes, and is then replaced whole.
#[derive(Default)]
pub(super) struct Known {
    /// `None` for a user who has not linked.
    pub(super) link: OnceCell<Option<KnownLink>>,
    pub(super) tokens: Arc<TokenCache>,
    /// The last access token that the server refused.
    pub(super) rejected: Mutex<Option<HeaderValue>>,
    /// Set if the server has refused even a list with this link, to the scope that it asked for.
    pub(super) lacking_scope: Mutex<Option<String>>,
    pub(super) outdated: CancellationToken,
}

/// It has its issuer, since a reload may come to want another.
pub(super) struct KnownLink {
    pub(super) id: u64,
    pub(super) issuer: String,
}

/// One that was pushed out hears no more news.
impl Drop for Known {
    fn drop(&mut self) {
        self.outdated.cancel();
    }
}

/// By the name of each link's row.
pub(crate) struct KnownLinks(Recent<String, Known>);

impl Default for KnownLinks {
    fn default() -> Self {
        Self(Recent::new(MAX_KNOWN))
    }
}

impl KnownLinks {
    pub(super) fn of(&self, row: &str) -> Arc<Known> {
        self.0.get_or_default(row.to_owned())
    }

    pub(crate) fn forget(&self, row: &str) {
        if let Some(known) = self.0.remove(&row.to_owned()) {
            known.outdated.cancel();
        }
    }

    pub(crate) fn forget_all(&self) {
        self.0.take_all().for_each(|known| known.outdated.cancel());
    }
}
