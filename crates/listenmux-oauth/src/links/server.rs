//! One server at which users link accounts.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use http::{HeaderMap, Uri};
use listenmux_auth::is_same_issuer;
use listenmux_call::{AccountName, Credential, Fault, Refusal};
use listenmux_config::{HttpBackend, UserOauth};
use listenmux_runtime::clock;
use tokio_util::sync::CancellationToken;

use super::discovery::Site;
use super::known::{Known, KnownLink, KnownLinks};
use super::link::{Link, TABLE, Terms};
use crate::digest;
use crate::failure::Failure;
use crate::news::Item;
use crate::provider::{Registration, TokenEndpoint};
use crate::shared::Shared;

/// The one user of a gateway without `auth`, and of a command.
pub(crate) const LOCAL_USER: &str = "local";
/// How long the news of a change is kept.
const NEWS_LIFETIME: Duration = Duration::from_secs(600);

/// How a user who has not linked is asked to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Manner {
    /// Their client is given a link to the gateway's page.
    ByLink,
    /// The process is a command of theirs, which opens their browser if it can.
    AtTerminal { has_browser: bool },
}

pub struct LinkedServer {
    pub(crate) name: Arc<str>,
    pub(super) config: UserOauth,
    pub(super) site: Site,
    pub(super) shared: &'static Shared,
    pub(super) known: &'static KnownLinks,
    pub(super) manner: Manner,
    has_one_user: bool,
    /// Whether the server is known to want a token. Until then, an editor's entry is served as if it had no `user_oauth`.
    is_demanded: AtomicBool,
    /// Held during a login at the terminal. It has the time and the scope of the last.
    pub(super) terminal: tokio::sync::Mutex<Option<(Instant, String)>>,
}

/// One user at one server.
pub(super) struct Account {
    pub(super) user: Arc<str>,
    /// The name of its link's row.
    pub(super) row: String,
    pub(super) known: Arc<Known>,
}

pub(super) fn wanting_link(scope: &str) -> Fault {
    Fault::of_users_token(Refusal::wanting_link(scope))
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        let message = format!(
            "the token of your linked account cannot be had just now: {}",
            failure.public_cause()
        );
        Self::of_users_token(Refusal::busy(failure.status, message))
    }
}

impl LinkedServer {
    /// `None` unless the server has `user_oauth`.
    pub(crate) fn new(
        name: &Arc<str>,
        backend: &HttpBackend,
        parts: (&'static Shared, &'static KnownLinks),
        manner: Manner,
    ) -> Option<Self> {
        let config = backend.user_oauth.clone()?;
        Some(Self::with(
            name.clone(),
            config,
            Site::of(backend)?,
            !backend.knows_every_caller,
            parts,
            manner,
        ))
    }

    /// For a command. `listenmux stdio` gives its server the same name, and so finds the same link.
    pub(crate) fn at_url(
        url: Uri,
        headers: HeaderMap,
        parts: (&'static Shared, &'static KnownLinks),
        manner: Manner,
    ) -> Self {
        Self::with(
            "upstream".into(),
            UserOauth::implied(),
            Site::new(url, headers),
            true,
            parts,
            manner,
        )
    }

    fn with(
        name: Arc<str>,
        config: UserOauth,
        site: Site,
        has_one_user: bool,
        (shared, known): (&'static Shared, &'static KnownLinks),
        manner: Manner,
    ) -> Self {
        Self {
            is_demanded: (!config.is_implied).into(),
            terminal: None.into(),
            name,
            config,
            site,
            shared,
            known,
            manner,
            has_one_user,
        }
    }

    pub(crate) fn is_implied(&self) -> bool {
        self.config.is_implied
    }

    pub fn is_demanded(&self) -> bool {
        self.is_demanded.load(Relaxed)
    }

    pub(super) fn note_demand(&self) {
        self.is_demanded.store(true, Relaxed);
    }

    /// False for the shared listen of `listen_as`, and for a client that brings a token of its own to an editor's entry.
    pub(super) fn concerns(&self, credential: &Credential) -> bool {
        let has_own_token = self.config.is_implied
            && credential.identifies_caller()
            && credential.account().is_none();
        !credential.is_watcher() && !has_own_token
    }

