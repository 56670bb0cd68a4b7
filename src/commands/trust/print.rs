//! Prints rules as JSON, as Terraform, or as one script that can be pasted, sourced or piped to a shell.

use std::{
    collections::HashSet,
    io::{self, Write},
};

use serde_json::{Value, json};

use crate::{
    audit::merge::Rules,
    commands::{output::write_json, scope::warn},
    text::terminal::printable,
    trust::{rule::Rule, shell},
};

fn each(rules: &Rules) -> impl Iterator<Item = (&str, &Rule)> {
    rules.iter().flat_map(|(provider, all)| all.iter().map(move |merged| (&**provider, merged)))
}

/// Adds the rule's fields and commands to an object.
pub fn with_fields(mut all: Value, rule: &Rule) -> Value {
    for (field, value) in rule.fields.as_object().into_iter().flatten() {
        all[field] = value.clone();
    }
    all["commands"] = rule.steps.iter().map(|step| &*step.command).collect();
    all
}

pub fn json(out: impl Write, rules: &Rules) -> io::Result<()> {
    let one = |(provider, merged): (&str, &Rule)| {
        with_fields(
            json!({"provider": provider, "target": merged.target, "serviceAccounts": merged.accounts}),
            merged,
        )
    };
    write_json(out, &json!({"rules": each(rules).map(one).collect::<Value>()}))
}

pub fn text(out: impl Write, rules: &Rules) -> io::Result<()> {
    let parts = each(rules).map(|(provider, merged)| {
        let accounts = merged.accounts.iter().map(|account| format!("for {account}"));
        ([format!("=== {provider}: {} ===", merged.target)].into_iter().chain(accounts).collect(), merged)
    });
    script(out, parts)
}

pub fn terraform(mut out: impl Write, rules: &Rules) -> io::Result<()> {
    writeln!(out, "# Made by podvisa trust.")?;
    let mut written = HashSet::new();
    for (provider, merged) in each(rules) {
        match &merged.terraform {
            Ok(blocks) => {
                let new =
                    blocks.iter().map(ToString::to_string).filter(|block| written.insert(block.clone()));
                new.into_iter().try_for_each(|block| write!(out, "\n{block}"))?;
            }
            Err(why) => {
                let remark = format!(
                    "no Terraform for {provider}'s {}: {why}. See the output without -o",
                    merged.target
                );
                warn(&remark);
                writeln!(out, "\n# There is {}.", printable(&remark))?;
            }
        }
    }
    Ok(())
}

/// Each rule stands under its title's lines and its fields.
pub fn script<'a>(
    mut out: impl Write,
    parts: impl Iterator<Item = (Vec<String>, &'a Rule)>,
) -> io::Result<()> {
    let parts = parts.map(|(mut comments, rule)| {
        let fields = rule.fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        comments.extend(fields.map(|(field, value)| match value.as_str() {
            Some(text) => format!("{field}: {text}"),
            None => format!("{field}: {value:#}"),
        }));
        (comments, &*rule.steps)
    });
    write!(out, "{}", shell::parts(&Vec::from_iter(parts)))
}
