//! Google's principals, and the grants that name them.

mod policy;
pub mod provider;
mod revoke;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Federation, Gcp, inject::identity::GcpIdentity};
use crate::trust::{
    Caller, NoIssuer, RuleFormat, Step, Target, Trust, Verdict, command,
    revoke::{Request, Revocation},
    rule::{Group, Limit, Member, Rule, Warnings, group},
    shell::{IN_AUDIENCES, UnsafeWord, check_word, required},
    terraform::{Block, Name},
    verdict::Readings,
};

const IMPERSONATION_ROLE: &str = "roles/iam.workloadIdentityUser";
const QUOTA_ROLE: &str = "roles/serviceusage.serviceUsageConsumer";
/// Without this, gcloud asks for a condition wherever the policy has one already.
pub const NO_CONDITION: &str = "--condition=None";
/// Stands for the number in what is shown. Commands look it up.
const UNKNOWN_NUMBER: &str = "FLEET_PROJECT_NUMBER";
const NO_NUMBER: &str = "podvisa's config lacks gcp.projectNumber";
const MEMBERS: Limit = Limit { most: 1500, unit: "members", advice: "Split the Google account" };

/// A project as a word of the shell. The administrator names one that podvisa does not know.
pub fn project(id: Option<&str>) -> String {
    id.map_or_else(|| required("PROJECT_ID", "the ID of the project"), |id| command([id]))
}

/// What a policy can call one ServiceAccount.
struct Names {
    by_name: String,
    by_uid: Option<String>,
    namespace: Option<String>,
    /// The form that impersonation grants use in a pool that Google manages.
    legacy: Option<String>,
}

impl Names {
    fn of(gcp: &GcpIdentity, caller: Caller<'_>, number: &str) -> Self {
        let (pool, by_name) = (gcp.federation.pool_resource(number), gcp.principal(number));
        // A plain provider maps only what its owner told it to.
        let Federation::Fleet { pool: name, self_managed, .. } = &gcp.federation else {
            return Self { by_name, by_uid: None, namespace: None, legacy: None };
        };
        Self {
            by_name,
            by_uid: caller.uid.map(|uid| format!("principal://{pool}/kubernetes.serviceaccount.uid/{uid}")),
            namespace: Some(format!("principalSet://{pool}/namespace/{}", caller.namespace)),
            legacy: (!self_managed)
                .then(|| format!("serviceAccount:{name}[{}/{}]", caller.namespace, caller.name)),
        }
    }

    fn all(self) -> Vec<String> {
        [Some(self.by_name), self.by_uid, self.namespace, self.legacy].into_iter().flatten().collect()
    }

    fn for_impersonation(self) -> String {
        self.legacy.unwrap_or(self.by_name)
    }
}

impl GcpIdentity {
    fn number(&self) -> &str {
        self.settings.project_number.as_deref().unwrap_or(UNKNOWN_NUMBER)
    }

    fn principal(&self, number: &str) -> String {
        format!("principal://{}/subject/{}", self.federation.pool_resource(number), self.subject)
    }

    /// The fleet's pool, if its principals hold a number that the config lacks.
    fn pool_without_number(&self) -> Option<&str> {
        let Federation::Fleet { pool, .. } = &self.federation else { return None };
        (self.settings.project_number.is_none() && self.federation.team_pool().is_none()).then_some(pool)
    }

    fn warning(&self) -> Option<String> {
        let pool = self.federation.other_pool_resource(self.settings.project_number.as_deref())?;
        Some(format!(
            "the pool is in another project than gcp.projectNumber, and Google's documents differ on which number its principals have. \
             This takes the pool's. If Google refuses that, use principal://{pool}/subject/{}",
            self.subject
        ))
    }

    /// The commands that give the principal its roles.
    pub fn grants(&self, member: &Member<'_>) -> Vec<Step> {
        let own_project = self.settings.project_id.as_deref();
        // `project` and `role` are words of the shell.
        let on_project = |project: String, role: &str| {
            self.grant(&format!("projects add-iam-policy-binding {project} --role={role}"), None)
        };
        let mut steps = vec![if let Some(email) = &self.choices.email {
            let start = format!(
                "iam service-accounts add-iam-policy-binding {} --project={} --role={IMPERSONATION_ROLE}",
                command([&**email]),
                project(email.project().or(own_project)),
            );
            let legacy = Names::of(self, member.caller, self.number()).legacy;
            Step::new(format!("Let the ServiceAccount act as {email}"), self.grant(&start, legacy))
        } else {
            let role = member.variable("ROLE");
            let grant = on_project(project(own_project), &required(&role, "the role to grant"));
            Step::new(format!("Set {role}, and grant it to the principal"), grant)
        }];
        steps.extend(self.quota_project().map(|id| {
            Step::new(format!("Let it charge {id} for signing in"), on_project(command([id]), QUOTA_ROLE))
        }));
        steps
    }

    /// Completes a command of gcloud with a member, by default the principal.
    fn grant(&self, start: &str, member: Option<String>) -> String {
        let (None, Some(pool)) = (&member, self.pool_without_number()) else {
            let member = member.unwrap_or_else(|| self.principal(self.number()));
            return format!("gcloud {start} {} {NO_CONDITION}", command([&*format!("--member={member}")]));
        };
        // The pool is named after the fleet's host project, which gcp.projectId need not be.
        let unknown = || required("FLEET_PROJECT_ID", "the ID of the project that hosts the fleet");
        let host = pool.strip_suffix(".svc.id.goog").map_or_else(unknown, |id| command([id]));
        format!(
            "number=$(gcloud projects describe {host} '--format=value(projectNumber)') &&\n  \
             gcloud {start} --member=principal://iam.googleapis.com/projects/\"$number\"{} {NO_CONDITION}",
            command([&*format!("/locations/global/workloadIdentityPools/{pool}/subject/{}", self.subject)]),
        )
    }
}

