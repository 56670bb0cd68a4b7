//! `podvisa metadata`: the sidecar, and its startup probe.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, TcpStream},
    path::PathBuf,
    time::Duration,
};

use anyhow::Context;
use backon::{BlockingRetryable, ConstantBuilder};

use super::logging::Logging;
use crate::{
    decision::sidecar,
    net::tls,
    providers::Definition,
    sidecar::{PROBE_PATH, PROBE_REPLY, Relays, router},
    signin::{
        exchange,
        relay::{self, Relay},
        sidecar::Shared,
    },
    webhook::server::{
        listener::{self, Server},
        shutdown::stop_signal,
    },
};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
`serve` injects it where podvisa.dev/aws-mode, azure-mode, gcp-mode or vault-mode is metadata, and for relays.
For AWS, Azure and HTTP relays, callers must send the value of PODVISA_PASSWORD.

Examples:
  podvisa metadata --token-file token --project-id acme \\
    --audience //iam.googleapis.com/projects/1234/locations/global/workloadIdentityPools/p/providers/k")]
pub struct Args {
    /// On 127.0.0.1 only
    #[arg(long, default_value_t = sidecar::FIRST_PORT)]
    port: u16,
    /// Exit with 0 if a server answers on --port
    #[arg(long)]
    probe: bool,
    /// CAs to trust beside the public ones
    #[arg(long, value_name = "FILE", env = "SSL_CERT_FILE")]
    ca_bundle: Option<PathBuf>,
    /// A relay to run, as `podvisa inject` writes it. May be repeated
    #[arg(long = relay::FLAG, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Relay>(text))]
    relays: Vec<Relay>,
    #[command(flatten)]
    logging: Logging,
}

pub async fn run(args: &Args, definitions: &[Definition], flags: &clap::ArgMatches) -> anyhow::Result<()> {
    if args.probe {
        return probe(args.port);
    }
    let stop = stop_signal()?;
    args.logging.start(false);
    let roots = tls::read_if_given(args.ca_bundle.as_deref())?;
    let shared =
        Shared { client: exchange::client(&roots)?, roots, password: std::env::var(sidecar::PASSWORD).ok() };
    // They listen first, so that a passed probe speaks for them too.
    let relays = Relays::start(&args.relays, definitions, &shared).await?;
    let router = router(definitions, flags, &shared, &relays)?;

    let socket = listener::bind(Some(Ipv4Addr::LOCALHOST.into()), args.port).await?;
    tracing::info!(address = %socket.local_addr()?, "ready");
    tokio::select! {
        () = Server::plain(router, 256).run(socket) => {}
        () = stop => {}
    }
    relays.drain().await;
    Ok(())
}

fn probe(port: u16) -> anyhow::Result<()> {
    // The kubelet's first probe races the server's start, and its next comes a second later.
    let soon = ConstantBuilder::new().with_delay(Duration::from_millis(20)).with_max_times(25);
    let connect = || TcpStream::connect((Ipv4Addr::LOCALHOST, port));
    let mut stream = connect
        .retry(soon)
        .sleep(std::thread::sleep)
        .call()
        .with_context(|| format!("nothing listens on port {port}"))?;
    stream.set_read_timeout(Some(Duration::from_secs(2)))?;
    stream.write_all(format!("GET {PROBE_PATH} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut reply = String::new();
    stream.take(4096).read_to_string(&mut reply)?;
    anyhow::ensure!(reply.ends_with(PROBE_REPLY), "something else answers on port {port}");
    Ok(())
}
