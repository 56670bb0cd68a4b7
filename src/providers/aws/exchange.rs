//! An AWS identity as its token service sees it. Stores and second roles each have a file of their own.

use futures::future::{BoxFuture, FutureExt};
use serde_json::Value;

use super::{
    arn::RoleArn,
    concerns,
    endpoint::Kind,
    hops,
    identity::{AwsIdentity, ROLE},
    keys, minio,
    policy::Policy,
    profiles::{Profiles, Route},
    register::{InOtherAccount, Issuer},
    seaweedfs,
    sts::{self, ANY_REGION, Sts},
    trust,
};
use crate::{
    decision::{container::UserContainer, finding::Concern},
    exchange::Refusal,
    providers::principal::{
        Attempt, Departure, Failure, KeySource, Meaning, Principal, SignedIn, UNPUBLISHED_KEYS, host_of,
    },
    trust::{
        Caller, NoIssuer, Rule, Verdict, command, script,
        shell::{IN_AUDIENCES, UnsafeWord, check_word},
    },
};

pub const STS_FLAG: &str = "aws-sts-url";

impl AwsIdentity {
    /// The kind of its store and its role there.
    pub fn store(&self) -> Option<(Kind, &RoleArn)> {
        Some((self.endpoint.as_ref()?.kind, self.role()?))
    }

    /// The address of its STS, and the region to sign for.
    pub fn sts_address(&self) -> Option<(String, String)> {
        let amazons = sts::amazons_address(self.role()?, self.region.as_deref());
        let Some(endpoint) = &self.endpoint else { return amazons };
        let region = self.region.as_deref().map(Into::into).or(amazons.map(|(_, region)| region));
        Some((endpoint.sts_url().into(), region.unwrap_or_else(|| ANY_REGION.into())))
    }

    /// The address of Ceph or the like, which has an IAM of its own.
    pub fn own_iam(&self) -> Option<&str> {
        let (endpoint, role) = self.endpoint.as_ref().zip(self.role())?;
        endpoint.url.as_deref().filter(|url| !role.is_aws() || *url == endpoint.sts_url())
    }

    /// `None` for an IAM that is not Amazon's, where a call to ask for the account would go to Amazon.
    pub fn in_other_account(&self) -> Option<InOtherAccount> {
        let spans_accounts =
            self.hops().any(|hop| Some(hop.role.account()) != self.role().map(RoleArn::account));
        match (self.own_iam(), spans_accounts) {
            (Some(_), _) => None,
            (None, true) => Some(InOtherAccount::Skip),
            (None, false) => Some(InOtherAccount::Fail),
        }
    }

    /// Sends `aws iam` commands to Ceph or the like, since Amazon may have a role of the same name.
    fn aimed(&self, commands: Vec<(String, String)>) -> Vec<(String, String)> {
        let Some(url) = self.own_iam() else { return commands };
        let export = command(["export", &format!("AWS_ENDPOINT_URL_IAM={url}")]);
        commands.into_iter().map(|(what, text)| (what, format!("({export}\n{text}\n)"))).collect()
    }

    fn sts(&self, attempt: Attempt<'_>) -> Result<Sts, Failure> {
        let (own, region) = self.sts_address().unzip();
        let url = attempt.endpoints.get(STS_FLAG).cloned().or(own);
        Ok(Sts {
            client: attempt
                .client_trusting(self.endpoint.as_ref().and_then(|endpoint| endpoint.ca_bundle.as_ref()))?,
            url: url.ok_or(Failure::not_tried(
                "the role is not in AWS, and no entry of aws.endpoints matches it",
            ))?,
            region: region.unwrap_or_else(|| ANY_REGION.into()),
            // A second role's policy may pin the session's name.
            session_name: self.chain.as_ref().map_or("podvisa-doctor", |chain| &chain.session_name).into(),
            seconds: 900,
        })
    }
}

impl Principal for AwsIdentity {
    fn check_words(&self) -> Result<(), UnsafeWord> {
        // An external ID is checked when it is read, and stands only in JSON.
        let further = self.hops().map(|hop| &hop.role);
        for role in self.role().into_iter().chain(further) {
            check_word("the role", role, "-_./:@+=,")?;
        }
        // A store goes by the last part of a path, so team-a/admin would reach the role admin.
        if let Some((Kind::Minio | Kind::Seaweedfs, role)) = self.store() {
            check_word("the role's name", role.path_and_name(), "-_.@+=,")?;
        }
        check_word("the audience", &self.audience, IN_AUDIENCES)
    }

