//! Microsoft Entra ID.

use super::{Error, send};

const SERVICE: &str = "Entra ID";

/// Gets a token for the cloud's Resource Manager, which needs no permission, and drops it.
pub async fn sign_in(
    client: &reqwest::Client,
    authority: &str,
    tenant: &str,
    client_id: &str,
    token: &str,
) -> Result<(), Error> {
    let manager = match authority {
        _ if authority.contains("microsoftonline.us") => "management.usgovcloudapi.net",
        _ if authority.contains("chinacloudapi.cn") => "management.chinacloudapi.cn",
        _ => "management.azure.com",
    };
    let form = [
        ("grant_type", "client_credentials"),
        ("client_id", client_id),
        ("scope", &format!("https://{manager}/.default")),
        ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
        ("client_assertion", token),
    ];
    let url = format!("{}/{tenant}/oauth2/v2.0/token", authority.trim_end_matches('/'));
    let body = send(SERVICE, client.post(url).form(&form), token).await?;
    let reply: serde_json::Value = serde_json::from_str(&body).unwrap_or_default();
    reply["access_token"].is_string().then_some(()).ok_or(Error::Garbled(SERVICE))
}
