//! Reads what a ServiceAccount and its Namespace ask of Google.

use super::{
    identity::{self, Choices, Delivery, GcpIdentity},
    keys,
};
use crate::{
    decision::{
        Refusal,
        finding::Kind,
        sources::{Found, Origin, Sources},
        values::{Audience, Seconds, Switch},
    },
    providers::gcp::{
        Federation, Gcp, Settings,
        settings::{Email, UsableProvider},
        signin::metadata,
    },
};

/// What pfnet's webhook gives a token for.
pub const ANNOTATED_PROVIDER_AUDIENCE: &str = "sts.googleapis.com";

/// On GKE the node's metadata server acts on this key, and a file would take its place.
fn gke_account<'s>(gcp: &Gcp, sources: &'s Sources<'_>) -> Option<Found<'s>> {
    sources.find(&keys::GKE_ACCOUNT).filter(|_| gcp.settings.covers(sources.account.namespace))
}

/// The nearest annotation that asks for Google, unless an opt-out is at least as near.
pub fn request<'s>(gcp: &'s Gcp, sources: &'s Sources<'_>) -> Result<Option<Found<'s>>, Refusal> {
    let others = [&gcp.keys.provider, &gcp.keys.account, &keys::CONFIG_MAP].map(|key| sources.find(key));
    let implied =
        others.into_iter().chain([gke_account(gcp, sources)]).flatten().max_by_key(|found| found.origin);
    match sources.find(&keys::SWITCH) {
        Some(switch) if Some(switch.origin) >= implied.map(|found| found.origin) => {
            Ok(sources.parse::<Switch>(switch)?.0.then_some(switch))
        }
        _ => Ok(implied),
    }
}

fn choices(gcp: &Gcp, sources: &Sources<'_>) -> Result<Choices, Refusal> {
    let provider = sources.identity::<UsableProvider>(&gcp.keys.provider)?.map(|usable| usable.0);
    let email = match (gke_account(gcp, sources), sources.find(&gcp.keys.account)) {
        (Some(gke), Some(other)) if gke.origin == other.origin && gke.value != other.value => {
            return Err(sources
                .refuse(gke, format_args!("{} names another account. Keep one of the two", other.key.name)));
        }
        (gke, other) => gke.into_iter().chain(other).max_by_key(|found| found.origin),
    };
    let email: Option<Email> = email.map(|found| sources.parse(found)).transpose()?;
    let lifetime = sources.setting(&keys::LIFETIME).or(gcp.settings.impersonation_lifetime);
    Ok(Choices { provider, lifetime: lifetime.filter(|_| email.is_some()), email })
}

/// `guard.rs` asks the same in CEL.
pub fn resolve(gcp: &Gcp, sources: &Sources<'_>) -> Result<Option<GcpIdentity>, Refusal> {
    let Some(request) = request(gcp, sources)? else {
        if let Some(found) = sources.find(&keys::MODE).filter(|_| sources.find(&keys::SWITCH).is_none()) {
            sources.doubt(found, "ignored: nothing asks for a Google identity (see podvisa.dev/gcp)");
        }
        return Ok(None);
    };
    let (settings, account) = (&gcp.settings, sources.account);
    let choices = choices(gcp, sources)?;
    let federation = Federation::find(gcp, account.namespace, choices.provider.as_ref())
        .map_err(|why| Refusal { needs_config: true, ..sources.refuse(request, why) })?;
    let subject = federation.subject(account.namespace, account.name);
    let (audience, usual_lifetime) = match &federation {
        Federation::Fleet { pool, .. } => (pool.to_string(), 172_800),
        Federation::Plain(_) => (plain_audience(gcp, sources, &federation, &choices, &subject), 86_400),
    };
    let lifetime = sources.lifetime(
        &gcp.keys.expiration,
        settings.token_expiration.unwrap_or(Seconds(usual_lifetime)),
        3600,
    );
    if matches!(federation, Federation::Plain(_)) && lifetime > 86_400 {
        let message = format!(
            "the token lasts {lifetime} seconds, and Google's STS refuses one that is older than 24 hours. \
             Lower {} or gcp.tokenExpiration",
            gcp.keys.expiration.name
        );
        let origin = sources.find(&gcp.keys.expiration).map_or(Origin::ServiceAccount, |found| found.origin);
        sources.note(Kind::DoubtfulValue(origin).with(message));
    }
    Ok(Some(GcpIdentity {
        delivery: delivery(gcp, sources, &federation, &choices)?,
        variables: identity::variables(gcp, &choices),
        settings: settings.clone(),
        keys: gcp.keys.clone(),
        federation,
        choices,
        audience,
        subject,
        lifetime,
    }))
}

fn plain_audience(
    gcp: &Gcp,
    sources: &Sources<'_>,
    federation: &Federation,
    choices: &Choices,
    subject: &str,
) -> String {
    if subject.len() > 127 {
        let message =
            format!("Google takes subjects of up to 127 bytes and this one has {}: {subject}", subject.len());
        sources.note(Kind::DoubtfulValue(Origin::ServiceAccount).with(message));
    }
    let own = sources.setting::<Audience>(&gcp.keys.audience);
    own.map_or_else(|| configured_audience(&gcp.settings, federation, choices), |own| own.to_string())
}

/// The audience for a plain provider when no annotation names one.
pub fn configured_audience(settings: &Settings, federation: &Federation, choices: &Choices) -> String {
    match &settings.audience {
        Some(audience) => audience.to_string(),
        None if choices.provider.is_some() => ANNOTATED_PROVIDER_AUDIENCE.into(),
        None => format!("https:{}", federation.sts_audience()),
    }
}

fn delivery(
    gcp: &Gcp,
    sources: &Sources<'_>,
    federation: &Federation,
    choices: &Choices,
) -> Result<Delivery, Refusal> {
    if sources.find(&keys::MODE).is_none()
        && let Some(found) =
            sources.find(&keys::HOSTNAME).filter(|found| found.value.parse() == Ok(Switch(true)))
    {
        sources.doubt(found, "ignored: it needs podvisa.dev/gcp-mode: metadata");
    }
    match (sources.asking_for_sidecar(&keys::MODE).is_some(), sources.find(&keys::CONFIG_MAP)) {
        (true, Some(found)) => {
            Err(sources.refuse(found, "podvisa.dev/gcp-mode: metadata reads no file. Keep one of the two"))
        }
        (true, None) => Ok(Delivery::Metadata(metadata::part(gcp, sources, federation, choices))),
        (false, Some(found)) => Ok(Delivery::OwnFile(sources.parse(found)?)),
        (false, None) => Ok(Delivery::File),
    }
}
