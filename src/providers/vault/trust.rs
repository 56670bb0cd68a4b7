//! The commands and the Terraform that make a role admit ServiceAccounts.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Role, policy::NAME_CLAIMS};
use crate::trust::{
    Caller, NoIssuer, Step, command,
    terraform::{Block, Name},
};

const METHOD: &str = "vault_jwt_auth_backend";
/// The life of a new role's tokens, renewals included. Vault's default is 32 days.
const TOKEN_SECONDS: u32 = 3600;
/// For jq. It adds the audience and the subject to a role, and stops where that would admit anyone else too.
/// Vault resets the two types unless they are sent. `$names` has the token's values of [`NAME_CLAIMS`].
const ADMIT: &str = r#".data | ([.bound_subject, .bound_claims.sub] | map([.] | flatten - [null, ""]) - [[]]) as $pins
  | [.bound_claims as $claims | $names | to_entries[] | .bound = ([$claims[.key] // empty] | flatten)] as $named
  | [$named[] | select(.bound != [] and (.value as $ours | any(.bound[]; . == $ours or contains("*")) | not)).key] as $against
  | {role_type, bound_claims_type, bound_audiences: (.bound_audiences + [$aud] | unique)}
  + if .role_type != "jwt" then error("the role has the type \(.role_type), to which no pod can log in. Name another role")
    elif $against != [] then error("the role wants another value of the claim \($against[0]). Edit it by hand, or name another role")
    elif .bound_subject // "" | contains("*") then error("the role has a pattern in bound_subject, where it matches nobody. Edit it by hand, or name another role")
    elif .bound_claims_type == "glob" and any($pins[][]; (split("*") | map(gsub("\\W"; ".")) | join(".*")) as $pattern
        | "system:serviceaccount:any-namespace:any-name" | test("^\($pattern)$"))
      then error("the role has a pattern that matches any ServiceAccount. Edit it by hand, or name another role")
    elif ($pins != [] or all($named[]; .bound == [.value])) and all($pins[]; any(. == $sub)) then {}
    elif ($pins | length) == 1 then {bound_subject: "", bound_claims: (.bound_claims + {sub: ($pins[0] + [$sub])})}
    else error("the role pins no subject, or pins it twice. Edit it by hand, or name another role") end"#;

/// For jq. A role of another cluster's method would admit that cluster's ServiceAccount of the same name.
const IS_OUR_METHOD: &str = r#"[.data.bound_issuer, .data.oidc_discovery_url] - ["", null]
  | if . == [] then error("this auth method names no issuer. If it has the keys of this cluster, set its bound_issuer to \($issuer)")
    elif any(rtrimstr("/") == ($issuer | rtrimstr("/"))) then true
    else error("this auth method trusts \(.[0]). Give this cluster another authPath in the config of podvisa") end"#;

/// The command that fails unless the config in `$found` trusts this issuer.
pub(super) fn is_our_method(issuer: &str) -> String {
    format!(
        "printf %s \"$found\" | {} >/dev/null",
        command(["jq", "-e", "--arg", "issuer", issuer, IS_OUR_METHOD])
    )
}

impl Role {
    /// Runs `create` if Vault has nothing at `path`, and else `otherwise` with what it has in `$found`.
    /// A read that fails in another way stops it, since a write would replace what is there.
    pub(super) fn create_or(&self, path: &str, create: &str, otherwise: &str) -> String {
        let read = self.vault("read", &["-format=json", path]);
        format!(
            "case $({read} 2>&1) in\n  *'No value found at '{}*)\n    {create} ;;\n  *)\n    found=$({read}) &&\n    {otherwise} ;;\nesac",
            command([path])
        )
    }

    /// None of them replaces what is there.
    pub fn steps(&self, audience: &str, caller: Caller<'_>) -> Result<Vec<Step>, NoIssuer> {
        let (issuer, subject, role) = (caller.issuer()?, caller.subject(), self.role_path());
        let config = format!("auth/{}/config", self.path);
        let enable = format!(
            "{} >/dev/null 2>&1 ||\n  {}",
            self.vault("read", &[&format!("sys/auth/{}", self.path)]),
            self.vault("auth enable", &[&format!("-path={}", self.path), "jwt"]),
        );
        let pins = [&*config, &format!("oidc_discovery_url={issuer}"), &format!("bound_issuer={issuer}")];
        let configure = self.create_or(&config, &self.vault("write", &pins), &is_our_method(issuer));
        let fields = [
            &*role,
            "role_type=jwt",
            "user_claim=sub",
            &format!("bound_audiences={}", audience),
            &format!("bound_subject={subject}"),
            &format!("token_policies={}", self.name),
            &format!("token_ttl={TOKEN_SECONDS}"),
            &format!("token_max_ttl={TOKEN_SECONDS}"),
        ];
        let names = json!({NAME_CLAIMS[0]: caller.namespace, NAME_CLAIMS[1]: caller.name}).to_string();
        let facts = ["--arg", "sub", &subject, "--arg", "aud", audience, "--argjson", "names", &names];
        let add = format!(
            "changed=$(printf %s \"$found\" | jq {} {}) &&\n    printf %s \"$changed\" | {}",
            command(facts),
            command([ADMIT]),
            self.vault("write", &[&role, "-"]),
        );
        Ok(vec![
            Step::new("Turn on the auth method, unless it is on", enable),
            Step::new("Trust the cluster, or check that the method does", configure),
            Step::new(
                format!("Admit the ServiceAccount to the role. A new role gets the policy {}", self.name),
                self.create_or(&role, &self.vault("write", &fields), &add),
            ),
        ])
    }

    /// Vault writes over a role of the same name without a word. So each role waits for its auth method,
    /// which Vault refuses to make twice.
    pub fn terraform(
        &self,
        issuer: &str,
        audiences: &BTreeSet<&str>,
        subjects: &BTreeSet<String>,
        several_vaults: bool,
    ) -> Vec<Block> {
        let alias = several_vaults.then(|| Name::new(self.url.trim_start_matches("https://"), &[&self.url]));
        let place = self.place();
        let name = Name::new(&self.path, &[&place, &self.path]);
        let method = Block::resource(METHOD, &name)
        .comment("If Vault has this auth method already, import it and each of its roles below, and read the plan.")
        .provider("vault", alias.as_ref(), &self.url)
        .text("path", &self.path)
        .text("oidc_discovery_url", issuer)
        .text("bound_issuer", issuer);
        let role_name = &*self.name.to_lowercase();
        let role = Block::resource(
            "vault_jwt_auth_backend_role",
            &Name::new(role_name, &[&place, &self.path, role_name]),
        )
        .provider("vault", alias.as_ref(), &self.url)
        .reference("backend", METHOD, &name, "path")
        .text("role_name", role_name)
        .text("role_type", "jwt")
        .text("user_claim", "sub")
        .map_of_one("bound_claims", "sub", &Vec::from_iter(subjects.iter().cloned()).join(","))
        .list("bound_audiences", audiences)
        .list("token_policies", [role_name])
        .number("token_ttl", TOKEN_SECONDS)
        .number("token_max_ttl", TOKEN_SECONDS);
        let in_namespace = |block: Block| match &self.namespace {
            Some(namespace) => block.text("namespace", namespace.trim_end_matches('/')),
            None => block,
        };
        [method, role].map(in_namespace).into()
    }
}
