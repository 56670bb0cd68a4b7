//! Bindings: annotations for ServiceAccounts that the operator cannot edit.

use std::collections::BTreeMap;

use serde::Deserialize;
use wildmatch::WildMatch;

use super::Config;
use crate::decision::{
    self, Context,
    clouds::Facts,
    keys::{Annotations, Carrier, Key},
    lint,
    sources::Account,
    values::{is_made_of, quoted},
};

/// Names, where `*` is any text and `?` is one character.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Globs(Vec<WildMatch>);

impl TryFrom<Vec<String>> for Globs {
    type Error = String;

    fn try_from(globs: Vec<String>) -> Result<Self, String> {
        let is_usable = |glob: &str| is_made_of(glob, "-.*?") && glob.to_lowercase() == glob;
        match globs.iter().find(|glob| !is_usable(glob.trim())) {
            Some(glob) => Err(format!(
                "found {}; expected a lower-case name, where * is any text and ? is one character",
                quoted(glob)
            )),
            None if globs.is_empty() => {
                Err(r#"an empty list matches nothing; write ["*"] to match everything"#.into())
            }
            None => Ok(Self(globs.iter().map(|glob| WildMatch::new(glob.trim())).collect())),
        }
    }
}

impl Default for Globs {
    fn default() -> Self {
        Self(vec![WildMatch::new("*")])
    }
}

impl Globs {
    pub fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|glob| glob.matches(name))
    }

    /// Some name that matches.
    fn example(&self) -> String {
        self.0.first().map(|glob| glob.to_string().replace(['*', '?'], "x")).unwrap_or_default()
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Binding {
    namespaces: Globs,
    service_accounts: Globs,
    annotations: BTreeMap<String, String>,
}

fn fill(template: &str, namespace: &str, name: &str) -> String {
    template.replace("{namespace}", namespace).replace("{serviceAccount}", name)
}

impl Binding {
    pub fn matches(&self, namespace: &str, name: &str) -> bool {
        self.namespaces.matches(namespace) && self.service_accounts.matches(name)
    }

    pub fn render(&self, config: &Config, namespace: &str, name: &str) -> Annotations {
        Annotations::select(
            config,
            self.annotations.iter().map(|(key, value)| (&**key, fill(value, namespace, name))),
        )
    }

    /// The key that keeps it from working, and why.
    pub(super) fn fault(&self, config: &Config) -> Option<(Vec<String>, String)> {
        let (namespace, name) = (self.namespaces.example(), self.service_accounts.example());
        for (key, value) in &self.annotations {
            let why = match Key::parse(config, key) {
                None => match lint::intended(config, key) {
                    Some(intended) => format!("unknown annotation; did you mean {intended}?"),
                    None => "unknown annotation".into(),
                },
                Some(key) if !key.counts_on(Carrier::ServiceAccount) => {
                    "is not an annotation of a ServiceAccount".into()
                }
                Some(_) if fill(value, &namespace, &name).contains(['{', '}']) => {
                    format!(
                        "found {}; the only templates are {{namespace}} and {{serviceAccount}}",
                        quoted(value)
                    )
                }
                Some(_) => continue,
            };
            return Some((vec!["annotations".into(), key.clone()], why));
        }
        // The Membership is not known yet, and without it any Google binding would look broken.
        if config.gcp.from_membership {
            return None;
        }
        let alone = Config {
            bindings: vec![self.clone()],
            aws: config.aws.clone(),
            gcp: config.gcp.clone(),
            azure: config.azure.clone(),
            ..Config::default()
        };
        let none = Annotations::default();
        let account =
            Account { namespace: &namespace, name: &name, annotations: &none, namespace_annotations: &none };
        let (identities, warnings) =
            decision::offered(Context { config: &alone, facts: &Facts::default(), account });
        let unusable = warnings.into_iter().find(|warning| warning.contains("ignored: expected"));
        Some((vec!["annotations".into()], identities.err().map(|refusal| refusal.message).or(unusable)?))
    }
}
