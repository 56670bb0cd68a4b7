//! The members of each Google account, and the principals that need none.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    Gcp, audit,
    identity::GcpIdentity,
    request,
    trust::{self, UNKNOWN_NUMBER},
};
use crate::{
    decision::{
        identity::Identity,
        sources::{Origin, Sources},
    },
    providers::fleet::{self, Fleet, Limit, Member, Merged, Reading, group},
    terraform::{Block, Name},
    trust::NoIssuer,
};

const ROLE: &str = "roles/iam.workloadIdentityUser";
const NO_NUMBER: &str = "podvisa's config lacks gcp.projectNumber";
const MEMBERS: Limit = Limit { most: 1500, unit: "members", advice: "Split the Google account" };

fn principal(gcp: &GcpIdentity) -> String {
    let pool = gcp.federation.pool_resource(gcp.settings.project_number.as_deref().unwrap_or(UNKNOWN_NUMBER));
    format!("principal://{pool}/subject/{}", gcp.subject)
}

impl Fleet for Gcp {
    fn targets(&self, identity: &dyn Identity) -> Vec<String> {
        let Some(gcp) = fleet::identity::<GcpIdentity>(identity) else { return Vec::new() };
        gcp.choices.email.iter().map(ToString::to_string).chain([principal(gcp)]).collect()
    }

    fn origin(&self, sources: &Sources<'_>) -> Option<Origin> {
        Some(request::request(self, sources).ok()??.origin)
    }

    fn merge(&self, members: &[Member<'_>], warnings: &mut Vec<String>) -> Result<Vec<Merged>, NoIssuer> {
        warnings.extend(members.iter().filter_map(|member| trust::warning(member.identity()?)));
        let groups = group(members, |member| {
            let gcp = member.identity::<GcpIdentity>()?;
            Some(gcp.choices.email.as_deref().ok_or_else(|| principal(gcp)))
        });
        let merge = |(target, members): (Result<&str, String>, Vec<_>)| match target {
            Ok(email) => account(email, &members, warnings),
            Err(principal) => direct(principal, &members),
        };
        groups.into_iter().map(merge).collect()
    }

    fn read<'a>(
        &'a self,
        document: &'a Value,
        _: Option<&'a str>,
    ) -> Result<Option<Vec<Reading<'a>>>, NoIssuer> {
        Ok(audit::read(self, document))
    }
}

fn account(email: &str, members: &[Member<'_>], warnings: &mut Vec<String>) -> Result<Merged, NoIssuer> {
    // In a fleet, the same name in several clusters is one member.
    let mut names = BTreeSet::new();
    for member in members {
        let name = member.rule()?.fields["impersonation"]["member"].as_str().map(String::from);
        names.extend(name.map(|name| (name, member.caller.namespace, member.caller.name)));
    }
    warnings.extend(MEMBERS.check(&format!("the policy of {email}"), names.len()));
    let grant = |(member, namespace, name): &(String, &str, &str)| {
        Block::resource(
            "google_service_account_iam_member",
            &Name::new(&format!("{namespace} {name}"), &[email, member]),
        )
        .text("service_account_id", &format!("projects/-/serviceAccounts/{email}"))
        .text("role", ROLE)
        .text("member", member)
    };
    let mut merged = Merged::of_each(email.into(), members, NO_NUMBER)?;
    merged.rule.fields =
        json!({"role": ROLE, "members": Vec::from_iter(names.iter().map(|(member, ..)| member))});
    if !names.iter().any(|(member, ..)| member.contains(UNKNOWN_NUMBER)) {
        merged.terraform = Ok(names.iter().map(grant).collect());
    }
    Ok(merged)
}

/// Only the user knows what it should be granted, so Terraform gets its name.
fn direct(principal: String, members: &[Member<'_>]) -> Result<Merged, NoIssuer> {
    let mut merged = Merged::of_each(principal.clone(), members, NO_NUMBER)?;
    merged.rule.fields = json!({"principal": principal});
    if let Some(Member { caller, .. }) = members.first().filter(|_| !principal.contains(UNKNOWN_NUMBER)) {
        let name = Name::new(&format!("{} {}", caller.namespace, caller.name), &[&principal]);
        let comment = format!(
            "{}/{} acts as itself. Use this as the member of your own grants.",
            caller.namespace, caller.name
        );
        merged.terraform = Ok(vec![Block::local(&name, &principal).comment(&comment)]);
    }
    Ok(merged)
}
