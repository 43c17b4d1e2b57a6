//! The least that a proxy made of hyper can do: it relays each request and its response, and looks at neither.

use std::net::SocketAddr;

use anyhow::Result;
use http::{Request, Uri};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo},
};
use tokio::net::TcpListener;

pub async fn serve(address: SocketAddr, upstream: SocketAddr) -> Result<()> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new()).build(connector);
    let target: Uri = format!("http://{upstream}/mcp").parse()?;
    let relay = service_fn(move |mut request: Request<Incoming>| {
        *request.uri_mut() = target.clone();
        client.request(request)
    });
    let listener = TcpListener::bind(address).await?;
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), relay.clone()));
    }
}
