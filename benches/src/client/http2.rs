//! Many streams on one cleartext HTTP/2 connection.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use h2::{Ping, RecvStream, client::SendRequest};

use super::Endpoint;
use crate::mcp::Request;

pub struct Multiplexer {
    sender: SendRequest<Bytes>,
    url: String,
}

impl Multiplexer {
    pub async fn connect(endpoint: &Endpoint) -> Result<Self> {
        let (sender, mut connection) = h2::client::Builder::new()
            .initial_connection_window_size(16 << 20)
            .handshake(endpoint.socket().await?)
            .await?;
        let mut pings = connection.ping_pong().context("no ping handle")?;
        tokio::task::spawn_local(connection);
        // The server's settings come before its pong, so its stream limit is known afterwards.
        pings.ping(Ping::opaque()).await?;
        Ok(Self {
            sender,
            url: endpoint.url(),
        })
    }

    pub fn stream_limit(&self) -> usize {
        self.sender.current_max_send_streams()
    }

    pub async fn send(&self, request: Request) -> Result<RecvStream> {
        let head = request
            .headers
            .iter()
            .fold(http::Request::post(&self.url), |head, (name, value)| {
                head.header(*name, value)
            });
        let (response, mut body) = self
            .sender
            .clone()
            .ready()
            .await?
            .send_request(head.body(())?, false)?;
        body.send_data(request.body.into(), true)?;
        let response = response.await?;
        ensure!(response.status().is_success(), "HTTP {}", response.status());
        Ok(response.into_body())
    }
}
