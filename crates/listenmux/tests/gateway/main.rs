//! The gateway as its users meet it: a real process between a scripted server and strict clients.

#![cfg(test)]

mod admin;
mod bad_input;
mod browsers;
mod calls;
mod config;
mod demo;
mod drain;
mod gaps;
mod input_limits;
mod listens;
mod pressure;
mod reload;
mod renewal;
mod scopes;
mod shedding;
mod slow_readers;
mod support;
mod transports;
mod unions;
mod unshared;
