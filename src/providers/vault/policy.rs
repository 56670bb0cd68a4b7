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
/// The claims of a pod's token that hold a text, and the others.
const TEXTS: [&str; 11] = [
    "/iss",
    "/sub",
    "/jti",
    "/aud/0",
    NAME_CLAIMS[0],
    NAME_CLAIMS[1],
    "/kubernetes.io/serviceaccount/uid",
    "/kubernetes.io/pod/name",
    "/kubernetes.io/pod/uid",
    "/kubernetes.io/node/name",
    "/kubernetes.io/node/uid",
];
const OTHERS: [&str; 9] = [
    "/aud",
    "/exp",
    "/iat",
    "/nbf",
    "/kubernetes.io",
    "/kubernetes.io/serviceaccount",
    "/kubernetes.io/pod",
    "/kubernetes.io/node",
    "/kubernetes.io/warnafter",
];
pub const FOR_PEOPLE: &str = "Vault's role has the type oidc, to which no pod can log in";

/// The token's claim that a role names. Vault takes a name that starts with `/` for a JSON pointer.
fn find_claim(name: &str) -> Option<&'static str> {
    let is_it = |claim: &&str| *claim == name || (!name.contains('/') && claim[1..] == *name);
    TEXTS.into_iter().chain(OTHERS).find(is_it)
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
        let bound = self.bound_claims().find(|name| find_claim(name) == Some(claim));
        let pins = bound.into_iter().flat_map(|name| strings(&self.0["bound_claims"][name]));
        pins.filter(|pin| !pin.is_empty()).collect()
    }

    fn accepts(self, claim: &str, value: &str) -> bool {
        let pins = self.pins(claim);
        pins.is_empty()
            || pins.iter().any(|pin| *pin == value || (self.is_glob() && WildMatch::new(pin).matches(value)))
    }

    fn is_glob(self) -> bool {
        self.0["bound_claims_type"] == "glob"
    }

    fn bound_claims(self) -> impl Iterator<Item = &'a str> {
        self.0["bound_claims"].as_object().into_iter().flatten().map(|(claim, _)| &**claim)
    }

    /// Why no pod of the cluster can log in, whatever subject and audience are added.
    fn closed(self, issuer: Option<&str>) -> Option<String> {
        if self.0["role_type"] == "oidc" {
            return Some(format!("{FOR_PEOPLE}. Name a role of the type jwt"));
        }
        let named = |key| Some((key, self.0[key].as_str().filter(|claim| !claim.is_empty())?));
        let needed = self.bound_claims().map(|name| ("bound_claims", name)).chain(named("groups_claim"));
        let mut needed = needed.chain(named("user_claim"));
        if let Some((key, name)) = needed.find(|(_, name)| find_claim(name).is_none()) {
            return Some(format!(
                "the role's {key} names the claim {name:?}, which no token of Kubernetes has"
            ));
        }
        match named("user_claim") {
            Some((_, name)) if name.starts_with('/') && self.0["user_claim_json_pointer"] != true => {
                Some(format!("the role's user_claim is {name:?}, which needs user_claim_json_pointer"))
            }
            Some((_, name)) if find_claim(name).is_some_and(|claim| OTHERS.contains(&claim)) => {
                Some(format!("the role's user_claim is {name:?}, which does not hold a text"))
            }
            _ => issuer
                .filter(|issuer| !self.accepts("/iss", issuer))
                .map(|issuer| difference("the issuer", &self.pins("/iss").join(", "), issuer)),
        }
    }

    /// About a bound claim whose value podvisa does not know.
    fn doubt(self) -> Option<String> {
        let is_known = |claim| ["/iss", "/aud", "/sub"].contains(&claim) || NAME_CLAIMS.contains(&claim);
        let takes_any = |claim| self.is_glob() && self.pins(claim).contains(&"*");
        let other = self
            .bound_claims()
            .find(|name| find_claim(name).is_some_and(|claim| !is_known(claim) && !takes_any(claim)))?;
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
            self.pins("/sub").into_iter().map(read).collect(),
            by_names.collect(),
        ];
        let stranger = Caller::new("", "", None, None).stranger();
        let width = |all: &Vec<Subjects>| {
            (all.iter().any(|it| it.include(stranger)), all.iter().any(Subjects::is_pattern))
        };
        ways.into_iter().filter(|way| !way.is_empty()).min_by_key(width).unwrap_or_default()
    }

    /// With no audience, the pod projects whichever one the role wants.
    fn evaluate(self, caller: Caller<'_>, audience: Option<&str>) -> Verdict {
        let (audiences, subject) = (strings(&self.0["bound_audiences"]), caller.subject());
        if let Some(why) = self.closed(caller.token_issuer.or(caller.issuer)) {
            return Verdict::Denies(why);
        }
        if let Some(audience) = audience.filter(|audience| !self.accepts("/aud", audience)) {
            return Verdict::Denies(difference("the claim aud", &self.pins("/aud").join(", "), audience));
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
            ("the subject", "/sub", &*subject),
            ("the namespace", NAME_CLAIMS[0], caller.namespace),
            ("the ServiceAccount", NAME_CLAIMS[1], caller.name),
        ];
        for (title, claim, ours) in known {
            if !self.accepts(claim, ours) {
                let pins = self.pins(claim);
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
            Verdict::Admits => {
                let networks = strings(&self.0["token_bound_cidrs"]).join(", ");
                let advice = format!(
                    "it takes logins only from {}, which doctor cannot check",
                    networks.escape_debug()
                );
                Verdict::admitting(&self.subjects(), (!networks.is_empty()).then_some(&advice))
            }
            other => other,
        }
    }

    pub fn read(self, issuer: Option<&str>) -> Reading<'a> {
        let judge = Box::new(move |caller: Caller<'_>| self.evaluate(caller, None));
        let subjects = if self.0["role_type"] == "oidc" { Vec::new() } else { self.subjects() };
        let is_closed = self.closed(issuer).is_some() || strings(&self.0["bound_audiences"]).is_empty();
        // The claim may narrow a pattern to a single pod.
        let has_pattern = subjects.iter().any(Subjects::is_pattern);
        let doubt = self.doubt().filter(|_| has_pattern && !is_closed);
        Reading {
            clauses: vec![Clause { subjects, judge }],
            is_narrowed: is_closed || doubt.is_some(),
            not_judged: Vec::from_iter(doubt),
            ..Reading::default()
        }
    }
}
