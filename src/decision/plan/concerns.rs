//! What a container's own variables do to its identity, and which of that keeps the pod from starting.

use std::path::Path;

use super::{Listed, placement::Volumes};
use crate::decision::{
    container::{FileContent, UserContainer},
    finding::{Concern, Danger, Finding},
    identity::{EnvVar, Grant, Identity, Purpose},
    injector::Injector,
    keys::OWN_CREDENTIALS,
    pod::Mount,
    sidecar,
    sources::{Origin, Sources},
    values::quoted,
};

/// Whether its variables lead to a token that another injector or its author has mounted.
pub fn is_served_by_another(
    container: &UserContainer<'_>,
    injector: &dyn Injector,
    volumes: &Volumes<'_>,
) -> bool {
    let own = injector.names().identifying.iter().filter_map(|name| container.variable(name));
    own.flat_map(|variable| container.holders(&variable.value)).any(|mount| volumes.has_token(&mount.name))
}

/// Settles what follows from the concerns about one container and one provider.
pub struct Judge<'a> {
    pub sources: &'a Sources<'a>,
    pub container: &'a UserContainer<'a>,
    pub injector: &'a dyn Injector,
    pub volumes: &'a Volumes<'a>,
    pub own_credentials: &'a Listed,
}

impl Judge<'_> {
    /// Notes a warning or a refusal, or returns the variable that answers the concern.
    pub fn settle(&self, mut concern: Concern) -> Option<EnvVar> {
        let Self { sources, container, injector, volumes, own_credentials } = *self;
        let way_out = match concern.danger.take() {
            Some(Danger::OwnCredentials(_)) if own_credentials.has(container.name()) => return None,
            None => None,
            // A default install must not change or refuse a pod that the cloud's own injector serves.
            Some(_) if is_served_by_another(container, injector, volumes) => None,
            Some(Danger::StrayTokenWithout(variable)) => return Some(variable),
            // Its keys may be behind `envFrom`, and SDKs that have keys send no token.
            Some(Danger::StrayToken(_)) if container.has_env_from && own_credentials.has(container.name()) => None,
            Some(Danger::StrayToken(way_out)) => Some(way_out),
            Some(Danger::OwnCredentials(names)) => (sources.is_asked_by_account(injector)
                && names.iter().all(|name| self.is_certain(name)))
            .then(|| {
                format!(
                    "{} asks for that identity, so remove these credentials. If they are meant to win, list the container's name in {}",
                    sources.object(Origin::ServiceAccount),
                    OWN_CREDENTIALS.name
                )
            }),
        };
        let finding = concern.about(container.name());
        let refusal = way_out.map(|way_out| format!("{}. {way_out}", finding.message));
        sources.note(Finding { refusal, ..finding });
        None
    }

    /// Whether the container cannot start without the variable, or without the file that it names.
    fn is_certain(&self, name: &str) -> bool {
        self.container.variable(name).is_some_and(|variable| {
            let holder = self.container.holders(&variable.value).max_by_key(|mount| mount.mount_path.len());
            !variable.is_optional() && !holder.is_some_and(|mount| self.volumes.is_optional(&mount.name))
        })
    }
}

/// For a container that has made its own arrangements.
pub fn left_alone(
    container: &UserContainer<'_>,
    injector: &dyn Injector,
    audience: &str,
    volumes: &Volumes<'_>,
) -> Option<Concern> {
    if is_served_by_another(container, injector, volumes) {
        return None;
    }
    let names = injector.names();
    let own: Vec<_> = names.identifying.iter().filter_map(|name| container.variable(name)).collect();
    let text = format!("sets its own {} credentials", injector.name());
    let Some(variable) = own.first() else {
        return Some(Concern::warning("static-key", format!("{text}, so podvisa leaves it alone")));
    };
    let text = format!("{text} in {}", &*variable.name);
    // A file of its own may lead to a token that it mounts elsewhere.
    if container.mounts.iter().any(|mount| volumes.has_token_for(&mount.name, audience)) {
        return Some(Concern::warning("static-key", format!("{text}, so podvisa leaves it alone")));
    }
    let concern = Concern::variable(
        "static-key",
        &variable.name,
        format!("{text}, which take the place of the pod's identity"),
    );
    Some(match names.shadowing.iter().find(|name| container.sets(name)) {
        Some(name) => concern.credentials_in(&[name]),
        None => concern,
    })
}

/// For a container that gets the identity.
pub fn served(
    container: &UserContainer<'_>,
    identity: &dyn Identity,
    grant: &Grant,
    volumes: &Volumes<'_>,
) -> impl Iterator<Item = Concern> {
    let concerns = identity.concerns(container);
    // Such a variable has its finding already, which `podvisa.dev/own-credentials` can answer.
    let brings_credentials = |wanted: &EnvVar| {
        let is_named = |danger: &Danger| matches!(danger, Danger::OwnCredentials(names) if names.iter().any(|name| *name == wanted.name));
        concerns.iter().filter_map(|concern| concern.danger.as_ref()).any(is_named)
    };
    let overridden =
        grant.variables.iter().filter(|wanted| !brings_credentials(wanted)).filter_map(|wanted| {
            let own = container.overrides(wanted).filter(|own| !own.is_empty())?;
            let sets = format!("sets {} to {}", wanted.name, quoted(own));
            match wanted.purpose {
                Purpose::Identity => Some(Concern::warning(
                    "own-identity",
                    format!("{sets}, which wins over {}", wanted.value.as_deref()?),
                )),
                Purpose::Pointer if container.literal(&wanted.name).is_some() => {
                    token_file(container, volumes, (&wanted.name, own), identity.layout().audience, &sets)
                }
                _ => None,
            }
        });
    let overridden = Vec::from_iter(overridden);
    concerns.into_iter().chain(overridden).chain(
        identity.sidecar().filter(|part| part.speaks_http()).and_then(|_| sidecar::diverted(container)),
    )
}

/// Judges the token at a path to which a variable of the container leads. `named` opens the message.
pub fn token_file(
    container: &UserContainer<'_>,
    volumes: &Volumes<'_>,
    (variable, path): (&str, &str),
    ours: &str,
    named: &str,
) -> Option<Concern> {
    let fault = |why| Some(Concern::variable("token-file", variable, format!("{named}, {why}")));
    let is_its_folder = |mount: &Mount<'_>| {
        mount.sub_path.is_empty()
            && Path::new(path) == Path::new(&*mount.mount_path)
            && volumes.has_token(&mount.name)
    };
    match volumes.audience_at(container, path) {
        Some("") => fault(format!("which holds a token for the API server and not for {ours}")),
        Some(_)
            if container
                .holders(path)
                .any(|mount| !mount.sub_path.is_empty() && *mount.mount_path == *path) =>
        {
            fault("which is mounted by subPath, so the kubelet does not renew the token".into())
        }
        Some(other) if other != ours => Some(Concern::warning(
            "token-file",
            format!("{named}, which holds a token for {} and not for {ours}", quoted(other)),
        )),
        None if container.holders(path).any(is_its_folder) => {
            fault("which is a folder and not the token in it".into())
        }
        None if matches!(container.file(path), FileContent::Absent) => {
            fault("which none of its mounts holds".into())
        }
        _ => None,
    }
}
