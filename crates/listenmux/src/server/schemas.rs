//! The input schemas of the tools that have turned out to need `Mcp-Param-*` headers.

use std::collections::HashMap;
use std::sync::Arc;

use listenmux_runtime::fingerprint;
use listenmux_upstream::Credential;
use listenmux_wire::json::Object;
use parking_lot::Mutex;

const MAX_SCHEMAS: usize = 256;
const MAX_SCHEMA_BYTES: usize = 16 << 10;

/// Nothing expires: a server refuses a call whose headers are outdated, and the schema is then read again.
#[derive(Default)]
pub struct Schemas(Mutex<HashMap<u64, Arc<Object>>>);

impl Schemas {
    pub fn get(&self, credential: &Credential, tool: &str) -> Option<Arc<Object>> {
        self.0
            .lock()
            .get(&fingerprint::of(&(credential, tool)))
            .cloned()
    }

    pub fn put(&self, credential: &Credential, tool: &str, schema: &Arc<Object>) {
        let (mut schemas, key) = (self.0.lock(), fingerprint::of(&(credential, tool)));
        if schemas.len() >= MAX_SCHEMAS {
            schemas.clear();
        }
        schemas.remove(&key);
        if schema.weight() <= MAX_SCHEMA_BYTES {
            schemas.insert(key, schema.clone());
        }
    }
}
