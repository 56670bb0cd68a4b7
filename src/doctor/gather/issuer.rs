//! Learns the cluster's issuer, and fetches its keys as a token service would.

use super::Gatherer;
use crate::{
    doctor::snapshot::{Issuer, Snapshot, Unpublished},
    k8s::{
        api,
        issuer::{self, DISCOVERY_PATH, Discovery, KEYS_PATH, Keys},
    },
    providers::checks::KeySource,
    signin::exchange::{self, Error, Service},
};

impl Gatherer<'_> {
    pub(super) async fn issuer(
        &self,
        snapshot: &mut Snapshot,
        (namespace, name): &(String, String),
        key_source: KeySource,
    ) -> anyhow::Result<()> {
        // No cloud takes this audience, so the token is of no use to anyone.
        let token = self.token((namespace, name), "podvisa.dev/doctor", None).await;
        let (learnt, algorithm) = match &token {
            Ok(token) => {
                let named = issuer::claims(token).and_then(|claims| claims["iss"].as_str().map(String::from));
                (named, issuer::algorithm(token))
            }
            Err(_) => (issuer::name(&self.client).await.ok(), self.only_algorithm().await),
        };
        let inventory = &mut snapshot.inventory;
        inventory.own_issuer = learnt.or(inventory.given_issuer.take());
        inventory.given_issuer = None;
        let is_fetched = |name: &&str| match key_source {
            KeySource::Platform => false,
            KeySource::NearIssuer => true,
            KeySource::IssuerOrUpload | KeySource::Issuer => !issuer::is_internal(name),
        };
        let keys = match inventory.issuer().filter(is_fetched) {
            Some(name) => Some(published_keys(&exchange::client(&self.roots)?, name).await),
            None => None,
        };
        snapshot.issuer = Some(Issuer { token, algorithm, keys });
        Ok(())
    }

    /// Without a token, the cluster's keys show the algorithm if they all have the same.
    async fn only_algorithm(&self) -> Option<String> {
        let Keys { keys } = api::get_document(&self.client, KEYS_PATH).await.ok()?;
        let first = keys.first()?["alg"].as_str()?;
        keys.iter().all(|key| key["alg"] == first).then(|| first.to_owned())
    }
}

async fn fetch<T: serde::de::DeserializeOwned>(web: &reqwest::Client, url: &str) -> Result<T, Unpublished> {
    match Service::plain("the issuer").send(web.get(url), "").await {
        Ok(body) => serde_json::from_str(&body)
            .map_err(|error| Unpublished::Wrong(format!("{url} is not the expected JSON: {error}"))),
        Err(Error::Refused(exchange::Refusal { status, .. })) => {
            Err(Unpublished::Wrong(format!("{url} answers {status} to a caller with no credentials")))
        }
        Err(error) => Err(Unpublished::Unreachable(format!("{url}: {error}"))),
    }
}

async fn published_keys(web: &reqwest::Client, issuer: &str) -> Result<Keys, Unpublished> {
    let discovery: Discovery = fetch(web, &issuer::url(issuer, DISCOVERY_PATH)).await?;
    if discovery.issuer != issuer {
        let other = discovery.issuer.escape_debug();
        let why = format!("tokens name the issuer {issuer}, but its discovery document says {other}");
        return Err(Unpublished::Wrong(why));
    }
    fetch(web, &discovery.jwks_uri).await
}
