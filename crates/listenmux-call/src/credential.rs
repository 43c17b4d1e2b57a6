//! Who a request is made as. Clients share a scope only if their credentials are equal.

use std::hash::{Hash, Hasher};
use std::num::NonZeroU64;
use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};
use listenmux_wire::json::Object;

use crate::user::User;

/// The default is nobody's, and is what all clients share when the server cannot tell them apart.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Credential(Option<Arc<Parts>>);

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Parts {
    /// Sorted by name, since the order of a client's headers must not matter.
    headers: Vec<(HeaderName, HeaderValue)>,
    /// What `forward_query` lets through, encoded. It makes a scope, but says nothing of who is calling.
    query: Option<Arc<str>>,
    /// Boxed, like `account`, since each user's scope keeps a credential and few have these.
    instance: Option<Box<InstanceName>>,
    /// Whose token is exchanged.
    user: Option<Arc<User>>,
    account: Option<Box<AccountName>>,
    is_watcher: bool,
    is_stranger: bool,
    /// For a group: the members that are not reached as nobody, sorted by name.
    members: Vec<(Arc<str>, Credential)>,
}

/// Whose linked account a request is made with.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct AccountName {
    /// The same in every replica.
    pub user: Arc<str>,
    /// Set once the link has been looked up. Each new link has another, so no session of one account serves the next.
    pub link: Option<u64>,
}

/// Whose state a call is about. Both numbers hold only within this process.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Owner {
    pub user: Option<NonZeroU64>,
    /// A bridged legacy session.
    pub session: Option<NonZeroU64>,
}

/// Names the child or the legacy session that a caller has to itself. Its `capabilities` do not count in a comparison.
#[derive(Clone)]
pub struct InstanceName {
    pub key: u64,
    /// The value of `${caller.id}`, where the server uses it.
    pub caller_id: Option<Arc<str>>,
    /// What its session declares. The table of instances fills it in.
    pub capabilities: Option<Arc<Object>>,
}

impl PartialEq for InstanceName {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key && self.caller_id == other.caller_id
    }
}

impl Eq for InstanceName {}

impl Hash for InstanceName {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

impl Credential {
    /// A request's values of these headers.
    pub fn of(headers: &HeaderMap, forwarded: &[HeaderName]) -> Self {
        if !forwarded.iter().any(|name| headers.contains_key(name)) {
            return Self::default();
        }
        let values_of = |name: &HeaderName| {
            let values = headers.get_all(name).iter();
            Vec::from_iter(values.map(|value| (name.clone(), value.clone())))
        };
        Self::default().with_headers(forwarded.iter().flat_map(values_of))
    }

    fn edited(self, edit: impl FnOnce(&mut Parts)) -> Self {
        let mut parts = self.0.map(Arc::unwrap_or_clone).unwrap_or_default();
        edit(&mut parts);
        Self((parts != Parts::default()).then(|| Arc::new(parts)))
    }

    pub fn with_headers(self, more: impl IntoIterator<Item = (HeaderName, HeaderValue)>) -> Self {
        self.edited(|Parts { headers, .. }| {
            headers.extend(more);
            headers.sort_by(|(a, _), (b, _)| a.as_str().cmp(b.as_str()));
        })
    }

    /// The gateway's own, on the shared listen of `listen_as`.
    pub fn of_watcher() -> Self {
        Self::default().edited(|parts| parts.is_watcher = true)
    }

    /// For a member that wants to know the caller, from one that has shown nothing and may need to log in.
    pub fn of_stranger() -> Self {
        Self::default().edited(|parts| parts.is_stranger = true)
    }

    pub fn is_watcher(&self) -> bool {
        self.0.as_ref().is_some_and(|parts| parts.is_watcher)
    }

    /// Whether the server learns who is calling, so that a 401 or a 403 is about the caller.
    pub fn identifies_caller(&self) -> bool {
        let is_stranger = self.0.as_ref().is_some_and(|parts| parts.is_stranger);
        let has_user = self.user().is_some() || self.account().is_some();
        is_stranger || has_user || self.headers().next().is_some()
    }

