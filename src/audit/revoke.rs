//! Hands each provider what may admit the ServiceAccounts that are to lose their access.

use std::collections::BTreeSet;

use serde_json::Value;

use super::admitted::Error;
use crate::{
    decision::{self, Context, identity::Identities},
    inventory::Inventory,
    trust::{
        NoIssuer, Trust,
        revoke::{Document, Request, Revocation, Revoked},
    },
};

const LEFT_OUT: &str = "is left out, unless you pass its rule with --rule";

/// With its provider.
pub type Revocations = Vec<(String, Revocation)>;

/// `name` is `None` for the whole namespace. The inventories hold no other ServiceAccounts.
pub fn revocations(
    inventories: &[Inventory],
    (namespace, name): (&str, Option<&str>),
    documents: &[(String, Value)],
    warnings: &mut BTreeSet<String>,
) -> Result<Revocations, Error> {
    let (mut all, mut known) = (Revocations::new(), BTreeSet::new());
    for inventory in inventories {
        let (issuer, mut own_warnings) = (inventory.issuer().ok_or(NoIssuer)?, Vec::new());
        let uids = Vec::from_iter(inventory.callers().filter_map(|caller| caller.uid));
        let token_issuer = inventory.caller(namespace, "").token_issuer;
        let revoked = Revoked { namespace, name, uids: &uids, issuer, token_issuer };
        let on_platform = inventory.survey.config.on_platform(issuer);
        let config = on_platform.as_ref().unwrap_or(&inventory.survey.config);

        // A binding still says what a ServiceAccount had after it is gone.
        let names = BTreeSet::from_iter(inventory.callers().map(|caller| caller.name).chain(name));
        let contexts = names
            .iter()
            .map(|name| Context { rules: &config.rules, ..inventory.survey.context(namespace, name) });
        let asked: Vec<Identities> = contexts.clone().map(decision::usable).collect();
        let mut add = |provider: &str, revocation| {
            let revocation = (provider.to_owned(), revocation);
            // The clusters of a fleet have the same principals.
            if !all.contains(&revocation) {
                all.push(revocation);
            }
        };
        for (context, asked) in contexts.zip(&asked) {
            let mut gaps = unusable(inventory, context, asked);
            for (provider, who) in earlier(inventory, context, asked) {
                match config.provider(provider).and_then(|it| it.revoke_earlier(who)) {
                    Some(revocation) => add(provider, revocation),
                    None => gaps.push(format!("a running pod has {who} of {provider}")),
                }
            }
            let name = context.account.name;
            own_warnings.extend(
                gaps.iter().map(|why| format!("an identity of {namespace}/{name} {LEFT_OUT}: {why}")),
            );
        }

        for provider in config.providers() {
            let mut request = Request { revoked, identities: Vec::new(), documents: Vec::new() };
            for principal in asked.iter().filter_map(|all| config.principal(all.of(provider.name())?)) {
                match principal.check_words() {
                    Ok(()) => request.identities.push(principal as &dyn Trust),
                    Err(why) => own_warnings.push(format!("an identity {LEFT_OUT}: {why}")),
                }
            }
            for ((file, value), number) in
                documents.iter().zip(1..).filter(|((_, value), _)| provider.recognizes(value))
            {
                known.insert(number);
                let readings = provider.read(value, Some(issuer))?;
                for reading in &readings {
                    let rule = reading.target.as_deref().unwrap_or(file);
                    own_warnings
                        .extend(reading.not_judged.iter().map(|why| format!("{rule} is not judged: {why}")));
                }
                request.documents.push(Document { file, number, value, readings });
            }
            for revocation in provider.revoke(&request) {
                add(provider.name(), revocation);
            }
        }
        warnings.extend(own_warnings.iter().map(|warning| inventory.about(warning)));
    }
    match documents.iter().zip(1..).find(|(_, number)| !known.contains(number)) {
        Some(((file, _), _)) => Err(Error::Unknown(file.clone())),
        None => Ok(all),
    }
}

/// Why a ServiceAccount asks for an identity that `asked` lacks.
fn unusable(inventory: &Inventory, context: Context<'_>, asked: &Identities) -> Vec<String> {
    let (namespace, name) = (context.account.namespace, context.account.name);
    let refusal = decision::requested(context).0.err().map(|refusal| refusal.message);
    let unserved = inventory.unserved(inventory.caller(namespace, name));
    let unserved = unserved.filter(|(provider, _)| asked.of(provider).is_none()).map(|(_, reason)| reason);
    refusal.into_iter().chain(unserved).collect()
}

/// The identities that its running pods have and `asked` lacks, each after its provider.
fn earlier<'a>(
    inventory: &'a Inventory,
    context: Context<'_>,
    asked: &Identities,
) -> Vec<&'a (String, String)> {
    let account = (context.account.namespace.into(), context.account.name.into());
    let counts = inventory.pods.as_ref().and_then(|usage| usage.0.get(&account));
    let all = counts.into_iter().flat_map(|counts| counts.keys());
    all.filter(|(provider, who)| asked.of(provider).is_none_or(|now| now.who() != *who)).collect()
}
