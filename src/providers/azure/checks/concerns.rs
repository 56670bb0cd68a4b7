//! What a container's own spec does to `DefaultAzureCredential`.
//!
//! In every language it tries a secret, a certificate or a password from variables, then the pod's
//! token, then a managed identity. `AZURE_TOKEN_CREDENTIALS` takes links out of that chain.

use crate::{
    decision::{
        container::{REQUESTS_CA_FILES, UserContainer},
        finding::{Concern, Remedy},
        identity::Identity,
        values::quoted,
    },
    providers::azure::inject::identity::{AUTHORITY, AzureIdentity, CLIENT_ID, STATIC_KEY, TENANT_ID},
};

pub const CHAIN: &str = "AZURE_TOKEN_CREDENTIALS";
/// Each group counts when all of its variables are set.
pub const STATIC_KEYS: [&[&str]; 3] =
    [&[STATIC_KEY], &["AZURE_CLIENT_CERTIFICATE_PATH"], &["AZURE_PASSWORD", "AZURE_USERNAME"]];

/// What keeps `DefaultAzureCredential` from reaching the pod's identity.
pub fn of_chain(container: &UserContainer<'_>, has_sidecar: bool) -> Option<Concern> {
    let ours = if has_sidecar { "ManagedIdentityCredential" } else { "WorkloadIdentityCredential" };
    match container.literal(CHAIN).map(str::trim) {
        Some(link) if link.eq_ignore_ascii_case(ours) => {
            let effect =
                format!("which SDK releases that do not yet know {CHAIN} prefer to the pod's identity");
            container.doubtful("static-key", STATIC_KEY, &effect)
        }
        Some(link) if !link.eq_ignore_ascii_case("prod") => {
            let text =
                format!("sets {CHAIN} to {}, which takes {ours} out of DefaultAzureCredential", quoted(link));
            // Some releases take no other value than this and `dev`.
            let remedy =
                Remedy::Remove { names: vec![CHAIN.into()], instead: vec![(CHAIN.into(), "prod".into())] };
            Some(Concern::fault("variable", text, remedy))
        }
        _ => static_key(container, ours),
    }
}

pub fn of(azure: &AzureIdentity, container: &UserContainer<'_>) -> Vec<Concern> {
    let mut all = Vec::from_iter(of_chain(container, azure.sidecar().is_some()));
    for (name, given, key) in
        [(CLIENT_ID, azure.client.is_some(), "client-id"), (TENANT_ID, azure.tenant.is_some(), "tenant-id")]
    {
        let text = || format!("gets no {name}: the ServiceAccount has no azure.workload.identity/{key}");
        all.extend((!given && !container.sets(name)).then(|| Concern::warning("variable", text())));
    }
    if let Some(name) = own_authority(azure, container) {
        let ours = azure.settings.authority();
        let effect = format!("so Azure's SDKs send its token there and not to {ours}");
        all.extend(match container.literal(name) {
            Some(url) if url.starts_with("http://") => {
                let text = format!("sets {name} to an http address, which Azure's SDKs refuse");
                Some(Concern::variable("endpoint", name, text))
            }
            _ => container.doubtful("endpoint", name, &effect),
        });
    }
    if azure.sidecar().is_none() {
        all.extend(container.missing_file(&REQUESTS_CA_FILES, "Azure's SDK for Python and the Azure CLI"));
    }
    all
}

fn static_key(container: &UserContainer<'_>, ours: &str) -> Option<Concern> {
    // Python asks only whether a variable exists, and then stops at an empty one.
    let has = |name: &&str| container.has(name);
    let groups = STATIC_KEYS.into_iter().filter(|group| group.iter().all(has));
    let group = groups.min_by_key(|group| !container.sets(group[0]))?;
    let name = group[0];
    let text = match container.sets(name) {
        true => format!("sets {name}, which DefaultAzureCredential prefers to the pod's identity"),
        false => format!("sets {name} to nothing, which stops DefaultAzureCredential in Python"),
    };
    let remedy = Remedy::Remove {
        names: group.iter().map(ToString::to_string).collect(),
        instead: vec![(CHAIN.into(), ours.into())],
    };
    Some(Concern::fault("static-key", text, remedy).credentials_in(group).unless_optional(container, name))
}

/// The container's variable that sends its token to another address than podvisa would.
pub fn own_authority(azure: &AzureIdentity, container: &UserContainer<'_>) -> Option<&'static str> {
    let bare = |url: &str| url.trim_start_matches("https://").trim_end_matches('/').to_lowercase();
    let is_usual =
        container.literal(AUTHORITY).is_some_and(|url| bare(url) == bare(azure.settings.authority()));
    (container.sets(AUTHORITY) && !is_usual && azure.sidecar().is_none()).then_some(AUTHORITY)
}

/// The CLI reads none of the variables. An image's entry point may sign it in, so admission stays quiet.
pub fn cli(azure: &AzureIdentity, container: &UserContainer<'_>) -> Option<Concern> {
    let runs = |word| container.words().any(|own| own == word);
    let login = match azure.sidecar() {
        Some(_) => "az login --identity",
        None => {
            r#"az login --service-principal -u "$AZURE_CLIENT_ID" -t "$AZURE_TENANT_ID" --federated-token "$(cat "$AZURE_FEDERATED_TOKEN_FILE")""#
        }
    };
    let text = format!("runs the Azure CLI, which is not signed in until it has run: {login}");
    (runs("az") && !runs("login")).then(|| Concern::warning("sign-in", text))
}
