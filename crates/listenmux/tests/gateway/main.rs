//! The gateway as its users meet it: a real process between a scripted server and strict clients.

#![allow(
    clippy::disallowed_methods,
    clippy::restriction,
    clippy::too_many_lines,
    reason = "it serves nobody"
)]
#![cfg(test)]

mod access;
mod admin;
mod authentication;
mod bad_input;
mod browsers;
mod cache;
mod calls;
mod commands;
mod config;
mod connections;
mod demo;
mod descriptors;
mod drain;
mod eras;
mod events;
mod fail_closed;
mod gaps;
mod groups;
mod hand_over;
mod identity;
mod input_limits;
mod issuer;
mod layout;
mod listens;
mod login;
mod manual;
mod operators;
mod parts;
mod per_user;
mod pipeline;
mod policy;
mod polling;
mod portal;
mod pressure;
mod real_world;
mod releases;
mod reload;
mod renewal;
mod replicas;
mod resuming;
mod scopes;
mod server_answers;
mod shedding;
mod slow_readers;
mod state;
mod support;
mod teams;
mod tenants;
mod tiers;
mod tls;
mod traces;
mod transports;
mod unions;
mod unshared;
mod watch;
