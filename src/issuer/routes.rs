//! The issuer's two documents, and its metrics.

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    response::{IntoResponse, Response},
    routing::get,
};
use http::{
    StatusCode, Uri,
    header::{CACHE_CONTROL, CONTENT_TYPE},
};
use prometheus::{IntGauge, Registry, TextEncoder};

use super::publisher::Publisher;
use crate::k8s::issuer::{DISCOVERY_PATH, KEYS_PATH};

pub const NOT_READY: &str = "the keys are not known yet\n";

/// Serves under the issuer's path, and at the root too, for a proxy that strips the path.
pub fn documents(publisher: Arc<Publisher>) -> Router {
    // A fallback, since the router would read some characters of the issuer's path as a pattern.
    Router::new().fallback(get(document)).with_state(publisher)
}

async fn document(State(publisher): State<Arc<Publisher>>, uri: Uri) -> Response {
    let issuer = publisher.issuer().parse::<Uri>().unwrap_or_default();
    let is = |name| {
        uri.path()
            .strip_suffix(name)
            .is_some_and(|base| ["", issuer.path().trim_end_matches('/')].contains(&base))
    };
    let uncached = [(CACHE_CONTROL, "no-store")];
    let (content_type, caching, body) = if !is(DISCOVERY_PATH) && !is(KEYS_PATH) {
        return (StatusCode::NOT_FOUND, uncached).into_response();
    } else if !publisher.is_ready() {
        return (StatusCode::SERVICE_UNAVAILABLE, uncached, NOT_READY).into_response();
    } else if is(KEYS_PATH) {
        // A cache that verifiers share would answer their refetch with the keys that they already have.
        ("application/jwk-set+json", "private, max-age=60", serde_json::json!(publisher.fresh_keys().await))
    } else {
        ("application/json", "public, max-age=300", publisher.known_keys().discovery(publisher.issuer()))
    };
    ([(CONTENT_TYPE, content_type), (CACHE_CONTROL, caching)], body.to_string()).into_response()
}

pub fn metrics(publisher: &Publisher) -> prometheus::Result<String> {
    let registry = Registry::new();
    for (name, help, value) in [
        ("podvisa_issuer_keys", "Keys that are published", publisher.known_keys().keys.len() as i64),
        (
            "podvisa_issuer_refresh_timestamp_seconds",
            "When the keys were last read from an API server and stored",
            publisher.refreshed_at(),
        ),
    ] {
        let gauge = IntGauge::new(name, help)?;
        gauge.set(value);
        registry.register(Box::new(gauge))?;
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}
