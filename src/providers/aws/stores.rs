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

pub const ALL: [&Store; 2] = [&minio::STORE, &seaweedfs::STORE];

/// All that differs between stores. A new one also needs a value of [`Kind`].
pub struct Store {
    kind: Kind,
    /// What to enter at the store.
    pub fields: fn(StoreRole<'_>, Caller<'_>) -> Result<Value, NoIssuer>,
    /// The commands that make it admit the member.
    pub steps: fn(StoreRole<'_>, &Member<'_>, &mut Warnings) -> Result<Vec<Step>, NoIssuer>,
    /// Whether a document that was passed as `--rule` is this store's.
    recognizes: fn(&Value) -> bool,
    /// Whom such a document admits from the cluster with this issuer, and to what.
    pub read: for<'a> fn(&'a Value, &'a str) -> Vec<Reading<'a>>,
    /// How any document treats the caller.
    pub judge: fn(StoreRole<'_>, &Value, Caller<'_>) -> Result<Verdict, NoIssuer>,
    /// Takes them out of all of the store's roles. The text ends the names of its variables.
    revoke: fn(Revoked<'_>, &str) -> Revocation,
    /// The command that shows what a role may do.
    pub permissions: fn(&RoleArn) -> String,
    /// The stores' codes are too coarse, so these go by their words.
    pub refusals: &'static [Known],
    /// The audience that it would have taken, after it refused the token's.
    pub right_audience: for<'a> fn(StoreRole<'a>, &'a Refusal) -> Option<&'a str>,
}

/// An identity, and its role in a store.
pub type StoreRole<'a> = (&'a AwsIdentity, &'a RoleArn);

pub fn reader_of(document: &Value) -> Option<&'static Store> {
    ALL.into_iter().find(|store| (store.recognizes)(document))
}

/// For each store that they ask for, or whose rule names them.
pub fn revoke(aws: &Aws, request: &Request<'_>) -> Vec<Revocation> {
    let mut all = Vec::new();
    for store in ALL {
        let of_kind = aws.settings.endpoints.iter().filter(|endpoint| endpoint.kind == store.kind);
        let configured = BTreeSet::from_iter(of_kind.map(|endpoint| endpoint.sts_url()));
        let asking = request.identities::<AwsIdentity>().filter(|identity| identity.is_in(store.kind));
        let mut urls = BTreeSet::from_iter(asking.filter_map(|it| Some(it.endpoint.as_ref()?.sts_url())));
        // A rule does not say which store it is from.
        if request.naming().any(|document| (store.recognizes)(document.value)) {
            urls.extend(if configured.is_empty() { BTreeSet::from([""]) } else { configured.clone() });
        }
        for url in urls {
            // With one variable for two stores, a script would edit the first twice and succeed.
            let host = url.rsplit("://").next().unwrap_or_default().to_shouty_snake_case();
            let suffix = if configured.len() > 1 { format!("_{host}") } else { String::new() };
            let revocation = (store.revoke)(request.revoked, &suffix);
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
    pub fn store(&self) -> Option<(&'static Store, &RoleArn)> {
        let store = ALL.into_iter().find(|store| self.is_in(store.kind))?;
        Some((store, self.role()?))
    }
}
