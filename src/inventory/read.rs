//! Fills an inventory from a cluster, one object at a time, or from manifests.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
};

use anyhow::Context;
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::Client;

use super::{Inventory, diff, kinds, pods::Usage};
use crate::{
    config::{
        Config,
        installation::{ConfigProblem, Installation},
    },
    decision::{
        keys::KeptMetadata,
        lint,
        pod::{Metadata, Pod},
        values::DnsName,
    },
    k8s::{api, collection::Collection, issuer},
    manifests::{Manifests, Survey},
    trust::ClusterFlags,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pods {
    Unread,
    /// By identity.
    Counted,
    /// With the next pods of their workloads.
    Compared,
}

/// How many objects have been read so far.
#[derive(Debug, Default)]
pub struct Progress {
    pub accounts: Cell<usize>,
    pub workloads: Cell<usize>,
    pub pods: Cell<usize>,
}

impl std::fmt::Display for Progress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let counts =
            [(&self.accounts, "ServiceAccounts"), (&self.workloads, "workloads"), (&self.pods, "pods")];
        let counts = counts.into_iter().filter(|(count, what)| count.get() > 0 || *what == "pods");
        write!(
            f,
            "read {}",
            Vec::from_iter(counts.map(|(count, what)| format!("{} {what}", count.get()))).join(", ")
        )
    }
}

