//! What a container's own spec does to the credential chains of AWS's SDKs.
//!
//! | SDK | Takes the first of |
//! |---|---|
//! | boto3, the CLI | keys in variables, a profile's role, web identity, a profile's keys, the container endpoint |
//! | JavaScript | keys in variables, a profile, web identity, the container endpoint |
//! | Go, Java | keys in variables, web identity, a profile, the container endpoint |

use crate::{
    decision::{
        container::UserContainer,
        finding::{Concern, Danger, Remedy},
        identity::{EnvVar, Identity, Purpose},
        values::is_made_of,
    },
    providers::aws::{
        arn::{PARTITIONS, RoleArn, is_region_in},
        endpoint::STS_URL,
        inject::identity::{AwsIdentity, REGIONS, ROLE, STATIC_KEY, TOKEN_FILE},
        signin::{profiles::Profiles, sts::amazons_address},
    },
};

const SECRET_KEY: &str = "AWS_SECRET_ACCESS_KEY";
pub const ANY_URL: &str = "AWS_ENDPOINT_URL";
/// boto3 takes the first that is set, and the SDK for Go reads only the first.
const CA_FILES: [&str; 2] = ["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"];
/// Each key's ID, the variables that may hold its secret, and who prefers it.
pub const STATIC_KEYS: [(&str, &[&str], &str); 3] = [
    (STATIC_KEY, &[SECRET_KEY], "AWS SDKs prefer"),
    ("AWS_ACCESS_KEY", &["AWS_SECRET_KEY", SECRET_KEY], "the SDKs for Go, Java 1 and Ruby prefer"),
    ("AMAZON_ACCESS_KEY_ID", &["AMAZON_SECRET_ACCESS_KEY"], "the SDK for Ruby prefers"),
];
const GLOBAL: &str = "aws-global";
const IGNORE_URLS: &str = "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS";

pub fn of(aws: &AwsIdentity, container: &UserContainer<'_>) -> Vec<Concern> {
    if let Some(concern) = own_store(aws, container) {
        return vec![concern];
    }
    let mut all: Vec<_> =
        static_keys(container).into_iter().chain(Profiles::read(aws, container).concern()).collect();
    all.extend(boto3_settings(aws, container));
    match aws.role().filter(|_| aws.sidecar().is_none()) {
        Some(role) => all.extend(web_identity(aws, role, container)),
        None => all.extend(container_endpoint(aws, container)),
    }
    all
}

/// Keys beside an address that is not Amazon's are no leftover, and removing them would lock the container out.
fn own_store(aws: &AwsIdentity, container: &UserContainer<'_>) -> Option<Concern> {
    let is_elsewhere = |name: &&str| container.sets(name) && !container.literal(name).is_some_and(is_amazons);
    let has_keys = container.sets(STATIC_KEY) && container.sets(SECRET_KEY) && aws.endpoint.is_none();
    let address = [ANY_URL, "AWS_ENDPOINT_URL_S3"].into_iter().filter(|_| has_keys).find(is_elsewhere)?;
    let text = format!(
        "sets {STATIC_KEY} and {address}, so it uses a service of its own and not the pod's identity"
    );
    Some(Concern::warning("static-key", text).credentials_in(&[STATIC_KEY, SECRET_KEY]))
}

fn static_keys(container: &UserContainer<'_>) -> Option<Concern> {
    if !container.sets(STATIC_KEY) {
        return STATIC_KEYS.into_iter().filter(|(name, ..)| container.sets(name)).find_map(
            |(name, secrets, who)| {
                let secret = secrets.iter().find(|secret| container.sets(secret))?;
                let text = format!("sets {name}, which {who} to the pod's identity");
                Some(Concern::warning("static-key", text).credentials_in(&[name, secret]))
            },
        );
    }
    let text = match container.sets(SECRET_KEY) || container.has_env_from {
        true => format!("sets {STATIC_KEY}, which AWS SDKs prefer to the pod's identity"),
        false => format!("sets {STATIC_KEY} without {SECRET_KEY}, which stops boto3 and the AWS CLI"),
    };
    let names = [STATIC_KEY, SECRET_KEY, "AWS_SESSION_TOKEN"].into_iter().filter(|name| container.sets(name));
    // The SDKs take a blank key for none.
    let instead = names.clone().map(|name| (name.into(), String::new())).collect();
    let remedy = Remedy::Remove { names: names.map(Into::into).collect(), instead };
    let concern = Concern::fault("static-key", text, remedy).credentials_in(&[STATIC_KEY, SECRET_KEY]);
    Some(concern.unless_optional(container, STATIC_KEY))
}

