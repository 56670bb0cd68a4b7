//! `/metrics`, `/healthz` and `/readyz`.

use axum::{Router, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use tokio::net::TcpListener;

use super::listener::Server;

/// Serves them on `socket`. `unready` says what keeps this replica from serving, if anything does.
pub async fn serve(
    socket: TcpListener,
    metrics: impl Fn() -> prometheus::Result<String> + Clone + Send + Sync + 'static,
    unready: impl Fn() -> Option<&'static str> + Clone + Send + Sync + 'static,
) {
    let render = move || async move {
        let text = metrics().map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
        text.map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
    };
    let ready =
        move || async move { unready().map_or(Ok("ok"), |why| Err((StatusCode::SERVICE_UNAVAILABLE, why))) };
    let router = Router::new()
        .route("/metrics", get(render))
        .route("/healthz", get("ok"))
        .route("/readyz", get(ready));
    Server::plain(router, 64).run(socket).await;
}
