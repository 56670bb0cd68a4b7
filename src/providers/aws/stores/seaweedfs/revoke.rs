//! The commands that take ServiceAccounts out of SeaweedFS's file.

use serde_json::json;

use super::policy::{SESSION_SUBJECT, SUBJECT};
use crate::{
    providers::aws::trust::revoke::{OR_DENY, STATEMENTS},
    trust::{
        Step,
        revoke::{Revocation, Revoked, change},
        shell::required,
    },
};

/// Goes before a role's name, for the policy that denies the sessions of those who were taken out of it.
pub const DENIED: &str = "revoked-by-podvisa-";
/// For jq. A session knows no issuer, so it is not denied where the role takes that name from another provider too.
const EDIT: &str = r#". as $before | [.providers[]? | select(.config.issuer == $issuer).name] as $ours
  | def trusted: [.Principal // "*" | .. | strings];
  def is_only_ours: trusted - $ours == [];
  def may_be_ours: $ours != [] and takes_tokens and trusted - $ours - ["*"] != trusted;
  def deny_sessions($at; $subjects): ($denied + .roles[$at].roleName) as $name
    | ([.policies[]? | select(.name == $name).document.Statement[0].Condition.StringLike[$session][]] + $subjects - [$nobody] | unique) as $all
    | .roles[$at].attachedPolicies |= (. // []) - [$name] + [$name]
    | .policies |= [.[]? | select(.name != $name)] + [{name: $name, document: {Version: "2012-10-17",
        Statement: [{Effect: "Deny", Action: ["*"], Resource: ["*"], Condition: {StringLike: {($session): $all}}}]}}];
  reduce range(.roles | length) as $at (.;
    [.roles[$at].trustPolicy.Statement[]? | select(admits($key) and takes_tokens)] as $admitting
    | if any($admitting[]; may_be_ours) | not then . else
      .roles[$at].trustPolicy.Statement |= revoke($key; is_only_ours; may_be_ours; [{Effect: "Deny", Principal: {Federated: $ours[]},
        Action: ["sts:AssumeRoleWithWebIdentity"], Condition: {StringLike: {($key): $who}}}])
      | if all($admitting[]; is_only_ours) or all(.providers[]; .config.issuer == $issuer)
        then deny_sessions($at; [$admitting[] | (pinned($key)[0] // ["*"])[] | select(reaches($who)) | if is($who) then . else $who end])
        else . end end)
  | if . == $before then null else . end"#;

pub fn from_all_roles(revoked: Revoked<'_>, suffix: &str) -> Revocation {
    let variable = format!("IAM_CONFIG{suffix}");
    let file = if suffix.is_empty() {
        super::FILE.into()
    } else {
        required(&variable, "the file of -s3.iam.config")
    };
    let values = [("key", json!(SUBJECT)), ("session", json!(SESSION_SUBJECT)), ("denied", json!(DENIED))];
    let edit = revoked.jq("-r", &values, &format!("{STATEMENTS}\n  {EDIT}"));
    let write = format!("printf '%s\\n' \"$changed\" > {file} && echo 'Restart SeaweedFS now.'");
    let what = format!(
        "Set {variable} to the file of -s3.iam.config. Take it out of each role, and deny its sessions. {OR_DENY}"
    );
    let script = change(&file, &format!("found=$(cat {file}) && {edit}"), &write);
    let note = "Nothing changes until you restart SeaweedFS. Its sessions then end, \
        unless another cluster has the same name on the same role. Those last up to 12 hours.";
    Revocation::new("SeaweedFS", vec![Step::new(what, script)], note)
}
