//! Usage: `rmcp_client URL`
//!
//! A 2026-07-28 client on the Rust SDK. It obeys one JSON command a line, as `interop/harness/client.mjs` describes.

use anyhow::{Context, Result};
use rmcp::model::{
    CallToolRequestParams, ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction, ElicitationCapability,
    FormElicitationCapability, ProgressNotificationParam, ProtocolVersion, ReadResourceRequestParams,
    SubscriptionFilter,
};
use rmcp::service::{NotificationContext, RequestContext, RunningService, Subscription, SubscriptionEnd};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, ClientLifecycleMode, ClientServiceExt, ErrorData, RoleClient};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::mpsc;

#[derive(Deserialize)]
#[serde(tag = "command", content = "params", rename_all = "lowercase")]
enum Command {
    List,
    Call(CallToolRequestParams),
    Read(ReadResourceRequestParams),
    Progress,
    Listen(SubscriptionFilter),
    Next(usize),
}

struct Handler {
    progress: mpsc::UnboundedSender<f64>,
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::default();
        info.capabilities.elicitation = Some(ElicitationCapability::new().with_form(FormElicitationCapability::new()));
        info
    }

    async fn on_progress(&self, params: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        // The receiver is gone only when the program is ending.
        let _ = self.progress.send(params.progress);
    }

    async fn create_elicitation(
        &self,
        _: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        Ok(ElicitResult::new(ElicitationAction::Accept).with_content(json!({"name": "Ada"})))
    }
}

struct Driver {
    client: RunningService<RoleClient, Handler>,
    progress: mpsc::UnboundedReceiver<f64>,
    streams: Vec<Subscription>,
}

impl Driver {
    async fn connect(url: String, token: Option<String>) -> Result<Self> {
        let mut config = StreamableHttpClientTransportConfig::with_uri(url);
        config.auth_header = token;
        let lifecycle = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
        let (sender, progress) = mpsc::unbounded_channel();
        let transport = StreamableHttpClientTransport::from_config(config);
        let client = Handler { progress: sender }.serve_with_lifecycle(transport, lifecycle).await?;
        Ok(Self { client, progress, streams: Vec::new() })
    }

    async fn obey(&mut self, command: Command) -> Result<Value> {
        Ok(match command {
            Command::List => json!(self.client.list_all_tools().await?),
            Command::Call(params) => json!(self.client.call_tool(params).await?),
            Command::Read(params) => json!(self.client.read_resource(params).await?),
            Command::Progress => json!(self.progress.recv().await),
            Command::Listen(filter) => {
                let stream = self.client.listen(filter).await?;
                let answer = json!({"stream": self.streams.len(), "honoured": stream.acknowledged()});
                self.streams.push(stream);
                answer
            }
            Command::Next(index) => {
                let stream = self.streams.get_mut(index).context("no such stream")?;
                match (stream.next().await?, stream.end()) {
                    (Some(notification), _) => json!(notification),
                    (None, Some(SubscriptionEnd::Graceful(_))) => json!({"end": "clean"}),
                    (None, _) => json!({"end": "abrupt"}),
                }
            }
        })
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).context("usage: rmcp_client URL")?;
    let mut driver = Driver::connect(url, std::env::var("MCP_TOKEN").ok()).await?;
    println!("connected");
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        match driver.obey(serde_json::from_str(&line)?).await {
            Ok(result) => println!("{}", json!({"result": result})),
            Err(error) => println!("{}", json!({"error": format!("{error:#}")})),
        }
    }
    Ok(())
}
