//! What a container's own spec does to Application Default Credentials, and to Google's tools.
//!
//! The libraries take the file in `GOOGLE_APPLICATION_CREDENTIALS`, then gcloud's own file, then the
//! metadata server. gcloud and Terraform look at variables of their own before any of these.

use serde_json::Value;

use crate::{
    decision::{
        container::{FileContent, REQUESTS_CA_FILES, UserContainer},
        finding::{Concern, Remedy},
        plan::{Volumes, concerns::token_file},
        shape::{is_path, shown},
        values::quoted,
    },
    providers::{
        checks::ContainerOverride,
        gcp::{
            inject::{
                adc::CLI_FILE,
                identity::{CREDENTIALS, Delivery, GcpIdentity, MOUNT_PATH, PROJECT},
                keys,
            },
            settings::UsableProvider,
        },
    },
};

pub const PRIVATE_KEY: &str = "GOOGLE_PRIVATE_KEY";
const CLI_FOLDER: &str = "CLOUDSDK_CONFIG";
const USUAL_CLI_FOLDER: &str = ".config/gcloud";
/// Each with the tool that prefers it.
pub const TOOLS_CREDENTIALS: [(&str, &str); 10] = [
    ("CLOUDSDK_AUTH_ACCESS_TOKEN", "gcloud"),
    ("CLOUDSDK_AUTH_ACCESS_TOKEN_FILE", "gcloud"),
    ("GOOGLE_OAUTH_ACCESS_TOKEN", "Terraform"),
    ("GOOGLE_CREDENTIALS", "Terraform"),
    ("GOOGLE_CLOUD_KEYFILE_JSON", "Terraform"),
    ("GCLOUD_KEYFILE_JSON", "Terraform"),
    ("GOOGLE_CLOUD_CREDENTIALS", "the library for Ruby"),
    ("GOOGLE_CLOUD_CREDENTIALS_JSON", "the library for Ruby"),
    ("GOOGLE_CLOUD_KEYFILE", "the library for Ruby"),
    ("GCLOUD_KEYFILE", "the library for Ruby"),
];
/// These name another account to take with the pod's identity.
const TOOLS_ACCOUNTS: [(&str, &str); 2] = [
    ("CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT", "gcloud"),
    ("GOOGLE_IMPERSONATE_SERVICE_ACCOUNT", "Terraform"),
];

pub fn of(gcp: &GcpIdentity, container: &UserContainer<'_>) -> Vec<Concern> {
    let cli_file = container
        .literal(CLI_FILE)
        .filter(|path| !path.starts_with(MOUNT_PATH))
        .map(|_| (CLI_FILE, "gcloud"));
    let is_set = |(name, _): &(&str, &str)| container.sets(name);
    let preferred = |(name, tool): (&str, &str)| {
        Concern::warning("static-key", format!("sets {name}, which {tool} prefers to the pod's identity"))
    };
    let credentials = TOOLS_CREDENTIALS.into_iter().filter(is_set).chain(cli_file);
    let mut all: Vec<_> = credentials.map(|own| preferred(own).credentials_in(&[own.0])).collect();
    all.extend(TOOLS_ACCOUNTS.into_iter().filter(is_set).map(preferred).chain(unwritable_folder(container)));
    match gcp.delivery {
        Delivery::Metadata(_) => all.extend(before_the_metadata_server(container)),
        _ => all.extend(container.missing_file(&REQUESTS_CA_FILES, "Google's library for Python")),
    }
    all
}

