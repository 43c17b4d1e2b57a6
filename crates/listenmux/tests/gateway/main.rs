//! The gateway as its users meet it: a real process between a scripted server and strict clients.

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
mod drain;
mod eras;
mod gaps;
mod groups;
mod identity;
mod input_limits;
mod issuer;
mod layout;
mod listens;
mod manual;
mod operators;
mod parts;
mod polling;
mod pressure;
mod real_world;
mod reload;
mod renewal;
mod replicas;
mod resuming;
mod scopes;
mod server_answers;
mod shedding;
mod slow_readers;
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
