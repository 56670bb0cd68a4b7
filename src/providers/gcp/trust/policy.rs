//! The one evaluator of Google's IAM policies: whom the members of each binding stand for.

use serde_json::Value;
use wildmatch::WildMatch;

use super::{IMPERSONATION_ROLE, Names};
use crate::{
    decision::values::quoted,
    k8s::issuer::{SUBJECT_PREFIX, subject},
    providers::gcp::{
        Federation, Gcp,
        inject::{identity::GcpIdentity, keys},
    },
    text::json::list,
    trust::{
        Caller, Verdict, difference, strings,
        verdict::{Clause, Reading, Subjects, asks_for},
    },
};

const TOKEN_CREATOR: &str = "roles/iam.serviceAccountTokenCreator";
const POOLS: &str = "/workloadIdentityPools/";
const PUBLIC: [&str; 2] = ["allUsers", "allAuthenticatedUsers"];
const FOR_ANYONE: &str = "the policy grants a role to allUsers or allAuthenticatedUsers, and so to anyone";

/// Whom a member of a binding stands for in one pool.
#[derive(PartialEq)]
enum Scope {
    Pool,
    Cluster,
    Only(Subjects),
    /// An attribute or a group, which the pool's provider maps.
    Mapped,
}

/// One member of one binding.
struct Grant<'a> {
    role: &'a str,
    scope: Scope,
    is_conditional: bool,
    /// Why the member may be of another pool.
    doubt: Option<&'static str>,
}

impl Grant<'_> {
    fn subjects(&self) -> Option<Subjects> {
        match &self.scope {
            Scope::Pool | Scope::Cluster => Some(Subjects::all()),
            Scope::Only(subjects) => Some(subjects.clone()),
            Scope::Mapped => None,
        }
    }

    /// For a caller among its subjects.
    fn verdict(&self) -> Verdict {
        let condition = self.is_conditional.then_some("only Google can judge the binding's condition");
        condition.or(self.doubt).map_or(Verdict::Admits, |why| Verdict::NotJudged(why.into()))
    }
}

fn is_public(binding: &Value) -> bool {
    binding.get("condition").is_none()
        && strings(&binding["members"]).iter().any(|member| PUBLIC.contains(member))
}

/// `None` for a member that is not of this pool. `number` is that of the fleet's project.
fn grant<'a>(
    binding: &'a Value,
    member: &str,
    federation: &Federation,
    number: Option<&str>,
) -> Option<Grant<'a>> {
    let named = |(namespace, name)| Scope::Only(Subjects::Exactly(subject(namespace, name)));
    let (scope, doubt) = match (member.split_once(':').unwrap_or((member, "")), federation) {
        (("allUsers", _), _) => (Scope::Pool, None),
        (("serviceAccount", name), Federation::Fleet { pool, self_managed, .. }) => {
            let name = name.strip_prefix(&**pool)?.strip_prefix('[')?.strip_suffix(']')?.split_once('/')?;
            (
                named(name),
                self_managed
                    .then_some("Google documents this form of member only for the pools that it manages"),
            )
        }
        ((scheme, path), _) => {
            let path = path.strip_prefix("//")?;
            let (_, selector) = path.split_once(POOLS)?.1.split_once('/')?;
            let doubt = pool_doubt(&path[..path.len() - selector.len() - 1], federation, number)?;
            let (kind, value) = selector.split_once('/').unwrap_or((selector, ""));
            let scope = match (scheme, kind, federation) {
                ("principalSet", "*", _) => Scope::Pool,
                ("principalSet", ..) if kind == "group" || kind.starts_with("attribute.") => Scope::Mapped,
                ("principal", "subject", Federation::Plain(_)) => {
                    Scope::Only(Subjects::Exactly(value.into()))
                }
                (.., Federation::Plain(_)) => return None,
                ("principal", "subject", _) => named(value.strip_prefix("ns/")?.split_once("/sa/")?),
                ("principal", "kubernetes.serviceaccount.uid", _) => Scope::Only(Subjects::Uid(value.into())),
                ("principalSet", "namespace", _) => Scope::Only(Subjects::Like(subject(value, "*"))),
                ("principalSet", "kubernetes.cluster", Federation::Fleet { provider, .. })
                    if value == &**provider =>
                {
                    Scope::Cluster
                }
                _ => return None,
            };
            (scope, doubt)
        }
    };
    let (role, is_conditional) =
        (binding["role"].as_str().unwrap_or_default(), binding.get("condition").is_some());
    Some(Grant { role, scope, is_conditional, doubt })
}

