//! The projected volume that holds one provider's token and files.

use std::ops::RangeInclusive;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::decision::{
    Target,
    config_map::sha256,
    identity::{Content, File, Layout},
    pod::Volume,
};

#[derive(Debug, Clone)]
pub struct TokenVolume {
    pub name: String,
    pub audience: String,
    pub token_path: String,
    /// The ConfigMap that holds the files which podvisa keeps.
    pub config_map: String,
    pub files: Vec<File>,
    lifetime: i64,
    lifetimes: RangeInclusive<i64>,
}

impl TokenVolume {
    pub fn new(name: String, layout: &Layout<'_>, target: Target) -> Self {
        let shortened = match target {
            Target::Cluster { seed } => seed % (layout.spread + 1),
            Target::Manifest => 0,
        };
        Self {
            name,
            audience: layout.audience.into(),
            token_path: layout.token_path.into(),
            config_map: String::new(),
            files: Vec::new(),
            lifetime: layout.lifetime - i64::from(shortened),
            lifetimes: layout.lifetime - i64::from(layout.spread)..=layout.lifetime,
        }
    }

    pub fn add_files(&mut self, files: &[File]) {
        for file in files {
            if self.files.iter().all(|other| other.path != file.path) {
                self.files.push(file.clone());
            }
        }
    }

    /// The text of each file that podvisa keeps.
    pub fn kept(&self) -> impl Iterator<Item = &str> {
        self.files.iter().filter_map(|file| match &file.content {
            Content::Kept(text) => Some(&**text),
            _ => None,
        })
    }

    /// The ConfigMap, key and path of each file that comes from a ConfigMap.
    fn items(&self) -> impl Iterator<Item = (&str, String, &str)> {
        self.files.iter().filter_map(|file| match &file.content {
            Content::Kept(text) => Some((&*self.config_map, sha256(text), &*file.path)),
            Content::Theirs { config_map, key } => Some((&**config_map, key.to_string(), &*file.path)),
            Content::Annotation { .. } | Content::Field(_) => None,
        })
    }

    /// The field and the path of each file that comes from the pod itself.
    fn fields(&self) -> impl Iterator<Item = (String, &str)> {
        self.files.iter().filter_map(|file| match &file.content {
            Content::Annotation { name, .. } => {
                Some((format!("metadata.annotations['{name}']"), &*file.path))
            }
            Content::Field(field) => Some((field.to_string(), &*file.path)),
            Content::Kept(_) | Content::Theirs { .. } => None,
        })
    }

    /// Whether a pod signs in as the same principal with `other`. Keys stand for their content.
    pub fn signs_in_like(&self, other: &Volume<'_>) -> bool {
        let theirs =
            || other.config_maps().flat_map(|source| source.items.iter().map(move |item| (source, item)));
        let same_item = |(name, key, path): (&str, String, &str)| {
            let kept = name == self.config_map;
            theirs().any(|(source, item)| {
                *item.key == key && &*item.path == path && (kept || &*source.name == name)
            })
        };
        other.tokens().any(|token| *token.audience == self.audience && *token.path == self.token_path)
            && theirs().count() == self.items().count()
            && self.items().all(same_item)
    }

    /// Whether `other` needs no update.
    pub fn equals(&self, other: &Volume<'_>) -> bool {
        self.signs_in_like(other)
            && self.fields().map(|(_, path)| path).eq(other.field_paths())
            && other.tokens().all(|token| {
                token.expiration_seconds.is_some_and(|seconds| self.lifetimes.contains(&seconds))
            })
            && (self.config_map.is_empty()
                || other.config_maps().any(|source| *source.name == self.config_map))
    }

    fn file_sources(&self) -> Vec<Value> {
        let items: Vec<_> = self.items().collect();
        let from_config_maps = items.chunk_by(|a, b| a.0 == b.0).map(|group| {
            let items: Vec<_> =
                group.iter().map(|(_, key, path)| json!({"key": key, "path": path})).collect();
            json!({"configMap": {"name": group[0].0, "optional": false, "items": items}})
        });
        let from_fields = self.fields().map(|(field, path)| {
            json!({"downwardAPI": {"items": [{"path": path, "fieldRef": {"fieldPath": field}}]}})
        });
        from_config_maps.chain(from_fields).collect()
    }
}

impl Serialize for TokenVolume {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Volume<'a> {
            name: &'a str,
            projected: Projected<'a>,
        }
        // No mode: the kubelet narrows the token by itself, and 0440 locks out non-root users.
        #[derive(Serialize)]
        struct Projected<'a> {
            sources: Vec<Source<'a>>,
        }
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
        enum Source<'a> {
            ServiceAccountToken {
                audience: &'a str,
                expiration_seconds: i64,
                path: &'a str,
            },
            #[serde(untagged)]
            Files(Value),
        }
        let token = Source::ServiceAccountToken {
            audience: &self.audience,
            expiration_seconds: self.lifetime,
            path: &self.token_path,
        };
        let sources =
            std::iter::once(token).chain(self.file_sources().into_iter().map(Source::Files)).collect();
        Volume { name: &self.name, projected: Projected { sources } }.serialize(out)
    }
}
