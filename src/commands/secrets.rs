//! `podvisa secrets`: lists the stored credentials that workloads still carry.

use std::{
    io::{self, BufWriter, Write},
    path::PathBuf,
    process::ExitCode,
};

use super::{
    input,
    output::{self, TableFormat, cell},
    scope::{Clusters, warn},
};
use crate::{
    audit::secrets::{self, Row},
    config::Reader,
    inventory::{credentials::Carried, read::Progress},
};

/// As for `podvisa diff`, where 1 says that something was found.
pub const FAILURE: u8 = 2;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
It reads the Secrets that workloads use, prints no value, and needs no installed podvisa.
Exits with 0, with 1 if --strict is given and it finds a credential, and with 2 on an error.

Examples:
  podvisa secrets -A
  podvisa secrets -n shop -o json
  helm template app ./chart | podvisa secrets -f - --strict")]
pub struct Args {
    #[command(flatten)]
    clusters: Clusters,
    /// Read workloads and Secrets from manifests, and use no cluster. Without -n, those of every namespace
    #[arg(short, long = "filename", value_name = "FILE", conflicts_with = "contexts")]
    files: Vec<PathBuf>,
    /// Fail if a credential is found
    #[arg(long)]
    strict: bool,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: TableFormat,
}

async fn read(args: &Args, reader: &Reader) -> anyhow::Result<Vec<Carried>> {
    let clusters = &args.clusters;
    if !args.files.is_empty() {
        let config = input::config(clusters.config.as_deref(), reader)?;
        let manifests = input::manifests(&args.files)?;
        return Ok(vec![Carried::of_manifests(&manifests, config, clusters.namespace.as_deref())]);
    }
    let progress = Progress::default();
    let one = async |client, _, inventory| Carried::of_cluster(&client, inventory, &progress).await;
    clusters.each(reader, None, &progress, one).await
}

pub async fn run(args: &Args, reader: &Reader) -> anyhow::Result<ExitCode> {
    let carried = read(args, reader).await?;
    let report = secrets::report(&carried);
    let mut out = BufWriter::new(io::stdout().lock());
    match args.output {
        TableFormat::Json => output::write_json(&mut out, &report)?,
        _ if report.secrets.is_empty() => {
            let workloads: usize = carried.iter().map(|each| each.workloads.len()).sum();
            eprintln!("No stored credentials found. Workloads read: {workloads}.");
        }
        format => write_table(&mut out, &report.secrets, carried.len() > 1, format == TableFormat::Wide)?,
    }
    out.flush()?;
    report.not_judged.iter().for_each(|message| warn(message));
    Ok(ExitCode::from(u8::from(args.strict && !report.secrets.is_empty())))
}

fn write_table(out: impl Write, rows: &[Row<'_>], several: bool, wide: bool) -> io::Result<()> {
    let cells = |row: &Row<'_>| {
        [
            ("CONTEXT", several, cell(row.context)),
            ("NAMESPACE", true, row.namespace.into()),
            ("WORKLOAD", true, row.workload.into()),
            ("CONTAINER", true, row.container.into()),
            ("CREDENTIAL", true, cell(row.variable.as_ref().or(row.file.as_ref()))),
            ("SOURCE", true, row.source.clone()),
            ("KIND", true, row.kind.into()),
            ("ANNOTATION", true, row.annotation.into()),
            ("MARKS", true, row.marks.join(",")),
            ("KEY", wide, cell(row.key)),
            ("SERVICEACCOUNT", wide, row.service_account.into()),
        ]
    };
    output::write_table(out, rows.iter().map(cells))
}
