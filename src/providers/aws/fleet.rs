//! One trust policy for each role, however many ServiceAccounts and clusters ask for it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    Aws,
    arn::RoleArn,
    audit,
    identity::AwsIdentity,
    keys,
    register::{InOtherAccount, Issuer, in_account_of, in_one_of},
    terraform, trust,
};
use crate::{
    decision::{
        config_map::sha256,
        identity::Identity,
        sources::{Origin, Sources},
        values::Switch,
    },
    providers::fleet::{self, Fleet, Limit, Member, Merged, Reading, group},
    trust::{NoIssuer, Rule, command},
};

pub const WEB_IDENTITY: &str = "sts:AssumeRoleWithWebIdentity";
pub const ASSUME: &str = "sts:AssumeRole";
const POLICY_SIZE: Limit = Limit {
    most: 2048,
    unit: "characters",
    advice: "Raise IAM's quota \"Role trust policy length\", or split the role",
};
const PROVIDERS: Limit = Limit {
    most: 100,
    unit: "OIDC providers",
    advice: "Raise IAM's quota \"OpenId connect providers per account\"",
};
const AUDIENCES: Limit = Limit { most: 100, unit: "audiences", advice: "Let the ServiceAccounts share one" };
/// For jq. A statement that differs only in its subjects gains the new ones, so that a policy does not
/// grow with each run.
const ADD_STATEMENTS: &str = r#".Statement |= ([.] | flatten) | reduce $new[] as $one (.;
    (first($one.Condition.StringEquals // {} | keys[] | select(endswith(":sub"))) // "") as $key
    | def rest: del(.Sid, .Condition.StringEquals[$key]);
    (.Statement | map(.Condition.StringEquals[$key] != null and rest == ($one | rest)) | index(true)) as $at
    | if any(.Statement[]; . == $one) then . elif $at == null then .Statement += [$one]
      else .Statement[$at].Condition.StringEquals[$key] |= ([., $one.Condition.StringEquals[$key]] | flatten | unique) end)"#;

/// An `Allow` of a trust policy. Its conditions are all `StringEquals`.
pub struct Statement {
    pub action: &'static str,
    pub principal_kind: &'static str,
    pub principals: Vec<String>,
    pub conditions: Vec<(String, Vec<String>)>,
}

#[derive(Default)]
pub struct Role<'a> {
    /// By issuer and audience. One statement for two audiences would admit each subject with the other's.
    subjects: BTreeMap<(Issuer<'a>, &'a str), BTreeSet<String>>,
    /// The roles that take this one, by external ID.
    taken_by: BTreeMap<Option<&'a str>, BTreeSet<&'a str>>,
    pub takes: BTreeSet<&'a str>,
    accounts: BTreeSet<String>,
}

/// A store's role is named with the store, since two may use the same ARN.
fn target(aws: &AwsIdentity, role: &RoleArn) -> String {
    match aws.endpoint.as_ref().filter(|_| aws.is_elsewhere(role)) {
        Some(store) => format!("{role} at {}", store.sts_url()),
        None => role.to_string(),
    }
}

impl Fleet for Aws {
    fn targets(&self, identity: &dyn Identity) -> Vec<String> {
        let Some(aws) = fleet::identity::<AwsIdentity>(identity) else { return Vec::new() };
        aws.role().into_iter().chain(aws.hops().map(|hop| &hop.role)).map(|role| target(aws, role)).collect()
    }

    fn further(&self, identity: &dyn Identity) -> Vec<String> {
        let chain = fleet::identity::<AwsIdentity>(identity).and_then(|aws| aws.chain.as_ref());
        chain.iter().flat_map(|chain| &chain.profiles).map(|(_, hop)| hop.role.to_string()).collect()
    }

    fn origin(&self, sources: &Sources<'_>) -> Option<Origin> {
        let (namespace, name) = (sources.account.namespace, sources.account.name);
        if self.pod_identities.contains(namespace, name) {
            return Some(Origin::List);
        }
        let found = [&self.keys.role, &keys::POD_IDENTITY].into_iter().filter_map(|key| sources.find(key));
        let origins =
            found.filter(|found| found.value.parse() != Ok(Switch(false))).map(|found| found.origin);
        origins.chain(self.roles.entry(namespace, name).map(|_| Origin::List)).max()
    }

