//! Whether a pod that is already running has the identity that it asks for now.

use strum::VariantArray;

use super::{
    Context, Decision, Target, assess,
    identity::{Dir, Identity, Purpose},
    patch::Gap,
    pod::Pod,
    record::Owned,
    rules::Rules,
    values::quoted,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::AsRefStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Missing,
    Outdated,
    /// Another injector gave it an identity that the ServiceAccount does not ask for.
    Foreign,
    /// A new pod like it would be refused.
    Unusable,
}

impl Kind {
    /// Whether a new pod is sure to be better off. A foreign value may stand in the template.
    pub fn is_repairable(self) -> bool {
        matches!(self, Self::Missing | Self::Outdated)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Drift {
    pub kind: Kind,
    /// The identities that the pod asks for now.
    pub asked: String,
    pub message: String,
}

pub fn judge(context: Context<'_>, pod: &Pod<'_>) -> Option<Drift> {
    of(context, &assess(context, pod, Target::Cluster { seed: 0 }), pod)
}

/// The same, for a caller that has assessed the pod already.
pub fn of(context: Context<'_>, decision: &Decision, pod: &Pod<'_>) -> Option<Drift> {
    match decision.refusal().filter(|_| !context.warns_only()) {
        None => against(context.rules, decision, pod),
        Some(refusal) => Some(Drift {
            kind: Kind::Unusable,
            asked: String::new(),
            message: format!("a new pod would be refused: {refusal}"),
        }),
    }
}

/// How the pod differs from the decision, whether or not a new one would be refused.
pub fn against(rules: &Rules, decision: &Decision, pod: &Pod<'_>) -> Option<Drift> {
    let asked =
        || if decision.identities.is_empty() { "none".into() } else { decision.identities.to_string() };
    let (kind, message) = match decision.gap {
        Some(Gap::Missing) => {
            (Kind::Missing, format!("the pod lacks the identity that it asks for ({})", asked()))
        }
        Some(Gap::Outdated) => {
            (Kind::Outdated, format!("the pod has an earlier identity than it now asks for ({})", asked()))
        }
        None => (Kind::Foreign, foreign(rules, decision, pod)?),
    };
    Some(Drift { kind, asked: asked(), message })
}

fn foreign(rules: &Rules, decision: &Decision, pod: &Pod<'_>) -> Option<String> {
    if decision.identities.is_empty() {
        return None;
    }
    let owned = Owned::find(rules, pod);
    let from_another = |identity: &&dyn Identity| {
        // Where podvisa saw this identity and let the container's own value stand, that is the user's choice.
        let seen = owned.record.as_ref().and_then(|record| record.is.get(identity.provider()))
            == Some(&identity.who());
        let mut theirs = pod.spec.volumes.iter().filter(|volume| !owned.volumes.contains(&&*volume.name));
        !seen
            && theirs
                .any(|volume| volume.tokens().any(|token| &*token.audience == identity.layout().audience))
    };
    decision.identities.iter().filter(from_another).find_map(|identity| {
        let grant = identity.grant(&Dir::usual(identity.layout().mount_path));
        let mut wanted = grant.variables.iter().filter(|wanted| wanted.purpose == Purpose::Identity);
        wanted.find_map(|wanted| {
            let mut values =
                pod.spec.all_containers().filter_map(|container| container.variable(&wanted.name));
            let value = values.find(|value| !value.is_empty() && Some(*value) != wanted.value.as_deref())?;
            Some(format!(
                "the pod has {}={} from elsewhere, but asks for {}",
                wanted.name,
                quoted(value),
                identity.who()
            ))
        })
    })
}