    fn rule(&self, caller: Caller<'_>) -> Result<Rule, NoIssuer> {
        match self.store() {
            Some((Kind::Minio, role)) => minio::rule(self, role, caller),
            Some((Kind::Seaweedfs, role)) => seaweedfs::rule(self, role, caller),
            _ => {
                let Rule { fields, commands } = hops::add_to(trust::rule(self, caller)?, self);
                Ok(Rule { fields, commands: self.aimed(commands) })
            }
        }
    }

    fn own_variables(&self) -> &'static [&'static str] {
        &["ROLE_ARN", "CLUSTER", "BUCKET", "ACCESS", "PREFIX"]
    }

    fn judge(&self, rule: &Value, caller: Caller<'_>) -> Result<Verdict, NoIssuer> {
        match self.store() {
            Some((Kind::Minio, _)) => Ok(minio::judge(rule, &caller.subject(), caller.issuer()?)),
            Some((Kind::Seaweedfs, _)) => {
                Ok(Verdict::CannotTell("podvisa does not read SeaweedFS's rules; pass --exchange".into()))
            }
            _ => match (hops::judge(rule, self), Policy::find(rule)) {
                (Some(verdict), _) => Ok(verdict),
                (None, Some(policy)) => trust::judge(&policy, self, caller),
                (None, None) => Ok(Verdict::CannotTell("the document holds no trust policy".into())),
            },
        }
    }

    fn mend(&self, rule: &Value, caller: Caller<'_>) -> Result<Vec<(String, String)>, NoIssuer> {
        match (self.store(), hops::mend(rule, self), Policy::find(rule)) {
            (None | Some((Kind::Aws, _)), Some(commands), _) => Ok(self.aimed(commands)),
            (None | Some((Kind::Aws, _)), None, Some(policy)) => {
                Ok(self.aimed(trust::mend(&policy, self, caller)?))
            }
            _ => Ok(self.rule(caller)?.commands),
        }
    }

    fn is_anothers(&self, rule: &Value) -> bool {
        hops::judge(rule, self).is_none()
            && Policy::find(rule).is_some_and(|policy| trust::other_role(&policy, self).is_some())
    }

    fn unusable_issuer(&self, issuer: &str) -> Option<String> {
        trust::unusable_issuer(issuer).filter(|_| self.key_source() == KeySource::Issuer)
    }

    fn hosts(&self) -> Vec<String> {
        self.sts_address().and_then(|(url, _)| host_of(&url)).into_iter().collect()
    }

    fn advice(&self, container: &UserContainer<'_>) -> Vec<Concern> {
        concerns::region(self, container).into_iter().collect()
    }

    fn departure(&self, container: &UserContainer<'_>) -> Departure {
        let mut departure = Departure::default();
        if let Some(role) = self.role() {
            departure.note(container, ROLE, Some(role), &self.keys.role.name);
            departure.address = concerns::own_sts(self, container).map(|variable| (variable, STS_FLAG));
        }
        if let Some(Route { first, hops }) = Profiles::read(self, container).route() {
            let (role, external_id) = match hops[..] {
                [] => (Some("false"), None),
                [(role, external_id)] => (Some(role), external_id),
                // No annotation asks for more than one hop.
                _ => (None, None),
            };
            let own = [(&keys::ASSUME_ROLE, role)]
                .into_iter()
                .chain(first.map(|role| (&self.keys.role, Some(role))));
            let own = own.chain(external_id.map(|id| (&keys::EXTERNAL_ID, Some(id))));
            departure
                .annotations
                .splice(..0, own.map(|(key, value)| (key.name.to_string(), value.map(Into::into))));
        }
        departure
    }

    fn audience_key(&self) -> Option<&str> {
        self.role().map(|_| &*self.keys.audience.name)
    }

    fn key_source(&self) -> KeySource {
        match self.role() {
            Some(role) if self.is_elsewhere(role) => KeySource::NearIssuer,
            Some(_) => KeySource::Issuer,
            None => KeySource::Platform,
        }
    }

    fn sign_in<'a>(&'a self, attempt: Attempt<'a>) -> BoxFuture<'a, Result<SignedIn, Failure>> {
        async move {
            let role = self
                .role()
                .ok_or(Failure::not_tried("EKS Pod Identity is traded by the agent on the pod's node"))?;
            let sts = self.sts(attempt)?;
            let first = sts.web_identity(role, attempt.token).await?;
            match self.store() {
                Some((Kind::Minio, _)) => return Ok(minio::look_at(&sts, self, first).await?),
                Some((Kind::Seaweedfs, _)) => {
                    return Ok(SignedIn::new(first.arn, seaweedfs::permissions(role)));
                }
                _ => {}
            }
            let (mut who, mut role) = (first.arn.clone(), role);
            if let Some(chain) = &self.chain {
                if let Some(hop) = &chain.default {
                    who = format!("{}, by way of {who}", sts.assume(&first.credentials, hop).await?.arn);
                    role = &hop.role;
                }
                for (name, hop) in &chain.profiles {
                    who += &format!(
                        "\nand in the profile {name} as {}",
                        sts.assume(&first.credentials, hop).await?.arn
                    );
                }
            }
            Ok(SignedIn::new(
                who,
                command([
                    "aws",
                    "iam",
                    "list-attached-role-policies",
                    &format!("--role-name={}", role.name()),
                ]),
            ))
        }
        .boxed()
    }

    fn explain(&self, refusal: &Refusal, caller: Caller<'_>) -> Option<Meaning> {
        match self.store() {
            Some((Kind::Minio, role)) => minio::explain(self, role, refusal, caller),
            Some((Kind::Seaweedfs, _)) => seaweedfs::explain(self, refusal, caller),
            _ if refusal.service == sts::SECOND_HOP => hops::explain(self, refusal),
            _ => {
                let (cause, role, issuer) = (Cause::of(refusal)?, self.role()?, caller.issuer?);
                let command = match cause {
                    Cause::NoProvider => Some(script(&self.aimed(vec![trust::register(self, role, issuer)]))),
                    Cause::Unvalidated => {
                        Some("aws iam list-open-id-connect-providers  # look for the cluster's issuer".into())
                    }
                    Cause::Audience => {
                        let add = Issuer::beside(role, issuer).add_audience(&self.audience);
                        Some(script(&self.aimed(vec![("Add the audience to the provider".into(), add)])))
                    }
                    Cause::Keys => Meaning::of_service(UNPUBLISHED_KEYS, caller).command,
                    Cause::Policy => Some(script(&self.aimed(trust::admit(self, caller).ok()?))),
                };
                Some(Meaning { command, ..explain(refusal)? })
            }
        }
    }
}

