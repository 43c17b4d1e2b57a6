//! The least of an OpenID provider that `auth.login` needs. Each login is a new user's, and it has no pages.

use std::{cell::Cell, rc::Rc};

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinSet};

use super::parameter;
use crate::credentials::Credentials;

pub const CLIENT_ID: &str = "gateway";

/// It keeps nothing: a code is the nonce that its ID token must carry. Dropping it closes its port.
pub struct Provider {
    pub issuer: String,
    _serving: JoinSet<Result<()>>,
}

impl Provider {
    pub async fn start() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let issuer = format!("http://{}", listener.local_addr()?);
        let credentials = Credentials::new()?;
        let endpoints = Endpoints {
            issuer: issuer.clone(),
            keys: credentials.new_signing_key()?,
            credentials,
            users: Cell::new(0),
        };
        let mut serving = JoinSet::new();
        serving.spawn_local(accept(listener, Rc::new(endpoints)));
        Ok(Self {
            issuer,
            _serving: serving,
        })
    }
}

async fn accept(listener: TcpListener, endpoints: Rc<Endpoints>) -> Result<()> {
    let mut connections = JoinSet::new();
    loop {
        let (socket, _) = listener.accept().await?;
        let endpoints = endpoints.clone();
        let service = service_fn(move |request| endpoints.clone().respond(request));
        while connections.try_join_next().is_some() {}
        connections
            .spawn_local(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

struct Endpoints {
    issuer: String,
    keys: Value,
    credentials: Credentials,
    users: Cell<u64>,
}

impl Endpoints {
    async fn respond(self: Rc<Self>, request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let answer = match head.uri.path() {
            "/.well-known/openid-configuration" => self.metadata(),
            "/keys" => self.keys.clone(),
            "/token" => self.tokens(str::from_utf8(&body)?)?,
            _ => return Ok(Response::builder().status(404).body(Full::default())?),
        };
        let response = Response::builder().header(CONTENT_TYPE, "application/json");
        Ok(response.body(answer.to_string().into())?)
    }

    fn metadata(&self) -> Value {
        let issuer = &self.issuer;
        json!({
            "issuer": issuer,
            "authorization_endpoint": format!("{issuer}/authorize"),
            "token_endpoint": format!("{issuer}/token"),
            "jwks_uri": format!("{issuer}/keys"),
            "response_types_supported": ["code"],
            "subject_types_supported": ["public"],
            "code_challenge_methods_supported": ["S256"],
            "id_token_signing_alg_values_supported": ["RS256"],
        })
    }

    fn tokens(&self, form: &str) -> Result<Value> {
        let mut tokens =
            json!({"access_token": "unused", "token_type": "Bearer", "refresh_token": "unchecked"});
        if parameter(form, "grant_type")? == "authorization_code" {
            self.users.set(self.users.get() + 1);
            let (user, nonce) = (
                format!("u{:04}", self.users.get()),
                parameter(form, "code")?,
            );
            let claims = json!({"iss": self.issuer, "aud": CLIENT_ID, "sub": user, "nonce": nonce});
            tokens["id_token"] = self.credentials.sign(claims)?.into();
        }
        Ok(tokens)
    }
}
