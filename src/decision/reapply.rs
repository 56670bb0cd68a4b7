//! Lets a pod's own manifest be applied again.
//!
//! kubectl replaces some lists whole, and puts blank variables back. Either would undo what podvisa
//! added, and the API server refuses such a change to a pod that exists.

use serde::Deserialize;
use serde_json::Value;

use super::{
    patch::Patch,
    pod::{Pod, Variable},
    record::Owned,
    rules::Rules,
};

/// Gives `new` each list of `stored` from which it differs only in podvisa's work.
pub fn restore(rules: &Rules, stored: &Value, new: &Value) -> Patch {
    let mut patch = Patch::default();
    let Ok(pod) = Pod::deserialize(stored) else { return patch };
    let owned = Owned::find(rules, &pod);
    let mut restore_list = |path: String, is_ours: &dyn Fn(usize) -> bool| {
        let (before, after) = (items(stored, &path), items(new, &path));
        let (ours, theirs): (Vec<_>, Vec<_>) = before.iter().enumerate().partition(|(at, _)| is_ours(*at));
        let is_users = |item: &&Value| !is_blank(item) && ours.iter().all(|(_, our)| our != item);
        let is_same = theirs.iter().map(|(_, item)| *item).filter(is_users).eq(after.iter().filter(is_users));
        let has_parent = path.rsplit_once('/').is_some_and(|(parent, _)| new.pointer(parent).is_some());
        if before != after && !ours.is_empty() && is_same && has_parent {
            patch.add(path, &before);
        }
    };
    for (list, containers) in
        [("initContainers", &pod.spec.init_containers), ("containers", &pod.spec.containers)]
    {
        for (at, container) in containers.iter().enumerate() {
            let path = format!("/spec/{list}/{at}");
            if new.pointer(&path).is_some_and(|same| same["name"] == *container.name) {
                restore_list(format!("{path}/env"), &|at| owned.variable(container, &container.env[at]));
                restore_list(format!("{path}/envFrom"), &|at| owned.env_source(&container.env_from[at]));
            }
        }
    }
    restore_list("/spec/securityContext/sysctls".into(), &|at| owned.also(&pod.spec.sysctls()[at].name));
    patch
}

pub(super) fn items<'a>(pod: &'a Value, path: &str) -> &'a [Value] {
    pod.pointer(path).map_or(&[], crate::text::json::list)
}

fn is_blank(item: &Value) -> bool {
    Variable::deserialize(item).is_ok_and(|variable| variable.is_blank())
}
