//! The stdio server behind mcp-proxy. It does next to nothing, so the cost measured is the proxy's.

use anyhow::Result;
use serde_json::{Value, json};

use crate::mcp::Key;

pub fn serve() -> Result<()> {
    for line in std::io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let Some(id) = request.get("id") else {
            continue;
        };
        let result = match request["method"].as_str() {
            Some("initialize") => json!({
                "protocolVersion": request["params"]["protocolVersion"],
                "capabilities": {"tools": {"listChanged": true}},
                "serverInfo": {"name": "bench", "version": "1"},
            }),
            Some("tools/list") => {
                json!({"tools": [{"name": "change_tools", "inputSchema": {"type": "object"}}]})
            }
            Some("tools/call") => {
                println!(
                    "{}",
                    json!({"jsonrpc": "2.0", "method": Key::Tools.method()})
                );
                json!({"content": []})
            }
            _ => json!({}),
        };
        println!("{}", json!({"jsonrpc": "2.0", "id": id, "result": result}));
    }
    Ok(())
}
