//! A read-only view of the few parts of a pod that the decision needs.
//!
//! It borrows from the request and skips the rest. It is never sent back, so fields that
//! podvisa does not know cannot be lost.

mod borrowed;
mod references;

pub use borrowed::{List, Map, Text};
pub use references::{EnvSource, Reference, ValueSource};
use serde::{Deserialize, Deserializer, de::IgnoredAny};

/// Longer lists are refused: a container makes the patch grow, and volumes are searched.
const MOST_CONTAINERS: usize = 4000;
const MOST_VOLUMES: usize = 10_000;

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Pod<'a> {
    #[serde(deserialize_with = "metadata")]
    pub metadata: Metadata<'a>,
    pub spec: Spec<'a>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Metadata<'a> {
    pub name: Text<'a>,
    pub generate_name: Text<'a>,
    pub namespace: Text<'a>,
    pub uid: Text<'a>,
    pub resource_version: Text<'a>,
    pub labels: Map<'a>,
    pub annotations: Map<'a>,
    pub owner_references: List<Owner<'a>, 1000>,
    pub creation_timestamp: Text<'a>,
    pub deletion_timestamp: Text<'a>,
    /// A pod template may have no `metadata` at all.
    #[serde(skip)]
    pub is_present: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Owner<'a> {
    pub api_version: Text<'a>,
    pub kind: Text<'a>,
    pub name: Text<'a>,
    pub uid: Text<'a>,
    pub controller: Option<bool>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Spec<'a> {
    service_account_name: Text<'a>,
    service_account: Text<'a>,
    pub init_containers: List<Container<'a>, MOST_CONTAINERS>,
    pub containers: List<Container<'a>, MOST_CONTAINERS>,
    pub volumes: List<Volume<'a>, MOST_VOLUMES>,
    pub restart_policy: Text<'a>,
    pub node_name: Text<'a>,
    pub host_network: Option<bool>,
    pub host_aliases: List<HostAlias<'a>>,
    pub security_context: Option<SecurityContext<'a>>,
    /// Amounts for the pod as a whole.
    pub resources: Option<Resources<'a>>,
    node_selector: Map<'a>,
    os: Map<'a>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Container<'a> {
    #[serde(default)]
    pub name: Text<'a>,
    #[serde(default)]
    pub image: Text<'a>,
    #[serde(default)]
    pub command: List<Text<'a>>,
    pub security_context: Option<ContainerSecurity>,
    #[serde(default)]
    pub args: List<Text<'a>>,
    #[serde(default)]
    pub env: List<Variable<'a>>,
    #[serde(default)]
    pub env_from: List<EnvSource<'a>>,
    #[serde(default)]
    pub volume_mounts: List<Mount<'a>, MOST_VOLUMES>,
    #[serde(default)]
    pub volume_devices: List<Device<'a>>,
    #[serde(default)]
    pub ports: List<Port>,
    pub resources: Option<Resources<'a>>,
}

#[derive(Debug, Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub struct Variable<'a> {
    pub name: Text<'a>,
    /// Empty when it comes from `valueFrom`.
    #[serde(default)]
    pub value: Text<'a>,
    #[serde(rename = "valueFrom")]
    pub value_from: Option<Box<ValueSource<'a>>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerSecurity {
    pub read_only_root_filesystem: Option<bool>,
    pub run_as_user: Option<i64>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Mount<'a> {
    pub name: Text<'a>,
    pub mount_path: Text<'a>,
    pub read_only: Option<bool>,
    #[serde(default)]
    pub sub_path: Text<'a>,
    #[serde(default)]
    pub sub_path_expr: Text<'a>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Device<'a> {
    pub device_path: Text<'a>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    pub container_port: Option<i32>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Volume<'a> {
    pub name: Text<'a>,
    projected: Option<Projected<'a>>,
    secret: Option<Box<Reference<'a>>>,
    config_map: Option<Box<Reference<'a>>>,
    #[serde(rename = "downwardAPI")]
    downward_api: Option<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Projected<'a> {
    sources: List<Projection<'a>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Projection<'a> {
    service_account_token: Option<Box<Token<'a>>>,
    config_map: Option<Box<FileSource<'a>>>,
    #[serde(rename = "downwardAPI")]
    downward_api: Option<Box<FileSource<'a>>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Token<'a> {
    #[serde(default)]
    pub audience: Text<'a>,
    pub expiration_seconds: Option<i64>,
    pub path: Text<'a>,
}

/// A ConfigMap, or with no name and no keys the pod's own fields.
#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct FileSource<'a> {
    pub name: Text<'a>,
    pub items: List<Item<'a>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Item<'a> {
    pub key: Text<'a>,
    pub path: Text<'a>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct HostAlias<'a> {
    pub ip: Text<'a>,
    pub hostnames: List<Text<'a>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct SecurityContext<'a> {
    pub run_as_user: Option<i64>,
    pub sysctls: List<Variable<'a>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Resources<'a> {
    pub requests: Map<'a>,
    pub limits: Map<'a>,
}

/// An object that holds a pod template, or a template that holds one.
#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Workload<'a> {
    spec: WorkloadSpec<'a>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct WorkloadSpec<'a> {
    template: Option<Pod<'a>>,
    job_template: Option<Box<Workload<'a>>>,
}

impl<'a> Workload<'a> {
    pub fn template(&self) -> Option<&Pod<'a>> {
        self.spec.template.as_ref().or_else(|| self.spec.job_template.as_ref()?.template())
    }
}

impl<'a> Spec<'a> {
    pub fn account_name(&self) -> &str {
        let names = [&*self.service_account_name, &*self.service_account];
        names.into_iter().find(|name| !name.is_empty()).unwrap_or("default")
    }

    pub fn is_windows(&self) -> bool {
        let selects = |key| self.node_selector.get(key) == Some("windows");
        self.os.get("name") == Some("windows")
            || selects("kubernetes.io/os")
            || selects("beta.kubernetes.io/os")
    }

    /// Init containers, then ordinary ones.
    pub fn all_containers(&self) -> impl Iterator<Item = &Container<'a>> {
        self.init_containers.iter().chain(self.containers.iter())
    }

    /// The ConfigMaps that its containers read by `envFrom`.
    pub fn env_config_maps(&self) -> impl Iterator<Item = &str> {
        let sources = self.all_containers().flat_map(|container| container.env_from.iter());
        sources.filter_map(|source| Some(&*source.config_map_ref.as_ref()?.name))
    }

    pub fn sysctls(&self) -> &[Variable<'a>] {
        self.security_context.as_ref().map_or(&[], |context| &context.sysctls)
    }
}

impl<'a> Metadata<'a> {
    /// Of an object of any kind, as JSON.
    pub fn of(object: &'a str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Object<'a> {
            #[serde(borrow)]
            metadata: Metadata<'a>,
        }
        Ok(serde_json::from_str::<Object<'a>>(object)?.metadata)
    }

    pub fn controller(&self) -> Option<&Owner<'_>> {
        self.owner_references.iter().find(|owner| owner.controller == Some(true))
    }
}

impl Container<'_> {
    /// The value that the container ends up with: the last of that name.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.env.iter().rfind(|variable| &*variable.name == name).map(|variable| &*variable.value)
    }
}

impl HostAlias<'_> {
    pub fn names(&self, host: &str) -> bool {
        self.hostnames.iter().any(|name| &**name == host)
    }
}

impl Variable<'_> {
    pub fn is_blank(&self) -> bool {
        self.value.trim().is_empty() && self.value_from.is_none()
    }

    /// Whether the container starts without it when its Secret, ConfigMap or file does not exist.
    pub fn is_optional(&self) -> bool {
        self.value_from.as_ref().is_some_and(|source| source.is_optional())
    }

    /// Whether only the kubelet knows its value.
    pub fn is_indirect(&self) -> bool {
        self.value_from.is_some() || self.value.contains("$(")
    }
}

impl<'a> Volume<'a> {
    fn projections(&self) -> impl Iterator<Item = &Projection<'a>> {
        self.projected.iter().flat_map(|projected| projected.sources.iter())
    }

    pub fn tokens(&self) -> impl Iterator<Item = &Token<'a>> {
        self.projections().filter_map(|source| source.service_account_token.as_deref())
    }

    pub fn config_maps(&self) -> impl Iterator<Item = &FileSource<'a>> {
        self.projections().filter_map(|source| source.config_map.as_deref())
    }

    /// The paths of its files that hold a field of the pod.
    pub fn field_paths(&self) -> impl Iterator<Item = &str> {
        let sources = self.projections().filter_map(|source| source.downward_api.as_deref());
        sources.flat_map(|source| source.items.iter().map(|item| &*item.path))
    }

    /// Whether it holds a token for someone other than the API server.
    pub fn holds_a_token(&self) -> bool {
        self.tokens().any(|token| !token.audience.is_empty())
    }

    /// Whether the pod starts with it empty when its Secret or ConfigMap does not exist.
    pub fn is_optional(&self) -> bool {
        [&self.secret, &self.config_map].into_iter().flatten().any(|source| source.is_optional())
    }

    /// The kubelet mounts these kinds read-only, whatever the mount says.
    pub fn is_read_only(&self) -> bool {
        self.projected.is_some()
            || self.secret.is_some()
            || self.config_map.is_some()
            || self.downward_api.is_some()
    }
}

fn metadata<'de: 'a, 'a, D: Deserializer<'de>>(input: D) -> Result<Metadata<'a>, D::Error> {
    let metadata = Option::<Metadata<'a>>::deserialize(input)?;
    Ok(metadata.map(|metadata| Metadata { is_present: true, ..metadata }).unwrap_or_default())
}
