//! The container that runs `podvisa metadata` beside a pod's own, and signs in for them.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
};

use serde_json::{Value, json};

use super::{
    Refusal,
    container::UserContainer,
    finding::Concern,
    helper::Helper,
    identity::{Content, EnvVar, File, escape},
    keys::SIDECAR_RESOURCES,
    pod::{Container, Pod, Variable},
    resources::Resources,
    sources::Sources,
    values::{DnsName, Expected, builtin, checked_text, optional, or_default, quoted},
};

pub const NAME: &str = "podvisa-metadata";
pub const LOOPBACK: &str = "127.0.0.1";
/// A safe sysctl: it lets an unprivileged process listen on port 80, in this pod only.
pub const SYSCTL: &str = "net.ipv4.ip_unprivileged_port_start";
pub const FIRST_PORT: u16 = 16321;
/// The sidecar's variable for the word that containers must send it.
pub const PASSWORD: &str = "PODVISA_PASSWORD";
const PASSWORD_FIELD: &str = "metadata.uid";

checked_text!(Image, "an image such as registry.example.com/podvisa:1.0.0", pattern = "[!-~]+");

/// The `sidecar` section of the config. It holds for the verifier too.
#[derive(Debug, Clone, serde::Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub image: Image,
    #[serde(deserialize_with = "or_default")]
    pub env: BTreeMap<String, String>,
    #[serde(deserialize_with = "optional")]
    pub ca_config_map: Option<DnsName>,
    #[serde(deserialize_with = "or_default")]
    pub resources: Resources,
}

impl Default for Settings {
    fn default() -> Self {
        let image = builtin(concat!("podvisa:", env!("CARGO_PKG_VERSION")));
        Self { image, env: BTreeMap::new(), ca_config_map: None, resources: Resources::default() }
    }
}

/// A variable that holds the word which the sidecar wants. The pod's UID is known to all its containers,
/// and not to someone who can only make the application fetch a URL.
pub fn password(name: impl Into<Cow<'static, str>>) -> EnvVar {
    EnvVar::of_pod(name, PASSWORD_FIELD)
}

/// Whether a container's own variable holds that word, as in a copy of a pod that has lost its record.
pub fn is_password(variable: &Variable<'_>) -> bool {
    let source = variable.value_from.as_ref().and_then(|source| source.portable());
    source.is_some_and(|source| source["fieldRef"]["fieldPath"] == PASSWORD_FIELD)
}

/// The same word in a file.
pub fn password_file(path: &str) -> File {
    File { path: path.into(), content: Content::Field(PASSWORD_FIELD) }
}

/// How a provider reaches a pod's containers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString)]
#[strum(ascii_case_insensitive, parse_err_ty = Expected, parse_err_fn = unknown_mode)]
pub enum Mode {
    File,
    Metadata,
}

