//! Whom the roles in SeaweedFS's file admit, and to what.

use serde_json::{Value, json};

use crate::{
    providers::aws::{
        endpoint::Kind,
        inject::identity::AwsIdentity,
        stores::grant,
        trust::{
            iam::WEB_IDENTITY,
            policy::{Decision, Fact, Given, Policy, Request, may_apply},
        },
    },
    text::json::list,
    trust::{
        Caller, Verdict, difference, one_or_many, strings,
        verdict::{Clause, Reading, Subjects, asks_for},
    },
};

/// The key of the subject in a trust policy.
pub const SUBJECT: &str = "oidc:sub";
/// The same in the policies of a session, which knows no issuer.
pub const SESSION_SUBJECT: &str = "jwt:sub";

/// The file, as far as it bears on one cluster.
#[derive(Clone, Copy)]
pub struct File<'a> {
    pub document: &'a Value,
    pub issuer: &'a str,
}

impl<'a> File<'a> {
    fn providers(self) -> impl Iterator<Item = &'a Value> {
        list(&self.document["providers"])
            .iter()
            .filter(move |provider| provider["config"]["issuer"] == self.issuer)
    }

    fn request(self, subject: Given) -> Request<'static> {
        let names = self.providers().filter_map(|provider| Some(provider["name"].as_str()?.to_owned()));
        let facts = vec![
            Fact::new(SUBJECT, "the subject", subject),
            Fact::new("oidc:iss", "the issuer", self.issuer),
            // It never matches the list in a token of Kubernetes.
            Fact::new("oidc:aud", "the audience, as SeaweedFS sees it,", Given::Nothing),
        ];
        Request {
            principal: Some(("Federated", names.chain(["*".into()]).collect())),
            action: WEB_IDENTITY,
            facts,
        }
    }

    fn subjects(self, role: &'a Value) -> Vec<Subjects> {
        let (trust, anyone) = (trust_policy(role), self.request(Given::Any));
        let is_trusted = self.providers().next().is_some();
        let ours = trust.about("Allow", WEB_IDENTITY).filter(|allow| is_trusted && may_apply(allow, &anyone));
        ours.flat_map(|allow| trust.subjects(allow, &anyone, SUBJECT)).collect()
    }

    fn decide(self, role: &Value, caller: Caller<'_>) -> Decision {
        trust_policy(role).evaluate(&self.request((*caller.subject()).into()))
    }

    /// All of the role's policies as one.
    fn permissions(self, role: &Value) -> Value {
        let names = strings(&role["attachedPolicies"]);
        let attached =
            list(&self.document["policies"]).iter().filter(|it| names.iter().any(|name| it["name"] == *name));
        json!({"Statement": Vec::from_iter(attached.flat_map(|it| one_or_many(&it["document"]["Statement"])))})
    }

    pub fn judge(self, name: &str, audience: &str, caller: Caller<'_>) -> Verdict {
        let Some(provider) = self.providers().next() else {
            return Verdict::Differs("SeaweedFS has no provider for the cluster's issuer".into());
        };
        if let Some(other) = provider["config"]["clientId"].as_str().filter(|theirs| *theirs != audience) {
            return Verdict::Differs(difference("the audience", other, audience));
        }
        let Some(role) = list(&self.document["roles"]).iter().find(|role| role["roleName"] == name) else {
            return Verdict::Differs("SeaweedFS has no such role".into());
        };
        let session = Request { principal: None, action: "s3:GetObject", facts: session_facts(caller) };
        let permissions = Policy { role: None, document: &self.permissions(role) };
        match self.decide(role, caller) {
            Decision::Allowed if self.decide(role, caller.stranger()) == Decision::Allowed => {
                Verdict::TooWide("the role does not pin oidc:sub, so any ServiceAccount can take it".into())
            }
            Decision::Allowed
                if permissions.evaluate(&session) == Decision::Denied
                    && grant::access(permissions, &session.facts).is_empty() =>
            {
                Verdict::Denies(
                    "the ServiceAccount can take the role, and a Deny statement leaves it nothing".into(),
                )
            }
            Decision::Allowed => Verdict::admitting(&self.subjects(role), None),
            other => other.into(),
        }
    }

    /// Each role is a rule.
    pub fn read(self) -> Vec<Reading<'a>> {
        let is_mapped = self.providers().any(|provider| !provider["config"]["roleMapping"].is_null());
        let doubts = [
            (is_mapped, "the cluster's provider has a roleMapping, which may give this role too"),
            (
                self.document["policy"]["defaultEffect"] == "Allow",
                "with the defaultEffect Allow, it may do more than is listed",
            ),
        ];
        let reading = |role: &'a Value| {
            let (name, permissions) = (role["roleName"].as_str().unwrap_or_default(), self.permissions(role));
            let judge = Box::new(move |caller: Caller<'_>| self.decide(role, caller).into());
            Reading {
                part: Some(name.into()),
                is_for: asks_for(move |aws: &AwsIdentity| {
                    aws.is_in(Kind::Seaweedfs) && aws.role().is_some_and(|it| it.name() == name)
                }),
                clauses: vec![Clause { subjects: self.subjects(role), judge }],
                access: Some(Box::new(move |caller| {
                    grant::access(Policy { role: None, document: &permissions }, &session_facts(caller))
                })),
                not_judged: doubts
                    .iter()
                    .filter(|(applies, _)| *applies)
                    .map(|(_, why)| (*why).into())
                    .collect(),
                ..Reading::default()
            }
        };
        list(&self.document["roles"]).iter().map(reading).collect()
    }
}

fn trust_policy(role: &Value) -> Policy<'_> {
    Policy { role: None, document: &role["trustPolicy"] }
}

fn session_facts(caller: Caller<'_>) -> Vec<Fact> {
    vec![Fact::new(SESSION_SUBJECT, "the subject", &*caller.subject())]
}
