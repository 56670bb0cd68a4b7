//! Findings about mistakes in annotations, for the object on which they are made.

use super::{
    Context,
    finding::{Finding, Kind, extend_with_keys},
    keys::{Annotations, Carrier, INJECTED_LABEL, KeptMetadata, Key, OWN_PREFIX},
    mistakes, offered,
    pod::{Metadata, Pod},
    rules::Rules,
    sources::Account,
    usable,
    values::quoted,
};
use crate::{decision::injector::Declined, text::nearest};

const MOST: usize = 8;

/// For a ServiceAccount. `context.account` must describe it.
pub fn service_account(context: Context<'_>, metadata: &Metadata<'_>) -> Vec<Finding> {
    if !context.account.is_selected {
        return Vec::new();
    }
    let (identities, about_values) = offered(context);
    let mut findings = near_misses(context);
    extend_with_keys(&mut findings, service_account_keys(context.rules, metadata));
    findings.extend(unserved(context).chain(identities.err().map(Finding::from)).chain(about_values));
    findings
}

/// The misspelt keys of a ServiceAccount and its Namespace for which its pods are refused.
pub fn near_misses(context: Context<'_>) -> Vec<Finding> {
    let identities = usable(context);
    context.with_sources(|sources| mistakes::check(sources, &Pod::default(), &identities)).1
}

pub fn service_account_keys(rules: &Rules, metadata: &Metadata<'_>) -> impl Iterator<Item = Finding> {
    keys(rules, metadata, Some(Carrier::ServiceAccount))
}

/// The ServiceAccount's requests that podvisa leaves to others.
pub fn unserved(Context { rules, account }: Context<'_>) -> impl Iterator<Item = Finding> {
    rules.injectors.iter().filter_map(move |injector| {
        let mut asking =
            injector.names().main_keys().filter(|key| account.annotations.get(&key.name).is_some());
        let (key, Declined { why, on_purpose }) =
            asking.find_map(|key| Some((&key.name, injector.declines(&key.name, account.namespace)?)))?;
        let kind = Kind::NotServed { provider: injector.name().into(), on_purpose };
        Some(kind.with(format!("podvisa does not act on {key}: {why}")))
    })
}

pub fn namespace(rules: &Rules, metadata: &Metadata<'_>) -> Vec<Finding> {
    let (none, own) = (Annotations::default(), KeptMetadata::of_namespace(rules, metadata));
    let context =
        |outer| Context { rules, account: Account::new(rules, (&metadata.name, "default"), &none, outer) };
    let (with, without) = (context(Some(&own)), context(None));
    if !with.account.is_selected {
        return Vec::new();
    }
    let mut findings = near_misses(with);
    extend_with_keys(&mut findings, keys(rules, metadata, Some(Carrier::Namespace)));
    if offered(without).0.is_ok() {
        findings.extend(offered(with).0.err().map(Finding::from));
    }
    findings
}

pub fn pod(rules: &Rules, metadata: &Metadata<'_>) -> impl Iterator<Item = Finding> {
    let is_misplaced =
        |label: &&str| metadata.annotations.get(label).is_some() && metadata.labels.get(label).is_none();
    let labels = rules.names().filter_map(|names| names.asking_label).filter(is_misplaced);
    let labels = labels
        .map(|label| misplaced(label, format!("{label} must be a label of the pod, not an annotation")));
    keys(rules, metadata, Some(Carrier::Pod)).chain(labels)
}

/// For a Deployment or the like: its own metadata, and its pod template's.
pub fn workload(rules: &Rules, own: &Metadata<'_>, template: &Metadata<'_>) -> impl Iterator<Item = Finding> {
    let label = template.labels.get(INJECTED_LABEL).map(|_| {
        misplaced(INJECTED_LABEL, format!("remove the label {INJECTED_LABEL} from the pod template: such pods are refused while podvisa is down"))
    });
    keys(rules, own, None).chain(pod(rules, template)).chain(label)
}

