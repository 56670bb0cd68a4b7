//! Works back from what a pod has to a config and annotations that would give it that.
//!
//! A tenant can edit all of the pod, so nothing here may yield an address.

use serde_json::Value;

use crate::decision::{
    container::UserContainer, finding::Concern, keys::Key, plan::Volumes, pod::Pod, record::Record,
};

pub trait Recovery {
    /// The config and the annotations that would give a pod what it got, for a user who may not read the real ones.
    fn recover(&self, _served: &Served<'_>) -> Option<Recovered> {
        None
    }

    /// The same for an identity that someone else has wired into a container, or why its wiring cannot work.
    fn recover_wired(&self, _container: &UserContainer<'_>, _volumes: &Volumes<'_>) -> Option<Wiring> {
        None
    }

    /// The text of every file that a running pod with this record may read.
    fn rebuild_files(&self, _served: &Served<'_>) -> Vec<String> {
        Vec::new()
    }
}

/// A pod, and one provider's part of its record.
pub struct Served<'a> {
    pub pod: &'a Pod<'a>,
    pub record: &'a Record,
    pub provider: &'a str,
}

pub struct Recovered {
    /// The provider's section of the config.
    pub section: Value,
    /// For a binding.
    pub annotations: Vec<(String, String)>,
}

pub type Wiring = Result<Recovered, Concern>;

impl Recovered {
    /// Leaves out the settings that are null, and the annotations that are empty.
    pub fn with<'a>(mut section: Value, annotations: impl IntoIterator<Item = (&'a Key, &'a str)>) -> Self {
        section.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, value| !value.is_null()));
        let given = annotations.into_iter().filter(|(_, value)| !value.is_empty());
        Self {
            section,
            annotations: given.map(|(key, value)| (key.name.to_string(), value.into())).collect(),
        }
    }
}

impl<'a> Served<'a> {
    pub fn who(&self) -> Option<&'a str> {
        self.record.is.get(self.provider).map(String::as_str)
    }

    pub fn note(&self, name: &str) -> Option<&'a str> {
        self.record.notes.get(name)?.as_str()
    }

    pub fn audience(&self) -> Option<&'a str> {
        let name = self.record.volumes.get(self.provider)?;
        let volume = self.pod.spec.volumes.iter().find(|volume| *volume.name == **name)?;
        volume.tokens().next().map(|token| &*token.audience)
    }

    /// A variable that podvisa gave to some container.
    pub fn given(&self, name: &str) -> Option<&'a str> {
        let added = self.record.added.iter().find(|added| added.env.contains_key(name))?;
        let mut containers = self.pod.spec.all_containers();
        containers.find(|container| added.to.iter().any(|to| **to == *container.name))?.variable(name)
    }
}
