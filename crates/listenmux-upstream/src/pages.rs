//! A whole list, over all its pages.

use std::collections::HashSet;

use listenmux_core::budget::Kind;
use listenmux_runtime::Meter;
use listenmux_wire::json::{self, Object};
use listenmux_wire::{Catalog, Method, code};
use serde_json::value::RawValue;

use crate::credential::Credential;
use crate::fault::Fault;
use crate::messages::MAX_ANSWER_BYTES;
use crate::refusal::Refusal;
use crate::rpc::{Hints, ask};
use crate::seams::Calls;

const MAX_PAGES: usize = 10_000;

/// Every page of a catalog.
pub struct Pages {
    pub pages: Vec<Page>,
    /// Whoever keeps the items keeps this.
    pub meter: Meter,
}

/// One page of a catalog.
pub struct Page {
    /// The cursor that it was asked for with.
    pub cursor: Option<String>,
    pub items: Vec<Box<RawValue>>,
    pub hints: Hints,
}

impl Pages {
    /// Reads up to a cursor that repeats, on the server's account. A server without that catalog has no pages.
    pub async fn fetch(
        server: &(impl Calls + ?Sized),
        credential: &Credential,
        catalog: Catalog,
        mut params: Object,
    ) -> Result<Self, Fault> {
        let mut all = Self {
            pages: Vec::new(),
            meter: Meter::new(server.account().cloned(), Kind::Answers),
        };
        let mut bytes = 0;
        let mut seen_cursors = HashSet::new();
        let mut cursor = None;
        while all.pages.len() < MAX_PAGES && bytes <= MAX_ANSWER_BYTES {
            let method = Method::List(catalog);
            let result = match ask(server, credential, &method, params.clone()).await {
                Err(fault) if fault.refusal.error.code == code::METHOD_NOT_FOUND => return Ok(all),
                result => result?,
            };
            bytes += result.weight();
            all.add(catalog, cursor, &result)?;
            cursor = result
                .get::<String>("nextCursor")
                .filter(|next| seen_cursors.insert(next.clone()));
            match &cursor {
                Some(next) => params.set("cursor", next),
                None => return Ok(all),
            }
        }
        Err(Fault::unreachable(format!(
            "the upstream's list is longer than {MAX_PAGES} pages or {MAX_ANSWER_BYTES} bytes"
        )))
    }

    fn add(
        &mut self,
        catalog: Catalog,
        cursor: Option<String>,
        result: &Object,
    ) -> Result<(), Fault> {
        let members = result.0.values();
        let size = members.map(|member| json::parsed_size(member.get().as_bytes()));
        self.meter.add(size.sum()).map_err(Refusal::from)?;
        let items = result.get(catalog.items_field());
        self.pages.push(Page {
            cursor,
            items: items.ok_or_else(|| Fault::unreachable("the upstream's list has no items"))?,
            hints: Hints::of(result),
        });
        Ok(())
    }

    pub fn items(&self) -> impl Iterator<Item = &RawValue> {
        let items = self.pages.iter().flat_map(|page| &page.items);
        items.map(AsRef::as_ref)
    }
}
