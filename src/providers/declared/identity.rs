//! What a ServiceAccount asks of a declared service, and the variables and files that this gives.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use super::{
    declaration::{Field, Service, TOKEN_FILE, VALUE, VariableName},
    files::{self, TOKEN},
    template,
};
use crate::{
    decision::{
        Refusal,
        allow::Named,
        config_map::LARGEST_FILE,
        container::UserContainer,
        finding::Concern,
        identity::{Dir, EnvVar, Grant, Identity, Layout, OR_SKIP, Purpose},
        record::Record,
        sidecar::{self, LOOPBACK, Part},
        sources::{Found, Sources},
        values::is_made_of,
    },
    providers::{ca_bundle::CaBundle, relaying, vault},
    text::nearest,
};

/// These ask for the service, and give it no value.
pub const PLAIN: [&str; 3] = ["true", "yes", "on"];

#[derive(Debug)]
pub struct DeclaredIdentity {
    pub service: Arc<Service>,
    /// What the pod gets, which `env` can also set, with placeholders.
    pub vault_namespace: Option<String>,
    /// Vault's relay, in the mode `metadata`. Containers then get none of the volume.
    sidecar: Option<Part>,
    who: String,
    /// By placeholder.
    values: BTreeMap<String, String>,
}

/// `guard.rs` asks the same in CEL.
pub fn resolve(service: &Arc<Service>, sources: &Sources<'_>) -> Result<Option<DeclaredIdentity>, Refusal> {
    let Some(asked) = sources.asking(&service.value.key) else {
        return Ok(None);
    };
    // The default would otherwise stand in for the field that was meant.
    for (key, _) in sources.account.annotations.iter() {
        let typed = key.strip_prefix(&*service.value.key.name).and_then(|rest| rest.strip_prefix('.'));
        let typed = typed.filter(|typed| !service.fields.contains_key(*typed));
        if let Some(meant) = typed.and_then(|typed| nearest(typed, service.fields.keys())) {
            let meant = &service.fields[meant].key.name;
            return Err(
                sources.refuse(asked, format_args!("the annotation {key} is unknown; did you mean {meant}?"))
            );
        }
    }
    let example = &service.value_example;
    let is_plain = PLAIN.contains(&&*asked.value.to_ascii_lowercase());
    let is_usable = match is_plain {
        true => service.value.default.is_some(),
        false => service.value_pattern.as_ref().is_none_or(|pattern| pattern.is_match(asked.value)),
    };
    if !is_usable {
        return Err(sources.refuse(asked, format_args!("expected a value such as {example}")));
    }
    check_text(sources, asked, &service.value)?;
    let mut fields = Vec::new();
    for (name, field) in &service.fields {
        match sources.find(&field.key) {
            Some(found) => {
                check_text(sources, found, field)?;
                fields.push((name.as_str(), found.value));
            }
            None if field.default.is_some() => {}
            None => {
                let key = &field.key.name;
                return Err(sources.refuse(asked, format_args!("it also needs the annotation {key}")));
            }
        }
    }
    let account = (sources.account.namespace, sources.account.name);
    let mut identity = DeclaredIdentity::new(service, asked.value, &fields, account);
    // Paths are longest on Windows.
    if identity.all_texts(true).iter().any(|text| text.len() > LARGEST_FILE) {
        return Err(
            sources.refuse(asked, format_args!("a file would have more than {} KiB", LARGEST_FILE / 1024))
        );
    }
    if service.is_vault()
        && let Some(mode) = sources.asking_for_sidecar(&vault::MODE)
    {
        identity.sidecar = Some(identity.vault_relay().map_err(|why| sources.refuse(mode, why))?);
        identity.values.insert("url".into(), format!("http://{LOOPBACK}:{}", vault::RELAY_PORT));
    }
    Ok(Some(identity))
}

fn check_text(sources: &Sources<'_>, found: Found<'_>, field: &Field) -> Result<(), Refusal> {
    if found.value.contains(char::is_control) {
        return Err(sources.refuse(found, "expected one line of text"));
    }
    if field.is_in_a_file && !is_made_of(found.value, files::IN_VALUES) {
        let why =
            format_args!("it goes into a file, so expected only letters, digits and {}", files::IN_VALUES);
        return Err(sources.refuse(found, why));
    }
    Ok(())
}

impl DeclaredIdentity {
    /// `asked` and `fields` are the annotations' values. Defaults stand in for the rest.
    pub(super) fn new(
        service: &Arc<Service>,
        asked: &str,
        fields: &[(&str, &str)],
        (namespace, account): (&str, &str),
    ) -> Self {
        let is_plain = PLAIN.contains(&&*asked.to_ascii_lowercase());
        let defaults =
            service.fields.iter().filter_map(|(name, field)| Some((&**name, field.default.as_deref()?)));
        let fixed = [
            (VALUE, if is_plain { service.value.default.as_deref().unwrap_or_default() } else { asked }),
            ("namespace", namespace),
            ("serviceAccount", account),
            ("url", service.url.as_deref().unwrap_or_default()),
            ("authPath", service.auth_path.as_deref().unwrap_or_default()),
        ];
        let values = defaults.chain(fields.iter().copied()).chain(fixed);
        let values = values.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let who = fields.iter().fold(asked.to_owned(), |who, (name, value)| format!("{who}, {name}={value}"));
        let mut identity =
            Self { service: service.clone(), vault_namespace: None, sidecar: None, who, values };
        let namespace = service.env.iter().find(|(name, _)| ***name == *vault::NAMESPACE);
        identity.vault_namespace =
            namespace.and_then(|(_, template)| template::render(template, |name| identity.value(name)));
        identity
    }

