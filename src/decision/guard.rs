//! The guard: admission policies that refuse a pod which asks for an identity and was not reviewed.
//!
//! They run inside the API server, and so work while podvisa is down. Each provider gives its own
//! [`Rule`]. The cases in `tests/cases` hold the result to the decision.

pub mod cel;
pub mod roster;

use std::collections::{BTreeMap, BTreeSet};

use cel::{Variable, literal};
use roster::Roster;
use serde_json::{Value, json};

use super::{
    injector::Injector,
    keys::{
        CONTAINERS, Carrier, Effect, INJECTED_LABEL, Key, RECORD_ANNOTATION, SKIP_CONTAINERS, SKIP_LABEL,
    },
    record,
    rules::{DecidingKey, Rules},
    selector::NAME_LABEL,
    sidecar,
    spelling::Spelling,
    values::SEPARATORS,
    verifier,
};
use crate::decision::sources::Origin;

/// How every message of the guard begins.
pub const MESSAGE_START: &str = "podvisa did not review this pod";
/// etcd takes objects of up to 1.5 MB.
pub const MOST_BYTES: usize = 1_000_000;

/// The CEL for `key` as a [`Spelling`] has it.
const BARE_KEY: &str = "key.lowerAscii().findAll('[a-z0-9]+').join('')";

/// One provider's decision in CEL. Its expressions can use its `variables` and those of [`cel`].
#[derive(Debug, Clone, Default)]
pub struct Rule {
    /// Their names must begin with the provider's.
    pub variables: Vec<Variable>,
    /// Whether the pod asks for this provider.
    pub asks: String,
    /// What `Identity::who` would say.
    pub who: String,
    /// The token's audience.
    pub audience: String,
    /// What else must hold for a pod whose record names the right `who`.
    pub record_conditions: Vec<String>,
    /// Whether the container `c` needs no variable from podvisa.
    pub is_served: String,
    /// A container whose variables name a file under one of these folders must mount something there.
    pub token_folders: Vec<String>,
    pub skip: Option<Key>,
    /// Whether `Injector::declines` says nothing, where that depends on the namespace.
    pub is_configured: Option<String>,
    /// The provider of its identities' [basis](super::identity::Identity::basis), and the record's note of who
    /// that is. The audience is then that provider's.
    pub basis: Option<(String, String)>,
}

impl Rule {
    /// `basis` is `None` when that provider can serve no pod.
    fn rest_on(&mut self, basis: Option<&Self>, note: &str) {
        self.audience = basis.map_or("''".into(), |basis| basis.audience.clone());
        let is_same = |basis: &Self| format!("({}) && {}", basis.asks, cel::record_notes(note, &basis.who));
        self.record_conditions.push(basis.map_or("false".into(), is_same));
    }
}

/// The guard is four policies, since a policy has one kind of parameter and a binding has one action.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    /// Runs once for each ServiceAccount in the pod's namespace, and acts on the pod's own.
    Accounts,
    /// Takes the place of the first in the namespaces of the [`Roster`], and runs once.
    Crowded,
    /// For requests by a pod's label. It holds even when the ServiceAccount is too new for the API server's cache.
    Labels,
    /// Like the first, for pods that podvisa itself may need in order to start, and for those under `warnOnly`.
    /// The chart binds it to warn.
    Boot,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the guard would be too large: it takes up to {MOST_BYTES} bytes of bindings and lists, and {} of one",
    cel::LONGEST
)]
pub struct TooLarge;

impl Policy {
    pub const ALL: [Self; 4] = [Self::Crowded, Self::Accounts, Self::Labels, Self::Boot];

    pub fn name(self, guard: &str) -> String {
        format!("{guard}-{}", format!("{self:?}").to_lowercase())
    }

    pub fn has_params(self) -> bool {
        matches!(self, Self::Accounts | Self::Boot)
    }

    fn knows_accounts(self) -> bool {
        self != Self::Labels
    }