    fn merge(&self, members: &[Member<'_>], warnings: &mut Vec<String>) -> Result<Vec<Merged>, NoIssuer> {
        let mut iam = Iam::default();
        for member in members {
            let Some(aws) = member.identity::<AwsIdentity>() else { continue };
            let Some(role) = aws.role().filter(|role| !aws.is_elsewhere(role)) else { continue };
            iam.add(member, aws, role)?;
        }
        let mut merged = iam.merged(warnings);

        let apart = group(members, |member| {
            let aws = member.identity::<AwsIdentity>()?;
            match aws.role() {
                None => Some((format!("Pod Identity of {}", member.label()), "only EKS knows the role")),
                Some(role) => {
                    aws.is_elsewhere(role).then(|| (target(aws, role), "the role is in a store, not in IAM"))
                }
            }
        });
        for ((target, why), members) in apart {
            merged.push(Merged::of_each(target, &members, why)?);
        }
        Ok(merged)
    }

    fn read<'a>(
        &'a self,
        document: &'a Value,
        issuer: Option<&'a str>,
    ) -> Result<Option<Vec<Reading<'a>>>, NoIssuer> {
        audit::read(document, issuer)
    }
}

/// All that the members need of IAM.
#[derive(Default)]
struct Iam<'a> {
    /// Each with its audiences.
    issuers: BTreeMap<Issuer<'a>, BTreeSet<&'a str>>,
    roles: BTreeMap<&'a RoleArn, Role<'a>>,
}

impl<'a> Iam<'a> {
    fn add(&mut self, member: &Member<'a>, aws: &'a AwsIdentity, arn: &'a RoleArn) -> Result<(), NoIssuer> {
        let url = member.caller.issuer.ok_or(NoIssuer)?;
        let issuer = Issuer::beside(arn, url);
        self.issuers.entry(issuer).or_default().insert(&aws.audience);
        let first = self.roles.entry(arn).or_default();
        first.subjects.entry((issuer, &aws.audience)).or_default().insert(member.caller.subject());
        first.takes.extend(aws.hops().map(|hop| &*hop.role));
        first.accounts.insert(member.label());
        for hop in aws.hops() {
            let further = self.roles.entry(&hop.role).or_default();
            further.taken_by.entry(hop.external_id.as_deref()).or_default().insert(arn);
            further.accounts.insert(member.label());
        }
        Ok(())
    }

    fn merged(self, warnings: &mut Vec<String>) -> Vec<Merged> {
        let mut per_account = BTreeMap::<_, usize>::new();
        self.issuers.keys().for_each(|issuer| *per_account.entry(issuer.account).or_default() += 1);
        for (account, count) in &per_account {
            warnings.extend(PROVIDERS.check(&format!("the AWS account {account}"), *count));
        }
        let accounts: BTreeSet<_> = self.roles.keys().map(|role| role.account()).collect();
        let otherwise = if accounts.len() > 1 { InOtherAccount::Skip } else { InOtherAccount::Fail };
        let mut merged = Vec::new();
        for (issuer, audiences) in &self.issuers {
            warnings.extend(trust::unusable_issuer(issuer.url));
            warnings.extend(AUDIENCES.check(&issuer.arn(), audiences.len()));
            let what = format!("Register the cluster in account {}", issuer.account);
            let register = issuer.register(audiences, false);
            merged.push(Merged {
                target: issuer.arn(),
                accounts: BTreeSet::new(),
                rule: Rule {
                    fields: json!({"issuer": issuer.url, "audiences": audiences}),
                    commands: vec![(what, in_account_of(&command([&*issuer.arn()]), &register, otherwise))],
                },
                terraform: Ok(vec![terraform::issuer(issuer, audiences, per_account.len() > 1)]),
            });
        }
        for (arn, role) in self.roles {
            let rule = role.rule(arn, otherwise);
            let size = rule.fields["trustPolicy"].to_string().chars().count();
            warnings.extend(POLICY_SIZE.check(&format!("the trust policy of {arn}"), size));
            let terraform = Ok(terraform::role(arn, &role));
            merged.push(Merged { target: arn.to_string(), accounts: role.accounts, rule, terraform });
        }
        if let Some(first) = merged.first_mut().filter(|_| otherwise == InOtherAccount::Skip) {
            first.rule.commands.insert(0, in_one_of(&accounts));
        }
        merged
    }
}

