//! MinIO. It has one role for each audience, lets any token with that audience sign in, and tells
//! ServiceAccounts apart only in the role's policy.

mod policy;
mod revoke;
mod rule;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use serde_json::{Value, json};

use super::{Store, StoreRole, grant};
use crate::{
    decision::config_map::sha256,
    k8s::issuer,
    providers::aws::{
        arn::RoleArn,
        endpoint::Kind,
        inject::identity::AwsIdentity,
        signin::sts::{Session, Sts},
        trust::policy::Policy,
    },
    signin::{
        UNPUBLISHED_KEYS,
        exchange::{Cause, Error, Known, Service},
    },
    trust::{
        Caller, NoIssuer, Step, Verdict, difference,
        rule::{Member, Warnings},
        verdict::{Reading, asks_for},
    },
};

const ALIAS: &str = r#""${ALIAS:?set it to the alias of MinIO in mc}""#;

pub const STORE: Store = Store {
    kind: Kind::Minio,
    fields,
    steps,
    recognizes,
    read,
    judge,
    revoke: revoke::from_all_roles,
    permissions: |_| format!("mc admin policy list {ALIAS}"),
    refusals: REFUSALS,
    right_audience: |(aws, role), _| {
        let audiences = [&**aws.configured_audience(), &aws.settings.audience];
        audiences.into_iter().find(|audience| role_id(audience) == role.name())
    },
};

fn role_id(audience: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, audience.as_bytes()))
}

/// The role that MinIO has for an audience, in the same region as `role`.
pub fn role_for(role: &RoleArn, audience: &str) -> String {
    format!("{}{}", role.strip_suffix(role.name()).unwrap_or_default(), role_id(audience))
}

/// What `podvisa trust` calls the provider for an audience, and its policy.
fn name_for(audience: &str) -> String {
    format!("podvisa-{:.8}", sha256(audience))
}

/// Judges the policy of a session, which may always ask MinIO for it.
pub async fn ask(
    sts: &Sts,
    client: &reqwest::Client,
    url: &str,
    session: &Session,
) -> Result<Verdict, Error> {
    let url = issuer::url(url, "/minio/admin/v3/accountinfo");
    let request = sts.signed(client, &session.credentials, "s3", http::Method::GET, &url, String::new())?;
    let account: Value = match Service::plain("MinIO").json(request, &session.credentials.session_token).await
    {
        Err(error) if error.is_transient() => return Err(error),
        other => other.unwrap_or_default(),
    };
    // The session's token repeats the claims of the pod's.
    let claims = issuer::claims(&session.credentials.session_token).unwrap_or_default();
    let [subject, issuer] = ["sub", "iss"].map(|claim| claims[claim].as_str().unwrap_or_default());
    let unknown = "MinIO lets any ServiceAccount sign in, and did not show the role's policy";
    let policy = Policy::find(&account["Policy"]);
    Ok(policy
        .map_or_else(|| Verdict::NotJudged(unknown.into()), |policy| policy::judge(policy, subject, issuer)))
}

fn fields((aws, role): StoreRole<'_>, caller: Caller<'_>) -> Result<Value, NoIssuer> {
    let ((pins, denials), mut statement) = (rule::pins_and_denials(caller)?, grant::default_statement());
    statement["Condition"] = json!({"StringEquals": pins});
    Ok(json!({
        "role": role_for(role, &aws.audience),
        "audience": aws.audience,
        "note": "MinIO lets any ServiceAccount with this audience sign in, from any cluster that it trusts. \
                 Every statement that allows something must pin jwt:iss and jwt:sub",
        "policy": {"Version": "2012-10-17", "Statement": [statement, denials[0], denials[1]]},
    }))
}

fn steps(
    (aws, role): StoreRole<'_>,
    member: &Member<'_>,
    warnings: &mut Warnings,
) -> Result<Vec<Step>, NoIssuer> {
    let mut issuers = member.caller.issuer.into_iter().chain(member.caller.token_issuer);
    warnings.extend(issuers.find(|issuer| issuer::is_internal(issuer)).map(|issuer| {
        format!("other clusters may have the issuer {issuer} too, and MinIO cannot tell such clusters apart")
    }));
    rule::steps(aws, role, member)
}

fn recognizes(document: &Value) -> bool {
    // A bare policy that names no claim may as well be one of IAM.
    policy::find(document)
        .is_some_and(|(name, it)| name.is_some() || it.document.to_string().contains("jwt:"))
}

fn read<'a>(document: &'a Value, issuer: &'a str) -> Vec<Reading<'a>> {
    let reading = |(name, found): (Option<&'a str>, _)| Reading {
        part: name.map(Into::into),
        is_for: asks_for(move |aws: &AwsIdentity| {
            aws.is_in(Kind::Minio) && policy::may_be_for(name, &aws.audience)
        }),
        ..policy::read(found, issuer)
    };
    policy::find(document).map(reading).into_iter().collect()
}

fn judge((aws, _): StoreRole<'_>, document: &Value, caller: Caller<'_>) -> Result<Verdict, NoIssuer> {
    Ok(match policy::find(document) {
        None => {
            Verdict::OtherTarget("the role is in MinIO, and the document is not a policy of MinIO".into())
        }
        Some((Some(name), _)) if !policy::may_be_for(Some(name), &aws.audience) => {
            Verdict::OtherTarget(difference("the policy", name, &name_for(&aws.audience)))
        }
        Some((_, found)) => policy::judge(found, &caller.subject(), caller.issuer()?),
    })
}

const REFUSALS: &[Known] = &[
    ("", "claim invalid", Cause::Audience, "MinIO has this role for another audience than the token's"),
    (
        "",
        "is not defined",
        Cause::Rule,
        "MinIO has no such role. A provider with a claim_name has none, and AWS's SDKs must send one",
    ),
    ("", "No public key found", Cause::Keys, UNPUBLISHED_KEYS),
    ("", "verification error", Cause::Keys, UNPUBLISHED_KEYS),
];
