//! Refuses a pod that asks, under a prefix whose keys the config makes, for a name that the config lacks.

use crate::{
    decision::{
        Refusal,
        guard::{
            Rule,
            cel::{self, literal},
        },
        injector::{Injector, Names, Resolved},
        keys::{ACCOUNT, Key},
        pod::Pod,
        sources::{Found, Origin, Sources},
        values::Switch,
    },
    providers::{Provider, credentials::CredentialKind, definition::Conflict, recovery::Recovery},
    text::nearest,
    trust::RuleFormat,
};

/// Each provider in a section adds to the guard and to every review.
const MOST_NAMES: usize = 32;

/// Stands for the rest of a section whose entries are providers.
#[derive(Debug)]
pub struct Unknown {
    pub prefix: &'static str,
    /// What an entry is called.
    pub noun: &'static str,
    pub declared: Vec<String>,
    /// What holds for all entries, even after the last has left the config.
    pub names: Names,
    /// What an entry would replace, so that it is found before there is one.
    pub credentials: Vec<CredentialKind>,
}

pub fn check_count(entries: usize) -> Result<(), Conflict> {
    let why = || Conflict::at(&[], format!("there are {entries}, and podvisa takes up to {MOST_NAMES}"));
    if entries > MOST_NAMES { Err(why()) } else { Ok(()) }
}

impl Injector for Unknown {
    fn names(&self) -> &Names {
        &self.names
    }

    fn resolve(&self, sources: &Sources<'_>, _: &Pod<'_>) -> Resolved {
        let Self { prefix, noun, declared: names, .. } = self;
        let unknown = sources.account.annotations.iter().find_map(|(key, value)| {
            let name = key.strip_prefix(prefix)?.strip_prefix('/').filter(|name| !name.contains('.'))?;
            let asks = !value.is_empty() && value.parse() != Ok(Switch(false));
            (asks && names.iter().all(|declared| declared != name)).then_some((name, value))
        });
        let Some((name, value)) = unknown else { return Ok(None) };
        let near = nearest(name, names);
        let hint = match near {
            Some(near) => format!("did you mean {prefix}/{near}?"),
            None if names.is_empty() => "it declares none".into(),
            None => format!("it declares {}", names.join(", ")),
        };
        let found = Found { key: &Key::under(prefix, name, ACCOUNT), value, origin: Origin::ServiceAccount };
        let refusal = sources.refuse(found, format_args!("podvisa's config has no such {noun}; {hint}"));
        Err(Refusal { needs_config: near.is_none(), ..refusal })
    }

    fn guard(&self) -> Option<Rule> {
        let Self { prefix, declared: names, .. } = self;
        let declared: Vec<_> = names.iter().map(|name| format!("{prefix}/{name}")).collect();
        let asks = format!(
            "variables.onAccount.exists(key, key.startsWith({}) && !key.split('/')[1].contains('.') && !(key in {}) && {})",
            literal(&format!("{prefix}/")),
            literal(&declared),
            cel::asks("variables.onAccount[key].trim()"),
        );
        let none = || "''".into();
        Some(Rule { asks, who: none(), audience: none(), is_served: "false".into(), ..Rule::default() })
    }
}

impl RuleFormat for Unknown {}
impl Recovery for Unknown {}

impl Provider for Unknown {
    fn credentials(&self) -> Vec<CredentialKind> {
        self.credentials.clone()
    }
}
