//! The relay's connection to the database: TLS with a verified server, and then the sign-in.

use std::{io, sync::Arc};

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, ServerName},
};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{
    TLS_BUFFER,
    authentication::{self, Authentication, Step},
    wire::{self, ErrorResponse, Startup},
};
use crate::{
    net::tls::provider,
    sidecar::{
        buffer::{BufferedSocket, buffered},
        listener::KEEPALIVE,
    },
    signin::relay::Database,
};

pub type Connection = TlsStream<BufferedSocket>;

/// Each goes on from "the database at ADDRESS".
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot be reached: {0}")]
    Unreachable(#[from] io::Error),
    #[error("does not offer TLS, so it gets no credential")]
    NoTls,
    #[error("could not be verified, so it gets no credential: {0}")]
    Unverified(io::Error),
    #[error("cannot be understood: {0}")]
    Garbled(#[from] wire::Error),
    #[error("cannot be signed in to: {0}")]
    Authentication(#[from] authentication::Error),
    #[error("refused: {}", response.text())]
    Refused { response: ErrorResponse, is_about_secret: bool },
}

pub struct Server {
    pub database: Database,
    name: ServerName<'static>,
    tls: TlsConnector,
}

impl Server {
    pub fn new(database: &Database, roots: Vec<CertificateDer<'static>>) -> anyhow::Result<Self> {
        let mut store = RootCertStore::empty();
        roots.into_iter().try_for_each(|root| store.add(root))?;
        let builder =
            ClientConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions()?;
        let config = builder.with_root_certificates(store).with_no_client_auth();
        let name = database.host.clone().try_into()?;
        Ok(Self { database: database.clone(), name, tls: Arc::new(config).into() })
    }

    /// The only way to a [`Connection`], so nothing is ever sent to a server that was not verified.
    async fn connect(&self) -> Result<Connection, Error> {
        let mut socket = TcpStream::connect((&*self.database.host, self.database.port)).await?;
        socket.set_nodelay(true)?;
        // The client's own probes get only as far as the relay.
        let probes = TcpKeepalive::new().with_time(KEEPALIVE.0).with_interval(KEEPALIVE.1);
        SockRef::from(&socket).set_tcp_keepalive(&probes)?;
        socket.write_all(&wire::tls_request()).await?;
        // One byte and no more, so that nothing sent ahead of TLS can pass for the server's.
        if socket.read_u8().await? != b'S' {
            return Err(Error::NoTls);
        }
        let connecting = self.tls.connect(self.name.clone(), buffered(socket));
        let mut connection = connecting.await.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => Error::Unverified(error),
            _ => Error::Unreachable(error),
        })?;
        connection.get_mut().1.set_buffer_limit(Some(TLS_BUFFER));
        Ok(connection)
    }

    /// Returns the connection, and the messages that the client must get before the server's further ones.
    pub async fn sign_in(
        &self,
        startup: &Startup,
        user: &str,
        secret: &str,
    ) -> Result<(Connection, Vec<u8>), Error> {
        let (mut connection, mut authentication) = (self.connect().await?, Authentication::new(user, secret));
        send(&mut connection, &startup.as_user(user)?).await?;
        loop {
            let (tag, body) = receive(&mut connection).await?;
            match authentication.step(tag, &body)? {
                Step::Wait => {}
                Step::Send(reply) => send(&mut connection, &reply).await?,
                Step::SignedIn(for_client) => return Ok((connection, for_client)),
                Step::Refused(response) => {
                    let is_about_secret = authentication.has_answered() && response.is_about_authorization();
                    return Err(Error::Refused { response, is_about_secret });
                }
            }
        }
    }

    /// A cancel request has a key of its own, and needs no sign-in.
    pub async fn cancel(&self, body: &[u8]) -> Result<(), Error> {
        let mut connection = self.connect().await?;
        send(&mut connection, &wire::framed(body)).await?;
        // The server closes when it has acted. Until then the client must not send its next query.
        let _ = connection.read_u8().await;
        Ok(())
    }
}

/// Waits until a new session is ready, and ends it. A user who may not log in hears so only after the password.
pub async fn try_session(mut connection: Connection) -> Result<(), Error> {
    loop {
        match receive(&mut connection).await? {
            (b'Z', _) => {
                send(&mut connection, &wire::message(b'X', &[])).await?;
                return Ok(connection.shutdown().await?);
            }
            (b'E', body) => {
                let response = ErrorResponse(body);
                // The trial could only guess the database, which may not exist or not be this user's.
                return match &*response.code() {
                    "3D000" | "42501" => Ok(()),
                    _ => Err(Error::Refused { response, is_about_secret: false }),
                };
            }
            _ => {}
        }
    }
}

async fn send(connection: &mut Connection, bytes: &[u8]) -> io::Result<()> {
    connection.write_all(bytes).await?;
    connection.flush().await
}

async fn receive(connection: &mut Connection) -> Result<(u8, Vec<u8>), Error> {
    let mut header = [0; 5];
    connection.read_exact(&mut header).await?;
    let [tag, length @ ..] = header;
    let mut body = vec![0; wire::message_length(length)?];
    connection.read_exact(&mut body).await?;
    Ok((tag, body))
}
