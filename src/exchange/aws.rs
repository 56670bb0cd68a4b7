//! AWS STS.

use serde::Deserialize;

use super::{Error, send};

const SERVICE: &str = "AWS STS";

/// Returns the ARN of the session. The credentials are not even parsed.
pub async fn assume_role(
    client: &reqwest::Client,
    url: &str,
    role: &str,
    token: &str,
) -> Result<String, Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Response {
        assume_role_with_web_identity_result: Assumed,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Assumed {
        assumed_role_user: Option<User>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct User {
        arn: String,
    }
    let form = [
        ("Action", "AssumeRoleWithWebIdentity"),
        ("Version", "2011-06-15"),
        ("RoleArn", role),
        ("RoleSessionName", "podvisa-doctor"),
        ("DurationSeconds", "900"),
        ("WebIdentityToken", token),
    ];
    let body = send(SERVICE, client.post(url).form(&form), token).await?;
    let response: Response = quick_xml::de::from_str(&body).map_err(|_| Error::Garbled(SERVICE))?;
    let user = response.assume_role_with_web_identity_result.assumed_role_user;
    Ok(user.map(|user| user.arn).filter(|arn| !arn.is_empty()).unwrap_or_else(|| role.into()))
}

pub(super) fn cause(body: &str) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Response {
        error: Cause,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Cause {
        code: String,
        message: String,
    }
    let Cause { code, message } = quick_xml::de::from_str::<Response>(body).ok()?.error;
    Some(format!("{code}: {message}"))
}
