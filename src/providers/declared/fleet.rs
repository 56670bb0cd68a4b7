//! The roles of a declared service. podvisa knows only Vault's well enough to merge and read them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    Declared,
    identity::DeclaredIdentity,
    vault::{self, Login},
};
use crate::{
    decision::identity::Identity,
    issuer::subject,
    providers::fleet::{self, Clause, Fleet, Member, Merged, Reading, Subjects, group},
    terraform::{Block, Name},
    trust::{NoIssuer, strings},
};

const METHOD: &str = "vault_jwt_auth_backend";

fn target(identity: &DeclaredIdentity) -> String {
    match (identity.vault(), &identity.service.url) {
        // Vault ignores the letter case of a role's name.
        (Some(login), _) => {
            format!("auth/{}/role/{} at {}", login.path, login.role.to_lowercase(), login.place())
        }
        (None, Some(url)) => format!("{} at {url}", identity.who()),
        (None, None) => identity.who(),
    }
}

fn login<'a>(member: &Member<'a>) -> Option<Login<'a>> {
    member.identity::<DeclaredIdentity>()?.vault()
}

impl Fleet for Declared {
    fn targets(&self, identity: &dyn Identity) -> Vec<String> {
        fleet::identity(identity).map(target).into_iter().collect()
    }

    fn merge(&self, members: &[Member<'_>], warnings: &mut Vec<String>) -> Result<Vec<Merged>, NoIssuer> {
        let mut issuers = BTreeMap::<_, BTreeSet<_>>::new();
        for (login, member) in members.iter().filter_map(|member| Some((login(member)?, member))) {
            issuers
                .entry((login.place(), login.path))
                .or_default()
                .insert(member.caller.issuer.ok_or(NoIssuer)?);
        }
        let several_vaults =
            members.iter().filter_map(|member| Some(login(member)?.url)).collect::<BTreeSet<_>>().len() > 1;
        // Merging them would admit one cluster's names from the other cluster.
        for ((place, path), all) in issuers.iter().filter(|(_, all)| all.len() > 1) {
            warnings.push(format!(
                "the roles of auth/{path} at {place} are left out: an auth method trusts one issuer, and {} use this one. \
                 Give each cluster its own authPath in podvisa's config",
                all.len()
            ));
        }
        let mut all = Vec::new();
        for (target, members) in group(members, |member| member.identity().map(target)) {
            let mut merged =
                Merged::of_each(target, &members, "podvisa knows no resources for this service")?;
            if let Some(login) = members.first().and_then(login) {
                let [issuer] = Vec::from_iter(&issuers[&(login.place(), login.path)])[..] else { continue };
                let subjects: BTreeSet<_> = members.iter().map(|member| member.caller.subject()).collect();
                let audiences: BTreeSet<_> =
                    members.iter().map(|member| member.identity.layout().audience).collect();
                merged.rule.fields = json!({"issuer": issuer, "audiences": audiences, "subjects": subjects});
                merged.terraform = Ok(terraform(login, issuer, &audiences, subjects, several_vaults));
            }
            all.push(merged);
        }
        Ok(all)
    }

    fn read<'a>(
        &'a self,
        document: &'a Value,
        _: Option<&'a str>,
    ) -> Result<Option<Vec<Reading<'a>>>, NoIssuer> {
        let Some(role) = vault::role_in(document).filter(|_| self.service.is_vault()) else {
            return Ok(None);
        };
        if !vault::takes_pods(role) {
            return Ok(Some(vec![Reading::default()]));
        }
        let read: fn(&str) -> Subjects = if role["bound_claims_type"] == "glob" {
            Subjects::pattern
        } else {
            |text| Subjects::Exactly(text.into())
        };
        let subjects =
            match (role["bound_subject"].as_str().unwrap_or_default(), strings(&role["bound_claims"]["sub"]))
            {
                ("", pins) if pins.is_empty() => {
                    let [namespaces, names] =
                        vault::NAME_CLAIMS.map(|claim| strings(&role["bound_claims"][claim]));
                    let or_any = |pins: Vec<&'a str>| if pins.is_empty() { vec!["*"] } else { pins };
                    let (namespaces, names) = (or_any(namespaces), or_any(names));
                    let pairs = namespaces
                        .iter()
                        .flat_map(|namespace| names.iter().map(|name| subject(namespace, name)));
                    pairs
                        .map(|text| {
                            if text == subject("*", "*") { Subjects::all() } else { Subjects::pattern(&text) }
                        })
                        .collect()
                }
                ("", pins) => pins.into_iter().map(read).collect(),
                (subject, _) => vec![Subjects::Exactly(subject.into())],
            };
        // A pod can project a token for any audience, so take one that the role wants.
        let audience = strings(&role["bound_audiences"]).first().copied().unwrap_or_default();
        let login = Login { audience, ..Login::default() };
        let clause = Clause { subjects, judge: Box::new(move |caller| login.judge(document, caller)) };
        Ok(Some(vec![Reading { clauses: vec![clause], ..Reading::default() }]))
    }
}

/// Vault writes over a role of the same name without a word. So each role waits for its auth method,
/// which Vault refuses to make twice.
fn terraform(
    login: Login<'_>,
    issuer: &str,
    audiences: &BTreeSet<&str>,
    subjects: BTreeSet<String>,
    several_vaults: bool,
) -> Vec<Block> {
    let alias = several_vaults.then(|| Name::new(login.url.trim_start_matches("https://"), &[login.url]));
    let place = login.place();
    let name = Name::new(login.path, &[&place, login.path]);
    let method = Block::resource(METHOD, &name)
        .comment("If Vault has this auth method already, import it and each of its roles below, and read the plan.")
        .provider("vault", alias.as_ref(), login.url)
        .text("path", login.path)
        .text("oidc_discovery_url", issuer)
        .text("bound_issuer", issuer);
    let role_name = &*login.role.to_lowercase();
    let role = Block::resource(
        "vault_jwt_auth_backend_role",
        &Name::new(role_name, &[&place, login.path, role_name]),
    )
    .provider("vault", alias.as_ref(), login.url)
    .reference("backend", METHOD, &name, "path")
    .text("role_name", role_name)
    .text("role_type", "jwt")
    .text("user_claim", "sub")
    .map_of_one("bound_claims", "sub", &Vec::from_iter(subjects).join(","))
    .list("bound_audiences", audiences)
    .list("token_policies", [role_name])
    .number("token_ttl", vault::TOKEN_SECONDS)
    .number("token_max_ttl", vault::TOKEN_SECONDS);
    let in_namespace = |block: Block| match login.namespace {
        Some(namespace) => block.text("namespace", namespace.trim_end_matches('/')),
        None => block,
    };
    [method, role].map(in_namespace).into()
}
