//! The `--header` flag, which `tools`, `watch` and `stdio` share.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use listenmux_call::Calls;
use listenmux_config::{Header, HeaderText, Url};
use listenmux_http::client::Client;
use listenmux_oauth::{Linked, LinkedServer};
use listenmux_upstream::Timeout;
use listenmux_upstream::http_server::HttpServer;
use listenmux_upstream::tokens::Keyring;

use super::login;

#[derive(Args, Default)]
pub struct HeaderArgs {
    /// Send this header; may be repeated. ${VAR} in single quotes reads the environment, which keeps a token out of the process list
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE")]
    headers: Vec<String>,
}

impl HeaderArgs {
    /// A server that gets these headers with each request. `timeout` is for the head of each response.
    ///
    /// Without an `Authorization` among them, the user logs in if the server asks.
    pub fn server_at(&self, url: &str, timeout: Duration) -> anyhow::Result<Arc<dyn Calls>> {
        let url: Url = url.parse()?;
        let headers = self.parse()?.into_iter();
        let headers: HeaderMap = headers.map(|(name, value)| (name.0, value.0)).collect();
        let links = match headers.contains_key(AUTHORIZATION) {
            true => None,
            false => Some(login::at_terminal()?.server_at(url.0.clone(), headers.clone())),
        };
        let client = Client::new(&url, &Default::default(), 1)?;
        let keyring =
            Keyring::of_headers(headers).with_accounts(links.as_ref().map(LinkedServer::accounts));
        let inner = Arc::new(HttpServer::new(
            client,
            &url,
            keyring.into(),
            Timeout::new(timeout),
            None,
        ));
        Ok(match links {
            Some(server) => Arc::new(Linked { server, inner }),
            None => inner,
        })
    }

    pub fn parse(&self) -> anyhow::Result<Vec<(Header, HeaderText)>> {
        let parse = |line: &String| {
            let (name, value) = line.split_once(':').context("expected NAME: VALUE")?;
            Ok((name.trim().parse()?, value.trim().parse()?))
        };
        self.headers
            .iter()
            .map(parse)
            .collect::<anyhow::Result<_>>()
            .context("--header")
    }
}
