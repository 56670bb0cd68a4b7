//! What the providers' trust rules have in common. Pure.

pub mod shell;

use serde_json::Value;
pub use shell::{command, script};

use crate::issuer;

/// A ServiceAccount as a token service sees it.
#[derive(Debug, Clone, Copy)]
pub struct Caller<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: Option<&'a str>,
    pub issuer: Option<&'a str>,
    /// The issuer that its tokens name, where `issuer` is another address that the user gave for the keys.
    pub token_issuer: Option<&'a str>,
}

#[derive(Debug, thiserror::Error)]
#[error("the cluster's token issuer is not known; pass --issuer URL")]
pub struct NoIssuer;

impl<'a> Caller<'a> {
    /// `given` is the issuer from the command line, and `own` the one that the cluster names.
    pub fn new(namespace: &'a str, name: &'a str, given: Option<&'a str>, own: Option<&'a str>) -> Self {
        let issuer = given.or(own);
        Self { namespace, name, uid: None, issuer, token_issuer: own.filter(|own| Some(*own) != issuer) }
    }

    pub fn subject(&self) -> String {
        issuer::subject(self.namespace, self.name)
    }

    pub fn issuer(&self) -> Result<&str, NoIssuer> {
        self.issuer.ok_or(NoIssuer)
    }
}

/// What one token service needs.
#[derive(Debug)]
pub struct Rule {
    pub fields: Value,
    /// Each command with a line that says what it does.
    pub commands: Vec<(String, String)>,
}

impl Rule {
    /// What the reader must know before applying it.
    pub fn warning(&self) -> Option<&str> {
        self.fields["warning"].as_str()
    }
}

/// How a rule treats a caller.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Admits,
    /// It admits the caller, and could be stricter.
    Loose(String),
    /// It admits any ServiceAccount.
    TooWide(String),
    Differs(String),
    CannotTell(String),
}

pub fn difference(what: &str, rule: &str, pod: &str) -> String {
    format!("{what} differs\n  the rule: {}\n  the pod:  {}", rule.escape_debug(), pod.escape_debug())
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
    command([
        "kubectl",
        "-n",
        caller.namespace,
        "annotate",
        "serviceaccount",
        caller.name,
        &pair,
        "--overwrite",
    ])
}
