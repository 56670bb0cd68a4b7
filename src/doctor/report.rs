//! Findings, in the order of the chain, as text or JSON.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{Hash, Hasher},
    io::Write,
};

use anstyle::{AnsiColor, Style};
use serde::Serialize;

use super::{
    checks::{self, Check},
    fix::Fix,
};
use crate::{k8s::api, trust::ClusterFlags};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    Federation,
    Account,
    Identity,
    Exchange,
    Beyond,
    Sameness,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Passed,
    Fault,
    Warning,
    Note,
    NotRun,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Finding {
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<String>,
    pub step: Step,
    /// The ID of its check.
    pub check: &'static str,
    /// Which of the things that the check looks for it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<&'static str>,
    pub status: Status,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub object: String,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
    /// Its check's entry in the manual, for a fault or a warning.
    #[serde(skip_serializing_if = "Option::is_none")]
    docs: Option<String>,
    /// Whether it did not run, and the verdict depends on it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inconclusive: bool,
    /// The right for want of which it did not run.
    #[serde(skip_serializing_if = "Option::is_none")]
    right: Option<&'static str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Healthy = 0,
    Fault = 1,
    /// 2 is for a mistake on the command line.
    Inconclusive = 3,
}

/// All text passes through here. It comes from pods, files and token services, and must not steer a terminal.
fn printable(text: &str) -> String {
    text.split('\n').map(crate::text::terminal::printable).collect::<Vec<_>>().join("\n")
}

pub struct Report {
    /// The check that is running.
    pub(super) check: &'static Check,
    /// The context that findings are about now, when there are several.
    pub(super) context: Option<String>,
    pub(super) cluster: ClusterFlags,
    /// Each with its place in the order. The pods of one owner give one finding.
    findings: HashMap<Finding, usize>,
}

impl Default for Report {
    fn default() -> Self {
        Self {
            check: &checks::ALL[0],
            context: None,
            cluster: ClusterFlags::default(),
            findings: HashMap::new(),
        }
    }
}

pub(super) fn counted(count: usize, what: &str) -> String {
    format!("{count} {what}{}", if count == 1 { "" } else { "s" })
}

/// One check of one object, waiting for its result.
pub(super) struct Entry<'a> {
    report: &'a mut Report,
    finding: Finding,
}

impl Entry<'_> {
    pub fn end<'f>(self, status: Status, message: impl AsRef<str>, fix: impl Into<Option<Fix<'f>>>) {
        let Self { report, finding } = self;
        let is_broken = |id| report.has(|found| found.check == id && found.status == Status::Fault);
        let fix = fix.into().filter(|_| !report.check.fixes_rest_on.is_some_and(is_broken));
        let has_docs = matches!(status, Status::Fault | Status::Warning);
        let finding = Finding {
            status,
            message: printable(message.as_ref()),
            fix: fix.map(|fix| printable(&fix.render(&report.cluster))),
            docs: has_docs.then(|| format!("{}#{}", checks::MANUAL, finding.check)),
            inconclusive: finding.inconclusive && status == Status::NotRun,
            ..finding
        };
        let next = report.findings.len();
        report.findings.entry(finding).or_insert(next);
    }

    pub fn caused_by(mut self, cause: &'static str) -> Self {
        self.finding.cause = Some(cause);
        self
    }

    /// For a check without which there is no verdict, such as one that the user asked for.
    pub fn needed(mut self) -> Self {
        self.finding.inconclusive = true;
        self
    }

    pub fn lacks(mut self, right: &'static str) {
        self.finding.right = Some(right);
        self.not_run(format!("it needs the right to {right}"));
    }

    pub fn failed(self, what: &str, right: &'static str, error: &api::Error) {
        // A quota or Pod Security answers 403 too, and only the text tells them from RBAC.
        match error.is(403) && error.to_string().contains(" cannot ") {
            true => self.lacks(right),
            false => self.not_run(format!("{what}: {error}")),
        }
    }

    pub fn pass(self, message: impl AsRef<str>) {
        self.end(Status::Passed, message, None);
    }

    pub fn note(self, message: impl AsRef<str>) {
        self.end(Status::Note, message, None);
    }

    pub fn not_run(self, message: impl AsRef<str>) {
        self.end(Status::NotRun, message, None);
    }

    /// For what only the real config, which could not be read, would confirm.
    pub fn by_default_config(self, message: String) {
        self.not_run(format!("by the default config, {message}"));
    }

    pub fn warning<'f>(self, message: impl AsRef<str>, fix: impl Into<Option<Fix<'f>>>) {
        self.end(Status::Warning, message, fix);
    }

    pub fn fault<'f>(self, message: impl AsRef<str>, fix: impl Into<Option<Fix<'f>>>) {
        self.end(Status::Fault, message, fix);
    }
}

