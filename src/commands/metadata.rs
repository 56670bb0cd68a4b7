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
    certificates,
    decision::{
        clouds::gcp::{
            settings::{DEFAULT_UNIVERSE, Email, Lifetime, ProjectId},
            sidecar,
        },
        values::DnsName,
    },
    exchange::{
        self,
        google::{Endpoints, Google},
    },
    metadata::{
        routes,
        tokens::{Source, Tokens},
        tree::{Facts, Node},
    },
    server::{
        listener::{self, Server},
        shutdown::stop_signal,
    },
};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
`serve` injects it for podvisa.dev/gcp-mode: metadata.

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
    /// The pod's token, read anew for each exchange
    #[arg(long, value_name = "FILE", required_unless_present = "probe")]
    token_file: Option<PathBuf>,
    /// The audience for Google's STS
    #[arg(long, required_unless_present = "probe")]
    audience: Option<String>,
    /// The Google service account to act as
    #[arg(long, value_name = "EMAIL")]
    impersonate: Option<Email>,
    /// What the `email` entry says. Default: --impersonate, else "default"
    #[arg(long)]
    email: Option<String>,
    /// Of impersonated tokens
    #[arg(long, value_name = "DURATION", default_value = "1h")]
    lifetime: Lifetime,
    /// The project charged for impersonation calls
    #[arg(long, value_name = "PROJECT")]
    quota_project: Option<ProjectId>,
    #[arg(long, value_name = "PROJECT")]
    project_id: Option<ProjectId>,
    #[arg(long, value_name = "NUMBER")]
    project_number: Option<u64>,
    #[arg(long, value_name = "NAME")]
    cluster_name: Option<String>,
    #[arg(long, value_name = "LOCATION")]
    cluster_location: Option<String>,
    #[arg(long, value_name = "DOMAIN", default_value = DEFAULT_UNIVERSE)]
    universe_domain: DnsName,
    /// CAs to trust beside the public ones
    #[arg(long, value_name = "FILE", env = "SSL_CERT_FILE")]
    ca_bundle: Option<PathBuf>,
    #[command(flatten)]
    endpoints: Endpoints,
    #[command(flatten)]
    logging: Logging,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let Some((token_file, audience)) = args.token_file.zip(args.audience).filter(|_| !args.probe) else {
        return probe(args.port);
    };
    let stop = stop_signal()?;
    args.logging.start(false);
    std::fs::File::open(&token_file).with_context(|| format!("cannot read {}", token_file.display()))?;

    let root = Node::root(&Facts {
        email: args.email.as_deref().or(args.impersonate.as_deref()).unwrap_or("default"),
        universe: &args.universe_domain,
        project_id: args.project_id.as_deref(),
        project_number: args.project_number,
        cluster_name: args.cluster_name.as_deref(),
        cluster_location: args.cluster_location.as_deref(),
    });
    let client = exchange::client(
        &args.ca_bundle.as_deref().map(certificates::read_bundle).transpose()?.unwrap_or_default(),
    )?;
    let google = Google::new(
        client,
        &args.universe_domain,
        &args.endpoints,
        args.quota_project.map(|id| id.to_string()),
    );
    let tokens = Tokens::new(Source {
        google,
        token_file,
        audience,
        impersonate: args.impersonate,
        lifetime: args.lifetime.0,
    });

    let socket = listener::bind(Some(Ipv4Addr::LOCALHOST.into()), args.port).await?;
    tracing::info!(address = %socket.local_addr()?, "ready");
    // The kubelet stops a sidecar last, so there is nobody left to drain for.
    tokio::select! {
        () = Server::plain(routes::router(root, tokens), 256).run(socket) => {}
        () = stop => {}
    }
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
    stream.write_all(b"GET / HTTP/1.0\r\nHost: localhost\r\n\r\n")?;
    let mut reply = String::new();
    stream.take(4096).read_to_string(&mut reply)?;
    anyhow::ensure!(reply.contains("Metadata-Flavor: Google"), "something else answers on port {port}");
    Ok(())
}
