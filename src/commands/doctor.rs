//! `podvisa doctor`: its flags, and one examination for each context.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use clap::builder::Resettable;

use super::{
    input,
    output::{Format, write_json},
    scope::Clusters,
};
use crate::{
    config::Reader,
    decision::values::{Seconds, Url},
    doctor::{
        checks,
        gather::Gatherer,
        report::{Outcome, Report, Status},
        snapshot::{Scope, Snapshot},
        target::Target,
    },
    inventory::{Inventory, read::Progress},
    net::tls,
};

#[derive(Debug, clap::Args)]
#[command(
    mut_arg("all_namespaces", |flag| flag.conflicts_with(Resettable::Reset).help("Examine every namespace, without reading any Secret")),
    mut_arg("contexts", |flag| flag.help("The kubeconfig's context. With several, also lists the identities that they share")),
    after_help = "\
Exits with 1 on a fault, and with 3 when a check that the verdict needs could not run.
Link the binary as kubectl-podvisa to run it as `kubectl podvisa`.

Examples:
  podvisa doctor deploy/uploader -n shop --exchange
  aws iam get-role --role-name uploader | podvisa doctor sa/uploader -n shop --rule -
  podvisa doctor -A --context edge-1 --context edge-2")]
pub struct Args {
    /// KIND/NAME of a pod, a ServiceAccount or a workload of any kind, or a namespace. Default: the current namespace
    #[arg(num_args = 0..=2)]
    target: Vec<String>,
    #[command(flatten)]
    clusters: Clusters,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// The cloud's rule as its CLI prints it, or - for stdin. May be repeated
    #[arg(long = "rule", value_name = "FILE")]
    rules: Vec<PathBuf>,
    /// The cluster's token issuer, if you may not learn it from the cluster
    #[arg(long, value_name = "URL")]
    issuer: Option<Url>,
    /// Request a token and trade it with the cloud
    #[arg(long)]
    exchange: bool,
    /// CAs to trust beside the public ones and the cluster's
    #[arg(long, value_name = "FILE", env = "SSL_CERT_FILE")]
    ca_bundle: Option<PathBuf>,
    /// Check only that podvisa reviews a dry-run pod and that its guard is in force, trying for up to this long
    #[arg(long, value_name = "DURATION", conflicts_with_all = ["target", "all_namespaces", "rules", "exchange"])]
    wait_for_webhook: Option<Seconds<0, 3600>>,
}

pub async fn run(args: &Args, reader: &Reader, flags: &clap::ArgMatches) -> anyhow::Result<ExitCode> {
    let endpoints = reader.definitions.iter().flat_map(|definition| definition.endpoint_flags);
    let endpoints: BTreeMap<_, _> =
        endpoints.filter_map(|(flag, _)| Some((*flag, flags.get_one::<String>(flag)?.clone()))).collect();
    anyhow::ensure!(
        args.wait_for_webhook.is_none() || args.clusters.contexts.len() < 2,
        "--wait-for-webhook takes one context"
    );
    let (rules, progress) = (input::documents(&args.rules)?, Progress::default());
    let examine = async |client, access: kube::Config, mut inventory: Inventory| {
        let mut roots = tls::read_if_given(args.ca_bundle.as_deref())?;
        roots.extend(access.root_cert.into_iter().flatten().map(Into::into));
        let target = Target::parse(&args.target, inventory.namespace.as_deref())?;
        inventory.namespace.clone_from(&target.namespace);
        inventory.given_issuer = args.issuer.as_deref().map(Into::into);

        let mut snapshot = Snapshot::new(inventory);
        (snapshot.rules, snapshot.endpoints) = (rules.clone(), args.exchange.then(|| endpoints.clone()));
        let gatherer = Gatherer { client, roots, reader, progress: &progress };
        if args.wait_for_webhook.is_none() {
            gatherer.gather(&target, &mut snapshot).await?;
        }
        Ok((gatherer, snapshot))
    };
    let all = args.clusters.each(reader, None, &progress, examine).await?;
    let (gatherers, mut snapshots): (Vec<_>, Vec<_>) = all.into_iter().unzip();
    if let Some(patience) = args.wait_for_webhook {
        return wait_for_webhook(&gatherers[0], snapshots.swap_remove(0), patience.duration(), args.output)
            .await;
    }
    let report = checks::judge(&snapshots)?;
    print(&report, args.output)?;
    Ok(ExitCode::from(report.outcome() as u8))
}

async fn wait_for_webhook(
    gatherer: &Gatherer<'_>,
    mut snapshot: Snapshot,
    patience: Duration,
    format: Format,
) -> anyhow::Result<ExitCode> {
    let (began, namespace) = (Instant::now(), snapshot.inventory.namespace.clone().unwrap_or_default());
    snapshot.scope = Scope::Webhook;
    loop {
        gatherer.webhook(&mut snapshot, vec![(namespace.clone(), "default".into())]).await;
        let report = checks::judge(std::slice::from_ref(&snapshot))?;
        let is_reached = report.has(|found| found.check == "webhook" && found.status == Status::Passed);
        let is_ready = is_reached && report.outcome() != Outcome::Fault;
        if is_ready || began.elapsed() >= patience {
            print(&report, format)?;
            return Ok(ExitCode::from(u8::from(!is_ready)));
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

fn print(report: &Report, format: Format) -> std::io::Result<()> {
    match format {
        Format::Json => write_json(std::io::stdout().lock(), &report.json()),
        Format::Text => report.write_text(&mut anstream::stdout().lock()),
    }
}
