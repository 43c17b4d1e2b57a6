//! Judges a stored webhook subscription as if its client had just asked for it again.

use std::num::NonZeroU64;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use listenmux_auth::Seal;
use listenmux_call::Owner;
use listenmux_config::Trust;
use listenmux_core::budget::Budget;
use listenmux_events::Target;
use listenmux_events::webhooks::{Gateway, Subscriber};
use listenmux_wire::RpcError;
use listenmux_wire::events::{Subscription, errors};

use crate::caller::account_of;
use crate::phase::Phase;
use crate::server::Server;
use crate::snapshot::Current;

pub struct Judge {
    pub current: &'static Current,
    pub phase: &'static Phase,
    pub budget: &'static Arc<Budget>,
}

fn headers_of(subscriber: &Subscriber) -> HeaderMap {
    let parse = |(name, value): &(String, String)| {
        HeaderName::try_from(name)
            .ok()
            .zip(HeaderValue::try_from(value).ok())
    };
    subscriber.headers.iter().filter_map(parse).collect()
}

/// Whether the stored parts of the request are still all that its server would get, and no more.
fn fits_route(subscriber: &Subscriber, route: &Server, event: &str) -> bool {
    let query = subscriber.query.as_deref().unwrap_or_default();
    let is_forwarded = |name: &str| route.config.forward_query.iter().any(|it| it == name);
    let was_wanted = |name| subscriber.wanted_headers.contains(name);
    form_urlencoded::parse(query.as_bytes()).all(|(name, _)| is_forwarded(&name))
        && route.headers_wanted_for(event).iter().all(was_wanted)
}

impl Judge {
    async fn judge(
        &self,
        subscriber: &Subscriber,
        subscription: &Subscription,
    ) -> Result<Target, RpcError> {
        let snapshot = self.current.load_full();
        let auth = snapshot.auth.as_ref().ok_or_else(errors::revoked)?;
        let path = (!subscriber.is_via_default).then_some(subscriber.route.as_str());
        let principal = auth
            .recall(&subscriber.principal, path)
            .ok_or_else(errors::revoked)?;
        let as_default = (snapshot.default.as_ref())
            .filter(|server| subscriber.is_via_default && *server.name == subscriber.route);
        let route = as_default
            .or(snapshot.exposed(&subscriber.route))
            .ok_or_else(errors::unknown_event)?;
        if !fits_route(subscriber, route, &subscription.name) {
            return Err(errors::outdated_request());
        }

        let payer = account_of(self.budget, &principal);
        let owner = Owner {
            user: NonZeroU64::new(payer.owner()),
            session: None,
        };
        let credential = route.credential_of(&headers_of(subscriber), Some((auth, &principal)));
        let credential = credential.with_query(subscriber.query.as_deref().map(Arc::from));
        let credential = route.with_instances(credential, owner, Some(&principal));
        let resolved =
            route.resolve_event(subscription, route.rights_of(Some(&principal)).as_ref())?;
        Ok(resolved
            .into_target(&credential, owner, payer, &snapshot.config)
            .await)
    }
}

impl Gateway for Judge {
    fn is_ready(&self) -> bool {
        self.phase.is_ready() && self.current.load().config.webhooks.is_some()
    }

    fn seal(&self) -> Seal {
        self.current.load().seal.clone()
    }

    fn trust_in(&self, url: &Uri) -> Option<Trust> {
        self.current.load().config.webhooks.as_ref()?.trust_in(url)
    }

    fn subject_of(&self, subscriber: &Subscriber) -> Option<Box<str>> {
        let snapshot = self.current.load();
        let path = (!subscriber.is_via_default).then_some(subscriber.route.as_str());
        let principal = snapshot
            .auth
            .as_ref()?
            .recall(&subscriber.principal, path)?;
        Some(principal.subject.clone())
    }

    fn target_of<'a>(
        &'a self,
        subscriber: &'a Subscriber,
        subscription: &'a Subscription,
    ) -> BoxFuture<'a, Result<Target, RpcError>> {
        Box::pin(self.judge(subscriber, subscription))
    }
}