/// As IAM stores it, and shorter than a list of one.
fn one_or_list(values: &[String]) -> Value {
    if let [one] = values { json!(one) } else { json!(values) }
}

impl Statement {
    fn json(&self) -> Value {
        let principal = json!({self.principal_kind: one_or_list(&self.principals)});
        let mut statement = json!({"Effect": "Allow", "Principal": principal, "Action": self.action});
        for (key, values) in &self.conditions {
            statement["Condition"]["StringEquals"][key] = one_or_list(values);
        }
        statement
    }
}

impl Role<'_> {
    pub fn statements(&self) -> impl Iterator<Item = Statement> {
        let from_clusters = self.subjects.iter().map(|((issuer, audience), subjects)| Statement {
            action: WEB_IDENTITY,
            principal_kind: "Federated",
            principals: vec![issuer.arn()],
            conditions: vec![
                (format!("{}:sub", issuer.host_and_path()), subjects.iter().cloned().collect()),
                (format!("{}:aud", issuer.host_and_path()), vec![audience.to_string()]),
            ],
        });
        let from_roles = self.taken_by.iter().map(|(external_id, roles)| Statement {
            action: ASSUME,
            principal_kind: "AWS",
            principals: roles.iter().map(ToString::to_string).collect(),
            conditions: external_id
                .iter()
                .map(|id| ("sts:ExternalId".into(), vec![id.to_string()]))
                .collect(),
        });
        from_clusters.chain(from_roles)
    }

    fn rule(&self, arn: &RoleArn, otherwise: InOtherAccount) -> Rule {
        let policy = |statements: Value| json!({"Version": "2012-10-17", "Statement": statements});
        let statements: Value = self.statements().map(|statement| statement.json()).collect();
        let name = format!("--role-name={}", arn.name());
        let trust = format!(
            "policy=$({} |\n  {}) &&\n  [ -n \"$policy\" ] && {} \"$policy\"",
            command(["aws", "iam", "get-role", &name, "--output", "json"]),
            command([
                "jq",
                "-ce",
                "--arg",
                "arn",
                arn,
                "--argjson",
                "new",
                &statements.to_string(),
                &format!("{}\n  | {ADD_STATEMENTS}", trust::POLICY_OF_ARN)
            ]),
            command(["aws", "iam", "update-assume-role-policy", &name, "--policy-document"]),
        );
        let in_account = |commands: &str| in_account_of(&command([&**arn]), commands, otherwise);
        let what = "Add these to the role's trust policy, and keep what it has";
        let mut commands = vec![(what.into(), in_account(&trust))];
        let mut fields = json!({"trustPolicy": policy(statements)});
        let permission =
            |roles: Value| policy(json!([{"Effect": "Allow", "Action": ASSUME, "Resource": roles}]));
        if !self.takes.is_empty() {
            fields["permissionPolicy"] = permission(json!(self.takes));
        }
        // A policy for each further role, so that a run over fewer namespaces takes none away.
        for further in &self.takes {
            let (policy, document) =
                (format!("podvisa-assume-{:.12}", sha256(further)), permission(json!(further)));
            let put = ["aws", "iam", "put-role-policy", &name, "--policy-name", &policy, "--policy-document"];
            let put = command(put.into_iter().chain([&*document.to_string()]));
            commands.push((format!("Let it take {further}"), in_account(&put)));
        }
        Rule { fields, commands }
    }
}
