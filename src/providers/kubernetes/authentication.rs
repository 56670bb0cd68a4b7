//! Writes and evaluates an API server's AuthenticationConfiguration.

use serde_json::{Value, json};

use crate::{
    text::json::list,
    trust::{
        Caller, Verdict, difference, one_or_many, strings,
        verdict::{Clause, Reading, Subjects},
    },
};

const KIND: &str = "AuthenticationConfiguration";
/// How the rule that lists the subjects begins. The list that follows is both CEL and JSON.
pub const SUBJECT_IN: &str = "claims.sub in ";

/// What goes before a subject in its user's name. It keeps the ServiceAccounts of different clusters apart.
pub fn user_prefix(issuer: &str) -> String {
    format!("{issuer}#")
}

/// The config that admits one subject. Kubernetes 1.30 has no later version of it.
pub fn admitting(issuer: &str, audience: &str, subject: &str) -> Value {
    json!({
        "apiVersion": "apiserver.config.k8s.io/v1beta1",
        "kind": KIND,
        "jwt": [{
            "issuer": {"url": issuer, "audiences": [audience]},
            "claimMappings": {"username": {"claim": "sub", "prefix": user_prefix(issuer)}},
            "claimValidationRules": [{"expression": format!("{SUBJECT_IN}{}", json!([subject]))}],
        }],
    })
}

/// The JWT authenticators of one config.
#[derive(Debug, Clone, Copy)]
pub struct Authenticators<'a>(&'a [Value]);

/// The entry for one issuer.
#[derive(Debug, Clone, Copy)]
struct Authenticator<'a>(&'a Value);

impl<'a> Authenticators<'a> {
    pub fn find(document: &'a Value) -> Option<Self> {
        (document["kind"] == KIND).then(|| Self(one_or_many(&document["jwt"])))
    }

    fn of(self, issuer: &str) -> Option<Authenticator<'a>> {
        self.0.iter().find(|entry| entry["issuer"]["url"] == issuer).map(Authenticator)
    }

    pub fn take_audience(self, audience: &str) -> bool {
        self.0.iter().any(|entry| Authenticator(entry).audiences().contains(&audience))
    }

    pub fn judge(self, caller: Caller<'_>, issuer: &str, audience: &str) -> Verdict {
        let Some(entry) = self.of(issuer) else {
            let issuers = Vec::from_iter(self.0.iter().filter_map(|entry| entry["issuer"]["url"].as_str()));
            return Verdict::Differs(difference("the issuer", &issuers.join(", "), issuer));
        };
        if !entry.audiences().contains(&audience) {
            // To add one would admit the other subjects with it too.
            return Verdict::Denies(difference("the audience", &entry.audiences().join(", "), audience));
        }
        match entry.evaluate(caller) {
            Verdict::Admits if entry.pins().next().is_none() => Verdict::Loose(
                "it admits every ServiceAccount, so that only RBAC keeps the others out".into(),
            ),
            other => other,
        }
    }

    pub fn read(self, issuer: &str) -> Reading<'a> {
        let clause = |entry: Authenticator<'a>| Clause {
            subjects: entry
                .pins()
                .next()
                .map_or(vec![Subjects::all()], |pins| pins.into_iter().map(Subjects::Exactly).collect()),
            judge: Box::new(move |caller| entry.evaluate(caller)),
        };
        Reading { clauses: self.of(issuer).map(clause).into_iter().collect(), ..Reading::default() }
    }
}

/// The subjects that a rule lets pass, if it is about nothing else.
fn subjects(rule: &Value) -> Option<Vec<String>> {
    if rule["claim"] == "sub" {
        return Some(vec![rule["requiredValue"].as_str()?.into()]);
    }
    serde_json::from_str(rule["expression"].as_str()?.strip_prefix(SUBJECT_IN)?).ok()
}

impl<'a> Authenticator<'a> {
    fn audiences(self) -> Vec<&'a str> {
        strings(&self.0["issuer"]["audiences"])
    }

    fn pins(self) -> impl Iterator<Item = Vec<String>> {
        list(&self.0["claimValidationRules"]).iter().filter_map(subjects)
    }

    fn evaluate(self, caller: Caller<'_>) -> Verdict {
        let subject = caller.subject();
        if let Some(pins) = self.pins().find(|pins| !pins.contains(&subject)) {
            return Verdict::Differs(difference("the subject", &pins.join(", "), &subject));
        }
        let rules = list(&self.0["claimValidationRules"]).len() + list(&self.0["userValidationRules"]).len();
        if rules > self.pins().count() {
            return Verdict::NotJudged("cannot judge a validation rule other than a list of subjects".into());
        }
        Verdict::Admits
    }
}
