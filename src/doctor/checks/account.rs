//! Step 2: the pod uses the ServiceAccount that was meant.

use super::{
    annotations::{self, edit_account},
    guess::{guess, likeness},
    nodes,
};
use crate::{
    decision::{
        self,
        identity::Identities,
        keys::SKIP_LABEL,
        lint,
        pod::{Pod, Variable},
        rules::Rules,
        values::{DnsName, Switch},
    },
    doctor::{
        cases::{Case, Cases, NamedCase},
        fix::{Edit, Fix},
        report::{Entry, Report, Status, Step},
        target::Shape,
        wired,
    },
    inventory::kinds,
    providers::checks::KeySource,
};

/// The label with which a pod turns down an identity that its ServiceAccount offers, and what to say of that.
fn opting_out(rules: &Rules, offered: &Identities, pod: &Pod<'_>) -> Option<(&'static str, String)> {
    offered.iter().find_map(|identity| {
        let names = rules.injector(identity.provider())?.names();
        let label = names.asking_label.filter(|label| {
            pod.metadata.labels.get(label).is_some_and(|value| value.parse() == Ok(Switch(false)))
        })?;
        Some((
            label,
            format!(
                "ServiceAccount {} has {} identity, but the pod opts out with the label {label}",
                pod.spec.account_name(),
                names.title
            ),
        ))
    })
}

fn names_itself(case: &Case<'_>) -> bool {
    let may_say = |it: &&Variable<'_>| case.context().rules.may_give(&it.name);
    case.written().1.iter().any(|container| container.has_env_from || container.env.iter().any(may_say))
}

/// Whether an earlier check has found the cause, in an annotation of the pod or of its ServiceAccount.
fn has_bad_annotation(case: &Case<'_>, report: &Report) -> bool {
    let objects = [annotations::label(case.account()), case.owner.label()];
    report.has(|found| {
        let is_earlier = found.step == Step::Account && found.check != report.check.id;
        is_earlier && found.status == Status::Fault && objects.contains(&found.object)
    })
}

pub fn refused(case: &Case<'_>, entry: Entry<'_>, why: String) {
    match case.snapshot.lacks_config() {
        true => entry.needed().by_default_config(why),
        false => entry.fault(why, Fix::ByHand(case, "mend that")),
    }
}

pub fn elsewhere(Cases { snapshot, .. }: &Cases<'_>, report: &mut Report) {
    if let Err(error) = &snapshot.other_accounts {
        let right = "list serviceaccounts in all namespaces";
        report.about("").failed("cannot look for the ServiceAccount elsewhere", right, error);
    }
}

pub fn named(named @ NamedCase { case, .. }: &NamedCase<'_>, report: &mut Report) {
    let context = case.context();
    if has_bad_annotation(case, report) || (case.has_account() && decision::offered(context).0.is_err()) {
        return;
    }
    let entry = report.about(&kinds::label(named.object));
    match case.decision.unusable().map(|refusal| format!("{}{refusal}", context.if_refused())) {
        Some(why) => refused(case, entry, why),
        None => asks(named, entry),
    }
    // Where the platform hands over the keys, no rule names the cluster.
    let mut wired = named.wired().filter_map(|it| case.snapshot.config().principal(it));
    let is_unproven = wired.any(|it| it.token_service().key_source == KeySource::Platform);
    if is_unproven && case.snapshot.lacks_config() && case.snapshot.endpoints.is_none() {
        report.about(&kinds::label(named.object)).not_run("without podvisa's config, only --exchange can tell whether the pod's own settings are this cluster's");
    }
    // An identity of an earlier template is no fault, since a rollout may be under way.
    let (namespace, meant) = case.account();
    for pod in
        named.running.iter().filter(|_| named.shape == Shape::Template && named.identities().count() > 0)
    {
        let (_, name) = pod.account();
        if name != meant
            && case.snapshot.inventory.offered(namespace, name).is_empty()
            && !pod.is_being_deleted()
        {
            report.about(&pod.owner.label()).fault(
                format!("its template names {meant}, but a pod of it fell back to ServiceAccount {name}, which asks for no identity"),
                Fix::Edit(pod, Edit::Account(meant)),
            );
        }
    }
}

