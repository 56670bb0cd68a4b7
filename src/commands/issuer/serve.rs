//! `podvisa issuer serve`: wires the issuer's parts together.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
};

use crate::{
    commands::logging::Logging,
    decision::values::{DnsName, Seconds, Url},
    issuer::{
        api_servers::ApiServers,
        publisher::{Publisher, Settings},
        routes,
        store::{self, Store},
    },
    k8s::api,
    net::tasks::Tasks,
    webhook::{
        certificates::{self, Current, Policy, files::Files},
        metrics::Metrics,
        server::{
            listener::{self, Server},
            probes,
            shutdown::{Shutdown, stop_signal},
        },
    },
};

const MOST_CONNECTIONS: usize = 512;

#[derive(Debug, clap::Args)]
#[command(
    args_override_self = true,
    after_help = "Examples:\n  podvisa issuer serve --issuer https://oidc.example.com --namespace podvisa"
)]
pub struct Args {
    /// The address at which verifiers reach this server, exactly as in --service-account-issuer
    #[arg(long, value_name = "URL", value_parser = issuer_url)]
    issuer: Url,
    /// How long to publish a key that no API server has any more. At least the longest token lifetime
    #[arg(long, value_name = "DURATION", default_value = "72h")]
    keep_retired_keys: Seconds<1, { 1 << 32 }>,
    /// Never publish the key with this ID. May be repeated
    #[arg(long, value_name = "KEY_ID", allow_hyphen_values = true)]
    revoke: Vec<String>,
    /// The Secret that keeps the keys across restarts. It must exist
    #[arg(long, value_name = "NAME", default_value = "podvisa-issuer-keys")]
    keys_secret: DnsName,
    /// Where that Secret's keys.json is mounted, for a start while the API server is down
    #[arg(long, value_name = "FILE")]
    keys_file: Option<PathBuf>,
    /// The Secret's namespace. Default: the pod's, or the kubeconfig's
    #[arg(long)]
    namespace: Option<DnsName>,
    /// How often to retire keys and store them. Each request for the keys looks for new ones by itself
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    refresh_interval: Seconds<1, 300>,
    /// Default: KUBECONFIG, ~/.kube/config, then the pod's own credentials
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The address of both ports. Default: all
    #[arg(long, value_name = "ADDRESS")]
    bind: Option<IpAddr>,
    /// The port for the two documents
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// The plain port, for /metrics, /healthz and /readyz
    #[arg(long, value_name = "PORT", default_value_t = 9999)]
    metrics_port: u16,
    /// Serve HTTPS with this certificate, and reload it
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// How long to keep serving after SIGTERM, at the least
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    shutdown_delay: Seconds<0, 3600>,
    #[command(flatten)]
    logging: Logging,
}

fn issuer_url(text: &str) -> Result<Url, &'static str> {
    let is_usable = |url: &Url| {
        url.starts_with("https://") && !url.contains(['?', '#']) && url.parse::<http::Uri>().is_ok()
    };
    text.parse().ok().filter(is_usable).ok_or("expected an https:// address with no query")
}

pub async fn run(args: &Args) -> anyhow::Result<()> {
    let stop = stop_signal()?;
    args.logging.start(false);
    let mut tasks = Tasks::default();
    let mut tls = None;
    if let Some((certificate, key)) = args.tls_cert.clone().zip(args.tls_key.clone()) {
        let current = Current::new(&Metrics::new()?);
        tasks.spawn("follow the certificate files", Files { certificate, key }.follow(current.clone())?);
        tls = Some(certificates::acceptor(current, &Policy::default())?);
    }

    let access = api::config(args.kubeconfig.as_deref(), None).await?;
    let namespace = args.namespace.as_deref().unwrap_or(&access.default_namespace).to_owned();
    let (servers, issuer) = (ApiServers::new(access)?, args.issuer.to_string());
    let secrets = kube::Api::namespaced(servers.client().clone(), &namespace);
    let store = Store { secrets, name: args.keys_secret.to_string(), issuer: issuer.clone() };
    let settings =
        Settings { issuer, retention: args.keep_retired_keys.duration(), revoked: args.revoke.clone() };
    let publisher = Publisher::new(settings, servers, store);
    // The file is absent until the keys have been stored once.
    if let Some(path) = args.keys_file.as_deref().filter(|path| path.exists())
        && let Err(error) = restore(&publisher, path)
    {
        tracing::warn!(%error, path = %path.display(), "cannot use the mounted keys");
    }
    tasks.spawn("refresh the keys", publisher.clone().run(args.refresh_interval.duration()));

    let socket = listener::bind(args.bind, args.port).await?;
    let plain = listener::bind(args.bind, args.metrics_port).await?;
    let (measured, probed) = (publisher.clone(), publisher.clone());
    // Readiness does not depend on the API server: the keys are needed most steadily when it is down.
    let unready = move || (!probed.is_ready()).then_some(routes::NOT_READY);
    tasks.spawn("serve probes", probes::serve(plain, move || routes::metrics(&measured), unready));
    tracing::info!(version = env!("CARGO_PKG_VERSION"), address = %socket.local_addr()?, "listening");

    let shutdown = Shutdown::after(args.shutdown_delay.duration());
    let server = Server { tls, shutdown, ..Server::plain(routes::documents(publisher), MOST_CONNECTIONS) };
    Ok(server.run_until(socket, tasks.supervise(stop)).await?)
}

fn restore(publisher: &Publisher, path: &Path) -> anyhow::Result<()> {
    publisher.restore(&store::decode(&std::fs::read(path)?, publisher.issuer())?);
    Ok(())
}
