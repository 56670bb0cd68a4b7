//! `podvisa revoke`: prints the commands that take the access of ServiceAccounts away.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    path::PathBuf,
};

use serde_json::{Value, json};

use super::{
    input,
    output::{Format, write_json},
    scope::{Scope, warn},
};
use crate::{
    audit::revoke::{self, Revocations},
    config::Reader,
    decision::values::DnsName,
    inventory::{Inventory, read::Pods},
    trust::{Step, revoke::Revocation, shell},
};

const ONLY_ASKED: &str = "This covers what the annotations and bindings ask for. A rule may admit more, so pass the rules with --rule.";
const STAYS_AWAY: &str =
    "Remove the annotations, the bindings and any Terraform too, or they will grant the access again.";

#[derive(Debug, clap::Args)]
#[command(
    mut_arg("namespace", |flag| flag.hide(true)),
    mut_arg("all_namespaces", |flag| flag.hide(true)),
    mut_arg("files", |flag| flag.help("Read ServiceAccounts from manifests, and use no cluster")),
    after_help = "\
It changes nothing itself. Read the script, and run it in a shell.

Examples:
  podvisa revoke shop/uploader
  podvisa revoke shop > revoke.sh
  aws iam list-roles | podvisa revoke shop --rule -"
)]
pub struct Args {
    /// One ServiceAccount, or every name in a namespace
    #[arg(value_name = "NAMESPACE[/NAME]", value_parser = revoked, conflicts_with_all = ["namespace", "all_namespaces"])]
    revoked: (DnsName, Option<DnsName>),
    /// Also cover these rules, as `podvisa identities` takes them. It then works after the ServiceAccount is gone
    #[arg(long = "rule", value_name = "FILE")]
    rules: Vec<PathBuf>,
    #[command(flatten)]
    scope: Scope,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

fn revoked(text: &str) -> anyhow::Result<(DnsName, Option<DnsName>)> {
    Ok(match text.split_once('/') {
        Some((namespace, name)) => (namespace.parse()?, Some(name.parse()?)),
        None => (text.parse()?, None),
    })
}

pub async fn run(mut args: Args, reader: &Reader) -> anyhow::Result<()> {
    args.scope.clusters.namespace = Some(args.revoked.0.clone());
    let (namespace, name) = (&*args.revoked.0, args.revoked.1.as_deref());
    let documents = input::documents(&args.rules)?;
    let inventories = args.scope.read(reader, name.map(|name| (namespace, name)), Pods::Counted).await?;
    inventories.iter().try_for_each(Inventory::ensure_config_is_read)?;

    let mut warnings = BTreeSet::new();
    let all = revoke::revocations(&inventories, (namespace, name), &documents, &mut warnings)?;
    for (provider, Revocation { target, notes, .. }) in all.iter().filter(|(_, it)| it.steps.is_empty()) {
        warnings.insert(format!("{provider}: {target}: {}", notes.join(" ")));
    }
    warnings.iter().for_each(|warning| warn(warning));
    let label = name.map_or(format!("the namespace {namespace}"), |name| format!("{namespace}/{name}"));
    // An empty script would succeed, and pass for a revocation.
    if all.is_empty() {
        let exists = inventories.iter().any(|inventory| !inventory.accounts.is_empty());
        anyhow::ensure!(
            documents.is_empty(),
            "none of these rules names {label}, and it asks for no identity"
        );
        let state = if exists { "asks for no identity" } else { "was not found" };
        anyhow::bail!("{label} {state}. A rule may still admit it, so pass the rules with --rule");
    }

    let mut out = io::stdout().lock();
    match args.output {
        Format::Json => write_json(
            out,
            &json!({"revocations": Value::from_iter(all.iter().map(as_json)), "warnings": warnings}),
        )?,
        Format::Text => {
            let only_asked = documents.is_empty().then(|| ONLY_ASKED.into());
            let heading = [format!("Takes the access of {label} away."), STAYS_AWAY.into()]
                .into_iter()
                .chain(only_asked);
            write!(out, "{}", script(heading.collect(), &all))?;
        }
    }
    Ok(())
}

fn as_json((provider, Revocation { target, steps, check, notes, drastic }): &(String, Revocation)) -> Value {
    let commands = |steps: &[Step]| Value::from_iter(steps.iter().map(|step| &*step.command));
    json!({
        "provider": provider,
        "target": target,
        "commands": commands(steps),
        "check": check.as_ref().map(|step| &step.command),
        "notes": notes,
        "hitsOthers": commands(drastic),
    })
}

fn script(heading: Vec<String>, all: &Revocations) -> String {
    let mut parts = vec![(heading, &[][..])];
    for (provider, Revocation { target, steps, notes, drastic, .. }) in all {
        let mut comments = [&[format!("=== {provider}: {target} ===")], &notes[..]].concat();
        comments.extend(drastic.iter().map(|Step { what, command }| {
            format!("The next command hits others too, so it is only a comment. {what}:\n  {command}")
        }));
        parts.push((comments, steps));
    }
    let checks = Vec::from_iter(all.iter().filter_map(|(_, revocation)| revocation.check.clone()));
    if !checks.is_empty() {
        parts.push((vec!["=== what is left ===".into()], &checks));
    }
    shell::parts(&parts)
}
