//! Signs in to AWS or a store as an SDK in the container would.

use std::collections::HashMap;

use configparser::ini::Ini;

use super::{
    NAME,
    arn::{RoleArn, is_role},
    chain::{CONFIG_FILE, Hop},
    endpoint::STS_URL,
    exchange,
    identity::{POD_IDENTITY, REGIONS, ROLE, STATIC_KEY, TOKEN_FILE},
    metadata, minio, seaweedfs,
    sts::{self, ANY_REGION, Session, Sts},
};
use crate::{
    decision::shape::shown,
    exchange::{Error, Refusal, send},
    trust::Verdict,
    whoami::{Inside, Outcome, Problem},
};

const DEFAULT: &str = "default";
const NEAR: &str = "the sidecar or the node's agent";

pub async fn run(inside: &Inside) -> Vec<Outcome> {
    let explain = |refusal: &Refusal| {
        let of_amazon = || exchange::explain(refusal).map(|meaning| meaning.text);
        let is_second = refusal.service == sts::SECOND_HOP || refusal.description.contains("sts:AssumeRole ");
        let of_hop = super::hops::meaning(refusal).filter(|_| is_second);
        minio::meaning(refusal).or_else(|| seaweedfs::meaning(refusal)).or(of_hop).or_else(of_amazon)
    };
    let read = |file: &str| {
        Ini::new_cs()
            .read(inside.read(file)?)
            .map_err(|error| Problem::Setup(format!("cannot read {file}: {error}")))
    };
    let config = match inside.var(CONFIG_FILE).map(read).transpose() {
        Ok(config) => config.unwrap_or_default(),
        Err(problem) => return vec![Outcome::of(NAME, Err(problem), explain)],
    };
    let chosen = inside.var("AWS_PROFILE").unwrap_or(DEFAULT);
    let roles = config.iter().filter(|(_, keys)| keys.contains_key("role_arn"));
    let mut roles: Vec<_> = roles.map(|(name, _)| name.trim_start_matches("profile ")).collect();
    roles.sort_unstable();
    if roles.is_empty() && [ROLE, TOKEN_FILE, POD_IDENTITY[0]].iter().all(|name| inside.var(name).is_none()) {
        return Vec::new();
    }
    let signer = Signer { inside, config: &config };
    let mut outcomes = vec![Outcome::of(NAME, signer.who(chosen).await, explain)];
    // The others start from the same first role, and would repeat its fault.
    let is_source = |name: &str| {
        config.iter().any(|(_, keys)| keys.get("source_profile").and_then(Option::as_deref) == Some(name))
    };
    for name in roles.into_iter().filter(|name| *name != chosen && !is_source(name)) {
        if outcomes[0].result.is_ok() {
            outcomes.push(Outcome::of(&format!("{NAME}, profile {name}"), signer.who(name).await, explain));
        }
    }
    outcomes
}

struct Signer<'a> {
    inside: &'a Inside,
    /// By section and key.
    config: &'a HashMap<String, HashMap<String, Option<String>>>,
}

