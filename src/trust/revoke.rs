//! What the providers share for `podvisa revoke`.
//!
//! Its commands edit a rule as the service has it when they run, since a saved copy may be old.

use std::any::Any;

use serde_json::Value;
use wildmatch::WildMatch;

use super::{
    Step, Trust, command,
    shell::fail,
    verdict::{Reading, Subjects},
};
use crate::k8s::issuer;

/// Stands in a list of subjects that would be empty, which some services refuse and others take to mean anyone.
pub const NOBODY: &str = "podvisa:nobody";
/// For jq, where `$who` is a text, or a start and `*`. A text `is` it if it stands for nobody else, and `reaches` it
/// if it may stand for it among others.
const DEFINITIONS: &str = r#"def is($who): . == $who or (($who | endswith("*")) and startswith($who[:-1]));
  def reaches($who): is($who) or (test("[*?]") and if $who | endswith("*")
    then sub("[*?].*"; "") as $start | $who | startswith($start)
    else (gsub("[^\\w*]"; ".") | gsub("[*]"; ".*")) as $pattern | $who | test("^\($pattern)$") end);
  def without($who): if any([.] | flatten[]; is($who))
    then [.] | flatten | map(select(is($who) | not)) | if . == [] then [$nobody] else . end else . end;"#;

/// Who loses access: one ServiceAccount of a cluster, or all that a namespace has, had or could have.
#[derive(Debug, Clone, Copy)]
pub struct Revoked<'a> {
    pub namespace: &'a str,
    pub name: Option<&'a str>,
    /// Of those that exist.
    pub uids: &'a [&'a str],
    pub issuer: &'a str,
    /// As in [`Caller`](super::Caller).
    pub token_issuer: Option<&'a str>,
}

impl Revoked<'_> {
    /// Its subject, with `*` for the name if it is a whole namespace.
    pub fn subject(&self) -> String {
        issuer::subject(self.namespace, self.name.unwrap_or("*"))
    }

    /// Whether the rule names it, alone or among others.
    pub fn is_named_in(&self, reading: &Reading<'_>) -> bool {
        let start = issuer::subject(self.namespace, "");
        reading.clauses.iter().flat_map(|clause| &clause.subjects).any(|subjects| {
            match (subjects, self.name) {
                (Subjects::Uid(uid), _) => self.uids.contains(&&**uid),
                (Subjects::Exactly(subject), Some(_)) => *subject == self.subject(),
                (Subjects::Exactly(subject), None) => subject.starts_with(&start),
                (Subjects::Like(pattern), Some(_)) => WildMatch::new(pattern).matches(&self.subject()),
                (Subjects::Like(pattern), None) => {
                    let fixed = pattern.split(['*', '?']).next().unwrap_or_default();
                    fixed.starts_with(&start) || start.starts_with(fixed)
                }
            }
        })
    }

    /// A command that hands `$found` to jq. The program has [`DEFINITIONS`], `$who`, `$issuer` and these further values.
    pub fn jq(&self, flags: &str, values: &[(&str, Value)], program: &str) -> String {
        let (who, program) = (self.subject(), format!("{DEFINITIONS}\n  {program}"));
        let own = ["--arg", "who", &who, "--arg", "issuer", self.issuer, "--arg", "nobody", NOBODY];
        let values = values
            .iter()
            .map(|(name, value)| format!(" {}", command(["--argjson", name, &value.to_string()])));
        format!(
            "printf %s \"$found\" | jq {flags} {}{} \\\n  {}",
            command(own),
            String::from_iter(values),
            command([&*program])
        )
    }
}

/// Where one provider may admit them.
pub struct Request<'a> {
    pub revoked: Revoked<'a>,
    /// What the ServiceAccounts ask of it.
    pub identities: Vec<&'a dyn Trust>,
    /// The rules in its format that were passed.
    pub documents: Vec<Document<'a>>,
}

impl<'a> Request<'a> {
    pub fn identities<T: Trust>(&self) -> impl Iterator<Item = &'a T> {
        self.identities.iter().filter_map(|identity| (*identity as &dyn Any).downcast_ref())
    }

    /// The documents that name them.
    pub fn naming(&self) -> impl Iterator<Item = &Document<'a>> {
        self.documents.iter().filter(|it| it.readings.iter().any(|reading| self.revoked.is_named_in(reading)))
    }

    /// For a service whose rules podvisa cannot edit.
    pub fn by_hand(&self, target: String) -> Revocation {
        let note = format!(
            "podvisa has no commands for this. Remove the subject {} of the issuer {} by hand, and end its sessions.",
            self.revoked.subject(),
            self.revoked.issuer
        );
        Revocation::by_hand(target, vec![note])
    }
}

pub struct Document<'a> {
    pub file: &'a str,
    /// Its position among all that were passed, from 1. It tells apart the variables for those that name no target.
    pub number: usize,
    pub value: &'a Value,
    pub readings: Vec<Reading<'a>>,
}

/// What takes their access to one role, account or service away.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Revocation {
    pub target: String,
    /// They leave everyone else's access as it is.
    pub steps: Vec<Step>,
    /// Fails if they still have access, such as by a rule that others share. It runs last, so that it holds up no other step.
    pub check: Option<Step>,
    /// What is left, and for how long.
    pub notes: Vec<String>,
    /// Commands that hit others too, and so are printed only as comments. They hold nothing that a comment escapes.
    pub drastic: Vec<Step>,
}

impl Revocation {
    pub fn new(target: impl Into<String>, steps: Vec<Step>, note: &str) -> Self {
        Self { target: target.into(), steps, notes: vec![note.into()], ..Self::default() }
    }

    /// `notes` say what to do.
    pub fn by_hand(target: String, notes: Vec<String>) -> Self {
        let check = Step::new(
            "Fail, since work is left",
            fail("some access is left to take away by hand. The comments say which"),
        );
        Self { target, notes, check: Some(check), ..Self::default() }
    }
}

/// Runs `write` with what `edit` printed in `$changed`, unless that is `null`, and says which it was.
/// `place` is a word of the shell.
pub fn change(place: &str, edit: &str, write: &str) -> String {
    format!(
        "changed=$({edit}) && [ -n \"$changed\" ] &&\n  \
         if [ \"$changed\" = null ]; then echo unchanged: {place}; else\n    {write} && echo revoked: {place}\n  fi"
    )
}

/// Runs `body` with each word of one variable in another, until it fails.
pub fn for_each(one: &str, all: &str, body: &str) -> String {
    format!("(for {one} in $(printf %s \"${all}\"); do\n  {body} || exit\n  done)")
}

/// Runs `then` with what `read` printed in `$found`, or `otherwise` if its error has the text `missing`.
/// So a role that a tenant made up holds nothing up, and any other error does.
pub fn if_found(read: &str, then: &str, missing: &str, otherwise: &str) -> String {
    format!(
        "if found=$({read} 2>/dev/null); then\n  {then}\nelse\n  error=$({read} 2>&1 >/dev/null)\n  \
         case $error in *{}*) {otherwise} ;; *) printf '%s\\n' \"$error\" >&2; false ;; esac\nfi",
        command([missing])
    )
}
