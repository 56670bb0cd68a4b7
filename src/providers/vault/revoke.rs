//! The commands that take ServiceAccounts out of all roles of an auth method, and revoke their tokens.

use serde_json::json;

use super::{Role, policy::NAME_CLAIMS, trust::is_our_method};
use crate::trust::{
    Step, command,
    revoke::{Revocation, Revoked, change, for_each, if_found},
};

const MISSING: &str = "No value found at";
/// For jq, where `$claims` are [`NAME_CLAIMS`]. Vault resets the two types unless they are sent.
const EDIT: &str = r#"def edit($claim; $who): if .bound_claims[$claim] then .bound_claims[$claim] |= without($who) else . end;
  .data | {role_type, bound_claims_type, bound_subject, bound_claims: (.bound_claims // {})} | . as $before
  | (if .bound_subject | is($who) then .bound_subject = $nobody else . end) | edit("sub"; $who)
  | if $name == "*" then edit($claims[0]; $namespace)
    elif ([.bound_claims[$claims[0]]] | flatten) == [$namespace] then edit($claims[1]; $name)
    elif ([.bound_claims[$claims[1]]] | flatten) == [$name] then edit($claims[0]; $namespace) else . end
  | if . == $before then null else . end"#;
const WARN: &str = r#".data | select(.user_claim != "sub" or (.token_type | contains("batch")))
  | "warning: the tokens of the role \($role) cannot be found. They last until they expire or reach their token_max_ttl""#;
const CHECK: &str = r#"def open($claim; $who): [.bound_claims[$claim] // empty] | flatten | . == [] or any(reaches($who));
  .data | select(.role_type == "jwt" and (.bound_subject | . == "" or is($who))
    and open("sub"; $who) and open($claims[0]; $namespace) and open($claims[1]; $name))
  | error("the role \($role) may still admit \($who), by a pattern that others share. Narrow it by hand, and run this again")"#;
/// For jq. A token's name ends with the value of its role's `user_claim`.
const IS_OUR_TOKEN: &str = r#".data | (.path | endswith($login)) and any(.display_name | match("system:serviceaccount:.*").string; is($who))"#;

impl Role {
    /// Runs `body` with each role of the method in `$found`, and its name in `$role`.
    fn for_each_role(&self, body: &str) -> String {
        let roles = format!("auth/{}/role", self.path);
        let one =
            format!("found=$({}/\"$role\") &&\n  {body}", self.vault("read", &["-format=json", &roles]));
        let all = format!(
            "roles=$(printf %s \"$found\" | jq -r '.data.keys[]') &&\n  {}",
            for_each("role", "roles", &one)
        );
        if_found(&self.vault("read", &["-format=json", &roles, "list=true"]), &all, MISSING, ":")
    }

    /// Vault has no list of a subject's tokens, so this looks at each. One may expire meanwhile.
    fn revoke_tokens(&self, revoked: Revoked<'_>) -> String {
        let is_ours =
            revoked.jq("-c", &[("login", json!(format!("auth/{}/login", self.path)))], IS_OUR_TOKEN);
        let revoke = format!(
            "ours=$({is_ours}) &&\n  if [ \"$ours\" = true ]; then {} \"$accessor\"; fi",
            self.vault("token revoke", &["-accessor"])
        );
        let look_up = format!("{} \"$accessor\"", self.vault("token lookup", &["-format=json", "-accessor"]));
        format!(
            "found=$({}) && accessors=$(printf %s \"$found\" | jq -r '.[]') &&\n  {}",
            self.vault("list", &["-format=json", "auth/token/accessors"]),
            for_each("accessor", "accessors", &if_found(&look_up, &revoke, "invalid accessor", ":")),
        )
    }

    /// It is for the whole auth method, whatever this role's name is.
    pub fn revoke(&self, revoked: Revoked<'_>) -> Revocation {
        let (method, place) = (format!("auth/{}", self.path), self.place());
        let check_method = if_found(
            &self.vault("read", &["-format=json", &format!("{method}/config")]),
            &is_our_method(revoked.issuer),
            MISSING,
            &command(["echo", "not found:", &method]),
        );
        let values = [
            ("claims", json!(NAME_CLAIMS)),
            ("namespace", json!(revoked.namespace)),
            ("name", json!(revoked.name.unwrap_or("*"))),
        ];
        let on_role = |program| revoked.jq(r#"-c --arg role "$role""#, &values, program);
        let write = format!(
            "printf %s \"$changed\" | {}/\"$role\" - >/dev/null &&\n    printf %s \"$found\" | jq -r --arg role \"$role\" {} >&2",
            self.vault("write", &[&format!("{method}/role")]),
            command([WARN]),
        );
        let edit = change(r#""the role $role""#, &on_role(EDIT), &write);
        Revocation {
            steps: vec![
                Step::new("Check that the auth method is this cluster's", check_method),
                Step::new("Take it out of each role", self.for_each_role(&edit)),
                Step::new(
                    "Revoke its tokens, with their children and leases. This looks up every token, and needs sudo on auth/token/accessors",
                    self.revoke_tokens(revoked),
                ),
            ],
            check: Some(Step::new(format!("Check that no role of {method} at {place} has a pattern for it"), self.for_each_role(&on_role(CHECK)))),
            notes: vec![
                "Batch tokens, and those of a role whose user_claim is not sub, last up to the role's token_max_ttl. \
                 What it has read stays valid until you replace it."
                    .into(),
            ],
            drastic: vec![Step::new(
                "It revokes the tokens of all who logged in by this method",
                self.vault("lease revoke", &["-sync", "-prefix", &format!("{method}/login")]),
            )],
            target: format!("{method} at {place}"),
        }
    }
}
