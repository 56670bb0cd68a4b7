//! Reads a snapshot, as far as the user's rights allow.

mod issuer;
mod recovery;
mod webhook;

use std::collections::HashMap;

use anyhow::Context;
use k8s_openapi::api::{
    authentication::v1::TokenRequest,
    core::v1::{Node, ServiceAccount},
    networking::v1::NetworkPolicy,
};
use kube::{Api, Client};
use rustls::pki_types::CertificateDer;

use super::{
    cases::Cases,
    checks,
    snapshot::{Pods, Read, Scope, Snapshot},
    target::{Shape, Subject, Target},
};
use crate::{
    config::Reader,
    decision::pod::Metadata,
    inventory::{kinds::Kind, objects, read::Progress},
    k8s::{api, collection::Collection},
    providers::{Provider, checks::NodeLabels},
    signin::Attempt,
};

/// A read without which there is nothing to examine.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unread(String);

impl Unread {
    fn of(action: impl std::fmt::Display) -> impl FnOnce(api::Error) -> anyhow::Error {
        move |error| match error {
            _ if error.is(403) => Self(format!("you lack the right to {action}")).into(),
            _ if error.is(404) => error.into(),
            _ => Self(format!("cannot {action}: {error}")).into(),
        }
    }
}

/// The ways to one cluster, its issuer and its token services.
pub struct Gatherer<'a> {
    pub client: Client,
    /// To trust beside the public CAs.
    pub roots: Vec<CertificateDer<'static>>,
    pub reader: &'a Reader,
    pub progress: &'a Progress,
}

