//! Signs an identity in to AWS or a store, and explains the refusals.

pub mod metadata;
pub mod profiles;
pub mod signature;
pub mod sts;
pub mod whoami;

use futures::future::{BoxFuture, FutureExt};
use sts::{ANY_REGION, Start, Sts};

use super::{
    inject::{chain::Hop, identity::AwsIdentity},
    stores::{self, minio},
    trust::register::Issuer,
};
use crate::{
    providers::ca_bundle::CaBundle,
    signin::{
        Attempt, Context, Login, SignIn, SignedIn,
        exchange::{Cause, Error, Explanation, Known, Refusal},
    },
    trust::{Caller, Verdict, annotate, command, script},
};

pub const STS_FLAG: &str = "aws-sts-url";

impl Sts {
    /// Signs in, and drops what it gets. `store` is the address of S3, where that is not Amazon's.
    pub async fn who(&self, context: &Context, store: Option<&str>) -> Result<SignedIn, Error> {
        let session = self.credential(context, &()).await?.secret;
        // MinIO lets anyone sign in, so only its policy shows whether the pod has access.
        let verdict = match store {
            Some(url) if session.who.starts_with("arn:minio:") => {
                minio::ask(self, &context.client, url, &session).await?
            }
            _ => Verdict::Admits,
        };
        Ok(SignedIn { who: session.who, verdict })
    }
}

impl AwsIdentity {
    /// The address of its STS, and the region to sign for.
    pub fn sts_address(&self) -> Option<(String, String)> {
        sts::address(
            self.role()?,
            self.endpoint.as_ref().map(|endpoint| endpoint.sts_url()),
            self.region.as_deref(),
        )
    }

    /// The way to its first role, and on to `hop`. `url` stands in for the address of STS.
    pub fn sts(
        &self,
        hop: Option<&Hop>,
        session_name: String,
        url: Option<&String>,
    ) -> Result<Sts, &'static str> {
        let by_agent = || Start::Container(self.settings.pod_identity.full_uri.to_string());
        let (start, address) = match (self.role(), hop) {
            (Some(role), _) => (Start::WebIdentity(role.to_string()), self.sts_address()),
            (None, Some(hop)) => (by_agent(), sts::amazons_address(&hop.role, self.region.as_deref())),
            (None, None) => (by_agent(), Some(Default::default())),
        };
        let (own, region) = address.unzip();
        let url = url
            .cloned()
            .or(own)
            .ok_or("the role is not Amazon's: add its store to aws.endpoints in podvisa's config")?;
        let (region, hops) = (region.unwrap_or(ANY_REGION.into()), Vec::from_iter(hop.cloned()));
        Ok(Sts { url, region, session_name, seconds: sts::SIDECAR_SECONDS, start, hops })
    }

    fn trial(&self, attempt: Attempt<'_>, hop: Option<&Hop>) -> Result<Sts, Error> {
        self.role().ok_or(Error::setup("EKS Pod Identity is traded by the agent on the pod's node"))?;
        // A second role's policy may pin the session's name.
        let name = self.chain.as_ref().map_or("podvisa-doctor", |chain| &chain.session_name).into();
        Ok(Sts {
            seconds: 900,
            ..self.sts(hop, name, attempt.endpoints.get(STS_FLAG)).map_err(Error::setup)?
        })
    }

    pub fn second_role(&self) -> Option<&Hop> {
        self.chain.as_ref()?.default.as_ref()
    }
}

impl SignIn for AwsIdentity {
    fn sign_in<'a>(&'a self, attempt: Attempt<'a>) -> BoxFuture<'a, Result<SignedIn, Error>> {
        async move {
            let context = attempt.context(self.cas().map(CaBundle::certificates))?;
            let store = self.endpoint.as_ref().and_then(|endpoint| endpoint.url.as_deref());
            let mut signed_in = self.trial(attempt, self.second_role())?.who(&context, store).await?;
            for (name, hop) in self.chain.iter().flat_map(|chain| &chain.profiles) {
                let SignedIn { who, .. } = self.trial(attempt, Some(hop))?.who(&context, store).await?;
                signed_in.who += &format!("\nand in the profile {name} as {who}");
            }
            Ok(signed_in)
        }
        .boxed()
    }

    fn permissions(&self) -> String {
        if let Some((store, role)) = self.store() {
            return (store.permissions)(role);
        }
        let role = self.second_role().map(|hop| &hop.role).or(self.role());
        let name = format!("--role-name={}", role.map_or("", |role| role.name()));
        command(["aws", "iam", "list-attached-role-policies", &name])
    }

    fn remedy(&self, cause: Cause, refusal: &Refusal, caller: Caller<'_>) -> Option<String> {
        if let Some((store, role)) = self.store() {
            let right = (store.right_audience)((self, role), refusal).filter(|_| cause == Cause::Audience)?;
            return Some(annotate(caller, &self.keys.audience.name, right));
        }
        let (iam, first) = self.iam(caller).ok()?;
        Some(match cause {
            Cause::Issuer => script(&[iam.register(&Issuer::beside(self.role()?, caller.issuer?))]),
            Cause::Setting => {
                "aws iam list-open-id-connect-providers  # look for the cluster's issuer".into()
            }
            Cause::Rule => script(&[iam.for_one_account().trust(&first, None)]),
            Cause::SecondStep => {
                // STS names the role that it refused.
                let named = self.hops().find(|hop| refusal.description.ends_with(&*hop.role));
                let refused = self.hops().filter(|hop| named.is_none_or(|named| named.role == hop.role));
                script(&Vec::from_iter(refused.filter_map(|hop| self.hop_steps(hop, caller)).flatten()))
            }
            _ => return None,
        })
    }
}

const INVALID: &str = "InvalidIdentityToken";
const NO_KEY: &str = "AWS cannot get the key that signed the token from the issuer";
const NO_SECOND: &str = "the first role signs in, and cannot take the second: it lacks the permission, or the second role \
                         does not exist, does not trust it, or wants another external ID";
const REFUSALS: &[Known] = &[
    (
        INVALID,
        "No OpenIDConnect provider",
        Cause::Issuer,
        "the cluster's issuer is not registered in this AWS account",
    ),
    (
        INVALID,
        "Incorrect token audience",
        Cause::Issuer,
        "the IAM provider does not list the token's audience",
    ),
    (INVALID, "retrieve verification key", Cause::Keys, NO_KEY),
    (
        INVALID,
        "could not be validated",
        Cause::Setting,
        "the cluster's issuer is not registered in this AWS account, or does not publish the key that signed the token",
    ),
    ("IDPCommunicationError", "", Cause::Keys, NO_KEY),
    (
        "AccessDenied",
        "sts:AssumeRoleWithWebIdentity",
        Cause::Rule,
        "the role does not exist, or its trust policy names another issuer, subject or audience",
    ),
    // The sidecar passes a refusal on without saying which step it was.
    ("AccessDenied", "sts:AssumeRole ", Cause::SecondStep, NO_SECOND),
];

fn explain(refusal: &Refusal) -> Option<Explanation> {
    stores::ALL.iter().find_map(|store| refusal.find(store.refusals)).or_else(|| refusal.find(REFUSALS))
}

fn explain_second(refusal: &Refusal) -> Option<Explanation> {
    refusal.find(&[("AccessDenied", "", Cause::SecondStep, NO_SECOND)]).or_else(|| explain(refusal))
}
