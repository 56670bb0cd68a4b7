//! Brings one identity to a pod's containers.

use std::{borrow::Cow, cell::OnceCell};

use super::{
    Mount, Plan, Planner,
    concerns::{self, Judge},
    placement::Place,
    volume::TokenVolume,
};
use crate::decision::{
    Refusal,
    config_map::{ConfigMap, Data, sha256},
    container::UserContainer,
    identity::{Content, Dir, EnvVar, Grant, Identity, Layout, Purpose},
    injector::Injector,
    sidecar::{self, Sidecar},
    verifier,
};

pub struct Delivery<'a> {
    planner: &'a Planner<'a>,
    identity: &'a dyn Identity,
    layout: Layout<'a>,
    sidecar_port: u16,
    /// For each of the paths, made when a container needs it.
    grants: [OnceCell<Grant>; Dir::CHOICES],
    volume: TokenVolume,
    /// Whether the volume holds only a token, so that another injector's can stand in for it.
    token_only: bool,
    /// Whether the pod has such a volume already.
    reused: bool,
    /// The position of the container that the verifier copies, once any container gets the identity.
    served: Option<usize>,
    /// What that container gets beyond the grant.
    additions: Vec<EnvVar>,
    mounted: bool,
    changed: bool,
}

impl<'a> Delivery<'a> {
    pub fn new(planner: &'a Planner<'a>, identity: &'a dyn Identity, plan: &Plan) -> Self {
        let (layout, owned) = (identity.layout(), planner.owned);
        let sidecar_port = plan.sidecar.as_ref().map_or(0, Sidecar::port);
        let usual = identity.grant(&Dir {
            windows: planner.pod.spec.is_windows(),
            sidecar_port,
            ..Dir::usual(layout.mount_path)
        });
        let token_only = usual.files.is_empty() && identity.sidecar().is_none();

        let earlier = owned.record.as_ref().and_then(|record| record.volumes.get(identity.provider()));
        let earlier = earlier.map(String::as_str).filter(|name| owned.volumes.contains(name));
        let (name, reused) =
            planner.volumes.name(&layout, identity.provider(), earlier, token_only, &plan.volumes);
        Self {
            volume: TokenVolume::new(name, &layout, planner.target),
            grants: [usual.into(), OnceCell::new(), OnceCell::new()],
            planner,
            identity,
            layout,
            sidecar_port,
            token_only,
            reused,
            served: None,
            additions: Vec::new(),
            mounted: false,
            changed: false,
        }
    }

