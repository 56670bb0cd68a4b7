//! The far side of a declared service. podvisa knows the rules and the protocol only of Vault and of Kubernetes.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::{BoxFuture, FutureExt};
use serde_json::{Value, json};

use super::{Declared, declaration::VALUE, identity::DeclaredIdentity};
use crate::{
    decision::identity::Identity,
    providers::{
        checks::{Checks, KeySource, TokenService},
        kubernetes::{self, Remote, authentication::Authenticators},
        vault::{Role, policy::Bounds},
    },
    signin::{
        Attempt, SignIn, SignedIn,
        exchange::{Cause, Error, Refusal},
    },
    trust::{
        Caller, NoIssuer, RuleFormat, Target, Trust, Verdict,
        revoke::{Request, Revocation},
        rule::{Member, Rule, Warnings, group},
        shell::{UnsafeWord, check_word},
        verdict::Readings,
    },
};

impl DeclaredIdentity {
    pub(super) fn vault(&self) -> Option<Role> {
        let service = Some(&self.service).filter(|service| service.is_vault())?;
        Some(Role {
            url: service.url.as_ref()?.to_string(),
            namespace: self.vault_namespace.clone(),
            path: service.auth_path.as_ref()?.to_string(),
            name: self.value(VALUE).into(),
        })
    }

    fn cluster(&self) -> Option<Remote<'_>> {
        let service = Some(&self.service).filter(|service| service.is_cluster())?;
        Some(Remote {
            provider: &service.name,
            url: service.url.as_deref()?,
            audience: &service.audience,
            namespace: self.value(VALUE),
        })
    }

    fn target(&self) -> String {
        if let Some(remote) = self.cluster() {
            return remote.target();
        }
        match (self.vault(), &self.service.url) {
            (Some(role), _) => role.target(),
            (None, Some(url)) => format!("{} at {url}", self.who()),
            (None, None) => self.who(),
        }
    }
}

impl Trust for DeclaredIdentity {
    /// The config can widen a role's pattern. A slash would then reach another path, and a comma another policy.
    fn check_words(&self) -> Result<(), UnsafeWord> {
        if let Some(remote) = self.cluster() {
            return check_word("the namespace", remote.namespace, "-");
        }
        let Some(role) = self.vault() else { return Ok(()) };
        role.namespace.as_ref().map_or(Ok(()), |namespace| check_word("the namespace", namespace, "-_./"))?;
        check_word("the role", &role.name, "-_.")
    }

    fn targets(&self) -> Vec<Target> {
        vec![self.target().into()]
    }

    fn fields(&self, caller: Caller<'_>) -> Result<Value, NoIssuer> {
        if let Some(remote) = self.cluster() {
            return remote.fields(caller);
        }
        let mut fields = json!({
            "identity": self.who(),
            "issuer": caller.issuer()?,
            "subject": caller.subject(),
            "audience": self.service.audience,
        });
        if let Some(advice) = self.service.advice() {
            fields["note"] = advice.into();
        }
        Ok(fields)
    }

    fn judge(&self, document: &Value, caller: Caller<'_>) -> Result<Verdict, NoIssuer> {
        if let Some(authenticators) = Authenticators::find(document) {
            return Ok(authenticators.judge(caller, caller.issuer()?, &self.service.audience));
        }
        let unknown = || Verdict::NotJudged("podvisa does not know this service's rules".into());
        Ok(Bounds::find(document).map_or_else(unknown, |bounds| bounds.judge(caller, &self.service.audience)))
    }
}