fn before_the_metadata_server(container: &UserContainer<'_>) -> Vec<Concern> {
    let mut all = Vec::new();
    // In `env`, this makes podvisa leave the container alone. Here it comes by `envFrom`.
    if container.sets(CREDENTIALS) {
        let text = format!("sets {CREDENTIALS}, which Google's libraries prefer to the metadata sidecar");
        let remedy = Remedy::Remove {
            names: vec![CREDENTIALS.into()],
            instead: vec![(CREDENTIALS.into(), String::new())],
        };
        all.push(Concern::fault("static-key", text, remedy).credentials_in(&[CREDENTIALS]));
    }
    let effect = |libraries| format!("which keeps Google's {libraries} from the metadata sidecar");
    let is_off = |value: &str| !value.trim().eq_ignore_ascii_case("true");
    all.extend(container.unusable("NO_GCE_CHECK", is_off, &effect("libraries for Java and Python")));
    let asks = |value: &str| ["", "assume-present", "ping-only"].contains(&&*value.trim().to_lowercase());
    all.extend(container.unusable("METADATA_SERVER_DETECTION", asks, &effect("library for Node")));
    if container.sets(PRIVATE_KEY) && container.sets("GOOGLE_CLIENT_EMAIL") {
        let text = "sets GOOGLE_PRIVATE_KEY, which the library for Ruby prefers to the metadata sidecar";
        all.push(Concern::warning("static-key", text.into()).credentials_in(&[PRIVATE_KEY]));
    }
    const FILE: &str = "application_default_credentials.json";
    let own = container.literal(CLI_FOLDER).map(|folder| format!("{folder}/{FILE}"));
    if let Some(path) = own.or_else(|| container.in_home(&format!("{USUAL_CLI_FOLDER}/{FILE}")))
        && matches!(container.file(&path), FileContent::Text(_))
    {
        let text =
            format!("mounts {}, which Google's libraries prefer to the metadata sidecar", quoted(&path));
        all.push(Concern::fault("static-key", text, Remedy::None));
    }
    all
}

fn unwritable_folder(container: &UserContainer<'_>) -> Option<Concern> {
    container.whole.security_context.as_ref()?.read_only_root_filesystem.filter(|is_on| *is_on)?;
    container
        .words()
        .find(|word| ["gcloud", "gsutil", "bq", "cloud-sdk", "google-cloud-cli"].contains(word))?;
    let folder =
        container.literal(CLI_FOLDER).map(Into::into).or_else(|| container.in_home(USUAL_CLI_FOLDER));
    let is_home = |path: &str| path == "/root" || path.starts_with("/home");
    let is_writable = match &folder {
        Some(folder) => container.holders(folder).any(|mount| mount.read_only != Some(true)),
        None => {
            container.mounts.iter().any(|mount| mount.read_only != Some(true) && is_home(&mount.mount_path))
        }
    };
    let text = format!(
        "runs gcloud on a read-only root, where it stops since it cannot write its config. Mount an emptyDir and set {CLI_FOLDER} to it"
    );
    (!is_writable).then(|| Concern::warning("writable-folder", text))
}

/// An image or the program often names the project, so admission does not warn of this for every pod.
pub fn project(gcp: &GcpIdentity, container: &UserContainer<'_>) -> Option<Concern> {
    let has_project = gcp.variables.iter().any(|given| given.name == PROJECT)
        || container.sets_any(&[PROJECT, "GCLOUD_PROJECT"]);
    let text = format!(
        "has no {PROJECT}. Google's library for Node then asks Resource Manager, and fails without roles/browser. Set gcp.projectId in podvisa's config"
    );
    (!has_project && matches!(gcp.delivery, Delivery::File)).then(|| Concern::warning("project", text))
}

/// A program may need this for its own calls, so admission stays quiet.
pub fn quota(gcp: &GcpIdentity, container: &UserContainer<'_>) -> Option<Concern> {
    const QUOTA: &str = "GOOGLE_CLOUD_QUOTA_PROJECT";
    let effect = "so Google's library for Python signs in only if the principal has roles/serviceusage.serviceUsageConsumer there, which doctor does not try";
    let impersonates = gcp.choices.email.is_some() && matches!(gcp.delivery, Delivery::File);
    container.doubtful("project", QUOTA, effect).filter(|_| impersonates)
}

