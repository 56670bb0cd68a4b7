//! What a provider hands to the planner. The planner knows no provider, and a provider knows no patch.

use std::{any::Any, borrow::Cow, fmt};

use serde::{Serialize, Serializer, ser::SerializeMap};

use super::{
    Refusal,
    allow::Named,
    container::UserContainer,
    finding::Concern,
    injector::{Injector, Resolved},
    keys::Key,
    pod::Variable,
    record::Record,
    sidecar,
    sources::Sources,
};

/// Ends an [objection](Identity::objection) to a variable.
pub const OR_SKIP: &str =
    "Remove the variable. To give the container no identity, list it in podvisa.dev/skip-containers";

/// One provider's answer to "who is this pod, and what do its SDKs need?".
pub trait Identity: Any + fmt::Debug + Send + Sync {
    /// The provider's [name](Injector::name).
    fn provider(&self) -> &str;

    /// Who the pod is, as the provider names it.
    fn who(&self) -> String;

    /// Every role or account that it asks for, which `allow` must have a pattern for.
    fn named<'a>(&'a self, sources: &'a Sources<'_>) -> Vec<Named<'a>> {
        let keys = sources.rules.injector(self.provider()).into_iter().flat_map(|it| it.names().main_keys());
        vec![Named { name: self.who(), by: sources.nearest(keys) }]
    }

    /// The clouds and Vault ignore the letter case of those names.
    fn names_are_case_sensitive(&self) -> bool {
        false
    }

    /// The identity at another provider that it signs in with, as a relay does.
    fn basis(&self) -> Option<&dyn Identity> {
        None
    }

    fn layout(&self) -> Layout<'_>;

    /// What a container needs when the volume is mounted at `dir`.
    fn grant(&self, dir: &Dir<'_>) -> Grant;

    /// Whether the container has made its own arrangements, so that it must be left alone.
    fn leaves_alone(&self, _container: &UserContainer<'_>, _grant: &Grant) -> bool {
        false
    }

    /// The container's variables that must go, since another injector gave them for the same request.
    fn displaces(&self, _container: &UserContainer<'_>) -> &'static [&'static str] {
        &[]
    }

    /// Why a container must not start as it is. It goes on from "container NAME".
    fn objection(&self, _container: &UserContainer<'_>, _grant: &Grant) -> Option<String> {
        None
    }

    /// What the container's own spec will do to this identity.
    fn concerns(&self, _container: &UserContainer<'_>) -> Vec<Concern> {
        Vec::new()
    }

    /// Its part of the sidecar, where that holds the token on behalf of the containers.
    fn sidecar(&self) -> Option<&sidecar::Part> {
        None
    }

    /// Whether `podvisa whoami` signs in with what it grants.
    fn can_be_verified(&self) -> bool {
        false
    }

    /// Adds to the record what it takes to write this identity's files again.
    fn note(&self, _record: &mut Record) {}
}

/// A pod's identities, one for each provider that it asks for.
#[derive(Debug, Default)]
pub struct Identities(Vec<Box<dyn Identity>>);

impl Identities {
    pub(super) fn gather(
        sources: &Sources<'_>,
        resolve: impl Fn(&dyn Injector) -> Resolved,
    ) -> Result<Self, Refusal> {
        if !sources.account.is_selected {
            return Ok(Self::default());
        }
        sources.check_limits()?;
        let all = sources.rules.injectors.iter().filter_map(|injector| resolve(&**injector).transpose());
        all.collect::<Result<_, _>>().map(Self)
    }

    pub fn iter(&self) -> impl Iterator<Item = &dyn Identity> + Clone {
        self.0.iter().map(|identity| &**identity)
    }

    pub fn of(&self, provider: &str) -> Option<&dyn Identity> {
        self.iter().find(|identity| identity.provider() == provider)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Identities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().enumerate().try_for_each(|(at, identity)| {
            write!(f, "{}{}: {}", if at == 0 { "" } else { "; " }, identity.provider(), identity.who())
        })
    }
}

/// Where a provider's token goes when nothing is in the way.
#[derive(Debug, Clone, Copy, Default)]
pub struct Layout<'a> {
    pub volume: &'a str,
    pub mount_path: &'a str,
    pub token_path: &'a str,
    pub audience: &'a str,
    pub lifetime: i64,
    /// The lifetime may be shortened by up to this many seconds.
    pub spread: u32,
    /// This provider's own skip list.
    pub skip: Option<&'a Key>,
    pub label: Option<(&'static str, &'static str)>,
}

/// The folder where one container sees the volume.
#[derive(Debug, Clone, Copy)]
pub struct Dir<'a> {
    pub path: &'a str,
    /// 0 for the provider's usual path, then the fallbacks.
    pub choice: usize,
    pub windows: bool,
    /// Where the sidecar listens, if the pod has one.
    pub sidecar_port: u16,
}

impl<'a> Dir<'a> {
    pub const CHOICES: usize = 3;

    pub fn usual(path: &'a str) -> Self {
        Self { path, choice: 0, windows: false, sidecar_port: sidecar::FIRST_PORT }
    }

