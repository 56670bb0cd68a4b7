//! Google's principals, and IAM policies that name them.

use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::{Federation, Settings, identity::GcpIdentity, provider};
use crate::trust::{Caller, Rule, Verdict, command, difference, one_or_many, strings};

const IMPERSONATION_ROLE: &str = "roles/iam.workloadIdentityUser";
const QUOTA_ROLE: &str = "roles/serviceusage.serviceUsageConsumer";
/// Without this, gcloud asks for a condition wherever the policy has one already.
const NO_CONDITION: &str = "--condition=None";
const ANY_ROLE: &str = r#""${ROLE:?set it to the role to grant}""#;
const ANY_PROJECT: &str = r#""${PROJECT_ID:?set it to the ID of the project}""#;
const ANY_HOST: &str = r#""${FLEET_PROJECT_ID:?set it to the ID of the project that hosts the fleet}""#;
pub const UNKNOWN_NUMBER: &str = "FLEET_PROJECT_NUMBER";

struct Members {
    pool: String,
    by_name: String,
    by_uid: Option<String>,
    namespace: Option<String>,
    /// The form that impersonation grants use in a pool that Google manages.
    legacy: Option<String>,
}

fn members(gcp: &GcpIdentity, caller: Caller<'_>, number: &str) -> Members {
    let pool = gcp.federation.pool_resource(number);
    // A plain provider maps only what its owner told it to.
    let fleet = match &gcp.federation {
        Federation::Fleet { pool, self_managed, .. } => Some((pool, *self_managed)),
        Federation::Plain(_) => None,
    };
    Members {
        by_name: format!("principal://{pool}/subject/{}", gcp.subject),
        by_uid: fleet
            .and(caller.uid)
            .map(|uid| format!("principal://{pool}/kubernetes.serviceaccount.uid/{uid}")),
        namespace: fleet.map(|_| format!("principalSet://{pool}/namespace/{}", caller.namespace)),
        legacy: fleet
            .filter(|(_, self_managed)| !self_managed)
            .map(|(name, _)| format!("serviceAccount:{name}[{}/{}]", caller.namespace, caller.name)),
        pool,
    }
}

/// The principal under the fleet host's number, where its pool is in another project.
fn other_form(gcp: &GcpIdentity) -> Option<String> {
    let pool = gcp.federation.other_pool_resource(gcp.settings.project_number.as_deref())?;
    Some(format!("principal://{pool}/subject/{}", gcp.subject))
}

pub fn warning(gcp: &GcpIdentity) -> Option<String> {
    Some(format!(
        "the pool is in another project than gcp.projectNumber, and Google's documents differ on which number its principals have. \
         This takes the pool's. If Google refuses that, use {}",
        other_form(gcp)?
    ))
}

pub fn rule(gcp: &GcpIdentity, caller: Caller<'_>, settings: &Settings) -> Rule {
    let members = members(gcp, caller, settings.project_number.as_deref().unwrap_or(UNKNOWN_NUMBER));
    let mut fields = json!({
        "audience": gcp.audience,
        "principal": members.by_name,
        "principalByUid": members.by_uid,
        "namespacePrincipalSet": members.namespace,
    });
    if let Some(email) = &gcp.choices.email {
        let member = members.legacy.as_ref().unwrap_or(&members.by_name);
        fields["impersonation"] =
            json!({"serviceAccount": email, "role": IMPERSONATION_ROLE, "member": member});
    }
    if let Some(warning) = warning(gcp) {
        fields["warning"] = warning.into();
    }
    let mut commands = Vec::new();
    if let Federation::Plain(plain) = &gcp.federation {
        commands.extend(provider::create(plain, &gcp.audience, caller));
        commands.push(provider::add_audience(plain, &gcp.audience));
    }
    commands.extend(grants(gcp, caller));
    Rule { fields, commands }
}

/// The commands that give the principal its roles.
pub fn grants(gcp: &GcpIdentity, caller: Caller<'_>) -> Vec<(String, String)> {
    let settings = &gcp.settings;
    let members = members(gcp, caller, settings.project_number.as_deref().unwrap_or(UNKNOWN_NUMBER));
    let own_project = || settings.project_id.as_deref().map_or(ANY_PROJECT.into(), |id| command([id]));
    // `project` and `role` are words of the shell.
    let on_project = |project: &str, role: &str| {
        grant(gcp, &format!("projects add-iam-policy-binding {project} --role={role}"), &members.by_name)
    };
    let mut commands = vec![match &gcp.choices.email {
        Some(email) => {
            let project = email.project().map_or_else(own_project, |id| command([id]));
            let start = format!(
                "iam service-accounts add-iam-policy-binding {} --project={project} --role={IMPERSONATION_ROLE}",
                command([&**email])
            );
            let member = members.legacy.as_ref().unwrap_or(&members.by_name);
            (format!("Let the ServiceAccount act as {email}"), grant(gcp, &start, member))
        }
        None => ("Set ROLE, and grant it to the principal".into(), on_project(&own_project(), ANY_ROLE)),
    }];
    commands.extend(gcp.quota_project().map(|project| {
        (format!("Let it charge {project} for signing in"), on_project(&command([project]), QUOTA_ROLE))
    }));
    commands
}

