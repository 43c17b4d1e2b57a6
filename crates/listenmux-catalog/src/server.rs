//! One server's catalog: fetching its lists, and learning from those that pass by.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use listenmux_call::messages::MAX_ANSWER_BYTES;
use listenmux_call::{Calls, Credential, Fault, rpc};
use listenmux_core::PageFingerprints;
use listenmux_runtime::{PerSecond, Recent, fingerprint};
use listenmux_wire::json::Object;
use listenmux_wire::{Catalog, List, Method, code};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::time::Instant;

use crate::listing::Listing;
use crate::outline::Outline;
use crate::tools::KnownTools;

const MAX_PAGES: usize = 10_000;
/// A list that has had this many pages is also endless if it takes longer than this. Callers give up soon after.
const MANY_PAGES: (usize, Duration) = (100, Duration::from_secs(25));
/// How long an endless list is not asked for again.
const REST_AFTER_ENDLESS: Duration = Duration::from_secs(300);
const MAX_ENDLESS: usize = 10_000;
/// A crowd that lists at once is given the same list.
const LISTS_OVERHEARD_A_SECOND: usize = 10;
const MAX_PARTS: usize = 1024;

/// All that the gateway knows of what one server or group offers. It outlives reloads.
pub struct ServerCatalog {
    pub tools: KnownTools,
    /// When a list was found to be endless, by the fingerprint of its kind and the credential.
    endless: Mutex<HashMap<u64, Instant>>,
    overheard: PerSecond<()>,
    /// By the identity of an outline and of the rights.
    parts: Recent<(u64, u64), OnceLock<PageFingerprints>>,
}

impl Default for ServerCatalog {
    fn default() -> Self {
        Self {
            tools: KnownTools::default(),
            endless: Mutex::default(),
            overheard: PerSecond::default(),
            parts: Recent::new(MAX_PARTS),
        }
    }
}

impl ServerCatalog {
    /// Reads a list up to a cursor that repeats, on the server's account.
    pub fn fetch(
        &self,
        server: &(impl Calls + ?Sized),
        credential: &Credential,
        catalog: Catalog,
    ) -> impl Future<Output = Result<Listing, Fault>> {
        self.fetch_with(server, credential, catalog, Object::default())
    }

    /// The same, with `params` in the request for each page.
    pub async fn fetch_with(
        &self,
        server: &(impl Calls + ?Sized),
        credential: &Credential,
        catalog: Catalog,
        mut params: Object,
    ) -> Result<Listing, Fault> {
        let mut listing = Listing::new(catalog, server.account().cloned());
        let (mut cursor, mut seen_cursors) = (None, HashSet::new());
        let (began, mut bytes) = (Instant::now(), 0);
        loop {
            if self.is_endless(credential, catalog) {
                return Err(Fault::unreachable(format!(
                    "the upstream's list is longer than {MAX_PAGES} pages or {MAX_ANSWER_BYTES} bytes"
                )));
            }
            let result =
                match rpc::ask(server, credential, &Method::List(catalog), params.clone()).await {
                    Err(fault) if fault.refusal.error.code == code::METHOD_NOT_FOUND => break,
                    result => result?,
                };
            listing.add_page(cursor, &result)?;
            cursor = (result.get::<String>("nextCursor"))
                .filter(|next| seen_cursors.insert(next.clone()));
            let Some(next) = &cursor else { break };
            params.set("cursor", next);
            bytes += result.weight();
            let pages = listing.pages.len();
            let is_too_slow = pages >= MANY_PAGES.0 && began.elapsed() > MANY_PAGES.1;
            if pages >= MAX_PAGES || bytes > MAX_ANSWER_BYTES || is_too_slow {
                self.note_endless(credential, catalog);
            }
        }
        if catalog == Catalog::Tools {
            self.tools.learn_names(credential, listing.items(), true);
            if credential.is_empty() {
                self.tools.learn_apps(&listing);
            }
        }
        Ok(listing)
    }

    /// The listings that one `list_changed` stands for.
    pub async fn fetch_list(
        &self,
        server: &(impl Calls + ?Sized),
        credential: &Credential,
        list: List,
    ) -> Result<Vec<Listing>, Fault> {
        let mut listings = Vec::new();
        for catalog in Catalog::of_list(list) {
            listings.push(self.fetch(server, credential, catalog).await?);
        }
        Ok(listings)
    }

    /// Whether a page that is on its way to a client is worth reading.
    pub fn wants_to_overhear(&self, catalog: Catalog) -> bool {
        catalog == Catalog::Tools && self.overheard.add(()) <= LISTS_OVERHEARD_A_SECOND
    }

    /// `is_whole` says whether the page is the list's only one.
    pub fn overhear(
        &self,
        credential: &Credential,
        catalog: Catalog,
        page: &[&RawValue],
        is_whole: bool,
    ) {
        if catalog == Catalog::Tools {
            self.tools
                .learn_names(credential, page.iter().copied(), is_whole);
        }
    }

    /// Holds the part of an outline that some rights show, once somebody has worked it out. `view` stands for the rights.
    pub fn part(&self, outline: &Outline, view: u64) -> Arc<OnceLock<PageFingerprints>> {
        self.parts.get_or_default((outline.identity, view))
    }

    /// A list that has no end for callers who are nobody in particular.
    pub fn endless_list(&self) -> Option<Catalog> {
        let nobody = Credential::default();
        (Catalog::ALL.into_iter()).find(|catalog| self.is_endless(&nobody, *catalog))
    }

    /// Another server may be there now.
    pub fn forget_endless_lists(&self) {
        self.endless.lock().clear();
    }

    fn is_endless(&self, credential: &Credential, catalog: Catalog) -> bool {
        let found = self
            .endless
            .lock()
            .get(&fingerprint::of(&(credential, catalog)))
            .copied();
        found.is_some_and(|at| at.elapsed() < REST_AFTER_ENDLESS)
    }

    fn note_endless(&self, credential: &Credential, catalog: Catalog) {
        let mut endless = self.endless.lock();
        if endless.len() >= MAX_ENDLESS {
            endless.clear();
        }
        endless.insert(fingerprint::of(&(credential, catalog)), Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outline(page: &str) -> Outline {
        let mut listing = Listing::new(Catalog::Tools, None);
        listing
            .add_page(None, &Object::parse(page.as_bytes()).unwrap())
            .unwrap();
        Outline::of(&[listing], None).unwrap()
    }

    #[test]
    fn a_part_is_worked_out_once_for_equal_rights_and_an_equal_list() {
        let (catalog, list) = (ServerCatalog::default(), r#"{"tools": [{"name": "a"}]}"#);
        catalog
            .part(&outline(list), 1)
            .get_or_init(|| outline(list).seen(|_| true));
        let is_known = |page, view| catalog.part(&outline(page), view).get().is_some();
        assert!(is_known(list, 1));
        assert!(!is_known(list, 2));
        assert!(!is_known(r#"{"tools": [{"name": "a", "title": "A"}]}"#, 1));
    }
}
