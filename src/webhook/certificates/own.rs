//! Runs podvisa's own CA: shares it through a Secret, publishes it in `caBundle`, and renews the leaf.
//!
//! Every replica does the same, with conditional writes and no leader.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::{admissionregistration::v1::MutatingWebhookConfiguration, core::v1::Secret},
};
use kube::{Api, Client, api::Patch};
use serde_json::json;
use tokio::{sync::Notify, time::timeout};

use super::{
    Current,
    authority::{self, Authority},
    rotation,
};
use crate::{
    k8s::{
        api,
        collection::Collection,
        watch::{self, Health},
    },
    net::tasks::Tasks,
    webhook::metrics::Metrics,
};

const KEY: &str = "authorities.json";
const LEAF_LIFETIME: Duration = Duration::from_secs(30 * 86_400);
/// Expiry is judged by the wall clock on a short tick, since a suspended machine stops timers.
const TICK: Duration = Duration::from_millis(500);
const RESYNC: Duration = Duration::from_secs(300);

pub struct OwnCa {
    pub client: Client,
    pub namespace: String,
    pub service: String,
    pub secret: String,
    pub webhook: String,
    pub lifetime: Duration,
}

#[derive(Default)]
struct State {
    /// What the Secret held. A deleted Secret is restored from it.
    known: Vec<Authority>,
    published: Vec<(Authority, Timestamp)>,
    /// The CA that signed the leaf, and when to renew that.
    leaf: Option<(String, Timestamp)>,
}

impl OwnCa {
    /// Gives `current` a certificate that the API server trusts, and keeps it so.
    pub fn start(self, current: Arc<Current>, metrics: &Metrics, tasks: &mut Tasks) {
        let changed = Arc::new(Notify::new());
        for (resource, collection) in [
            ("secrets", Collection::of::<Secret>(Some(&self.namespace)).named(&self.secret)),
            (
                "mutatingwebhookconfigurations",
                Collection::of::<MutatingWebhookConfiguration>(None).named(&self.webhook),
            ),
        ] {
            let (client, changed, health) =
                (self.client.clone(), changed.clone(), Health::new(resource, &metrics.watch_live));
            tasks.spawn("watch the CA", async move {
                watch::follow(&client, collection, &health, |_| changed.notify_one()).await
            });
        }
        tasks.spawn("keep the CA", self.run(current, changed));
    }

    async fn run(self, current: Arc<Current>, changed: Arc<Notify>) {
        let (mut state, mut synced, mut reported) = (State::default(), None::<Instant>, None::<Instant>);
        loop {
            let now = Timestamp::now();
            let due = synced.is_none_or(|at| at.elapsed() > RESYNC)
                || rotation::needs_successor(&state.known, now)
                || state.known.iter().any(|ca| ca.expires <= now);
            let mut outcome = Ok(());
            if due {
                outcome = self.sync(&mut state).await;
                synced = outcome.is_ok().then(Instant::now);
            }
            // A lost race is routine: the next tick reads the winner's write.
            if let Some(error) =
                self.renew(&mut state, &current).and(outcome).err().filter(|error| !api::is_race(error))
            {
                current.failures.inc();
                if reported.is_none_or(|at| at.elapsed() > Duration::from_secs(30)) {
                    tracing::warn!(
                        error = format!("{error:#}"),
                        "cannot keep the certificate up to date; retrying"
                    );
                    reported = Some(Instant::now());
                }
            }
            // The pause keeps a fight with another writer from becoming a storm.
            tokio::time::sleep(TICK / 10).await;
            if timeout(TICK, changed.notified()).await.is_ok() {
                synced = None;
            }
        }
    }

    async fn sync(&self, state: &mut State) -> anyhow::Result<()> {
        state.known = self
            .share(&state.known)
            .await
            .with_context(|| format!("Secret {}/{}", self.namespace, self.secret))?;
        self.publish(&state.known)
            .await
            .with_context(|| format!("MutatingWebhookConfiguration {}", self.webhook))?;
        let since = |ca: &Authority| {
            state
                .published
                .iter()
                .find(|(known, _)| known == ca)
                .map_or_else(Timestamp::now, |(_, since)| *since)
        };
        state.published = state.known.iter().map(|ca| (ca.clone(), since(ca))).collect();
        Ok(())
    }

    async fn share(&self, remembered: &[Authority]) -> anyhow::Result<Vec<Authority>> {
        let secrets = Api::<Secret>::namespaced(self.client.clone(), &self.namespace);
        let secret = api::get_or_create_empty(&secrets, &self.secret).await?;
        let stored = authority::decode(&secret.data.unwrap_or_default().remove(KEY).unwrap_or_default().0)?;
        let now = Timestamp::now();
        let mut wanted = rotation::valid([&stored, remembered].concat(), now);
        if rotation::needs_successor(&wanted, now) {
            wanted.push(Authority::new(now, self.lifetime)?);
        }
        if wanted != stored {
            let data = json!({KEY: ByteString(authority::encode(&wanted)?.into())});
            let patch =
                json!({"metadata": {"resourceVersion": secret.metadata.resource_version}, "data": data});
            api::patch(&secrets, &self.secret, &Patch::Merge(patch)).await?;
            tracing::info!(authorities = wanted.len(), "wrote the CA Secret");
        }
        Ok(wanted)
    }

    async fn publish(&self, authorities: &[Authority]) -> Result<(), api::Error> {
        let webhooks = Api::<MutatingWebhookConfiguration>::all(self.client.clone());
        // Until it exists nobody calls, and its watch says when it does.
        let Some(mut object) = api::call(webhooks.get_opt(&self.webhook)).await? else { return Ok(()) };
        let bundle = ByteString(authorities.iter().flat_map(|ca| ca.certificate.bytes()).collect());
        let behind = object
            .webhooks
            .iter()
            .flatten()
            .filter(|webhook| webhook.client_config.ca_bundle.as_ref() != Some(&bundle));
        let behind: Vec<_> = behind
            .map(|webhook| json!({"name": webhook.name, "clientConfig": {"caBundle": bundle}}))
            .collect();
        if !behind.is_empty() {
            let patch = json!({"metadata": {"resourceVersion": object.metadata.resource_version}, "webhooks": behind});
            object = api::patch(&webhooks, &self.webhook, &Patch::Strategic(patch)).await?;
            tracing::info!(authorities = authorities.len(), "wrote caBundle");
        }
        api::disown(&webhooks, &object).await
    }

    fn renew(&self, state: &mut State, current: &Current) -> anyhow::Result<()> {
        let now = Timestamp::now();
        let Some(signer) = rotation::signer(&state.published, rotation::settle_time(self.lifetime), now)
        else {
            return Ok(());
        };
        if state
            .leaf
            .as_ref()
            .is_some_and(|(signed_by, renew_at)| *signed_by == signer.certificate && now < *renew_at)
        {
            return Ok(());
        }
        let (service, namespace) = (&self.service, &self.namespace);
        let hosts = ["", ".svc", ".svc.cluster.local"].map(|domain| format!("{service}.{namespace}{domain}"));
        let lifetime = LEAF_LIFETIME.min(self.lifetime / 2);
        let (certificate, key) = signer.sign(&hosts, now, signer.expires.min(now + lifetime))?;
        current.set(vec![certificate], key)?;
        state.leaf = Some((signer.certificate.clone(), now + lifetime / 3));
        Ok(())
    }
}
