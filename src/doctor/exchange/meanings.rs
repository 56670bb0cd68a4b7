//! What the clouds' errors mean.

/// A part of the error, its meaning, and the fix where that is not the trust rule. The first match counts.
const MEANINGS: &[(&str, &str, Option<&str>)] = &[
    ("No OpenIDConnect provider", "the cluster's issuer is not registered in this AWS account", None),
    ("Incorrect token audience", "the IAM provider does not list the token's audience", None),
    (
        "InvalidIdentityToken",
        "AWS cannot verify the token: the issuer is not registered, not reachable, or has other keys",
        None,
    ),
    ("IDPCommunicationError", "AWS cannot reach the issuer's discovery document", None),
    (
        "AccessDenied",
        "the role does not exist, or its trust policy names another issuer, subject or audience",
        None,
    ),
    (
        "is disabled. Enable it",
        "the project has not enabled an API that sign-in needs",
        Some("gcloud services enable sts.googleapis.com iamcredentials.googleapis.com"),
    ),
    ("invalid_target", "the pool or the provider does not exist, or is disabled", None),
    (
        "unauthorized_client",
        "the provider's attribute condition rejects this ServiceAccount, or the client is unknown",
        None,
    ),
    ("invalid_grant", "Google does not accept the token's issuer, keys or audience for this provider", None),
    (
        "PERMISSION_DENIED",
        "the principal lacks roles/iam.workloadIdentityUser on the Google account, or that does not exist",
        None,
    ),
    ("AADSTS700016", "the tenant has no application with this client ID", None),
    ("AADSTS700211", "no federated credential names this issuer", None),
    ("AADSTS700213", "no federated credential names this subject", None),
    ("AADSTS7002", "no federated credential matches the token's issuer, subject and audience", None),
];

pub fn of(error: &str) -> (&'static str, Option<&'static str>) {
    let found = MEANINGS.iter().find(|(part, ..)| error.contains(part));
    found.map_or(("the cloud turned the token down", None), |(_, meaning, fix)| (meaning, *fix))
}