/// boto3 makes no client while one of these has a value that it does not know, and a blank one counts.
fn boto3_settings(aws: &AwsIdentity, container: &UserContainer<'_>) -> impl Iterator<Item = Concern> {
    const DEFAULTS_MODES: [&str; 6] = ["legacy", "standard", "in-region", "cross-region", "mobile", "auto"];
    let check = |name, is_usable: &dyn Fn(&str) -> bool| {
        container.unusable(name, is_usable, "which stops boto3 and the AWS CLI")
    };
    let all = [
        check("AWS_MAX_ATTEMPTS", &|own| own.trim().parse::<u32>().is_ok()),
        check("AWS_RETRY_MODE", &|own| ["legacy", "standard", "adaptive"].contains(&own)),
        check("AWS_DEFAULTS_MODE", &|own| DEFAULTS_MODES.contains(&&*own.to_lowercase())),
        // podvisa fills in a blank variable that it has a value for.
        check(CA_FILES[0], &|own| aws.cas().is_some() || !own.is_empty()),
    ];
    all.into_iter().flatten()
}

fn host(url: &str) -> &str {
    url.strip_prefix("https://")
        .and_then(|rest| rest.split('/').next())
        .unwrap_or_default()
        .trim_end_matches(":443")
}

pub fn is_amazons(url: &str) -> bool {
    const DUAL_STACK: [&str; 2] = ["api.aws", "api.amazonwebservices.com.cn"];
    let mut domains = PARTITIONS.iter().map(|partition| partition.domain).chain(DUAL_STACK);
    domains.any(|domain| host(url).ends_with(&format!(".{domain}")))
}

pub fn is_amazons_sts(url: &str) -> bool {
    is_amazons(url) && host(url).split('.').any(|label| matches!(label, "sts" | "sts-fips"))
}

pub fn ignores_urls(container: &UserContainer<'_>) -> bool {
    container.literal(IGNORE_URLS).is_some_and(|on| on.eq_ignore_ascii_case("true"))
}

