//! The admin listener: metrics, probes, the status page and an operator's actions.

mod access;
mod actions;
mod clients;
mod metrics;
mod servers;
mod status;
mod tools;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderValue, Method, Request, StatusCode};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use listenmux_call::sse::into_body;
use listenmux_call::{Answer, Refusal, answer};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinError;

pub use self::status::Status;
use crate::snapshot::STYLESHEET;
use crate::{front, sockets};

const MAX_CONNECTIONS: usize = 256;
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'";

const SCRIPTS: [(&str, &str); 7] = [
    ("/status.js", include_str!("page/status.js")),
    ("/clients.js", include_str!("page/clients.js")),
    ("/dom.js", include_str!("page/dom.js")),
    ("/fleet.js", include_str!("page/fleet.js")),
    ("/history.js", include_str!("page/history.js")),
    ("/judge.js", include_str!("page/judge.js")),
    ("/server.js", include_str!("page/server.js")),
];

/// Held from refreshing the gauges until they are read.
static REPORTING: Mutex<()> = Mutex::new(());

/// `main` is the address at which clients are served.
pub async fn serve(status: Status, listener: &TcpListener, main: SocketAddr) {
    let places = Arc::new(Semaphore::new(
        (status.admission.descriptors.reserve() / 2).min(MAX_CONNECTIONS),
    ));
    while let Ok(place) = places.clone().acquire_owned().await {
        let (socket, peer) =
            sockets::accept(|cx| listener.poll_accept(cx), &status.metrics.accept_errors).await;
        let service = service_fn(move |request: Request<_>| async move {
            // A report reads files and looks at every scope, and this thread also reads the listens.
            let (head, body) = request.into_parts();
            let body = match is_action(&head) {
                true => actions::read_body(body).await,
                false => None,
            };
            let address = peer.ip().to_canonical();
            let mut response = tokio::task::spawn_blocking(move || {
                let response = respond(&status, main, &head, body.as_deref(), address);
                // A report takes kilobytes for each server, which this thread would otherwise keep.
                mimalloc::collect(true);
                response
            })
            .await?
            .unwrap_or_else(|refusal| refusal.into_answer(None));
            let headers = [
                (CONTENT_SECURITY_POLICY, POLICY),
                (X_CONTENT_TYPE_OPTIONS, "nosniff"),
                (CACHE_CONTROL, "no-store"),
            ];
            response
                .headers_mut()
                .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
            Ok::<_, JoinError>(response.map(into_body))
        });
        let mut builder = Builder::new();
        let connection = builder
            .timer(TokioTimer::new())
            .header_read_timeout(Duration::from_secs(10));
        let connection = connection.serve_connection(TokioIo::new(socket), service);
        tokio::spawn(async move { (connection.await, place).0 });
    }
}

fn is_action(head: &Parts) -> bool {
    head.method == Method::POST && head.uri.path() == actions::PATH
}

fn respond(
    status: &Status,
    main: SocketAddr,
    head: &Parts,
    body: Option<&[u8]>,
    address: IpAddr,
) -> Result<Answer, Refusal> {
    let snapshot = status.current.load();
    front::check_host(&snapshot.config, snapshot.config.admin_bind, head)?;
    drop(snapshot);
    if is_action(head) {
        return actions::respond(status, &head.headers, body, address);
    }
    if ![Method::GET, Method::HEAD].contains(&head.method) {
        return Err(Refusal::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "the admin listener answers only GET, and POST at /actions",
        ));
    }
    show(status, main, head)
}

fn show(status: &Status, main: SocketAddr, head: &Parts) -> Result<Answer, Refusal> {
    let snapshot = status.current.load();
    let typed = |status, kind, content: &'static str| {
        answer::typed(status, HeaderValue::from_static(kind), content)
    };
    let text = |status, text| typed(status, "text/plain; charset=utf-8", text);
    let asset = |kind, content| typed(StatusCode::OK, kind, content);
    let path = head.uri.path();
    // The stylesheet is also that of the page that asks for the token.
    if !["/healthz", "/readyz", "/metrics", "/status.css"].contains(&path)
        && let Err(refusal) = access::check_token(&snapshot.config, &head.headers)
    {
        return access::sign_in_page(&head.headers, refusal);
    }
    let parameter = |name: &str| {
        let mut parameters =
            form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        parameters
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.trim().to_owned())
            .unwrap_or_default()
    };
    Ok(match path {
        "/healthz" => text(StatusCode::OK, "ok\n"),
        "/readyz" if status.phase.is_ready() => text(StatusCode::OK, "ready\n"),
        "/readyz" if status.phase.awaits_discovery() => text(
            StatusCode::SERVICE_UNAVAILABLE,
            "waiting for the first list of Services\n",
        ),
        "/readyz" => text(StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
        "/metrics" => {
            let _reporting = REPORTING.lock();
            let metrics = metrics::page(status, parameter("series") == "all");
            let metrics = metrics.map_err(|error| {
                Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
            })?;
            answer::typed(
                StatusCode::OK,
                HeaderValue::from_static(prometheus::TEXT_FORMAT),
                metrics,
            )
        }
        "/status.json" => {
            let _reporting = REPORTING.lock();
            answer::json(
                StatusCode::OK,
                status
                    .report(main, &parameter("server"), &parameter("q"))
                    .to_string(),
            )
        }
        "/clients.json" => {
            access::check_private(&snapshot.config)?;
            answer::json(
                StatusCode::OK,
                clients::report(status, parameter).to_string(),
            )
        }
        "/" | "/status" => asset("text/html; charset=utf-8", include_str!("page/index.html")),
        "/status.css" => asset("text/css; charset=utf-8", STYLESHEET),
        _ => match SCRIPTS.iter().find(|(script, _)| *script == path) {
            Some((_, text)) => asset("text/javascript; charset=utf-8", text),
            None => {
                return Err(Refusal::new(
                    StatusCode::NOT_FOUND,
                    "unknown path: try /, /status.json, /clients.json, /metrics, /healthz or /readyz",
                ));
            }
        },
    })
}
