//! What AWS's SDKs need in a container.

use std::sync::Arc;

use super::{
    chain::{CONFIG_FILE, Chain, Hop, LOAD_CONFIG},
    keys,
};
use crate::{
    decision::{
        allow::Named,
        container::UserContainer,
        finding::Concern,
        identity::{Content, Dir, EnvVar, File, Grant, Identity, Layout, OR_SKIP, Purpose},
        record::Record,
        sidecar::Part,
        sources::Sources,
        values::{Audience, Region},
    },
    providers::{
        aws::{
            Keys, NAME, Settings,
            arn::RoleArn,
            checks::concerns,
            endpoint::{Endpoint, Kind},
            signin::metadata,
            stores::minio,
        },
        ca_bundle::CaBundle,
    },
};

pub const ROLE: &str = "AWS_ROLE_ARN";
pub const TOKEN_FILE: &str = "AWS_WEB_IDENTITY_TOKEN_FILE";
pub const IRSA: [&str; 2] = [ROLE, TOKEN_FILE];
pub const POD_IDENTITY: [&str; 2] =
    ["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"];
pub const POD_IDENTITY_LABEL: &str = "eks.amazonaws.com/pod-identity";
pub const POD_IDENTITY_WHO: &str = "EKS Pod Identity";
pub const STATIC_KEY: &str = "AWS_ACCESS_KEY_ID";
/// boto3 reads only the first, and some SDKs only the second.
pub const REGIONS: [&str; 2] = ["AWS_DEFAULT_REGION", "AWS_REGION"];
const REGIONAL_STS: &str = "AWS_STS_REGIONAL_ENDPOINTS";
/// Rust's `object_store` ignores the first, so it gets an address on which nothing can listen. Its error shows that.
const NO_NODE: [(&str, &str); 2] =
    [("AWS_EC2_METADATA_DISABLED", "true"), ("AWS_METADATA_ENDPOINT", DEAD_END)];
pub const DEAD_END: &str = "http://127.0.0.1:0/podvisa-blocks-the-node-identity";
/// The names of the record's notes.
pub const CHAIN_NOTE: &str = "awsChain";
pub const STS_NOTE: &str = "awsSts";
/// Stands between the role that a pod has by default and its first.
pub const BY_WAY_OF: &str = " by way of ";
pub const TOKEN: &str = "token";
const DAY: i64 = 86_400;

#[derive(Debug)]
pub struct AwsIdentity {
    /// `None` with Pod Identity, where the node's agent looks up an association in EKS.
    pub role: Option<RoleArn>,
    pub audience: Audience,
    pub region: Option<Region>,
    pub region_purpose: Purpose,
    pub lifetime: i64,
    pub regional_sts: bool,
    pub session_name: Option<EnvVar>,
    pub endpoint: Option<Arc<Endpoint>>,
    pub chain: Option<Chain>,
    pub sidecar: Option<Part>,
    /// Whether SDKs are kept from falling back to the node's role.
    pub blocks_node: bool,
    pub settings: Arc<Settings>,
    pub keys: Arc<Keys>,
}

impl AwsIdentity {
    /// The audience for a role when no annotation names one.
    pub fn configured_audience(&self) -> &Audience {
        self.endpoint
            .as_ref()
            .and_then(|endpoint| endpoint.audience.as_ref())
            .unwrap_or(&self.settings.audience)
    }

    /// Its second role, and those of its profiles.
    pub fn hops(&self) -> impl Iterator<Item = &Hop> {
        self.chain.iter().flat_map(Chain::hops)
    }

    pub fn role(&self) -> Option<&RoleArn> {
        self.role.as_ref()
    }

    /// Whether another service than Amazon's holds the role.
    pub fn is_elsewhere(&self, role: &RoleArn) -> bool {
        !role.is_aws() || self.endpoint.as_ref().is_some_and(|endpoint| endpoint.kind != Kind::Aws)
    }

    /// Whether the container's own SDKs trade the token, and not a sidecar or the node's agent.
    pub fn is_web_identity(&self) -> bool {
        self.role().is_some() && self.sidecar.is_none()
    }

    pub fn cas(&self) -> Option<&CaBundle> {
        self.endpoint.as_ref()?.ca_bundle.as_ref()
    }

