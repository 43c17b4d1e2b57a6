//! Examples and seeded properties of MCP as bytes.

mod filter;
mod message;
mod mutations;
mod notice;
mod properties;
mod request;
mod resume;
mod sse;