impl Gatherer<'_> {
    pub async fn gather(&self, target: &Target, snapshot: &mut Snapshot) -> anyhow::Result<()> {
        let read = self.read(target, snapshot).await;
        read.or_else(|error| error.downcast().map(|Unread(why)| snapshot.unread = Some(why)))
    }

    async fn read(&self, target: &Target, snapshot: &mut Snapshot) -> anyhow::Result<()> {
        let (subjects, namespace) = (self.subjects(target).await?, target.namespace.as_deref());
        if subjects.is_empty() {
            anyhow::ensure!(
                snapshot.rules.is_empty() && snapshot.endpoints.is_none(),
                "--rule and --exchange need one pod, workload or ServiceAccount"
            );
        } else {
            snapshot.scope = Scope::Named;
        }
        if let Some(namespace) = namespace.filter(|_| snapshot.lacks_config()) {
            self.recover_config(snapshot, namespace, &subjects).await;
        }
        self.accounts(snapshot, subjects.first()).await?;
        if snapshot.unselected().is_some() {
            return Ok(());
        }
        snapshot.nodes = self.nodes(snapshot).await;
        if subjects.is_empty() {
            let pods = self.pods(snapshot, Collection::pods(namespace, None)).await;
            snapshot.pods = pods.map_err(Unread::of("list the pods"))?;
        }
        for subject in subjects {
            let pods = match subject.shape {
                Shape::Pod => Ok(Pods::default()),
                _ => self.pods(snapshot, subject.pods()?).await,
            };
            snapshot.subjects.push((subject, pods));
        }
        self.objects(snapshot).await?;

        let cases = Cases::of(snapshot)?;
        let (probed, key_source) = (probed(&cases), cases.key_source());
        drop(cases);
        self.issuer(snapshot, &probed[0], key_source).await?;
        self.webhook(snapshot, probed).await;
        if snapshot.is_named() {
            let (all, mut policies) = (Collection::of::<NetworkPolicy>(namespace), Vec::new());
            let listed = all.list(&self.client, |text| policies.extend(serde_json::from_str(text))).await;
            snapshot.network_policies = listed.map(|()| policies);
        }
        self.exchanges(snapshot).await
    }

    async fn subjects(&self, target: &Target) -> anyhow::Result<Vec<Subject>> {
        let (Some((kind, name)), Some(namespace)) = (&target.object, &target.namespace) else {
            return Ok(Vec::new());
        };
        let found = Kind::typed(&self.client, kind).await.map_err(Unread::of("list the cluster's kinds"))?;
        let found = found.with_context(|| {
            format!("the cluster has no kind {kind:?}; `kubectl api-resources` lists those that it has")
        })?;
        let object = found.get(&self.client, namespace, name).await;
        let object = object.map_err(Unread::of(format!("get {kind} in namespace {namespace}")));
        Ok(Subject::all_of(object.with_context(|| format!("in namespace {namespace}"))?, namespace))
    }

    /// Those of every namespace, or else of one, or else the subject's own.
    async fn accounts(&self, snapshot: &mut Snapshot, subject: Option<&Subject>) -> anyhow::Result<()> {
        let (client, inventory) = (&self.client, &mut snapshot.inventory);
        match inventory.read_namespaces(client).await {
            Err(error) if error.is(403) => snapshot.namespaces = Err(error),
            other => other.map_err(Unread::of("read namespaces"))?,
        }
        let Err(error) = inventory.read_accounts(client, None, self.progress).await else { return Ok(()) };
        let Some(namespace) = inventory.namespace.clone() else {
            return Err(Unread::of("list serviceaccounts in all namespaces")(error));
        };
        snapshot.other_accounts = Err(error);
        let (verb, read) =
            match (inventory.read_accounts(client, Some(&namespace), self.progress).await, subject) {
                (Err(_), Some(subject)) => (
                    "get",
                    inventory.read_account(client, (&namespace, subject.pod()?.spec.account_name())).await,
                ),
                (listed, _) => ("list", listed),
            };
        read.map_err(Unread::of(format!("{verb} serviceaccounts in namespace {namespace}")))
    }

    /// The owners, Secrets and ConfigMaps that the cases need.
    async fn objects(&self, snapshot: &mut Snapshot) -> anyhow::Result<()> {
        loop {
            Cases::of(snapshot)?;
            let (wanted, namespace) =
                (snapshot.objects.take_wanted(), snapshot.inventory.namespace.as_deref());
            if wanted.is_empty() {
                return Ok(());
            }
            objects::read(&self.client, namespace, wanted, self.progress, |link, read| {
                snapshot.objects.insert(link, read)
            })
            .await;
        }
    }

    async fn nodes(&self, snapshot: &Snapshot) -> Read<HashMap<String, NodeLabels>> {
        let mut nodes = HashMap::new();
        let each = |object: &str| {
            let Ok(metadata) = Metadata::of(object) else { return };
            let wanted =
                snapshot.config().providers().filter_map(Provider::platform).flat_map(|it| it.node_labels);
            let labels = wanted.filter_map(|label| Some((*label, metadata.labels.get(label)?.into())));
            nodes.insert(metadata.name.to_string(), labels.collect());
        };
        Collection::of::<Node>(None).metadata_only().list(&self.client, each).await?;
        Ok(nodes)
    }

    async fn pods(&self, snapshot: &Snapshot, collection: Collection) -> Read<Pods> {
        let mut pods = Pods::default();
        let each = |text: &str| {
            self.progress.pods.update(|count| count + 1);
            pods.add(snapshot, text);
        };
        collection.list(&self.client, each).await?;
        Ok(pods)
    }

    async fn exchanges(&self, snapshot: &mut Snapshot) -> anyhow::Result<()> {
        let Some(endpoints) = &snapshot.endpoints else { return Ok(()) };
        let mut exchanges = HashMap::new();
        for (at, named) in Cases::of(snapshot)?.named.iter().enumerate() {
            // A rule may read the pod's claims, which the kubelet's token has.
            let sample = named.sample();
            let running = sample
                .served_state()
                .filter(|_| sample.account() == named.case.account())
                .map(|_| &*sample.pod.metadata.name);
            for signer in named.signers() {
                let Ok(principal) = checks::exchange::triable(named, &signer) else { continue };
                let exchange = async {
                    let token =
                        self.token(named.case.account(), principal.layout().audience, running).await?;
                    Ok(principal.sign_in(Attempt { roots: &self.roots, token: &token, endpoints }).await)
                };
                exchanges.insert((at, signer.label.clone()), exchange.await);
            }
        }
        snapshot.exchanges = exchanges;
        Ok(())
    }

    /// A token that is good for ten minutes, the least that the API server allows.
    async fn token(
        &self,
        (namespace, name): (&str, &str),
        audience: &str,
        pod: Option<&str>,
    ) -> Read<String> {
        let pod = pod.map(|name| serde_json::json!({"apiVersion": "v1", "kind": "Pod", "name": name}));
        let request = serde_json::json!({"spec": {"audiences": [audience], "expirationSeconds": 600, "boundObjectRef": pod}});
        let accounts = Api::<ServiceAccount>::namespaced(self.client.clone(), namespace);
        let reply: TokenRequest =
            api::call(accounts.create_subresource("token", name, &Default::default(), &request)).await?;
        reply.status.map(|status| status.token).ok_or(api::Error::Shape)
    }
}

/// The ServiceAccounts for which to send a dry-run pod. There is at least one.
fn probed(Cases { snapshot, accounts, .. }: &Cases<'_>) -> Vec<(String, String)> {
    let sample = accounts.iter().position(|account| account.has_identity()).unwrap_or(0);
    let chosen = accounts
        .iter()
        .enumerate()
        .filter(|(at, it)| snapshot.is_named() || *at == sample || it.needs_probe());
    let mut all = Vec::from_iter(chosen.map(|(_, account)| (account.namespace.into(), account.name.into())));
    if all.is_empty() {
        all.push((snapshot.inventory.namespace.as_deref().unwrap_or("default").into(), "default".into()));
    }
    all
}
