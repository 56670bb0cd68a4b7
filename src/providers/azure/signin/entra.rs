//! The protocol of Microsoft Entra ID.

use crate::signin::{
    Context, Login,
    exchange::{Error, Token},
};

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entra {
    pub authority: String,
    pub tenant: String,
    pub client_id: String,
}

impl Entra {
    /// The cloud's Resource Manager, for which any client gets a token.
    pub fn any_resource(&self) -> &'static str {
        match &self.authority {
            authority if authority.contains("microsoftonline.us") => "https://management.usgovcloudapi.net",
            authority if authority.contains("chinacloudapi.cn") => "https://management.chinacloudapi.cn",
            _ => "https://management.azure.com",
        }
    }

    pub fn who(&self) -> String {
        format!("client {} in tenant {}", self.client_id, self.tenant)
    }
}

impl Login for Entra {
    /// A resource.
    type Scope = String;
    type Secret = String;

    async fn credential(&self, context: &Context, resource: &String) -> Result<Token, Error> {
        let assertion = context.token.read()?;
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", &self.client_id),
            ("scope", &format!("{}/.default", resource.trim_end_matches("/.default"))),
            ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
            ("client_assertion", &assertion),
        ];
        let url = format!("{}/{}/oauth2/v2.0/token", self.authority.trim_end_matches('/'), self.tenant);
        super::ENTRA.oauth(context.client.post(url).form(&form), &assertion).await
    }
}
