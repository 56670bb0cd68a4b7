//! The stored credentials that an identity can replace, and how `podvisa secrets` knows one. Pure.

pub mod postgres;

use std::collections::HashMap;

pub type TextTest = fn(&str) -> bool;

/// One kind of stored credential.
#[derive(Debug, Clone, Default)]
pub struct CredentialKind {
    /// Such as `aws-key`.
    pub name: String,
    /// The annotation that would replace it.
    pub annotation: String,
    /// Whether that annotation does nothing under the present config.
    pub needs_config: bool,
    /// The variables that hold it or name its file, whatever their values are.
    pub variables: Vec<String>,
    /// The variables that hold its public half. One counts only where the other half is not found.
    pub id_variables: Vec<String>,
    /// The variables that hold a file or name one, whose content decides.
    pub file_variables: Vec<String>,
    /// The variables that often hold it. One counts by its name only where its value cannot be read.
    pub likely_variables: &'static [&'static str],
    /// How the paths of its files usually end, for where they cannot be read.
    pub likely_files: &'static [&'static str],
    /// Whether a variable's value or a file holds it, whatever its name is.
    pub is_in: Option<TextTest>,
    /// The same for its public half.
    pub id_is_in: Option<TextTest>,
    pub by_neighbours: Option<ByNeighbours>,
}

impl CredentialKind {
    pub fn new(name: &str, annotation: &str, needs_config: bool) -> Self {
        Self { name: name.into(), annotation: annotation.into(), needs_config, ..Self::default() }
    }
}

/// For a credential whose variable has no fixed name, such as `DB_PASSWORD`.
#[derive(Debug, Clone, Copy)]
pub struct ByNeighbours {
    /// Whether a value points to the service.
    pub names_service: TextTest,
    /// Whether the variable of this name holds the credential.
    pub holds: fn(&str, &Neighbours<'_>) -> bool,
}

/// The rest of a variable's container.
pub struct Neighbours<'a> {
    /// `None` where the container runs another command than its image's.
    pub image: Option<&'a str>,
    /// The variables whose values point to the service.
    pub naming_service: Vec<&'a str>,
}

pub fn names<'a>(all: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    all.into_iter().map(Into::into).collect()
}

/// Whether a text that stands for a secret is one, and not a gap that something else fills.
pub fn is_filled_in(secret: &str) -> bool {
    let secret = secret.trim().trim_matches(['"', '\'']);
    let is_shell_variable = secret
        .strip_prefix('$')
        .is_some_and(|name| name.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'_'));
    // Bank-Vaults fetches what follows `vault:`.
    let is_template = ["${", "{{", "%s", "%(", "<%", "vault:"].iter().any(|start| secret.starts_with(start))
        || (secret.starts_with('<') && secret.contains('>'));
    let is_switch = ["true", "false", "null"].iter().any(|word| secret.eq_ignore_ascii_case(word));
    !(secret.is_empty() || is_shell_variable || is_template || is_switch)
}

/// The lines of a file that are not comments.
pub fn settings(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']))
}

/// Every kind that a config knows. The rest of `podvisa secrets` names a kind by its position here.
pub struct Catalog {
    pub kinds: Vec<CredentialKind>,
    by_variable: HashMap<String, (usize, Use)>,
}

/// Which of a kind's lists has a variable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Secret,
    Id,
    File,
    Likely,
}

/// What is kept of a variable's value or of a file, so that no credential stays in memory.
#[derive(Default, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Summary {
    pub is_set: bool,
    /// The kinds that its content holds.
    pub holds: Vec<usize>,
    pub holds_ids: Vec<usize>,
    /// The kinds whose service it points to.
    pub names_services: Vec<usize>,
    /// Itself, if it looks like a path or a list of them. A key may too, so this is never shown.
    pub paths: Option<String>,
}

/// A key of a Secret or a setting in a file, spelt as a variable.
fn as_variable(name: &str) -> String {
    name.to_ascii_uppercase().replace(['-', '.'], "_")
}

impl Catalog {
    /// Where two kinds have one name or one variable, the first that needs no more config wins.
    pub fn new(mut all: Vec<CredentialKind>) -> Self {
        all.sort_by_key(|kind| kind.needs_config);
        let (mut kinds, mut by_variable) = (Vec::<CredentialKind>::new(), HashMap::new());
        for kind in all {
            let at = kinds.iter().position(|other| other.name == kind.name).unwrap_or(kinds.len());
            let likely = names(kind.likely_variables.iter().copied());
            let lists = [
                (&kind.variables, Use::Secret),
                (&kind.id_variables, Use::Id),
                (&kind.file_variables, Use::File),
                (&likely, Use::Likely),
            ];
            for (list, role) in lists {
                for name in list {
                    by_variable.entry(as_variable(name)).or_insert((at, role));
                }
            }
            if at == kinds.len() {
                kinds.push(kind);
            }
        }
        Self { kinds, by_variable }
    }

    /// The kind that a variable or a key of this name is for.
    pub fn named(&self, name: &str) -> Option<(usize, Use)> {
        self.by_variable.get(&as_variable(name)).copied()
    }

    /// As [`Self::named`], and also behind a prefix, as in `BACKUP_AWS_SECRET_ACCESS_KEY`.
    pub fn named_with_prefix(&self, name: &str) -> Option<(usize, Use)> {
        let name = as_variable(name);
        let starts = [0].into_iter().chain(name.match_indices('_').map(|(at, _)| at + 1));
        starts.into_iter().find_map(|start| self.by_variable.get(&name[start..]).copied())
    }

    pub fn summarize(&self, text: &str) -> Summary {
        let text = text.trim();
        let matching = |test: fn(&CredentialKind) -> Option<TextTest>| {
            let all = self.kinds.iter().enumerate();
            Vec::from_iter(all.filter_map(|(at, kind)| test(kind)?(text).then_some(at)))
        };
        let mut holds = matching(|kind| kind.is_in);
        holds.extend(settings(text).filter_map(|line| self.set_by(line)));
        holds.sort_unstable();
        holds.dedup();
        let is_path = ["/", "./", "~/"].iter().any(|start| text.starts_with(start))
            && text.len() <= 1024
            && !text.contains('\n');
        Summary {
            is_set: is_filled_in(text),
            holds,
            holds_ids: matching(|kind| kind.id_is_in),
            names_services: matching(|kind| Some(kind.by_neighbours?.names_service)),
            paths: is_path.then(|| text.into()),
        }
    }

    /// The kind that one line of an INI, YAML, JSON or `.env` file sets.
    fn set_by(&self, line: &str) -> Option<usize> {
        let (name, value) = line.split_once(['=', ':'])?;
        let name = name.trim_start_matches("export ").trim().trim_matches('"');
        let (kind, role) = self.named(name)?;
        let value = value.trim().trim_end_matches(',').trim_matches(['"', '\'']);
        (role == Use::Secret && is_filled_in(value) && !value.starts_with("$(")).then_some(kind)
    }
}
