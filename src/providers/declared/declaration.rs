//! One entry of the `providers` section, and the service that it makes with its preset.

use std::collections::{BTreeMap, BTreeSet};

use regex_lite::Regex;
use serde::Deserialize;
use strum::VariantArray;

use super::{
    PREFIX,
    files::{self, Files},
    template,
};
use crate::{
    decision::{
        keys::{ACCOUNT, Effect, Key},
        record::digest,
        values::{Audience, MountPath, Seconds, Url, builtin, checked_text, optional, or_default},
    },
    providers::{ca_bundle::CaBundle, definition::Conflict, kubernetes, vault},
    text::{nearest, yaml},
};

checked_text!(
    Name,
    "a name of at most 32 lower-case letters, digits and '-'",
    pattern = "[a-z0-9]([-a-z0-9]{0,30}[a-z0-9])?"
);
checked_text!(
    VariableName,
    "the name of a variable, such as TOKEN_FILE",
    pattern = "[A-Za-z_][.A-Za-z0-9_]*"
);
checked_text!(AuthPath, "the path of Vault's auth method, such as jwt", pattern = r"\w[-\w]*(/\w[-\w]*)*");
checked_text!(VaultNamespace, "a namespace of Vault, such as admin", pattern = r"\w[-\w]*(/\w[-\w]*)*/?");

/// The placeholder of the main annotation.
pub const VALUE: &str = "value";
pub const TOKEN_FILE: &str = "tokenFile";
/// No annotation can fill these.
const FIXED: [&str; 6] = [TOKEN_FILE, "caFile", "url", "authPath", "namespace", "serviceAccount"];
/// Of an annotation's name after the prefix.
const LONGEST_SUFFIX: usize = 63;

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Deserialize, schemars::JsonSchema, strum::AsRefStr, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "snake_case")]
pub enum Preset {
    Vault,
    Anthropic,
    Databricks,
    Alibaba,
    Kubernetes,
}

impl Preset {
    pub fn shadowed_by(self) -> Vec<VariableName> {
        self.declaration().shadowed_by
    }

    fn declaration(self) -> Declaration {
        let text = match self {
            Self::Vault => include_str!("presets/vault.yaml"),
            Self::Anthropic => include_str!("presets/anthropic.yaml"),
            Self::Databricks => include_str!("presets/databricks.yaml"),
            Self::Alibaba => include_str!("presets/alibaba.yaml"),
            Self::Kubernetes => include_str!("presets/kubernetes.yaml"),
        };
        yaml::read(text).expect("the cases read every preset")
    }
}

#[derive(Debug, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Declaration {
    preset: Option<Preset>,
    #[serde(deserialize_with = "optional")]
    url: Option<Url>,
    #[serde(deserialize_with = "optional")]
    ca_bundle: Option<CaBundle>,
    #[serde(deserialize_with = "optional")]
    auth_path: Option<AuthPath>,
    #[serde(deserialize_with = "optional")]
    namespace: Option<VaultNamespace>,
    #[serde(deserialize_with = "optional")]
    audience: Option<Audience>,
    expiration: Option<Seconds<600, { 1 << 32 }>>,
    #[serde(deserialize_with = "optional")]
    mount_path: Option<MountPath>,
    #[serde(deserialize_with = "or_default")]
    env: BTreeMap<VariableName, String>,
    #[serde(deserialize_with = "or_default")]
    files: Files,
    #[serde(deserialize_with = "or_default")]
    defaults: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    shadowed_by: Vec<VariableName>,
    value_pattern: Option<String>,
    value_example: Option<String>,
}

/// A placeholder that an annotation fills.
#[derive(Debug)]
pub struct Field {
    pub key: Key,
    /// Without one, the annotation is required. A blank one leaves out the variables that use it.
    pub default: Option<String>,
    pub is_in_a_file: bool,
}

