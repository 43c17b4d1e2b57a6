//! Precise waking. Clients that see only part of a list are woken only when that part changes.
//!
//! Their streams are indexed under a channel of their own, so the upstream's notification passes them by. One re-list
//! then serves all views.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use listenmux_auth::Rights;
use listenmux_core::budget::Kind;
use listenmux_core::{Change, Seen, Sight};
use listenmux_runtime::{Meter, clock, fingerprint};
use listenmux_upstream::Pages;
use listenmux_wire::json::Object;
use listenmux_wire::{Catalog, Key, List};
use parking_lot::Mutex;
use serde_json::value::RawValue;

use super::{Scope, State};

/// Set in the channel of the streams that see only part of a list.
pub(crate) const PARTIAL: u64 = 1 << 63;
const RELIST_TIMEOUT: Duration = Duration::from_secs(10);
/// The rest after a re-list. It doubles while re-lists find nothing new.
const PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// After this many such re-lists in a row, the server is taken to announce every listing, and is not followed.
const MAX_ECHOES: u32 = 8;

/// The clients of one scope that have the same rights to one list.
pub(super) struct View {
    pub(super) id: u64,
    rights: Arc<Rights>,
    /// A stream is due a notification when this differs from what it last saw.
    pub(super) wakes: AtomicU64,
    sight: Mutex<Sight>,
}

/// The views of one list.
#[derive(Default)]
pub(super) struct Views {
    by_id: HashMap<u64, Weak<View>>,
    announcements: u64,
    /// The list as it is, unless a change has been announced since.
    listing: Option<Arc<Listing>>,
    is_relisting: bool,
    wants_relist: bool,
}

#[derive(Default)]
pub(super) struct ViewsByList {
    /// Each is made when it is first needed, since most scopes have no views.
    tools: Option<Box<Views>>,
    prompts: Option<Box<Views>>,
    resources: Option<Box<Views>>,
}

impl ViewsByList {
    fn of(&mut self, list: List) -> &mut Views {
        let views = match list {
            List::Tools => &mut self.tools,
            List::Prompts => &mut self.prompts,
            List::Resources => &mut self.resources,
        };
        views.get_or_insert_default()
    }
}

struct Listing {
    list: List,
    /// The name and the fingerprint of each item, by page.
    pages: Vec<(u64, Vec<(String, u64)>)>,
    _meter: Meter,
}

fn page_name(catalog: Catalog, cursor: Option<&str>) -> u64 {
    fingerprint::of(&(catalog, cursor))
}

impl Listing {
    /// Without rights, all of it.
    fn seen(&self, rights: Option<&Rights>) -> Seen {
        let visible = |items: &[(String, u64)]| {
            let items = items
                .iter()
                .filter(|(name, _)| rights.is_none_or(|rights| rights.allows(self.list, name)));
            items.fold(0u64, |sum, (_, item)| sum.wrapping_add(*item))
        };
        self.pages
            .iter()
            .map(|(page, items)| (*page, visible(items)))
            .collect()
    }
}

impl Views {
    fn alive(&mut self) -> Vec<Arc<View>> {
        self.by_id.retain(|_, view| view.strong_count() > 0);
        self.by_id.values().filter_map(Weak::upgrade).collect()
    }
}

impl View {
    pub(super) fn has_baseline(&self) -> bool {
        self.sight.lock().has_baseline()
    }
}

impl Scope {
    /// The view that these rights give, unless they show the whole list.
    pub(super) fn view(
        self: &Arc<Self>,
        list: List,
        rights: Option<&Arc<Rights>>,
    ) -> Option<Arc<View>> {
        let (rights, id) = rights.and_then(|rights| Some((rights, rights.view(list)?)))?;
        let mut state = self.state.lock();
        let views = state.views.of(list);
        if let Some(view) = views.by_id.get(&id).and_then(Weak::upgrade) {
            return Some(view);
        }
        if views.by_id.len().is_power_of_two() {
            views.alive();
        }
        // While no stream held the list, its changes were not announced.
        if views.by_id.values().all(|view| view.strong_count() == 0) {
            views.listing = None;
        }
        let baseline = views
            .listing
            .as_ref()
            .map(|listing| listing.seen(Some(rights)));
        let sight = Sight::new(baseline, views.announcements).into();
        let view = Arc::new(View {
            id,
            rights: rights.clone(),
            wakes: AtomicU64::new(0),
            sight,
        });
        views.by_id.insert(id, Arc::downgrade(&view));
        if views.listing.is_none() {
            self.request_relist(views, list);
        }
        Some(view)
    }

