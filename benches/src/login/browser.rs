//! Just enough of a browser for the gateway's login: cookies, and one form.

use std::{collections::BTreeMap, net::SocketAddr};

use anyhow::{Context, Result, ensure};
use http::{
    Request, Response, StatusCode,
    header::{CONTENT_TYPE, COOKIE, HOST, LOCATION, ORIGIN, SET_COOKIE},
};
use http_body_util::BodyExt;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::PUBLIC_URL;
use crate::wait;

pub const FORM: &str = "application/x-www-form-urlencoded";

/// Sends every request to one gateway, and follows no redirect.
pub struct Browser {
    gateway: SocketAddr,
    cookies: BTreeMap<String, String>,
}

impl Browser {
    pub fn new(gateway: SocketAddr) -> Self {
        Self {
            gateway,
            cookies: BTreeMap::new(),
        }
    }

    pub async fn get(&mut self, path: &str) -> Result<Response<String>> {
        self.send(Request::get(path).body(String::new())?).await
    }

    pub async fn post(
        &mut self,
        path: &str,
        content_type: &str,
        body: String,
    ) -> Result<Response<String>> {
        let request = Request::post(path)
            .header(CONTENT_TYPE, content_type)
            .header(ORIGIN, PUBLIC_URL);
        self.send(request.body(body)?).await
    }

    async fn send(&mut self, request: Request<String>) -> Result<Response<String>> {
        wait::patiently("a step of a login", self.exchange(request)).await
    }

    async fn exchange(&mut self, mut request: Request<String>) -> Result<Response<String>> {
        let path = request.uri().path().to_owned();
        let cookies: Vec<_> = self.cookies.values().map(String::as_str).collect();
        let headers = request.headers_mut();
        headers.insert(HOST, PUBLIC_URL.trim_start_matches("http://").parse()?);
        headers.insert(COOKIE, cookies.join("; ").parse()?);

        let socket = TcpStream::connect(self.gateway).await?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
        tokio::task::spawn_local(connection);
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = String::from_utf8(body.collect().await?.to_bytes().into())?;
        let status = head.status;
        ensure!(
            status < StatusCode::BAD_REQUEST,
            "{path} gave {status}: {body}"
        );
        for line in head.headers.get_all(SET_COOKIE) {
            let cookie = line.to_str()?.split(';').next().unwrap_or_default();
            let (name, _) = cookie.split_once('=').context("a cookie with no value")?;
            self.cookies.insert(name.to_owned(), cookie.to_owned());
        }
        Ok(Response::from_parts(head, body))
    }
}

/// The query of the URL that a response redirects to.
pub fn redirect_query(response: &Response<String>) -> Result<&str> {
    let location = response.headers().get(LOCATION).context("no redirect")?;
    let (_, query) = location.to_str()?.split_once('?').context("no query")?;
    Ok(query)
}

/// The names and values of a page's inputs.
pub fn inputs(page: &str) -> impl Iterator<Item = (&str, String)> {
    page.split("<input").skip(1).filter_map(|rest| {
        let (tag, _) = rest.split_once('>')?;
        let attribute = |start| Some(tag.split_once(start)?.1.split_once('"')?.0);
        let value = attribute(" value=\"")?.replace("&amp;", "&");
        Some((attribute(" name=\"")?, value))
    })
}