/// `None` unless `pool` may be the federation's. Otherwise any doubt about its project's number.
fn pool_doubt(pool: &str, federation: &Federation, number: Option<&str>) -> Option<Option<&'static str>> {
    if federation.other_pool_resource(number).is_some_and(|other| other == pool) {
        return Some(Some("it names the pool under gcp.projectNumber, and the pool has another number"));
    }
    let ours = federation.pool_resource(number.unwrap_or("*"));
    let doubt = ours.contains('*').then_some("without gcp.projectNumber, the pool's project is unchecked");
    WildMatch::new(&ours).matches(pool).then_some(doubt)
}

/// Whether the pod's libraries make use of this role, when it is granted to the ServiceAccount.
fn serves(role: &str, gcp: &GcpIdentity) -> bool {
    match gcp.choices.email {
        Some(_) => [IMPERSONATION_ROLE, TOKEN_CREATOR].contains(&role),
        None => role != IMPERSONATION_ROLE,
    }
}

fn only_to_act() -> String {
    format!(
        "only to act as a Google account, and the pod asks for none. Unless its program does that by itself, \
         name the account in {}, or in the service_account_impersonation_url of its own file",
        keys::GKE_ACCOUNT.name
    )
}

fn is_custom(role: &str) -> bool {
    !role.starts_with("roles/")
}

/// Judges the policy of the impersonated account, or of a resource for a direct principal.
pub fn judge(policy: &Value, gcp: &GcpIdentity, caller: Caller<'_>) -> Verdict {
    let (email, number) = (gcp.choices.email.as_deref(), gcp.settings.project_number.as_deref());
    let lets_act = |role: &str| email.is_none() || serves(role, gcp);
    let members = || {
        list(&policy["bindings"])
            .iter()
            .flat_map(|it| strings(&it["members"]).into_iter().map(move |member| (it, member)))
    };
    let grants: Vec<_> =
        members().filter_map(|(binding, member)| grant(binding, member, &gcp.federation, number)).collect();
    let naming: Vec<_> =
        grants.iter().filter(|grant| grant.subjects().is_some_and(|all| all.include(caller))).collect();
    let granting: Vec<_> = naming.iter().copied().filter(|grant| lets_act(grant.role)).collect();
    let grants_to = |scope| granting.iter().any(|grant| grant.scope == scope && !grant.is_conditional);
    // For a pod that acts as itself.
    let has_only =
        |role| email.is_none() && !granting.is_empty() && granting.iter().all(|grant| grant.role == role);
    let not_judged = |why: &str| Verdict::NotJudged(why.into());

    if list(&policy["bindings"])
        .iter()
        .any(|binding| is_public(binding) && lets_act(binding["role"].as_str().unwrap_or_default()))
    {
        Verdict::TooWide(FOR_ANYONE.into())
    } else if grants_to(Scope::Pool) {
        Verdict::TooWide("the policy grants the role to every identity in the pool".into())
    } else if grants_to(Scope::Cluster) {
        // A role such as that for writing metrics is often meant for all. Another's identity never is.
        let verdict = if email.is_some() { Verdict::TooWide } else { Verdict::Loose };
        verdict("the policy grants a role to every ServiceAccount of this cluster".into())
    } else if has_only(IMPERSONATION_ROLE) {
        Verdict::OtherTarget(format!("the policy admits the pod {}", only_to_act()))
    } else if has_only(TOKEN_CREATOR) {
        // Programs that impersonate by themselves are usually given this role.
        Verdict::Loose(only_to_act())
    } else if granting.iter().any(|grant| grant.verdict() == Verdict::Admits) {
        // On a project, the grants to others are not about this pod. On its account, they share its identity.
        let relevant = if email.is_some() {
            grants.iter().filter(|grant| lets_act(grant.role)).collect()
        } else {
            granting
        };
        let is_wide = |grant: &&Grant<'_>| grant.subjects().is_some_and(|all| all.is_pattern());
        let other = grants.iter().filter(is_wide).find(|grant| !lets_act(grant.role));
        let advice = other
            .map(|grant| format!("it gives {} on the account to many ServiceAccounts", quoted(grant.role)));
        Verdict::admitting(
            &Vec::from_iter(relevant.into_iter().filter_map(Grant::subjects)),
            advice.as_deref(),
        )
    } else if let Some(grant) = granting.first() {
        grant.verdict()
    } else if naming.iter().any(|grant| is_custom(grant.role)) {
        not_judged("the policy gives the pod a custom role, whose permissions it does not show")
    } else if let Some(grant) = naming.first() {
        Verdict::Differs(difference("the role", grant.role, IMPERSONATION_ROLE))
    } else if let Some(email) = email
        && members().any(|(_, member)| member.strip_prefix("serviceAccount:") == Some(email))
        && members().all(|(binding, _)| binding["role"] != IMPERSONATION_ROLE)
    {
        not_judged(&format!("the policy says what {email} may do, and not who may act as it"))
    } else if grants.iter().any(|grant| grant.scope == Scope::Mapped) {
        not_judged("the policy names mapped attributes or groups, which only the provider can judge")
    } else {
        let ours = Names::of(gcp, caller, number.unwrap_or("*")).all();
        let workloads = members().map(|(_, member)| member).filter(|member| is_workload(member));
        let pairs = workloads.flat_map(|member| ours.iter().map(move |ours| (member, ours)));
        match pairs.min_by_key(|(member, ours)| strsim::levenshtein(member, ours) * 1000 / ours.len()) {
            Some((member, ours)) => Verdict::Differs(difference("the nearest member", member, ours)),
            None => not_judged(
                "the policy names no workload; the grant may stand higher up, on the project or a folder",
            ),
        }
    }
}

