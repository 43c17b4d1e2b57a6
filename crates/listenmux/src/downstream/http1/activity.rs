//! What hyper does not tell: whether a connection is between requests.
//!
//! Only the connection's own task uses this. The fields are atomic because its future must be `Send`.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use listenmux_upstream::body::{Body, BoxError};
use parking_lot::Mutex;

use super::Accepted;
use crate::downstream::Presence;
use crate::stack::BodyWatcher;

pub(super) struct Activity {
    pub(super) presence: Arc<Presence>,
    /// From a request's head until hyper has taken the last piece of its response.
    pub(super) is_serving: AtomicBool,
    /// Whether a response has ended since this was last cleared.
    pub(super) has_answered: AtomicBool,
    /// Whether the last request's body was left before its end, so that the next bytes are not a request.
    pub(super) is_mid_body: AtomicBool,
    /// Whether the request has yet to get its response's head.
    pub(super) is_unanswered: AtomicBool,
    /// Whether the client has finished sending.
    pub(super) is_half_closed: AtomicBool,
    /// Whether all that was written has left.
    pub(super) is_flushed: AtomicBool,
    /// Whether the last read found nothing, even in TLS's own buffer.
    pub(super) is_drained: AtomicBool,
    /// Since the last response ended.
    pub(super) bytes_read: AtomicUsize,
    pub(super) accepted: Mutex<Option<Box<Accepted>>>,
}

impl Activity {
    pub(super) fn new(presence: Arc<Presence>) -> Arc<Self> {
        Arc::new(Self {
            presence,
            is_serving: false.into(),
            has_answered: false.into(),
            is_mid_body: false.into(),
            is_unanswered: false.into(),
            is_half_closed: false.into(),
            is_flushed: true.into(),
            is_drained: false.into(),
            bytes_read: 0.into(),
            accepted: None.into(),
        })
    }

    pub(super) fn is_between_requests(&self) -> bool {
        !self.is_serving.load(Relaxed) && self.is_flushed.load(Relaxed)
    }

    /// Whether hyper could be dropped now, at no loss but for what it has read ahead.
    pub(super) fn is_at_rest(&self) -> bool {
        self.is_between_requests()
            && self.is_drained.load(Relaxed)
            && !self.is_mid_body.load(Relaxed)
            && self.bytes_read.load(Relaxed) == 0
    }
}

impl BodyWatcher for Activity {
    /// Until now the connection waited for its client, and could be closed like an idle one.
    fn has_ended(&self) {
        self.is_mid_body.store(false, Relaxed);
        self.presence.set_busy();
    }
}

/// A response's body, which tells when hyper is done with it.
pub(super) struct Served(pub(super) Body, pub(super) Arc<Activity>);

impl Drop for Served {
    fn drop(&mut self) {
        self.1.is_serving.store(false, Relaxed);
        self.1.has_answered.store(true, Relaxed);
    }
}

impl hyper::body::Body for Served {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Pin::new(&mut self.0).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
