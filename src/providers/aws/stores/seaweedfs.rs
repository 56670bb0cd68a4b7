//! SeaweedFS. Its providers, roles and policies stand in one file.

mod policy;
mod revoke;

use policy::File;
use serde_json::{Value, json};

use super::{Store, StoreRole, grant};
use crate::{
    decision::config_map::sha256,
    k8s::issuer::{self, KEYS_PATH},
    providers::aws::{arn::RoleArn, endpoint::Kind, inject::identity::AwsIdentity},
    signin::{
        UNPUBLISHED_KEYS,
        exchange::{Cause, Known},
    },
    trust::{
        Caller, NoIssuer, Step, Verdict, command,
        revoke::NOBODY,
        rule::{Member, Warnings},
    },
};

const EXPECTED: &str = "expected client ID ";
const FILE: &str = r#""${IAM_CONFIG:-iam.json}""#;
/// For jq. It adds what is missing, and lifts what `podvisa revoke` denied the subject. All who share a role share its grant,
/// so it stops where the role has another than the one that was asked for, and where strangers could take a role.
const MERGE: &str = r#".[0] // {}
  | def ours: .providers[]? | select(.config.issuer == $provider.config.issuer);
  if [ours] == [] then .providers += [$provider] else . end
  | first(ours) as {name: $name, config: {clientId: $audience}}
  | if ($audience // $provider.config.clientId) == $provider.config.clientId then .
    else error("SeaweedFS takes only the audience \($audience) from this cluster, and the ServiceAccount has another audience") end
  | def is_open(principal; $claim): any(.trustPolicy.Statement[]?;
      .Effect == "Allow" and (.Action | tostring | test("WebIdentity|[*]"))
      and any(.Principal // "*" | .. | strings; principal) and (.Condition | tostring | contains($claim) | not));
  first((.roles[]? | if is_open(contains("*"); "oidc:iss")
      then error("the role \(.roleName) trusts any provider, so the pods of this cluster could take it. Name its provider in Federated first")
    elif .roleName == $role.roleName and is_open(. == $name; "oidc:sub")
      then error("the role \(.roleName) does not pin oidc:sub, so every ServiceAccount can take it. Add that condition first")
    else empty end), .)
  | (.policies[]? | select(.name == $denied).document.Statement[0].Condition.StringLike["jwt:sub"])
    |= (. - [$role.trustPolicy.Statement[0].Condition.StringEquals["oidc:sub"]] | if . == [] then [$nobody] else . end)
  | first((.roles[]? | select(.roleName == $role.roleName) | (.attachedPolicies // []) - [$denied]), null) as $attached
  | [.policies[]? | select(.name == $role.attachedPolicies[0]).document.Statement] as $granted
  | if $attached == null and $granted == [] then
      .policies += [{name: $role.attachedPolicies[0], document: {Version: "2012-10-17", Statement: $grant}}]
    elif $granted == [$grant] and ($attached // $role.attachedPolicies) == $role.attachedPolicies then .
    elif $granted == [] and $narrower == "" then .
    else error("the role \($role.roleName) grants other access than you asked for. Give the ServiceAccount another role, or first delete this one and its policy from the file") end
  | if $attached == null then .roles += [$role | .trustPolicy.Statement = []] else . end
  | (.roles[] | select(.roleName == $role.roleName).trustPolicy.Statement)
    |= (. + [$role.trustPolicy.Statement[0] | .Principal.Federated = $name] | unique)"#;

/// For jq.
const POLICIES_OF_ROLE: &str = "(.roles[] | select(.roleName == $name).attachedPolicies[]) as $each | .policies[] | select(.name == $each)";

pub const STORE: Store = Store {
    kind: Kind::Seaweedfs,
    fields: |(aws, role), caller| {
        entries(aws, role, caller).map(|(provider, role)| json!({"provider": provider, "role": role}))
    },
    steps,
    recognizes,
    read: |document, issuer| File { document, issuer }.read(),
    judge,
    revoke: revoke::from_all_roles,
    permissions: |role| format!("{} {FILE}", command(["jq", "--arg", "name", role.name(), POLICIES_OF_ROLE])),
    refusals: REFUSALS,
    right_audience: |_, refusal| refusal.description.split_once(EXPECTED)?.1.split(' ').next(),
};

fn policy_name(role: &RoleArn) -> String {
    format!("podvisa-{}", role.name())
}

/// The provider and the role, as they stand in the file.
fn entries(aws: &AwsIdentity, role: &RoleArn, caller: Caller<'_>) -> Result<(Value, Value), NoIssuer> {
    let issuer = caller.issuer()?;
    let name = format!("kubernetes-{:.8}", sha256(issuer));
    // It does no discovery, and `oidc:aud` never matches, so the client ID pins the audience.
    let config =
        json!({"issuer": issuer, "clientId": aws.audience, "jwksUri": issuer::url(issuer, KEYS_PATH)});
    let provider = json!({"name": name, "type": "oidc", "config": config});
    let role = json!({
        "roleName": role.name(),
        "roleArn": role,
        "attachedPolicies": [policy_name(role)],
        "trustPolicy": {"Version": "2012-10-17", "Statement": [{
            "Effect": "Allow",
            "Principal": {"Federated": name},
            "Action": ["sts:AssumeRoleWithWebIdentity"],
            "Condition": {"StringEquals": {"oidc:sub": caller.subject()}},
        }]},
    });
    Ok((provider, role))
}

fn steps((aws, role): StoreRole<'_>, member: &Member<'_>, _: &mut Warnings) -> Result<Vec<Step>, NoIssuer> {
    let granted =
        format!("[.policies[]? | select(.name == {})][0].document.Statement", json!(policy_name(role)));
    let denied = format!("{}{}", revoke::DENIED, role.name());
    let (provider, role) = entries(aws, role, member.caller)?;
    let (provider, role) = (provider.to_string(), role.to_string());
    let merge = format!(
        "{} &&\n  merged=$(jq -s {} {} {} {FILE}) &&\n  \
             printf '%s\\n' \"$merged\" > {FILE} &&\n  {} {FILE}",
        grant::set_grant(member, &["s3:UploadPart"]),
        grant::arguments(member),
        command(["--arg", "denied", &denied, "--arg", "nobody", NOBODY]),
        command(["--argjson", "provider", &provider, "--argjson", "role", &role, MERGE]),
        grant::say(member.caller, &granted),
    );
    let what =
        "Set IAM_CONFIG to the file of -s3.iam.config. Add the ServiceAccount to it, then restart SeaweedFS";
    Ok(vec![Step::new(format!("{}. {what}", grant::how_to_choose(member)), merge)])
}

fn recognizes(document: &Value) -> bool {
    document["roles"].is_array() || document["providers"].is_array()
}

fn judge((aws, role): StoreRole<'_>, document: &Value, caller: Caller<'_>) -> Result<Verdict, NoIssuer> {
    Ok(match recognizes(document) {
        true => File { document, issuer: caller.issuer()? }.judge(role.name(), &aws.audience, caller),
        false => {
            Verdict::OtherTarget("the role is in SeaweedFS, and the document is not its whole file".into())
        }
    })
}

const OTHER_AUDIENCE: &str = "SeaweedFS takes another audience from this cluster than the token's";
const REFUSALS: &[Known] = &[
    ("", EXPECTED, Cause::Audience, OTHER_AUDIENCE),
    // From version 4.24, which does not say which audience it takes. The rule's command then does.
    ("", "matches none of the configured client IDs", Cause::Audience, OTHER_AUDIENCE),
    (
        "",
        "trust policy denies",
        Cause::Rule,
        "the role's trust policy in SeaweedFS names another subject or provider",
    ),
    (
        "",
        "no identity provider registered",
        Cause::Rule,
        "SeaweedFS has no provider for the cluster's issuer",
    ),
    ("", "role not found", Cause::Rule, "SeaweedFS has no such role"),
    ("", "not found in JWKS", Cause::Keys, UNPUBLISHED_KEYS),
    ("", "verification error", Cause::Keys, UNPUBLISHED_KEYS),
];
