//! Where a container's variables and files come from. The pods of one workload give equal containers.

use serde_json::Value;

use crate::{
    inventory::kinds::Link,
    providers::credentials::{Catalog, Summary},
    text::json::{list, text},
};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Container {
    pub name: String,
    pub service_account: String,
    /// `None` where it runs another command than its image's.
    pub image: Option<String>,
    pub env: Vec<(String, Variable)>,
    /// Each with its prefix.
    pub env_from: Vec<(Link, String)>,
    pub mounts: Vec<Mount>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Variable {
    /// With the variables that it takes in as `$(NAME)`.
    Literal(Box<Summary>, Vec<String>),
    /// Nothing but `$(NAME)`.
    Alias(String),
    Key(Link, String),
    /// Such as a field of the pod.
    Other,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Mount {
    pub path: String,
    pub sub_path: String,
    pub volume: Volume,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Volume {
    /// Each with the keys that it gives and their paths in the volume, or with none if it gives all.
    pub sources: Vec<(Link, Vec<(String, String)>)>,
    /// The path and the audience of each token. That for the API server has none.
    pub tokens: Vec<(String, String)>,
    /// Whether a part of another kind may hold any file.
    pub has_other_files: bool,
}

impl Container {
    pub fn all(catalog: &Catalog, namespace: &str, spec: &Value) -> Vec<Self> {
        let account = ["serviceAccountName", "serviceAccount"].map(|field| text(&spec[field]));
        let account = account.into_iter().find(|name| !name.is_empty()).unwrap_or("default".into());
        let read = |container: &Value| {
            let env_from = list(&container["envFrom"]).iter().filter_map(|entry| {
                Some((
                    Link::named_in(namespace, entry, ["secretRef", "configMapRef"])?.0,
                    text(&entry["prefix"]),
                ))
            });
            let variable = |each: &Value| (text(&each["name"]), Variable::read(catalog, namespace, each));
            let mount = |each: &Value| Mount {
                path: text(&each["mountPath"]),
                sub_path: text(&each["subPath"]),
                volume: Volume::read(namespace, spec, &text(&each["name"])),
            };
            Self {
                name: text(&container["name"]),
                service_account: account.clone(),
                image: list(&container["command"]).is_empty().then(|| text(&container["image"])),
                env: list(&container["env"]).iter().map(variable).collect(),
                env_from: env_from.collect(),
                mounts: list(&container["volumeMounts"]).iter().map(mount).collect(),
            }
        };
        let lists = ["initContainers", "containers", "ephemeralContainers"];
        lists.into_iter().flat_map(|field| list(&spec[field])).map(read).collect()
    }

    pub fn sources(&self) -> impl Iterator<Item = &Link> {
        let of_variables = self.env.iter().filter_map(|(_, variable)| match variable {
            Variable::Key(source, _) => Some(source),
            _ => None,
        });
        let mounted = self.mounts.iter().flat_map(|mount| &mount.volume.sources).map(|(source, _)| source);
        of_variables.chain(self.env_from.iter().map(|(source, _)| source)).chain(mounted)
    }
}

impl Variable {
    fn read(catalog: &Catalog, namespace: &str, variable: &Value) -> Self {
        let from = &variable["valueFrom"];
        if !from.is_null() {
            let named = Link::named_in(namespace, from, ["secretKeyRef", "configMapKeyRef"]);
            return named
                .map_or(Self::Other, |(source, reference)| Self::Key(source, text(&reference["key"])));
        }
        let value = text(&variable["value"]);
        let taken = value.split("$(").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0.to_owned()));
        match Vec::from_iter(taken) {
            taken if taken.len() == 1 && value == format!("$({})", taken[0]) => Self::Alias(taken.concat()),
            taken => Self::Literal(catalog.summarize(&value).into(), taken),
        }
    }
}

impl Volume {
    pub fn read(namespace: &str, spec: &Value, name: &str) -> Self {
        let volume = list(&spec["volumes"]).iter().find(|volume| volume["name"] == name);
        let volume = volume.unwrap_or(&Value::Null);
        let parts = volume.get("projected").map_or(std::slice::from_ref(volume), |it| list(&it["sources"]));
        let source = |part| {
            let (source, reference) = Link::named_in(namespace, part, ["secret", "configMap"])?;
            let items =
                list(&reference["items"]).iter().map(|item| (text(&item["key"]), text(&item["path"])));
            Some((source, items.collect()))
        };
        let tokens = parts.iter().filter_map(|part| part.get("serviceAccountToken"));
        let is_known = |part: &Value| {
            ["secret", "configMap", "downwardAPI", "serviceAccountToken"]
                .iter()
                .any(|kind| !part[kind].is_null())
        };
        Self {
            sources: parts.iter().filter_map(source).collect(),
            tokens: tokens.map(|token| (text(&token["path"]), text(&token["audience"]))).collect(),
            has_other_files: !parts.iter().all(is_known),
        }
    }
}
