//! Ties a relayed legacy session to its subject. The server sees one principal, so it cannot do that itself.

use std::sync::LazyLock;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::{HeaderMap, HeaderValue, StatusCode};
use listenmux_auth::Principal;
use listenmux_upstream::Refusal;
use listenmux_wire::header::{self, SESSION_ID};

/// Lives with the process: after a restart clients get 404, and initialize again.
static KEY: LazyLock<Option<hmac::Key>> = LazyLock::new(|| {
    hmac::Key::generate(hmac::HMAC_SHA256, &aws_lc_rs::rand::SystemRandom::new()).ok()
});

fn signed_text(principal: &Principal, id: &str) -> String {
    format!("{id}\n{}", principal.subject)
}

/// Adds a signature to the session id of a response.
pub fn seal(principal: &Principal, headers: &mut HeaderMap) {
    let sealed = headers.remove(SESSION_ID).and_then(|id| {
        let id = id.to_str().ok()?;
        let tag = hmac::sign(KEY.as_ref()?, signed_text(principal, id).as_bytes());
        HeaderValue::try_from(format!("{id}.{}", URL_SAFE_NO_PAD.encode(tag))).ok()
    });
    headers.extend(sealed.map(|sealed| (SESSION_ID, sealed)));
}

/// Checks and removes the signature on the session id of a request.
pub fn unseal(principal: &Principal, headers: &mut HeaderMap) -> Result<(), Refusal> {
    if !headers.contains_key(SESSION_ID) {
        return Ok(());
    }
    let id = header::text(headers, &SESSION_ID).and_then(|sealed| {
        let (id, tag) = sealed.rsplit_once('.')?;
        hmac::verify(
            KEY.as_ref()?,
            signed_text(principal, id).as_bytes(),
            &URL_SAFE_NO_PAD.decode(tag).ok()?,
        )
        .ok()?;
        HeaderValue::from_str(id).ok()
    });
    headers.insert(
        SESSION_ID,
        id.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "unknown session: initialize again"))?,
    );
    Ok(())
}