    pub fn with_query(self, query: Option<Arc<str>>) -> Self {
        if query.is_none() && self.query().is_none() {
            return self;
        }
        self.edited(|parts| parts.query = query)
    }

    pub fn query(&self) -> Option<&Arc<str>> {
        self.0.as_ref()?.query.as_ref()
    }

    pub fn with_user(self, user: Arc<User>) -> Self {
        self.edited(|parts| parts.user = Some(user))
    }

    pub fn user(&self) -> Option<&Arc<User>> {
        self.0.as_ref()?.user.as_ref()
    }

    pub fn with_account(self, account: AccountName) -> Self {
        self.edited(|parts| parts.account = Some(account.into()))
    }

    pub fn account(&self) -> Option<&AccountName> {
        self.0.as_ref()?.account.as_deref()
    }

    /// The same, for a caller's own instance or else for the shared one.
    pub fn with_instance(self, instance: Option<InstanceName>) -> Self {
        if instance.is_none() && self.instance().is_none() {
            return self;
        }
        self.edited(|parts| parts.instance = instance.map(Box::new))
    }

    /// A group's credential, with what one member is to be given.
    pub fn with_member(self, name: &Arc<str>, credential: Self) -> Self {
        self.edited(|Parts { members, .. }| {
            members.retain(|(known, _)| known != name);
            if !credential.is_empty() {
                let place = members.partition_point(|(known, _)| known < name);
                members.insert(place, (name.clone(), credential));
            }
        })
    }

    /// What a group gives one of its members.
    pub fn of_member(&self, name: &str) -> Self {
        let found = self.members().find(|(member, _)| &**member == name);
        found.map(|(_, own)| own.clone()).unwrap_or_default()
    }

    fn members(&self) -> impl Iterator<Item = &(Arc<str>, Self)> {
        self.0.iter().flat_map(|parts| &parts.members)
    }

    pub fn instance(&self) -> Option<&InstanceName> {
        self.0.as_ref()?.instance.as_deref()
    }

    /// False for the instance that callers without an identity share. Only a private one may ask its client anything.
    pub fn has_private_instance(&self) -> bool {
        (self.instance()).is_some_and(|instance| instance.capabilities.is_some())
    }

    /// How many instances it names, with those of a group's members.
    pub fn instance_count(&self) -> usize {
        let of_members = self.members().map(|(_, member)| member.instance_count());
        usize::from(self.instance().is_some()) + of_members.sum::<usize>()
    }

    /// The names of the members that a group does not reach as nobody.
    pub fn member_names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.members().map(|(name, _)| name)
    }

    pub fn headers(&self) -> impl Iterator<Item = &(HeaderName, HeaderValue)> {
        self.0.iter().flat_map(|parts| &parts.headers)
    }

    /// A copy to keep. The values of a request point into its connection's whole read buffer.
    pub fn detached(&self) -> Self {
        self.clone().edited(|parts| {
            for (_, value) in &mut parts.headers {
                if let Ok(copy) = HeaderValue::from_bytes(value.as_bytes()) {
                    *value = copy;
                }
            }
            for (_, member) in &mut parts.members {
                *member = member.detached();
            }
        })
    }

    /// The values of its headers, its user, and those of its members. They are the same in every replica of the gateway.
    pub fn to_bytes(&self) -> Vec<u8> {
        let own = self
            .headers()
            .flat_map(|(_, value)| value.as_bytes())
            .copied();
        let of_members = self.members().flat_map(|(_, member)| member.to_bytes());
        let user = self
            .user()
            .into_iter()
            .flat_map(|user| user.key().to_be_bytes());
        let account = self
            .account()
            .into_iter()
            .flat_map(|account| account.user.bytes());
        own.chain(user).chain(account).chain(of_members).collect()
    }

    /// The bytes of its values.
    pub fn size(&self) -> usize {
        let own: usize = self.headers().map(|(_, value)| value.len()).sum();
        let of_user = self.user().map_or(0, |user| user.token().len());
        own + of_user
            + self
                .members()
                .map(|(_, member)| member.size())
                .sum::<usize>()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}
