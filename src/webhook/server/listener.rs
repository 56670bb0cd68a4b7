//! Accepts connections and serves HTTP/1.1 on them, within limits, until told to drain.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use axum::Router;
use futures::{FutureExt, TryFutureExt};
use hyper::service::{Service, service_fn};
use hyper_util::{
    rt::TokioIo,
    server::graceful::{GracefulShutdown, Watcher},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::{interval, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::io::InspectReader;

use super::{
    connections::{Activity, Connection, Connections, Peer},
    shutdown::Shutdown,
};
use crate::net;

const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
const DRAIN_TIME: Duration = Duration::from_secs(5);
/// Also the limit on a request's head.
const READ_BUFFER: usize = 16 * 1024;

/// Without an address, listens on all, by IPv6 too where the node has it.
pub async fn bind(address: Option<IpAddr>, port: u16) -> anyhow::Result<TcpListener> {
    let addresses =
        address.map_or(vec![Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()], |one| vec![one]);
    let addresses: Vec<_> =
        addresses.into_iter().map(|address| std::net::SocketAddr::new(address, port)).collect();
    TcpListener::bind(&addresses[..]).await.with_context(|| format!("cannot listen on port {port}"))
}

#[derive(Clone)]
pub struct Server {
    pub router: Router,
    pub tls: Option<TlsAcceptor>,
    pub most_connections: usize,
    pub shutdown: Shutdown,
    /// Whether this replica cannot answer, so that callers should be moved to another.
    pub is_unready: Arc<dyn Fn() -> bool + Send + Sync>,
    /// Told the reason for each connection that is turned away.
    pub on_reject: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Server {
    /// A plain server that never drains and counts nothing.
    pub fn plain(router: Router, most_connections: usize) -> Self {
        Self {
            router,
            tls: None,
            most_connections,
            shutdown: Shutdown::default(),
            is_unready: Arc::new(|| false),
            on_reject: Arc::new(|_| ()),
        }
    }

    /// Serves until `stop` has ended and the connections have drained, and returns what `stop` gave.
    pub async fn run_until<T>(self, listener: TcpListener, stop: impl Future<Output = T>) -> T {
        let shutdown = self.shutdown.clone();
        let stop = stop.inspect(|_| {
            tracing::info!("stopping; still serving until the endpoint is withdrawn");
            shutdown.begin();
        });
        tokio::join!(self.run(listener), stop).1
    }

    pub async fn run(self, listener: TcpListener) {
        let (mut connections, graceful) = (Connections::default(), GracefulShutdown::new());
        let (mut tick, mut last_accepted) = (interval(Duration::from_millis(250)), Instant::now());
        while !self.shutdown.is_withdrawn(last_accepted) {
            let (stream, peer) = tokio::select! {
                accepted = net::accept(&listener) => accepted,
                _ = tick.tick() => {
                    (0..connections.sweep()).for_each(|_| (self.on_reject)("too_slow"));
                    // The API server chooses a replica only when it dials, and keeps up to 25 idle connections.
                    if (self.is_unready)() {
                        connections.close_idle();
                    }
                    continue;
                }
            };
            last_accepted = Instant::now();
            let (connection, made_room) = connections.admit(peer.ip(), self.most_connections);
            if made_room {
                (self.on_reject)("connections");
            }
            let closed = connection.closed.clone();
            tokio::spawn(closed.run_until_cancelled_owned(self.clone().greet(
                stream,
                connection,
                graceful.watcher(),
            )));
        }
        drop(listener);
        if timeout(DRAIN_TIME, graceful.shutdown()).await.is_err() {
            tracing::warn!("some connections did not finish in time");
        }
    }

    async fn greet(self, stream: TcpStream, connection: Arc<Connection>, watcher: Watcher) {
        match self.tls.clone() {
            // Boxed, or every plain connection would carry room for a TLS session.
            Some(tls) => Box::pin(self.shake_hands(tls, stream, connection, watcher)).await,
            None => self.converse(stream, connection, watcher).await,
        }
    }

    async fn shake_hands(
        self,
        tls: TlsAcceptor,
        stream: TcpStream,
        connection: Arc<Connection>,
        watcher: Watcher,
    ) {
        match timeout(HANDSHAKE_TIME, tls.accept(stream)).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(stream) => self.converse(stream, connection, watcher).await,
            Err(error) => {
                tracing::debug!(%error, "a TLS handshake failed");
                (self.on_reject)("handshake");
            }
        }
    }

    async fn converse(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        connection: Arc<Connection>,
        watcher: Watcher,
    ) {
        let observer = connection.clone();
        let stream = TokioIo::new(InspectReader::new(stream, move |_| observer.note_read()));
        let router = TowerToHyperService::new(self.router);
        let service = service_fn(move |mut request: http::Request<_>| {
            request.extensions_mut().insert(Peer(connection.peer));
            connection.set(Activity::Waiting);
            let (connection, shutdown, is_unready) =
                (connection.clone(), self.shutdown.clone(), self.is_unready.clone());
            router.call(request).map_ok(move |mut response| {
                connection.set(Activity::Idle);
                // Moves the API server to another replica while this one can still answer.
                if shutdown.has_begun() || is_unready() {
                    super::close_after(&mut response);
                }
                response
            })
        });
        let mut http = hyper::server::conn::http1::Builder::new();
        // Some clients of the metadata server compare header names by case.
        http.max_buf_size(READ_BUFFER).title_case_headers(true);
        if let Err(error) = watcher.watch(http.serve_connection(stream, service)).await {
            tracing::debug!(%error, "a connection ended badly");
        }
    }
}