    /// Its `spec`, with every default written out, so that the stored one compares equal.
    pub fn spec(self, rules: &Rules, own_namespace: &str, roster: &Roster) -> Result<Value, TooLarge> {
        let refuse = |expression: String, why: String| {
            let message = format!(
                "{MESSAGE_START}, which {why}. podvisa is down or cannot be reached. Controllers retry by themselves. \
                 Check: kubectl -n {own_namespace} get pods -l app.kubernetes.io/name=podvisa"
            );
            json!({"expression": cel::untyped(&format!("!({expression})")), "reason": "Forbidden", "message": message})
        };
        let applies =
            |injector: &&dyn Injector| self.knows_accounts() || injector.names().asking_label.is_some();
        let injectors = rules.injectors.iter().map(|injector| &**injector).filter(applies);
        let (mut variables, mut validations, mut known) =
            (self.shared_variables(rules), Vec::new(), Vec::new());
        if self == Self::Crowded {
            let why = "has a ServiceAccount that the guard has not seen, in a namespace with many";
            validations.push(refuse("!variables.isListed".into(), why.into()));
        }
        let mut earlier = BTreeMap::new();
        for (at, (injector, mut rule)) in
            injectors.filter_map(|injector| Some((injector, injector.guard()?))).enumerate()
        {
            if let Some((provider, note)) = rule.basis.take() {
                rule.rest_on(earlier.get(&*provider), &note);
            }
            let (title, chosen) = (&injector.names().title, format!("chosen{at}"));
            variables.extend(rule.variables.iter().cloned());
            variables.push((chosen.clone(), chosen_containers(rule.skip.as_ref())));
            let by_mistake =
                if self.knows_accounts() { asks_by_mistake(rules, injector, &rule) } else { "false".into() };
            validations.push(refuse(
                lacks(&rule, &by_mistake, &chosen),
                format!("asks for {title} identity and would start without it"),
            ));
            validations.push(refuse(
                is_stale(injector, &rule, &chosen),
                format!("holds {title} identity that is not the one it asks for now"),
            ));
            known.push(format!(r#""{}":""#, injector.name()));
            earlier.insert(injector.name(), rule);
        }
        let is_unknown = format!(
            r#"!variables.claims.findAll('"[-a-z0-9]+":"').all(claim, claim in {})"#,
            literal(&known)
        );
        let has_stray_record = format!("variables.record != '' && (variables.claims == '' || {is_unknown})");
        validations.push(refuse(has_stray_record, "holds an identity that podvisa no longer gives".into()));

        variables.iter_mut().for_each(|(_, expression)| *expression = cel::untyped(expression));
        let bytes = variables.iter().map(|(_, expression)| expression.len());
        if bytes.clone().sum::<usize>() > MOST_BYTES || bytes.max() > Some(cel::LONGEST) {
            return Err(TooLarge);
        }
        if self == Self::Crowded {
            // The roster has a limit of its own, and goes after the variables that name the ServiceAccount.
            let listed =
                roster.variables().into_iter().map(|(name, expression)| (name, cel::untyped(&expression)));
            let at = variables.iter().position(|(name, _)| name == "onAccount").unwrap_or_default();
            variables.splice(at..at, listed);
        }
        let named = |(name, expression): Variable| json!({"name": name, "expression": expression});
        let unlabelled =
            [INJECTED_LABEL, SKIP_LABEL].map(|key| json!({"key": key, "operator": "DoesNotExist"}));
        let mut spec = json!({
            "failurePolicy": "Fail",
            "matchConstraints": {
                "matchPolicy": "Equivalent",
                "namespaceSelector": self.namespace_selector(rules, own_namespace, roster),
                // A selector costs next to nothing, so no CEL runs for a reviewed pod.
                "objectSelector": {"matchExpressions": unlabelled},
                "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"], "scope": "*"}],
            },
            "matchConditions": [named(("applies".into(), self.condition(rules, own_namespace)))],
            "variables": variables.into_iter().map(named).collect::<Value>(),
            "validations": validations,
        });
        if self.has_params() {
            spec["paramKind"] = json!({"apiVersion": "v1", "kind": "ServiceAccount"});
        }
        Ok(spec)
    }

    fn namespace_selector(self, rules: &Rules, own_namespace: &str, roster: &Roster) -> Value {
        let mut requirements: Vec<_> =
            rules.namespace_selector.requirements().map(|each| json!(each)).collect();
        let crowded = BTreeSet::from_iter(roster.namespaces());
        let names = |operator, names| json!({"key": NAME_LABEL, "operator": operator, "values": names});
        requirements.extend(match self {
            Self::Labels => None,
            Self::Boot if rules.warn_only.is_none() => {
                Some(names("In", boot_namespaces(own_namespace).into()))
            }
            Self::Accounts | Self::Boot => (!crowded.is_empty()).then(|| names("NotIn", crowded)),
            // Every namespace has this label, and `In` takes no empty list.
            Self::Crowded if crowded.is_empty() => {
                Some(json!({"key": NAME_LABEL, "operator": "DoesNotExist"}))
            }
            Self::Crowded => Some(names("In", crowded)),
        });
        if requirements.is_empty() { json!({}) } else { json!({"matchExpressions": requirements}) }
    }

    /// One expression, which stops at its first false part, since it runs for every ServiceAccount.
    fn condition(self, rules: &Rules, own_namespace: &str) -> String {
        // Mirror pods have no ServiceAccount.
        let account = "object.spec.?serviceAccountName.orValue('')";
        let boots = format!(
            "(request.namespace in {} && (object.spec.?hostNetwork.orValue(false) || \
             object.spec.?priorityClassName.orValue('') == 'system-node-critical'))",
            literal(&boot_namespaces(own_namespace)),
        );
        let is_spared = cel::any([boots].into_iter().chain(is_under_warn_only(rules)));
        let is_own = format!("params != null && params.metadata.name == {account}");
        match self {
            Self::Accounts => format!("{is_own} && !{is_spared}"),
            Self::Boot => format!("{is_own} && {is_spared}"),
            Self::Crowded => format!("{account} != '' && !{is_spared}"),
            // A record can be judged only against the ServiceAccount.
            Self::Labels => format!(
                "{account} != '' && !{is_spared} && !({} in object.metadata.?annotations.orValue({{}}))",
                literal(RECORD_ANNOTATION)
            ),
        }
    }

    fn shared_variables(self, rules: &Rules) -> Vec<Variable> {
        let annotations = |object| format!("dyn({object}).metadata.?annotations.orValue({{}})");
        let rows = rules.bindings.iter().map(|binding| {
            let pattern = format!("^{}/{}$", binding.namespaces.regex(), binding.service_accounts.regex());
            (format!("{}.matches({})", cel::SUBJECT, literal(&pattern)), literal(&binding.annotations))
        });
        // The start of the record, up to the end of its `is`.
        let claims = format!(r#"^\{{"v":{},"is":\{{("(\\.|[^"\\])*"|[:,])+"#, record::VERSION);
        let fixed = [
            ("accountName", "string(object.spec.serviceAccountName)".into()),
            ("subject", format!("{} + '/' + {}", cel::NAMESPACE, cel::ACCOUNT_NAME)),
            ("onPod", annotations("object")),
            (
                "onAccount",
                match self {
                    Self::Accounts | Self::Boot => annotations("params"),
                    Self::Crowded => "variables.listedAnnotations".into(),
                    Self::Labels => "dyn({})".into(),
                },
            ),
            ("onNamespace", annotations("namespaceObject")),
            ("record", format!("string(variables.onPod[?{}].orValue(''))", literal(RECORD_ANNOTATION))),
            ("claims", format!("variables.record.find({})", literal(&claims))),
            (
                "containers",
                format!(
                    "(object.spec.?initContainers.orValue([]) + object.spec.containers).filter(c, !(c.name in {}))",
                    literal(&[sidecar::NAME, verifier::NAME])
                ),
            ),
        ];
        let lists = [
            ("allowed", names_in(&cel::nearest(&CONTAINERS))),
            ("skipped", names_in_both(&SKIP_CONTAINERS)),
            ("strayKeys", stray_keys(rules)),
        ];
        let own = |(name, expression): (&str, String)| (name.to_owned(), expression);
        fixed
            .into_iter()
            .map(own)
            .chain(cel::first_match("bound", rows, "{}"))
            .chain(lists.map(own))
            .collect()
    }
}

