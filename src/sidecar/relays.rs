//! Starts a pod's relays, reports whether each can sign in, and lets their connections finish.

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{
    Router,
    extract::State,
    response::{IntoResponse, Response},
    routing::get,
};
use futures::future::join_all;
use http::{HeaderMap, StatusCode, Uri};
use tokio::{net::TcpListener, sync::Mutex, time::timeout};
use tokio_util::task::TaskTracker;

use super::{http::HttpRelay, listener, postgres::PostgresRelay};
use crate::{
    net::tls,
    providers::Definition,
    signin::{
        container::Answer,
        relay::{REPORT_HEADER, REPORT_PATH, Relay, Upstream},
        sidecar::{self, Shared},
    },
};

/// The kubelet usually ends the wait sooner, when the pod's grace period is over.
const DRAIN_TIME: Duration = Duration::from_secs(30);
/// A container may start with as few as 1,024, and each connection takes two.
const OPEN_FILES: u64 = 65_536;

#[derive(Clone)]
enum Running {
    Postgres(Arc<PostgresRelay>),
    Http(Arc<HttpRelay>),
}

type Named = Vec<(String, Running)>;

#[derive(Default)]
pub struct Relays {
    running: Named,
    connections: TaskTracker,
}

impl Relays {
    /// When it returns, each relay listens. None has signed in yet.
    pub async fn start(
        relays: &[Relay],
        definitions: &[Definition],
        shared: &Shared,
    ) -> anyhow::Result<Self> {
        let mut started = Self::default();
        if !relays.is_empty()
            && let Err(error) = rlimit::increase_nofile_limit(OPEN_FILES)
        {
            tracing::warn!(%error, "cannot raise the limit of open files");
        }
        for relay in relays {
            let running = started.open(relay, definitions, shared).await;
            let running = running.with_context(|| format!("cannot start the relay {}", relay.name))?;
            started.running.push((relay.name.clone(), running));
        }
        Ok(started)
    }

    async fn open(
        &self,
        relay: &Relay,
        definitions: &[Definition],
        shared: &Shared,
    ) -> anyhow::Result<Running> {
        let definition = definitions.iter().find(|definition| definition.section == relay.sign_in);
        let definition = definition.with_context(|| format!("there is no provider {}", relay.sign_in))?;
        let context = shared.context(relay.token_file.clone(), relay.login_ca_file.clone())?;
        let signer = (definition.relay_signer)(relay, context)?;
        let roots = match &relay.ca_file {
            Some(file) => tls::read_bundle(file)?,
            None => [webpki_root_certs::TLS_SERVER_ROOT_CERTS, &shared.roots].concat(),
        };
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, relay.port)).await;
        let socket = socket.with_context(|| format!("cannot listen on port {}", relay.port))?;
        let (time, connections) = (Duration::from_secs(relay.timeout), self.connections.clone());
        Ok(match &relay.route.upstream {
            Upstream::Postgres(database) => {
                let relay = Arc::new(PostgresRelay::new(&relay.name, database, roots, signer, time)?);
                tokio::spawn(listener::run(socket, relay.clone(), connections));
                Running::Postgres(relay)
            }
            Upstream::Http { url, require_password } => {
                let gate = require_password.then(|| shared.gate("Authorization")).transpose()?;
                let relay = Arc::new(HttpRelay::new(&relay.name, url, &roots, signer, gate, time)?);
                tokio::spawn(listener::run(socket, relay.clone(), connections));
                Running::Http(relay)
            }
        })
    }

    pub(super) fn routes(&self) -> Option<Router> {
        let routes = Router::new().route(REPORT_PATH, get(report));
        (!self.running.is_empty()).then(|| routes.with_state(Arc::new(Mutex::new(self.running.clone()))))
    }

    /// Goes on serving until no connection is left, so that the application's last query gets through.
    pub async fn drain(self) {
        self.connections.close();
        if timeout(DRAIN_TIME, self.connections.wait()).await.is_err() {
            tracing::warn!(open = self.connections.len(), "some connections did not finish in time");
        }
    }
}

/// Callers take turns, so that they add at most one connection to a database.
async fn report(State(relays): State<Arc<Mutex<Named>>>, uri: Uri, headers: HeaderMap) -> Response {
    if let Some(why) = sidecar::objection(&uri, &headers, &[]) {
        return (StatusCode::FORBIDDEN, why).into_response();
    }
    if !headers.contains_key(REPORT_HEADER) {
        return (StatusCode::FORBIDDEN, format!("the {REPORT_HEADER} header is missing\n")).into_response();
    }
    let mut query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let database = query.find(|(name, _)| name == "database").map(|(_, value)| value);
    let (relays, database) = (relays.lock().await, database.as_deref());
    let reports = relays.iter().map(|(name, running)| async move {
        let result = match running {
            Running::Postgres(relay) => relay.who(database).await,
            Running::Http(relay) => relay.who().await,
        };
        Answer { provider: name.clone(), result }
    });
    sidecar::json(StatusCode::OK, serde_json::json!(join_all(reports).await))
}
