//! A container as its author wrote it, without what podvisa put into it earlier.

use std::{fmt::Debug, path::Path};

use super::{
    finding::Concern,
    identity::EnvVar,
    pod::{Container, Mount, Variable},
    values::quoted,
};

/// Where Python's `requests` looks for its CAs.
pub const REQUESTS_CA_FILES: [&str; 2] = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];

#[derive(Debug)]
pub struct UserContainer<'a> {
    pub whole: &'a Container<'a>,
    /// Without the blank ones, which charts render for values that were left unset.
    pub env: Vec<&'a Variable<'a>>,
    pub blanks: Vec<&'a str>,
    pub mounts: Vec<&'a Mount<'a>>,
    pub has_env_from: bool,
    /// `doctor` can look into volumes, and admission cannot.
    pub files: Option<&'a dyn Files>,
}

pub trait Files: Debug {
    /// `path` is relative to the volume.
    fn read(&self, volume: &str, path: &Path) -> FileContent<'_>;
}

/// Has no `Debug`, since the text may come from a Secret.
pub enum FileContent<'a> {
    /// No mount supplies it. The image still may.
    Absent,
    Unknown,
    Text(&'a str),
}

impl<'a> UserContainer<'a> {
    /// With nothing taken out.
    pub fn of(whole: &'a Container<'a>) -> Self {
        let (blanks, env): (Vec<_>, _) = whole.env.iter().partition(|variable| variable.is_blank());
        let blanks = blanks.into_iter().map(|variable| &*variable.name).collect();
        let (mounts, has_env_from) = (whole.volume_mounts.iter().collect(), !whole.env_from.is_empty());
        Self { whole, env, blanks, mounts, has_env_from, files: None }
    }

