//! GKE's metadata server, for one pod.

mod cache;
pub mod routes;
pub mod tokens;
pub mod tree;
