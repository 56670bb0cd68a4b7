//! All that `doctor` has learnt of one cluster.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    rc::Rc,
};

use serde::Deserialize;
use serde_json::Value;

use super::target::Subject;
use crate::{
    config::{Config, installation::ConfigProblem},
    decision::selector::Selector,
    inventory::{Inventory, credentials, kinds::Link},
    k8s::{api, issuer::Keys},
    manifests::Object,
    providers::checks::NodeLabels,
    signin::{SignedIn, exchange},
    webhook::cluster::{self, guard},
};

/// A read that may have failed.
pub type Read<T> = Result<T, api::Error>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The user named the object, and so wants to hear of what is right too.
    Named,
    Namespace,
    /// No Secret is read.
    Cluster,
    /// Only whether podvisa reviews a pod.
    Webhook,
}

/// Has no `Debug`, since it holds Secrets.
pub struct Snapshot {
    pub scope: Scope,
    /// It has the config. ServiceAccounts of other namespaces are in it too, if they could be read.
    pub inventory: Inventory,
    /// Each ServiceAccount and provider whose pods have an identity that only the unread config explains.
    pub unrecovered: BTreeSet<(String, String)>,
    /// Why there is nothing to examine.
    pub unread: Option<String>,
    pub namespaces: Read<()>,
    pub other_accounts: Read<()>,
    /// By name.
    pub nodes: Read<HashMap<String, NodeLabels>>,
    /// The named object, once for each kind of pod that it describes, with the pods that may be its own.
    pub subjects: Vec<(Subject, Read<Pods>)>,
    /// Those of the namespace or the cluster, where no object is named.
    pub pods: Pods,
    pub objects: Objects,
    pub issuer: Option<Issuer>,
    /// By namespace and ServiceAccount.
    pub probes: Vec<((String, String), Probe)>,
    pub guard: Option<Read<guard::State>>,
    pub network_policies: Read<Vec<NetworkPolicy>>,
    /// The clouds' rules, each with its file's name.
    pub rules: Vec<(String, Value)>,
    /// With `--exchange`: the addresses that were given in place of the token services'.
    pub endpoints: Option<BTreeMap<&'static str, String>>,
    /// By the position among the named cases, and the signer's label. The outer error is the token request's.
    pub exchanges: HashMap<(usize, String), Read<Result<SignedIn, exchange::Error>>>,
}

impl Snapshot {
    pub fn new(inventory: Inventory) -> Self {
        Self {
            scope: if inventory.namespace.is_some() { Scope::Namespace } else { Scope::Cluster },
            inventory,
            unrecovered: BTreeSet::new(),
            unread: None,
            namespaces: Ok(()),
            other_accounts: Ok(()),
            nodes: Ok(HashMap::new()),
            subjects: Vec::new(),
            pods: Pods::default(),
            objects: Objects::default(),
            issuer: None,
            probes: Vec::new(),
            guard: None,
            network_policies: Ok(Vec::new()),
            rules: Vec::new(),
            endpoints: None,
            exchanges: HashMap::new(),
        }
    }

    pub fn config(&self) -> &Config {
        &self.inventory.survey.config
    }

    pub fn config_problem(&self) -> Option<&ConfigProblem> {
        self.inventory.installation.problem.as_ref()
    }

    pub fn lacks_config(&self) -> bool {
        matches!(self.config_problem(), Some(ConfigProblem::Forbidden))
    }

    pub fn home(&self) -> &str {
        self.inventory.installation.namespace.as_deref().unwrap_or("podvisa")
    }

    pub fn is_named(&self) -> bool {
        self.scope == Scope::Named
    }

    /// The namespace that was asked about, if `namespaceSelector` leaves it out.
    pub fn unselected(&self) -> Option<&str> {
        self.inventory.namespace.as_deref().filter(|name| self.inventory.survey.selects(name) == Some(false))
    }

    /// The namespaces and names of the ServiceAccounts that podvisa serves, in order.
    pub fn accounts(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.inventory.accounts.keys().map(|(namespace, name)| (&**namespace, &**name));
        all.filter(|(namespace, _)| self.inventory.survey.selects(namespace) != Some(false))
    }

    pub fn probe(&self, namespace: &str, name: &str) -> Option<&Probe> {
        let found = self.probes.iter().find(|((home, other), _)| home == namespace && other == name);
        found.map(|(_, probe)| probe)
    }
}

/// The keys of each ConfigMap that holds credential files.
pub type Files = BTreeMap<Link, BTreeSet<String>>;

/// What is kept of a list of pods.
#[derive(Default)]
pub struct Pods {
    pub count: usize,
    pub has_unreadable: bool,
    /// Those that deserve a closer look. Of the pods of one controller that look alike, that is one.
    pub kept: Vec<Rc<Object>>,
    pub(super) looks: HashSet<u64>,
    /// What all of them read.
    pub files: Files,
}

/// Owners, Secrets and ConfigMaps. One object shows which is needed next, so asking for an unread one notes it.
#[derive(Default)]
pub struct Objects {
    known: BTreeMap<Link, Read<Option<Rc<Object>>>>,
    wanted: RefCell<BTreeSet<Link>>,
}

impl Objects {
    pub fn want(&self, link: &Link) {
        if !self.known.contains_key(link) {
            self.wanted.borrow_mut().insert(link.clone());
        }
    }

    /// The inner `None` is an object that does not exist.
    pub fn get(&self, link: &Link) -> Result<Option<&Rc<Object>>, &api::Error> {
        self.want(link);
        self.known.get(link).map_or(Ok(None), |read| read.as_ref().map(Option::as_ref))
    }

    pub fn take_wanted(&mut self) -> BTreeSet<Link> {
        self.wanted.take()
    }

    /// A Secret or a ConfigMap is kept with all of its values as text, under `data`.
    pub fn insert(&mut self, link: Link, mut read: Read<Option<Object>>) {
        if let Ok(Some(Object { value, .. })) = &mut read {
            value["metadata"]["managedFields"].take();
            if link.api_version == "v1" {
                for (key, text) in Vec::from_iter(credentials::entries(value, link.is_secret())) {
                    value["data"][key] = text.into();
                }
            }
        }
        self.known.insert(link, read.map(|object| object.map(Rc::new)));
    }
}

/// What was seen of the issuer. Its name is in the inventory.
pub struct Issuer {
    /// For an audience that no cloud takes.
    pub token: Read<String>,
    pub algorithm: Option<String>,
    /// `None` where they were not fetched.
    pub keys: Option<Result<Keys, Unpublished>>,
}

pub enum Unpublished {
    Wrong(String),
    /// From this machine.
    Unreachable(String),
}

/// What became of a dry-run pod.
pub enum Probe {
    Reviewed(Option<cluster::Status>),
    /// By podvisa, with its words.
    Refused(String),
    NotReviewed,
    Failed(api::Error),
}

#[derive(Deserialize)]
pub struct NetworkPolicy {
    pub metadata: kube::api::ObjectMeta,
    pub spec: NetworkPolicySpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NetworkPolicySpec {
    pub pod_selector: Selector,
    pub policy_types: Vec<String>,
    pub egress: Vec<serde_json::Map<String, Value>>,
}
