//! The files that a declaration puts beside the token.

use std::collections::BTreeMap;

use super::{declaration::Service, identity::DeclaredIdentity, template};
use crate::{
    decision::{
        helper::CA_FILE,
        identity::{Content, Dir, File},
        values::checked_text,
    },
    providers::{
        ca_bundle::CaBundle,
        recovery::{Recovery, Served},
    },
    text::nearest,
};

checked_text!(
    FileName,
    "a file's name that starts with a letter, such as client.json",
    pattern = "[A-Za-z][-._A-Za-z0-9]{0,62}"
);

pub type Files = BTreeMap<FileName, String>;

pub const TOKEN: &str = "token";
/// What an annotation's value may hold in a file, beside letters and digits. podvisa does not know the file's
/// format, so it cannot escape anything, and none of these ends a value in JSON, YAML, INI or a shell.
pub const IN_VALUES: &str = "-_./:@+";
const MOST_FILES: usize = 16;

/// Why these files cannot be given. `templates` are all texts that may name one.
pub fn fault<'a>(files: &Files, templates: impl Iterator<Item = &'a String>) -> Option<String> {
    if files.len() > MOST_FILES {
        return Some(format!("there are {}, and podvisa takes up to {MOST_FILES}", files.len()));
    }
    let names = Vec::from_iter(files.keys().map(|name| &**name));
    if let Some(name) = names.iter().find(|name| [TOKEN, CaBundle::FOLDER, CA_FILE].contains(name)) {
        return Some(format!("podvisa uses the name {name} itself; choose another"));
    }
    let mut named = templates.flat_map(|text| template::placeholders(text)).filter_map(template::file_name);
    let unknown = named.find(|name| !names.contains(name))?;
    let hint = nearest(unknown, &names).map(|name| format!("; did you mean {{file:{name}}}?"));
    Some(format!("{{file:{unknown}}} names none of the files{}", hint.unwrap_or_default()))
}

/// A file's path in the volume. Its text can name paths, so each folder that the volume is mounted at has its own copy.
pub fn path(name: &str, dir: &Dir<'_>) -> String {
    if dir.choice == 0 { name.into() } else { format!("{}/{name}", dir.choice) }
}

impl DeclaredIdentity {
    fn text(&self, template: &str, dir: &Dir<'_>) -> String {
        template::fill(template, |placeholder| self.value_at(placeholder, dir))
    }

    pub(super) fn files(&self, dir: &Dir<'_>) -> impl Iterator<Item = File> {
        self.service.files.iter().map(move |(name, template)| File {
            path: path(name, dir),
            content: Content::Kept(self.text(template, dir)),
        })
    }

    /// The text of each file, for each folder that the volume can be mounted at.
    pub(super) fn all_texts(&self, windows: bool) -> Vec<String> {
        let Service { name, mount_path, files, .. } = &*self.service;
        let texts = |template: &String| Dir::each(mount_path, name, windows, |dir| self.text(template, dir));
        files.values().flat_map(texts).collect()
    }
}

impl Recovery for super::Declared {
    fn rebuild_files(&self, served @ Served { pod, .. }: &Served<'_>) -> Vec<String> {
        let recorded = |who| {
            DeclaredIdentity::recorded(&self.service, who, &pod.metadata.namespace, pod.spec.account_name())
        };
        let texts = served.who().map(|who| recorded(who).all_texts(pod.spec.is_windows()));
        self.service.ca_bundle.iter().map(CaBundle::text).chain(texts.unwrap_or_default()).collect()
    }
}
