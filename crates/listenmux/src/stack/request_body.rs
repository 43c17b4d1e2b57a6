//! A request's body, whatever carries it.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use listenmux_core::budget::Account;

/// What a request brings besides its head.
pub struct Inbound {
    pub body: RequestBody,
    /// The account of the client's address.
    pub from: Account,
    pub address: IpAddr,
}

/// A connection that needs to know when its request's body has been read.
pub trait BodyWatcher: Send + Sync {
    fn has_ended(&self);
}

pub enum RequestBody {
    Http1(Incoming, Arc<dyn BodyWatcher>),
    Http2(h2::RecvStream),
    /// Made within the process.
    Whole(Option<Bytes>),
}

/// The client went away, or broke the protocol.
#[derive(Debug, thiserror::Error)]
#[error("the body was cut short")]
pub struct CutShort;

impl RequestBody {
    /// `None` at the end.
    pub(super) async fn next_chunk(&mut self) -> Result<Option<Bytes>, CutShort> {
        match self {
            Self::Http1(body, watcher) => {
                let frame = body.frame().await.transpose().map_err(|_| CutShort)?;
                if frame.is_none() || body.is_end_stream() {
                    watcher.has_ended();
                }
                Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
            }
            Self::Http2(body) => {
                let chunk = body.data().await.transpose().map_err(|_| CutShort)?;
                let taken = chunk.as_ref().map_or(0, Bytes::len);
                body.flow_control()
                    .release_capacity(taken)
                    .map_err(|_| CutShort)?;
                Ok(chunk)
            }
            Self::Whole(bytes) => Ok(bytes.take()),
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        match self {
            Self::Http1(body, _) => body.is_end_stream(),
            Self::Http2(body) => body.is_end_stream(),
            Self::Whole(bytes) => bytes.is_none(),
        }
    }
}
