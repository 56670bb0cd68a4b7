//! The one evaluator of Vault's roles.

use serde_json::Value;
use wildmatch::WildMatch;

use crate::{
    k8s::issuer::subject,
    trust::{
        Caller, Verdict, difference, strings,
        verdict::{Clause, Reading, Subjects},
    },
};

/// The token's claims for the namespace and the name, as Vault points to them.
pub const NAME_CLAIMS: [&str; 2] = ["/kubernetes.io/namespace", "/kubernetes.io/serviceaccount/name"];
/// The claims of a ServiceAccount's token, and the fields of the last.
const CLAIMS: [&str; 8] = ["aud", "exp", "iat", "iss", "jti", "nbf", "sub", "kubernetes.io"];
const FIELDS: [&str; 6] = ["namespace", "node", "pod", "secret", "serviceaccount", "warnafter"];
pub const FOR_PEOPLE: &str = "Vault's role has the type oidc, to which no pod can log in";

/// Vault takes a name that starts with `/` for a JSON pointer.
fn may_be_in_token(claim: &str) -> bool {
    match Vec::from_iter(claim.splitn(4, '/'))[..] {
        ["", "kubernetes.io", field, ..] => FIELDS.contains(&field),
        ["", name, ..] | [name] => CLAIMS.contains(&name),
        _ => false,
    }
}

/// What a role demands of a token.
#[derive(Clone, Copy)]
pub struct Bounds<'a>(&'a Value);

impl<'a> Bounds<'a> {
    /// Reads the output of `vault read -format=json auth/jwt/role/NAME`.
    pub fn find(document: &'a Value) -> Option<Self> {
        let role = document.get("data").unwrap_or(document);
        role.get("bound_audiences").map(|_| Self(role))
    }

