//! The policies that let a pod's first role take its further ones.

use serde_json::{Value, json};

use super::{chain::Hop, identity::AwsIdentity, policy::Policy, trust::RoleWords};
use crate::{
    decision::config_map::sha256,
    exchange::Refusal,
    providers::principal::Meaning,
    trust::{Rule, Verdict, difference, one_or_many, script, strings},
};

/// Pod Identity's sessions carry tags, which every hop passes on.
fn actions(aws: &AwsIdentity) -> Value {
    if aws.role().is_some() { json!("sts:AssumeRole") } else { json!(["sts:AssumeRole", "sts:TagSession"]) }
}

fn trust_statement(aws: &AwsIdentity, hop: &Hop) -> Value {
    // With Pod Identity, only EKS knows the first role.
    let first = aws.role().map_or("ROLE_ARN", |role| role);
    let mut statement = json!({"Effect": "Allow", "Principal": {"AWS": first}, "Action": actions(aws)});
    if let Some(id) = &hop.external_id {
        statement["Condition"] = json!({"StringEquals": {"sts:ExternalId": id}});
    }
    statement
}

fn permission(aws: &AwsIdentity, hop: &Hop) -> Value {
    json!({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": actions(aws), "Resource": hop.role}]})
}

fn commands(aws: &AwsIdentity, hop: &Hop) -> [(String, String); 2] {
    let (name, policy) = (hop.role.name(), format!("podvisa-assume-{:.12}", sha256(&hop.role)));
    let (first, further) = (RoleWords::first(aws), RoleWords::of(&hop.role));
    let allow = first.in_its_account(aws, first.put_permission(&policy, &permission(aws, hop)));
    let add =
        if aws.role().is_some() { RoleWords::add_statement } else { RoleWords::add_statement_for_variable };
    let trust = further.in_its_account(aws, add(&further, &trust_statement(aws, hop)));
    [
        (format!("In the first role's account, let it take {name}"), allow),
        (format!("In account {}, add the first role to those that {name} trusts", hop.role.account()), trust),
    ]
}

pub fn add_to(mut rule: Rule, aws: &AwsIdentity) -> Rule {
    let fields = |hop: &Hop| {
        let trust = json!({"Version": "2012-10-17", "Statement": [trust_statement(aws, hop)]});
        json!({"role": hop.role, "trustPolicy": trust, "firstRolePolicy": permission(aws, hop)})
    };
    if aws.chain.is_some() {
        rule.fields["furtherRoles"] = aws.hops().map(fields).collect();
        rule.commands.extend(aws.hops().flat_map(|hop| commands(aws, hop)));
    }
    rule
}

/// `None` unless the document is `aws iam get-role` for one of the further roles.
pub fn judge(document: &Value, aws: &AwsIdentity) -> Option<Verdict> {
    let role = document.get("Role").unwrap_or(document);
    let hop = aws.hops().find(|hop| role["Arn"] == *hop.role)?;
    let Some(first) = aws.role() else {
        return Some(match Policy::find(document)?.may_allow("sts:TagSession") {
            true => Verdict::CannotTell("only EKS knows the first role".into()),
            false => Verdict::Differs(
                "no statement allows sts:TagSession, which Pod Identity's sessions need".into(),
            ),
        });
    };
    let root = format!("arn:{}:iam::{}:root", first.partition(), first.account());
    let is_about_us = |statement: &&Value| {
        let names_us = |principal: &&str| [&**first, &root, first.account(), "*"].contains(principal);
        let is_action =
            |action: &&str| wildmatch::WildMatch::new_case_insensitive(action).matches("sts:AssumeRole");
        (statement["Principal"] == "*" || strings(&statement["Principal"]["AWS"]).iter().any(names_us))
            && strings(&statement["Action"]).iter().any(is_action)
    };
    let all = one_or_many(&role["AssumeRolePolicyDocument"]["Statement"]);
    let ours = hop.external_id.as_deref().unwrap_or("none");
    let verdict = |statement: &Value| {
        let ids = strings(&statement["Condition"]["StringEquals"]["sts:ExternalId"]);
        let conditions = statement["Condition"].as_object().into_iter().flatten();
        let count: usize = conditions.map(|(_, keys)| keys.as_object().map_or(1, |keys| keys.len())).sum();
        if !ids.is_empty() && hop.external_id.as_deref().is_none_or(|id| !ids.contains(&id)) {
            (2, Verdict::Differs(difference("the external ID", &ids.join(", "), ours)))
        } else if count > usize::from(!ids.is_empty()) || all.iter().any(|other| other["Effect"] == "Deny") {
            (
                1,
                Verdict::CannotTell(
                    "the second role trusts the first; cannot judge its further conditions".into(),
                ),
            )
        } else {
            (0, Verdict::Admits)
        }
    };
    let allowing = all.iter().filter(|statement| statement["Effect"] == "Allow").filter(is_about_us);
    let best = allowing.map(verdict).min_by_key(|(rank, _)| *rank).map(|(_, verdict)| verdict);
    Some(
        best.unwrap_or_else(|| {
            Verdict::Differs(format!("no statement of {} lets {first} assume it", hop.role))
        }),
    )
}

/// The commands for the further role that the document is about, if it is about one.
pub fn mend(document: &Value, aws: &AwsIdentity) -> Option<Vec<(String, String)>> {
    let role = document.get("Role").unwrap_or(document);
    aws.hops().find(|hop| role["Arn"] == *hop.role).map(|hop| commands(aws, hop).into())
}

pub fn explain(aws: &AwsIdentity, refusal: &Refusal) -> Option<Meaning> {
    // STS names the role that it refused.
    let named = aws.hops().find(|hop| refusal.description.ends_with(&*hop.role));
    let refused = aws.hops().filter(|hop| named.is_none_or(|named| named.role == hop.role));
    let command = Some(script(&refused.flat_map(|hop| commands(aws, hop)).collect::<Vec<_>>()));
    Some(Meaning { text: meaning(refusal)?, command })
}

pub fn meaning(refusal: &Refusal) -> Option<&'static str> {
    (refusal.code == "AccessDenied").then_some(
        "the first role signs in, and cannot take the second: it lacks the permission, or the second role \
         does not exist, does not trust it, or wants another external ID",
    )
}
