//! The init container that runs `podvisa whoami`, so that a pod starts only once it has signed in.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{
    Refusal,
    container::UserContainer,
    finding::{Finding, Kind},
    helper::Helper,
    identity::{EnvVar, Grant, Identities, Purpose},
    keys::VERIFY,
    pod::{Container, Pod},
    record::{Owned, digest},
    sidecar::Settings,
    sources::{Found, Origin, Sources},
    values::Switch,
};

pub const NAME: &str = "podvisa-verify";
/// In the record: the verifier's [digest](Verifier::digest).
pub const NOTE: &str = "verifier";
/// A new trust rule takes some seconds to spread. After this the kubelet restarts it, and shows the cause.
const WAIT: &str = "--wait=30s";

#[derive(Debug, Clone, Default)]
pub struct Verifier {
    pub helper: Helper,
    /// What podvisa gives, and then what it copies from the containers, which may refer to that.
    given: Vec<EnvVar>,
    copied: Vec<EnvVar>,
    env_from: Vec<Value>,
    providers: Vec<String>,
}

/// The container in whose place the verifier signs in.
pub struct Model<'a> {
    pub container: &'a UserContainer<'a>,
    /// The ConfigMaps that bring it podvisa's defaults.
    pub defaults: &'a [String],
    /// The verifier then checks the pod's identity without them.
    pub keeps_own_credentials: bool,
}

pub fn is_ours(container: &Container<'_>) -> bool {
    &*container.name == NAME && container.args.first().is_some_and(|verb| &**verb == "whoami")
}

/// A binding may ask this of all its ServiceAccounts. Anywhere else, an identity was probably meant.
pub fn refuse_without_identity(sources: &Sources<'_>, identities: &Identities) {
    let is_asked =
        |found: &Found<'_>| found.origin != Origin::Binding && found.value.parse() != Ok(Switch(false));
    if let Some(found) = sources.find(&VERIFY).filter(is_asked) {
        let account = sources.object(Origin::ServiceAccount);
        let way_out = match identities.is_empty() {
            true => format!("Have {account} ask for one"),
            false => "Let a container have it, since each is skipped or has credentials of its own".into(),
        };
        let why =
            format!("the pod gets no identity to verify. {way_out}, or set this key to \"false\" on the pod");
        let Refusal { message, .. } = sources.refuse(found, why);
        sources.note(Finding::refusing(Kind::DoubtfulValue(found.origin), message));
    }
}

/// The container's variables for which `is_wanted` holds, with those that their values refer to.
fn with_references(container: &UserContainer<'_>, is_wanted: impl Fn(&str) -> bool) -> Vec<EnvVar> {
    let (mut copies, mut referred) = (Vec::new(), HashSet::new());
    for own in container.env.iter().rev() {
        if referred.contains(&*own.name) || is_wanted(&own.name) {
            referred.extend(own.value.split("$(").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0)));
            copies.extend(EnvVar::copy_of(own));
        }
    }
    let mut seen = HashSet::new();
    copies.retain(|copy| seen.insert(copy.name.clone()));
    copies.reverse();
    copies
}

impl Verifier {
    /// One that checks nothing yet. `None` when the pod asks for none.
    pub fn asked(
        sources: &Sources<'_>,
        pod: &Pod<'_>,
        identities: &Identities,
    ) -> Result<Option<Self>, Refusal> {
        // To go on after an unclear answer would start the pod unchecked.
        let (Some(found), Some(Switch(true))) = (sources.find(&VERIFY), sources.identity(&VERIFY)?) else {
            return Ok(None);
        };
        if pod.spec.is_windows() {
            return Err(sources.refuse(found, "podvisa's image does not run on Windows"));
        }
        if pod.spec.all_containers().any(|container| &*container.name == NAME && !is_ours(container)) {
            return Err(sources.refuse(found, format_args!("rename the pod's own container {NAME}")));
        }
        for identity in identities.iter().filter(|identity| !identity.can_be_verified()) {
            sources.doubt(
                found,
                format_args!("podvisa cannot sign in to {}, so that is not checked", identity.provider()),
            );
        }
        let helper = Helper { args: ["whoami", WAIT].map(Into::into).into(), mounts: Vec::new() };
        Ok(Some(Self { helper, ..Self::default() }))
    }

    pub fn is_idle(&self) -> bool {
        self.providers.is_empty()
    }

    /// Gives it what the model gets of one identity, and what the model brings that bears on signing in.
    pub fn add(
        &mut self,
        owned: &Owned<'_>,
        provider: &str,
        grant: &Grant,
        mount: Option<(&str, &str)>,
        model: &Model<'_>,
    ) {
        let Model { container, defaults, keeps_own_credentials } = *model;
        if self.env_from.is_empty() && container.has_env_from && !keeps_own_credentials {
            let defaults =
                defaults.iter().map(|name| json!({"configMapRef": {"name": name, "optional": true}}));
            let own = container.whole.env_from.iter().filter(|source| !owned.env_source(source));
            self.env_from = defaults.chain(own.map(|source| json!(source))).collect();
        }
        let shadowing =
            owned.rules.injector(provider).map_or(&[][..], |injector| &injector.names().shadowing);
        let bears_on_sign_in = |name: &str| {
            let is_identity = |given: &EnvVar| given.name == name && given.purpose == Purpose::Identity;
            owned.rules.routes(name)
                || match shadowing.iter().any(|shadow| shadow == name) {
                    true => !keeps_own_credentials,
                    false => grant.variables.iter().any(is_identity),
                }
        };
        let earlier: HashSet<_> = self.given.iter().chain(&self.copied).map(|it| it.name.clone()).collect();
        let copies = with_references(container, bears_on_sign_in);
        self.copied.extend(copies.into_iter().filter(|copy| !earlier.contains(&copy.name)));
        let is_taken =
            |name: &str| earlier.contains(name) || self.copied.iter().any(|copy| copy.name == name);
        let given = grant.variables.iter().filter(|given| {
            !is_taken(&given.name)
                && !given.rivals.iter().any(|name| is_taken(name))
                && (self.env_from.is_empty() || !given.yields_to_env_from())
        });
        self.given.extend(given.cloned());
        self.helper.mounts.extend(mount.map(|(volume, path)| (volume.into(), path.into())));
        self.providers.push(provider.into());
    }

    /// Other admission steps add to the container, so the record says what podvisa made of it.
    pub fn digest(&self, settings: &Settings) -> String {
        let Self { helper: Helper { args, mounts }, given, copied, env_from, .. } = self;
        digest(&json!([args, given, copied, env_from, mounts, settings.image, settings.env]).to_string())
    }

    pub fn container(&self, sources: &Sources<'_>, pod: &Pod<'_>) -> Value {
        let (mut helper, env) = (self.helper.clone(), [&self.given[..], &self.copied].concat());
        helper.args.push(format!("--on-behalf={}", self.providers.join(",")));
        let mut container = helper.container(NAME, &env, sources, pod);
        if !self.env_from.is_empty() {
            container["envFrom"] = json!(self.env_from);
        }
        container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
        container
    }
}