    fn injector(&self) -> Option<&'a dyn Injector> {
        self.planner.sources.rules.injector(self.identity.provider())
    }

    fn path(&self, choice: usize) -> Cow<'a, str> {
        Dir::path_of(self.layout.mount_path, self.identity.provider(), choice)
    }

    fn grant(&self, choice: usize) -> &Grant {
        self.grants[choice].get_or_init(|| {
            let (windows, sidecar_port) = (self.planner.pod.spec.is_windows(), self.sidecar_port);
            self.identity.grant(&Dir { path: &self.path(choice), choice, windows, sidecar_port })
        })
    }

    /// With a sidecar, containers need the volume only for its other files.
    fn needs_mount(&self) -> bool {
        self.identity.sidecar().is_none() || !self.grant(0).files.is_empty()
    }

    /// Where the container can have the volume.
    fn place(&self, container: &UserContainer<'_>, planned: &[Mount]) -> Option<Place> {
        if !self.needs_mount() {
            return Some(Place { choice: 0, mounted: true });
        }
        // The user's own credential file names the token's path, so the volume cannot move.
        let is_fixed = self.grant(0).files.iter().any(|file| matches!(file.content, Content::Theirs { .. }));
        let paths = (0..if is_fixed { 1 } else { Dir::CHOICES }).map(|choice| self.path(choice));
        self.planner.volumes.place(container, planned, paths, &self.volume, self.token_only)
    }

    /// Plans for the container at this position.
    pub fn serve(&mut self, at: usize, plan: &mut Plan) -> Result<(), Refusal> {
        let (container, identity) = (&self.planner.containers[at], self.identity);
        let refuse = |why: String| Refusal::new(format!("container {} {why}", container.name()));
        let place = self.place(container, &plan.containers[at].mounts);
        let grant = self.grant(place.map_or(0, |place| place.choice));
        let Some(injector) = self.injector() else { return Ok(()) };
        let (sources, volumes, own_credentials) =
            (self.planner.sources, &self.planner.volumes, &plan.own_credentials);
        let judge = Judge { sources, container, injector, volumes, own_credentials };
        if identity.leaves_alone(container, grant) {
            concerns::left_alone(container, injector, self.layout.audience, volumes)
                .map(|concern| judge.settle(concern));
            if own_credentials.has(container.name()) && identity.sidecar().is_none() {
                self.mount_only(at, place, plan);
            }
            return Ok(());
        }
        identity.objection(container, grant).map_or(Ok(()), |why| Err(refuse(why)))?;
        let Place { choice, mounted } = place.ok_or_else(|| {
            refuse(format!(
                "has a mount that is in the way of {}, where its {} token belongs",
                self.layout.mount_path,
                identity.provider()
            ))
        })?;
        let additions: Vec<_> = concerns::served(container, identity, grant, volumes)
            .filter_map(|concern| judge.settle(concern))
            .collect();

        let own_pointer = grant.pointer().and_then(|pointer| container.overrides(pointer));
        let lacks_mount = !mounted && own_pointer.is_none_or(|file| container.holders(file).next().is_none());
        let mount = lacks_mount.then(|| Mount {
            volume: self.volume.name.clone(),
            path: self.path(choice).into(),
            needed: own_pointer.is_none(),
        });
        let defaults = self.defaults(container, grant).map(|defaults| self.planner.need(defaults, plan));

        let wanted = &mut plan.containers[at];
        let had = wanted.env.len();
        for variable in
            lacking(container, grant).filter(|variable| !yields(container, variable)).chain(&additions)
        {
            match wanted.env[..had].iter().find(|other| other.name == variable.name) {
                None => wanted.env.push(variable.clone()),
                Some(other) if other.value == variable.value => {}
                Some(_) => {
                    wanted.env.truncate(had);
                    let (name, provider) = (&variable.name, identity.provider());
                    return Err(refuse(format!(
                        "would get {name} from both {provider} and another provider. Rename one in podvisa's config"
                    )));
                }
            }
        }
        let is_given = |name: &&&str| grant.variables.iter().any(|variable| variable.name == **name);
        wanted.blanks.extend(container.blanks.iter().filter(is_given).map(ToString::to_string));
        wanted.displaced.extend(identity.displaces(container));
        self.changed |= lacks_mount || wanted.env.len() > had || defaults.is_some();
        wanted.env_from.extend(defaults);
        wanted.mounts.extend(mount);

        self.grants[choice].get().inspect(|grant| self.volume.add_files(&grant.files));
        // Own credentials would fail the check, and an init container often has no use for the network.
        let unfitness = |at: usize| {
            (
                plan.own_credentials.has(self.planner.containers[at].name()),
                at < self.planner.pod.spec.init_containers.len(),
            )
        };
        if self.served.is_none_or(|first| unfitness(at) < unfitness(first)) {
            (self.served, self.additions) = (Some(at), additions);
        }
        self.mounted |= lacks_mount;
        Ok(())
    }

    /// For a container whose own credential file is meant to win, and may lead to the token.
    fn mount_only(&mut self, at: usize, place: Option<Place>, plan: &mut Plan) {
        let Some(Place { choice, mounted: false }) = place else { return };
        let mount = Mount { volume: self.volume.name.clone(), path: self.path(choice).into(), needed: false };
        plan.containers[at].mounts.push(mount);
        self.grants[choice].get().inspect(|grant| self.volume.add_files(&grant.files));
        (self.mounted, self.changed) = (true, true);
    }

    /// The cluster-wide variables, for a container that must get them by `envFrom`.
    fn defaults(&self, container: &UserContainer<'_>, grant: &Grant) -> Option<ConfigMap> {
        lacking(container, grant)
            .find(|variable| container.has_env_from && variable.purpose == Purpose::Default)?;
        let overrides =
            |variable: &&EnvVar| !container.sets(&variable.name) && container.sets_any(variable.rivals);
        let is_harmless = |defaults: &ConfigMap| {
            !grant
                .variables
                .iter()
                .filter(overrides)
                .any(|variable| defaults.data.contains_key(&*variable.name))
        };
        self.injector()?.defaults().into_iter().find(is_harmless)
    }

    /// Plans the volume and the sidecar's part, and records the identity.
    pub fn finish(mut self, none_is_chosen: bool, plan: &mut Plan) {
        let (planner, provider) = (self.planner, self.identity.provider());
        plan.serves_a_container |= self.served.is_some();
        if let Some((part, sidecar)) =
            self.identity.sidecar().zip(plan.sidecar.as_mut()).filter(|_| self.served.is_some())
        {
            let file =
                sidecar.add(part, &self.volume.name, self.layout.mount_path, &planner.sources.rules.sidecar);
            self.volume.add_files(part.relay.as_ref().map_or(&[], |relay| &relay.files));
            self.volume.add_files(file.as_slice());
            self.mounted = true;
        }
        if let Some((verifier, at)) =
            plan.verifier.as_mut().zip(self.served).filter(|_| self.identity.can_be_verified())
        {
            let (path, mut grant) = (self.layout.mount_path, self.grant(0).clone());
            grant.variables.append(&mut self.additions);
            let rules = planner.sources.rules;
            // Behind the sidecar it needs no token, but it may still call a store.
            let needs_mount = self.needs_mount() || rules.sidecar.ca_config_map.is_some();
            let mount = needs_mount.then_some((&*self.volume.name, path));
            let container = &planner.containers[at];
            let model = verifier::Model {
                container,
                defaults: &plan.containers[at].env_from,
                keeps_own_credentials: plan.own_credentials.has(container.name()),
            };
            verifier.add(planner.owned, provider, &grant, mount, &model);
            let cas =
                mount.filter(|_| !self.reused).and_then(|_| verifier.helper.take_cas(path, &rules.sidecar));
            self.volume.add_files(&grant.files);
            self.volume.add_files(cas.as_slice());
            (self.mounted, self.changed) = (true, true);
        }
        // Other injectors add the volume even when every container is skipped, and some users mount it by hand.
        let by_hand = || {
            let mut own = planner.containers.iter().filter(|container| !sidecar::is_helper(container.whole));
            own.any(|container| container.mounts.iter().any(|mount| *mount.name == self.volume.name))
        };
        if !self.reused && (self.mounted || by_hand() || (none_is_chosen && self.token_only)) {
            if self.served.is_none() {
                self.grants[0].get().inspect(|grant| self.volume.add_files(&grant.files));
            }
            let data: Data = self.volume.kept().map(|text| (sha256(text), text.into())).collect();
            if let Some(name) =
                self.injector().and_then(|injector| injector.names().files).filter(|_| !data.is_empty())
            {
                self.volume.config_map = planner.need(ConfigMap { name: name.into(), data }, plan);
            }
            plan.record.volumes.insert(provider.into(), self.volume.name.clone());
            plan.volumes.push(self.volume);
            self.changed = true;
        }
        if self.changed {
            plan.labels.extend(self.layout.label);
            plan.record.is.insert(provider.into(), self.identity.who());
            self.identity.note(&mut plan.record);
        }
    }
}

fn lacking<'g>(container: &UserContainer<'_>, grant: &'g Grant) -> impl Iterator<Item = &'g EnvVar> {
    grant
        .variables
        .iter()
        .filter(|variable| !container.sets(&variable.name) && !container.sets_any(variable.rivals))
}

/// `env` would beat the container's `envFrom`, which a default must not.
fn yields(container: &UserContainer<'_>, variable: &EnvVar) -> bool {
    container.has_env_from && variable.yields_to_env_from()
}
