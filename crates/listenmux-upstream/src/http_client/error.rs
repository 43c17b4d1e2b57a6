//! Why a request got no response.

use std::error::Error;

use crate::cause::{self, Cause};

/// Names the cause, and nothing of the request.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct SendError {
    cause: String,
    pub(crate) kind: Cause,
    /// False only if the server certainly did not act on the request.
    pub was_sent: bool,
    /// Whether the connection was open before, so that the server may just have been closing it.
    pub was_pooled: bool,
}

impl SendError {
    pub(super) fn new(error: &(dyn Error + 'static), was_sent: bool) -> Self {
        Self {
            cause: cause::describe(error),
            kind: Cause::of_error(error),
            was_sent,
            was_pooled: false,
        }
    }

    pub(super) fn pooled(self, was_pooled: bool) -> Self {
        Self { was_pooled, ..self }
    }
}