impl RuleFormat for Declared {
    fn merge(&self, members: &[Member<'_>], warnings: &mut Warnings) -> Result<Vec<Rule>, NoIssuer> {
        let groups = group(members, |_, identity: &DeclaredIdentity| identity.target());
        let (mut issuers, mut vaults) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeSet::new());
        for (member, role) in groups.values().flatten().filter_map(|(member, it)| Some((member, it.vault()?)))
        {
            issuers.entry((role.place(), role.path)).or_default().insert(member.caller.issuer()?);
            vaults.insert(role.url);
        }
        let mut rules = Vec::new();
        for (target, members) in &groups {
            let rule = Rule::of_each(target.clone(), members, |member, identity| {
                if let Some(remote) = identity.cluster() {
                    return remote.steps(member);
                }
                identity
                    .vault()
                    .map_or(Ok(Vec::new()), |role| role.steps(&identity.service.audience, member.caller))
            })?;
            let Some(role) = members[0].1.vault() else {
                rules.push(rule);
                continue;
            };
            let (place, path) = (role.place(), &role.path);
            let issuers = Vec::from_iter(&issuers[&(place.clone(), path.clone())]);
            // Merging them would admit one cluster's names from the other cluster.
            let [issuer] = issuers[..] else {
                warnings.insert(format!(
                    "the roles of auth/{path} at {place} are left out: an auth method trusts one issuer, and {} use this one. \
                     Give each cluster its own authPath in podvisa's config",
                    issuers.len()
                ));
                continue;
            };
            let subjects = members.iter().map(|(member, _)| member.caller.subject()).collect();
            let audiences = members.iter().map(|(_, identity)| &*identity.service.audience).collect();
            let terraform = Ok(role.terraform(issuer, &audiences, &subjects, vaults.len() > 1));
            rules.push(Rule {
                fields: json!({"issuer": issuer, "audiences": audiences, "subjects": subjects}),
                terraform,
                ..rule
            });
        }
        Ok(rules)
    }

    fn recognizes(&self, document: &Value) -> bool {
        if let Some(authenticators) = Authenticators::find(document) {
            // The file does not name its cluster, so with several in the config the audience tells.
            let is_anothers = self.cluster_audiences.iter().any(|other| authenticators.take_audience(other));
            return self.service.is_cluster()
                && (authenticators.take_audience(&self.service.audience) || !is_anothers);
        }
        self.service.is_vault() && Bounds::find(document).is_some()
    }

    fn read<'a>(&'a self, document: &'a Value, issuer: Option<&'a str>) -> Result<Readings<'a>, NoIssuer> {
        if let Some(authenticators) = Authenticators::find(document) {
            return Ok(vec![authenticators.read(issuer.ok_or(NoIssuer)?)]);
        }
        Ok(Bounds::find(document).map(|bounds| bounds.read(issuer)).into_iter().collect())
    }

    fn revoke(&self, request: &Request<'_>) -> Vec<Revocation> {
        let revoked = request.revoked;
        // The config alone says where the service is, so a ServiceAccount that is gone needs no annotation.
        let account = (revoked.namespace, revoked.name.unwrap_or_default());
        let of_rule = request.naming().next().map(|_| DeclaredIdentity::new(&self.service, "", &[], account));
        let mut all = BTreeMap::new();
        for identity in request.identities::<DeclaredIdentity>().chain(&of_rule) {
            let revocation = match (identity.vault(), identity.cluster()) {
                (Some(role), _) => role.revoke(revoked),
                (None, Some(remote)) => remote.revoke(revoked),
                (None, None) => request.by_hand(identity.target()),
            };
            all.insert(revocation.target.clone(), revocation);
        }
        all.into_values().collect()
    }
}

impl SignIn for DeclaredIdentity {
    fn sign_in<'a>(&'a self, attempt: Attempt<'a>) -> BoxFuture<'a, Result<SignedIn, Error>> {
        async move {
            let context =
                || attempt.context(self.service.ca_bundle.as_ref().map(|bundle| bundle.certificates()));
            if let Some(remote) = self.cluster() {
                return kubernetes::signin::who(remote.url, &context()?).await;
            }
            let role = self.vault().ok_or(Error::setup("podvisa does not know this service's protocol"))?;
            role.who(&context()?).await
        }
        .boxed()
    }

    fn remedy(&self, cause: Cause, _: &Refusal, caller: Caller<'_>) -> Option<String> {
        self.vault()?.remedy(cause, caller)
    }

    fn permissions(&self) -> String {
        let of_cluster = self.cluster().map(|remote| remote.permissions());
        of_cluster.or_else(|| Some(self.vault()?.permissions())).unwrap_or_default()
    }
}

impl Checks for DeclaredIdentity {
    fn token_service(&self) -> TokenService<'_> {
        if self.service.is_cluster() {
            return TokenService {
                key_source: KeySource::NearIssuer,
                issuer_problem: Some(kubernetes::trust::unusable_issuer),
                ..TokenService::default()
            };
        }
        let key_source =
            if self.service.is_vault() { KeySource::NearIssuer } else { KeySource::IssuerOrUpload };
        TokenService { key_source, ..TokenService::default() }
    }
}
