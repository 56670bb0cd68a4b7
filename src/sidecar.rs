//! The server beside a pod's own containers: the providers' endpoints, and the relays.

mod buffer;
mod credential;
mod http;
mod listener;
pub mod postgres;
mod pump;
mod relays;

use anyhow::Context;
use axum::{Router, routing::get};
pub use relays::Relays;

use crate::{providers::Definition, signin::sidecar::Shared};

pub const PROBE_PATH: &str = "/podvisa-is-ready";
pub const PROBE_REPLY: &str = "podvisa is ready";

/// All that it answers on its own port. Each relay has another.
pub fn router(
    definitions: &[Definition],
    flags: &clap::ArgMatches,
    shared: &Shared,
    relays: &Relays,
) -> anyhow::Result<Router> {
    let parts =
        definitions.iter().filter_map(|definition| (definition.sidecar_routes)(flags, shared).transpose());
    let router =
        parts.collect::<Result<Vec<_>, _>>()?.into_iter().chain(relays.routes()).reduce(Router::merge);
    let router = router.context("there is nothing to serve: pass a provider's token file. See --help")?;
    Ok(router.route(PROBE_PATH, get(PROBE_REPLY)))
}
