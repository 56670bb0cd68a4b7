//! `podvisa serve`: wires the parts together and starts them in order.

pub mod compatibility;

use std::{
    net::IpAddr,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Context;

use super::{input, logging::Logging};
use crate::{
    config::{Reader, installation},
    decision::values::{DnsName, Seconds, Switch},
    k8s::api,
    net::tasks::Tasks,
    text::go_flags::Maybe,
    webhook::{
        certificates::{self, Current, Policy, files::Files, own::OwnCa},
        cluster::{
            Cluster,
            config_maps::Keeper,
            drift::Tracker,
            guard,
            live::{Live, Origin},
            pods, repair,
        },
        metrics::Metrics,
        server::{
            admission,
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
    after_help = "\
Examples:
  podvisa serve --config /etc/podvisa/config.yaml
  podvisa serve --kubeconfig ~/.kube/config --tls-cert tls.crt --tls-key tls.key"
)]
pub struct Args {
    /// Follow the key config.yaml of this ConfigMap, in podvisa's namespace. It takes the place of --config
    #[arg(long, value_name = "NAME")]
    config_map: Option<DnsName>,
    /// The config file, which is read once
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Default: KUBECONFIG, ~/.kube/config, then the pod's own credentials
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<Maybe<PathBuf>>,
    /// The address of both ports. Default: all
    #[arg(long, value_name = "ADDRESS")]
    bind: Option<IpAddr>,
    /// The TLS port, for /mutate
    #[arg(long, default_value_t = 10250)]
    port: u16,
    /// The plain port, for /metrics, /healthz and /readyz
    #[arg(long, value_name = "PORT", default_value_t = 9999)]
    metrics_port: u16,
    /// podvisa's own namespace. Default: the pod's, or the kubeconfig's
    #[arg(long)]
    namespace: Option<DnsName>,
    /// The Service that the API server calls
    #[arg(long, value_name = "NAME", default_value = "podvisa")]
    service_name: DnsName,
    /// The ClusterRole that owns what podvisa creates for itself, so that both are deleted together.
    /// With it, podvisa refuses to start beside an older installation
    #[arg(long, value_name = "NAME")]
    owner: Option<DnsName>,
    /// Keep the guard's policies in the cluster, under names that start with this
    #[arg(long, value_name = "NAME")]
    guard: Option<DnsName>,
    /// How long to keep serving after SIGTERM, at the least
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    shutdown_delay: Seconds<0, 3600>,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    tls: Tls,
    #[command(flatten)]
    compatibility: compatibility::Flags,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "TLS")]
struct Tls {
    /// Serve and reload this certificate, and run no CA
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The key of --tls-cert
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// The Secret that holds podvisa's own CA
    #[arg(long, value_name = "NAME", default_value = "podvisa-ca")]
    tls_secret: DnsName,
    /// The MutatingWebhookConfiguration whose caBundle to keep
    #[arg(long, value_name = "NAME", default_value = "podvisa")]
    webhook_name: DnsName,
    /// How long each CA is valid. A successor is made at half of it
    #[arg(long, value_name = "DURATION", default_value = "365d")]
    ca_lifetime: Seconds<8, { 20 * 365 * 86_400 }>,
    /// Take only clients with a certificate from this CA
    #[arg(long, value_name = "FILE")]
    client_ca: Option<PathBuf>,
    /// Versions before 1.2 are never offered
    #[arg(long, value_name = "VERSION", default_value = "1.2", hide_possible_values = true,
          value_parser = ["", "1.0", "1.1", "1.2", "1.3", "VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13"])]
    tls_min_version: String,
    /// The TLS 1.2 suites to offer, by IANA name
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    tls_cipher_suites: Vec<String>,
}

impl Args {
    fn origin(&self, reader: &Reader) -> anyhow::Result<Origin> {
        if let Some(name) = &self.config_map {
            return Ok(Origin::ConfigMap(name.to_string()));
        }
        let path = self.config.as_deref();
        let text = path.map(input::text).transpose()?.unwrap_or_default();
        reader.parse(&text).with_context(|| path.map_or("the config".into(), input::name))?;
        Ok(Origin::Text(text))
    }

    fn files(&self) -> anyhow::Result<Option<Files>> {
        let (certificate, key) = (self.tls.tls_cert.clone(), self.tls.tls_key.clone());
        if self.compatibility.in_cluster == Some(Switch(false)) {
            let or_usual = |path: Option<PathBuf>, name| {
                path.unwrap_or_else(|| PathBuf::from("/etc/webhook/certs").join(name))
            };
            return Ok(Some(Files {
                certificate: or_usual(certificate, "tls.crt"),
                key: or_usual(key, "tls.key"),
            }));
        }
        anyhow::ensure!(certificate.is_some() == key.is_some(), "--tls-cert and --tls-key go together");
        Ok(certificate.zip(key).map(|(certificate, key)| Files { certificate, key }))
    }
}