impl Report {
    /// Begins a finding of the running check. `object` may be empty.
    pub(super) fn about(&mut self, object: &str) -> Entry<'_> {
        let finding = Finding {
            context: self.context.clone(),
            step: self.check.step,
            check: self.check.id,
            cause: None,
            status: Status::NotRun,
            object: crate::text::terminal::printable(object).into(),
            message: String::new(),
            fix: None,
            docs: None,
            inconclusive: false,
            right: None,
        };
        Entry { report: self, finding }
    }

    /// Looks among the findings so far about the present cluster.
    pub fn has(&self, is_it: impl Fn(&Finding) -> bool) -> bool {
        self.findings.keys().any(|finding| finding.context == self.context && is_it(finding))
    }

    pub fn is_empty(&self) -> bool {
        self.findings.is_empty()
    }

    pub fn outcome(&self) -> Outcome {
        match self.count(Status::Fault) {
            0 if self.findings.keys().any(|finding| finding.inconclusive) => Outcome::Inconclusive,
            0 => Outcome::Healthy,
            _ => Outcome::Fault,
        }
    }

    fn count(&self, status: Status) -> usize {
        self.findings.keys().filter(|finding| finding.status == status).count()
    }

    fn ordered(&self) -> Vec<&Finding> {
        let mut all: Vec<_> = self.findings.iter().collect();
        all.sort_by_key(|(finding, place)| (finding.step, **place));
        all.into_iter().map(|(finding, _)| finding).collect()
    }

    pub fn json(&self) -> serde_json::Value {
        let all = self.ordered();
        serde_json::json!({"verdict": self.outcome(), "firstFault": all.iter().find(|finding| finding.status == Status::Fault), "findings": all})
    }

    pub fn write_text(&self, out: &mut impl Write) -> std::io::Result<()> {
        let (all, bold) = (self.ordered(), Style::new().bold());
        let shown: Vec<_> = all.iter().filter(|finding| finding.right.is_none()).collect();
        for findings in shown.chunk_by(|a, b| a.step == b.step) {
            let title = match findings[0].step {
                Step::Federation => "1. Federation is on",
                Step::Account => "2. The right ServiceAccount",
                Step::Identity => "3. The identity matches",
                Step::Exchange => "4. The exchange works",
                Step::Beyond => "5. It is not sign-in at all",
                Step::Sameness => "Identities that clusters share",
            };
            writeln!(out, "{bold}{title}{bold:#}")?;
            findings.iter().try_for_each(|finding| finding.write(out))?;
        }
        let not_run = shown.iter().filter(|finding| finding.status == Status::NotRun).count();
        let sentence = |count, what, end| {
            if count == 0 { String::new() } else { format!(" {}{end}.", counted(count, what)) }
        };
        let not_run = sentence(not_run, "check", " did not run");
        writeln!(out)?;
        let rights: BTreeSet<_> = all.iter().filter_map(|finding| finding.right).collect();
        if !rights.is_empty() {
            writeln!(out, "Missing rights: {}.", Vec::from_iter(rights).join("; "))?;
        }
        let fault =
            all.iter().find(|finding| finding.status == Status::Fault).map(|first| ("First fault", first));
        match fault
            .or_else(|| all.iter().find(|finding| finding.inconclusive).map(|first| ("Inconclusive", first)))
        {
            Some((word, first)) => {
                let text = first.text();
                let line = text.lines().next().unwrap_or_default();
                let stop = if line.ends_with('?') { "" } else { "." };
                writeln!(out, "{bold}{word}:{bold:#} {line}{stop}{not_run}")
            }
            None => {
                let warnings = sentence(self.count(Status::Warning), "warning", "");
                writeln!(out, "{bold}No fault found.{bold:#}{warnings}{not_run}")
            }
        }
    }
}

impl Hash for Report {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.ordered().hash(state);
    }
}

impl Finding {
    fn text(&self) -> String {
        let context =
            self.context.as_deref().map(|context| format!("[{}] ", printable(context))).unwrap_or_default();
        let object = if self.object.is_empty() { String::new() } else { format!("{}: ", self.object) };
        format!("{context}{object}{}", self.message)
    }

    fn write(&self, out: &mut impl Write) -> std::io::Result<()> {
        const INDENT: &str = "\n           ";
        let (word, colour) = match self.status {
            Status::Passed => ("ok", AnsiColor::Green),
            Status::Fault => ("FAULT", AnsiColor::Red),
            Status::Warning => ("warning", AnsiColor::Yellow),
            Status::Note => ("note", AnsiColor::Cyan),
            Status::NotRun => ("not run", AnsiColor::Magenta),
        };
        let style = colour.on_default();
        write!(out, "  {style}{word:<8}{style:#} {}", self.text().replace('\n', INDENT))?;
        self.fix.iter().try_for_each(|fix| {
            write!(out, "{INDENT}fix: {}", fix.replace('\n', &format!("{INDENT}     ")))
        })?;
        self.docs.iter().try_for_each(|docs| write!(out, "{INDENT}see: {docs}"))?;
        writeln!(out)
    }
}

impl Status {
    /// What admission refuses is a fault, and what it warns of is a warning.
    pub fn of(finding: &crate::decision::finding::Finding) -> Self {
        if finding.refusal.is_some() { Self::Fault } else { Self::Warning }
    }
}
