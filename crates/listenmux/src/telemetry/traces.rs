//! OTLP export of one span for each request.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode};
use listenmux_config::Traces;
use listenmux_runtime::excerpt;
use listenmux_upstream::body;
use listenmux_upstream::http_client::Client;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_http::{HeaderExtractor, HeaderInjector, HttpClient, HttpError};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use tokio::runtime::Handle;

use crate::metrics::MethodLabel;

const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);

static TRACING: OnceLock<(SdkTracerProvider, SdkTracer)> = OnceLock::new();

/// Must be called on the main thread's runtime.
pub fn start_traces(traces: &Traces) -> anyhow::Result<()> {
    let Some(endpoint) = &traces.endpoint else {
        return Ok(());
    };
    let collector = Collector {
        client: Arc::new(Client::new(endpoint, &Default::default(), 1)?),
        runtime: Handle::current(),
    };
    let exporter = SpanExporter::builder()
        .with_http()
        .with_http_client(collector)
        .with_endpoint(endpoint.to_string())
        .build()?;
    let service = std::env::var("OTEL_SERVICE_NAME").unwrap_or_else(|_| "listenmux".to_owned());
    let resource = Resource::builder().with_service_name(service).build();
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(exporter)
        .with_resource(resource)
        .build();
    TRACING.get_or_init(|| (provider.clone(), provider.tracer("listenmux")));
    Ok(())
}

pub async fn flush_traces() {
    if let Some((provider, _)) = TRACING.get() {
        // Spans that a dead collector does not take are lost either way.
        let _ =
            tokio::task::spawn_blocking(|| provider.shutdown_with_timeout(Duration::from_secs(2)))
                .await;
    }
}

/// The exporter has a thread of its own, without a runtime, so it sends through the main thread's.
struct Collector {
    client: Arc<Client>,
    runtime: Handle,
}

impl std::fmt::Debug for Collector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Collector")
    }
}

#[async_trait::async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let client = self.client.clone();
        let send = async move {
            let (head, reply) = client.send(&request).await?.into_parts();
            Ok::<_, HttpError>(Response::from_parts(
                head,
                body::collect(reply, 1 << 20).await?,
            ))
        };
        let sent = self
            .runtime
            .spawn(async { tokio::time::timeout(EXPORT_TIMEOUT, send).await? })
            .await?;
        sent.inspect_err(|error| tracing::warn!(%error, "cannot export traces"))
    }
}

pub(super) struct RequestSpan(Context);

impl RequestSpan {
    /// The parent comes from the `traceparent` header, or else from the message's `_meta`.
    pub(super) fn start(
        server: &str,
        method: MethodLabel,
        message: &listenmux_wire::Request,
        headers: &HeaderMap,
    ) -> Option<Box<Self>> {
        let (_, tracer) = TRACING.get()?;
        let propagator = TraceContextPropagator::new();
        let mut parent = propagator.extract(&HeaderExtractor(headers));
        if !parent.has_active_span() {
            let meta = message.meta();
            let in_meta = ["traceparent", "tracestate"]
                .map(|key| Some((key.to_owned(), meta.string(key)?.into_owned())));
            parent = propagator.extract(
                &in_meta
                    .into_iter()
                    .flatten()
                    .collect::<std::collections::HashMap<_, _>>(),
            );
        }
        let mut attributes = vec![
            KeyValue::new("mcp.method.name", method.name()),
            KeyValue::new("listenmux.server", server.to_owned()),
        ];
        attributes.extend(
            message
                .name()
                .map(|name| KeyValue::new("listenmux.name", excerpt(&name).to_owned())),
        );
        let span = tracer
            .span_builder(method.name())
            .with_kind(SpanKind::Server)
            .with_attributes(attributes);
        Some(Box::new(Self(
            parent.with_span(span.start_with_context(tracer, &parent)),
        )))
    }

    pub(super) fn propagate(&self, headers: &mut HeaderMap) {
        TraceContextPropagator::new().inject_context(&self.0, &mut HeaderInjector(headers));
    }

    pub(super) fn end(self, status: Option<StatusCode>) {
        let span = self.0.span();
        if let Some(status) = status {
            span.set_attribute(KeyValue::new(
                "http.response.status_code",
                i64::from(status.as_u16()),
            ));
        }
        if status.is_some_and(|status| status.is_server_error()) {
            span.set_status(Status::error("the gateway or the upstream failed"));
        }
        span.end();
    }
}
