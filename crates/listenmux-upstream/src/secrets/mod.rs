//! Keeping what the gateway has lent to a server, and what `redact` names, out of that server's answers.

mod lent;
mod masked;
mod patterns;
mod redaction;
mod search;

pub(crate) use self::lent::Lent;
pub(crate) use self::masked::mask_response;
pub use self::patterns::Patterns;
pub use self::redaction::Redaction;
