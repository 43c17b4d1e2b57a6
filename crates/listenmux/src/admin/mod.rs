//! The admin listener: metrics, probes and the status page.

mod status;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::body::{self, Body};
use crate::downstream::{self, guard};
use crate::gateway::Gateway;
use crate::refusal::Refusal;

const MAX_CONNECTIONS: usize = 256;
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'";

pub async fn serve(gateway: &'static Gateway, listener: TcpListener) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let socket = downstream::accept(gateway, &listener).await;
        let service = service_fn(move |request: Request<_>| async move {
            let mut response =
                answer(gateway, &request.into_parts().0).unwrap_or_else(|refusal| refusal.into_response(None));
            let headers =
                [(CONTENT_SECURITY_POLICY, POLICY), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")];
            response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
            Ok::<_, Infallible>(response)
        });
        let mut builder = Builder::new();
        let connection = builder.timer(TokioTimer::new()).header_read_timeout(Duration::from_secs(10));
        let connection = connection.serve_connection(TokioIo::new(socket), service);
        tokio::spawn(async move { (connection.await, place).0 });
    }
}

fn answer(gateway: &Gateway, head: &Parts) -> Result<Response<Body>, Refusal> {
    let snapshot = gateway.snapshot.load();
    guard::check_host(&snapshot.config, snapshot.config.admin_bind, head)?;
    if ![Method::GET, Method::HEAD].contains(&head.method) {
        return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "the admin listener answers only GET"));
    }
    let text =
        |status, text: &'static str| body::typed(status, HeaderValue::from_static("text/plain; charset=utf-8"), text);
    let asset = |kind, content: &'static str| body::typed(StatusCode::OK, HeaderValue::from_static(kind), content);
    Ok(match head.uri.path() {
        "/healthz" => text(StatusCode::OK, "ok\n"),
        "/readyz" if gateway.is_ready() => text(StatusCode::OK, "ready\n"),
        "/readyz" => text(StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
        "/metrics" => {
            status::refresh_gauges(gateway);
            let metrics = prometheus::TextEncoder::new().encode_to_string(&gateway.metrics.registry.gather());
            let metrics =
                metrics.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
            body::typed(StatusCode::OK, HeaderValue::from_static(prometheus::TEXT_FORMAT), metrics)
        }
        "/status.json" => body::json(StatusCode::OK, status::report(gateway).to_string()),
        "/" | "/status" => asset("text/html; charset=utf-8", include_str!("page/index.html")),
        "/status.js" => asset("text/javascript; charset=utf-8", include_str!("page/status.js")),
        "/status.css" => asset("text/css; charset=utf-8", include_str!("page/status.css")),
        _ => {
            return Err(Refusal::new(
                StatusCode::NOT_FOUND,
                "unknown path: try /, /status.json, /metrics, /healthz or /readyz",
            ));
        }
    })
}
