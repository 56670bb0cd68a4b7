//! What the providers' trust rules have in common. Pure.

pub mod revoke;
pub mod rule;
pub mod shell;
pub mod terraform;
pub mod verdict;

use revoke::{Request, Revocation};
use rule::{Member, Rule, Warnings};
use serde_json::Value;
use shell::UnsafeWord;
pub use shell::{ClusterFlags, Step, command, script};
pub use verdict::{Verdict, difference};

use crate::{decision::identity::Identity, k8s::issuer, trust::verdict::Readings};

/// How a provider's rules are written and read.
pub trait RuleFormat {
    /// One rule for each target, in a stable order. Members may come from clusters with other configs.
    fn merge(&self, members: &[Member<'_>], warnings: &mut Warnings) -> Result<Vec<Rule>, NoIssuer> {
        warnings.extend(
            members
                .first()
                .map(|it| format!("podvisa does not know the rules of {}", it.identity.provider())),
        );
        Ok(Vec::new())
    }

    /// Whether a document that was passed as `--rule` has this format.
    fn recognizes(&self, _document: &Value) -> bool {
        false
    }

    /// Whom the rules in such a document admit from the cluster with this issuer.
    /// Every cluster gets the same rules in the same order.
    fn read<'a>(&'a self, _: &'a Value, _issuer: Option<&'a str>) -> Result<Readings<'a>, NoIssuer> {
        Ok(Vec::new())
    }

    /// For an identity that only a running pod still has, if no rule that could be passed would lead to it.
    fn revoke_earlier(&self, _who: &str) -> Option<Revocation> {
        None
    }

    /// What takes their access away, in a stable order.
    fn revoke(&self, request: &Request<'_>) -> Vec<Revocation> {
        let files = request.naming().map(|document| document.file.into());
        request
            .identities
            .iter()
            .map(|it| it.who())
            .chain(files)
            .map(|target| request.by_hand(target))
            .collect()
    }
}

/// What one identity needs of its provider's rules.
pub trait Trust: Identity {
    /// Checks each text from an annotation that would stand in its rule or its commands. Nothing is printed
    /// for an identity that fails this.
    fn check_words(&self) -> Result<(), UnsafeWord>;

    /// The roles or accounts that it becomes.
    fn targets(&self) -> Vec<Target>;

    /// What to enter at the token service, as `podvisa trust NAMESPACE/NAME` shows it.
    fn fields(&self, caller: Caller<'_>) -> Result<Value, NoIssuer>;

    /// How a document in its provider's format treats the caller. It uses the evaluator that [`RuleFormat::read`] does.
    fn judge(&self, document: &Value, caller: Caller<'_>) -> Result<Verdict, NoIssuer>;

    /// The commands that add the member to a rule that [differs](Verdict::Differs). `None` stands for its whole rule.
    fn fix(&self, _document: &Value, _member: &Member<'_>) -> Option<Vec<Step>> {
        None
    }
}

/// A role or an account, under a name that is the same in every cluster.
pub struct Target {
    pub name: String,
    /// Whether a program gets it only by asking for it, as with an AWS profile.
    pub is_optional: bool,
}

impl From<String> for Target {
    fn from(name: String) -> Self {
        Self { name, is_optional: false }
    }
}

/// A ServiceAccount as a token service sees it.
#[derive(Debug, Clone, Copy)]
pub struct Caller<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: Option<&'a str>,
    pub issuer: Option<&'a str>,
    /// The issuer that its tokens name, where `issuer` is another address that the user gave for the keys.
    pub token_issuer: Option<&'a str>,
    /// Whether the issuer was seen to publish the key that signs its tokens.
    pub keys_are_published: bool,
    /// For the commands that reach its cluster.
    pub cluster: &'a ClusterFlags,
}

#[derive(Debug, thiserror::Error)]
#[error("the cluster's token issuer is not known; pass --issuer URL")]
pub struct NoIssuer;

impl<'a> Caller<'a> {
    /// `given` is the issuer from the command line, and `own` the one that the cluster names.
    pub fn new(namespace: &'a str, name: &'a str, given: Option<&'a str>, own: Option<&'a str>) -> Self {
        let issuer = given.or(own);
        Self {
            namespace,
            name,
            uid: None,
            issuer,
            token_issuer: own.filter(|own| Some(*own) != issuer),
            keys_are_published: false,
            cluster: ClusterFlags::NONE,
        }
    }

    /// A ServiceAccount of the same cluster that only a rule for everyone admits, since no name has a space.
    pub fn stranger(self) -> Self {
        Self { namespace: " ", name: " ", uid: None, ..self }
    }

    pub fn subject(&self) -> String {
        issuer::subject(self.namespace, self.name)
    }

    pub fn issuer(&self) -> Result<&'a str, NoIssuer> {
        self.issuer.ok_or(NoIssuer)
    }
}

/// The strings of a value that may be one or a list.
pub fn strings(value: &Value) -> Vec<&str> {
    one_or_many(value).iter().filter_map(Value::as_str).collect()
}

pub fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// The command that sets an annotation of the caller's ServiceAccount.
pub fn annotate(caller: Caller<'_>, key: &str, value: &str) -> String {
    let pair = format!("{key}={value}");
    caller
        .cluster
        .kubectl(caller.namespace, ["annotate", "serviceaccount", caller.name, &pair, "--overwrite"])
}