/// The namespaces of what podvisa may need in order to start. They never count as crowded.
pub fn boot_namespaces(own_namespace: &str) -> [&str; 2] {
    ["kube-system", own_namespace]
}

fn is_under_warn_only(rules: &Rules) -> Option<String> {
    let pattern = format!("^{}$", rules.warn_only.as_ref()?.regex());
    Some(format!("request.namespace.matches({})", literal(&pattern)))
}

/// The fields of the webhook entry for the edits that would make the roster wrong.
pub fn edit_entry(rules: &Rules, roster: &Roster) -> Value {
    if roster.namespaces().next().is_none() {
        return json!({"rules": null});
    }
    let keys = rules.keys().filter(|key| key.counts_on(Carrier::ServiceAccount));
    let keys: BTreeSet<_> = keys.map(|key| Spelling::new(&key.name).bare().to_owned()).collect();
    let open = rules.names().filter_map(|names| names.open_prefix);
    let is_open = open.map(|prefix| format!("key.startsWith({})", literal(&format!("{prefix}/"))));
    let is_read = cel::any(is_open.chain([format!("{BARE_KEY} in {}", literal(&keys))]));
    let annotations =
        |object| format!("({object} == null ? {{}} : dyn({object}).metadata.?annotations.orValue({{}}))");
    let changes =
        |one, other| format!("{one}.exists(key, {other}[?key].orValue('') != {one}[key] && {is_read})");
    let (new, old) = (annotations("object"), annotations("oldObject"));
    let is_guarded = is_under_warn_only(rules).map(|is_spared| format!("!{is_spared}"));
    let condition =
        cel::all(is_guarded.into_iter().chain([cel::any([changes(&new, &old), changes(&old, &new)])]));
    json!({
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["serviceaccounts"], "scope": "*"}],
        "namespaceSelector": Policy::Crowded.namespace_selector(rules, "", roster),
        "matchConditions": [{"name": "an-identity-changes", "expression": condition}],
    })
}

