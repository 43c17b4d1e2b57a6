//! Ties an id that a server gave out to the subject that received it.

use std::sync::LazyLock;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use listenmux_config::Secret;

/// Seals where there is no `secret`. It is accepted afterwards too, so that adding one ends no session.
static PROCESS_KEY: LazyLock<Option<hmac::Key>> = LazyLock::new(|| {
    hmac::Key::generate(hmac::HMAC_SHA256, &aws_lc_rs::rand::SystemRandom::new()).ok()
});

/// The first key seals, and every key is accepted.
#[derive(Clone, Default)]
pub struct Seal(Vec<hmac::Key>);

impl Seal {
    pub fn new(secrets: &[Secret]) -> Self {
        let key = |secret: &Secret| hmac::Key::new(hmac::HMAC_SHA256, secret.text.as_bytes());
        Self(secrets.iter().map(key).collect())
    }

    fn keys(&self) -> impl Iterator<Item = &hmac::Key> {
        self.0.iter().chain(PROCESS_KEY.as_ref())
    }

    /// The id with a signature after it.
    pub fn close(&self, id: &str, subject: &str) -> Option<String> {
        let tag = hmac::sign(self.keys().next()?, &signed_text(id, subject));
        Some(format!("{id}.{}", URL_SAFE_NO_PAD.encode(tag)))
    }

    /// The id without its signature, if that was made for this subject.
    pub fn open<'a>(&self, sealed: &'a str, subject: &str) -> Option<&'a str> {
        let (id, tag) = sealed.rsplit_once('.')?;
        let (text, tag) = (signed_text(id, subject), URL_SAFE_NO_PAD.decode(tag).ok()?);
        let is_signer = |key| hmac::verify(key, &text, &tag).is_ok();
        self.keys().any(is_signer).then_some(id)
    }
}

/// The length comes first, so that no part of an id can pass for part of a subject.
fn signed_text(id: &str, subject: &str) -> Vec<u8> {
    format!("{}:{id}{subject}", id.len()).into_bytes()
}