    /// Whether it has only the two variables that the EKS and Pod Identity webhooks give.
    fn is_plain(&self) -> bool {
        self.chain.is_none() && self.sidecar.is_none()
    }

    /// The variables of this mode, and of the other.
    fn modes(&self) -> ([&'static str; 2], [&'static str; 2]) {
        if self.role().is_some() { (IRSA, POD_IDENTITY) } else { (POD_IDENTITY, IRSA) }
    }
}

impl Identity for AwsIdentity {
    fn provider(&self) -> &str {
        NAME
    }

    fn who(&self) -> String {
        let first = self.role().map_or(POD_IDENTITY_WHO, |role| role);
        match self.second_role() {
            Some(hop) => format!("{}{BY_WAY_OF}{first}", hop.role),
            None => first.into(),
        }
    }

    fn named<'a>(&'a self, sources: &'a Sources<'_>) -> Vec<Named<'a>> {
        let named = |name: &str, key| Named { name: name.into(), by: sources.find(key) };
        let mut all = vec![match self.role() {
            Some(role) => named(role, &self.keys.role),
            None => named(POD_IDENTITY_WHO, &keys::POD_IDENTITY),
        }];
        // In MinIO it is the audience that chooses the role.
        if let Some((Kind::Minio, role)) =
            self.endpoint.as_ref().map(|endpoint| endpoint.kind).zip(self.role())
        {
            let by_audience = minio::role_for(role, &self.audience);
            all.extend((by_audience != **role).then(|| named(&by_audience, &self.keys.audience)));
        } else if self.role().is_some() {
            let by = sources.find(&self.keys.audience);
            all.extend(Named::audience(&self.audience, self.configured_audience(), by));
        }
        if let Some(Chain { default, profiles, .. }) = &self.chain {
            all.extend(default.iter().map(|hop| named(&hop.role, &keys::ASSUME_ROLE)));
            all.extend(profiles.iter().map(|(_, hop)| named(&hop.role, &keys::PROFILES)));
        }
        all
    }

    fn layout(&self) -> Layout<'_> {
        let irsa = Layout {
            volume: "aws-iam-token",
            mount_path: &self.settings.mount_path,
            token_path: TOKEN,
            audience: &self.audience,
            lifetime: self.lifetime,
            skip: Some(&self.keys.skip),
            ..Layout::default()
        };
        let agent = &self.settings.pod_identity;
        match self.role {
            Some(_) => irsa,
            None => Layout {
                volume: &agent.volume_name,
                mount_path: &agent.mount_path,
                token_path: &agent.token_path,
                // Keeps the pods of one rollout from all renewing at once.
                spread: if self.lifetime == DAY { 7200 } else { 0 },
                label: Some((POD_IDENTITY_LABEL, "enabled")),
                ..irsa
            },
        }
    }

    fn grant(&self, dir: &Dir<'_>) -> Grant {
        let mut variables = Vec::with_capacity(6);
        variables.extend(self.regional_sts.then(|| EnvVar::new(Purpose::Setting, REGIONAL_STS, "regional")));
        if let Some(region) = &self.region {
            variables
                .extend(REGIONS.map(|name| EnvVar::new(self.region_purpose, name, region).unless(&REGIONS)));
        }
        let (token_file, mut files) = (dir.file(self.layout().token_path), Vec::new());
        if let Some(chain) =
            self.chain.as_ref().filter(|chain| self.sidecar.is_none() || !chain.profiles.is_empty())
        {
            let web_identity = self.role().filter(|_| self.sidecar.is_none());
            let text = chain.config_file(web_identity.map(|role| (role, &*token_file)));
            let path = dir.own_name("config", "");
            variables.push(EnvVar::new(Purpose::Pointer, CONFIG_FILE, &dir.file(&path)));
            variables.push(EnvVar::new(Purpose::Setting, LOAD_CONFIG, "1"));
            files.push(File { path, content: Content::Kept(text) });
            // minio-go reads neither the file nor the variables that block the node, and tries this before the node.
            variables.extend(web_identity.map(|_| EnvVar::new(Purpose::Setting, POD_IDENTITY[0], DEAD_END)));
        }
        // Beside a file, Go's SDKs would prefer IRSA's variables and stay in the first role.
        if self.is_plain() || self.role().is_none() {
            let ([who, token], _) = self.modes();
            let first = self.role().map_or(&*self.settings.pod_identity.full_uri, |role| role);
            variables.push(EnvVar::new(Purpose::Identity, who, first));
            variables.push(EnvVar::new(Purpose::Pointer, token, &token_file));
        }
        if self.sidecar.is_some() {
            let of_sidecar = metadata::grant(dir);
            variables.extend(of_sidecar.variables);
            files.extend(of_sidecar.files);
        }
        variables.extend(self.session_name.clone());
        if let Some(endpoint) = &self.endpoint {
            variables.extend(endpoint.variables(dir));
            files.extend(endpoint.ca_bundle.as_ref().map(|bundle| bundle.file()));
        }
        if self.blocks_node {
            variables.extend(NO_NODE.map(|(name, value)| EnvVar::new(Purpose::Setting, name, value)));
        }
        Grant { variables, files }
    }

    fn leaves_alone(&self, container: &UserContainer<'_>, grant: &Grant) -> bool {
        let (ours, other) = self.modes();
        // The EKS webhook withholds the mount from a container that sets everything. That holds
        // here unless the container expects the token at our path.
        let sets_everything = self.endpoint.is_none()
            && container.sets(REGIONAL_STS)
            && container.sets_any(&REGIONS)
            && container.sets(ours[0])
            && grant.pointer().is_some_and(|pointer| container.overrides(pointer).is_some());
        self.is_plain() && (sets_everything || container.sets_any(&other))
    }

    /// The EKS webhook reads the same annotation, and its variables name only the first role.
    fn displaces(&self, container: &UserContainer<'_>) -> &'static [&'static str] {
        let is_first =
            |role: &RoleArn| container.value(ROLE).map_or(!container.sets(TOKEN_FILE), |own| own == &**role);
        if !self.is_plain() && self.role().is_some_and(is_first) { &IRSA } else { &[] }
    }

    fn objection(&self, container: &UserContainer<'_>, grant: &Grant) -> Option<String> {
        if self.is_plain() {
            return (self.role().is_some() && container.blanks.contains(&TOKEN_FILE)).then(|| {
                format!("sets {TOKEN_FILE} to nothing, which sends AWS SDKs to the node's role. {OR_SKIP}")
            });
        }
        if grant.pointer().is_some_and(|pointer| container.overrides(pointer).is_some()) {
            return Some(format!(
                "sets its own {CONFIG_FILE}. SDKs read only one such file, and the further roles stand in podvisa's. {OR_SKIP}"
            ));
        }
        let (_, other) = self.modes();
        let past_sidecar =
            self.sidecar.iter().flat_map(|_| [metadata::PASSWORD, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"]);
        let rivals = IRSA
            .into_iter()
            .chain(other)
            .chain(past_sidecar)
            .filter(|name| !self.displaces(container).contains(name));
        let is_rival = |name: &&str| match grant.variables.iter().find(|ours| ours.name == *name) {
            Some(ours) => {
                container.overrides(ours).is_some_and(|own| ours.value.is_some() || !own.is_empty())
            }
            None => container.sets(name),
        };
        let (rival, missed) = (
            rivals.into_iter().find(is_rival)?,
            if self.sidecar.is_some() { "ask the sidecar" } else { "take the further roles" },
        );
        Some(format!("sets {rival}, so some SDKs would not {missed}. {OR_SKIP}"))
    }

    fn sidecar(&self) -> Option<&Part> {
        self.sidecar.as_ref()
    }

    fn can_be_verified(&self) -> bool {
        true
    }

    fn note(&self, record: &mut Record) {
        let chain = self.chain.as_ref().map(|chain| (CHAIN_NOTE, &*chain.note));
        let sts = self.endpoint.as_ref().map(|endpoint| (STS_NOTE, endpoint.sts_url()));
        record.notes.extend(chain.into_iter().chain(sts).map(|(name, note)| (name.into(), note.into())));
    }

    fn concerns(&self, container: &UserContainer<'_>) -> Vec<Concern> {
        concerns::of(self, container)
    }
}
