//! Finds whom the members of an IAM policy stand for.

use serde_json::Value;
use wildmatch::WildMatch;

use super::{Federation, Gcp};
use crate::{
    issuer::{SUBJECT_PREFIX, subject},
    providers::{
        Provider,
        fleet::{Clause, Reading, Subjects},
    },
    trust::{Caller, Verdict, one_or_many, strings},
};

const POOLS: &str = "/workloadIdentityPools/";

/// Reads `gcloud … get-iam-policy`. Each binding is a rule.
pub fn read<'a>(gcp: &'a Gcp, policy: &'a Value) -> Option<Vec<Reading<'a>>> {
    let teams = gcp.settings.pools.iter().map(Some).chain([None]);
    let federations: Vec<_> = teams.filter_map(|team| Federation::of(gcp, team).ok()).collect();
    let reading = |binding: &'a Value| {
        let mut reading = Reading { part: binding["role"].as_str().map(Into::into), ..Reading::default() };
        let condition = binding.get("condition").map(|_| "only Google can judge the binding's condition");
        for member in strings(&binding["members"]) {
            add_member(&mut reading, gcp, &federations, member, condition);
        }
        reading
    };
    gcp.recognizes(policy)
        .then(|| policy.get("bindings").map_or(&[][..], one_or_many).iter().map(reading).collect())
}

/// What follows the pool's name in a member of that pool, and any doubt about the project's number.
fn within<'m>(
    gcp: &Gcp,
    federation: &Federation,
    member: &'m str,
) -> Option<(&'m str, Option<&'static str>)> {
    let (scheme, path) = member.split_once(':')?;
    if let ("serviceAccount", Federation::Fleet { pool, .. }) = (scheme, federation) {
        return path.strip_prefix(&**pool).filter(|rest| rest.starts_with('[')).map(|rest| (rest, None));
    }
    let path = path.strip_prefix("//").filter(|_| matches!(scheme, "principal" | "principalSet"))?;
    let (_, rest) = path.split_once(POOLS)?.1.split_once('/')?;
    let (theirs, number) = (&path[..path.len() - rest.len() - 1], gcp.settings.project_number.as_deref());
    if federation.other_pool_resource(number).is_some_and(|other| other == theirs) {
        return Some((
            rest,
            Some("it names the pool under gcp.projectNumber, and the pool has another number"),
        ));
    }
    let ours = federation.pool_resource(number.unwrap_or("*"));
    let doubt = ours.contains('*').then_some("without gcp.projectNumber, the project is unchecked");
    WildMatch::new(&ours).matches(theirs).then_some((rest, doubt))
}

fn subjects(federation: &Federation, selector: &str) -> Option<Subjects> {
    let named = |(namespace, name)| Subjects::Exactly(subject(namespace, name));
    let (kind, value) = selector.split_once('/').unwrap_or((selector, ""));
    match (kind, federation) {
        ("*", _) => Some(Subjects::all()),
        ("subject", Federation::Plain(_)) => Some(Subjects::Exactly(value.into())),
        (_, Federation::Plain(_)) => None,
        ("subject", _) => value.strip_prefix("ns/")?.split_once("/sa/").map(named),
        ("namespace", _) => Some(Subjects::Like(subject(value, "*"))),
        ("kubernetes.serviceaccount.uid", _) => Some(Subjects::Uid(value.into())),
        ("kubernetes.cluster", Federation::Fleet { provider, .. }) => {
            (value == &**provider).then(Subjects::all)
        }
        _ => selector.strip_prefix('[')?.strip_suffix(']')?.split_once('/').map(named),
    }
}

fn add_member<'a>(
    reading: &mut Reading<'a>,
    gcp: &'a Gcp,
    federations: &[Federation],
    member: &str,
    condition: Option<&'static str>,
) {
    let verdict = |doubt: Option<&str>| doubt.map_or(Verdict::Admits, |why| Verdict::CannotTell(why.into()));
    let mut add = |subjects, judge| reading.clauses.push(Clause { subjects: vec![subjects], judge });
    let mut ours = federations.iter().filter_map(|each| Some((each, within(gcp, each, member)?))).peekable();
    if member == "allUsers" {
        add(Subjects::all(), Box::new(move |_| verdict(condition)));
    } else if let Some((_, name)) =
        member.split_once("/subject/").filter(|(_, name)| name.starts_with(SUBJECT_PREFIX))
        && member.starts_with("principal:")
        && ours.peek().is_none()
    {
        // An annotation may name a provider that the config does not.
        let doubt = "podvisa's config does not say whether this pool trusts the cluster";
        add(Subjects::Exactly(name.into()), Box::new(move |_| verdict(Some(doubt))));
    }
    for (federation, (selector, about_number)) in ours {
        if selector.starts_with("attribute.") || selector.starts_with("group/") {
            reading.doubts.push(format!("only the pool's provider knows who has {selector}"));
        }
        let Some(subjects) = subjects(federation, selector) else { continue };
        let doubt = condition.or(about_number);
        let team_pool =
            matches!(federation, Federation::Fleet { self_managed: true, .. }).then(|| federation.clone());
        // A team's pool takes only the team's namespaces. The cluster's own takes any token of the cluster.
        let judge = move |caller: Caller<'_>| match &team_pool {
            Some(pool) if Federation::find(gcp, caller.namespace, None).as_ref() != Ok(pool) => {
                Verdict::Differs("the namespace is not in the team's pool".into())
            }
            _ => verdict(doubt),
        };
        reading.clauses.push(Clause { subjects: vec![subjects], judge: Box::new(judge) });
    }
}
