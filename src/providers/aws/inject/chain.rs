//! Roles that a pod takes after its first: one by default, and others as named profiles.

use std::fmt::Write;

use super::keys;
use crate::{
    decision::{
        Refusal,
        sources::{Found, Sources},
        values::{checked_text, quoted},
    },
    providers::aws::arn::RoleArn,
};

pub const CONFIG_FILE: &str = "AWS_CONFIG_FILE";
/// Without it, version 1 of Go's SDK ignores the file and takes the node's role.
pub const LOAD_CONFIG: &str = "AWS_SDK_LOAD_CONFIG";
/// What may stand between two profiles.
pub const SEPARATORS: &str = ",;\r\n";
const SOURCE: &str = "podvisa-source";
pub const MOST_PROFILES: usize = 32;

checked_text!(ExternalId, "2 to 1224 letters, digits and characters of _+=,.@:/-", |text| (2..=1224)
    .contains(&text.len())
    && crate::decision::values::is_made_of(text, "_+=,.@:/-"));
checked_text!(ProfileName, "NAME=ARN", |text| text.len() <= 64
    && crate::decision::values::is_made_of(text, "_.-")
    && ![SOURCE, "default"].contains(&text));

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hop {
    pub role: RoleArn,
    pub external_id: Option<ExternalId>,
}

#[derive(Debug, Clone)]
pub struct Chain {
    pub default: Option<Hop>,
    pub profiles: Vec<(ProfileName, Hop)>,
    /// The file is shared among pods, so it names the ServiceAccount.
    pub session_name: String,
    /// All that the record's `is` leaves out. `guard.rs` makes the same.
    pub note: String,
}

/// The nearest annotation that asks for a second role.
pub fn request<'a>(sources: &'a Sources<'_>) -> Option<Found<'a>> {
    [&keys::PROFILES, &keys::ASSUME_ROLE]
        .into_iter()
        .filter_map(|key| sources.asking(key))
        .max_by_key(|found| found.origin)
}

pub fn session_name(sources: &Sources<'_>) -> String {
    session_name_of(sources.account.namespace, sources.account.name)
}

/// STS takes up to 64 characters.
pub fn session_name_of(namespace: &str, account: &str) -> String {
    format!("{:.64}", format!("{namespace}.{account}"))
}

/// The name and the role of `NAME=ROLE`.
pub fn split_profile(entry: &str) -> Option<(ProfileName, &str)> {
    entry.split_once('=').and_then(|(name, role)| Some((name.parse().ok()?, role.trim())))
}

impl Chain {
    /// `read_role` completes and checks one role.
    pub fn read(
        sources: &Sources<'_>,
        read_role: impl Fn(Found<'_>) -> Result<RoleArn, Refusal>,
    ) -> Result<Option<Self>, Refusal> {
        let (role, list) = (sources.asking(&keys::ASSUME_ROLE), sources.asking(&keys::PROFILES));
        if let Some(found) =
            sources.find(&keys::EXTERNAL_ID).filter(|_| sources.find(&keys::ASSUME_ROLE).is_none())
        {
            sources.doubt(found, format_args!("it counts only beside {}", keys::ASSUME_ROLE.name));
        }
        if role.is_none() && list.is_none() {
            return Ok(None);
        }
        let hop =
            |found| Ok(Hop { role: read_role(found)?, external_id: sources.identity(&keys::EXTERNAL_ID)? });
        let default = role.map(hop).transpose()?;
        let entries: Vec<_> = list
            .iter()
            .flat_map(|list| list.value.split(|c| SEPARATORS.contains(c)))
            .map(str::trim)
            .filter(|entry| !entry.is_empty())
            .collect();
        let mut profiles: Vec<(ProfileName, Hop)> = Vec::new();
        for (list, entry) in list.iter().flat_map(|list| entries.iter().map(|entry| (*list, *entry))) {
            let why = match split_profile(entry) {
                _ if entries.len() > MOST_PROFILES => format!("podvisa takes up to {MOST_PROFILES} profiles"),
                Some((name, _)) if profiles.iter().any(|(other, _)| *other == name) => {
                    format!("it has the profile {name} twice")
                }
                Some((_, role)) if role.contains(' ') => "put a comma between two profiles".into(),
                Some((name, role)) => {
                    profiles.push((
                        name,
                        Hop { role: read_role(Found { value: role, ..list })?, external_id: None },
                    ));
                    continue;
                }
                None => format!(
                    "{} is not a profile such as audit=arn:aws:iam::444455556666:role/audit. The name default is taken",
                    quoted(entry)
                ),
            };
            return Err(sources.refuse(list, why));
        }
        let external_id = default.as_ref().and_then(|hop| hop.external_id.as_deref()).unwrap_or_default();
        let note = format!("{external_id} {}", entries.join(","));
        Ok(Some(Self { default, profiles, session_name: session_name(sources), note }))
    }

    pub fn hops(&self) -> impl Iterator<Item = &Hop> {
        self.default.iter().chain(self.profiles.iter().map(|(_, hop)| hop))
    }

    /// The one layout that all SDKs read alike. With no web identity, they start from container credentials.
    pub fn config_file(&self, web_identity: Option<(&RoleArn, &str)>) -> String {
        let (mut text, first) = (String::new(), if self.default.is_some() { SOURCE } else { "default" });
        let mut section = |name: &str, role: &str, lines: &[(&str, &str)]| {
            let kind = if name == "default" { "" } else { "profile " };
            let lines = [("role_arn", role), ("role_session_name", &self.session_name)]
                .into_iter()
                .chain(lines.iter().copied());
            writeln!(text, "[{kind}{name}]").ok();
            text.extend(lines.flat_map(|(key, value)| [key, " = ", value, "\n"]));
        };
        let source = match web_identity {
            Some((role, token_file)) => {
                section(first, role, &[("web_identity_token_file", token_file)]);
                ("source_profile", first)
            }
            None => ("credential_source", "EcsContainer"),
        };
        let named = self.profiles.iter().map(|(name, hop)| (&**name, hop));
        for (name, hop) in self.default.iter().map(|hop| ("default", hop)).chain(named) {
            let external_id = hop.external_id.as_deref().map(|id| ("external_id", id));
            section(name, &hop.role, &[source].into_iter().chain(external_id).collect::<Vec<_>>());
        }
        text
    }
}
