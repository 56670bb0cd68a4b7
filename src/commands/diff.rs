//! `podvisa diff`: what the next pods would gain, lose or be refused for.

use std::{
    io::{self, BufWriter, Write},
    process::ExitCode,
};

use serde::Serialize;

use super::{
    output::{Format, write_json},
    scope::Clusters,
};
use crate::{
    config::Reader,
    inventory,
    inventory::{
        diff::{Change, Forecast, PartKind},
        read::Pods,
    },
    text::terminal::printable,
};

/// As for `kubectl diff`, where 1 says that there are differences.
pub const FAILURE: u8 = 2;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
It changes nothing, and needs no installed podvisa. It judges as if podvisa were the only injector.
Exits with 0 if nothing would change, with 1 if something would, and with 2 on an error.

Examples:
  podvisa diff -A --config podvisa.yaml     Before an install, an upgrade or a new config
  podvisa diff -n shop -o json")]
pub struct Args {
    #[command(flatten)]
    clusters: Clusters,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<&'a str>,
    #[serde(flatten)]
    forecast: &'a Forecast,
}

pub async fn run(args: &Args, reader: &Reader) -> anyhow::Result<ExitCode> {
    let inventories = args.clusters.read(reader, None, Pods::Compared).await?;
    super::scope::print_warnings(&inventories);
    let all = inventories.iter().flat_map(|inventory| {
        inventory.forecasts.iter().map(|forecast| Row { context: inventory.context.as_deref(), forecast })
    });
    let all: Vec<_> = all.collect();
    let count = |is_it: fn(&Forecast) -> bool| all.iter().filter(|row| is_it(row.forecast)).count();
    let shown: Vec<_> =
        all.iter().filter(|row| row.forecast.differs() || !row.forecast.warnings.is_empty()).collect();

    let mut out = BufWriter::new(io::stdout().lock());
    match args.output {
        Format::Json => write_json(&mut out, &serde_json::json!({"workloads": shown}))?,
        Format::Text => shown.iter().try_for_each(|row| write_text(&mut out, row))?,
    }
    out.flush()?;
    eprintln!(
        "Workloads: {} in all, {} would change, {} would be refused, {} with no pod to compare with.",
        all.len(),
        count(|it| !it.changes.is_empty()),
        count(|it| !it.refusals.is_empty()),
        count(|it| !it.has_pod),
    );
    let spared = count(|it| it.is_spared);
    if spared > 0 {
        eprintln!("Outside warnOnly, {spared} more would be refused.");
    }
    Ok(ExitCode::from(u8::from(count(Forecast::differs) > 0)))
}

fn write_text(mut out: impl Write, Row { context, forecast }: &Row<'_>) -> io::Result<()> {
    let mut line = |text: String| writeln!(out, "{}", printable(&text));
    line(inventory::about(*context, format_args!("{}/{}", forecast.namespace, forecast.workload)))?;
    forecast.refusals.iter().try_for_each(|reason| line(format!("  refused: {reason}")))?;
    for Change { place, from, to } in &forecast.changes {
        for (sign, value) in [('-', from), ('+', to)] {
            let (container, name, Some(value)) = (&place.container, &place.name, value) else { continue };
            line(match place.kind {
                PartKind::Container => format!("  {sign} container {container} {value}").trim_end().into(),
                PartKind::Variable => format!("  {sign} {container}: {name}={value}"),
                PartKind::Token => format!("  {sign} {container}: token {name} {value}"),
                PartKind::File => format!("  {sign} {container}: file {name} {value}"),
            })?;
        }
    }
    forecast.warnings.iter().try_for_each(|warning| line(format!("  warning: {warning}")))
}
