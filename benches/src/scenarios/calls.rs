//! What a small relayed `tools/call` costs.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::{Value, json};

use super::load::{CPU, Load, Row};
use crate::{
    Setup,
    client::calls::Call,
    credentials::Credentials,
    login::Login,
    mcp::Request,
    peers::{Gateway, Peer, Relay},
    report::Report,
    upstream::Upstream,
    wait,
};

#[derive(Args)]
pub struct BesideProxies {
    #[command(flatten)]
    load: Load,
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "listenmux,nginx,listenmux-http2,haproxy,envoy,hyper"
    )]
    peers: Vec<Peer>,
}

impl BesideProxies {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("Calls on {} connections", self.load.connections));
        let upstream = Upstream::start()?;
        let mut rows = Vec::new();
        for peer in report.installed(setup, &self.peers) {
            rows.push(Row::echoing(Relay::start(peer, setup, &upstream).await?));
        }
        let mut table = self.load.compare(setup, &rows).await?;
        report.plot(&table, CPU);
        table.add_ratios_to(Peer::Nginx);
        table.add_ratios_to(Peer::Baseline);
        print!("{table}");
        for (peer, limit) in [(Peer::Listenmux, 0.9), (Peer::ListenmuxHttp2, 0.7)] {
            let ratio = table.ratio(peer, Peer::Nginx, CPU);
            report.at_most(&format!("CPU per call ÷ nginx's, of {peer}"), ratio, limit);
        }
        Ok(())
    }
}

impl Load {
    pub async fn run_with_two_workers(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("Two workers, on {} connections", self.connections));
        let (upstream, mut rows) = (Upstream::start()?, Vec::new());
        let [one, two] = ["one worker", "two workers"];
        for (name, workers) in [(one, 1), (two, 2)] {
            let setup = Setup {
                workers,
                ..setup.clone()
            };
            let gateway = Gateway::before(&setup, &upstream.endpoint(), json!({})).await?;
            rows.push(Row::echoing(Relay::of_gateway(name, gateway)));
        }
        let table = self.compare(setup, &rows).await?;
        print!("{table}");
        let what = "Calls for each CPU-second ÷ one worker's";
        report.at_least(what, table.ratio(one, two, CPU), 0.9);
        Ok(())
    }

    pub async fn run_authenticated(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!(
            "Authenticated calls on {} connections",
            self.connections
        ));
        let (upstream, credentials) = (Upstream::start()?, Credentials::new()?);
        let (jwt, token) = credentials.jwt()?;
        let key = "a-key-that-only-this-benchmark-uses".to_owned();
        let api_keys = json!([{"name": "bench", "key": key}]);
        let login = Login::start().await?;
        let server = upstream.endpoint();
        let start = async |config| Gateway::before(setup, &server, config).await;

        let open = start(json!({})).await?;
        let with_key = start(json!({"auth": {"api_keys": api_keys}})).await?;
        let with_jwt = start(json!({"auth": {"jwt": jwt}})).await?;
        let with_login = start(login.config(Duration::from_secs(3600))).await?;
        let mut client = login.register(with_login.endpoint.address).await?;
        let login_token = client.log_in().await?.access_token;
        let [jwt_row, login_row] = ["RS256 JWT", "login token"];
        let relays = [
            Relay::of_gateway("no auth", open),
            authenticated("API key", with_key, key).await?,
            authenticated(jwt_row, with_jwt, token).await?,
            authenticated(login_row, with_login, login_token).await?,
        ];
        let mut table = self.compare(setup, &relays.map(Row::echoing)).await?;
        table.add_ratios_to("no auth");
        print!("{table}");
        let what = "CPU per call with a login token ÷ with a JWT";
        report.at_most(what, table.ratio(login_row, jwt_row, CPU), 1.0);
        Ok(())
    }

    pub async fn run_under_policy(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!(
            "Calls under a policy on {} connections",
            self.connections
        ));
        let (upstream, credentials) = (Upstream::start()?, Credentials::new()?);
        let (jwt, token) = credentials.jwt()?;
        let server = upstream.endpoint();
        let plain = Gateway::before(setup, &server, json!({})).await?;
        let with_jwt = Gateway::before(setup, &server, json!({"auth": {"jwt": jwt}})).await?;
        let quota = json!({"calls": 1_000_000_000, "every": "1h", "per": "subject"});
        let config = json!({
            "auth": {"jwt": jwt},
            "log": {"allowed_calls": true},
            "servers": {"upstream": {"url": server.url(), "access": hundred_rules(), "quotas": [quota]}},
        });
        let with_policy = Gateway::start(setup, config).await?;
        let [plain_row, policy_row] = ["plain", "JWT, rules, quota and audit"];
        let mut judged = authenticated(policy_row, with_policy, token.clone()).await?;
        ensure_policy_holds(&mut judged).await?;
        let relays = [
            Relay::of_gateway(plain_row, plain),
            authenticated("JWT", with_jwt, token).await?,
            judged,
        ];
        let mut table = self.compare(setup, &relays.map(Row::echoing)).await?;
        table.add_ratios_to(plain_row);
        print!("{table}");
        let what = "CPU per call under a policy ÷ a plain call's";
        report.at_most(what, table.ratio(policy_row, plain_row, CPU), 1.35);
        Ok(())
    }
}

/// A row that calls with `bearer`, once the gateway has shown that it wants one.
async fn authenticated(row: &str, mut gateway: Gateway, bearer: String) -> Result<Relay> {
    let mut anonymous = Call::echo(&gateway.endpoint, "echo", 1).await?;
    let refused = anonymous.is_refused_with(401).await;
    ensure!(refused, "{row}: a call with no credential did not get 401");
    gateway.endpoint.bearer = Some(bearer);
    Ok(Relay::of_gateway(row, gateway))
}

/// Ten have a condition on the benchmark's own tool. None of those holds, so each call evaluates them all.
fn hundred_rules() -> Vec<Value> {
    let plain = (0..89).map(|number| match number % 3 {
        0 => json!({"subjects": [format!("user-{number}")], "tools": ["*"]}),
        1 => json!({"tools": [format!("read_{number}_*")]}),
        _ => json!({"deny": true, "tools": [format!("drop_{number}")]}),
    });
    let conditional = (0..10).map(|number| {
        let when = match number % 3 {
            0 => format!(r#"args.text.matches("(?i)forbidden-{number}")"#),
            1 => format!(r#"args.text.startsWith("/private/{number}")"#),
            _ => format!(r#"claims.sub == "user-{number}" && size(args.text) > 10"#),
        };
        json!({"deny": true, "tools": ["echo"], "when": when, "reason": "a rule matched"})
    });
    let grant = json!({"tools": ["echo"]});
    plain.chain(conditional).chain([grant]).collect()
}

/// Fails unless the last condition refuses a call, and an allowed call is logged.
async fn ensure_policy_holds(relay: &mut Relay) -> Result<()> {
    for (text, expected) in [("forbidden-9", "a rule matched"), ("harmless", "harmless")] {
        let request = Request::tool(1, "echo", json!({"text": text}));
        let mut call = Call::prepare(&relay.endpoint, &request, expected).await?;
        call.send().await?;
    }
    wait::until("an audit line", async || {
        Ok(relay
            .process
            .output()?
            .contains("audit: allowed")
            .then_some(()))
    })
    .await
}
