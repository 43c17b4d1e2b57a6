//! From a server's config to the parts that reach it.

use std::sync::Arc;

use listenmux_config::{ChildBackend, HttpBackend, Location};

use crate::eras::Eras;
use crate::http_client::BadOrigin;
use crate::replicas::Replicas;
use crate::seams::{Context, Upstream};

/// Connects to nothing until it is asked something.
pub fn reach_over_http(
    context: &Context,
    backend: &HttpBackend,
) -> Result<Arc<dyn Upstream>, BadOrigin> {
    Ok(match &backend.location {
        Location::Url(url) => Arc::new(Eras::over_http(context, backend, url, None)?),
        Location::Listed(_) | Location::Resolved { .. } => {
            Arc::new(Replicas::start(context, backend)?)
        }
    })
}

/// Starts the child, and keeps it running until the result is retired or dropped.
pub fn reach_child(context: &Context, backend: &ChildBackend) -> Arc<dyn Upstream> {
    Arc::new(Eras::of_child(context, backend))
}