pub async fn run(mut args: Args, reader: Reader) -> anyhow::Result<()> {
    let mut stop = Box::pin(stop_signal()?);
    args.logging.start(args.compatibility.verbosity >= 3);
    args.compatibility.check()?;
    let origin = args.origin(&reader)?;

    let metrics = Arc::new(Metrics::new()?);
    let current = Current::new(&metrics);
    args.tls.tls_cipher_suites.retain(|name| !name.is_empty());
    let policy = Policy {
        client_ca: args.tls.client_ca.as_deref(),
        tls13_only: args.tls.tls_min_version.ends_with('3'),
        cipher_suites: &args.tls.tls_cipher_suites,
    };
    let acceptor = certificates::acceptor(current.clone(), &policy)?;
    let mut tasks = Tasks::default();
    let files = args.files()?;
    let runs_ca = files.is_none();
    if let Some(files) = files {
        tasks.spawn("follow the certificate files", files.follow(current.clone())?);
    }

    let mut access = api::config(args.kubeconfig.as_ref().and_then(|path| path.0.as_deref()), None).await?;
    access.cluster_url =
        args.compatibility.kube_api.take().and_then(|url| url.0).unwrap_or(access.cluster_url);
    let namespace = args.namespace.as_deref().unwrap_or(&access.default_namespace).to_owned();
    let client = kube::Client::try_from(access)?;
    let live = Live::new(client.clone(), &namespace, origin, reader, &metrics)?;
    let cluster = Cluster::new(client, namespace.clone(), live, metrics.clone());

    let (shutdown, listening) =
        (Shutdown::after(args.shutdown_delay.duration()), Arc::new(AtomicBool::new(false)));
    let fault = {
        let (listening, cluster, current) = (listening.clone(), cluster.clone(), current.clone());
        move || {
            let faults = [
                (!current.is_valid(), "there is no valid certificate"),
                (!listening.load(Ordering::Relaxed), "waiting for the config, the watches or the guard"),
                (cluster.is_cut_off(), "cut off from the API server"),
            ];
            faults.into_iter().find(|(holds, _)| *holds).map(|(_, why)| why)
        }
    };
    let unready = {
        let (shutdown, fault) = (shutdown.clone(), fault.clone());
        move || shutdown.has_begun().then_some("shutting down").or_else(&fault)
    };
    let plain = listener::bind(args.bind, args.metrics_port).await?;
    let measured = metrics.clone();
    tasks.spawn("serve probes", probes::serve(plain, move || measured.render(), unready));

    if runs_ca {
        let own_ca = OwnCa {
            client: cluster.client.clone(),
            namespace: namespace.clone(),
            service: args.service_name.to_string(),
            secret: args.tls.tls_secret.to_string(),
            webhook: args.tls.webhook_name.to_string(),
            lifetime: args.tls.ca_lifetime.duration(),
        };
        own_ca.start(current.clone(), &metrics, &mut tasks);
    }
    cluster.start(&mut tasks);
    let keeper = Keeper::start(cluster.clone(), &mut tasks);
    let mut writers = tokio::select! {
        writers = tasks.supervise(start_writers(&args, &cluster, &keeper, &current)) => writers??,
        () = &mut stop => return Ok(()),
    };
    // Only now: until it can answer rightly, a refused connection sends the API server on at once.
    let socket = listener::bind(args.bind, args.port).await?;
    listening.store(true, Ordering::Relaxed);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), address = %socket.local_addr()?, "ready");

    let server = Server {
        router: admission::router(cluster, keeper),
        tls: Some(acceptor),
        most_connections: MOST_CONNECTIONS,
        shutdown,
        is_unready: Arc::new(move || fault().is_some()),
        on_reject: Arc::new(move |reason: &str| metrics.reject(reason)),
    };
    // A task that stops ends the process, but only after it has drained as it does for a signal.
    let until_stopped = async {
        let supervised = tasks.supervise(writers.supervise(stop)).await.flatten();
        drop(writers);
        supervised
    };
    Ok(server.run_until(socket, until_stopped).await?)
}

/// Waits until a review can be answered rightly, and starts the work beside reviews.
async fn start_writers(
    args: &Args,
    cluster: &Arc<Cluster>,
    keeper: &Arc<Keeper>,
    certificate: &Current,
) -> anyhow::Result<Tasks> {
    cluster.live.load_first().await?;
    cluster.listed().await;
    let owner = cluster.owner(args.owner.as_deref()).await?;
    if owner.is_some() {
        installation::ensure_first_release(&cluster.client, &args.tls.webhook_name).await?;
    }
    let (mut tasks, tracker) = (Tasks::default(), Tracker::new(cluster.clone()));
    if let Some(name) = &args.guard {
        tasks.spawn(
            "keep the guard",
            guard::Keeper::new(
                cluster.clone(),
                name.to_string(),
                args.tls.webhook_name.to_string(),
                owner.clone(),
            )
            .run(),
        );
        // The bindings are the operator's, who may have removed them on purpose.
        let is_there = |state: &guard::State| matches!(state, guard::State::Current | guard::State::Unbound);
        tasks.supervise(cluster.guard.subscribe().wait_for(is_there)).await??;
    }
    while !certificate.is_valid() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }

    let lease = repair::Lease::new(
        kube::Api::namespaced(cluster.client.clone(), &cluster.namespace),
        args.service_name.to_string(),
        owner,
    );
    let listed = tokio::sync::watch::Sender::new(false);
    let after_listing = || {
        let mut listed = listed.subscribe();
        async move { drop(listed.wait_for(|listed| *listed).await) }
    };
    let (keeping, repairing, restorer, repairer) =
        (after_listing(), after_listing(), keeper.clone(), tracker.clone());
    tasks.spawn("keep ConfigMaps", async move {
        keeping.await;
        restorer.repair().await;
    });
    tasks.spawn("repair drift", async move {
        repairing.await;
        repair::run(repairer, lease).await;
    });
    tasks.spawn("watch pods", pods::follow(tracker.clone(), keeper.clone(), listed));
    tasks.spawn("look for drift", tracker.clone().scan_changes());
    tasks.spawn("report drift", tracker.report());
    Ok(tasks)
}
