//! The layers that decide which web pages may call.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::Either;
use http::header::{ORIGIN, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{Method, Request, Response};
use listenmux_wire::header;
use tower::{Layer, Service};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use super::Inbound;
use super::around::Next;
use super::record::Arrived;
use crate::guard;
use crate::reply::{Outcome, Reply};
use crate::snapshot::Current;

/// Gives CORS to the origins in `allowed_origins`. The list can change, so the choice is made for each request.
pub fn allow_origins<N: Next<Request<Inbound>, Infallible>>(
    current: &Current,
    request: Request<Inbound>,
    mut next: N,
) -> impl Future<Output = Result<Response<Reply>, Infallible>> + use<N> {
    let (head, body) = request.into_parts();
    let is_listed = head.headers.contains_key(ORIGIN) && {
        let config = &current.load().config;
        guard::is_listed_origin(config, &head)
            && guard::check_host(config, config.bind, &head).is_ok()
    };
    let request = Request::from_parts(head, body);
    if is_listed {
        Either::Left(Box::pin(cors().layer(next).call(request)))
    } else {
        Either::Right(next.call(request))
    }
}

fn cors() -> CorsLayer {
    CorsLayer::new()
        .allow_origin(AllowOrigin::mirror_request())
        .allow_headers(AllowHeaders::mirror_request())
        .allow_methods([Method::GET, Method::POST, Method::DELETE])
        .expose_headers([
            header::SESSION_ID,
            header::PROTOCOL_VERSION,
            WWW_AUTHENTICATE,
            RETRY_AFTER,
        ])
        .max_age(Duration::from_secs(600))
}

/// Refuses a foreign `Host` or `Origin`.
pub async fn guard(arrived: Box<Arrived>, mut next: impl Next<Box<Arrived>>) -> Outcome {
    let config = &arrived.snapshot.config;
    guard::check_host(config, config.bind, &arrived.head)?;
    guard::check_origin(config, &arrived.head)?;
    next.call(arrived).await
}