/// Why no library can use the container's credential file.
pub fn unusable(container: &UserContainer<'_>) -> Option<&'static str> {
    let path = container.literal(CREDENTIALS)?;
    Some(match file_of(container) {
        None if matches!(container.file(path), FileContent::Absent)
            && container.holders(path).next().is_some() =>
        {
            "which its volume lacks"
        }
        Some(Value::Null) => "which is not JSON",
        Some(file) if file["type"] == "external_account" && !file["audience"].is_string() => {
            "which has no audience"
        }
        Some(file) if has_foreign_audience(&file) => {
            "whose audience is neither identitynamespace:POOL:PROVIDER nor \
             //iam.googleapis.com/projects/NUMBER/locations/global/workloadIdentityPools/POOL/providers/PROVIDER"
        }
        _ => return None,
    })
}

/// Whether the file sends Google an audience of no form that it takes.
fn has_foreign_audience(file: &Value) -> bool {
    let is_foreign = |audience: &str| match provider(audience) {
        Some(name) if name.starts_with("projects/") => name.parse::<UsableProvider>().is_err(),
        _ => fleet_of(audience).is_none() && !audience.contains("//iam."),
    };
    is_for_google(file) && file["audience"].as_str().is_some_and(is_foreign)
}

pub fn is_for_google(file: &Value) -> bool {
    file["token_url"].as_str().is_none_or(|url| url.starts_with("https://sts.googleapis.com/"))
}

/// For a container that brings a credential file of its own beside a token.
pub fn own_file(
    gcp: &GcpIdentity,
    container: &UserContainer<'_>,
    volumes: &Volumes<'_>,
) -> Option<Vec<Concern>> {
    let path = container.literal(CREDENTIALS)?;
    let sets = format!("sets {CREDENTIALS} to {}", quoted(path));
    let fault =
        |why: &str| Some(vec![Concern::variable("static-key", CREDENTIALS, format!("{sets}, {why}"))]);
    if let Some(why) = unusable(container) {
        return fault(why);
    }
    let file = file_of(container)?;
    if file["type"] != "external_account" {
        return fault("which does not federate the pod's token");
    }
    let token = file["credential_source"]["file"].as_str()?;
    let named = format!("{sets}, whose token is {}", shown(token, is_path));
    let (asked, ours) = (file["audience"].as_str().unwrap_or_default(), gcp.federation.sts_audience());
    // Google takes a fleet's token only if its audience is the pool.
    let pool = fleet_of(asked).map(|(pool, _)| pool);
    let concern = match (pool, volumes.audience_at(container, token)) {
        (Some(pool), Some(audience)) if !["", pool].contains(&audience) => {
            let text = format!(
                "{named}, which is for {}. Google takes only one for the file's pool, {}",
                quoted(audience),
                quoted(pool)
            );
            Some(Concern::fault("token-file", text, Remedy::None))
        }
        // By default a provider takes only tokens for its own name.
        (None, Some(audience)) if provider(audience).zip(provider(asked)).is_some_and(|(a, b)| a != b) => {
            let text = format!(
                "{named}, which is for another provider than the file\n  the token: {}\n  the file:  {}",
                audience.escape_debug(),
                asked.escape_debug()
            );
            Some(Concern::warning("token-file", text))
        }
        _ => token_file(container, volumes, (CREDENTIALS, token), pool.unwrap_or(&gcp.audience), &named),
    };
    let federation = (asked != ours).then(|| {
        if asked.starts_with("https:") && provider(asked).is_some() {
            let text = format!(
                "{sets}, whose audience starts with https:. Google takes only one that starts with //"
            );
            return Concern::fault("own-file", text, Remedy::None);
        }
        let own = if pool.is_some() { asked.escape_debug().to_string() } else { quoted(asked) };
        let text = format!(
            "{sets}, whose audience is not this cluster's\n  the file:   {own}\n  the config: {ours}"
        );
        // A cluster has one provider in a pool, and may also be trusted by another pool.
        match pool.is_some() && pool == fleet_of(&ours).map(|(pool, _)| pool) {
            true => Concern::fault("own-file", text, Remedy::None),
            false => Concern::warning("own-file", text),
        }
    });
    let (own, asked_for) = (impersonated(&file), gcp.choices.email.as_deref());
    let account = (own != asked_for).then(|| {
        let name = |email: Option<&str>| email.map_or("its own principal".into(), quoted);
        let text = format!(
            "{sets}, which signs in as {}, where its ServiceAccount asks for {}",
            name(own),
            name(asked_for)
        );
        Concern::warning("own-identity", text)
    });
    let misread = misreadings(&file).filter(|_| volumes.audience_at(container, token).is_some());
    let misread = misread.map(|why| Concern::fault("own-file", format!("{sets}, {why}"), Remedy::None));
    Some([concern, federation, account].into_iter().flatten().chain(misread).collect())
}

/// How a credential file takes the kubelet's token for what it is not, or misdirects it.
fn misreadings(file: &Value) -> impl Iterator<Item = &'static str> {
    let is_for_jwts = |kind: &str| {
        let kind = kind.strip_prefix("urn:ietf:params:oauth:token-type:");
        matches!(kind, Some("jwt" | "id_token" | "idToken"))
    };
    let all = [
        (
            file["subject_token_type"].as_str().is_some_and(|kind| !is_for_jwts(kind)),
            "whose subject_token_type is not urn:ietf:params:oauth:token-type:jwt",
        ),
        (
            file["credential_source"]["format"]["type"] == "json",
            "which reads the token as JSON, where the kubelet writes text",
        ),
        (
            file["service_account_impersonation_url"].as_str().is_some_and(|url| !url.is_empty())
                && impersonated(file).is_none(),
            "whose service_account_impersonation_url does not end in :generateAccessToken",
        ),
    ];
    all.into_iter().filter_map(|(applies, why)| applies.then_some(why))
}

