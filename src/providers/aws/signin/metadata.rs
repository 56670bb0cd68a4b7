//! AWS's part of the sidecar: the protocol of container credentials, for one pod.

use std::{path::PathBuf, sync::Arc};

use axum::{Router, extract::State, response::Response, routing::get};
use http::StatusCode;
use serde_json::json;

use super::sts::{ANY_REGION, SIDECAR_SECONDS, Start, Sts};
use crate::{
    decision::{
        identity::{Dir, EnvVar, Grant, Purpose},
        sidecar::{Part, password, password_file},
    },
    providers::{
        aws::{
            arn::RoleArn,
            inject::{
                chain::{ExternalId, Hop},
                identity::{AwsIdentity, POD_IDENTITY, TOKEN},
                keys::MODE,
            },
        },
        ca_bundle::CaBundle,
    },
    signin::{
        cached::Cached,
        sidecar::{self, Shared},
    },
};

const PATH: &str = "/aws/credentials";
const PASSWORD_FILE: &str = "sidecar-password";
pub const PASSWORD: &str = "AWS_CONTAINER_AUTHORIZATION_TOKEN";

/// Some SDKs read the password only from a variable. Rust's `object_store` reads it only from a file,
/// and without one it takes the node's role.
pub fn grant(dir: &Dir<'_>) -> Grant {
    let variables = vec![
        EnvVar::new(Purpose::Identity, POD_IDENTITY[0], &dir.sidecar_url(PATH)),
        password(PASSWORD),
        EnvVar::new(Purpose::Identity, POD_IDENTITY[1], &dir.file(PASSWORD_FILE)),
    ];
    Grant { variables, files: vec![password_file(PASSWORD_FILE)] }
}

/// The values of [`Flags`] for one pod.
pub fn part(aws: &AwsIdentity, sts: Sts) -> Part {
    let (folder, hop) = (&aws.settings.mount_path, sts.hops.first());
    let flags = [
        ("aws-token-file", Some(format!("{folder}/{TOKEN}"))),
        ("aws-role", aws.role().map(ToString::to_string)),
        ("aws-sts-url", Some(sts.url)),
        ("aws-region", Some(sts.region)),
        ("aws-session-name", Some(sts.session_name)),
        ("aws-assume-role", hop.map(|hop| hop.role.to_string())),
        ("aws-external-id", hop.and_then(|hop| hop.external_id.as_ref()).map(ToString::to_string)),
        ("aws-ca-bundle", aws.cas().map(|_| format!("{folder}/{}", CaBundle::PATH))),
    ];
    let flags = flags.into_iter().filter_map(|(flag, value)| Some((flag, value?))).collect();
    Part::with_password(&MODE.name, flags)
}

#[derive(Debug, clap::Args)]
#[group(id = "aws")]
#[command(next_help_heading = "AWS")]
pub struct Flags {
    /// The pod's token, read anew for each exchange
    #[arg(long, value_name = "FILE", requires_all = ["aws_role", "aws_sts_url"])]
    aws_token_file: Option<PathBuf>,
    /// The role to sign in as
    #[arg(long, value_name = "ARN", requires = "aws_token_file")]
    aws_role: Option<String>,
    #[arg(long, value_name = "URL")]
    aws_sts_url: Option<String>,
    /// The region of that STS
    #[arg(long, value_name = "REGION", default_value = ANY_REGION)]
    aws_region: String,
    #[arg(long, value_name = "NAME", default_value = "podvisa")]
    aws_session_name: String,
    /// A second role to take
    #[arg(long, value_name = "ARN")]
    aws_assume_role: Option<RoleArn>,
    #[arg(long, value_name = "ID", requires = "aws_assume_role")]
    aws_external_id: Option<ExternalId>,
    /// The CAs of that STS
    #[arg(long, value_name = "FILE")]
    aws_ca_bundle: Option<PathBuf>,
}

impl Flags {
    pub fn routes(self, shared: &Shared) -> anyhow::Result<Option<Router>> {
        let (Some(token_file), Some(role), Some(url)) =
            (self.aws_token_file, self.aws_role, self.aws_sts_url)
        else {
            return Ok(None);
        };
        let context = shared.context(token_file, self.aws_ca_bundle)?;
        let last: String = self.aws_assume_role.as_deref().unwrap_or(&role).into();
        let sts = Sts {
            url,
            region: self.aws_region,
            session_name: self.aws_session_name,
            seconds: SIDECAR_SECONDS,
            start: Start::WebIdentity(role),
            hops: Vec::from_iter(
                self.aws_assume_role.map(|role| Hop { role, external_id: self.aws_external_id }),
            ),
        };
        let routes = Router::new()
            .route(PATH, get(credentials))
            .with_state(Arc::new((Cached::new(sts, context), last)));
        Ok(Some(shared.gate("Authorization")?.before(routes)))
    }
}

/// The state has the role that callers end up in.
async fn credentials(State(server): State<Arc<(Cached<Sts>, String)>>) -> Response {
    let (sessions, role) = &*server;
    let credentials = match sessions.get(()).await {
        Ok(session) => session.secret.credentials,
        Err(error) => return sidecar::failure(&error),
    };
    let reply = json!({
        "RoleArn": role,
        "AccessKeyId": credentials.access_key_id,
        "SecretAccessKey": credentials.secret_access_key,
        "Token": credentials.session_token,
        "Expiration": format!("{:.0}", credentials.expiration),
    });
    sidecar::json(StatusCode::OK, reply)
}
