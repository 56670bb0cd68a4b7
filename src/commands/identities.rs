//! `podvisa identities`: lists who can be whom.

use std::{
    collections::BTreeSet,
    io::{self, BufWriter, Write},
    path::PathBuf,
};

use serde::Serialize;

use super::{
    input,
    output::{self, TableFormat, cell, write_json},
    scope::{Scope, warn},
};
use crate::{
    audit::{
        admitted::{self, Admitted, Audit, Audited, Refused, Status},
        identities::{self, Row},
    },
    config::Reader,
    inventory,
    inventory::read::Pods,
    trust::verdict::Access,
};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  podvisa identities -n shop
  podvisa identities -A --context edge-1 --context edge-2 -o wide
  aws iam list-roles | podvisa identities -A --rule -
  mc admin policy info ALIAS POLICY | podvisa identities -A --rule -")]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    /// List whom these rules admit: a file as the cloud's CLI prints it, a folder, or - for stdin. May be repeated
    #[arg(long = "rule", value_name = "FILE")]
    rules: Vec<PathBuf>,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: TableFormat,
}

pub async fn run(args: &Args, reader: &Reader) -> anyhow::Result<()> {
    let documents = input::documents(&args.rules)?;
    let inventories = args
        .scope
        .read(reader, None, if args.rules.is_empty() { Pods::Counted } else { Pods::Unread })
        .await?;
    let not_judged = identities::not_judged(&inventories);
    not_judged.iter().for_each(|message| warn(message));
    let (several, wide) = (inventories.len() > 1, args.output == TableFormat::Wide);
    let mut out = BufWriter::new(io::stdout().lock());
    if args.rules.is_empty() {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct List<'a> {
            identities: Vec<Row<'a>>,
            not_judged: Vec<String>,
        }
        let identities = identities::rows(&inventories);
        match args.output {
            TableFormat::Json => write_json(&mut out, &List { identities, not_judged })?,
            _ if identities.is_empty() => eprintln!("No identities found."),
            _ => write_identities(&mut out, &identities, several, wide)?,
        }
    } else {
        let audit = admitted::audit(&inventories, &documents)?;
        match args.output {
            TableFormat::Json => write_json(&mut out, &audit)?,
            _ => write_audit(&mut out, &audit, several, wide)?,
        }
    }
    Ok(out.flush()?)
}

fn write_identities(mut out: impl Write, rows: &[Row<'_>], several: bool, wide: bool) -> io::Result<()> {
    let cells = |row: &Row<'_>| {
        let more =
            (!wide && !row.further_roles.is_empty()).then(|| format!(" (+{})", row.further_roles.len()));
        [
            ("CONTEXT", several, cell(row.context)),
            ("NAMESPACE", true, row.namespace.into()),
            ("SERVICEACCOUNT", true, row.service_account.into()),
            ("PROVIDER", true, cell(row.provider.as_ref())),
            ("IDENTITY", true, cell(row.identity.as_ref()) + &cell(more)),
            ("SOURCE", true, cell(row.source)),
            ("PODS", true, cell(row.pods)),
            ("DRIFTED", true, cell(row.drifted)),
            ("MARKS", true, row.marks.join(",")),
            ("AUDIENCE", wide, cell(row.audience.as_ref())),
            ("FURTHER-ROLES", wide, row.further_roles.join(",")),
            ("SHARED-WITH", wide && several, Vec::from_iter(row.shared_with.iter().copied()).join(",")),
        ]
    };
    output::write_table(&mut out, rows.iter().map(cells))?;
    let reasons: BTreeSet<_> =
        rows.iter().filter_map(|row| Some((row.context, row.reason.as_ref()?))).collect();
    for (context, reason) in reasons {
        warn(&inventory::about(context, reason));
    }
    Ok(())
}

fn finding(admitted: &Admitted<'_>) -> String {
    let status = match admitted.status {
        Status::Asks => "asks for it",
        Status::DoesNotAsk => "does not ask for it",
        Status::Missing => "does not exist, and whoever creates it gets in",
        Status::NotInInput => "is not in the manifests",
        Status::NotJudged => "whether it asks is not judged",
    };
    let may = |Access { objects, read, write }: &Access| match (read, write) {
        (true, true) => format!("may read and write {objects}"),
        (true, false) => format!("may read {objects}"),
        (false, _) => format!("may write {objects}"),
    };
    let access = admitted.access.as_ref().map(|all| match all.is_empty() {
        true => "may read and write no object".into(),
        false => Vec::from_iter(all.iter().map(may)).join(", "),
    });
    let doubt = admitted.doubt.as_ref().map(|doubt| format!("perhaps admitted: {doubt}"));
    Vec::from_iter([Some(status.into()), access, doubt].into_iter().flatten()).join("; ")
}

fn refused_row(refused: &Refused<'_>) -> [String; 6] {
    let what = if refused.rule.as_ref() == Some(&refused.asks_for) { "it" } else { &refused.asks_for };
    // The indented lines have the two values that differ.
    let reason = Vec::from_iter(refused.reason.lines().filter(|line| !line.starts_with(' '))).join(", and ");
    [
        refused.provider.into(),
        cell(refused.rule.as_ref()),
        cell(refused.file),
        cell(refused.context),
        format!("{}/{}", refused.namespace, refused.service_account),
        format!("not admitted, though it asks for {what}: {reason}"),
    ]
}

fn write_audit(mut out: impl Write, audit: &Audit<'_>, several: bool, wide: bool) -> io::Result<()> {
    let titled = |[provider, rule, file, context, account, finding]: [String; 6]| {
        [
            ("PROVIDER", true, provider),
            ("RULE", true, rule),
            ("FILE", wide, file),
            ("CONTEXT", several, context),
            ("SERVICEACCOUNT", true, account),
            ("FINDING", true, finding),
        ]
    };
    let rows = |rule: &Audited<'_>| {
        let row = |context: Option<&str>, account: String, finding: String| {
            [rule.provider.into(), rule.rule.clone(), rule.file.into(), cell(context), account, finding]
        };
        let too_wide = rule.too_wide.iter().map(|why| format!("too wide: {why}"));
        let doubts = rule.doubts.iter().map(|why| format!("not judged: {why}"));
        let admitted = rule.admits.values().map(|each| {
            row(each.context, format!("{}/{}", each.namespace, each.service_account), finding(each))
        });
        too_wide
            .chain(doubts)
            .map(|finding| row(None, String::new(), finding))
            .chain(admitted)
            .collect::<Vec<_>>()
    };
    let refused = audit.not_admitted.iter().map(refused_row);
    output::write_table(&mut out, audit.rules.iter().flat_map(rows).chain(refused).map(titled))?;
    if !audit.unrelated.is_empty() || audit.rules.is_empty() {
        let (unrelated, all) = (audit.unrelated.len(), audit.unrelated.len() + audit.rules.len());
        eprintln!("Rules that admit none of these ServiceAccounts: {unrelated} of {all}.");
    }
    Ok(())
}
