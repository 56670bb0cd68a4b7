//! Fits identities to one pod: which containers get what, under which names and paths.
//!
//! The plan is made for the pod as it would be without podvisa's earlier additions. It is the
//! whole of what podvisa wants there, and the patch is the difference.

pub mod concerns;
mod delivery;
mod placement;
mod selection;
pub mod volume;

use delivery::Delivery;
pub use placement::Volumes;
pub use selection::Listed;
use volume::TokenVolume;

use super::{
    Target,
    config_map::ConfigMap,
    container::UserContainer,
    identity::{EnvVar, Identities, Identity},
    keys::OWN_CREDENTIALS,
    pod::Pod,
    record::{self, Added, Owned, Record},
    sidecar::{self, Sidecar},
    sources::Sources,
    verifier::{self, Verifier},
};

#[derive(Debug, Default)]
pub struct Plan {
    /// One for each of [`Spec::all_containers`](super::pod::Spec::all_containers).
    pub containers: Vec<ContainerPlan>,
    pub volumes: Vec<TokenVolume>,
    pub sidecar: Option<Sidecar>,
    pub verifier: Option<Verifier>,
    pub labels: Vec<(&'static str, &'static str)>,
    pub config_maps: Vec<ConfigMap>,
    pub record: Record,
    pub chosen: Vec<Vec<usize>>,
    pub own_credentials: Listed,
    pub serves_a_container: bool,
}

#[derive(Debug, Default, Clone)]
pub struct ContainerPlan {
    pub env: Vec<EnvVar>,
    /// The blank variables that make way.
    pub blanks: Vec<String>,
    pub displaced: Vec<&'static str>,
    pub env_from: Vec<String>,
    pub mounts: Vec<Mount>,
}

#[derive(Debug, Clone)]
pub struct Mount {
    pub volume: String,
    pub path: String,
    /// Whether the container's SDKs will read it.
    pub needed: bool,
}

/// What stays the same while a plan is made.
struct Planner<'a> {
    sources: &'a Sources<'a>,
    pod: &'a Pod<'a>,
    owned: &'a Owned<'a>,
    target: Target,
    containers: Vec<UserContainer<'a>>,
    volumes: Volumes<'a>,
}

impl Plan {
    pub fn make<'a>(
        identities: &Identities,
        sources: &'a Sources<'a>,
        pod: &'a Pod<'a>,
        owned: &'a Owned<'a>,
        target: Target,
    ) -> Self {
        let mut plan = Self {
            containers: vec![ContainerPlan::default(); pod.spec.all_containers().count()],
            ..Self::default()
        };
        if identities.is_empty() {
            return plan;
        }
        let containers = pod.spec.all_containers().map(|container| owned.strip(container)).collect();
        let planner = Planner { sources, pod, owned, target, containers, volumes: Volumes::of(pod, owned) };
        let parts = identities.iter().filter_map(Identity::sidecar);
        plan.sidecar = sources.unless_refused(Sidecar::for_parts(pod, parts)).flatten();
        plan.verifier = sources.unless_refused(Verifier::asked(sources, pod, identities)).flatten();
        plan.own_credentials = Listed::together(sources, &OWN_CREDENTIALS);
        for identity in identities.iter() {
            let chosen = selection::chosen(sources, &planner.containers, identity.layout().skip);
            if identity.sidecar().is_none() || plan.sidecar.is_some() {
                let mut delivery = Delivery::new(&planner, identity, &plan);
                for at in &chosen {
                    sources.unless_refused(delivery.serve(*at, &mut plan));
                }
                delivery.finish(chosen.is_empty(), &mut plan);
            }
            plan.chosen.push(chosen);
        }
        plan.sidecar.take_if(|sidecar| sidecar.helper.mounts.is_empty());
        plan.verifier.take_if(|verifier| verifier.is_idle());
        planner.record(&mut plan);
        plan
    }

    pub fn is_empty(&self) -> bool {
        self.record.is.is_empty()
    }
}

impl Planner<'_> {
    /// Notes that the pod reads `config_map`, and returns the name to read it by.
    fn need(&self, mut config_map: ConfigMap, plan: &mut Plan) -> String {
        let is_same =
            |noted: &&ConfigMap| noted.name.starts_with(&config_map.name) && noted.data == config_map.data;
        if let Some(noted) = plan.config_maps.iter().find(is_same) {
            return noted.name.clone();
        }
        let (spec, own_name) = (&self.pod.spec, config_map.own_name(self.sources.account.name));
        let in_volumes =
            spec.volumes.iter().flat_map(|volume| volume.config_maps()).map(|source| &*source.name);
        // A pod from `podvisa inject` brings the same content with it.
        if self.target == Target::Manifest
            || in_volumes.chain(spec.env_config_maps()).any(|name| name == own_name)
        {
            config_map.name = own_name;
        }
        let name = config_map.name.clone();
        plan.config_maps.push(config_map);
        name
    }

    /// Writes down what the containers get, so that a later pass can tell it from their own.
    fn record(&self, plan: &mut Plan) {
        let record = &mut plan.record;
        record.v = record::VERSION;
        let mut groups: Vec<(&ContainerPlan, Vec<String>)> = Vec::new();
        for (container, got) in self
            .containers
            .iter()
            .zip(&plan.containers)
            .filter(|(_, got)| got.env.len() + got.mounts.len() > 0)
        {
            match groups.iter_mut().find(|(other, _)| other.is_like(got)) {
                Some((_, to)) => to.push(container.name().into()),
                None => groups.push((got, vec![container.name().into()])),
            }
        }
        record.added = groups.into_iter().map(|(got, to)| got.added(to)).collect();
        record.also.extend(plan.labels.iter().map(|(name, _)| name.to_string()));
        let digest = |verifier: &Verifier| verifier.digest(&self.sources.rules.sidecar).into();
        record.notes.extend(plan.verifier.as_ref().map(|verifier| (verifier::NOTE.into(), digest(verifier))));
        record.sidecar = plan.sidecar.as_ref().map(|_| self.sources.rules.sidecar.image.to_string());
        if let Some(hostname) = plan.sidecar.as_ref().and_then(|sidecar| sidecar.hostname) {
            let has_alias = self.pod.spec.host_aliases.iter().any(|alias| alias.names(hostname));
            let has_sysctl = self.pod.spec.sysctls().iter().any(|sysctl| &*sysctl.name == sidecar::SYSCTL);
            for (name, is_there) in [(hostname, has_alias), (sidecar::SYSCTL, has_sysctl)] {
                record.also.extend((!is_there || self.owned.also(name)).then(|| name.into()));
            }
        }
    }
}

impl ContainerPlan {
    fn is_like(&self, other: &Self) -> bool {
        self.env.iter().map(|w| (&w.name, &w.value)).eq(other.env.iter().map(|w| (&w.name, &w.value)))
            && self.mounts.iter().map(|m| &m.path).eq(other.mounts.iter().map(|m| &m.path))
    }

    fn added(&self, to: Vec<String>) -> Added {
        let digested =
            |w: &EnvVar| (w.name.to_string(), record::digest(w.value.as_deref().unwrap_or_default()));
        Added {
            to,
            env: self.env.iter().map(digested).collect(),
            mounts: self.mounts.iter().map(|mount| mount.path.clone()).collect(),
        }
    }
}
