//! A group's part of the config.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::values::Name;

/// Presents several servers as one. Tools and prompts become SERVER__NAME, and URIs SERVER+URI.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GroupConfig {
    pub servers: Vec<Name>,
    /// Globs of the prefixed tool names that the group offers. Default: all.
    pub tools: Option<Vec<String>>,
    /// The same for prompts.
    pub prompts: Option<Vec<String>>,
    /// The same for URIs.
    pub resources: Option<Vec<String>>,
    /// Other names for tools and prompts, each with the prefixed name that it stands for.
    #[serde(default)]
    pub aliases: BTreeMap<String, String>,
}
