//! The commands that make another cluster admit a ServiceAccount, and give it a role.

use serde_json::{Value, json};

use super::{
    Remote,
    authentication::{self, SUBJECT_IN, user_prefix},
};
use crate::{
    decision::config_map::sha256,
    providers::checks::host_of,
    trust::{
        Caller, NoIssuer, Step, command,
        rule::Member,
        shell::{fail, required},
    },
};

/// For jq. It adds the one authenticator of `$new` to a config, or else its subject to the entry for that issuer.
const ADMIT: &str = r#"$new.jwt[0] as $ours
  | if .kind != $new.kind then error("the file is not an \($new.kind)")
    elif any(.jwt[]?; .issuer.url == $ours.issuer.url) | not then .jwt += [$ours] else . end
  | (.jwt[] | select(.issuer.url == $ours.issuer.url)) |= (
      if .claimMappings.username != $ours.claimMappings.username
        then error("the entry for this issuer gives users other names. Add the subject and its RoleBinding by hand")
      elif any(.issuer.audiences[]; . == $ours.issuer.audiences[0]) | not
        then error("the entry for this issuer takes the audience \(.issuer.audiences[0]). Set that in the config of podvisa")
      else . end
      | if $ca != "" then .issuer.certificateAuthority = $ca else . end
      | (.claimValidationRules[]?.expression | strings | select(startswith($start)))
          |= $start + (ltrimstr($start) | fromjson + [$sub] | unique | tojson))"#;

/// Why another API server cannot be set up for this issuer.
pub fn unusable_issuer(url: &str) -> Option<String> {
    // A private name such as oidc.corp.internal can work. In the other cluster, a Service's name leads elsewhere.
    let is_service =
        |host: String| [".svc", ".cluster.local", "kubernetes.default"].iter().any(|end| host.ends_with(end));
    (!url.starts_with("https://") || host_of(url).is_some_and(is_service)).then(|| {
        format!(
            "another cluster cannot use the issuer {url}: it needs an https address that leads to this cluster. \
             See docs/tasks/issuer.md"
        )
    })
}

/// The name that the other cluster's RBAC knows the caller by.
pub fn user(caller: Caller<'_>) -> Result<String, NoIssuer> {
    Ok(user_prefix(caller.issuer()?) + &caller.subject())
}

impl Remote<'_> {
    /// One script can be for several clusters, so each has variables of its own.
    pub(super) fn variable(&self, stem: &str) -> String {
        format!("{stem}_{}", self.provider.replace('-', "_").to_uppercase())
    }

    pub(super) fn bare_kubectl(&self) -> String {
        let context =
            required(&self.variable("CONTEXT"), "the context of the other cluster in your kubeconfig");
        format!("kubectl --context={context}")
    }

    /// A command of kubectl that goes to this namespace.
    fn kubectl(&self, words: &[&str]) -> String {
        format!("{} --namespace={} {}", self.bare_kubectl(), self.namespace, command(words.iter().copied()))
    }

    /// The file as a word of the shell, and the command that prints it as JSON. kubectl reads YAML, and jq does not.
    pub(super) fn config_file(&self) -> (String, String) {
        let file = required(&self.variable("AUTH_CONFIG"), "the file of --authentication-config");
        (
            file.clone(),
            format!("kubectl patch --local --filename={file} --type=merge --patch='{{}}' --output=json"),
        )
    }

    fn config(&self, caller: Caller<'_>) -> Result<Value, NoIssuer> {
        Ok(authentication::admitting(caller.issuer()?, self.audience, &caller.subject()))
    }

    pub fn fields(&self, caller: Caller<'_>) -> Result<Value, NoIssuer> {
        Ok(json!({
            "namespace": self.namespace,
            "user": user(caller)?,
            "authenticationConfiguration": self.config(caller)?,
        }))
    }

    /// Neither replaces what is there.
    pub fn steps(&self, member: &Member<'_>) -> Result<Vec<Step>, NoIssuer> {
        // An API server does not start with a config that names its own issuer, which this one may be too.
        if let Some(why) = unusable_issuer(member.caller.issuer()?) {
            return Ok(vec![Step::new("Publish the issuer first", fail(&why))]);
        }
        Ok(vec![self.admit(member.caller)?, self.bind(member)?])
    }

    fn admit(&self, caller: Caller<'_>) -> Result<Step, NoIssuer> {
        let (variable, new) = (self.variable("AUTH_CONFIG"), self.config(caller)?.to_string());
        let ((file, read), subject) = (self.config_file(), caller.subject());
        let merge = command(["--arg", "sub", &subject, "--arg", "start", SUBJECT_IN, ADMIT]);
        let script = format!(
            "new={} &&\n  \
             if [ -e {file} ]; then old=$({read}); else old=$new; fi &&\n  \
             merged=$(printf %s \"$old\" | jq -e --argjson new \"$new\" --rawfile ca \"${{ISSUER_CA:-/dev/null}}\" {merge}) &&\n  \
             printf '%s\\n' \"$merged\" > \"${variable}\"",
            command([&*new]),
        );
        let what = format!(
            "Add the subject to the file {variable}, which each API server at {} needs as --authentication-config. \
             If the issuer has a private CA, set ISSUER_CA to its file",
            self.url
        );
        Ok(Step::new(what, script))
    }

    fn bind(&self, member: &Member<'_>) -> Result<Step, NoIssuer> {
        let (caller, user) = (member.caller, user(member.caller)?);
        let variable = member.variable(&self.variable("ROLE"));
        let name = format!("podvisa-{}-{}-{:.8}", caller.namespace, caller.name, sha256(&user));
        let user = format!("--user={user}");
        let script = format!(
            "binding=$({} --clusterrole={}) &&\n  printf %s \"$binding\" | {}",
            self.kubectl(&["create", "rolebinding", &name, &user, "--dry-run=client", "--output=json"]),
            required(&variable, "a ClusterRole, such as view"),
            self.kubectl(&["apply", "--filename=-"]),
        );
        Ok(Step::new(
            format!("Give it the ClusterRole {variable} in the namespace {}", self.namespace),
            script,
        ))
    }

    pub fn permissions(&self) -> String {
        self.kubectl(&["get", "rolebindings", "--output=wide"])
    }
}