    /// Unlike the claims, this is never a pattern.
    fn exact_subject(self) -> Option<&'a str> {
        self.0["bound_subject"].as_str().filter(|exact| !exact.is_empty())
    }

    fn pins(self, claim: &str) -> Vec<&'a str> {
        strings(&self.0["bound_claims"][claim]).into_iter().filter(|pin| !pin.is_empty()).collect()
    }

    fn is_glob(self) -> bool {
        self.0["bound_claims_type"] == "glob"
    }

    fn bound_claims(self) -> impl Iterator<Item = &'a str> {
        self.0["bound_claims"].as_object().into_iter().flatten().map(|(claim, _)| &**claim)
    }

    /// Why no pod can log in, whatever subject and audience are added.
    fn closed(self) -> Option<String> {
        if self.0["role_type"] == "oidc" {
            return Some(format!("{FOR_PEOPLE}. Name a role of the type jwt"));
        }
        let named = |key| Some((key, self.0[key].as_str().filter(|claim| !claim.is_empty())?));
        let lacks = |(key, claim): &(&str, &str)| match *key {
            "user_claim" if self.0["user_claim_json_pointer"] != true => !CLAIMS.contains(claim),
            _ => !may_be_in_token(claim),
        };
        let needed = self.bound_claims().map(|claim| ("bound_claims", claim));
        let (key, claim) = needed.chain(named("user_claim")).chain(named("groups_claim")).find(lacks)?;
        Some(format!("the role's {key} names the claim {claim:?}, which no token of Kubernetes has"))
    }

    /// About a bound claim whose value podvisa does not know.
    fn doubt(self) -> Option<String> {
        let other = self.bound_claims().find(|claim| *claim != "sub" && !NAME_CLAIMS.contains(claim))?;
        Some(format!("cannot judge the claim {other:?}"))
    }

    /// Whom it may admit. All its pins must hold, so the narrowest finds every candidate.
    fn subjects(self) -> Vec<Subjects> {
        let read = |text: &str| {
            if self.is_glob() { Subjects::pattern(text) } else { Subjects::Exactly(text.into()) }
        };
        let [namespaces, names] = NAME_CLAIMS
            .map(|claim| Some(self.pins(claim)).filter(|pins| !pins.is_empty()).unwrap_or(vec!["*"]));
        let by_names =
            namespaces.iter().flat_map(|namespace| names.iter().map(|name| subject(namespace, name)));
        let by_names = by_names
            .map(|text| if text == subject("*", "*") { Subjects::all() } else { Subjects::pattern(&text) });
        let ways: [Vec<_>; 3] = [
            self.exact_subject().map(|exact| Subjects::Exactly(exact.into())).into_iter().collect(),
            self.pins("sub").into_iter().map(read).collect(),
            by_names.collect(),
        ];
        let stranger = Caller::new("", "", None, None).stranger();
        let width = |all: &Vec<Subjects>| {
            (all.iter().any(|it| it.include(stranger)), all.iter().any(|it| matches!(it, Subjects::Like(_))))
        };
        ways.into_iter().filter(|way| !way.is_empty()).min_by_key(width).unwrap_or_default()
    }

    /// With no audience, the pod projects whichever one the role wants.
    fn evaluate(self, caller: Caller<'_>, audience: Option<&str>) -> Verdict {
        let (audiences, subject) = (strings(&self.0["bound_audiences"]), caller.subject());
        if let Some(why) = self.closed() {
            return Verdict::Denies(why);
        }
        if !audience.map_or(!audiences.is_empty(), |audience| audiences.contains(&audience)) {
            return Verdict::Differs(difference(
                "the audience",
                &audiences.join(", "),
                audience.unwrap_or_default(),
            ));
        }
        if let Some(other) = self.exact_subject().filter(|exact| *exact != subject) {
            let hint = if other.contains('*') { " (a pattern needs bound_claims)" } else { "" };
            return Verdict::Differs(difference("the subject", &format!("{other}{hint}"), &subject));
        }
        let known = [
            ("the subject", "sub", &*subject),
            ("the namespace", NAME_CLAIMS[0], caller.namespace),
            ("the ServiceAccount", NAME_CLAIMS[1], caller.name),
        ];
        for (title, claim, ours) in known {
            let matches = |pin: &&str| *pin == ours || (self.is_glob() && WildMatch::new(pin).matches(ours));
            let pins = self.pins(claim);
            if !pins.is_empty() && !pins.iter().any(matches) {
                let is_literal = !self.is_glob() && pins.iter().any(|pin| pin.contains('*'));
                let hint = if is_literal { " (a pattern needs bound_claims_type=glob)" } else { "" };
                return Verdict::Differs(difference(title, &(pins.join(", ") + hint), ours));
            }
        }
        self.doubt().map_or(Verdict::Admits, Verdict::NotJudged)
    }

    pub fn judge(self, caller: Caller<'_>, audience: &str) -> Verdict {
        match self.evaluate(caller, Some(audience)) {
            Verdict::Admits if self.evaluate(caller.stranger(), None) == Verdict::Admits => {
                Verdict::TooWide("the role pins no subject, so any ServiceAccount can log in".into())
            }
            Verdict::Admits => Verdict::admitting(&self.subjects(), None),
            other => other,
        }
    }

    pub fn read(self) -> Reading<'a> {
        let judge = Box::new(move |caller: Caller<'_>| self.evaluate(caller, None));
        let subjects = if self.0["role_type"] == "oidc" { Vec::new() } else { self.subjects() };
        let is_closed = self.closed().is_some() || strings(&self.0["bound_audiences"]).is_empty();
        // The claim may narrow a pattern to a single pod.
        let has_pattern = subjects.iter().any(|subjects| matches!(subjects, Subjects::Like(_)));
        let doubt = self.doubt().filter(|_| has_pattern && !is_closed);
        Reading {
            clauses: vec![Clause { subjects, judge }],
            is_narrowed: is_closed || doubt.is_some(),
            not_judged: Vec::from_iter(doubt),
            ..Reading::default()
        }
    }
}