    pub fn path_of(usual: &'a str, provider: &str, choice: usize) -> Cow<'a, str> {
        match choice {
            0 => usual.into(),
            1 => format!("/var/run/secrets/podvisa.dev/{provider}").into(),
            _ => format!("/var/run/podvisa/{provider}").into(),
        }
    }

    /// What `make` gives for each folder that a provider's volume can be mounted at.
    pub fn each<T>(
        usual: &str,
        provider: &str,
        windows: bool,
        make: impl Fn(&Dir<'_>) -> T,
    ) -> [T; Dir::CHOICES] {
        std::array::from_fn(|choice| {
            make(&Dir { choice, windows, ..Dir::usual(&Dir::path_of(usual, provider, choice)) })
        })
    }

    /// The path of a file in it, as a process in the container spells it.
    pub fn file(&self, name: &str) -> String {
        let (root, separator) = if self.windows { ("C:", '\\') } else { ("", '/') };
        let mut path = String::with_capacity(self.path.len() + name.len() + 3);
        path.push_str(root);
        for part in self.path.split('/').chain(name.split('/')).filter(|part| !matches!(*part, "" | ".")) {
            path.push(separator);
            path.push_str(part);
        }
        path
    }

    pub fn sidecar_url(&self, path: &str) -> String {
        format!("http://{}:{}{path}", sidecar::LOOPBACK, self.sidecar_port)
    }

    /// A name for a file whose content names paths, so that each folder needs its own.
    pub fn own_name(&self, stem: &str, extension: &str) -> String {
        if self.choice == 0 {
            format!("{stem}{extension}")
        } else {
            format!("{stem}-{}{extension}", self.choice)
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Grant {
    pub variables: Vec<EnvVar>,
    /// Files that share the token's volume.
    pub files: Vec<File>,
}

impl Grant {
    /// The variable through which SDKs find the credentials.
    pub fn pointer(&self) -> Option<&EnvVar> {
        self.variables.iter().find(|wanted| wanted.purpose == Purpose::Pointer)
    }
}

/// A variable that a container should have, unless it sets it or one of its `rivals`.
#[derive(Debug, Clone)]
pub struct EnvVar {
    pub name: Cow<'static, str>,
    /// Escaped for Kubernetes. Without one, it comes from `source`.
    pub value: Option<String>,
    source: Option<Box<serde_json::Value>>,
    pub purpose: Purpose,
    pub rivals: &'static [&'static str],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Leads SDKs to the credentials.
    Pointer,
    /// Says who the pod is.
    Identity,
    Setting,
    /// Cluster-wide: yields to `envFrom`, by way of a ConfigMap.
    Default,
    /// Inferred: not given at all to a container with `envFrom`.
    Guess,
}

impl EnvVar {
    pub fn new(purpose: Purpose, name: impl Into<Cow<'static, str>>, value: &str) -> Self {
        Self { name: name.into(), value: Some(escape(value)), source: None, purpose, rivals: &[] }
    }

    /// A setting that the kubelet takes from a field of the pod, such as `metadata.name`.
    pub fn of_pod(name: impl Into<Cow<'static, str>>, field: &'static str) -> Self {
        let source = Some(Box::new(serde_json::json!({"fieldRef": {"fieldPath": field}})));
        Self { name: name.into(), value: None, source, purpose: Purpose::Setting, rivals: &[] }
    }

    /// A container's own variable, for another container. `None` if its source works only in the first.
    pub fn copy_of(own: &Variable<'_>) -> Option<Self> {
        let (value, source) = match &own.value_from {
            Some(source) => (None, Some(Box::new(source.portable()?))),
            None => (Some(own.value.to_string()), None),
        };
        Some(Self {
            name: own.name.to_string().into(),
            value,
            source,
            purpose: Purpose::Setting,
            rivals: &[],
        })
    }

    pub fn yields_to_env_from(&self) -> bool {
        matches!(self.purpose, Purpose::Default | Purpose::Guess)
    }

    pub fn unless(self, rivals: &'static [&'static str]) -> Self {
        Self { rivals, ..self }
    }
}

impl Serialize for EnvVar {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut map = out.serialize_map(Some(2))?;
        map.serialize_entry("name", &self.name)?;
        match &self.value {
            Some(value) => map.serialize_entry("value", value)?,
            None => map.serialize_entry("valueFrom", &self.source)?,
        }
        map.end()
    }
}

/// Keeps the kubelet from expanding `$(NAME)` in a variable or an argument.
pub fn escape(text: &str) -> String {
    if text.contains('$') { text.replace('$', "$$") } else { text.into() }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct File {
    pub path: String,
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Content {
    /// podvisa keeps it in the provider's ConfigMap of files.
    Kept(String),
    /// It stands in one of the user's ConfigMaps.
    Theirs { config_map: String, key: &'static str },
    /// It travels in an annotation of the pod.
    Annotation { name: &'static str, text: String },
    /// The kubelet takes it from a field of the pod, such as `metadata.uid`.
    Field(&'static str),
}