    /// Whether two views are known to show the same just now. `None` is the whole list.
    pub(super) fn show_the_same(&self, list: List, a: Option<&View>, b: Option<&View>) -> bool {
        let listing = self.state.lock().views.of(list).listing.clone();
        listing.is_some_and(|listing| {
            listing.seen(a.map(|view| &*view.rights)) == listing.seen(b.map(|view| &*view.rights))
        })
    }

    pub(super) fn announce_to_views(self: &Arc<Self>, state: &mut State, list: List) {
        let views = state.views.of(list);
        views.announcements += 1;
        views.listing = None;
        if !views.by_id.is_empty() {
            self.request_relist(views, list);
        }
    }

    /// How many changes to a list have been announced.
    pub fn announcements(&self, list: List) -> u64 {
        self.state.lock().views.of(list).announcements
    }

    /// Notes the narrowed page that a client was served. `announcements` is the count from before it was asked for.
    pub fn served(
        self: &Arc<Self>,
        catalog: Catalog,
        cursor: Option<&str>,
        rights: &Rights,
        items: &[Box<RawValue>],
        announcements: u64,
    ) {
        let list = catalog.list();
        let page = fingerprint::of_items(items.iter().map(AsRef::as_ref));
        let Some(id) = rights.view(list) else { return };
        let mut state = self.state.lock();
        let views = state.views.of(list);
        let Some(view) = views.by_id.get(&id).and_then(Weak::upgrade) else {
            return;
        };
        // An answer that was overtaken by its own correction would otherwise stand until the next change.
        if view.sight.lock().served(page_name(catalog, cursor), page)
            && views.announcements != announcements
        {
            self.announce_to_views(&mut state, list);
        }
    }

    fn request_relist(self: &Arc<Self>, views: &mut Views, list: List) {
        views.wants_relist = true;
        if !std::mem::replace(&mut views.is_relisting, true) {
            self.audience.control.spawn(self.clone().relist(list));
        }
    }

    async fn relist(self: Arc<Self>, list: List) {
        let (mut echoes, mut previous) = (0, None);
        loop {
            let (watching, before) = {
                let mut state = self.state.lock();
                let views = state.views.of(list);
                let watching = views.alive();
                views.is_relisting =
                    std::mem::take(&mut views.wants_relist) && !watching.is_empty();
                if !views.is_relisting {
                    return;
                }
                (watching, views.announcements)
            };
            let listing = match echoes < MAX_ECHOES {
                true => tokio::time::timeout(RELIST_TIMEOUT, self.fetch_listing(list))
                    .await
                    .ok()
                    .flatten()
                    .map(Arc::new),
                false => None,
            };
            let after = self.announcements(list);
            let mut is_anyone_woken = false;
            for view in watching {
                let seen = listing
                    .as_ref()
                    .map(|listing| listing.seen(Some(&view.rights)));
                if view.sight.lock().relisted(seen, before, after) {
                    view.wakes.fetch_add(1, SeqCst);
                    is_anyone_woken = true;
                }
                tokio::task::coop::consume_budget().await;
            }
            let whole = listing.as_ref().map(|listing| listing.seen(None));
            echoes = if whole.is_some() && whole == previous {
                echoes + 1
            } else {
                0
            };
            previous = whole;
            {
                let mut state = self.state.lock();
                let views = state.views.of(list);
                views.listing = listing.filter(|_| views.announcements == before);
                if is_anyone_woken {
                    let change = Change::bare(Key::List(list));
                    for thread in state.threads() {
                        self.audience.courier.publish(
                            thread,
                            self.id | PARTIAL,
                            &change,
                            clock::now(),
                        );
                    }
                }
            }
            self.fingerprinted.notify_waiters();
            tokio::time::sleep((PAUSE * (1 << echoes)).min(LONGEST_PAUSE)).await;
        }
    }

    async fn fetch_listing(&self, list: List) -> Option<Listing> {
        let upstream = self.audience.upstream();
        let mut pages = Vec::new();
        let mut meter = Meter::new(upstream.account().cloned(), Kind::Answers);
        for catalog in Catalog::of_list(list) {
            let name_and_fingerprint = |item: &RawValue| {
                let name = Object::parse(item.get().as_bytes())?.get(catalog.name_field())?;
                Some((name, fingerprint::of_json(item)))
            };
            let fetched = Pages::fetch(&*upstream, &self.credential, catalog, Object::default());
            for page in fetched.await.ok()?.pages {
                let items = page.items.iter();
                let items: Vec<(String, u64)> = items
                    .filter_map(|item| name_and_fingerprint(item))
                    .collect();
                let sizes = items.iter().map(|item| size_of_val(item) + item.0.len());
                meter.add(sizes.sum()).ok()?;
                pages.push((page_name(catalog, page.cursor.as_deref()), items));
            }
        }
        Some(Listing {
            list,
            pages,
            _meter: meter,
        })
    }
}
