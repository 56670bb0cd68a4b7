//! An Azure identity, from a pod that has it.

use serde_json::json;

use crate::{
    decision::{container::UserContainer, plan::Volumes},
    providers::{
        azure::{
            Azure, CLIENT, MODE, TENANT,
            inject::identity::{AUTHORITY, CLIENT_ID, NO_CLIENT_WHO, TENANT_ID, TOKEN_FILE},
            settings::PUBLIC_AUTHORITY,
            signin::metadata,
        },
        recovery::{Recovered, Recovery, Served, Wiring},
    },
};

/// The pod only chooses among Microsoft's own clouds.
fn cloud(authority: Option<&str>) -> Option<&'static str> {
    match authority.map(|url| format!("{}/", url.trim_end_matches('/'))).as_deref() {
        None | Some(PUBLIC_AUTHORITY) => Some("AzurePublicCloud"),
        Some("https://login.microsoftonline.us/") => Some("AzureUSGovernmentCloud"),
        Some("https://login.chinacloudapi.cn/") => Some("AzureChinaCloud"),
        Some(_) => None,
    }
}

impl Recovery for Azure {
    fn recover(&self, served: &Served<'_>) -> Option<Recovered> {
        let client = Some(served.who()?).filter(|who| *who != NO_CLIENT_WHO).unwrap_or_default();
        let mode = served.given(metadata::ENDPOINT).map_or("", |_| "metadata");
        let (cloud, tenant) = (cloud(served.given(AUTHORITY))?, served.given(TENANT_ID));
        let section = json!({"cloud": cloud, "tenantId": tenant, "audience": served.audience()?});
        Some(Recovered::with(section, [(&CLIENT, client), (&MODE, mode)]))
    }

    fn recover_wired(&self, container: &UserContainer<'_>, _: &Volumes<'_>) -> Option<Wiring> {
        container.literal(TOKEN_FILE)?;
        let annotations =
            [(&CLIENT, container.literal(CLIENT_ID)?), (&TENANT, container.literal(TENANT_ID)?)];
        Some(Ok(Recovered::with(json!({"cloud": cloud(container.literal(AUTHORITY))?}), annotations)))
    }
}
