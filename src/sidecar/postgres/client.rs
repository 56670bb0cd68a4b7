//! The application's side of the relay, up to the message that says what it wants.

use std::{io, sync::Arc};

use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::TlsAcceptor;

use super::{
    TLS_BUFFER,
    wire::{self, Opening},
};
use crate::{
    decision::sidecar::LOOPBACK,
    net::tls::provider,
    sidecar::{buffer::buffered, pump::Stream},
};

/// The first byte from a client that starts TLS without asking, as libpq 17 can.
const TLS_HANDSHAKE: u8 = 0x16;

pub type Client = Box<dyn Stream>;

/// For clients that insist on TLS. The bytes never leave the pod, so the certificate has nothing to prove.
pub fn acceptor() -> anyhow::Result<TlsAcceptor> {
    let made = rcgen::generate_simple_self_signed([LOOPBACK.into(), "localhost".into()])?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let builder =
        ServerConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions()?;
    let mut config = builder.with_no_client_auth().with_single_cert(vec![made.cert.into()], key.into())?;
    config.alpn_protocols = vec![b"postgresql".into()];
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}

/// Settles the encryption, and returns the first message that is about something else.
pub async fn greet(
    mut socket: TcpStream,
    tls: &TlsAcceptor,
) -> io::Result<(Client, Result<Opening, wire::Error>)> {
    let mut first = [0];
    socket.peek(&mut first).await?;
    if first != [TLS_HANDSHAKE] {
        let mut opening = read(&mut socket).await?;
        if opening == Ok(Opening::Gss) {
            socket.write_all(b"N").await?;
            opening = read(&mut socket).await?;
        }
        if opening != Ok(Opening::Tls) {
            return Ok((Box::new(socket), opening));
        }
        socket.write_all(b"S").await?;
    }
    let mut client = tls.accept(buffered(socket)).await?;
    client.get_mut().1.set_buffer_limit(Some(TLS_BUFFER));
    let opening = read(&mut client).await?;
    Ok((Box::new(client), opening))
}

async fn read(client: &mut impl Stream) -> io::Result<Result<Opening, wire::Error>> {
    let mut header = [0; 4];
    client.read_exact(&mut header).await?;
    let mut body = match wire::opening_length(header) {
        Ok(length) => vec![0; length],
        Err(error) => return Ok(Err(error)),
    };
    client.read_exact(&mut body).await?;
    Ok(Opening::parse(&body))
}
