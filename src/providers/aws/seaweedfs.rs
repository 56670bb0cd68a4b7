//! SeaweedFS. Its providers, roles and policies stand in one file.

use serde_json::json;

use super::{arn::RoleArn, identity::AwsIdentity, store};
use crate::{
    decision::config_map::sha256,
    exchange::Refusal,
    issuer::{self, KEYS_PATH},
    providers::principal::{Meaning, UNPUBLISHED_KEYS},
    trust::{Caller, NoIssuer, Rule, annotate, command},
};

const FILE: &str = r#""${IAM_CONFIG:-iam.json}""#;
/// For jq. It adds what is missing, and changes nothing that is there. All who share a role share its grant,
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
  | first((.roles[]? | select(.roleName == $role.roleName) | .attachedPolicies // []), null) as $attached
  | [.policies[]? | select(.name == $role.attachedPolicies[0]).document.Statement] as $granted
  | if $attached == null and $granted == [] then
      .policies += [{name: $role.attachedPolicies[0], document: {Version: "2012-10-17", Statement: $grant}}]
    elif $granted == [$grant] and ($attached // $role.attachedPolicies) == $role.attachedPolicies then .
    elif $granted == [] and $narrower == "" then .
    else error("the role \($role.roleName) grants other access than you asked for. Give the ServiceAccount another role, or first delete this one and its policy from the file") end
  | if $attached == null then .roles += [$role | .trustPolicy.Statement = []] else . end
  | (.roles[] | select(.roleName == $role.roleName).trustPolicy.Statement)
    |= (. + [$role.trustPolicy.Statement[0] | .Principal.Federated = $name] | unique)"#;

pub fn rule(aws: &AwsIdentity, role: &RoleArn, caller: Caller<'_>) -> Result<Rule, NoIssuer> {
    let issuer = caller.issuer()?;
    let name = format!("kubernetes-{:.8}", sha256(issuer));
    // It does no discovery, and `oidc:aud` never matches, so the client ID pins the audience.
    let config =
        json!({"issuer": issuer, "clientId": aws.audience, "jwksUri": issuer::url(issuer, KEYS_PATH)});
    let provider = json!({"name": name, "type": "oidc", "config": config});
    let role = json!({
        "roleName": role.name(),
        "roleArn": role,
        "attachedPolicies": [format!("podvisa-{}", role.name())],
        "trustPolicy": {"Version": "2012-10-17", "Statement": [{
            "Effect": "Allow",
            "Principal": {"Federated": name},
            "Action": ["sts:AssumeRoleWithWebIdentity"],
            "Condition": {"StringEquals": {"oidc:sub": caller.subject()}},
        }]},
    });
    let granted =
        format!("[.policies[]? | select(.name == {})][0].document.Statement", role["attachedPolicies"][0]);
    let merge = format!(
        "{} &&\n  merged=$(jq -s {} {} {FILE}) &&\n  \
         printf '%s\\n' \"$merged\" > {FILE} &&\n  {} {FILE}",
        store::set_grant(&["s3:UploadPart"]),
        store::GRANT,
        command([
            "--argjson",
            "provider",
            &provider.to_string(),
            "--argjson",
            "role",
            &role.to_string(),
            MERGE
        ]),
        store::say(caller, &granted),
    );
    let what = format!(
        "{}. Set IAM_CONFIG to the file of -s3.iam.config. Add the ServiceAccount to it, then restart SeaweedFS",
        store::HOW_TO_CHOOSE
    );
    Ok(Rule { fields: json!({"provider": provider, "role": role}), commands: vec![(what, merge)] })
}

pub fn permissions(role: &RoleArn) -> String {
    let program = "(.roles[] | select(.roleName == $name).attachedPolicies[]) as $each | .policies[] | select(.name == $each)";
    format!("{} {FILE}", command(["jq", "--arg", "name", role.name(), program]))
}

const EXPECTED: &str = "expected client ID ";
const OTHER_AUDIENCE: &str = "SeaweedFS takes another audience from this cluster than the token's";

/// Its codes are too coarse, so this goes by its words.
pub fn meaning(refusal: &Refusal) -> Option<&'static str> {
    refusal.by_words(&[
        (EXPECTED, OTHER_AUDIENCE),
        // From version 4.24, which does not say which audience it takes. The rule's command then does.
        ("matches none of the configured client IDs", OTHER_AUDIENCE),
        ("trust policy denies", "the role's trust policy in SeaweedFS names another subject or provider"),
        ("no identity provider registered", "SeaweedFS has no provider for the cluster's issuer"),
        ("role not found", "SeaweedFS has no such role"),
        ("not found in JWKS", UNPUBLISHED_KEYS),
        ("verification error", UNPUBLISHED_KEYS),
    ])
}

pub fn explain(aws: &AwsIdentity, refusal: &Refusal, caller: Caller<'_>) -> Option<Meaning> {
    let text = meaning(refusal)?;
    let right = refusal.description.split_once(EXPECTED).and_then(|(_, rest)| rest.split(' ').next());
    let own = right
        .map(|audience| Meaning { text, command: Some(annotate(caller, &aws.keys.audience.name, audience)) });
    Some(own.unwrap_or_else(|| Meaning::of_service(text, caller)))
}
