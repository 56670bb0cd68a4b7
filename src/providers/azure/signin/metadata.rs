//! Azure's part of the sidecar: App Service's managed identity endpoint, for one pod.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use axum::{Router, extract::State, response::Response, routing::get};
use http::{StatusCode, Uri};
use serde_json::json;

use super::entra::Entra;
use crate::{
    decision::{
        identity::{Dir, EnvVar, Identity, Purpose},
        sidecar::{Part, password},
        values::is_word,
    },
    providers::azure::{
        MODE,
        inject::identity::AzureIdentity,
        settings::{ClientId, PUBLIC_AUTHORITY, TenantId},
    },
    signin::{
        cached::Cached,
        sidecar::{self, Shared},
    },
};

const PATH: &str = "/azure/token";
pub const ENDPOINT: &str = "IDENTITY_ENDPOINT";
pub const PASSWORD: &str = "IDENTITY_HEADER";
pub const HEADER: &str = "X-IDENTITY-HEADER";

pub fn variables(dir: &Dir<'_>) -> [EnvVar; 2] {
    [EnvVar::new(Purpose::Identity, ENDPOINT, &dir.sidecar_url(PATH)), password(PASSWORD)]
}

/// The values of [`Flags`] for one pod. `None` when the client or the tenant is not known.
pub fn part(azure: &AzureIdentity) -> Option<Part> {
    let (Entra { authority, tenant, client_id }, layout) = (azure.entra()?, azure.layout());
    let flags = vec![
        ("azure-token-file", format!("{}/{}", layout.mount_path, layout.token_path)),
        ("azure-client-id", client_id),
        ("azure-tenant-id", tenant),
        ("azure-authority-url", authority),
    ];
    Some(Part::with_password(&MODE.name, flags))
}

#[derive(Debug, clap::Args)]
#[group(id = "azure")]
#[command(next_help_heading = "Azure")]
pub struct Flags {
    /// The pod's token, read anew for each exchange
    #[arg(long, value_name = "FILE", requires_all = ["azure_client_id", "azure_tenant_id"])]
    azure_token_file: Option<PathBuf>,
    #[arg(long, value_name = "ID", requires = "azure_token_file")]
    azure_client_id: Option<ClientId>,
    #[arg(long, value_name = "ID")]
    azure_tenant_id: Option<TenantId>,
    #[arg(long, value_name = "URL", default_value = PUBLIC_AUTHORITY)]
    azure_authority_url: String,
}

impl Flags {
    pub fn routes(self, shared: &Shared) -> anyhow::Result<Option<Router>> {
        let (Some(token_file), Some(client_id), Some(tenant)) =
            (self.azure_token_file, self.azure_client_id, self.azure_tenant_id)
        else {
            return Ok(None);
        };
        let entra = Entra {
            authority: self.azure_authority_url,
            tenant: tenant.to_string(),
            client_id: client_id.to_string(),
        };
        let tokens = Arc::new(Cached::new(entra, shared.context(token_file, None)?));
        // Some SDKs add a slash.
        let routes = Router::new().route(PATH, get(token)).route(&format!("{PATH}/"), get(token));
        Ok(Some(shared.gate(HEADER)?.before(routes.with_state(tokens))))
    }
}

async fn token(State(tokens): State<Arc<Cached<Entra>>>, uri: Uri) -> Response {
    let query: HashMap<_, _> = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();
    let invalid = |why: &str| {
        sidecar::json(StatusCode::BAD_REQUEST, json!({"error": "invalid_request", "error_description": why}))
    };
    let ours = &tokens.login().client_id;
    // To answer with the pod's identity would hide that the caller wanted another.
    let selectors = ["client_id", "clientid", "object_id", "principal_id", "mi_res_id", "msi_res_id"];
    if selectors
        .iter()
        .filter_map(|name| query.get(*name))
        .any(|asked| !asked.is_empty() && !asked.eq_ignore_ascii_case(ours))
    {
        return invalid(&format!("this pod has only the identity with the client ID {ours}"));
    }
    let Some(resource) = query.get("resource").filter(|resource| is_word(resource)).map(ToString::to_string)
    else {
        return invalid("the parameter resource must name one resource");
    };
    match tokens.get(resource.clone()).await {
        Ok(token) => {
            let expires_on = token.expires.as_second().to_string();
            let reply = json!({"access_token": token.secret, "expires_on": expires_on, "resource": resource, "token_type": "Bearer", "client_id": ours});
            sidecar::json(StatusCode::OK, reply)
        }
        Err(error) => sidecar::failure(&error),
    }
}
