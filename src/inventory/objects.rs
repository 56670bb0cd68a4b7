//! Reads many objects that are known by name, with few calls.

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use kube::{Client, Resource, api::DynamicObject};

use super::{
    kinds::{self, Kind, Link},
    read::Progress,
};
use crate::{
    decision::pod::Metadata,
    k8s::{api, collection::Collection},
    manifests::Object,
};

/// For more objects of one kind, a list is quicker.
const MOST_SINGLE_READS: usize = 5;
/// A list of all Secrets or ConfigMaps reads far more than is needed, so up to this many names are asked for singly.
const MOST_SINGLE_NAMES: usize = 100;
const READS_AT_ONCE: usize = 16;

/// `each` gets `None` for an object that does not exist. All of them are in `namespace`, if that is given.
pub async fn read(
    client: &Client,
    namespace: Option<&str>,
    links: BTreeSet<Link>,
    progress: &Progress,
    mut each: impl FnMut(Link, Result<Option<Object>, api::Error>),
) {
    for links in Vec::from_iter(links).chunk_by(|a, b| (&a.api_version, &a.kind) == (&b.api_version, &b.kind))
    {
        let kind = match Kind::of(client, &links[0].api_version, &links[0].kind).await {
            Ok(Some(kind)) => kind,
            other => {
                links
                    .iter()
                    .for_each(|link| each(link.clone(), other.as_ref().map(|_| None).map_err(Clone::clone)));
                continue;
            }
        };
        let names = BTreeSet::from_iter(links.iter().map(|link| &*link.name));
        let is_by_name =
            ["Secret", "ConfigMap"].contains(&&*links[0].kind) && names.len() <= MOST_SINGLE_NAMES;
        let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
        for link in links {
            groups.entry(is_by_name.then_some(&*link.name)).or_default().insert(link);
        }
        for (name, left) in
            groups.iter_mut().filter(|(_, all)| all.len() > MOST_SINGLE_READS && kind.is_namespaced)
        {
            let take = |text: &str| {
                progress.workloads.update(|count| count + 1);
                let Ok(Metadata { namespace, name, .. }) = Metadata::of(text) else { return };
                let link =
                    Link { namespace: namespace.to_string(), name: name.to_string(), ..links[0].clone() };
                if left.remove(&link) {
                    each(link, kinds::listed(text, &links[0].api_version, &links[0].kind).map(Some));
                }
            };
            let all = Collection::at(DynamicObject::url_path(&kind.resource, namespace));
            let listed = name.iter().copied().fold(all, Collection::named).list(client, take).await;
            // Where the API server refuses the list, it may still give some of them.
            if !listed.as_ref().is_err_and(|error| error.status().is_some()) {
                std::mem::take(left)
                    .into_iter()
                    .for_each(|link| each(link.clone(), listed.clone().map(|()| None)));
            }
        }
        let get = async |link: &Link| (link.clone(), kind.get(client, &link.namespace, &link.name).await);
        let mut replies =
            futures::stream::iter(groups.into_values().flatten()).map(get).buffer_unordered(READS_AT_ONCE);
        while let Some((link, reply)) = replies.next().await {
            each(link, api::optional(reply));
        }
    }
}
