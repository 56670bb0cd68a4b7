//! S3-compatible stores that copy STS and have no IAM. Ceph has one, and so needs no code here.

mod grant;
pub mod minio;
mod seaweedfs;

use std::collections::BTreeSet;

use heck::ToShoutySnakeCase;
use serde_json::Value;

use super::{Aws, arn::RoleArn, endpoint::Kind, inject::identity::AwsIdentity};
use crate::{
    signin::exchange::{Known, Refusal},
    trust::{
        Caller, NoIssuer, Step, Verdict,
        revoke::{Request, Revocation, Revoked},
        rule::{Member, Warnings},
        verdict::Reading,
    },
};

pub const ALL: [&dyn Store; 2] = [&minio::Minio, &seaweedfs::Seaweedfs];

/// All that differs between stores. A new one also needs a value of [`Kind`].
pub trait Store: Sync {
    fn kind(&self) -> Kind;

    /// What to enter at the store.
    fn fields(&self, aws: &AwsIdentity, role: &RoleArn, caller: Caller<'_>) -> Result<Value, NoIssuer>;

    /// The commands that make it admit the member.
    fn steps(
        &self,
        aws: &AwsIdentity,
        role: &RoleArn,
        member: &Member<'_>,
        warnings: &mut Warnings,
    ) -> Result<Vec<Step>, NoIssuer>;

    /// Whether a document that was passed as `--rule` is this store's.
    fn recognizes(&self, document: &Value) -> bool;

    /// Whom such a document admits from the cluster with this issuer, and to what.
    fn read<'a>(&self, document: &'a Value, issuer: &'a str) -> Vec<Reading<'a>>;

    /// How any document treats the caller.
    fn judge(
        &self,
        document: &Value,
        aws: &AwsIdentity,
        role: &RoleArn,
        caller: Caller<'_>,
    ) -> Result<Verdict, NoIssuer>;

    /// Takes them out of all of the store's roles. `suffix` ends the names of its variables.
    fn revoke(&self, revoked: Revoked<'_>, suffix: &str) -> Revocation;

    /// The command that shows what a role may do.
    fn permissions(&self, role: &RoleArn) -> String;

    /// The stores' codes are too coarse, so these go by their words.
    fn refusals(&self) -> &'static [Known];

    /// The audience that it would have taken, after it refused the token's.
    fn right_audience<'a>(
        &self,
        aws: &'a AwsIdentity,
        role: &RoleArn,
        refusal: &'a Refusal,
    ) -> Option<&'a str>;
}

pub fn reader_of(document: &Value) -> Option<&'static dyn Store> {
    ALL.into_iter().find(|store| store.recognizes(document))
}

/// For each store that they ask for, or whose rule names them.
pub fn revoke(aws: &Aws, request: &Request<'_>) -> Vec<Revocation> {
    let mut all = Vec::new();
    for store in ALL {
        let of_kind = aws.settings.endpoints.iter().filter(|endpoint| endpoint.kind == store.kind());
        let configured = BTreeSet::from_iter(of_kind.map(|endpoint| endpoint.sts_url()));
        let asking = request.identities::<AwsIdentity>().filter(|identity| identity.is_in(store.kind()));
        let mut urls = BTreeSet::from_iter(asking.filter_map(|it| Some(it.endpoint.as_ref()?.sts_url())));
        // A rule does not say which store it is from.
        if request.naming().any(|document| store.recognizes(document.value)) {
            urls.extend(if configured.is_empty() { BTreeSet::from([""]) } else { configured.clone() });
        }
        for url in urls {
            // With one variable for two stores, a script would edit the first twice and succeed.
            let host = url.rsplit("://").next().unwrap_or_default().to_shouty_snake_case();
            let suffix = if configured.len() > 1 { format!("_{host}") } else { String::new() };
            let revocation = store.revoke(request.revoked, &suffix);
            all.push(Revocation {
                target: super::trust::target(&revocation.target, Some(url)),
                ..revocation
            });
        }
    }
    all
}

impl AwsIdentity {
    fn is_in(&self, kind: Kind) -> bool {
        self.endpoint.as_ref().is_some_and(|endpoint| endpoint.kind == kind)
    }

    /// Its store, and its role there.
    pub fn store(&self) -> Option<(&'static dyn Store, &RoleArn)> {
        let store = ALL.into_iter().find(|store| self.is_in(store.kind()))?;
        Some((store, self.role()?))
    }
}
