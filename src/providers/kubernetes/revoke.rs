//! The commands that take ServiceAccounts out of another cluster's bindings, and out of its list of subjects.

use serde_json::json;

use super::{
    Remote,
    authentication::{SUBJECT_IN, user_prefix},
};
use crate::trust::{
    Step,
    revoke::{Revocation, Revoked, change},
};

/// For jq. It gives the bindings that change.
const UNBIND: &str = r#"def ours: .kind == "User" and (.name | is($prefix + $who));
  .items |= map(select(any(.subjects[]?; ours)) | .subjects |= map(select(ours | not)))
  | if .items == [] then null else . end"#;
const EDIT: &str = r#". as $before
  | (.jwt[]? | select(.issuer.url == $issuer).claimValidationRules[]?.expression | strings | select(startswith($start)))
    |= $start + (ltrimstr($start) | fromjson | without($who) | tojson)
  | if . == $before then null else . end"#;

impl Remote<'_> {
    /// It is for the whole cluster, whatever this namespace is.
    pub fn revoke(&self, revoked: Revoked<'_>) -> Revocation {
        let [context, config] = ["CONTEXT", "AUTH_CONFIG"].map(|stem| self.variable(stem));
        let (kubectl, (file, read)) = (self.bare_kubectl(), self.config_file());
        let bindings = revoked.jq("-c", &[("prefix", json!(user_prefix(revoked.issuer)))], UNBIND);
        let unbind = format!(
            "found=$({kubectl} get rolebindings,clusterrolebindings --all-namespaces --output=json) &&\n  {}",
            change(
                "bindings",
                &bindings,
                &format!("printf %s \"$changed\" | {kubectl} replace --filename=-")
            )
        );
        let subjects = revoked.jq("-r", &[("start", json!(SUBJECT_IN))], EDIT);
        let edit = change(&file, &subjects, &format!("printf '%s\\n' \"$changed\" > {file}"));
        let steps = vec![
            Step::new(format!("Set {context}. Take its user out of every binding there"), unbind),
            Step::new(
                format!(
                    "Take it out of the subjects in the file {config}, which each API server there needs"
                ),
                format!("found=$({read}) &&\n  {edit}"),
            ),
        ];
        let note = "It loses its roles at once. It keeps those of its groups until each API server has loaded the file, \
            or for good if the file lists no subjects. A watch that is open lasts up to an hour.";
        Revocation::new(self.url, steps, note)
    }
}
