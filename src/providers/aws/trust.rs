//! The rules of IAM and of the stores.

mod audit;
pub mod iam;
pub mod policy;
pub mod register;
pub mod revoke;
mod terraform;

use iam::{Iam, RoleName};
use policy::Policy;
use serde_json::{Value, json};

use super::{
    Aws,
    arn::RoleArn,
    inject::{chain::Hop, identity::AwsIdentity},
    stores,
};
use crate::trust::{
    Caller, NoIssuer, RuleFormat, Step, Target, Trust, Verdict,
    revoke::{Request, Revocation},
    rule::{Member, Rule, Warnings, group},
    shell::{IN_AUDIENCES, UnsafeWord, check_word},
    verdict::Readings,
};

const IN_STORE: &str = "the role is in a store, not in IAM";

/// A store's role is named with the store, since two may use the same ARN.
pub fn target(arn: &str, store: Option<&str>) -> String {
    store.filter(|url| !url.is_empty()).map_or(arn.into(), |url| format!("{arn} at {url}"))
}

impl AwsIdentity {
    fn own_iam(&self) -> Option<&str> {
        self.endpoint.as_ref()?.own_iam(self.role()?)
    }

    /// The address of the service that holds its roles, unless that is Amazon. It is empty where the config lacks it.
    fn store_url(&self) -> Option<&str> {
        let is_elsewhere = self.is_elsewhere(self.role()?) || self.own_iam().is_some();
        is_elsewhere.then(|| self.endpoint.as_ref().map_or("", |endpoint| endpoint.sts_url()))
    }

    /// What it needs of IAM when it is the only member, and the name of its first role there.
    pub fn iam<'a>(&'a self, caller: Caller<'a>) -> Result<(Iam<'a>, RoleName), NoIssuer> {
        let member = Member::alone(self, caller);
        let first = RoleName::first(&member, self);
        Ok((Iam::of(&member, self, &first)?, first))
    }

    /// The commands that let its first role take a further one.
    pub fn hop_steps(&self, hop: &Hop, caller: Caller<'_>) -> Option<Vec<Step>> {
        let (iam, first) = self.iam(caller).ok()?;
        Some(vec![iam.permit(&first, &hop.role), iam.trust(&RoleName::Arn(hop.role.clone()), None)])
    }
}

/// Which members share their rules, in the order of the script.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Share<'a> {
    /// With the address of its store, unless it is Amazon's.
    Iam(Option<&'a str>, Option<&'a str>),
    PodIdentity(String),
    /// A role in a store that has no IAM.
    Store(String),
}

impl RuleFormat for Aws {
    fn merge(&self, members: &[Member<'_>], warnings: &mut Warnings) -> Result<Vec<Rule>, NoIssuer> {
        let groups = group(members, |member, aws: &AwsIdentity| match (aws.store(), aws.role()) {
            (Some((_, role)), _) => Share::Store(target(role, aws.store_url())),
            (None, Some(_)) => Share::Iam(aws.store_url(), aws.own_iam()),
            (None, None) => Share::PodIdentity(member.label()),
        });
        let mut rules = Vec::new();
        for (share, members) in groups {
            if let Share::Store(target) = share {
                let rule = Rule::of_each(target, &members, |member, aws| match aws.store() {
                    Some((store, role)) => (store.steps)((aws, role), member, warnings),
                    None => Ok(Vec::new()),
                })?;
                rules.push(Rule { terraform: Err(IN_STORE), ..rule });
            } else {
                let mut iam = Iam::default();
                members
                    .iter()
                    .try_for_each(|(member, aws)| iam.add(member, aws, &RoleName::first(member, aws)))?;
                rules.extend(iam.rules(members[0].1.store_url(), warnings));
            }
        }
        Ok(rules)
    }

    fn recognizes(&self, document: &Value) -> bool {
        stores::reader_of(document).is_some() || audit::roles(document).is_some()
    }

    fn read<'a>(&'a self, document: &'a Value, issuer: Option<&'a str>) -> Result<Readings<'a>, NoIssuer> {
        let issuer = issuer.ok_or(NoIssuer)?;
        Ok(match stores::reader_of(document) {
            Some(store) => (store.read)(document, issuer),
            None => audit::read(document, issuer),
        })
    }

    fn revoke(&self, request: &Request<'_>) -> Vec<Revocation> {
        revoke::all(self, request)
    }
}

impl Trust for AwsIdentity {
    fn check_words(&self) -> Result<(), UnsafeWord> {
        // An external ID is checked when it is read, and stands only in JSON.
        let further = self.hops().map(|hop| &hop.role);
        for role in self.role().into_iter().chain(further) {
            check_word("the role", role, "-_./:@+=,")?;
        }
        // A store goes by the last part of a path, so team-a/admin would reach the role admin.
        if let Some((_, role)) = self.store() {
            check_word("the role's name", role.path_and_name(), "-_.@+=,")?;
        }
        check_word("the audience", &self.audience, IN_AUDIENCES)
    }

    fn targets(&self) -> Vec<Target> {
        let named =
            |role: &RoleArn, is_optional| Target { name: target(role, self.store_url()), is_optional };
        let second = self.chain.iter().flat_map(|chain| &chain.default).map(|hop| &hop.role);
        let profiles =
            self.chain.iter().flat_map(|chain| &chain.profiles).map(|(_, hop)| named(&hop.role, true));
        self.role().into_iter().chain(second).map(|role| named(role, false)).chain(profiles).collect()
    }

    fn fields(&self, caller: Caller<'_>) -> Result<Value, NoIssuer> {
        if let Some((store, role)) = self.store() {
            return (store.fields)((self, role), caller);
        }
        let (iam, first) = self.iam(caller)?;
        let mut fields =
            self.role().map_or(json!({}), |role| json!({"role": role, "audience": self.audience}));
        fields["trustPolicy"] = iam.trust_policy(&first);
        let further = |Hop { role, .. }: &Hop| {
            let trust = iam.trust_policy(&RoleName::Arn(role.clone()));
            json!({"role": role, "trustPolicy": trust, "firstRolePolicy": iam.permission_policy(json!(role))})
        };
        if self.chain.is_some() {
            fields["furtherRoles"] = self.hops().map(further).collect();
        }
        Ok(fields)
    }

    fn judge(&self, document: &Value, caller: Caller<'_>) -> Result<Verdict, NoIssuer> {
        match (self.store(), stores::reader_of(document), Policy::find(document)) {
            (Some((store, role)), ..) => (store.judge)((self, role), document, caller),
            (None, Some(_), _) => {
                Ok(Verdict::OtherTarget("the rule is a store's, and the role is in IAM".into()))
            }
            (None, None, Some(policy)) => audit::judge(policy, self, caller),
            (None, None, None) => Ok(Verdict::NotJudged("the document is not one role's policy".into())),
        }
    }

    fn fix(&self, document: &Value, member: &Member<'_>) -> Option<Vec<Step>> {
        let policy = Policy::find(document).filter(|_| self.store().is_none())?;
        if let Some(hop) = audit::hop(policy, self) {
            return self.hop_steps(hop, member.caller);
        }
        // With Pod Identity, the document may name the role that otherwise only EKS knows.
        let known = self.role().cloned().or_else(|| policy.role?.parse().ok()).map(RoleName::Arn);
        let (passed, first) = (
            known.is_some().then_some(policy.document),
            known.unwrap_or_else(|| RoleName::first(member, self)),
        );
        Some(vec![Iam::of(member, self, &first).ok()?.for_one_account().trust(&first, passed)])
    }
}
