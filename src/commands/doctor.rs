//! `podvisa doctor`: its flags, and one examination for each context.

use std::{
    collections::BTreeMap,
    io::Write,
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Context;

use super::{
    connection::{self, Format},
    input,
    scope::showing,
};
use crate::{
    config::Reader,
    decision::values::{DnsName, Seconds, Url},
    doctor::{
        checks,
        gather::Gatherer,
        report::{Outcome, Report, Status},
        snapshot::{Scope, Snapshot},
        target::Target,
    },
    inventory::read::Progress,
    k8s::api,
    net::tls,
    text::yaml,
    trust::ClusterFlags,
};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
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
    /// Default: the context's namespace
    #[arg(short, long)]
    namespace: Option<DnsName>,
    /// Examine every namespace, without reading any Secret
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Default: KUBECONFIG, then ~/.kube/config
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context. With several, also lists the identities that they share
    #[arg(long = "context", value_name = "NAME")]
    contexts: Vec<String>,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// podvisa's config. Default: the cluster's
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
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
    let read_rule = |path: &PathBuf| {
        let rule = yaml::read(&input::text(path)?)
            .map_err(|error| anyhow::anyhow!("{}:{}: {}", input::name(path), error.line, error.message))?;
        anyhow::Ok((input::name(path), rule))
    };
    let rules = args.rules.iter().map(read_rule).collect::<Result<Vec<_>, _>>()?;
    let several = args.contexts.len() > 1;
    let contexts =
        args.contexts.iter().map(|context| Some(&**context)).chain(args.contexts.is_empty().then_some(None));

    let (mut snapshots, progress) = (Vec::new(), Progress::default());
    for context in contexts {
        let access = api::config(args.kubeconfig.as_deref(), context).await?;
        let mut roots = tls::read_if_given(args.ca_bundle.as_deref())?;
        roots.extend(access.root_cert.iter().flatten().map(|root| root.clone().into()));
        let namespace = args.namespace.as_deref().unwrap_or(&access.default_namespace).to_owned();
        let target = Target::parse(&args.target, Some(&*namespace).filter(|_| !args.all_namespaces))?;
        let client = access.try_into()?;
        let installation = connection::installation(&client, reader, args.config.as_deref()).await?;
        let gatherer =
            Gatherer { client, roots, guard: installation.guard.clone(), reader, progress: &progress };
        let mut snapshot = Snapshot::new(installation, target.namespace.as_deref());
        (snapshot.rules, snapshot.endpoints) = (rules.clone(), args.exchange.then(|| endpoints.clone()));
        snapshot.inventory.given_issuer = args.issuer.as_deref().map(Into::into);
        snapshot.inventory.flags = ClusterFlags::new(args.kubeconfig.as_deref(), context);
        if let Some(patience) = args.wait_for_webhook {
            return wait_for_webhook(&gatherer, snapshot, &namespace, patience.duration(), args.output).await;
        }
        let gathered = showing(&progress, gatherer.gather(&target, &mut snapshot)).await;
        match context.filter(|_| several) {
            Some(context) => {
                gathered.with_context(|| format!("context {context}"))?;
                snapshot.inventory.context = Some(context.into());
            }
            None => gathered?,
        }
        snapshots.push(snapshot);
    }
    let report = checks::judge(&snapshots)?;
    print(&report, args.output)?;
    Ok(ExitCode::from(report.outcome() as u8))
}

async fn wait_for_webhook(
    gatherer: &Gatherer<'_>,
    mut snapshot: Snapshot,
    namespace: &str,
    patience: Duration,
    format: Format,
) -> anyhow::Result<ExitCode> {
    let began = Instant::now();
    snapshot.scope = Scope::Webhook;
    loop {
        gatherer.webhook(&mut snapshot, vec![(namespace.into(), "default".into())]).await;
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
        Format::Json => writeln!(std::io::stdout(), "{:#}", report.json()),
        Format::Text => report.write_text(&mut anstream::stdout().lock()),
    }
}
