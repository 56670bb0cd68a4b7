//! The cloud's side of an identity: the rule to write, and whether a given rule admits it. Pure.

pub mod aws;
pub mod azure;
pub mod gcp;

use serde_json::Value;

use crate::{config::Config, decision::clouds::Identities, issuer};

/// A ServiceAccount as the clouds see it.
#[derive(Debug, Clone, Copy)]
pub struct Caller<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: Option<&'a str>,
    pub issuer: Option<&'a str>,
}

#[derive(Debug, thiserror::Error)]
#[error("the cluster's token issuer is not known; pass --issuer URL")]
pub struct NoIssuer;

impl Caller<'_> {
    fn subject(&self) -> String {
        issuer::subject(self.namespace, self.name)
    }

    fn issuer(&self) -> Result<&str, NoIssuer> {
        self.issuer.ok_or(NoIssuer)
    }
}

/// What one cloud needs.
#[derive(Debug)]
pub struct Rule {
    pub cloud: &'static str,
    pub fields: Value,
    /// Each command with a line that says what it does.
    pub commands: Vec<(String, String)>,
}

pub fn rules(identities: &Identities, caller: Caller<'_>, config: &Config) -> Result<Vec<Rule>, NoIssuer> {
    let rules = [
        identities.aws.as_ref().map(|aws| aws::rule(aws, caller)),
        identities.gcp.as_ref().map(|gcp| Ok(gcp::rule(gcp, caller, &config.gcp))),
        identities.azure.as_ref().map(|azure| azure::rule(azure, caller)),
    ];
    rules.into_iter().flatten().collect()
}

/// How a cloud's rule treats a caller.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Admits,
    /// It admits the caller, and others that it probably should not.
    TooWide(String),
    Differs(String),
    CannotTell(String),
}

/// Judges a document as a cloud's CLI prints it. `None` is a document of no known shape.
pub fn compare(
    document: &Value,
    identities: &Identities,
    caller: Caller<'_>,
    config: &Config,
) -> Option<(&'static str, Verdict)> {
    let (cloud, verdict) = if let Some(policy) = aws::Policy::find(document) {
        ("aws", identities.aws.as_ref().map(|aws| policy.judge(aws, caller)))
    } else if let Some(credentials) = azure::credentials(document) {
        ("azure", identities.azure.as_ref().map(|azure| azure::judge(&credentials, azure, caller)))
    } else if document.get("bindings").or(document.get("etag")).is_some() {
        ("gcp", identities.gcp.as_ref().map(|gcp| Ok(gcp::judge(document, gcp, caller, &config.gcp))))
    } else {
        return None;
    };
    let verdict = verdict.unwrap_or_else(|| {
        Ok(Verdict::Differs(format!("the rule is for {cloud}, which the pod does not ask for")))
    });
    Some((cloud, verdict.unwrap_or_else(|unknown| Verdict::CannotTell(unknown.to_string()))))
}

fn difference(what: &str, rule: &str, pod: &str) -> String {
    format!("{what} differs\n  the rule: {}\n  the pod:  {}", rule.escape_debug(), pod.escape_debug())
}

/// The strings of a value that may be one or a list.
fn strings(value: &Value) -> Vec<&str> {
    one_or_many(value).iter().filter_map(Value::as_str).collect()
}

fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// A shell command in which every word stays text.
pub fn command<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let is_plain = |word: &str| crate::decision::values::is_made_of(word, "-_./:=@,+");
    let quote =
        |word: &str| if is_plain(word) { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) };
    words.into_iter().map(quote).collect::<Vec<String>>().join(" ")
}
