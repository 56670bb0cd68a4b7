//! Whom the policy of a role in MinIO lets do anything: one pod for `doctor`, and all for `identities`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::name_for;
use crate::{
    k8s::issuer,
    providers::aws::{
        stores::grant,
        trust::policy::{Decision, Fact, Given, Policy, Request, may_apply},
    },
    trust::{
        Caller, Verdict, strings,
        verdict::{Clause, Reading, Subjects},
    },
};

pub const SUBJECT: &str = "jwt:sub";
const READ: &str = "s3:GetObject";
const ANY_ISSUER: &str = "a statement of MinIO's policy does not pin jwt:iss, so a ServiceAccount of the same name in any other cluster \
    that MinIO trusts can use it. If podvisa 0.2.0 set it up, anyone can: see CHANGELOG.md";

/// Reads `mc admin policy info`, with or without `--json`, which also gives its name, or the bare policy.
pub fn find(document: &Value) -> Option<(Option<&str>, Policy<'_>)> {
    let info = document.get("policyInfo").unwrap_or(document);
    let policy = Policy::find(info.get("Policy").unwrap_or(info))?;
    let is_trust_policy = policy.with_effect("Allow").any(|allow| allow.get("Principal").is_some());
    (!is_trust_policy).then_some((info["PolicyName"].as_str(), policy))
}

/// Only the name that podvisa gives a policy says which role has it.
pub fn may_be_for(name: Option<&str>, audience: &str) -> bool {
    let hash = name.and_then(|name| name.strip_prefix("podvisa-"));
    let is_podvisas = hash.is_some_and(|hash| hash.len() == 8 && hex::decode(hash).is_ok());
    !is_podvisas || name == Some(&name_for(audience))
}

fn facts(subject: Given, issuer: &str) -> Vec<Fact> {
    vec![
        Fact::new(SUBJECT, "the subject", subject),
        Fact::new("jwt:iss", "the issuer", issuer),
        // Every token for this role has the audience that the role is named after.
        Fact::new("jwt:aud", "the audience", Given::Any),
    ]
}

/// The best that a token with these claims gets for any action on the objects of any bucket.
fn decide(policy: Policy<'_>, subject: Given, issuer: &str) -> Decision {
    let facts = facts(subject, issuer);
    let named = policy
        .with_effect("Allow")
        .flat_map(|allow| strings(&allow["Action"]))
        .filter(|action| *action != "*");
    let actions = BTreeSet::from_iter(named.chain([READ, "s3:PutObject", "s3:ListBucket"]));
    let decide = |action| policy.evaluate(&Request { principal: None, action, facts: facts.clone() });
    // An action that nothing allows has the shortest reason, and says the least.
    let allowed = actions.into_iter().filter(|action| policy.about("Allow", action).next().is_some());
    allowed.map(decide).min().unwrap_or_else(|| decide(READ))
}

/// A condition on the call, such as a listing's prefix, keeps nobody out.
fn gets_in(policy: Policy<'_>, subject: Given, issuer: &str) -> bool {
    match decide(policy, subject, issuer) {
        Decision::Unknown(keys) => !keys.iter().any(|key| key.starts_with("jwt:")),
        decision => decision == Decision::Allowed,
    }
}

fn takes_any_issuer(policy: Policy<'_>) -> bool {
    gets_in(policy, Given::Any, "https://any.invalid")
}

pub fn judge(policy: Policy<'_>, subject: &str, issuer: &str) -> Verdict {
    let nothing =
        |why: &str| format!("MinIO lets the ServiceAccount sign in, and its policy allows it nothing: {why}");
    if gets_in(policy, (*issuer::subject(" ", " ")).into(), issuer) {
        return Verdict::TooWide(
            "a statement of MinIO's policy does not pin jwt:sub, so any ServiceAccount can use it".into(),
        );
    }
    match decide(policy, subject.into(), issuer) {
        Decision::Denied => Verdict::Denies(nothing("a Deny statement matches the pod")),
        Decision::NotAllowed(.., why) => Verdict::Differs(nothing(&why)),
        _ if takes_any_issuer(policy) => Verdict::TooWide(ANY_ISSUER.into()),
        Decision::Unknown(keys) => {
            Verdict::NotJudged(format!("cannot judge how MinIO's policy uses {}", keys.join(", ")))
        }
        // The policy is shared, and its other patterns may be for other buckets.
        Decision::Allowed => {
            let is_ours = |all: &&Subjects| all.include_token(subject, None);
            Verdict::admitting(subjects(policy, issuer).iter().filter(is_ours), None)
        }
    }
}

fn subjects(policy: Policy<'_>, issuer: &str) -> BTreeSet<Subjects> {
    let anyone = Request { principal: None, action: READ, facts: facts(Given::Any, issuer) };
    let ours = policy.with_effect("Allow").filter(|allow| may_apply(allow, &anyone));
    ours.flat_map(|allow| policy.subjects(allow, &anyone, SUBJECT)).collect()
}

pub fn read<'a>(policy: Policy<'a>, issuer: &'a str) -> Reading<'a> {
    let judge = move |caller: Caller<'_>| decide(policy, (*caller.subject()).into(), issuer).into();
    Reading {
        clauses: vec![Clause {
            subjects: subjects(policy, issuer).into_iter().collect(),
            judge: Box::new(judge),
        }],
        access: Some(Box::new(move |caller| {
            grant::access(policy, &facts((*caller.subject()).into(), issuer))
        })),
        too_wide: takes_any_issuer(policy).then_some(ANY_ISSUER),
        ..Reading::default()
    }
}
