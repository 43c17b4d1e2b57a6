//! The example server of `--demo`, on the official Rust SDK.

mod clock;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use listenmux_runtime::threads;
use listenmux_wire::events;
use rmcp::model::*;
use rmcp::service::{RequestContext, SubscriptionContext};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use tokio::sync::watch;

pub use self::clock::NAME as TICK;
use crate::sockets;

const CONFIG_URI: &str = "file:///project/config.json";

type Context = RequestContext<RoleServer>;

#[derive(Default)]
struct State {
    has_beta_tool: AtomicBool,
    config_revision: AtomicU64,
    tools_changed: watch::Sender<()>,
    config_changed: watch::Sender<()>,
}

/// The SDK makes one handler for each request, before it acknowledges a listen, so a handler misses no later change.
struct Demo {
    state: Arc<State>,
    tools_changed: watch::Receiver<()>,
    config_changed: watch::Receiver<()>,
}

/// Starts the server on a thread of its own, and returns its address.
pub fn spawn(address: SocketAddr) -> anyhow::Result<SocketAddr> {
    let runtime = threads::runtime()?;
    let listener = runtime.block_on(async { sockets::bind(address, false) })?;
    let address = listener.local_addr()?;
    let state = Arc::new(State::default());
    let make = move || {
        let (tools_changed, config_changed) = (
            state.tools_changed.subscribe(),
            state.config_changed.subscribe(),
        );
        Ok(Demo {
            state: state.clone(),
            tools_changed,
            config_changed,
        })
    };
    let serve = async move {
        let service = StreamableHttpService::new(
            make,
            Arc::<LocalSessionManager>::default(),
            StreamableHttpServerConfig::default(),
        );
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let _ = socket.set_nodelay(true);
            let service = TowerToHyperService::new(service.clone());
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(TokioIo::new(socket), service),
            );
        }
    };
    std::thread::Builder::new()
        .name("demo".to_owned())
        .spawn(move || runtime.block_on(serve))?;
    Ok(address)
}

/// A command to paste, which opens a stream.
pub fn invitation(gateway: SocketAddr) -> String {
    format!(
        r#"

To hear of changes to the tools, paste this into another terminal:

curl -N http://{gateway}/mcp -H 'Content-Type: application/json' -H 'Accept: application/json, text/event-stream' \
  -H 'MCP-Protocol-Version: 2026-07-28' -H 'Mcp-Method: subscriptions/listen' \
  -d '{{"jsonrpc":"2.0","id":1,"method":"subscriptions/listen","params":{{"notifications":{{"toolsListChanged":true}},"_meta":{{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{{}}}}}}}}'
"#
    )
}

impl ServerHandler for Demo {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder()
            .enable_tools()
            .enable_tool_list_changed()
            .enable_prompts();
        let mut capabilities = capabilities
            .enable_resources()
            .enable_resources_subscribe()
            .build();
        capabilities.extensions = Some([(events::EXTENSION.to_owned(), JsonObject::new())].into());
        ServerConfig::new(capabilities).with_server_info(Implementation::new(
            "listenmux-demo",
            env!("CARGO_PKG_VERSION"),
        ))
    }

    fn accepted_subscription_filter(
        &self,
        requested: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        Some(requested.supported_by(&self.get_info().capabilities))
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        let (mut tools_changed, mut config_changed) =
            (self.tools_changed.clone(), self.config_changed.clone());
        loop {
            // The sink refuses what the filter did not ask for, which is no fault here.
            let _ = tokio::select! {
                () = context.cancelled() => return Ok(()),
                _ = tools_changed.changed() => context.sink().notify_tool_list_changed().await,
                _ = config_changed.changed() => context.sink().notify_resource_updated(CONFIG_URI).await,
            };
        }
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = [
            (
                "toggle_beta_tool",
                "Adds or removes beta_tool, and announces the change",
            ),
            (
                "touch_config",
                "Updates the resource file:///project/config.json",
            ),
            (
                "slow_count",
                "Counts to three, a second apart, and reports its progress",
            ),
        ];
        let beta = self
            .state
            .has_beta_tool
            .load(SeqCst)
            .then_some(("beta_tool", "Comes and goes"));
        let no_arguments = Arc::new(JsonObject::from_iter([(
            "type".to_owned(),
            "object".into(),
        )]));
        let tools = tools
            .into_iter()
            .chain(beta)
            .map(|(name, purpose)| Tool::new(name, purpose, no_arguments.clone()));
        Ok(ListToolsResult::with_all_items(tools.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let state = &self.state;
        let text = match &*request.name {
            "toggle_beta_tool" => {
                let had_it = state.has_beta_tool.fetch_not(SeqCst);
                state.tools_changed.send_replace(());
                if had_it {
                    "beta_tool removed"
                } else {
                    "beta_tool added"
                }
            }
            "touch_config" => {
                state.config_revision.fetch_add(1, SeqCst);
                state.config_changed.send_replace(());
                "config updated"
            }
            "slow_count" => {
                for step in 1..=3 {
                    if let Some(token) = context.meta.get_progress_token() {
                        let progress =
                            ProgressNotificationParam::new(token, step.into()).with_total(3.0);
                        let _ = context.peer.notify_progress(progress).await;
                    }
                    tokio::time::sleep(Duration::from_millis(if step < 3 { 1_000 } else { 100 }))
                        .await;
                }
                "counted to three"
            }
            "beta_tool" if state.has_beta_tool.load(SeqCst) => "hello from the beta",
            _ => return Err(ErrorData::invalid_params("unknown tool", None)),
        };
        Ok(CallToolResult::success(vec![ContentBlock::text(text)]).into())
    }

    async fn on_custom_request(
        &self,
        request: CustomRequest,
        _: Context,
    ) -> Result<CustomResult, ErrorData> {
        match request.method.as_str() {
            "events/list" => Ok(CustomResult(clock::list())),
            "events/poll" => clock::poll(&request.params.unwrap_or_default()).map(CustomResult),
            _ => Err(ErrorData::new(
                ErrorCode::METHOD_NOT_FOUND,
                request.method,
                None,
            )),
        }
    }

    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Result<ListPromptsResult, ErrorData> {
        Ok(ListPromptsResult::with_all_items(vec![Prompt::new(
            "review_config",
            Some("Asks for a review of the config"),
            None,
        )]))
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        _: Context,
    ) -> Result<GetPromptResponse, ErrorData> {
        if request.name != "review_config" {
            return Err(ErrorData::invalid_params("unknown prompt", None));
        }
        Ok(GetPromptResult::new(vec![PromptMessage::new_text(
            Role::User,
            format!("Please review {CONFIG_URI}."),
        )])
        .into())
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Result<ListResourcesResult, ErrorData> {
        Ok(ListResourcesResult::with_all_items(vec![Resource::new(
            CONFIG_URI,
            "config.json",
        )]))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: Context,
    ) -> Result<ReadResourceResponse, ErrorData> {
        if request.uri != CONFIG_URI {
            return Err(ErrorData::invalid_params("unknown resource", None));
        }
        let text = format!(
            r#"{{"revision":{}}}"#,
            self.state.config_revision.load(SeqCst)
        );
        Ok(ReadResourceResult::new(vec![ResourceContents::text(text, CONFIG_URI)]).into())
    }
}