    pub fn name(&self) -> &'a str {
        &self.whole.name
    }

    /// The last of that name, which is the one that counts.
    pub fn variable(&self, name: &str) -> Option<&'a Variable<'a>> {
        self.env.iter().rfind(|variable| &*variable.name == name).copied()
    }

    /// Empty when it comes from `valueFrom`.
    pub fn value(&self, name: &str) -> Option<&'a str> {
        self.variable(name).map(|variable| &*variable.value)
    }

    /// The value, unless only the kubelet knows it.
    pub fn literal(&self, name: &str) -> Option<&'a str> {
        self.variable(name).filter(|variable| !variable.is_indirect()).map(|variable| &*variable.value)
    }

    /// For a variable whose readers do not take a blank one for none.
    pub fn has(&self, name: &str) -> bool {
        self.sets(name) || self.blanks.contains(&name)
    }

    pub fn literal_or_blank(&self, name: &str) -> Option<&'a str> {
        if self.sets(name) { self.literal(name) } else { self.has(name).then_some("") }
    }

    /// The fault in a variable that is set to something unusable. `effect` ends the message.
    pub fn unusable(&self, name: &str, is_usable: impl Fn(&str) -> bool, effect: &str) -> Option<Concern> {
        let value = self.literal_or_blank(name).filter(|value| !is_usable(value))?;
        Some(Concern::variable("variable", name, format!("sets {name} to {}, {effect}", quoted(value))))
    }

    /// The fault in a variable that must go, whatever its value. `effect` ends the message.
    pub fn harmful(&self, check: &'static str, name: &str, effect: &str) -> Option<Concern> {
        self.sets(name).then(|| Concern::variable(check, name, format!("sets {name}, {effect}")))
    }

    /// The same where it is only a warning.
    pub fn doubtful(&self, check: &'static str, name: &str, effect: &str) -> Option<Concern> {
        self.sets(name).then(|| Concern::warning(check, format!("sets {name}, {effect}")))
    }

    pub fn sets(&self, name: &str) -> bool {
        self.variable(name).is_some()
    }

    pub fn sets_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.sets(name))
    }

    /// The container's own value for `wanted`, where that is not the one podvisa would give.
    pub fn overrides(&self, wanted: &EnvVar) -> Option<&'a str> {
        self.value(&wanted.name).filter(|value| Some(*value) != wanted.value.as_deref())
    }

    /// The words of its command, its arguments and its image's name, which hint at the tools that it runs.
    pub fn words(&self) -> impl Iterator<Item = &'a str> {
        let texts = self.whole.command.iter().chain(self.whole.args.iter()).chain([&self.whole.image]);
        texts.flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '-'))
    }

    /// Where a path under the home folder is, if `HOME` or a mount of its first part shows that.
    pub fn in_home(&self, path: &str) -> Option<String> {
        let first = path.split('/').next()?;
        let by_mount = |mount: &&'a Mount<'a>| {
            let (home, rest) = mount.mount_path.rsplit_once(first)?;
            let fits = path.starts_with(&format!("{first}{}", rest.trim_end_matches('/')));
            home.strip_suffix('/').filter(|_| fits)
        };
        let home = self.literal("HOME").or_else(|| self.mounts.iter().find_map(by_mount))?;
        Some(format!("{}/{path}", home.trim_end_matches('/')))
    }

    pub fn file(&self, path: &str) -> FileContent<'a> {
        let Some(mount) = self.holders(path).max_by_key(|mount| mount.mount_path.len()) else {
            return FileContent::Absent;
        };
        match (self.files, Path::new(path).strip_prefix(&*mount.mount_path)) {
            (Some(files), Ok(rest)) if mount.sub_path_expr.is_empty() => {
                files.read(&mount.name, &Path::new(&*mount.sub_path).join(rest))
            }
            _ => FileContent::Unknown,
        }
    }

    /// For variables of which the first that is set names a file without which `who` cannot make a call.
    pub fn missing_file(&self, names: &[&str], who: &str) -> Option<Concern> {
        let name = names.iter().find(|name| self.sets(name))?;
        let path = self.literal(name).filter(|path| matches!(self.file(path), FileContent::Absent))?;
        let sets = format!("sets {name} to {}", quoted(path));
        if self.holders(path).next().is_some() {
            let text = format!("{sets}, which its volume lacks, so {who} cannot sign in");
            return Some(Concern::variable("ca-bundle", name, text));
        }
        let text =
            format!("{sets}, which none of its mounts holds. Unless its image does, {who} cannot sign in");
        let is_usual =
            ["/etc/ssl", "/etc/pki", "/usr"].iter().any(|folder| Path::new(path).starts_with(folder));
        (!is_usual).then(|| Concern::warning("ca-bundle", text))
    }

    /// The spelling of `variable` that sends calls for `host` to a proxy, unless `NO_PROXY` may exempt it.
    pub fn proxy_for(&self, variable: &str, host: &str) -> Option<&'a str> {
        let named = |name| self.env.iter().copied().filter(move |each| each.name.eq_ignore_ascii_case(name));
        let covers = |entry: &str| {
            let entry = entry.trim();
            let network = entry.split_once('/').and_then(|(network, bits)| {
                let [network, host] =
                    [network, host].map(|text| text.parse::<std::net::Ipv4Addr>().map(u32::from));
                Some((network.ok()? ^ host.ok()?).leading_zeros() >= bits.parse().ok()?)
            });
            let domain = entry.trim_start_matches(['*', '.']);
            network.unwrap_or_else(|| entry == "*" || host == domain || host.ends_with(&format!(".{domain}")))
        };
        let is_exempt = named("NO_PROXY").any(|list| list.is_indirect() || list.value.split(',').any(covers));
        named(variable).next().filter(|_| !is_exempt).map(|proxy| &*proxy.name)
    }

    /// Its own mounts that hold `file`.
    pub fn holders(&self, file: &str) -> impl Iterator<Item = &'a Mount<'a>> {
        let file = file.trim_start_matches("C:").replace('\\', "/");
        self.mounts.iter().copied().filter(move |mount| Path::new(&file).starts_with(&*mount.mount_path))
    }
}
