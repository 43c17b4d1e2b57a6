//! From config files to validated types. Doc comments on the file's types become the JSON Schema's descriptions.
//!
//! This crate is internal to listenmux. Its items may change in any release; the keys of the file do not.

#![allow(
    clippy::disallowed_methods,
    reason = "files are read on a thread that serves nobody"
)]

mod assemble;
mod auth;
mod diagnose;
mod discovery;
mod editors;
mod entry;
mod error;
mod expression;
mod files;
mod group;
mod identity;
mod include;
mod included;
mod left_out;
mod load;
mod login;
mod members;
mod naming;
mod one_or_many;
mod parse;
mod pattern;
mod policy;
mod rule;
mod search;
mod self_signed;
mod server;
mod settings;
mod shared_state;
pub mod tls;
mod tls_files;
mod validate;
mod values;
mod webhooks;

pub use assemble::Assembler;
pub use auth::{Algorithm, ApiKey, Auth, Introspection, Jwt};
pub use discovery::{Discovery, Findings, Kubernetes, Pods, Service};
pub use error::{InvalidKey, LoadError, Refused};
pub use expression::{Datum, Expression, Facts, Undecided, Variable};
pub use files::{noting_unfinished, read_plain_file, read_text};
pub use group::GroupConfig;
pub use identity::{Grant, ListenAs, TokenSource};
pub use include::{Stamp, Stamps};
pub use included::Vet;
pub use left_out::is_left_out;
pub use load::{Origin, Source};
pub use login::{ClientAuth, Login, UserOauth, is_loopback_host};
pub use naming::{Naming, heading_of, outer_key, outer_uri};
pub use one_or_many::OneOrMany;
pub use pattern::Pattern;
pub use policy::{Override, PolicyHook, Quota};
pub use rule::{Place, Rule};
pub use search::{Embeddings, Search, SearchSettings};
pub use server::{
    Backend, CacheMode, ChildBackend, EraSetting, Http2Setting, HttpBackend, Isolate, Isolation,
    LegacyClients, Location, MAX_ENDPOINTS, ServerConfig, replica_addresses,
};
pub use settings::{Config, Drain, Limits, Log, LogFormat, LogLevel, Traces};
pub use shared_state::SharedState;
pub use tls_files::{ClientTls, ServerTls};
pub use values::{
    Address, BadValue, ChildText, Count, File, Flag, Header, HeaderText, Name, Proxy, Secret, Size,
    Span, SpanOrOff, Url,
};
pub use webhooks::{Trust, Webhooks};