/// Completes a command of gcloud with its member. It looks the fleet's number up if the config lacks that.
fn grant(gcp: &GcpIdentity, start: &str, member: &str) -> String {
    let member = format!("--member={member}");
    let (Federation::Fleet { pool, .. }, Some((before, after))) =
        (&gcp.federation, member.split_once(UNKNOWN_NUMBER))
    else {
        return format!("gcloud {start} {} {NO_CONDITION}", command([&*member]));
    };
    // The pool is named after the fleet's host project, which gcp.projectId need not be.
    let host = pool.strip_suffix(".svc.id.goog").map_or(ANY_HOST.into(), |id| command([id]));
    format!(
        "number=$(gcloud projects describe {host} '--format=value(projectNumber)') &&\n  \
         gcloud {start} {}\"$number\"{} {NO_CONDITION}",
        command([before]),
        command([after]),
    )
}

/// Judges the policy of the impersonated account, or of a resource for a direct principal.
pub fn judge(policy: &Value, gcp: &GcpIdentity, caller: Caller<'_>, settings: &Settings) -> Verdict {
    let members = members(gcp, caller, settings.project_number.as_deref().unwrap_or("*"));
    let cluster = match &gcp.federation {
        Federation::Fleet { provider, .. } => {
            Some(format!("principalSet://{}/kubernetes.cluster/{provider}", members.pool))
        }
        Federation::Plain(_) => None,
    };
    let ours = [
        Some(&members.by_name),
        members.by_uid.as_ref(),
        members.namespace.as_ref(),
        members.legacy.as_ref(),
        cluster.as_ref(),
    ];
    let ours: Vec<_> = ours.into_iter().flatten().collect();
    let whole_pool = |member: &str| {
        member
            .strip_suffix("/*")
            .is_some_and(|set| WildMatch::new(&format!("principalSet://{}", members.pool)).matches(set))
    };
    let is_us =
        |member: &&str| ours.iter().any(|ours| WildMatch::new(ours).matches(member)) || whole_pool(member);

    let bindings = one_or_many(&policy["bindings"]);
    let naming: Vec<_> =
        bindings.iter().filter(|binding| strings(&binding["members"]).iter().any(is_us)).collect();
    let lets_act = |binding: &&&Value| {
        gcp.choices.email.is_none()
            || [IMPERSONATION_ROLE, "roles/iam.serviceAccountTokenCreator"]
                .iter()
                .any(|role| binding["role"] == *role)
    };
    let granting: Vec<_> = naming.iter().filter(lets_act).collect();
    let all = || bindings.iter().flat_map(|binding| strings(&binding["members"]));
    let always = || granting.iter().filter(|binding| binding.get("condition").is_none());
    let whole_cluster =
        |member: &str| cluster.as_ref().is_some_and(|ours| WildMatch::new(ours).matches(member));
    let grants_to =
        |is_set: &dyn Fn(&str) -> bool| always().flat_map(|it| strings(&it["members"])).any(is_set);
    if grants_to(&whole_pool) {
        Verdict::TooWide("the policy grants the role to every identity in the pool".into())
    } else if grants_to(&whole_cluster) {
        // A role such as that for writing metrics is often meant for all. Another's identity never is.
        let verdict = if gcp.choices.email.is_some() { Verdict::TooWide } else { Verdict::Loose };
        verdict("the policy grants a role to every ServiceAccount of this cluster".into())
    } else if always().next().is_some() {
        let by_legacy = members.legacy.as_deref().is_some_and(|legacy| all().any(|member| member == legacy));
        match members.pool.contains('*') && !by_legacy {
            true => Verdict::CannotTell(
                "the policy names the pod; without gcp.projectNumber its project number is unchecked".into(),
            ),
            false => Verdict::Admits,
        }
    } else if !granting.is_empty() {
        Verdict::CannotTell("the policy names the pod, under a condition that only Google can judge".into())
    } else if naming
        .iter()
        .any(|binding| binding["role"].as_str().is_some_and(|role| !role.starts_with("roles/")))
    {
        Verdict::CannotTell(
            "the policy gives the pod a custom role, whose permissions it does not show".into(),
        )
    } else if let Some(binding) = naming.first() {
        Verdict::Differs(difference(
            "the role",
            binding["role"].as_str().unwrap_or_default(),
            IMPERSONATION_ROLE,
        ))
    } else if let Some(email) = &gcp.choices.email
        && all().any(|member| member.strip_prefix("serviceAccount:") == Some(email))
        && bindings.iter().all(|binding| binding["role"] != IMPERSONATION_ROLE)
    {
        Verdict::CannotTell(format!("the policy says what {email} may do, and not who may act as it"))
    } else if other_form(gcp).is_some_and(|other| all().any(|member| member == other)) {
        Verdict::CannotTell(
            "the policy names the pod under gcp.projectNumber, and its pool has another number".into(),
        )
    } else if all().any(|member| member.contains("/attribute.") || member.contains("/group/")) {
        Verdict::CannotTell(
            "the policy names mapped attributes or groups, which only the provider can judge".into(),
        )
    } else {
        let federated = all().filter(|member| member.starts_with("principal") || member.contains(".id.goog"));
        let pairs = federated.flat_map(|member| ours.iter().map(move |ours| (member, ours)));
        match pairs.min_by_key(|(member, ours)| strsim::levenshtein(member, ours) * 1000 / ours.len()) {
            Some((member, ours)) => Verdict::Differs(difference("the nearest member", member, ours)),
            None => Verdict::CannotTell(
                "the policy names no workload; the grant may stand higher up, on the project or a folder"
                    .into(),
            ),
        }
    }
}
