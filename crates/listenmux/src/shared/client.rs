//! From the config to a client of Valkey or Redis.

use listenmux_config::{ClientTls, File, InvalidKey, SharedState};
use redis::{
    Client, ClientTlsConfig, ConnectionAddr, IntoConnectionInfo, ProtocolVersion, TlsCertificates,
};

/// Connects to nothing yet. No message repeats the URL, which may have a password.
pub fn client_for(config: &SharedState) -> Result<Client, InvalidKey> {
    let bad_url = |_| {
        let problem = "expected redis://HOST:PORT, or rediss://HOST:PORT for TLS";
        InvalidKey::new("shared_state.url", problem)
    };
    let address = config.url.text.trim().into_connection_info();
    let address = address.map_err(bad_url)?;

    // Only version 3 of the protocol takes commands on a connection that has subscribed.
    let mut login = address.redis_settings().clone();
    login = login.set_protocol(ProtocolVersion::RESP3);
    if let Some(password) = &config.password {
        login = login.set_password(&password.text);
    }
    let address = address.set_redis_settings(login);

    if matches!(address.addr(), ConnectionAddr::TcpTls { .. }) {
        listenmux_config::tls::for_server(&config.tls, false)
            .map_err(|error| error.under("shared_state"))?;
        return Client::build_with_tls(address, certificates(&config.tls))
            .map_err(|error| InvalidKey::new("shared_state.tls", error));
    }
    if config.tls != ClientTls::default() {
        return Err(InvalidKey::new("shared_state.tls", "needs a rediss:// URL"));
    }
    Client::open(address).map_err(bad_url)
}

fn certificates(tls: &ClientTls) -> TlsCertificates {
    let bytes = |file: &File| file.text.clone().into_bytes();
    let own = tls.cert.as_ref().zip(tls.key.as_ref());
    TlsCertificates {
        client_tls: own.map(|(cert, key)| ClientTlsConfig {
            client_cert: bytes(cert),
            client_key: bytes(key),
        }),
        root_cert: tls.ca.as_ref().map(bytes),
    }
}
