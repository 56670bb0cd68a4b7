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
    signin::{
        Attempt, Context, Explanation, Login, SignIn, SignedIn,
        exchange::{Error, Known, Refusal},
        publish_keys,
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

    fn trial(&self, attempt: Attempt<'_>, hop: Option<&Hop>) -> Result<Sts, Error> {
        let role =
            self.role().ok_or(Error::setup("EKS Pod Identity is traded by the agent on the pod's node"))?;
        let (own, region) = self.sts_address().unzip();
        let url = attempt.endpoints.get(STS_FLAG).cloned().or(own);
        Ok(Sts {
            url: url
                .ok_or(Error::setup("the role is not in AWS, and no entry of aws.endpoints matches it"))?,
            region: region.unwrap_or_else(|| ANY_REGION.into()),
            // A second role's policy may pin the session's name.
            session_name: self.chain.as_ref().map_or("podvisa-doctor", |chain| &chain.session_name).into(),
            seconds: 900,
            start: Start::WebIdentity(role.to_string()),
            hops: hop.into_iter().cloned().collect(),
        })
    }

    pub fn second_role(&self) -> Option<&Hop> {
        self.chain.as_ref()?.default.as_ref()
    }
}

impl SignIn for AwsIdentity {
    fn sign_in<'a>(&'a self, attempt: Attempt<'a>) -> BoxFuture<'a, Result<SignedIn, Error>> {
        async move {
            let endpoint = self.endpoint.as_deref();
            let context =
                attempt.context(endpoint.and_then(|it| Some(it.ca_bundle.as_ref()?.certificates())))?;
            let store = endpoint.and_then(|endpoint| endpoint.url.as_deref());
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
            return store.permissions(role);
        }
        let role = self.second_role().map(|hop| &hop.role).or(self.role());
        let name = format!("--role-name={}", role.map_or("", |role| role.name()));
        command(["aws", "iam", "list-attached-role-policies", &name])
    }

    fn explain(&self, refusal: &Refusal, caller: Caller<'_>) -> Option<Explanation> {
        if let Some((store, role)) = self.store() {
            let (cause, text) = store.cause(refusal)?;
            let command = match cause {
                stores::Cause::Audience => store
                    .right_audience(self, role, refusal)
                    .map(|right| annotate(caller, &self.keys.audience.name, right)),
                stores::Cause::Keys => Some(publish_keys(caller)),
                stores::Cause::Rule => None,
            };
            return Some(Explanation { text, command });
        }
        let ((cause, text), (iam, first)) = (cause(refusal)?, self.iam(caller).ok()?);
        let command = match cause {
            Cause::Provider => script(&[iam.register(&Issuer::beside(self.role()?, caller.issuer?))]),
            Cause::Unvalidated => {
                "aws iam list-open-id-connect-providers  # look for the cluster's issuer".into()
            }
            Cause::Keys => publish_keys(caller),
            Cause::Policy => script(&[iam.for_one_account().trust(&first, None)]),
            Cause::SecondRole => {
                // STS names the role that it refused.
                let named = self.hops().find(|hop| refusal.description.ends_with(&*hop.role));
                let refused = self.hops().filter(|hop| named.is_none_or(|named| named.role == hop.role));
                script(&Vec::from_iter(refused.filter_map(|hop| self.hop_steps(hop, caller)).flatten()))
            }
        };
        Some(Explanation { text, command: Some(command) })
    }
}

#[derive(Clone, Copy)]
pub enum Cause {
    /// IAM lacks the issuer, or its audience.
    Provider,
    Unvalidated,
    Keys,
    Policy,
    SecondRole,
}

const INVALID: &str = "InvalidIdentityToken";
const NO_KEY: &str = "AWS cannot get the key that signed the token from the issuer";
const NO_SECOND: &str = "the first role signs in, and cannot take the second: it lacks the permission, or the second role \
                         does not exist, does not trust it, or wants another external ID";
const REFUSALS: &[Known<Cause>] = &[
    (
        INVALID,
        "No OpenIDConnect provider",
        Cause::Provider,
        "the cluster's issuer is not registered in this AWS account",
    ),
    (
        INVALID,
        "Incorrect token audience",
        Cause::Provider,
        "the IAM provider does not list the token's audience",
    ),
    (INVALID, "retrieve verification key", Cause::Keys, NO_KEY),
    (
        INVALID,
        "could not be validated",
        Cause::Unvalidated,
        "the cluster's issuer is not registered in this AWS account, or does not publish the key that signed the token",
    ),
    ("IDPCommunicationError", "", Cause::Keys, NO_KEY),
    (
        "AccessDenied",
        "sts:AssumeRoleWithWebIdentity",
        Cause::Policy,
        "the role does not exist, or its trust policy names another issuer, subject or audience",
    ),
    // The sidecar passes a refusal on without saying which step it was.
    ("AccessDenied", "sts:AssumeRole ", Cause::SecondRole, NO_SECOND),
];

pub fn cause(refusal: &Refusal) -> Option<(Cause, &'static str)> {
    let is_second = refusal.service == sts::SECOND_HOP && refusal.code == "AccessDenied";
    if is_second { Some((Cause::SecondRole, NO_SECOND)) } else { refusal.find(REFUSALS) }
}