#[derive(Debug)]
pub struct Service {
    pub name: Name,
    pub preset: Option<Preset>,
    pub url: Option<Url>,
    pub ca_bundle: Option<CaBundle>,
    pub auth_path: Option<AuthPath>,
    pub audience: Audience,
    pub lifetime: i64,
    pub volume: String,
    pub mount_path: MountPath,
    pub env: BTreeMap<VariableName, String>,
    pub files: Files,
    /// Whether a variable leads to the kubeconfig of the preset `kubernetes`, which `podvisa whoami` can read.
    pub gives_kubeconfig: bool,
    pub value: Field,
    pub value_pattern: Option<Regex>,
    pub value_example: String,
    pub fields: BTreeMap<String, Field>,
    pub shadowed_by: Vec<VariableName>,
    /// The name and the value of its note in the record. It changes when the config gives pods other variables or files.
    pub note: (String, String),
}

impl Service {
    pub fn is_vault(&self) -> bool {
        self.preset == Some(Preset::Vault)
    }

    pub fn is_cluster(&self) -> bool {
        self.preset == Some(Preset::Kubernetes)
    }

    /// What to set at the service beside the issuer, the subject and the audience.
    pub fn advice(&self) -> Option<&'static str> {
        (self.preset == Some(Preset::Anthropic)).then_some(
            "Register the issuer with check_jti: false. Otherwise Anthropic takes each token once, and a second process \
             or a restarted one gets a 401. For tokens of over an hour, also raise the issuer's maximum lifetime",
        )
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        [&self.value].into_iter().chain(self.fields.values()).map(|field| &field.key)
    }
}

