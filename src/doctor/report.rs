//! Findings, in the order of the chain, as text or JSON.

use std::{collections::HashMap, io::Write};

use anstyle::{AnsiColor, Style};
use serde::Serialize;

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
    step: Step,
    check: &'static str,
    status: Status,
    #[serde(skip_serializing_if = "String::is_empty")]
    object: String,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

#[derive(Debug, Default)]
pub struct Report {
    /// The context that findings are about now, when there are several.
    pub context: Option<String>,
    /// Each with its place in the order. The pods of one owner give one finding.
    findings: HashMap<Finding, usize>,
}

/// One check of one object, waiting for its result.
pub struct Check<'a> {
    report: &'a mut Report,
    finding: Finding,
}

impl Check<'_> {
    pub fn end(self, status: Status, message: impl Into<String>, fix: Option<String>) {
        let (findings, finding) =
            (&mut self.report.findings, Finding { status, message: message.into(), fix, ..self.finding });
        let next = findings.len();
        findings.entry(finding).or_insert(next);
    }

    pub fn pass(self, message: impl Into<String>) {
        self.end(Status::Passed, message, None);
    }

    pub fn not_run(self, message: impl Into<String>) {
        self.end(Status::NotRun, message, None);
    }

    pub fn fault(self, message: impl Into<String>, fix: impl Into<String>) {
        self.end(Status::Fault, message, Some(fix.into()));
    }
}

impl Report {
    pub fn about(&mut self, step: Step, check: &'static str, object: &str) -> Check<'_> {
        let context = self.context.clone();
        let finding = Finding {
            context,
            step,
            check,
            status: Status::NotRun,
            object: object.into(),
            message: String::new(),
            fix: None,
        };
        Check { report: self, finding }
    }

    pub fn has_fault_in(&self, step: Step) -> bool {
        self.findings.keys().any(|finding| {
            finding.status == Status::Fault && finding.step == step && finding.context == self.context
        })
    }

    pub fn count(&self, status: Status) -> usize {
        self.findings.keys().filter(|finding| finding.status == status).count()
    }

    fn ordered(&self) -> Vec<&Finding> {
        let mut all: Vec<_> = self.findings.iter().collect();
        all.sort_by_key(|(finding, place)| (finding.step, **place));
        all.into_iter().map(|(finding, _)| finding).collect()
    }

    pub fn json(&self) -> serde_json::Value {
        let all = self.ordered();
        serde_json::json!({"firstFault": all.iter().find(|finding| finding.status == Status::Fault), "findings": all})
    }

    pub fn write_text(&self, out: &mut impl Write) -> std::io::Result<()> {
        let (all, bold) = (self.ordered(), Style::new().bold());
        for findings in all.chunk_by(|a, b| a.step == b.step) {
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
        let not_run = match self.count(Status::NotRun) {
            0 => String::new(),
            1 => " 1 check did not run.".into(),
            many => format!(" {many} checks did not run."),
        };
        match all.iter().find(|finding| finding.status == Status::Fault) {
            Some(first) => writeln!(
                out,
                "\n{bold}First fault:{bold:#} {}.{not_run}",
                first.text().lines().next().unwrap_or_default()
            ),
            None => writeln!(out, "\n{bold}No fault found.{bold:#}{not_run}"),
        }
    }
}

impl Finding {
    /// Names and messages come from the cluster and the clouds, and must not steer a terminal.
    fn text(&self) -> String {
        let context = self.context.as_ref().map(|context| format!("[{context}] ")).unwrap_or_default();
        let object = if self.object.is_empty() { String::new() } else { format!("{}: ", self.object) };
        format!("{context}{object}{}", self.message).replace(|c: char| c.is_control() && c != '\n', " ")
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
        writeln!(out)
    }
}
