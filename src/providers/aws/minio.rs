//! MinIO. It has one role for each audience, lets any token with that audience sign in, and tells
//! ServiceAccounts apart only in the role's policy.

mod rule;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
pub use rule::rule;
use serde_json::Value;
use wildmatch::WildMatch;

use super::{
    arn::RoleArn,
    identity::AwsIdentity,
    sts::{Session, Sts},
};
use crate::{
    exchange::{Error, Refusal, send},
    issuer,
    providers::principal::{Meaning, SignedIn, UNPUBLISHED_KEYS},
    trust::{Caller, Verdict, annotate, difference, one_or_many, strings},
};

const ALIAS: &str = r#""${ALIAS:?set it to the alias of MinIO in mc}""#;

fn role_id(audience: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, audience.as_bytes()))
}

/// The role that MinIO has for an audience, in the same region as `role`.
pub fn role_for(role: &RoleArn, audience: &str) -> String {
    format!("{}{}", role.strip_suffix(role.name()).unwrap_or_default(), role_id(audience))
}

/// How a statement treats one claim of a token.
struct Pins<'a> {
    exact: Vec<&'a str>,
    patterns: Vec<&'a str>,
}

impl<'a> Pins<'a> {
    fn of(statement: &'a Value, claim: &str) -> Self {
        let values = |operator: &str| strings(&statement["Condition"][operator][claim]);
        Self { exact: values("StringEquals"), patterns: values("StringLike") }
    }

    fn all(&self) -> Vec<&'a str> {
        [&self.exact[..], &self.patterns].concat()
    }

    fn admit(&self, value: &str) -> bool {
        self.exact.contains(&value) || self.patterns.iter().any(|pin| WildMatch::new(pin).matches(value))
    }
}

/// Judges the role's policy.
pub fn judge(document: &Value, subject: &str, issuer: &str) -> Verdict {
    let allowing = || one_or_many(&document["Statement"]).iter().filter(|each| each["Effect"] == "Allow");
    let (subjects, issuers) = (|each| Pins::of(each, "jwt:sub"), |each| Pins::of(each, "jwt:iss"));
    // Every token of the cluster for this role has the same audience and issuer.
    let admits_any_subject = |statement| {
        !Value::to_string(statement).replace("jwt:aud", "").replace("jwt:iss", "").contains("jwt:")
            || subjects(statement).admit(&issuer::subject("any-namespace", "any-name"))
    };
    let admits_any_issuer =
        |statement| issuers(statement).all().is_empty() || issuers(statement).admit("https://any.invalid");
    let naming: Vec<_> = allowing().filter(|statement| subjects(statement).admit(subject)).collect();
    let allows_nothing = |claim: &str, theirs: Vec<&str>, ours| {
        let why =
            format!("MinIO lets the ServiceAccount sign in, and its policy allows it nothing: the {claim}");
        Verdict::Differs(difference(&why, &theirs.join(", "), ours))
    };
    if allowing().any(admits_any_subject) {
        Verdict::TooWide(
            "a statement of MinIO's policy does not pin jwt:sub, so any ServiceAccount can use it".into(),
        )
    } else if naming.is_empty() && allowing().any(|statement| subjects(statement).all().is_empty()) {
        Verdict::CannotTell("cannot judge how MinIO's policy uses the token's claims".into())
    } else if naming.is_empty() {
        allows_nothing(
            "subject",
            allowing().flat_map(|statement| subjects(statement).all()).collect(),
            subject,
        )
    } else if !naming.iter().any(|statement| admits_any_issuer(statement) || issuers(statement).admit(issuer))
    {
        allows_nothing(
            "issuer",
            naming.iter().flat_map(|statement| issuers(statement).all()).collect(),
            issuer,
        )
    } else if allowing().any(admits_any_issuer) {
        Verdict::TooWide(
            "a statement of MinIO's policy does not pin jwt:iss, so a ServiceAccount of the same name in any other cluster \
             that MinIO trusts can use it. If podvisa 0.2.0 set it up, anyone can: see CHANGELOG.md"
                .into(),
        )
    } else {
        Verdict::Admits
    }
}

/// Judges the policy of a session, which may always ask MinIO for it.
pub async fn ask(sts: &Sts, url: &str, session: &Session) -> Result<Verdict, Error> {
    let url = issuer::url(url, "/minio/admin/v3/accountinfo");
    let request = sts.signed(&session.credentials, "s3", http::Method::GET, &url, String::new())?;
    let account: Value = match send("MinIO", request, &session.credentials.session_token).await {
        Ok(body) => serde_json::from_str(&body).unwrap_or_default(),
        Err(error) if error.is_transient() => return Err(error),
        Err(_) => Value::Null,
    };
    // The session's token repeats the claims of the pod's.
    let claims = issuer::claims(&session.credentials.session_token).unwrap_or_default();
    let [subject, issuer] = ["sub", "iss"].map(|claim| claims[claim].as_str().unwrap_or_default());
    let unknown = "MinIO lets any ServiceAccount sign in, and did not show the role's policy";
    Ok(account
        .get("Policy")
        .map_or_else(|| Verdict::CannotTell(unknown.into()), |policy| judge(policy, subject, issuer)))
}

pub async fn look_at(sts: &Sts, aws: &AwsIdentity, session: Session) -> Result<SignedIn, Error> {
    let url = aws.endpoint.as_ref().and_then(|endpoint| endpoint.url.as_deref()).unwrap_or_default();
    let verdict = Some(ask(sts, url, &session).await?);
    Ok(SignedIn { who: session.arn, permissions: format!("mc admin policy list {ALIAS}"), verdict })
}

const OTHER_AUDIENCE: &str = "MinIO has this role for another audience than the token's";

/// MinIO gives one code for all of these.
pub fn meaning(refusal: &Refusal) -> Option<&'static str> {
    let causes = [
        ("claim invalid", OTHER_AUDIENCE),
        ("is not defined", "MinIO has no such role"),
        ("No public key found", UNPUBLISHED_KEYS),
        ("verification error", UNPUBLISHED_KEYS),
    ];
    refusal.by_words(&causes)
}

pub fn explain(aws: &AwsIdentity, role: &RoleArn, refusal: &Refusal, caller: Caller<'_>) -> Option<Meaning> {
    let text = meaning(refusal)?;
    let configured = aws.endpoint.as_ref().and_then(|endpoint| endpoint.audience.as_deref());
    let mut known = configured.into_iter().chain([&*aws.settings.audience]);
    let right = known.find(|audience| text == OTHER_AUDIENCE && role_id(audience) == role.name());
    let own = right
        .map(|audience| Meaning { text, command: Some(annotate(caller, &aws.keys.audience.name, audience)) });
    Some(own.unwrap_or_else(|| Meaning::of_service(text, caller)))
}