impl Trust for GcpIdentity {
    fn check_words(&self) -> Result<(), UnsafeWord> {
        self.choices.email.iter().try_for_each(|email| check_word("the Google account", email, "-_.@+"))?;
        self.quota_project().map_or(Ok(()), |project| check_word("the quota project", project, "-.:"))?;
        check_word("the audience", &self.audience, IN_AUDIENCES)
    }

    fn targets(&self) -> Vec<Target> {
        self.choices
            .email
            .iter()
            .map(ToString::to_string)
            .chain([self.principal(self.number())])
            .map(Into::into)
            .collect()
    }

    fn fields(&self, caller: Caller<'_>) -> Result<Value, NoIssuer> {
        let names = Names::of(self, caller, self.number());
        let mut fields = json!({
            "audience": self.audience,
            "principal": names.by_name,
            "principalByUid": names.by_uid,
            "namespacePrincipalSet": names.namespace,
        });
        if let Some(email) = &self.choices.email {
            fields["impersonation"] = json!({"serviceAccount": email, "role": IMPERSONATION_ROLE, "member": names.for_impersonation()});
        }
        Ok(fields)
    }

    fn judge(&self, document: &Value, caller: Caller<'_>) -> Result<Verdict, NoIssuer> {
        Ok(policy::judge(document, self, caller))
    }

    fn fix(&self, _: &Value, member: &Member<'_>) -> Option<Vec<Step>> {
        Some(self.grants(member))
    }
}

impl RuleFormat for Gcp {
    fn merge(&self, members: &[Member<'_>], warnings: &mut Warnings) -> Result<Vec<Rule>, NoIssuer> {
        let groups = group(members, |_, gcp: &GcpIdentity| {
            gcp.choices.email.as_deref().ok_or_else(|| gcp.principal(gcp.number()))
        });
        let merge = |(target, members): (Result<&str, String>, Group<'_, GcpIdentity>)| {
            let rule = Rule::of_each(
                target.clone().map_or_else(|principal| principal, Into::into),
                &members,
                |member, gcp| {
                    warnings.extend(gcp.warning());
                    let mut steps = Vec::new();
                    if let Federation::Plain(plain) = &gcp.federation {
                        steps.extend(provider::create(plain, &gcp.audience, member.caller));
                        steps.push(provider::add_audience(plain, &gcp.audience));
                    }
                    Ok([steps, gcp.grants(member)].concat())
                },
            )?;
            Ok(if target.is_ok() {
                for_account(rule, &members, warnings)
            } else {
                for_principal(rule, &members)
            })
        };
        groups.into_iter().map(merge).collect()
    }

    fn recognizes(&self, document: &Value) -> bool {
        document.get("bindings").or(document.get("etag")).is_some()
    }

    fn read<'a>(&'a self, document: &'a Value, issuer: Option<&'a str>) -> Result<Readings<'a>, NoIssuer> {
        Ok(policy::read(self, document, issuer))
    }

    fn revoke(&self, request: &Request<'_>) -> Vec<Revocation> {
        revoke::all(self, request)
    }
}

fn for_account(rule: Rule, members: &Group<'_, GcpIdentity>, warnings: &mut Warnings) -> Rule {
    // In a fleet, the same name in several clusters is one member.
    let (email, mut grants, mut lacks_number) = (&rule.target, BTreeSet::new(), false);
    for (Member { caller, .. }, gcp) in members {
        let names = Names::of(gcp, *caller, gcp.number());
        lacks_number |= names.legacy.is_none() && gcp.pool_without_number().is_some();
        grants.insert((names.for_impersonation(), format!("{} {}", caller.namespace, caller.name)));
    }
    warnings.extend(MEMBERS.check(&format!("the policy of {email}"), grants.len()));
    let block = |(member, hint): &(String, String)| {
        Block::resource("google_service_account_iam_member", &Name::new(hint, &[email, member]))
            .text("service_account_id", &format!("projects/-/serviceAccounts/{email}"))
            .text("role", IMPERSONATION_ROLE)
            .text("member", member)
    };
    Rule {
        fields: json!({"role": IMPERSONATION_ROLE, "members": Vec::from_iter(grants.iter().map(|(member, _)| member))}),
        terraform: if lacks_number { Err(NO_NUMBER) } else { Ok(grants.iter().map(block).collect()) },
        ..rule
    }
}

/// Only the user knows what it should be granted, so Terraform gets its name.
fn for_principal(rule: Rule, members: &Group<'_, GcpIdentity>) -> Rule {
    let ((Member { caller: Caller { namespace, name, .. }, .. }, gcp), principal) =
        (&members[0], &rule.target);
    let local = Block::local(&Name::new(&format!("{namespace} {name}"), &[principal]), principal)
        .comment(&format!("{namespace}/{name} acts as itself. Use this as the member of your own grants."));
    let terraform = if gcp.pool_without_number().is_some() { Err(NO_NUMBER) } else { Ok(vec![local]) };
    Rule { fields: json!({"principal": principal}), terraform, ..rule }
}
