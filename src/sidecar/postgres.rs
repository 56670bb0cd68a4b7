//! The relay for PostgreSQL. It signs in for whoever connects, and then only copies bytes.

pub mod authentication;
mod client;
mod server;
pub mod wire;

use std::{sync::Arc, time::Duration};

use client::Client;
use rustls::pki_types::CertificateDer;
use server::{Connection, Server};
use tokio::{
    io::AsyncWriteExt,
    net::TcpStream,
    time::{Instant, timeout, timeout_at},
};
use tokio_rustls::TlsAcceptor;
use wire::{ErrorResponse, Opening, Startup};

use super::{
    credential::{NoCredential, ask},
    listener::Protocol,
    pump,
};
use crate::signin::{
    exchange::one_line,
    relay::{Credential, Database, SharedSigner},
};

/// For a client to say what it wants.
const OPENING_TIME: Duration = Duration::from_secs(10);
/// What rustls may hold for a peer that does not read.
const TLS_BUFFER: usize = 32 * 1024;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Credential(#[from] NoCredential),
    #[error("the database at {0} {1}")]
    Server(String, server::Error),
    #[error("the database at {0} did not answer in time")]
    Slow(String),
    #[error("it already has {} connections, which is its limit", PostgresRelay::MOST_CONNECTIONS)]
    Full,
    #[error("the client is not speaking PostgreSQL: {0}")]
    Client(#[from] wire::Error),
}

impl Failure {
    /// The server's own errors pass unchanged, since clients act on their codes.
    fn response(&self, relay: &str) -> ErrorResponse {
        let code = match self {
            Self::Server(_, server::Error::Refused { response, .. }) => return response.clone(),
            Self::Credential(NoCredential { is_transient: false, .. }) => "28000",
            Self::Credential(_) | Self::Server(..) | Self::Slow(_) => "08006",
            Self::Full => "53300",
            Self::Client(_) => "08P01",
        };
        ErrorResponse::fatal(code, &format!("podvisa's relay {relay}: {self}"))
    }
}

struct Session {
    server: Connection,
    for_client: Vec<u8>,
    user: String,
}

pub struct PostgresRelay {
    name: String,
    server: Server,
    signer: SharedSigner,
    acceptor: TlsAcceptor,
    /// For a whole sign-in.
    time: Duration,
}

impl PostgresRelay {
    pub fn new(
        name: &str,
        database: &Database,
        roots: Vec<CertificateDer<'static>>,
        signer: SharedSigner,
        time: Duration,
    ) -> anyhow::Result<Self> {
        let (server, acceptor) = (Server::new(database, roots)?, client::acceptor()?);
        Ok(Self { name: name.into(), server, signer, acceptor, time })
    }

    /// Signs in as a client would, and leaves.
    pub async fn who(&self, database: Option<&str>) -> Result<String, String> {
        let trial = async {
            let end = Instant::now() + self.time;
            let startup = Startup::for_database(database.unwrap_or(&self.server.database.user))?;
            let Session { server, user, .. } = self.sign_in(&startup, end).await?;
            self.ask_server(end, server::try_session(server)).await?;
            Ok(format!("the user {user} at {}", self.server.database.address()))
        };
        trial.await.map_err(|failure: Failure| one_line(&failure.to_string()))
    }

    async fn ask_server<T>(
        &self,
        end: Instant,
        work: impl Future<Output = Result<T, server::Error>>,
    ) -> Result<T, Failure> {
        let address = || self.server.database.address();
        let done = timeout_at(end, work).await.map_err(|_| Failure::Slow(address()))?;
        done.map_err(|error| Failure::Server(address(), error))
    }

    async fn credential(&self, end: Instant) -> Result<(Credential, Instant), Failure> {
        Ok((ask(end, self.signer.credential()).await?, Instant::now()))
    }

    async fn attempt(
        &self,
        startup: &Startup,
        credential: &Credential,
        end: Instant,
    ) -> Result<Session, Failure> {
        let user = credential.user.as_ref().unwrap_or(&self.server.database.user);
        let (server, for_client) =
            self.ask_server(end, self.server.sign_in(startup, user, &credential.secret)).await?;
        Ok(Session { server, for_client, user: user.clone() })
    }

    /// A secret that the server refuses may just have been rotated, so it tries once more with a new one.
    async fn sign_in(&self, startup: &Startup, end: Instant) -> Result<Session, Failure> {
        let (old, mut got) = self.credential(end).await?;
        let refused = match self.attempt(startup, &old, end).await {
            Err(failure @ Failure::Server(_, server::Error::Refused { is_about_secret: true, .. })) => {
                failure
            }
            other => return other,
        };
        // Vault changes a password in the database before it hands it out, so the first read can be too early.
        for _ in 0..2 {
            if timeout_at(end, self.signer.discard(got)).await != Ok(true) {
                break;
            }
            let (new, at) = self.credential(end).await?;
            if new != old {
                return self.attempt(startup, &new, end).await;
            }
            got = at;
        }
        Err(refused)
    }

    /// Returns the two sides, if there is a session between them.
    async fn open(&self, socket: TcpStream, has_room: bool) -> Option<(Client, Connection)> {
        let (mut client, opening) =
            timeout(OPENING_TIME, client::greet(socket, &self.acceptor)).await.ok()?.ok()?;
        let end = Instant::now() + self.time;
        let session = match opening {
            // This needs no room, since it may be what frees some.
            Ok(Opening::Cancel(body)) => {
                if let Err(failure) = self.ask_server(end, self.server.cancel(&body)).await {
                    self.log(&failure, "cannot pass on a cancel request");
                }
                let _ = timeout(OPENING_TIME, client.shutdown()).await;
                return None;
            }
            Ok(Opening::Startup(startup)) if has_room => self.sign_in(&startup, end).await,
            Ok(Opening::Startup(_)) => Err(Failure::Full),
            Ok(Opening::Tls | Opening::Gss) => Err(wire::Error::Parameters.into()),
            Err(error) => Err(error.into()),
        };
        let (first, server) = match session {
            Ok(Session { server, for_client, .. }) => (for_client, Some(server)),
            Err(failure) => {
                self.log(&failure, "a client was turned away");
                (failure.response(&self.name).message(), None)
            }
        };
        let tell = async {
            client.write_all(&first).await?;
            if server.is_some() { client.flush().await } else { client.shutdown().await }
        };
        timeout(OPENING_TIME, tell).await.ok()?.ok()?;
        Some((client, server?))
    }

    fn log(&self, failure: &Failure, what: &str) {
        tracing::warn!(relay = self.name, error = one_line(&failure.to_string()), "{what}");
    }
}

impl Protocol for PostgresRelay {
    const MOST_CONNECTIONS: usize = 500;

    async fn serve(self: Arc<Self>, socket: TcpStream, has_room: bool) {
        // Boxed, or every session would keep the room that its sign-in took.
        if let Some((mut client, mut server)) = Box::pin(self.open(socket, has_room)).await {
            pump::run(&mut client, &mut server).await;
        }
    }
}