fn names_in(list: &str) -> String {
    let name = format!("[^{}]+", SEPARATORS.replace('[', r"\[").replace(']', r"\]"));
    format!("({list}).lowerAscii().findAll({})", literal(&name))
}

/// What `Listed::together` gives.
fn names_in_both(key: &Key) -> String {
    names_in(&format!("{} + ',' + {}", cel::value(Origin::Pod, key), cel::nearest_beyond_pod(key)))
}

fn asking_keys(rules: &Rules) -> impl Iterator<Item = &DecidingKey> {
    rules.deciding_keys().filter(|key| key.effect == Effect::Asks && !key.is_label)
}

/// The keys that would ask if they stood on the ServiceAccount with the right letter case and separators.
/// CEL has no cheap way to count edits, so the guard misses the other near misses.
fn stray_keys(rules: &Rules) -> String {
    let (names, spellings): (Vec<_>, Vec<_>) =
        asking_keys(rules).map(|key| (&key.name, key.spelling.bare())).unzip();
    let among = |map: &str, is_stray: &str| {
        let asks = cel::asks(&format!("variables.{map}[key].trim()"));
        format!(
            "variables.{map}.filter(key, {is_stray} && {BARE_KEY} in {} && {asks}).map(key, {BARE_KEY})",
            literal(&spellings)
        )
    };
    format!("{} + {}", among("onPod", "true"), among("onAccount", &format!("!(key in {})", literal(&names))))
}

/// What `mistakes::check` refuses, as far as `stray_keys` shows it.
fn asks_by_mistake(rules: &Rules, injector: &dyn Injector, rule: &Rule) -> String {
    let own = asking_keys(rules).filter(|key| key.provider.as_deref() == Some(injector.name()));
    let own: Vec<_> = own.map(|key| key.spelling.bare()).collect();
    let is_stray = format!("variables.strayKeys.exists(key, key in {})", literal(&own));
    cel::all([is_stray].into_iter().chain(rule.is_configured.clone()))
}

/// The names of the containers that the allow-list and the skip lists leave.
fn chosen_containers(skip: Option<&Key>) -> String {
    let own = skip.map_or("[]".into(), names_in_both);
    format!(
        "[variables.skipped + {own}].map(skipped, variables.containers.map(c, c.name).filter(name, \
         (size(variables.allowed) == 0 || name in variables.allowed) && !(name in skipped)))[0]"
    )
}

fn lacks(rule: &Rule, by_mistake: &str, chosen: &str) -> String {
    let is_unmounted = format!(
        "{}.exists(folder, c.?env.orValue([]).exists(e, e.?value.orValue('').startsWith(folder)) && \
         !c.?volumeMounts.orValue([]).exists(m, m.mountPath.replace('/./', '/').replace('//', '/').startsWith(folder)))",
        literal(
            &rule
                .token_folders
                .iter()
                .map(|folder| folder.replace("/./", "/").replace("//", "/").trim_end_matches('/').to_owned())
                .collect::<Vec<_>>()
        ),
    );
    let Rule { asks, is_served, .. } = rule;
    format!(
        "({asks} || {by_mistake}) && variables.containers.exists(c, c.name in variables.{chosen} && (!({is_served}) || {is_unmounted}))"
    )
}

/// Whether the record, as from an earlier `podvisa inject`, claims anything but exactly what is asked for now.
fn is_stale(injector: &dyn Injector, rule: &Rule, chosen: &str) -> String {
    let claim = literal(&format!(r#""{}":"#, injector.name()));
    let has_token =
        format!("object.spec.?volumes.orValue([]).exists(volume, {})", cel::holds_token(&rule.audience));
    let serves_a_skipped_container = format!(
        "variables.containers.exists(c, !(c.name in variables.{chosen}) && variables.record.contains({}) && {})",
        cel::as_json("c.name"),
        cel::sets_any(&injector.names().identifying),
    );
    let conditions = [
        format!("({})", rule.asks),
        format!("variables.claims.contains({claim} + {})", cel::as_json(&rule.who)),
        has_token,
        format!("!{serves_a_skipped_container}"),
    ];
    format!(
        r#"variables.claims.contains({claim} + '"') && !{}"#,
        cel::all(conditions.into_iter().chain(rule.record_conditions.iter().cloned()))
    )
}
