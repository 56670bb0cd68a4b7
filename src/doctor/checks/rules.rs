//! Step 3: the clouds' rules admit the pod, and not everyone.

use crate::{
    doctor::{
        cases::NamedCase,
        fix::Fix,
        report::{Entry, Report},
        signers::Signer,
        snapshot::Snapshot,
    },
    providers::Principal,
    trust::{Caller, Verdict, rule::Member, script},
};

pub fn compare(named: &NamedCase<'_>, report: &mut Report) {
    let (snapshot, signers, caller) = (named.case.snapshot, named.signers(), named.caller());
    // A relay is admitted by the rule of its basis.
    let has_rule = |signer: &&Signer<'_>| !signer.identity().is_ok_and(|it| it.basis().is_some());
    let (config, mut unchecked) =
        (snapshot.config(), Vec::from_iter(signers.iter().filter(has_rule).map(|it| it.provider)));
    for (file, document) in &snapshot.rules {
        let is_used = |name: &str| signers.iter().any(|signer| signer.provider == name);
        let Some(provider) =
            config.readers_of(document).map(|it| it.name()).min_by_key(|name| !is_used(name))
        else {
            report.about(file).needed().not_run(match snapshot.lacks_config() {
                true => "it may be a rule of a provider that only podvisa's config declares. Pass --config",
                false => "it is not a trust rule of a shape that podvisa knows",
            });
            continue;
        };
        unchecked.retain(|other| *other != provider);
        let mut ours = signers.iter().filter(|signer| signer.provider == provider);
        let mut verdicts = Vec::from_iter(ours.clone().filter_map(|signer| {
            let principal = config.principal(signer.identity().ok()?)?;
            let verdict = principal.judge(document, caller);
            Some((signer, principal, verdict.unwrap_or_else(|why| Verdict::NotJudged(why.to_string()))))
        }));
        // Containers may have roles of their own, and each document is about one.
        if verdicts.iter().any(|(.., verdict)| !matches!(verdict, Verdict::OtherTarget(_))) {
            verdicts.retain(|(.., verdict)| !matches!(verdict, Verdict::OtherTarget(_)));
        }
        if verdicts.is_empty() {
            let why = ours.find_map(|signer| Some(format!("{}: {}", signer.label, signer.identity().err()?)));
            let why =
                why.unwrap_or(format!("the rule is for {provider}, and doctor sees no such identity here"));
            report.about(file).needed().not_run(why);
        }
        for (signer, principal, verdict) in verdicts {
            let own =
                || principal.fix(document, &Member::alone(principal, caller)).map(|steps| script(&steps));
            let fix = || signer.qualify(principal, own().or_else(|| whole(snapshot, principal, caller)));
            tell(report.about(file), &verdict, fix);
        }
    }
    for provider in unchecked {
        report.about(provider).not_run("pass --rule FILE to compare the cloud's rule");
    }
}

/// The script of `podvisa trust`.
pub fn whole(snapshot: &Snapshot, principal: &dyn Principal, caller: Caller<'_>) -> Option<String> {
    let format = snapshot.config().provider(principal.provider())?;
    let steps = Member::alone(principal, caller).rule(format, &mut Default::default()).ok()?.steps;
    (!steps.is_empty()).then(|| script(&steps))
}

pub fn tell(entry: Entry<'_>, verdict: &Verdict, fix: impl FnOnce() -> Option<Fix<'static>>) {
    match verdict {
        Verdict::Admits => entry.pass("the rule admits the pod"),
        Verdict::Loose(why) => entry.warning(format!("the rule admits the pod, but {why}"), None),
        // Narrowing it would lock out whoever relies on its width.
        Verdict::TooWide(why) => {
            entry.fault(format!("{why}. Find out who uses it before you narrow it"), None)
        }
        Verdict::Differs(why) => entry.fault(why, fix()),
        Verdict::Denies(why) | Verdict::OtherTarget(why) => entry.fault(why, None),
        Verdict::NotJudged(why) => entry.needed().not_run(why),
    }
}