impl Signer<'_> {
    async fn who(&self, profile: &str) -> Result<String, Problem> {
        self.inside.forbid(STATIC_KEY)?;
        let session = self.session(profile, 0).await?;
        // MinIO lets anyone sign in, so only its policy shows whether the pod has access.
        let url = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", STS_URL]
            .iter()
            .find_map(|name| self.inside.var(name));
        let Some(url) = url.filter(|_| session.arn.starts_with("arn:minio:")) else { return Ok(session.arn) };
        match minio::ask(&self.sts(&session.arn, None)?, url, &session).await? {
            Verdict::Differs(why) => {
                let lines = why.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
                Err(Problem::Setup(lines.collect::<Vec<_>>().join("; ")))
            }
            Verdict::TooWide(remark) | Verdict::CannotTell(remark) => {
                Ok(format!("{}, but {remark}", session.arn))
            }
            _ => Ok(session.arn),
        }
    }

    async fn session(&self, profile: &str, depth: usize) -> Result<Session, Problem> {
        let section = if profile == DEFAULT { DEFAULT.into() } else { format!("profile {profile}") };
        let key = |key: &str| self.config.get(&section)?.get(key)?.as_deref();
        let Some(role) = key("role_arn") else {
            return match (self.inside.var(ROLE), self.inside.var(TOKEN_FILE)) {
                _ if profile != DEFAULT && !self.config.contains_key(&section) && !self.config.is_empty() => {
                    Err(Problem::Setup(format!("{CONFIG_FILE} has no profile {profile}")))
                }
                (None, None) => self.container().await,
                _ => {
                    self.web_identity(self.inside.require(ROLE)?, self.inside.require(TOKEN_FILE)?, None)
                        .await
                }
            };
        };
        let name = key("role_session_name");
        let from = match (key("web_identity_token_file"), key("source_profile")) {
            (Some(file), _) => return self.web_identity(role, file, name).await,
            (_, Some(source)) if depth < 8 => Box::pin(self.session(source, depth + 1)).await?,
            (_, None) if key("credential_source") == Some("EcsContainer") => self.container().await?,
            _ => {
                return Err(Problem::Setup(format!(
                    "the profile {profile} does not start from the pod's token"
                )));
            }
        };
        let unusable = |expected| Problem::Setup(format!("the profile {profile} is not usable: {expected}"));
        let external_id = key("external_id").map(str::parse).transpose().map_err(unusable)?;
        let hop = Hop { role: role.parse().map_err(unusable)?, external_id };
        Ok(self.sts(role, name)?.assume(&from.credentials, &hop).await?)
    }

    async fn web_identity(&self, role: &str, file: &str, name: Option<&str>) -> Result<Session, Problem> {
        Ok(self.sts(role, name)?.web_identity(role, &self.inside.read(file)?).await?)
    }

    async fn container(&self) -> Result<Session, Problem> {
        let inside = self.inside;
        let password = match inside.var(POD_IDENTITY[1]) {
            Some(file) => inside.read(file)?,
            None => inside.var(metadata::PASSWORD).unwrap_or_default().into(),
        };
        let request =
            inside.near_client()?.get(inside.require(POD_IDENTITY[0])?).header("Authorization", &password);
        let body = send(NEAR, request, &password).await?;
        let reply: serde_json::Value = serde_json::from_str(&body).unwrap_or_default();
        let account = reply["AccountId"].as_str().map(|account| format!(" in account {account}"));
        let unnamed = || format!("the role that EKS associates{}", account.unwrap_or_default());
        Ok(Session {
            arn: reply["RoleArn"].as_str().map_or_else(unnamed, Into::into),
            credentials: serde_json::from_str(&body).map_err(|_| Error::Garbled(NEAR))?,
        })
    }

    fn sts(&self, role: &str, session_name: Option<&str>) -> Result<Sts, Problem> {
        // STS would quote it in its refusal.
        if !is_role(role) {
            return Err(Problem::Setup(format!("the role {} is not an ARN", shown(role, is_role))));
        }
        let inside = self.inside;
        let region = REGIONS.iter().find_map(|name| inside.var(name));
        let (amazons, home) =
            role.parse().ok().and_then(|role: RoleArn| sts::amazons_address(&role, region)).unzip();
        let own = inside.var(STS_URL).or(inside.var("AWS_ENDPOINT_URL")).map(String::from);
        let missing = || Problem::Setup(format!("{role} is not Amazon's role, and {STS_URL} is not set"));
        let region = region.filter(|_| own.is_some()).map(String::from).or(home);
        Ok(Sts {
            client: inside.client("AWS_CA_BUNDLE")?,
            url: own.or(amazons).ok_or_else(missing)?,
            region: region.unwrap_or_else(|| ANY_REGION.into()),
            session_name: session_name
                .or(inside.var("AWS_ROLE_SESSION_NAME"))
                .unwrap_or("podvisa-whoami")
                .into(),
            seconds: 900,
        })
    }
}