enum Cause {
    NoProvider,
    Unvalidated,
    Audience,
    Keys,
    Policy,
}

impl Cause {
    /// STS gives one code for several causes, and tells them apart only in its text.
    fn of(Refusal { code, description, .. }: &Refusal) -> Option<Self> {
        let says = |words| description.contains(words);
        Some(match &**code {
            "InvalidIdentityToken" if says("No OpenIDConnect provider") => Self::NoProvider,
            "InvalidIdentityToken" if says("Incorrect token audience") => Self::Audience,
            "InvalidIdentityToken" if says("retrieve verification key") => Self::Keys,
            "InvalidIdentityToken" if says("could not be validated") => Self::Unvalidated,
            "IDPCommunicationError" => Self::Keys,
            "AccessDenied" if says("sts:AssumeRoleWithWebIdentity") => Self::Policy,
            _ => return None,
        })
    }
}

pub fn explain(refusal: &Refusal) -> Option<Meaning> {
    Some(Meaning::of_rule(match Cause::of(refusal)? {
        Cause::NoProvider => "the cluster's issuer is not registered in this AWS account",
        Cause::Unvalidated => {
            "the cluster's issuer is not registered in this AWS account, or does not publish the key that signed the token"
        }
        Cause::Audience => "the IAM provider does not list the token's audience",
        Cause::Keys => "AWS cannot get the key that signed the token from the issuer",
        Cause::Policy => {
            "the role does not exist, or its trust policy names another issuer, subject or audience"
        }
    }))
}
