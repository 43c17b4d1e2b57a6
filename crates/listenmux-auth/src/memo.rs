//! What has been worked out for a client, so that its next call need not do that again.

use std::any::Any;
use std::sync::{Arc, OnceLock, Weak};

use listenmux_config::Datum;
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Memo {
    /// On the route that it used last. Rights are built on clients, so their type is not named here.
    rights: Mutex<Option<Weak<dyn Any + Send + Sync>>>,
    pub(crate) claims: OnceLock<Box<Datum>>,
    pub(crate) client_id: OnceLock<Option<Box<str>>>,
}

impl Memo {
    pub(crate) fn rights<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.rights.lock().as_ref()?.upgrade()?.downcast().ok()
    }

    pub(crate) fn note_rights<T: Any + Send + Sync>(&self, rights: &Arc<T>) {
        *self.rights.lock() = Some(Arc::downgrade(rights) as Weak<dyn Any + Send + Sync>);
    }
}