fn is_workload(member: &str) -> bool {
    member.starts_with("principal") || member.contains(".id.goog")
}

/// Reads `gcloud … get-iam-policy`. Each binding is a rule.
pub fn read<'a>(gcp: &'a Gcp, policy: &'a Value, issuer: Option<&str>) -> Vec<Reading<'a>> {
    let (federations, of_gke) = (Federation::all(gcp), issuer.and_then(Federation::of_gke));
    let reading = |binding: &'a Value| {
        let (part, too_wide) =
            (binding["role"].as_str().map(Into::into), is_public(binding).then_some(FOR_ANYONE));
        let role = binding["role"].as_str().unwrap_or_default();
        let is_for = asks_for(move |gcp: &GcpIdentity| is_custom(role) || serves(role, gcp));
        let mut reading = Reading { part, too_wide, is_for, ..Reading::default() };
        strings(&binding["members"]).into_iter().for_each(|member| {
            add_member(&mut reading, gcp, (&federations, of_gke.as_ref()), binding, member)
        });
        reading
    };
    list(&policy["bindings"]).iter().map(reading).collect()
}

fn add_member<'a>(
    reading: &mut Reading<'a>,
    gcp: &'a Gcp,
    (federations, of_gke): (&[Federation], Option<&Federation>),
    binding: &'a Value,
    member: &str,
) {
    let number = gcp.settings.project_number.as_deref();
    let has_fleet = federations.iter().any(|each| matches!(each, Federation::Fleet { .. }));
    // The config's number is its fleet's, and a GKE cluster may stand in another project.
    let is_configured =
        |own: &Federation| federations.iter().any(|it| it.pool_resource("") == own.pool_resource(""));
    let of_gke = of_gke.map(|own| (own, if has_fleet && !is_configured(own) { None } else { number }));
    let ours: Vec<_> = federations
        .iter()
        .map(|each| (each, number))
        .chain(of_gke)
        .filter_map(|(each, number)| Some((each.clone(), grant(binding, member, each, number)?)))
        .collect();
    // An annotation may name a provider that the config does not, and a cluster may be in a fleet without it.
    let is_other_fleet = has_fleet && member.contains(".id.goog");
    if ours.is_empty()
        && !is_other_fleet
        && (member.contains(POOLS) || member.contains(".id.goog[") || member == PUBLIC[0])
    {
        let why = "podvisa's config does not say whether this pool trusts the cluster";
        match member.split_once("/subject/").filter(|(_, name)| name.starts_with(SUBJECT_PREFIX)) {
            Some((_, name)) => {
                let judge = Box::new(move |_: Caller<'_>| Verdict::NotJudged(why.into()));
                reading.clauses.push(Clause { subjects: vec![Subjects::Exactly(name.into())], judge });
            }
            None => reading.not_judged.push(format!("{why}: {member}")),
        }
    }
    for (federation, grant) in ours {
        let Some(subjects) = grant.subjects() else {
            reading.not_judged.push(format!("only the pool's provider knows who is in {member}"));
            continue;
        };
        // A team's pool takes only the team's namespaces. The cluster's own takes any token of the cluster.
        let judge = move |caller: Caller<'_>| match federation {
            Federation::Fleet { self_managed: true, .. }
                if Federation::find(gcp, caller.namespace, None).as_ref() != Ok(&federation) =>
            {
                Verdict::Differs("the namespace is not in the team's pool".into())
            }
            _ => grant.verdict(),
        };
        reading.clauses.push(Clause { subjects: vec![subjects], judge: Box::new(judge) });
    }
}
