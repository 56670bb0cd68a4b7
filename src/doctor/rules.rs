//! The part of step 3 that compares the clouds' rules with the pod.

use super::{
    Doctor,
    report::{Check, Report, Status, Step},
    signers::Signer,
};
use crate::trust::{Caller, Verdict, script};

pub fn check(doctor: &Doctor<'_>, signers: &[Signer<'_>], caller: Caller<'_>, report: &mut Report) {
    let config = &doctor.installation.config;
    let mut unchecked: Vec<_> = signers.iter().map(|signer| signer.provider).collect();
    for (file, document) in doctor.rules {
        // Two declarations of Vault read the same shape.
        let is_used = |name: &str| signers.iter().any(|signer| signer.provider == name);
        let readers = config.providers().filter(|provider| provider.recognizes(document));
        let Some(provider) = readers.min_by_key(|provider| !is_used(provider.name())) else {
            let why = "it is not a trust rule of a shape that podvisa knows. See docs/troubleshooting.md";
            report.about(Step::Identity, "rule", file).needed().not_run(why);
            continue;
        };
        unchecked.retain(|other| *other != provider.name());
        let ours: Vec<_> = signers.iter().filter(|signer| signer.provider == provider.name()).collect();
        let mut principals: Vec<_> = ours
            .iter()
            .filter_map(|signer| Some((signer, config.principal(signer.identity().ok()?)?)))
            .collect();
        if principals.iter().any(|(_, principal)| !principal.is_anothers(document)) {
            principals.retain(|(_, principal)| !principal.is_anothers(document));
        }
        if principals.is_empty() {
            let why = ours
                .iter()
                .find_map(|signer| Some(format!("{}: {}", signer.label, signer.identity().err()?)));
            let why = why.unwrap_or(format!(
                "the rule is for {}, and doctor sees no such identity here",
                provider.name()
            ));
            report.about(Step::Identity, "rule", file).needed().not_run(why);
        }
        for (signer, principal) in principals {
            let verdict = principal
                .judge(document, caller)
                .unwrap_or_else(|unknown| Verdict::CannotTell(unknown.to_string()));
            let fix = || {
                let commands = principal.mend(document, caller).ok().filter(|all| !all.is_empty());
                signer.qualify(principal, commands.map(|all| script(&all)))
            };
            tell(report.about(Step::Identity, "rule", file), verdict, fix);
        }
    }
    for provider in unchecked {
        report
            .about(Step::Identity, "rule", provider)
            .not_run("pass --rule FILE to compare the cloud's rule");
    }
}

pub fn tell(check: Check<'_>, verdict: Verdict, fix: impl FnOnce() -> Option<String>) {
    match verdict {
        Verdict::Admits => check.pass("the rule admits the pod"),
        Verdict::Loose(why) => {
            check.end(Status::Warning, format!("the rule admits the pod, but {why}"), None)
        }
        // Narrowing it would lock out whoever relies on its width.
        Verdict::TooWide(why) => {
            check.end(Status::Fault, format!("{why}. Find out who uses it before you narrow it"), None)
        }
        Verdict::Differs(why) => check.end(Status::Fault, why, fix()),
        Verdict::CannotTell(why) => check.needed().not_run(why),
    }
}