    /// From its [name](Identity::who) in a record. A value that stands in a file has no comma, so those come back whole.
    pub fn recorded(service: &Arc<Service>, who: &str, namespace: &str, account: &str) -> Self {
        let mut parts = who.split(", ");
        let asked = parts.next().unwrap_or_default();
        let fields = Vec::from_iter(parts.filter_map(|part| part.split_once('=')));
        Self::new(service, asked, &fields, (namespace, account))
    }

    pub fn value(&self, placeholder: &str) -> &str {
        self.values.get(placeholder).map_or("", String::as_str)
    }

    /// The same with the paths, for a container that has the volume at `dir`.
    pub fn value_at(&self, placeholder: &str, dir: &Dir<'_>) -> Cow<'_, str> {
        match (placeholder, template::file_name(placeholder)) {
            _ if self.sidecar.is_some() => self.value(placeholder).into(),
            (_, Some(name)) => dir.file(&files::path(name, dir)).into(),
            (TOKEN_FILE, _) => dir.file(TOKEN).into(),
            ("caFile", _) if self.service.ca_bundle.is_some() => dir.file(CaBundle::PATH).into(),
            _ => self.value(placeholder).into(),
        }
    }
}

impl Identity for DeclaredIdentity {
    fn provider(&self) -> &str {
        &self.service.name
    }

    fn who(&self) -> String {
        self.who.clone()
    }

    fn named<'a>(&'a self, sources: &'a Sources<'_>) -> Vec<Named<'a>> {
        let by = sources.find(&self.service.value.key);
        // Where "true" stands for the config's default, that is what the service is asked for.
        let value = Some(self.value(VALUE)).filter(|value| !value.is_empty()).unwrap_or(PLAIN[0]);
        let fields = self.service.fields.iter().filter_map(|(name, field)| {
            let found = sources.find(&field.key)?;
            Some(Named { name: format!("{name}={}", found.value), by: Some(found) })
        });
        [Named { name: value.into(), by }].into_iter().chain(fields).collect()
    }

    fn layout(&self) -> Layout<'_> {
        let service = &self.service;
        Layout {
            volume: &service.volume,
            mount_path: &service.mount_path,
            token_path: TOKEN,
            audience: &service.audience,
            lifetime: service.lifetime,
            ..Layout::default()
        }
    }

    fn grant(&self, dir: &Dir<'_>) -> Grant {
        let token_file = dir.file(TOKEN);
        let variables = self.service.env.iter().filter_map(|(name, template)| {
            let value = template::render(template, |placeholder| self.value_at(placeholder, dir))?;
            let purpose = if value == token_file { Purpose::Pointer } else { Purpose::Identity };
            Some(EnvVar::new(purpose, name.to_string(), &value))
        });
        if self.sidecar.is_some() {
            let of_sidecar = [sidecar::password(vault::TOKEN), relaying::report_variable(dir)];
            let variables = variables.filter(|variable| variable.name != vault::TOKEN).chain(of_sidecar);
            return Grant { variables: variables.collect(), files: Vec::new() };
        }
        let files = self.service.ca_bundle.iter().map(CaBundle::file).chain(self.files(dir));
        Grant { variables: variables.collect(), files: files.collect() }
    }

    fn objection(&self, container: &UserContainer<'_>, _: &Grant) -> Option<String> {
        let own = container.variable(vault::TOKEN)?;
        (self.sidecar.is_some() && !sidecar::is_password(own)).then(|| {
            format!("sets its own {}, and the sidecar would turn its clients away. {OR_SKIP}", vault::TOKEN)
        })
    }

    fn sidecar(&self) -> Option<&Part> {
        self.sidecar.as_ref()
    }

    fn concerns(&self, container: &UserContainer<'_>) -> Vec<Concern> {
        // A variable such as KUBECONFIG shadows the identity only where it leads somewhere else.
        let is_ours = |name: &VariableName| {
            if self.sidecar.is_some() && **name == *vault::TOKEN {
                return true;
            }
            let dir = Dir::usual(&self.service.mount_path);
            let fill = |text: &String| template::fill(text, |placeholder| self.value_at(placeholder, &dir));
            self.service.env.get(name).map(fill).is_some_and(|ours| container.literal(name) == Some(&ours))
        };
        let shadows = self.service.shadowed_by.iter().filter(|name| container.sets(name) && !is_ours(name));
        let text = |name: &str| {
            format!("sets {name}, which {} clients prefer to the pod's identity", self.provider())
        };
        let concern = |name: &str| Concern::variable("static-key", name, text(name)).credentials_in(&[name]);
        shadows.map(|name| concern(name).unless_optional(container, name)).collect()
    }

    fn can_be_verified(&self) -> bool {
        self.sidecar.is_some()
            || self.service.gives_kubeconfig
            || vault::VARIABLES.iter().all(|needed| self.service.env.keys().any(|name| **name == **needed))
    }

    fn note(&self, record: &mut Record) {
        let (name, value) = self.service.note.clone();
        record.notes.insert(name, value.into());
    }
}
