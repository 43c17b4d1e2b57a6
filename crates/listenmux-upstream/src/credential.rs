//! Who a request is made as. Clients share a scope only if their credentials are equal.

use std::hash::{Hash, Hasher};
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
    client: Option<IsolatedClient>,
    /// Whose token is exchanged.
    user: Option<Arc<User>>,
    is_watcher: bool,
    is_stranger: bool,
    /// For a group: the members that are not reached as nobody, sorted by name.
    members: Vec<(Arc<str>, Credential)>,
}

/// A user or a legacy session that has a child or a session of its own.
#[derive(Clone)]
pub struct IsolatedClient {
    pub key: u128,
    /// What its session declares, if this request is the one that opens it.
    pub capabilities: Arc<Object>,
}

impl PartialEq for IsolatedClient {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for IsolatedClient {}

impl Hash for IsolatedClient {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

impl Credential {
    /// A request's values of these headers.
    pub fn of(headers: &HeaderMap, forwarded: &[HeaderName]) -> Self {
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

    pub(crate) fn is_watcher(&self) -> bool {
        self.0.as_ref().is_some_and(|parts| parts.is_watcher)
    }

    /// Whether the server learns who is calling, so that a 401 or a 403 is about the caller.
    pub(crate) fn identifies_caller(&self) -> bool {
        let is_stranger = self.0.as_ref().is_some_and(|parts| parts.is_stranger);
        is_stranger || self.user().is_some() || self.headers().next().is_some()
    }

    pub fn with_user(self, user: Arc<User>) -> Self {
        self.edited(|parts| parts.user = Some(user))
    }

    pub(crate) fn user(&self) -> Option<&Arc<User>> {
        self.0.as_ref()?.user.as_ref()
    }

    pub fn with_client(self, client: IsolatedClient) -> Self {
        self.edited(|parts| parts.client = Some(client))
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

    pub fn client(&self) -> Option<&IsolatedClient> {
        self.0.as_ref()?.client.as_ref()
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
        own.chain(user).chain(of_members).collect()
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
