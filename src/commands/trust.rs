//! `podvisa trust`: prints the cloud's side of one ServiceAccount's identity, or of many.

mod print;

use std::io::{self, BufWriter, Write};

use anyhow::Context;
use serde_json::json;

use super::{
    output::write_json,
    scope::{Scope, warn},
};
use crate::{
    audit::merge::{self, Coverage},
    config::Reader,
    decision::{
        self,
        allow::{self, Pattern},
        lint,
        values::DnsName,
    },
    inventory::{Inventory, read::Pods},
    k8s::issuer,
    trust::rule::{Member, Warnings},
};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  podvisa trust shop/uploader
  podvisa trust shop/uploader -f app.yaml --issuer https://oidc.example.com -o json
  podvisa trust -n shop --allow 'arn:aws:iam::111122223333:role/{namespace}-*'
  podvisa trust -A --context edge-1 --context edge-2 -o terraform > podvisa.tf")]
pub struct Args {
    /// One ServiceAccount. Default: those of the namespace that a binding, `allow` in the config or --allow
    /// vouches for, merged into one rule for each role or account
    #[arg(value_name = "NAMESPACE/NAME", value_parser = account, conflicts_with_all = ["namespace", "all_namespaces"])]
    account: Option<(DnsName, DnsName)>,
    #[command(flatten)]
    scope: Scope,
    /// Cover the roles and accounts that match, where * is any text and {namespace} is the ServiceAccount's. May be repeated
    #[arg(long, value_name = "PATTERN", conflicts_with = "account")]
    allow: Vec<Pattern>,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Terraform,
}

fn account(text: &str) -> anyhow::Result<(DnsName, DnsName)> {
    let (namespace, name) = text.split_once('/').context("expected NAMESPACE/NAME, such as shop/uploader")?;
    Ok((namespace.parse()?, name.parse()?))
}

pub async fn run(args: &Args, reader: &Reader) -> anyhow::Result<()> {
    let account = args.account.as_ref().map(|(namespace, name)| (&**namespace, &**name));
    let (inventories, mut warnings) = (args.scope.read(reader, account, Pods::Unread).await?, Vec::new());
    inventories.iter().try_for_each(Inventory::ensure_config_is_read)?;
    if let (Some(account), [inventory], Format::Text | Format::Json) =
        (account, &inventories[..], args.output)
    {
        return one(inventory, account, args.output);
    }
    anyhow::ensure!(
        args.output != Format::Terraform
            || inventories.iter().all(|each| each.installation.problem.is_none()),
        "without podvisa's config some ServiceAccounts may be missing, and Terraform would take their access away"
    );
    let is_chosen = account.is_some() || (!args.scope.files.is_empty() && args.allow.is_empty());
    let coverage = if is_chosen { Coverage::All } else { Coverage::Vouched(&args.allow) };
    let rules = merge::rules(&inventories, coverage, &mut warnings);
    warnings.iter().for_each(|warning| warn(warning));
    let rules = rules?;
    // An empty file in the place of last week's would remove every rule.
    anyhow::ensure!(
        !rules.is_empty(),
        "found no ServiceAccount that gets a rule in a cloud that is configured"
    );
    let mut out = BufWriter::new(io::stdout().lock());
    match args.output {
        Format::Text => print::text(&mut out, &rules)?,
        Format::Json => print::json(&mut out, &rules)?,
        Format::Terraform => print::terraform(&mut out, &rules)?,
    }
    Ok(out.flush()?)
}

fn one(inventory: &Inventory, (namespace, name): (&str, &str), output: Format) -> anyhow::Result<()> {
    let (survey, uid) = (&inventory.survey, inventory.accounts.get(&(namespace.into(), name.into())));
    let context = survey.context(namespace, name);
    anyhow::ensure!(
        context.account.is_selected,
        "the namespace {namespace} is outside namespaceSelector. To look ahead, pass --config with a wider selector"
    );
    anyhow::ensure!(uid.is_some() || !inventory.is_live, "ServiceAccount {namespace}/{name} was not found");
    let (identities, warnings) = decision::requested(context);
    let warnings = [lint::near_misses(context), warnings].concat();
    warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    let identities = identities?;
    identities
        .iter()
        .filter_map(|identity| allow::warning(identity, context))
        .for_each(|warning| warn(&warning));
    anyhow::ensure!(
        !identities.is_empty(),
        "ServiceAccount {namespace}/{name} {}",
        if uid.is_some() {
            "asks for no identity in a cloud that is configured"
        } else {
            "is not in the input"
        }
    );

    let caller = inventory.caller(namespace, name);
    let mut rules = Vec::new();
    for identity in identities.iter() {
        let format = survey.config.provider(identity.provider());
        let Some((format, principal)) = format.zip(survey.config.principal(identity)) else { continue };
        principal.check_words().with_context(|| format!("no rule is printed for {namespace}/{name}"))?;
        let mut warnings = Warnings::new();
        let rule = Member::alone(principal, caller).rule(format, &mut warnings)?;
        warnings.iter().for_each(|warning| warn(warning));
        rules.push((identity.provider(), rule));
    }
    let out = std::io::stdout().lock();
    if output == Format::Json {
        let mut all = json!({"issuer": caller.issuer, "subject": issuer::subject(namespace, name)});
        rules.iter().for_each(|(provider, rule)| all[provider] = print::with_fields(json!({}), rule));
        return Ok(write_json(out, &all)?);
    }
    let parts = rules.iter().map(|(provider, rule)| (vec![format!("=== {provider} ===")], rule));
    Ok(print::script(out, parts)?)
}
