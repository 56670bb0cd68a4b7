//! The HTTP side of `serve`: the webhook on its TLS port, and probes and metrics on a plain one.

pub mod admission;
pub mod body;
mod connections;
pub mod listener;
pub mod probes;
pub mod shutdown;
