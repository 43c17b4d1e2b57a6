//! HTTP/2 connections to a server.

mod connection;
mod exchange;
mod failure;
mod pool;
mod seat;

pub(super) use self::failure::Failure;
pub(super) use self::pool::Pool;