impl Declaration {
    pub fn complete(self, name: Name) -> Result<Service, Conflict> {
        let at = |key: &str, why: String| Conflict::at(&[&name, key], why);
        let preset = self.preset.map(Preset::declaration).unwrap_or_default();
        let mut audience = self.audience.or(preset.audience);
        if self.preset == Some(Preset::Kubernetes) {
            // kubectl sends no token over plain HTTP, and the address stands in single quotes.
            let url = self.url.as_ref().filter(|url| url.starts_with("https://") && !url.contains('\''));
            let url = url
                .ok_or_else(|| Conflict::at(&[&name], "needs url, the https:// address of an API server"))?;
            audience = audience.or_else(|| url.parse().ok());
        }
        let audience = audience.ok_or_else(|| Conflict::at(&[&name], "needs an audience or a preset"))?;
        let is_vault = self.preset == Some(Preset::Vault);
        if self.namespace.is_some() && !is_vault {
            return Err(at("namespace", "is a namespace of Vault, and needs preset: vault".into()));
        }
        let namespace = self.namespace.map(|namespace| (builtin(vault::NAMESPACE), namespace.to_string()));
        let mut env: BTreeMap<_, _> = preset.env.into_iter().chain(namespace).chain(self.env).collect();
        env.retain(|_, template| !template.is_empty());
        let keeps_kubeconfig = self.preset == Some(Preset::Kubernetes)
            && self.files.keys().all(|name| **name != *kubernetes::KUBECONFIG);
        let mut files: Files = preset.files.into_iter().chain(self.files).collect();
        files.retain(|_, template| !template.is_empty());
        if let Some(why) = files::fault(&files, env.values().chain(files.values())) {
            return Err(at("files", why));
        }
        for template in env.values() {
            check_template(template, false, &name).map_err(|why| at("env", why))?;
        }
        for template in files.values() {
            check_template(template, true, &name).map_err(|why| at("files", why))?;
        }
        if self.auth_path.as_ref().is_some_and(|path| path.starts_with("auth/")) {
            return Err(at("authPath", "leave out auth/, as in jwt".into()));
        }
        if is_vault && self.url.as_ref().is_some_and(|url| url.trim_end_matches('/').ends_with("/v1")) {
            return Err(at("url", "leave out /v1, which Vault's clients add".into()));
        }
        let in_files: BTreeSet<_> = files.values().flat_map(|text| template::placeholders(text)).collect();
        let in_env = env.values().flat_map(|text| template::placeholders(text));
        let used: BTreeSet<_> = in_env.chain(in_files.iter().copied()).collect();

        let fields: Vec<_> = used.iter().copied().filter(|name| is_field(name)).collect();
        if let Some(unused) = self.defaults.keys().find(|key| !fields.contains(&key.as_str())) {
            let hint = nearest(unused, &fields).map(|field| format!("; did you mean {field}?"));
            return Err(at(
                "defaults",
                format!("no variable or file has the field {{{unused}}}{}", hint.unwrap_or_default()),
            ));
        }
        let defaults: BTreeMap<_, _> = preset.defaults.into_iter().chain(self.defaults).collect();
        let auth_path = self.auth_path.or(preset.auth_path);
        for (key, is_set) in [("url", self.url.is_some()), ("authPath", auth_path.is_some())] {
            if !is_set && used.contains(key) && !defaults.contains_key(key) {
                return Err(Conflict::at(
                    &[&name],
                    format!("needs {key}, since a variable or a file has {{{key}}}"),
                ));
            }
        }
        if self.ca_bundle.is_some() && !used.contains("caFile") {
            return Err(at("caBundle", "needs a variable or a file that has {caFile}".into()));
        }
        let pattern = self.value_pattern.or(preset.value_pattern);
        let pattern = pattern.map(|pattern| Regex::new(&format!("^(?:{pattern})$"))).transpose();

        let field = |placeholder: &str, suffix: String| Field {
            key: Key::under(PREFIX, &suffix, ACCOUNT).that(Effect::Limits),
            default: defaults.get(placeholder).cloned().or((!used.contains(placeholder)).then(String::new)),
            is_in_a_file: in_files.contains(placeholder),
        };
        let value = field(VALUE, name.to_string());
        let mount_path =
            self.mount_path.unwrap_or_else(|| builtin(&format!("/var/run/secrets/podvisa.dev/{name}")));
        let mut given = serde_json::json!([self.url, auth_path, mount_path, env, defaults]).to_string();
        // A declaration with no files keeps the note that running pods have.
        if !files.is_empty() {
            given += &serde_json::json!(files).to_string();
        }
        let kubeconfig = format!("{{file:{}}}", kubernetes::KUBECONFIG);
        Ok(Service {
            preset: self.preset,
            url: self.url,
            ca_bundle: self.ca_bundle,
            auth_path,
            audience,
            lifetime: self.expiration.or(preset.expiration).map_or(3600, |seconds| seconds.0),
            volume: format!("podvisa-{name}"),
            mount_path,
            value: Field { key: value.key.main(), ..value },
            value_pattern: pattern.map_err(|error| at("valuePattern", error.to_string()))?,
            value_example: self.value_example.or(preset.value_example).unwrap_or_else(|| "acct-7".into()),
            fields: fields
                .iter()
                .filter(|placeholder| **placeholder != VALUE)
                .map(|placeholder| {
                    (placeholder.to_string(), field(placeholder, format!("{name}.{placeholder}")))
                })
                .collect(),
            shadowed_by: [preset.shadowed_by, self.shadowed_by].concat(),
            note: (format!("providers.{name}"), digest(&given)),
            gives_kubeconfig: keeps_kubeconfig && env.values().any(|template| *template == kubeconfig),
            env: env.clone(),
            files: files.clone(),
            name,
        })
    }
}

/// Whether an annotation fills the placeholder.
fn is_field(placeholder: &str) -> bool {
    !FIXED.contains(&placeholder) && template::file_name(placeholder).is_none()
}

fn check_template(template: &str, is_file: bool, provider: &str) -> Result<(), String> {
    template::refuse_foreign_placeholder(template)?;
    if let Some(field) = template::host_placeholders(template, is_file).find(|name| is_field(name)) {
        return Err(format!(
            "has {{{field}}} in an address, so an annotation could choose who gets the token"
        ));
    }
    for field in template::placeholders(template).filter(|name| is_field(name)) {
        if let Some(fixed) = FIXED.iter().chain([&VALUE]).find(|fixed| is_misspelling(field, fixed)) {
            return Err(format!("has the placeholder {{{field}}}; did you mean {{{fixed}}}?"));
        }
        if provider.len() + 1 + field.len() > LONGEST_SUFFIX {
            return Err(format!("the annotation for {{{field}}} would be too long"));
        }
    }
    Ok(())
}

/// `{URL}` would otherwise let an annotation say where the token goes.
fn is_misspelling(field: &str, fixed: &str) -> bool {
    field != fixed && field.replace(['-', '_'], "").eq_ignore_ascii_case(fixed)
}
