//! What a relay that signs in with a role needs: its login, its signatures, and the grant for RDS.

use std::{sync::Arc, time::SystemTime};

use aws_sigv4::http_request::SignableBody;
use futures::future::{BoxFuture, FutureExt};
use http::HeaderName;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    NAME,
    arn::{PARTITIONS, partition_of},
    inject::{chain, identity::AwsIdentity},
    signin::{
        signature::{Key, is_s3, s3_path},
        sts::{ANY_REGION, Session, Sts},
    },
    trust::iam::RoleName,
};
use crate::{
    decision::{sources::Sources, values::is_made_of},
    providers::{
        aws::arn::is_region_in,
        checks::host_of,
        relaying::{DatabaseAccount, Protocol, Relaying, SidecarLogin},
    },
    signin::{
        Context,
        cached::Cached,
        exchange::Error,
        relay::{Credential, Relay, Route, SharedSigner, Signer, Upstream, secret_header},
    },
    trust::{Step, rule::Member},
};

/// SigV4's name for the service.
pub fn scope(protocol: Protocol, given: Option<&str>) -> Result<String, &'static str> {
    match (protocol, given) {
        (Protocol::Postgres, None) => Ok("rds-db".into()),
        (Protocol::Postgres, Some(_)) => Err("has no meaning for RDS"),
        (Protocol::Http, Some(service)) if is_made_of(service, "-") => Ok(service.into()),
        (Protocol::Http, _) => Err("must name the service to sign for, such as aps or s3"),
    }
}

/// Amazon's hosts name their region, as in orders.abc.eu-west-1.rds.amazonaws.com.
fn region_in(host: &str) -> Option<&str> {
    let is_region = |label: &&str| is_region_in(partition_of(label), label);
    let mut domains = PARTITIONS.iter().map(|partition| partition.domain).chain(["api.aws", "on.aws"]);
    let own_part = domains.find_map(|domain| host.strip_suffix(domain)?.strip_suffix('.'))?;
    // Further left stand names that their owner chose.
    own_part.rsplit('.').take(2).find(is_region)
}

impl AwsIdentity {
    fn region_for(&self, host: &str) -> String {
        region_in(host).or(self.region.as_deref()).unwrap_or(ANY_REGION).into()
    }
}

impl Relaying for AwsIdentity {
    fn login(&self, route: &Route, sources: &Sources<'_>) -> Result<SidecarLogin, String> {
        let host = match &route.upstream {
            Upstream::Postgres(_) if self.role().is_some_and(|role| self.is_elsewhere(role)) => {
                return Err("RDS takes only Amazon's roles, and the pod's is in a store".into());
            }
            Upstream::Postgres(database) => database.host.clone(),
            Upstream::Http { url, .. } => host_of(url).unwrap_or_default(),
        };
        let sts = self.sts(self.second_role(), chain::session_name(sources), None)?;
        Ok(SidecarLogin::new(NAME, Login { sts, region: self.region_for(&host) }, self.cas()))
    }

    fn database_steps(&self, account: &DatabaseAccount<'_>, member: &Member<'_>) -> Vec<Step> {
        let (user, region) = (&account.database.user, self.region_for(&account.database.host));
        let role = self.second_role().map(|hop| RoleName::Arn(hop.role.clone()));
        let role = role.unwrap_or_else(|| RoleName::first(member, self));
        let variable = account.variable("RESOURCE_ID");
        let sql = format!(r#"{} GRANT rds_iam TO "{user}";"#, account.create_user());
        vec![
            Step::new(
                format!("Set {variable}, and let the role connect as {user}"),
                role.let_connect(
                    account.database,
                    &format!("{}:rds-db:{region}", partition_of(&region)),
                    &variable,
                ),
            ),
            Step::new(
                format!(
                    "Make the user unless it exists, and let IAM sign it in. A password of {user} stops working"
                ),
                account.psql("", &sql),
            ),
        ]
    }
}

const BODY_HASH: &str = "x-amz-content-sha256";

#[derive(Serialize, Deserialize)]
pub struct Login {
    pub sts: Sts,
    /// Of the relay's address, which need not be that of STS.
    pub region: String,
}

struct AwsSigner {
    sessions: Cached<Sts>,
    region: String,
    route: Route,
}

pub fn signer(relay: &Relay, context: Context) -> anyhow::Result<SharedSigner> {
    let Login { sts, region } = relay.login()?;
    Ok(Arc::new(AwsSigner { sessions: Cached::new(sts, context), region, route: relay.route.clone() }))
}

impl AwsSigner {
    fn key<'a>(&'a self, Session { credentials, .. }: &'a Session) -> Key<'a> {
        Key { credentials, region: &self.region, service: &self.route.scope, time: SystemTime::now() }
    }
}

impl Signer for AwsSigner {
    fn credential(&self) -> BoxFuture<'_, Result<Credential, Error>> {
        async {
            let session = self.sessions.get(()).await?.secret;
            let token =
                self.route.upstream.database().map(|database| self.key(&session).database_token(database));
            Ok(Credential::new(token.transpose()?.unwrap_or_default(), session.who))
        }
        .boxed()
    }

    fn discard(&self, got: Instant) -> BoxFuture<'_, bool> {
        self.sessions.discard(&(), got).map(|()| true).boxed()
    }

    fn sign<'a>(&'a self, request: &'a mut reqwest::Request) -> BoxFuture<'a, Result<(), Error>> {
        async {
            let session = self.sessions.get(()).await?.secret;
            if is_s3(&self.route.scope) {
                let path = s3_path(request.url().path());
                request.url_mut().set_path(&path);
            }
            // The caller's SDK may have signed with made-up keys.
            let [hash, ..] = [BODY_HASH, "x-amz-date", "x-amz-security-token"]
                .map(|name| request.headers_mut().remove(name));
            let hash = hash.as_ref().and_then(|hash| hash.to_str().ok()).filter(|_| is_s3(&self.route.scope));
            let body = match (hash, request.body().and_then(reqwest::Body::as_bytes)) {
                // S3 checks it, and it may also say how the body is framed.
                (Some(hash), _) => SignableBody::Precomputed(hash.into()),
                (None, Some(bytes)) => SignableBody::Bytes(bytes),
                (None, None) => SignableBody::UnsignedPayload,
            };
            let signed = request.headers().iter().filter(|(name, _)| is_signed(name));
            let signed = signed.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
            let signature =
                self.key(&session).sign(request.method().as_str(), request.url().as_str(), signed, body)?;
            for header in signature.into_parts().0 {
                request.headers_mut().insert(header.name(), secret_header(header.value())?);
            }
            Ok(())
        }
        .boxed()
    }

    fn hashes_body(&self) -> bool {
        !is_s3(&self.route.scope)
    }
}

/// Those that AWS demands. A proxy on the way may change the others.
fn is_signed(name: &HeaderName) -> bool {
    name.as_str().starts_with("x-amz-") || ["content-type", "content-md5"].contains(&name.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_comes_only_from_amazons_part_of_a_host() {
        for (host, region) in [
            ("my-db-1.abc.eu-west-1.rds.amazonaws.com", Some("eu-west-1")),
            ("db.abc.rds.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
            ("aps-workspaces.us-gov-west-1.amazonaws.com", Some("us-gov-west-1")),
            ("id.lambda-url.eu-west-3.on.aws", Some("eu-west-3")),
            ("iam.amazonaws.com", None),
            ("store.my-rack-1.example.com", None),
        ] {
            assert_eq!(region_in(host), region, "{host}");
        }
    }
}
