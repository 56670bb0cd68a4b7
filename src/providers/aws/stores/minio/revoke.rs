//! The commands that take ServiceAccounts out of MinIO's policies.

use serde_json::json;

use super::{
    policy::SUBJECT,
    rule::{PROVIDERS, READ_POLICY},
};
use crate::{
    providers::aws::trust::revoke::{OR_DENY, STATEMENTS},
    trust::{
        Step, command,
        revoke::{Revocation, Revoked, change, for_each},
        shell::required,
    },
};

/// For jq. A pod can get a token for any audience, so the policies of all roles count.
const NAMES: &str = r#"[.[].role_policy | splits(" *, *")] - [""] | unique
  | if . == [] then error("this MinIO has no role for any cluster") else join(" ") end"#;
/// For jq. A statement that other clusters share would lose their ServiceAccounts of the same name.
const EDIT: &str = r#". as $before
  | .Statement |= revoke($key; any(pinned("jwt:iss")[]; . - $issuers == []); all(pinned("jwt:iss")[]; any(reaches($issuers[]))); $denials)
  | if .Statement == $before.Statement then null else . end"#;

const LASTS: &str = "It can still sign in, and its sessions can do nothing from now on. \
    They last up to a year, and work again if the same name is granted anything.";

pub fn from_all_roles(revoked: Revoked<'_>, suffix: &str) -> Revocation {
    let variable = format!("ALIAS{suffix}");
    let alias = required(&variable, "the alias of MinIO in mc");
    let issuers = Vec::from_iter([revoked.issuer].into_iter().chain(revoked.token_issuer));
    let ours = json!({"StringEquals": {"jwt:iss": issuers}, "StringLike": {SUBJECT: [revoked.subject()]}});
    let denials = json!([
        {"Effect": "Deny", "Action": ["s3:*"], "Resource": ["arn:aws:s3:::*"], "Condition": ours},
        {"Effect": "Deny", "Action": ["admin:*"], "Condition": ours},
    ]);
    let values = [("key", json!(SUBJECT)), ("issuers", json!(issuers)), ("denials", denials)];
    let edit = revoked.jq("-c", &values, &format!("{STATEMENTS}\n  {READ_POLICY}\n  | {EDIT}"));
    let one = change(
        r#""the policy $name""#,
        &format!("found=$(mc admin policy info {alias} \"$name\" --json) &&\n  {edit}"),
        &format!("printf %s \"$changed\" | mc admin policy create {alias} \"$name\" /dev/stdin >/dev/null"),
    );
    let script = format!(
        "names=$(mc admin config get {alias} identity_openid --json |\n  jq -r {}) && [ -n \"$names\" ] &&\n  {}",
        command([&*format!("{PROVIDERS}\n  | {NAMES}")]),
        for_each("name", "names", &one),
    );
    let step =
        Step::new(format!("Set {variable}. Take it out of the policy of each role. {OR_DENY}"), script);
    Revocation::new("MinIO", vec![step], LASTS)
}