/// The resource name in an audience of plain federation.
fn provider(audience: &str) -> Option<&str> {
    audience.trim_start_matches("https:").strip_prefix("//iam.googleapis.com/")
}

/// The pool and the identity provider in an audience of a fleet.
pub fn fleet_of(sts_audience: &str) -> Option<(&str, &str)> {
    sts_audience.strip_prefix("identitynamespace:")?.split_once(':')
}

/// The container's credential file, which is null unless it is JSON.
pub fn file_of(container: &UserContainer<'_>) -> Option<Value> {
    let FileContent::Text(text) = container.file(container.literal(CREDENTIALS)?) else { return None };
    Some(serde_json::from_str(text).unwrap_or_default())
}

pub fn impersonated(file: &Value) -> Option<&str> {
    let (_, last) = file["service_account_impersonation_url"].as_str()?.rsplit_once('/')?;
    last.strip_suffix(":generateAccessToken")
}

/// The identity that a container chooses with its own file, or with the variable of a tool that impersonates.
pub fn chosen(gcp: &GcpIdentity, container: &UserContainer<'_>) -> ContainerOverride {
    let (file, mut chosen) = (file_of(container), ContainerOverride::default());
    let of_tool = || TOOLS_ACCOUNTS.iter().find_map(|(name, _)| container.literal(name));
    let email = file.as_ref().map_or(gcp.choices.email.as_deref(), impersonated).or_else(of_tool);
    chosen.has_own_credentials =
        file.as_ref().is_some_and(|file| file["audience"] != gcp.federation.sts_audience());
    if email != gcp.choices.email.as_deref() {
        let email = email.unwrap_or_default();
        let annotations = [(&keys::SWITCH, "true"), (&keys::GKE_ACCOUNT, email), (&gcp.keys.account, email)];
        chosen.annotations =
            annotations.map(|(key, value)| (key.name.to_string(), Some(value.into()))).into();
    }
    chosen
}
