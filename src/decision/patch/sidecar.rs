//! The part of the patch that adds, moves or removes the sidecar and the verifier.

use serde_json::{Value, json};

use super::{Builder, Gap, text::Insert};
use crate::decision::{helper::Helper, identity::escape, mesh, pod::Container, sidecar, verifier};

const LIST: &str = "/spec/initContainers";

impl Builder<'_> {
    pub(super) fn helpers(&mut self) {
        let (plan, sources, pod) = (self.plan, self.sources, self.pod);
        let containers = &pod.spec.init_containers;
        let (sidecar_at, verifier_at) =
            (containers.iter().position(sidecar::is_ours), containers.iter().position(verifier::is_ours));
        let keeps_sidecar = self.judge_sidecar(sidecar_at.map(|at| &containers[at]));
        let noted = self.owned.record.as_ref().and_then(|record| record.notes.get(verifier::NOTE));
        let keeps_verifier = plan.verifier.is_some()
            && verifier_at.is_some()
            && noted == plan.record.notes.get(verifier::NOTE);
        // An init container that a later webhook put ahead of them would not wait for them.
        // A mesh's proxy is the exception, since the verifier has no network before it.
        let proxy = containers.iter().position(mesh::is_proxy);
        let are_in_place = sidecar_at == keeps_sidecar.then_some(0)
            && verifier_at == keeps_verifier.then_some(proxy.map_or(keeps_sidecar.into(), |at| at + 1))
            && (keeps_verifier || plan.verifier.is_none());

        // Each goes to the front or after `follows`, so the sidecar comes last.
        let mut order: Vec<_> = (0..containers.len()).map(Some).collect();
        let mut put = |present: Option<usize>, keeps: bool, fresh: Option<Value>, follows: Option<usize>| {
            if keeps && are_in_place {
                return;
            }
            let position = |order: &[_], was: Option<usize>| was.and(order.iter().position(|it| *it == was));
            let (at, length) = (position(&order, present), order.len());
            at.map(|at| order.remove(at));
            let to = position(&order, follows).map_or(0, |at| at + 1);
            match at.filter(|_| keeps) {
                Some(at) if at == to => {}
                Some(at) => self.patch.move_item(LIST, at, to),
                None => self.patch.edit_list(LIST, length, at.as_slice(), fresh.as_slice(), Insert::At(to)),
            }
            order.splice(to..to, (keeps || fresh.is_some()).then_some(None));
        };
        let fresh = plan.verifier.as_ref().filter(|_| !keeps_verifier);
        put(verifier_at, keeps_verifier, fresh.map(|verifier| verifier.container(sources, pod)), proxy);
        let fresh = plan.sidecar.as_ref().filter(|_| !keeps_sidecar);
        put(sidecar_at, keeps_sidecar, fresh.map(|sidecar| sidecar.container(sources, pod)), None);
    }

    /// Notes how the pod's sidecar falls short, and returns whether it can stay.
    fn judge_sidecar(&mut self, present: Option<&Container<'_>>) -> bool {
        match (self.plan.sidecar.as_ref(), present) {
            (Some(wanted), Some(present)) if self.is_up_to_date(&wanted.helper, present) => return true,
            (Some(wanted), Some(present)) => {
                let (rules, wanted) = (self.sources.rules, &wanted.helper.args);
                self.note(
                    Gap::Outdated,
                    rules.identifying_args(wanted) != rules.identifying_args(&present.args),
                );
            }
            (wanted, present) => {
                self.note(Gap::Outdated, present.is_some());
                self.note(Gap::Missing, wanted.is_some());
            }
        }
        false
    }

    /// Other admission steps add mounts and defaults to it, so only our parts are compared.
    fn is_up_to_date(&self, wanted: &Helper, present: &Container<'_>) -> bool {
        let has = |(name, value): (&String, &String)| present.variable(name) == Some(&escape(value));
        wanted.args.iter().map(|arg| &**arg).eq(present.args.iter().map(|arg| &**arg))
            && self.sources.rules.sidecar.env.iter().all(has)
            && wanted
                .mounts
                .iter()
                .all(|(name, _)| present.volume_mounts.iter().any(|mount| *name == *mount.name))
            && self.owned.record.as_ref().is_none_or(|record| record.sidecar == self.plan.record.sidecar)
    }

    /// Points a host name at the sidecar, and lets it listen on port 80.
    pub(super) fn hostname(&mut self) {
        let spec = &self.pod.spec;
        for hostname in self.sources.rules.names().flat_map(|names| names.hostnames) {
            let present = spec.host_aliases.iter().position(|alias| alias.names(hostname));
            let item = || json!({"ip": sidecar::LOOPBACK, "hostnames": [hostname]});
            self.edit_noted(hostname, "/spec/hostAliases", spec.host_aliases.len(), present, item);
        }
        if spec.security_context.is_none() && self.plan.record.also.iter().any(|also| also == sidecar::SYSCTL)
        {
            self.patch.add("/spec/securityContext", &json!({}));
        }
        let present = spec.sysctls().iter().position(|sysctl| &*sysctl.name == sidecar::SYSCTL);
        let item = || json!({"name": sidecar::SYSCTL, "value": "80"});
        self.edit_noted(
            sidecar::SYSCTL,
            "/spec/securityContext/sysctls",
            spec.sysctls().len(),
            present,
            item,
        );
    }

    /// Adds or removes the one item of a list that the record notes under `name`.
    fn edit_noted(
        &mut self,
        name: &str,
        path: &str,
        length: usize,
        present: Option<usize>,
        item: impl FnOnce() -> Value,
    ) {
        let wanted = self.plan.record.also.iter().any(|also| also == name);
        let stale = present.filter(|_| !wanted && self.owned.also(name));
        let fresh = (wanted && present.is_none()).then(item);
        self.patch.edit_list(path, length, stale.as_slice(), fresh.as_slice(), Insert::Last);
    }
}
