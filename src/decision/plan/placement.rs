//! Finds a volume name and a mount path that collide with nothing of the user's.

use std::{collections::HashMap, path::Path};

use super::{Mount, volume::TokenVolume};
use crate::decision::{
    container::UserContainer,
    identity::Layout,
    pod::{Pod, Volume},
    record::Owned,
};

/// The pod's volumes that are not podvisa's.
pub struct Volumes<'a>(HashMap<&'a str, &'a Volume<'a>>);

#[derive(Debug, Clone, Copy)]
pub struct Place {
    /// Which of the paths.
    pub choice: usize,
    /// Whether the container already sees the right token there.
    pub mounted: bool,
}

impl<'a> Volumes<'a> {
    pub fn of(pod: &'a Pod<'a>, owned: &Owned<'_>) -> Self {
        let all = pod.spec.volumes.iter().map(|volume| (&*volume.name, volume));
        Self(all.filter(|(name, _)| !owned.volumes.contains(name)).collect())
    }

    fn holds(&self, name: &str, audience: &str, path: &str) -> bool {
        self.0
            .get(name)
            .is_some_and(|volume| volume.tokens().any(|t| &*t.audience == audience && &*t.path == path))
    }

    pub fn has_token(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|volume| volume.holds_a_token())
    }

    pub fn gives_a_token_to(&self, container: &UserContainer<'_>) -> bool {
        container.mounts.iter().any(|mount| self.has_token(&mount.name))
    }

    pub fn has_token_for(&self, name: &str, audience: &str) -> bool {
        self.0.get(name).is_some_and(|volume| volume.tokens().any(|token| &*token.audience == audience))
    }

    pub fn is_optional(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|volume| volume.is_optional())
    }

    /// The audience of the token that a container sees at `file`. It is empty for the API server's.
    pub fn audience_at(&self, container: &UserContainer<'_>, file: &str) -> Option<&'a str> {
        container.holders(file).find_map(|mount| {
            let inner =
                Path::new(&*mount.sub_path).join(Path::new(file).strip_prefix(&*mount.mount_path).ok()?);
            let token = self.0.get(&*mount.name)?.tokens().find(|token| Path::new(&*token.path) == inner)?;
            Some(&*token.audience)
        })
    }

    /// The volume's name, and whether the pod already has a fitting one by that name.
    pub fn name(
        &self,
        layout: &Layout<'_>,
        provider: &str,
        earlier: Option<&str>,
        token_only: bool,
        planned: &[TokenVolume],
    ) -> (String, bool) {
        if token_only && self.holds(layout.volume, layout.audience, layout.token_path) {
            return (layout.volume.into(), true);
        }
        // A name may hold a hash of the pod's name, which can be set between two passes.
        let stem = |name: &'_ str| name.trim_end_matches(|c: char| c.is_ascii_hexdigit()).len();
        let earlier = earlier.filter(|name| name[..stem(name)] == layout.volume[..stem(layout.volume)]);
        let is_free = |name: &String| {
            !self.0.contains_key(&**name) && planned.iter().all(|volume| volume.name != *name)
        };
        let fallbacks = (1..).map(|n| format!("podvisa-{provider}-{n}"));
        let mut names = earlier.into_iter().chain([layout.volume]).map(String::from).chain(fallbacks);
        (names.find(is_free).unwrap_or_default(), false)
    }

    /// The first of `paths` where the container can have the token.
    pub fn place(
        &self,
        container: &UserContainer<'_>,
        planned: &[Mount],
        paths: impl Iterator<Item = impl AsRef<str>>,
        volume: &TokenVolume,
        token_only: bool,
    ) -> Option<Place> {
        paths.enumerate().find_map(|(choice, path)| {
            let path = Path::new(path.as_ref());
            let overlaps = |other: &str| Path::new(other).starts_with(path) || path.starts_with(other);
            let mut blocked =
                container.whole.volume_devices.iter().any(|device| overlaps(&device.device_path))
                    || planned.iter().any(|mount| overlaps(&mount.path));
            let mut mounted = false;
            for mount in container.mounts.iter().filter(|mount| overlaps(&mount.mount_path)) {
                let theirs = Path::new(&*mount.mount_path);
                let fits = mount.sub_path.is_empty()
                    && mount.sub_path_expr.is_empty()
                    && (*mount.name == volume.name
                        || (token_only && self.holds(&mount.name, &volume.audience, &volume.token_path)));
                if theirs == path && fits {
                    mounted = true;
                } else {
                    // A mount point cannot be made inside a read-only mount.
                    let read_only = mount.read_only == Some(true)
                        || self.0.get(&*mount.name).is_some_and(|v| v.is_read_only());
                    blocked |= theirs.starts_with(path) || read_only;
                }
            }
            (!blocked).then_some(Place { choice, mounted })
        })
    }
}
