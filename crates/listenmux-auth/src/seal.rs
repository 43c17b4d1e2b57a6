//! Ties an id that a server gave out to the subject that received it, and encrypts what the state keeps of users.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;
use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use listenmux_config::Secret;

const MARK_LENGTH: usize = 6;
/// It starts with no digit, so a mark is never part of the signature of an id.
const MARK_TEXT: &[u8] = b"listenmux key mark";
/// The same holds for this.
const CIPHER_TEXT: &[u8] = b"listenmux cipher key";
/// An id that opens under no key costs one HMAC for each.
const MAX_ADOPTED: usize = 128;

type KeyBytes = [u8; 32];

#[derive(Clone)]
struct Key {
    signer: hmac::Key,
    mark: String,
}

impl Key {
    fn new(bytes: &[u8]) -> Self {
        let signer = hmac::Key::new(hmac::HMAC_SHA256, bytes);
        let mut mark = URL_SAFE_NO_PAD.encode(hmac::sign(&signer, MARK_TEXT));
        mark.truncate(MARK_LENGTH);
        Self { signer, mark }
    }

    fn cipher(&self) -> Option<RandomizedNonceKey> {
        RandomizedNonceKey::new(&AES_256_GCM, hmac::sign(&self.signer, CIPHER_TEXT).as_ref()).ok()
    }

    fn close(&self, id: &str, subject: &str) -> String {
        let tag = hmac::sign(&self.signer, &signed_text(id, subject));
        format!("{id}.{}", URL_SAFE_NO_PAD.encode(tag))
    }
}

#[derive(Clone)]
struct GeneratedKey {
    bytes: KeyBytes,
    key: Key,
}

impl GeneratedKey {
    fn new(bytes: KeyBytes) -> Self {
        let key = Key::new(&bytes);
        Self { bytes, key }
    }
}

/// The keys that outlast a reload.
struct Generated {
    adopted: ArcSwap<Vec<GeneratedKey>>,
    own: GeneratedKey,
    has_own_sealed: AtomicBool,
}

impl Default for Generated {
    #[expect(clippy::expect_used, reason = "it cannot fail")]
    fn default() -> Self {
        let mut bytes = KeyBytes::default();
        aws_lc_rs::rand::fill(&mut bytes)
            .expect("AWS-LC aborts rather than fail to give random bytes");
        Self {
            adopted: ArcSwap::default(),
            own: GeneratedKey::new(bytes),
            has_own_sealed: AtomicBool::new(false),
        }
    }
}

/// The first key seals, and every key is accepted.
///
/// The config's secrets come first, then the keys that were adopted from the state, and last a random key of this
/// process's own. So there is always a key, and what a process has sealed still opens after a better key has come.
#[derive(Clone, Default)]
pub struct Seal {
    secrets: Vec<Key>,
    generated: Arc<Generated>,
}

impl Seal {
    /// A seal with other secrets. The two share their generated keys, also those that either adopts later.
    pub fn with_secrets(&self, secrets: &[Secret]) -> Self {
        let key = |secret: &Secret| Key::new(secret.text.as_bytes());
        Self {
            secrets: secrets.iter().map(key).collect(),
            generated: self.generated.clone(),
        }
    }

    /// The id with a signature after it.
    pub fn close(&self, id: &str, subject: &str) -> Option<String> {
        Some(self.with_first_key(|key| key.close(id, subject)))
    }

    fn with_first_key<T>(&self, work: impl FnOnce(&Key) -> T) -> T {
        let adopted = self.generated.adopted.load();
        work(self.lasting_keys(&adopted).next().unwrap_or_else(|| {
            self.generated.has_own_sealed.store(true, Relaxed);
            &self.generated.own.key
        }))
    }

    /// The result opens only with the same `context`, so that one stored value cannot be put in another's place.
    pub fn encrypt(&self, mut plain: Vec<u8>, context: &str) -> Option<String> {
        let cipher = self.with_first_key(Key::cipher)?;
        let nonce = cipher
            .seal_in_place_append_tag(Aad::from(context), &mut plain)
            .ok()?;
        Some(URL_SAFE_NO_PAD.encode([nonce.as_ref().as_slice(), &plain].concat()))
    }

