use std::sync::Arc;

use indexmap::IndexSet;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::value::RawValue;

use crate::RpcError;
use crate::json::Object;

pub const MAX_URI_BYTES: usize = 8192;
/// How many slashes into a URI its ancestors are looked for. Each costs a copy.
const MAX_URI_DEPTH: usize = 64;
/// Up to this many keys are compared with each other, which is quicker than hashing them.
const FEW_KEYS: usize = 8;
pub const EVENTS_EXTENSION: &str = "io.modelcontextprotocol/events";
const URIS_FIELD: &str = "resourceSubscriptions";

/// A list that a client can watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum List {
    Tools,
    Prompts,
    Resources,
    /// The types of event, which the Events extension adds.
    Events,
}

impl List {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Events];
    /// Those that every revision has.
    pub const CORE: [Self; 3] = [Self::Tools, Self::Prompts, Self::Resources];

    /// The name of its capability.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources => "resources",
            Self::Events => "events",
        }
    }

    /// What a server's capabilities say of it, if it has it.
    pub fn declared_in(self, capabilities: &Object) -> Option<Object> {
        match self {
            Self::Events => capabilities.object("extensions").get(EVENTS_EXTENSION),
            _ => capabilities.get(self.name()),
        }
    }

    fn field(self) -> &'static str {
        match self {
            Self::Tools => "toolsListChanged",
            Self::Prompts => "promptsListChanged",
            Self::Resources => "resourcesListChanged",
            Self::Events => "eventsListChanged",
        }
    }

    fn notification(self) -> &'static str {
        match self {
            Self::Tools => "notifications/tools/list_changed",
            Self::Prompts => "notifications/prompts/list_changed",
            Self::Resources => "notifications/resources/list_changed",
            Self::Events => "notifications/events/list_changed",
        }
    }
}

/// One thing that can change: a list or a resource.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Key {
    List(List),
    Uri(Arc<str>),
}

impl Key {
    const UPDATED: &str = "notifications/resources/updated";

    /// The method of the notification that announces a change.
    pub fn notification(&self) -> &'static str {
        match self {
            Self::List(list) => list.notification(),
            Self::Uri(_) => Self::UPDATED,
        }
    }

    /// The key that a notification is about, if it announces a change.
    pub fn of_notification(method: &str, params: &Object) -> Option<Self> {
        if method == Self::UPDATED {
            return params.string("uri").map(|uri| Self::Uri(uri.into()));
        }
        List::ALL
            .into_iter()
            .find(|list| list.notification() == method)
            .map(Self::List)
    }

    pub fn uri(&self) -> Option<&str> {
        match self {
            Self::List(_) => None,
            Self::Uri(uri) => Some(uri),
        }
    }

    /// The bytes that the key adds to a listen request.
    pub fn weight(&self) -> usize {
        let escaped = |byte: u8| match byte {
            0..0x20 => 6,
            b'"' | b'\\' => 2,
            _ => 1,
        };
        self.uri()
            .map_or(28, |uri| 3 + uri.bytes().map(escaped).sum::<usize>())
    }

    /// The URIs that this one is a sub-resource of: its prefixes at a `/`, with and without the slash.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> {
        let uri = self.uri().unwrap_or_default();
        let is_slash = |at: usize| uri.as_bytes().get(at) == Some(&b'/');
        (1..uri.len().min(MAX_URI_BYTES + 1))
            .filter(move |&end| is_slash(end) || is_slash(end - 1))
            .take(2 * MAX_URI_DEPTH)
            .filter_map(move |end| Some(Self::Uri(uri.get(..end)?.into())))
    }
}

/// The keys that a listen asks for or an ack honours, without repeats, in the order given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter(Box<[Key]>);

impl Filter {
    /// Reads a `notifications` object. The flag tells whether it has a field of some extension.
    pub fn parse(raw: &RawValue, max_uris: usize) -> Result<(Self, bool), RpcError> {
        let malformed =
            |what: &str| RpcError::invalid_params(format!("params.notifications{what}"));
        let mut fields =
            Object::parse(raw.get().as_bytes()).ok_or_else(|| malformed(" must be an object"))?;
        let mut keys = Vec::new();
        for list in List::ALL {
            match fields.remove(list.field()).as_deref().map(RawValue::get) {
                Some("true") => keys.push(Key::List(list)),
                None | Some("false" | "null") => {}
                Some(_) => return Err(malformed(&format!(".{} must be a boolean", list.field()))),
            }
        }
        if let Some(uris) = fields
            .remove(URIS_FIELD)
            .filter(|uris| uris.get() != "null")
        {
            let uris: Vec<Arc<str>> = serde_json::from_str(uris.get())
                .map_err(|_| malformed(".resourceSubscriptions must be an array of strings"))?;
            if uris.len() > max_uris {
                return Err(malformed(&format!(
                    " names too many URIs: limits.max_uris is {max_uris}"
                )));
            }
            if uris.iter().any(|uri| uri.len() > MAX_URI_BYTES) {
                return Err(malformed(&format!(
                    " has a URI longer than the limit of {MAX_URI_BYTES} bytes"
                )));
            }
            keys.extend(uris.into_iter().map(Key::Uri));
        }
        Ok((
            keys.into_iter().collect(),
            fields.0.values().any(|value| value.get() != "null"),
        ))
    }

    pub fn keys(&self) -> &[Key] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The part of the filter that `keep` accepts.
    pub fn narrowed(&self, mut keep: impl FnMut(&Key) -> bool) -> Self {
        Self(self.0.iter().filter(|key| keep(key)).cloned().collect())
    }
}

impl FromIterator<Key> for Filter {
    fn from_iter<I: IntoIterator<Item = Key>>(keys: I) -> Self {
        let keys = Vec::from_iter(keys);
        let is_repeat = |(index, key)| keys.iter().take(index).any(|earlier| earlier == key);
        if keys.len() <= FEW_KEYS && !keys.iter().enumerate().any(is_repeat) {
            return Self(keys.into());
        }
        let distinct = IndexSet::<Key>::from_iter(keys);
        Self(distinct.into_iter().collect())
    }
}

impl Serialize for Filter {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        let mut uris = Vec::new();
        for key in &self.0 {
            match key {
                Key::List(list) => map.serialize_entry(list.field(), &true)?,
                Key::Uri(uri) => uris.push(uri),
            }
        }
        if !uris.is_empty() {
            map.serialize_entry(URIS_FIELD, &uris)?;
        }
        map.end()
    }
}
