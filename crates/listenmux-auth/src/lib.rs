//! Who is calling, and what they may do.

mod audit;
mod authenticator;
mod checked;
mod checker;
mod claims;
mod completions;
mod ended;
mod glob;
mod introspection;
mod jwks;
mod jwt;
mod key_source;
mod login;
mod memo;
pub mod metadata;
mod narrow;
mod principal;
mod reading;
mod rechecks;
mod rights;
mod seal;
mod standing;
mod token_kind;
mod uri;

pub use audit::{Arguments, Attempt, Audit, Check, Denial};
pub use authenticator::Authenticator;
pub use glob::{Glob, matches_none};
pub use jwks::KeysReport;
pub use key_source::{is_same_issuer, places_of_metadata};
pub use login::{Claims, LoginTokens};
pub use narrow::Narrowing;
pub use principal::{Principal, Remembered};
pub use reading::check_one_reading;
pub use rights::{Bearing, Rights, Rules, target};
pub use seal::Seal;
