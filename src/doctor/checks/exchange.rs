//! Step 4: what each token service made of a token, and where to look when it was accepted.

use super::{issuer::TOKEN_RIGHT, network, rules};
use crate::{
    doctor::{
        cases::{Cases, NamedCase},
        report::{Entry, Report, Status, Step},
        signers::Signer,
    },
    providers::Principal,
    signin::{SignedIn, exchange::Error, usual_remedy},
    trust::{Caller, Verdict},
};

/// The error says why no token is sent for it.
pub fn triable<'a>(named: &NamedCase<'_>, signer: &'a Signer<'_>) -> Result<&'a dyn Principal, String> {
    let (snapshot, (_, account)) = (named.case.snapshot, named.case.account());
    let mut flags = snapshot.endpoints.iter().flat_map(|endpoints| endpoints.keys());
    if let Some((variable, flag)) =
        signer.address.filter(|(_, flag)| !flags.clone().any(|given| given == flag))
    {
        return Err(format!(
            "doctor sends no token to an address that a pod names. To try the one in {variable}, pass it as --{flag}"
        ));
    }
    let has_address = flags.any(|flag| flag.starts_with(signer.provider));
    if !has_address && snapshot.unrecovered.contains(&(account.into(), signer.provider.into())) {
        return Err("only podvisa's config names its token service; pass --config".into());
    }
    Ok(snapshot.config().principal(signer.identity()?).ok_or("podvisa cannot sign in there")?)
}

pub fn results(Cases { snapshot, named, .. }: &Cases<'_>, report: &mut Report) {
    let keys_are_published =
        report.has(|found| found.check == "issuer-keys" && found.status == Status::Passed);
    for (at, named) in named.iter().enumerate() {
        let (signers, caller) = (named.signers(), Caller { keys_are_published, ..named.caller() });
        match (&snapshot.endpoints, &signers[..]) {
            (None, []) => {}
            (None, _) => report.about("").not_run("pass --exchange to trade a token with the cloud"),
            (Some(_), []) => report.about("").needed().not_run("doctor sees no identity that it could try"),
            (Some(_), signers) => {
                for signer in signers {
                    let entry = report.about(&signer.label).needed();
                    match (triable(named, signer), snapshot.exchanges.get(&(at, signer.label.clone()))) {
                        (Err(why), _) => entry.not_run(why),
                        (_, None) => entry.not_run("it was not tried"),
                        (_, Some(Err(error))) => entry.failed("cannot request a token", TOKEN_RIGHT, error),
                        (Ok(principal), Some(Ok(result))) => {
                            let fix = |own: Option<String>| {
                                signer.qualify(
                                    principal,
                                    own.or_else(|| rules::whole(snapshot, principal, caller)),
                                )
                            };
                            tell(entry, principal, caller, result, fix);
                        }
                    }
                }
            }
        }
    }
}

/// `fix` takes the provider's own commands, and falls back to its whole rule.
fn tell(
    entry: Entry<'_>,
    principal: &dyn Principal,
    caller: Caller<'_>,
    result: &Result<SignedIn, Error>,
    fix: impl FnOnce(Option<String>) -> Option<crate::doctor::fix::Fix<'static>>,
) {
    match result {
        Err(error @ Error::Refused(refusal)) if !error.is_transient() => match refusal.explanation() {
            Some((cause, meaning)) => {
                let remedy = principal.remedy(cause, refusal, caller).or_else(|| usual_remedy(cause, caller));
                entry.fault(format!("{meaning}\n{refusal}"), fix(remedy))
            }
            // A proxy's page says nothing of the token.
            None if refusal.code.is_empty() && refusal.description.starts_with('<') => {
                entry.not_run(format!("the reply is not a token service's\n{refusal}"));
            }
            None => {
                let text = "the token service turned the token down, for a reason that podvisa does not know";
                entry.fault(format!("{text}\n{refusal}"), None);
            }
        },
        Err(error) => entry.not_run(error.to_string()),
        Ok(SignedIn { who, verdict: Verdict::Admits }) => {
            entry.pass(format!("from this machine, the ServiceAccount signs in as {who}"))
        }
        Ok(SignedIn { verdict, .. }) => rules::tell(entry, verdict, || fix(None)),
    }
}

/// For each signer that signed in: its case, and the command that shows what it may do.
fn signed_in<'c>(cases: &'c Cases<'_>) -> Vec<(&'c NamedCase<'c>, String)> {
    let mut all = Vec::new();
    for (at, named) in cases.named.iter().enumerate() {
        for signer in named.signers() {
            let result = cases.snapshot.exchanges.get(&(at, signer.label.clone()));
            if matches!(result, Some(Ok(Ok(SignedIn { verdict: Verdict::Admits, .. })))) {
                all.extend(triable(named, &signer).map(|principal| (named, principal.permissions())));
            }
        }
    }
    all
}

pub fn from_where(cases: &Cases<'_>, report: &mut Report) {
    for whoami in signed_in(cases).into_iter().filter_map(|(named, _)| network::whoami(named.sample())) {
        let whoami = whoami.render(&report.cluster);
        report
            .about("")
            .note(format!("that proves nothing of the pod's own network. To try it from there:\n{whoami}"));
    }
}

/// A fresh token proves nothing of a container that something else stops.
pub fn permissions(cases: &Cases<'_>, report: &mut Report) {
    let mut commands = Vec::from_iter(signed_in(cases).into_iter().map(|(_, command)| command));
    commands.dedup();
    let is_stopped =
        report.has(|it| it.inconclusive || (it.status == Status::Fault && it.step < Step::Exchange));
    if commands.is_empty() || is_stopped {
        return;
    }
    let claim = match report.has(|found| found.status == Status::Warning && found.step >= Step::Identity) {
        true => "a fresh token is accepted. If no warning above applies,",
        false => "sign-in works, so",
    };
    report.about("").note(format!(
        "{claim} an \"access denied\" that names the pod's identity is a missing permission.\n\
         One that names another, such as the node's, comes from a program that ignores it.\n\
         Look with:\n{}",
        commands.join("\n")
    ));
}