/// The container's variable that sends its token to another address than podvisa would.
pub fn own_sts(aws: &AwsIdentity, container: &UserContainer<'_>) -> Option<&'static str> {
    let names: &[_] = if aws.endpoint.is_some() { &[STS_URL] } else { &[STS_URL, ANY_URL] };
    let is_usual =
        |url: &str| aws.endpoint.as_ref().map_or_else(|| is_amazons_sts(url), |ours| ours.sts_url() == url);
    let name = names.iter().copied().find(|name| container.sets(name))?;
    (!ignores_urls(container) && aws.sidecar().is_none() && !container.literal(name).is_some_and(is_usual))
        .then_some(name)
}

fn web_identity(aws: &AwsIdentity, role: &RoleArn, container: &UserContainer<'_>) -> Vec<Concern> {
    let mut all = Vec::new();
    let mut check = |name: &str, is_usable: &dyn Fn(&str) -> bool, effect: &str| {
        all.extend(container.unusable(name, |value| value.is_empty() || is_usable(value), effect));
    };
    let is_at_amazon = aws.endpoint.is_none() && role.is_aws();
    check(
        ROLE,
        &|own| !is_at_amazon || own.parse::<RoleArn>().is_ok_and(|role| &*role == own),
        "which is not a role's ARN, so STS refuses every SDK",
    );
    check(
        "AWS_ROLE_SESSION_NAME",
        &|name| aws.chain.is_some() || ((2..=64).contains(&name.len()) && is_made_of(name, "_+=,.@-")),
        "and STS takes only 2 to 64 letters, digits and characters of _+=,.@-",
    );
    check(
        "AWS_STS_REGIONAL_ENDPOINTS",
        &|value| ["regional", "legacy"].contains(&value),
        "which stops boto3 and the AWS CLI: they take regional or legacy",
    );
    if is_at_amazon && container.sets_any(&REGIONS) && !container.sets_any(&[STS_URL, ANY_URL]) {
        let own = container.literal(ROLE).and_then(|own| own.parse::<RoleArn>().ok());
        let partition = own.as_ref().unwrap_or(role).partition();
        let is_region = |region: &str| region == GLOBAL || is_region_in(partition, region);
        let effect = format!(
            "which is not a region of the partition {partition}, so SDKs that read it cannot reach STS"
        );
        REGIONS.iter().for_each(|name| check(name, &is_region, &effect));
    }
    all.extend(stray_token(aws, role, container));
    let (files, who) = match container.sets(CA_FILES[0]) || aws.cas().is_some() {
        true => (&CA_FILES[..1], "boto3, the AWS CLI and the SDK for Go"),
        false => (&CA_FILES[1..], "boto3 and the AWS CLI"),
    };
    all.extend(container.missing_file(files, who));
    all
}

/// Whether the container's SDKs would send its token to another address than the config's.
fn stray_token(aws: &AwsIdentity, role: &RoleArn, container: &UserContainer<'_>) -> Option<Concern> {
    const SIGN_IN_THERE: &str =
        "boto3 and the SDKs for JavaScript and Go then send its token there, and not to Amazon's STS";
    const ADD_ENDPOINT: &str = "add the role's service to aws.endpoints in podvisa's config";
    if aws.endpoint.is_some() {
        let effect = "so its SDKs send its token to Amazon and not to the configured endpoint";
        let concern =
            container.harmful("endpoint", IGNORE_URLS, effect).filter(|_| ignores_urls(container))?;
        return Some(concern.with(Danger::StrayToken("Remove the variable".into())));
    }
    match own_sts(aws, container) {
        Some(STS_URL) => Some(Concern::warning("endpoint", format!("sets {STS_URL}: {SIGN_IN_THERE}"))),
        _ if !role.is_aws() => {
            let text = format!(
                "would send its token for {role}, which is not Amazon's role, to an STS that the config does not name"
            );
            let danger = Danger::StrayToken(format!("Correct {}, or {ADD_ENDPOINT}", aws.keys.role.name));
            Some(Concern::warning("endpoint", text).with(danger))
        }
        Some(name) => {
            let at_amazon = container.literal(name).filter(|url| is_amazons(url));
            let in_address = at_amazon.into_iter().flat_map(|url| host(url).split('.'));
            let mut regions = REGIONS
                .iter()
                .filter_map(|name| container.literal(name))
                .chain(aws.region.as_deref())
                .chain(in_address);
            let (sts, _) =
                amazons_address(role, regions.find(|region| is_region_in(role.partition(), region)))?;
            let danger = match at_amazon {
                // With an address of Amazon's for one service, no other STS can be meant.
                Some(_) => Danger::StrayTokenWithout(EnvVar::new(Purpose::Identity, STS_URL, &sts)),
                None => Danger::StrayToken(format!(
                    "Use AWS_ENDPOINT_URL_S3 or the like in its place, or set {STS_URL}, or {ADD_ENDPOINT}"
                )),
            };
            let text = format!("sets {name}, which counts for every service: {SIGN_IN_THERE}");
            // Emulators of AWS, which do answer for STS, give every role the account of zeros.
            let remedy = match role.account() {
                "000000000000" => Remedy::None,
                _ => Remedy::Set(vec![(STS_URL.into(), sts)]),
            };
            Some(Concern::fault("endpoint", text, remedy).with(danger).unless_optional(container, name))
        }
        None => None,
    }
}

fn container_endpoint(aws: &AwsIdentity, container: &UserContainer<'_>) -> Vec<Concern> {
    const RELATIVE: &str = "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI";
    const TOKEN: &str = "AWS_CONTAINER_AUTHORIZATION_TOKEN";
    let relative = container.harmful("endpoint", RELATIVE, "so AWS SDKs ask ECS's address for credentials");
    let is_agents = aws.sidecar().is_none();
    let token = match is_agents {
        true => {
            container.doubtful("static-key", TOKEN, "which some AWS SDKs send in place of the pod's token")
        }
        false => container.harmful("static-key", TOKEN, "so the sidecar turns its SDKs away"),
    };
    // In `env`, podvisa removes this or refuses the pod. Here it comes by `envFrom`.
    let web_identity =
        container.harmful("token-file", TOKEN_FILE, "which AWS SDKs prefer to container credentials");
    let web_identity = web_identity.filter(|_| aws.displaces(container).is_empty());
    let agent = aws.settings.pod_identity.full_uri.parse::<http::Uri>().ok().filter(|_| is_agents);
    let proxy = agent.as_ref().and_then(http::Uri::host).and_then(|host| {
        let proxy = container.proxy_for("HTTP_PROXY", host)?;
        let text = format!("sets {proxy}, so its NO_PROXY must list {host} for the SDK for Go to reach the Pod Identity agent");
        Some(Concern::warning("proxy", text))
    });
    [relative, token, web_identity, proxy].into_iter().flatten().collect()
}

/// An image or the program often sets the region, so admission does not warn of this for every pod.
pub fn region(aws: &AwsIdentity, container: &UserContainer<'_>) -> Option<Concern> {
    const WHERE: &str = "Set aws.region in podvisa's config, or podvisa.dev/aws-region";
    let amazons = aws.role().filter(|role| role.is_aws() && aws.is_web_identity() && aws.endpoint.is_none());
    if let Some((role, region)) = amazons.zip(aws.region.as_deref())
        && !is_region_in(role.partition(), region)
        && region != GLOBAL
        && !container.sets_any(&[REGIONS[0], REGIONS[1], STS_URL, ANY_URL])
    {
        let text = format!(
            "gets the region {region}, which is not one of the partition {}, so its SDKs cannot reach STS. {WHERE}",
            role.partition()
        );
        return Some(Concern::fault("region", text, Remedy::None));
    }
    let text = match REGIONS.map(|name| container.sets(name)) {
        [false, false] if aws.region.is_none() => {
            let effect = if aws.is_web_identity() { "the SDK for Go cannot form the address of STS" } else { "most clients cannot be made" };
            format!("has no region. Unless its image or its code sets one, {effect}. {WHERE}")
        }
        [false, true] => "sets AWS_REGION and not AWS_DEFAULT_REGION, the only one that boto3 reads".into(),
        [true, false] => "sets AWS_DEFAULT_REGION and not AWS_REGION, the only one that the SDKs for JavaScript and Java read".into(),
        _ => return None,
    };
    Some(Concern::warning("region", text))
}
