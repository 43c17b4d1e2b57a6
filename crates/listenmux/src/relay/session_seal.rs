//! Ties a relayed legacy session to its subject. The server sees one principal, so it cannot do that itself.

use http::{HeaderMap, HeaderValue, StatusCode};
use listenmux_auth::{Principal, Seal};
use listenmux_upstream::Refusal;
use listenmux_wire::header::{self, SESSION_ID};

/// Adds a signature to the session id of a response.
pub fn seal(seal: &Seal, principal: &Principal, headers: &mut HeaderMap) {
    let sealed = headers.remove(SESSION_ID).and_then(|id| {
        let sealed = seal.close(id.to_str().ok()?, &principal.subject)?;
        HeaderValue::try_from(sealed).ok()
    });
    headers.extend(sealed.map(|sealed| (SESSION_ID, sealed)));
}

/// Checks and removes the signature on the session id of a request.
pub fn unseal(seal: &Seal, principal: &Principal, headers: &mut HeaderMap) -> Result<(), Refusal> {
    if !headers.contains_key(SESSION_ID) {
        return Ok(());
    }
    let id = header::text(headers, &SESSION_ID)
        .and_then(|sealed| seal.open(sealed, &principal.subject))
        .and_then(|id| HeaderValue::from_str(id).ok());
    let unknown = || Refusal::new(StatusCode::NOT_FOUND, "unknown session: initialize again");
    headers.insert(SESSION_ID, id.ok_or_else(unknown)?);
    Ok(())
}