fn asks(named @ NamedCase { case, offered, .. }: &NamedCase<'_>, entry: Entry<'_>) {
    let Case { snapshot, pod, decision, .. } = case;
    let (context, exists, (_, name)) = (case.context(), case.has_account(), case.account());
    let identities = if named.is_account() { offered } else { &decision.identities };
    let has_unserved = lint::unserved(context).next().is_some();
    let may_have_meant_another = name == "default" && guess(case).is_some();
    // A label alone gives an identity, which is of no use unless the container says which.
    let fell_back =
        may_have_meant_another && offered.is_empty() && !named.is_account() && !names_itself(case);
    if exists && !identities.is_empty() && !fell_back {
        if named.is_account() || decision.chosen.iter().any(|containers| !containers.is_empty()) {
            return entry.pass(format!("ServiceAccount {name} asks for {identities}"));
        }
        let fix = match pod.metadata.annotations.iter().any(|(key, _)| key.ends_with("containers")) {
            true => Fix::ByHand(case, "correct the list"),
            false => edit_account(snapshot, case.account()),
        };
        entry.fault("the container lists leave no container with an identity", fix);
    } else if exists && named.wired().next().is_some() {
        let all = Vec::from_iter(named.wired().map(|it| format!("{}: {}", it.provider(), it.who())));
        entry.pass(format!(
            "ServiceAccount {name} asks podvisa for nothing, and the pod brings its own {}",
            all.join("; ")
        ));
    } else if exists && !offered.is_empty() && pod.metadata.labels.get(SKIP_LABEL).is_some() {
        let fix = Fix::Edit(case, Edit::RemoveLabel(SKIP_LABEL));
        entry.fault(format!("it opts out with the label {SKIP_LABEL}"), fix);
    } else if let Some((label, message)) = opting_out(context.rules, offered, pod).filter(|_| exists) {
        entry.fault(message, Fix::Edit(case, Edit::RemoveLabel(label)));
    } else if exists && !case.miswired.is_empty() {
        // Step 3 says what is wrong with the identity that it brings itself.
    } else if let Some((container, variable)) = wired::own_token(case) {
        entry.needed().not_run(format!(
            "ServiceAccount {name} asks podvisa for nothing, and container {container} brings its own {variable} and token, which doctor does not judge"
        ));
    } else if let Some((_, provider)) = snapshot.unrecovered.iter().find(|(account, _)| account == name) {
        entry.needed().not_run(format!(
            "its pods have an identity of {provider:?} that only podvisa's config explains; pass --config"
        ));
    } else if exists && snapshot.config_problem().is_some() && has_unserved {
        // The check of its annotations has said that the config decides.
    } else if exists && (nodes::is_on_platform(snapshot, None) || has_unserved) && !may_have_meant_another {
        entry.note(format!(
            "ServiceAccount {name} asks podvisa for nothing; the cloud's own mechanism may serve it"
        ));
    } else {
        asks_for_nothing(named, entry);
    }
}

fn asks_for_nothing(named @ NamedCase { case, .. }: &NamedCase<'_>, entry: Entry<'_>) {
    let (snapshot, exists, (namespace, name)) = (case.snapshot, case.has_account(), case.account());
    let fact = match (exists, name) {
        (false, _) => format!("ServiceAccount {name} does not exist"),
        (true, "default") if !named.is_account() => {
            "it fell back to ServiceAccount default, which asks for no identity".into()
        }
        _ => format!("ServiceAccount {name} asks for no identity"),
    };
    if annotations::writer(snapshot, case.account()).is_some() && snapshot.config_problem().is_none() {
        return entry.fault(
            fact,
            edit_account(snapshot, case.account()).then(Fix::Advice("Add the annotation there")),
        );
    }
    let annotate = match name {
        // An annotation there would reach every pod that names no ServiceAccount.
        "default" => Fix::Advice("Give it a ServiceAccount of its own, with a provider's annotation"),
        // Nothing checks the name in a custom kind's template, and kubectl could take it for a flag.
        _ if name.parse::<DnsName>().is_err() => Fix::Advice("Give it a ServiceAccount with a valid name"),
        _ => {
            let key = snapshot.config().rules.keys().find(|key| key.is_main).map_or("KEY", |key| &key.name);
            Fix::Annotate { namespace, name, key, creates: !exists }
        }
    };
    match guess(case) {
        Some((home, other)) if home != namespace => entry.fault(
            format!("{fact}; {home}/{other} has one, but a pod can use only its own namespace's"),
            annotate,
        ),
        Some((_, other)) if named.shape == Shape::Account => {
            entry.fault(format!("{fact}; the similar {other} has one"), annotate)
        }
        Some((_, other)) => {
            let (fix, meant) =
                (Fix::Edit(case, Edit::Account(other)), format!("it is meant to run as {other}"));
            let fix = match (exists, name) {
                (_, "default") if likeness(&case.owner, other).is_none() => Fix::IfMeant(meant, fix.into()),
                (false, _) | (_, "default") => fix,
                (true, _) => {
                    Fix::IfMeant(format!("{meant}, and needs none of the rights of {name}"), fix.into())
                }
            };
            entry.fault(format!("{fact}; {other} has one"), fix)
        }
        None if exists && snapshot.config_problem().is_some() => {
            entry.needed().not_run(format!("{fact}, unless a binding in podvisa's config gives it one"))
        }
        None => entry.fault(fact, annotate),
    }
}

/// For one pod among many. Most ask for nothing and are right, so only a ServiceAccount of the workload's name counts.
pub fn namesake(case: &Case<'_>, report: &mut Report) {
    let (inventory, (namespace, name)) = (&case.snapshot.inventory, case.account());
    let namesake = case.owner.name().rsplit('/').next().unwrap_or_default();
    if !case.snapshot.is_named()
        && name == "default"
        && inventory.survey.has(namespace, namesake)
        && !inventory.offered(namespace, namesake).is_empty()
        && inventory.offered(namespace, name).is_empty()
        && case.pod.metadata.labels.get(SKIP_LABEL).is_none()
        && !has_bad_annotation(case, report)
    {
        let message = format!("it fell back to ServiceAccount default; {namesake} has an identity");
        report.about(&case.owner.label()).fault(message, Fix::Edit(case, Edit::Account(namesake)));
    }
}
