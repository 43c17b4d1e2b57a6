//! The members of a client's message that a proxy needs, read in one pass.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::json::present;

#[derive(Deserialize)]
pub(crate) struct Envelope<'a> {
    #[serde(borrow)]
    pub jsonrpc: Option<&'a RawValue>,
    #[serde(default, deserialize_with = "present")]
    pub id: Option<&'a RawValue>,
    pub method: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "if_object")]
    pub params: Params<'a>,
}

#[derive(Debug, Default, Deserialize)]
pub(crate) struct Params<'a> {
    #[serde(borrow)]
    pub name: Option<&'a RawValue>,
    pub uri: Option<&'a RawValue>,
    #[serde(rename = "taskId")]
    pub task_id: Option<&'a RawValue>,
    pub notifications: Option<&'a RawValue>,
    pub arguments: Option<&'a RawValue>,
    #[serde(borrow, rename = "_meta", default, deserialize_with = "if_object")]
    pub meta: Meta<'a>,
}

#[derive(Debug, Default, Deserialize)]
pub(crate) struct Meta<'a> {
    #[serde(borrow, rename = "io.modelcontextprotocol/protocolVersion")]
    pub version: Option<&'a RawValue>,
    #[serde(rename = "io.modelcontextprotocol/clientCapabilities")]
    pub capabilities: Option<&'a RawValue>,
    #[serde(rename = "io.modelcontextprotocol/clientInfo")]
    pub client_info: Option<&'a RawValue>,
}

/// All of a message's `params`, one level deep. Few requests need that, so it is read only when asked for.
pub(crate) fn all_params(message: &[u8]) -> crate::json::Object {
    #[derive(Deserialize)]
    struct OnlyParams {
        params: crate::json::Object,
    }
    // Serde would fill the struct from an array by position.
    let is_object = message.trim_ascii_start().starts_with(b"{");
    let parsed = is_object.then(|| serde_json::from_slice::<OnlyParams>(message).ok());
    parsed.flatten().map(|only| only.params).unwrap_or_default()
}

/// Any other value counts as an empty object.
fn if_object<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Default + Deserialize<'de>,
{
    deserializer.deserialize_any(IfObject(PhantomData))
}

struct IfObject<T>(PhantomData<T>);

macro_rules! as_empty {
    ($($method:ident: $scalar:ty),*) => {
        $(fn $method<E>(self, _: $scalar) -> Result<T, E> { Ok(T::default()) })*
    };
}

impl<'de, T: Default + Deserialize<'de>> Visitor<'de> for IfObject<T> {
    type Value = T;

    as_empty!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<T, E> {
        Ok(T::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<T, A::Error> {
        IgnoredAny.visit_seq(items).map(|_| T::default())
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(members))
    }
}