    /// `None` for a caller who cannot link, such as an API key.
    pub(super) fn account_of(&self, credential: &Credential) -> Option<Account> {
        Some(self.account(self.user_of(credential)?))
    }

    fn user_of(&self, credential: &Credential) -> Option<Arc<str>> {
        let named = credential.account().map(|account| account.user.clone());
        named.or_else(|| self.has_one_user.then(|| LOCAL_USER.into()))
    }

    /// A link is for one URL, so its token never follows the server's name to another.
    fn row_of(&self, user: &str) -> String {
        digest::of_parts(&[user, &self.name, &self.site.plain_url()])
    }

    /// Whether requests with this credential are made with the link of that name.
    pub fn uses_link(&self, credential: &Credential, link: &str) -> bool {
        let user = self
            .user_of(credential)
            .filter(|_| self.concerns(credential));
        user.is_some_and(|user| self.row_of(&user) == link)
    }

    pub(super) fn account(&self, user: Arc<str>) -> Account {
        let row = self.row_of(&user);
        Account {
            known: self.known.of(&row),
            user,
            row,
        }
    }

    pub(super) async fn stored(&self, row: &str) -> Result<Option<Link>, Failure> {
        let link = self.stored_of_any_issuer(row).await?;
        Ok(link.filter(|link| self.allows_issuer(&link.terms.issuer)))
    }

    async fn stored_of_any_issuer(&self, row: &str) -> Result<Option<Link>, Failure> {
        self.shared.in_use.notify_one();
        self.shared.vault.get(TABLE, row).await
    }

    /// The id of a link that counts under this config, if it has been looked up.
    pub(super) fn known_id(&self, known: &Known) -> Option<u64> {
        let link = known.link.get()?.as_ref()?;
        self.allows_issuer(&link.issuer).then_some(link.id)
    }

    /// After a move, the configured secret is the new authorization server's, and users link again there.
    fn allows_issuer(&self, issuer: &str) -> bool {
        (self.config.issuer.as_ref()).is_none_or(|wanted| is_same_issuer(wanted, issuer))
    }

    /// The credential with the user's link, and what is cancelled when that changes.
    pub(super) async fn as_user(
        &self,
        credential: &Credential,
    ) -> Result<(Credential, CancellationToken), Fault> {
        let Account { user, row, known } = self
            .account_of(credential)
            .ok_or_else(|| wanting_link(""))?;
        let read = async {
            let link = self.stored_of_any_issuer(&row).await?;
            Ok::<_, Failure>(link.map(|Link { id, terms, .. }| KnownLink {
                id,
                issuer: terms.issuer,
            }))
        };
        known.link.get_or_try_init(|| read).await?;
        let id = self.known_id(&known).ok_or_else(|| wanting_link(""))?;
        Ok((
            credential.clone().with_account(AccountName {
                user,
                link: Some(id),
            }),
            known.outdated.clone(),
        ))
    }

    /// Has every process forget what it knows of a link.
    pub(super) async fn announce_change(&self, row: &str) -> Result<(), Failure> {
        let item = Item::LinkChanged {
            server: self.name.to_string(),
            link: row.to_owned(),
        };
        self.shared
            .news
            .announce(&self.shared.vault, item, clock::unix() + NEWS_LIFETIME)
            .await
    }

    pub(super) fn is_configured_client(&self, terms: &Terms) -> bool {
        self.config
            .client_id
            .as_ref()
            .is_some_and(|id| id.text == terms.registration.id && self.allows_issuer(&terms.issuer))
    }

    pub(super) fn token_endpoint<'a>(&self, terms: &'a Terms) -> TokenEndpoint<'a> {
        TokenEndpoint {
            web: self.site.beyond(terms.is_public),
            url: &terms.token_endpoint,
            registration: self.registration_for(terms),
            resource: Some(&terms.resource),
        }
    }

    /// A configured client has the secret of today's config.
    fn registration_for(&self, terms: &Terms) -> Registration {
        let configured = self
            .config
            .client_secret
            .as_ref()
            .filter(|_| self.is_configured_client(terms));
        Registration {
            secret: configured
                .map(|secret| secret.text.clone())
                .or_else(|| terms.registration.secret.clone()),
            ..terms.registration.clone()
        }
    }
}