fn unknown_mode(_: &str) -> Expected {
    Expected(r#""file" or "metadata""#)
}

/// The annotation that asked for the sidecar.
#[derive(Debug, Clone)]
pub enum AskedBy {
    /// A [`Mode`], which can be changed to do without it.
    Mode(&'static str),
    Relay(String),
}

impl AskedBy {
    fn refusal(&self, why: &str) -> Refusal {
        Refusal::new(match self {
            Self::Mode(key) => format!("{key}: metadata cannot serve this pod: {why}"),
            Self::Relay(key) => format!("{key}: the relay cannot serve this pod: {why}"),
        })
    }

    fn way_out(&self) -> String {
        match self {
            Self::Mode(key) => format!("Use {key}: file"),
            Self::Relay(_) => "Give the pod a ServiceAccount that asks for no relay".into(),
        }
    }
}

/// What one provider adds to the sidecar.
#[derive(Debug, Clone)]
pub struct Part {
    pub asked_by: AskedBy,
    pub flags: Vec<(&'static str, String)>,
    /// A name under which the sidecar must answer on port 80, and the annotation that asked for that.
    pub hostname: Option<(&'static str, &'static str)>,
    /// Whether its protocol has a [`password`].
    pub has_password: bool,
    pub relay: Option<RelayPart>,
}

/// What a part needs when the application's own traffic passes through it.
#[derive(Debug, Clone)]
pub struct RelayPart {
    pub port: u16,
    pub is_http: bool,
    /// They share the token's volume, and only the sidecar mounts that.
    pub files: Vec<File>,
}

impl Part {
    /// For a provider whose [`Mode`] stands in `key`.
    pub fn with_password(key: &'static str, flags: Vec<(&'static str, String)>) -> Self {
        Self { asked_by: AskedBy::Mode(key), flags, hostname: None, has_password: true, relay: None }
    }

    pub fn speaks_http(&self) -> bool {
        self.relay.as_ref().is_none_or(|relay| relay.is_http)
    }
}

/// The sidecar, as the plan wants it.
#[derive(Debug, Clone, Default)]
pub struct Sidecar {
    pub helper: Helper,
    pub hostname: Option<&'static str>,
    has_password: bool,
    has_relay: bool,
    port: u16,
}

pub fn is_ours(container: &Container<'_>) -> bool {
    &*container.name == NAME && container.args.first().is_some_and(|verb| &**verb == "metadata")
}

/// Whether podvisa added it, so that it is none of the containers to serve.
pub fn is_helper(container: &Container<'_>) -> bool {
    is_ours(container) || super::verifier::is_ours(container)
}

pub fn can_run_in(pod: &Pod<'_>) -> bool {
    unfit(pod).is_none()
}

fn unfit(Pod { spec, .. }: &Pod<'_>) -> Option<&'static str> {
    if spec.host_network == Some(true) {
        return Some("with hostNetwork, every process on the node could take its tokens");
    }
    spec.is_windows().then_some("the sidecar does not run on Windows")
}

impl Sidecar {
    /// One that serves nothing yet. `None` when there are no parts.
    pub fn for_parts<'a>(
        pod: &Pod<'_>,
        mut parts: impl Iterator<Item = &'a Part> + Clone,
    ) -> Result<Option<Self>, Refusal> {
        let Some(Part { asked_by, .. }) = parts.clone().next() else { return Ok(None) };
        if let Some(why) = unfit(pod) {
            return Err(asked_by.refusal(&format!("{why}. {}", asked_by.way_out())));
        }
        let taken = taken_ports(pod, parts.clone())?;
        let port = port(pod, &taken, parts.find_map(|part| part.hostname));
        let port = port.map_err(|why| asked_by.refusal(&why))?;
        let helper = Helper { args: vec!["metadata".into(), format!("--port={port}")], mounts: Vec::new() };
        Ok(Some(Self { helper, port, ..Self::default() }))
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Returns the file that the part's volume must also hold. The first volume brings the CAs for all.
    pub fn add(&mut self, part: &Part, volume: &str, path: &str, settings: &Settings) -> Option<File> {
        self.helper.args.extend(part.flags.iter().map(|(flag, value)| format!("--{flag}={}", escape(value))));
        self.hostname = self.hostname.or(part.hostname.map(|(name, _)| name));
        self.helper.mounts.push((volume.into(), path.into()));
        self.has_password |= part.has_password;
        self.has_relay |= part.relay.is_some();
        self.helper.take_cas(path, settings)
    }

    pub fn container(&self, sources: &Sources<'_>, pod: &Pod<'_>) -> Value {
        let env = self.has_password.then(|| password(PASSWORD));
        let mut container = self.helper.container(NAME, env.as_slice(), sources, pod);
        container["restartPolicy"] = "Always".into();
        if self.has_relay {
            let usual = sources.rules.sidecar.resources.for_relays(&pod.spec);
            container["resources"] = json!(usual.fit(&pod.spec, sources.setting(&SIDECAR_RESOURCES)));
        }
        // The kubelet cannot reach the pod's loopback, so the probe runs inside.
        container["startupProbe"] = json!({
            "exec": {"command": ["/podvisa", "metadata", "--probe", format!("--port={}", self.port)]},
            "periodSeconds": 1,
            "timeoutSeconds": 5,
            "failureThreshold": 60,
        });
        container
    }
}

/// Says why a container's SDKs would send their calls for the sidecar to a proxy. podvisa cannot
/// mend that: a `NO_PROXY` of its own would hide the one from the image or from `envFrom`.
pub fn diverted(container: &UserContainer<'_>) -> Option<Concern> {
    let named = |names: &'static [&str]| {
        container
            .whole
            .env
            .iter()
            .filter(move |variable| names.iter().any(|name| variable.name.eq_ignore_ascii_case(name)))
    };
    let proxy = named(&["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"]).find(|variable| !variable.is_blank())?;
    // Node's libraries take no range and no `*`, and the SDKs differ in which spelling they prefer.
    let may_exempt =
        |list: &Variable<'_>| list.is_indirect() || list.value.split(',').any(|host| host.trim() == LOOPBACK);
    let mut lists = named(&["NO_PROXY"]).peekable();
    let text = format!(
        "sets {}, so its NO_PROXY must list {LOOPBACK} for SDKs to reach the metadata sidecar",
        &*proxy.name
    );
    (lists.peek().is_none() || !lists.all(may_exempt)).then(|| Concern::warning("proxy", text))
}

/// The ports that the pod declares, and those of its relays. A relay cannot move, since clients know its port.
fn taken_ports<'a>(pod: &Pod<'_>, parts: impl Iterator<Item = &'a Part>) -> Result<HashSet<i32>, Refusal> {
    let declared = pod.spec.all_containers().flat_map(|c| c.ports.iter()).filter_map(|p| p.container_port);
    let (declared, mut relays): (HashSet<_>, _) = (declared.collect(), HashSet::new());
    for (part, port) in parts.filter_map(|part| Some((part, i32::from(part.relay.as_ref()?.port)))) {
        let why = match (declared.contains(&port), relays.insert(port)) {
            (false, true) => continue,
            (true, _) => "which the pod declares itself",
            (false, false) => "as another of the pod's relays does",
        };
        return Err(part.asked_by.refusal(&format!("it needs port {port}, {why}. Move one of the two")));
    }
    Ok(declared.into_iter().chain(relays).collect())
}

fn port(pod: &Pod<'_>, taken: &HashSet<i32>, hostname: Option<(&str, &str)>) -> Result<u16, String> {
    let spec = &pod.spec;
    if spec
        .containers
        .iter()
        .chain(spec.init_containers.iter().filter(|c| !is_ours(c)))
        .any(|c| &*c.name == NAME)
    {
        return Err(format!("it has a container of its own named {NAME}. Rename it"));
    }
    let Some((hostname, key)) = hostname else {
        return (FIRST_PORT..u16::MAX)
            .find(|port| !taken.contains(&i32::from(*port)))
            .ok_or_else(|| "no port is free".into());
    };
    if let Some(alias) =
        spec.host_aliases.iter().find(|alias| alias.names(hostname) && &*alias.ip != LOOPBACK)
    {
        return Err(format!("its hostAliases send {hostname} to {}. Remove that alias", quoted(&alias.ip)));
    }
    let bars_port_80 = spec
        .sysctls()
        .iter()
        .any(|s| &*s.name == SYSCTL && !s.value.parse::<u16>().is_ok_and(|first| first <= 80));
    if taken.contains(&80) || bars_port_80 {
        return Err(format!(
            "{hostname} needs port 80, which the pod declares or bars with {SYSCTL}. Remove {key}"
        ));
    }
    Ok(80)
}