impl Inventory {
    /// `namespace` is `None` for all of them.
    pub fn empty(survey: Survey, namespace: Option<&str>, installation: Option<Installation>) -> Self {
        Self {
            context: None,
            flags: ClusterFlags::default(),
            own_issuer: None,
            given_issuer: None,
            namespace: namespace.map(Into::into),
            is_live: installation.is_some(),
            installation: installation.unwrap_or_default(),
            survey,
            accounts: BTreeMap::new(),
            key_findings: HashMap::new(),
            namespace_findings: BTreeMap::new(),
            writers: HashMap::new(),
            pods: None,
            forecasts: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Objects with no namespace count as being in the selected one, or else in `default`.
    pub fn of_manifests(
        manifests: &Manifests,
        config: Config,
        (only, account): (Option<&str>, Option<&str>),
    ) -> anyhow::Result<Self> {
        let home = only.unwrap_or("default");
        let takes = |namespace: &str, name: &str| {
            only.is_none_or(|it| it == namespace) && account.is_none_or(|it| it == name)
        };
        let mut inventory = Self::empty(manifests.survey(config, home)?, only, None);
        for object in manifests.0.iter().filter(|object| object.kind() == "ServiceAccount") {
            let (namespace, name) = (object.namespace().unwrap_or(home), object.name());
            if takes(namespace, name) && inventory.survey.has(namespace, name) {
                // No API server has checked these, and they go into rules.
                for text in [namespace, name] {
                    text.parse::<DnsName>().map_err(|expected| object.error(expected))?;
                }
                let uid = object.value["metadata"]["uid"].as_str().map(Into::into);
                inventory.accounts.insert((namespace.into(), name.into()), uid);
            }
        }
        // Kubernetes makes this one in every namespace, so manifests leave it out.
        for object in &manifests.0 {
            let namespace =
                if object.kind() == "Namespace" { Some(object.name()) } else { object.namespace() };
            let is_selected =
                |namespace: &&str| takes(namespace, "default") && namespace.parse::<DnsName>().is_ok();
            if let Some(namespace) = namespace.filter(is_selected) {
                inventory
                    .survey
                    .accounts
                    .entry("default".into())
                    .or_default()
                    .entry(namespace.into())
                    .or_default();
                inventory.accounts.entry((namespace.into(), "default".into())).or_default();
            }
        }
        inventory.keep_selected();
        Ok(inventory)
    }

    /// Leaves out the namespaces in which podvisa does nothing, and says so.
    fn keep_selected(&mut self) {
        let outside =
            self.accounts.extract_if(.., |(namespace, _), _| self.survey.selects(namespace) == Some(false));
        let outside: BTreeSet<_> = outside.map(|((namespace, _), _)| namespace).collect();
        let which = match Vec::from_iter(&outside)[..] {
            [] => return,
            [one] => format!("the namespace {one} is"),
            _ => format!("{} namespaces are", outside.len()),
        };
        self.warnings.push(format!(
            "{which} outside namespaceSelector, and left out. To look ahead, pass --config with a wider selector"
        ));
    }

    /// Reads one ServiceAccount, or else all.
    pub async fn read(
        mut self,
        client: &Client,
        account: Option<&str>,
        pods: Pods,
        progress: &Progress,
    ) -> anyhow::Result<Self> {
        match (&self.installation.problem, pods) {
            (Some(ConfigProblem::NotInstalled), Pods::Compared) => {
                self.warnings.push("podvisa is not installed, so this is for the default config".into());
            }
            // A forecast for another config than the webhook's is worth nothing.
            (Some(problem), Pods::Compared) => anyhow::bail!("{problem}. Pass --config"),
            (Some(problem), _) if self.installation.unread().is_none() => {
                self.warnings.push(format!("{problem}. Pass --config"))
            }
            _ => {}
        }
        self.own_issuer = issuer::name(client).await.ok();

        let namespace = self.namespace.clone();
        match namespace.as_deref().zip(account) {
            Some(account) => self.read_account(client, account).await,
            None => self.read_accounts(client, namespace.as_deref(), progress).await,
        }
        .context("cannot read ServiceAccounts")?;
        match self.read_namespaces(client).await {
            // A pipeline must not take a mistyped namespace for one in which nothing changes.
            Err(error) if error.is(403) || (error.is(404) && pods != Pods::Compared) => {
                self.warnings.push(format!("Namespaces' annotations are unknown: {error}"));
            }
            other => other.context("cannot read Namespaces")?,
        }
        self.keep_selected();

        match pods {
            Pods::Unread => {}
            Pods::Compared => self.forecasts = diff::forecasts(client, &self, progress).await?,
            Pods::Counted => match self.read_pods(client, progress).await {
                Err(error) if error.is(403) => self.warnings.push(format!("pods are not counted: {error}")),
                other => self.pods = Some(other.context("cannot list pods")?),
            },
        }
        Ok(self)
    }

    /// Takes the object as JSON.
    pub fn add_account(&mut self, account: &str) -> Result<(), api::Error> {
        let metadata = &Metadata::of(account)?;
        let (rules, key) =
            (&self.survey.config.rules, (metadata.namespace.to_string(), metadata.name.to_string()));
        let annotations = KeptMetadata::of_account(rules, metadata).annotations;
        self.survey.accounts.entry(key.1.clone()).or_default().insert(key.0.clone(), annotations);
        let findings = Vec::from_iter(lint::service_account_keys(rules, metadata));
        if !findings.is_empty() {
            self.key_findings.insert(key.clone(), findings);
        }
        if let Some(writer) = kinds::Link::writer_of(metadata) {
            self.writers.insert(key.clone(), writer.reference());
        }
        self.accounts.insert(key, Some(metadata.uid.to_string()));
        Ok(())
    }

    pub fn add_namespace(&mut self, namespace: &str) -> Result<(), api::Error> {
        let metadata = &Metadata::of(namespace)?;
        let (rules, name) = (&self.survey.config.rules, metadata.name.to_string());
        self.namespace_findings.insert(name.clone(), lint::namespace(rules, metadata));
        self.survey.namespaces.insert(name, KeptMetadata::of_namespace(rules, metadata));
        Ok(())
    }

    /// `None` is every namespace.
    pub async fn read_accounts(
        &mut self,
        client: &Client,
        namespace: Option<&str>,
        progress: &Progress,
    ) -> Result<(), api::Error> {
        let add = |account: &str| {
            progress.accounts.update(|count| count + 1);
            self.add_account(account)
        };
        Collection::of::<ServiceAccount>(namespace).metadata_only().try_list(client, add).await
    }

    /// It needs no right to list, and adds nothing if the ServiceAccount does not exist.
    pub async fn read_account(
        &mut self,
        client: &Client,
        (namespace, name): (&str, &str),
    ) -> Result<(), api::Error> {
        let text = api::get_text::<ServiceAccount>(client, Some(namespace), name).await;
        api::optional(text)?.map_or(Ok(()), |text| self.add_account(&text))
    }

    pub async fn read_namespaces(&mut self, client: &Client) -> Result<(), api::Error> {
        let Some(name) = &self.namespace else {
            let all = Collection::of::<Namespace>(None).metadata_only();
            return all.try_list(client, |namespace| self.add_namespace(namespace)).await;
        };
        // A tenant may get its own Namespace, and not list any.
        self.add_namespace(&api::get_text::<Namespace>(client, None, name).await?)
    }

    async fn read_pods(&self, client: &Client, progress: &Progress) -> Result<Usage, api::Error> {
        let (mut usage, mut seen) = (Usage::default(), HashSet::new());
        let count = |pod: &str| {
            let pod: &Pod<'_> = &serde_json::from_str(pod)?;
            // A page that is tried again repeats its pods.
            if seen.insert(pod.metadata.uid.to_string()) {
                match self.installation.unread() {
                    None => {
                        usage.add(self.survey.context(&pod.metadata.namespace, pod.spec.account_name()), pod)
                    }
                    Some(_) => usage.add_as_recorded(pod),
                }
                progress.pods.update(|count| count + 1);
            }
            Ok(())
        };
        Collection::pods(self.namespace.as_deref(), None).try_list(client, count).await.map(|()| usage)
    }
}
