//! MinIO. It has one role for each audience, lets any token with that audience sign in, and tells
//! ServiceAccounts apart only in the role's policy.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::{
    arn::RoleArn,
    identity::AwsIdentity,
    sts::{Session, Sts},
};
use crate::{
    decision::config_map::sha256,
    exchange::{Error, Refusal, send},
    issuer::{self, DISCOVERY_PATH},
    providers::principal::{Meaning, SignedIn, UNPUBLISHED_KEYS},
    trust::{Caller, NoIssuer, Rule, Verdict, annotate, command, difference, one_or_many, strings},
};

const ALIAS: &str = r#""${ALIAS:?set it to the alias of MinIO in mc}""#;
const BUCKET: &str = r#""${BUCKET:?set it to the name of the bucket}""#;
/// For jq. Any failure but a missing policy stops it, so that no policy is replaced by a shorter one.
const ADD_STATEMENT: &str = r#"if .status == "success" then .policyInfo.Policy
  elif .error.cause.error.Code == "XMinioAdminNoSuchPolicy" then {Version: "2012-10-17"} else error end
  | .Statement += [$new | .Resource |= map(sub("BUCKET"; $bucket))]"#;

fn role_id(audience: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, audience.as_bytes()))
}

/// The role that MinIO has for an audience, in the same region as `role`.
pub fn role_for(role: &RoleArn, audience: &str) -> String {
    format!("{}{}", role.strip_suffix(role.name()).unwrap_or_default(), role_id(audience))
}

pub fn rule(aws: &AwsIdentity, role: &RoleArn, caller: Caller<'_>) -> Result<Rule, NoIssuer> {
    let (issuer, id) = (caller.issuer()?, role_id(&aws.audience));
    let name = format!("podvisa-{:.8}", sha256(&aws.audience));
    let policy = format!(r#""${{POLICY:-{name}}}""#);
    let statement = json!({
        "Effect": "Allow",
        "Action": ["s3:*"],
        "Resource": ["arn:aws:s3:::BUCKET", "arn:aws:s3:::BUCKET/*"],
        "Condition": {"StringEquals": {"jwt:sub": caller.subject()}},
    });
    let allow = format!(
        "mc admin policy info {ALIAS} {policy} --json |\n  jq --arg bucket {BUCKET} {} |\n  mc admin policy create {ALIAS} {policy} /dev/stdin",
        command(["--argjson", "new", &statement.to_string(), ADD_STATEMENT]),
    );
    let settings = [
        format!("config_url={}", issuer::url(issuer, DISCOVERY_PATH)),
        format!("client_id={}", aws.audience),
        // MinIO demands one, and uses it only for its console.
        "client_secret=unused".into(),
    ];
    let exists = format!("mc idp openid list {ALIAS} --json | grep -q role/{id}");
    let register = format!(
        "{exists} || {{\n  mc idp openid add {ALIAS} {name} {} role_policy={policy} &&\n  \
         mc admin service restart {ALIAS} --json &&\n  \
         for try in $(seq 30); do sleep 2; {exists} && break; done\n}}",
        command(settings.iter().map(String::as_str)),
    );
    let mut commands = vec![
        (
            "Set ALIAS and BUCKET, and POLICY if the role has one already. Then add the ServiceAccount to it"
                .into(),
            allow,
        ),
        ("Trust the cluster, unless the role exists. This restarts MinIO, and waits for it".into(), register),
    ];
    let right = format!("{}/{id}", role.rsplit_once('/').map_or("", |(start, _)| start));
    if role.name() != id {
        let what = "MinIO names the role after the audience, so ask for that one".into();
        commands.push((what, annotate(caller, &aws.keys.role.name, &right)));
    }
    let fields = json!({
        "role": right,
        "audience": aws.audience,
        "note": "MinIO lets any ServiceAccount with this audience sign in. Every statement of the role's policy must pin jwt:sub",
        "policy": {"Version": "2012-10-17", "Statement": [statement]},
    });
    Ok(Rule { fields, commands })
}

/// Judges the role's policy.
pub fn judge(document: &Value, subject: &str) -> Verdict {
    let (statements, subject) = (one_or_many(&document["Statement"]), subject.to_owned());
    let allowing = || statements.iter().filter(|statement| statement["Effect"] == "Allow");
    let pins = |statement: &'_ Value, operator: &str| -> Vec<String> {
        strings(&statement["Condition"][operator]["jwt:sub"]).into_iter().map(Into::into).collect()
    };
    let is_ours = |statement: &Value| {
        pins(statement, "StringEquals").contains(&subject)
            || pins(statement, "StringLike").iter().any(|pin| WildMatch::new(pin).matches(&subject))
    };
    let named: Vec<_> =
        allowing().map(|each| [pins(each, "StringEquals"), pins(each, "StringLike")].concat()).collect();
    // Every token of the cluster for this role has the same audience and issuer.
    let is_open = |statement: &Value| {
        let anyone = issuer::subject("any-namespace", "any-name");
        !statement.to_string().replace("jwt:aud", "").replace("jwt:iss", "").contains("jwt:")
            || pins(statement, "StringLike").iter().any(|pin| WildMatch::new(pin).matches(&anyone))
    };
    if allowing().any(is_open) {
        Verdict::TooWide(
            "a statement of MinIO's policy does not pin jwt:sub, so any ServiceAccount can use it".into(),
        )
    } else if allowing().any(is_ours) {
        Verdict::Admits
    } else if named.iter().any(Vec::is_empty) {
        Verdict::CannotTell("cannot judge how MinIO's policy uses the token's claims".into())
    } else {
        let why = "MinIO lets the ServiceAccount sign in, and its policy allows it nothing: the subject";
        Verdict::Differs(difference(why, &named.concat().join(", "), &subject))
    }
}

/// Judges the policy of a session, which may always ask MinIO for it.
pub async fn ask(sts: &Sts, url: &str, session: &Session, subject: &str) -> Result<Verdict, Error> {
    let url = issuer::url(url, "/minio/admin/v3/accountinfo");
    let request = sts.signed(&session.credentials, "s3", http::Method::GET, &url, String::new())?;
    let account: Value = match send("MinIO", request, &session.credentials.session_token).await {
        Ok(body) => serde_json::from_str(&body).unwrap_or_default(),
        Err(error) if error.is_transient() => return Err(error),
        Err(_) => Value::Null,
    };
    let unknown = "MinIO lets any ServiceAccount sign in, and did not show the role's policy";
    Ok(account
        .get("Policy")
        .map_or_else(|| Verdict::CannotTell(unknown.into()), |policy| judge(policy, subject)))
}

pub async fn look_at(
    sts: &Sts,
    aws: &AwsIdentity,
    session: Session,
    caller: Caller<'_>,
) -> Result<SignedIn, Error> {
    let url = aws.endpoint.as_ref().and_then(|endpoint| endpoint.url.as_deref()).unwrap_or_default();
    let verdict = Some(ask(sts, url, &session, &caller.subject()).await?);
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
