//! The authorization server of one configuration.

use std::sync::Arc;

use http::StatusCode;
use listenmux_auth::LoginTokens;
use listenmux_call::{Answer, answer};
use listenmux_config as config;
use listenmux_runtime::PerSecond;
use serde_json::json;

use super::clients::{AUTH_METHODS, Clients};
use super::grants::Grants;
use super::issuer::Issuer;
use crate::failure::Failure;
use crate::shared::Shared;

/// What a stranger can make the gateway do, with how often a second one address may. An office may have one address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Costly {
    Registration = 20,
    DocumentFetch = 30,
    Callback = 100,
}

pub(crate) struct Login {
    pub(super) shared: &'static Shared,
    pub(super) base_url: String,
    pub(super) clients: Clients,
    pub(super) grants: Arc<Grants>,
    rates: PerSecond<(Costly, u64)>,
}

impl Login {
    pub(crate) fn new(
        shared: &'static Shared,
        base_url: String,
        config: &config::Login,
        tokens: Arc<LoginTokens>,
        before: Option<&Self>,
    ) -> Self {
        let issuer = Issuer::new(
            config,
            tokens.clone(),
            before.map(|before| &before.grants.issuer),
        );
        Self {
            shared,
            base_url,
            clients: Clients::new(shared, config.proxy.clone()),
            grants: Arc::new(Grants {
                shared,
                issuer,
                tokens,
                lifetime: config.lifetime(),
                making_room: Default::default(),
            }),
            rates: PerSecond::default(),
        }
    }

    pub(super) fn admit(&self, work: Costly, address: u64) -> Result<(), Failure> {
        match self.rates.add((work, address)) <= work as usize {
            true => Ok(()),
            false => Err(Failure::too_many("requests")),
        }
    }

    /// RFC 8414.
    pub(crate) fn metadata(&self) -> Answer {
        let at = |endpoint: &str| format!("{}/oauth/{endpoint}", self.base_url);
        let metadata = json!({
            "issuer": self.base_url,
            "authorization_endpoint": at("authorize"),
            "token_endpoint": at("token"),
            "registration_endpoint": at("register"),
            "revocation_endpoint": at("revoke"),
            "response_types_supported": ["code"],
            "response_modes_supported": ["query"],
            "grant_types_supported": ["authorization_code", "refresh_token"],
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": AUTH_METHODS,
            "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
            "client_id_metadata_document_supported": true,
            "authorization_response_iss_parameter_supported": true,
        });
        answer::json(StatusCode::OK, metadata.to_string())
    }
}
