//! Plumbing for servers and clients.

pub mod tasks;
pub mod tls;

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::Duration,
};

use axum::response::{IntoResponse, Response};
use http::{HeaderValue, header::CONTENT_TYPE};
use prometheus::IntGauge;
use tokio::net::{TcpListener, TcpStream};

/// The next connection. It outlasts failures, as when the process has run out of files.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                let _ = stream.set_nodelay(true);
                return (stream, peer);
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

pub fn json(body: impl Into<axum::body::Body>) -> Response {
    ([(CONTENT_TYPE, HeaderValue::from_static("application/json"))], body.into()).into_response()
}

/// State that a gauge also shows. Nothing reads the gauge back, since several owners may share a series.
#[derive(Debug)]
pub struct Reported {
    value: AtomicI64,
    gauge: IntGauge,
}

impl Reported {
    pub fn new(gauge: IntGauge) -> Self {
        Self { value: AtomicI64::new(0), gauge }
    }

    pub fn get(&self) -> i64 {
        self.value.load(Relaxed)
    }

    pub fn set(&self, value: i64) {
        self.value.store(value, Relaxed);
        self.gauge.set(value);
    }
}