    pub fn decrypt(&self, text: &str, context: &str) -> Option<Vec<u8>> {
        let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        let (nonce, encrypted) = bytes.split_first_chunk::<NONCE_LEN>()?;
        let open = |key: &Key| {
            let (mut buffer, nonce) = (encrypted.to_vec(), Nonce::assume_unique_for_key(*nonce));
            let plain = key
                .cipher()?
                .open_in_place(nonce, Aad::from(context), &mut buffer);
            Some(plain.ok()?.to_vec())
        };
        let adopted = self.generated.adopted.load();
        let mut keys = self.lasting_keys(&adopted).chain([&self.generated.own.key]);
        keys.find_map(open)
    }

    /// The id without its signature, if that was made for this subject.
    pub fn open<'a>(&self, sealed: &'a str, subject: &str) -> Option<&'a str> {
        let (id, tag) = sealed.rsplit_once('.')?;
        let (text, tag) = (signed_text(id, subject), URL_SAFE_NO_PAD.decode(tag).ok()?);
        let is_signer = |key: &Key| hmac::verify(&key.signer, &text, &tag).is_ok();
        self.has_key(is_signer).then_some(id)
    }

    /// Six base64url characters that name the key which seals, and do not reveal it.
    pub fn key_mark(&self) -> String {
        let adopted = self.generated.adopted.load();
        let first = self.lasting_keys(&adopted).next();
        first.unwrap_or(&self.generated.own.key).mark.clone()
    }

    /// Whether some key that is accepted has this mark.
    pub fn knows(&self, mark: &str) -> bool {
        self.has_key(|key| key.mark == mark)
    }

    /// The marks of the keys that others may have too. They change when a key comes or goes.
    pub fn marks(&self) -> Vec<String> {
        let adopted = self.generated.adopted.load();
        Vec::from_iter(self.lasting_keys(&adopted).map(|key| key.mark.clone()))
    }

    /// Puts the state's keys ahead of those that were adopted before, which stay accepted.
    pub fn adopt(&self, stored: &[KeyBytes]) {
        self.generated.adopted.rcu(|before| {
            let lost = before.iter().filter(|key| !stored.contains(&key.bytes));
            let stored = stored.iter().copied().map(GeneratedKey::new);
            Vec::from_iter(stored.chain(lost.cloned()).take(MAX_ADOPTED))
        });
    }

    /// Whether what it seals now will open in another process.
    pub fn has_lasting_key(&self) -> bool {
        !self.secrets.is_empty() || !self.generated.adopted.load().is_empty()
    }

    /// The key that this process offers to a state that has none.
    pub fn own_key(&self) -> KeyBytes {
        self.generated.own.bytes
    }

    /// The generated keys under which clients may hold ids, in their order.
    pub fn keys_in_use(&self) -> Vec<KeyBytes> {
        let adopted = self.generated.adopted.load();
        let mut keys = Vec::from_iter(adopted.iter().map(|key| key.bytes));
        if self.generated.has_own_sealed.load(Relaxed) && !keys.contains(&self.own_key()) {
            keys.push(self.own_key());
        }
        keys
    }

    fn lasting_keys<'a>(&'a self, adopted: &'a [GeneratedKey]) -> impl Iterator<Item = &'a Key> {
        let adopted = adopted.iter().map(|generated| &generated.key);
        self.secrets.iter().chain(adopted)
    }

    fn has_key(&self, fits: impl Fn(&Key) -> bool) -> bool {
        let adopted = self.generated.adopted.load();
        self.lasting_keys(&adopted).any(&fits) || fits(&self.generated.own.key)
    }
}

/// The length comes first, so that no part of an id can pass for part of a subject.
fn signed_text(id: &str, subject: &str) -> Vec<u8> {
    format!("{}:{id}{subject}", id.len()).into_bytes()
}
