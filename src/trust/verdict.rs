//! What an evaluator makes of a rule: for one ServiceAccount in `doctor`, and for all of them in `identities`.

use std::any::Any;

use serde::Serialize;
use serde_json::Value;
use wildmatch::WildMatch;

use super::{Caller, Trust};
use crate::decision::values::quoted;

/// How a rule treats a caller.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Admits,
    /// It admits the caller, and could be stricter.
    Loose(String),
    /// It admits any ServiceAccount, or anyone at all.
    TooWide(String),
    /// It would admit the caller after an addition.
    Differs(String),
    /// No addition would help.
    Denies(String),
    /// It belongs to another role or account than the caller's.
    OtherTarget(String),
    NotJudged(String),
}

impl Verdict {
    /// For a rule that admits the caller, and has these subjects. `advice` is what else could be stricter.
    pub fn admitting<'a>(subjects: impl IntoIterator<Item = &'a Subjects>, advice: Option<&str>) -> Self {
        let patterns = subjects.into_iter().filter_map(|subjects| match subjects {
            Subjects::Like(pattern) => Some(format!("it admits every subject like {}", quoted(pattern))),
            _ => None,
        });
        let advice: Vec<_> = patterns.chain(advice.map(Into::into)).collect();
        if advice.is_empty() { Self::Admits } else { Self::Loose(advice.join(", and ")) }
    }
}

pub fn difference(what: &str, rule: &str, pod: &str) -> String {
    format!("{what} differs\n  the rule: {}\n  the pod:  {}", rule.escape_debug(), pod.escape_debug())
}

/// One rule, as far as it bears on one cluster.
#[derive(Default)]
pub struct Reading<'a> {
    /// The [target](super::Target) that it guards, where the document says. Else the rule goes by the file's name.
    pub target: Option<String>,
    /// Tells apart the rules of a document that names no target.
    pub part: Option<String>,
    /// Its part of the document, if [`Trust::judge`] cannot take the whole.
    pub document: Option<&'a Value>,
    /// Without a target, which identities of its provider ask for it. `None` is all of them.
    pub is_for: Option<IdentityTest<'a>>,
    pub clauses: Vec<Clause<'a>>,
    /// Whether it demands more than the subject, so that a pattern does not show it to be too wide.
    pub is_narrowed: bool,
    /// What it lets a caller do, where the rule also says that.
    pub access: Option<AccessOf<'a>>,
    /// Other targets whose holders it admits in turn.
    pub trusts: Vec<String>,
    /// How it admits callers from outside any cluster.
    pub too_wide: Option<&'static str>,
    /// Why it may admit ServiceAccounts that no clause finds.
    pub not_judged: Vec<String>,
}

pub type Readings<'a> = Vec<Reading<'a>>;
pub type IdentityTest<'a> = Box<dyn Fn(&dyn Trust) -> bool + 'a>;
pub type AccessOf<'a> = Box<dyn Fn(Caller<'_>) -> Vec<Access> + 'a>;

/// For [`Reading::is_for`].
pub fn asks_for<'a, T: Trust>(test: impl Fn(&T) -> bool + 'a) -> Option<IdentityTest<'a>> {
    Some(Box::new(move |identity| (identity as &dyn Any).downcast_ref().is_some_and(&test)))
}

/// What a caller may do with some objects of a store.
#[derive(Debug, Clone, Serialize)]
pub struct Access {
    /// Such as `uploads/*`.
    pub objects: String,
    pub read: bool,
    pub write: bool,
}

/// A part of a rule that lets some of the cluster's ServiceAccounts in.
pub struct Clause<'a> {
    /// Whom it may admit. This spares `judge` from seeing every ServiceAccount for every rule.
    pub subjects: Vec<Subjects>,
    pub judge: Box<dyn Fn(Caller<'_>) -> Verdict + 'a>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subjects {
    /// A token's `sub`.
    Exactly(String),
    /// A pattern for it, with `*` and `?`.
    Like(String),
    Uid(String),
}

impl Subjects {
    pub fn all() -> Self {
        Self::Like("*".into())
    }

    pub fn pattern(text: &str) -> Self {
        if text.contains(['*', '?']) { Self::Like(text.into()) } else { Self::Exactly(text.into()) }
    }

    pub fn is_pattern(&self) -> bool {
        matches!(self, Self::Like(_))
    }

    pub fn include(&self, caller: Caller<'_>) -> bool {
        self.include_token(&caller.subject(), caller.uid)
    }

    pub fn include_token(&self, subject: &str, uid: Option<&str>) -> bool {
        match self {
            Self::Exactly(exact) => exact == subject,
            Self::Like(pattern) => WildMatch::new(pattern).matches(subject),
            Self::Uid(own) => uid == Some(own),
        }
    }
}