fn misplaced(name: &str, message: String) -> Finding {
    Kind::MisplacedKey { name: name.into(), for_account: None }.with(message)
}

/// The key that `name` is probably a misspelling of.
pub fn intended<'a>(rules: &'a Rules, name: &str) -> Option<&'a str> {
    let (prefix, suffix) = name.rsplit_once('/').unwrap_or(("", name));
    let is_near = |real: &&String| {
        let (typed, bytes) = (prefix.as_bytes(), real.as_bytes());
        let (same_start, same_end) =
            (typed.first_chunk::<3>() == bytes.first_chunk(), typed.last_chunk::<3>() == bytes.last_chunk());
        // Another tool's prefix may be three edits away, if it differs at the start.
        let edits = if same_start { 3 } else { 2 };
        // Every annotation of every pod comes here, so the cheap tests go first.
        (same_start || same_end)
            && typed.len().abs_diff(real.len()) <= edits
            && strsim::osa_distance(&prefix.to_lowercase(), real) <= edits
    };
    let near = rules.prefixes.iter().find(is_near)?;
    let same_family = |key: &&Key| key.parts().0 == near;
    let bare = |text: &str| text.replace(['-', '_', '.'], "").to_lowercase();
    let family = || rules.keys().filter(same_family);
    let close = nearest(suffix, family().map(|key| key.parts().1));
    let in_family = family().find(|key| Some(key.parts().1) == close || bare(key.parts().1) == bare(suffix));
    // Other tools share these prefixes, so a longer or shorter name counts only for the keys that matter most.
    let related = |key: &&Key| {
        let (typed, real) = (bare(suffix), bare(key.parts().1));
        let part = typed.len() >= 4 && (real.contains(&typed) || typed.contains(&real));
        key.is_main && ((same_family(key) && part) || (near == OWN_PREFIX && typed == real))
    };
    in_family.or_else(|| rules.keys().find(related)).map(|key| &*key.name)
}

/// `None` is a workload.
fn keys(rules: &Rules, metadata: &Metadata<'_>, carrier: Option<Carrier>) -> impl Iterator<Item = Finding> {
    let astray = |key: &Key, value: &str| Kind::MisplacedKey {
        name: key.name.to_string(),
        for_account: (key.counts_on(Carrier::ServiceAccount) && !key.counts_on(Carrier::Pod))
            .then(|| (key.name.to_string(), value.into())),
    };
    let annotations = metadata.annotations.iter().filter_map(move |(name, value)| match rules.key(name) {
        Some(key) if carrier.is_some_and(|carrier| key.counts_on(carrier)) => None,
        Some(key) => Some(
            astray(key, value).with(format!("annotation {name} has no effect here: put it on {}", home(key))),
        ),
        None if rules.is_known(name) => None,
        None => {
            let meant = intended(rules, name);
            let hint = meant.map(|key| format!(": did you mean {key}?"));
            let is_ours = name.split_once('/').is_some_and(|(prefix, _)| prefix.ends_with(OWN_PREFIX));
            (hint.is_some() || is_ours).then(|| {
                Kind::UnknownKey { name: name.into(), value: value.into(), meant: meant.map(Into::into) }
                    .with(format!("unknown annotation {}{}", quoted(name), hint.unwrap_or_default()))
            })
        }
    });
    let labels = metadata.labels.iter().filter_map(move |(name, value)| {
        let key = rules.key(name)?;
        Some(astray(key, value).with(format!("{name} must be an annotation on {}, not a label", home(key))))
    });
    annotations.chain(labels).take(MOST)
}

fn home(key: &Key) -> String {
    let names = key.carriers.iter().map(|carrier| match carrier {
        Carrier::Namespace => "the Namespace",
        Carrier::ServiceAccount => "the ServiceAccount",
        Carrier::Pod => "the pod (template)",
    });
    names.collect::<Vec<_>>().join(" or ")
}
