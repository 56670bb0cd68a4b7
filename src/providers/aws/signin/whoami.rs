//! Signs in to AWS or a store as an SDK in the container would.

use super::{
    metadata,
    profiles::{self, Profiles, Route},
    sts::{self, ANY_REGION, Start, Sts},
};
use crate::{
    decision::{container::UserContainer, finding::Severity, identity::Purpose, shape::shown},
    providers::aws::{
        Keys, NAME, Settings,
        arn::{RoleArn, is_role},
        checks::concerns::{self, ANY_URL},
        endpoint::STS_URL,
        inject::{
            chain::{CONFIG_FILE, Hop},
            identity::{AwsIdentity, POD_IDENTITY, REGIONS, ROLE, STATIC_KEY, TOKEN_FILE},
        },
    },
    signin::{
        TokenSource,
        container::{Answer, ContainerEnv},
        exchange::Error,
    },
};

/// A login and its token, under the name that `whoami` reports.
type Logins = Vec<(String, Result<(Sts, TokenSource), Error>)>;

pub async fn run(env: &ContainerEnv) -> Vec<Answer> {
    let in_home = |usual| Some(format!("{}/{usual}", env.var("HOME")?.trim_end_matches('/')));
    let files = profiles::FILES
        .map(|(variable, usual, _)| env.var(variable).map(Into::into).or_else(|| in_home(usual)));
    let logins =
        env.inspect(&Vec::from_iter(files.into_iter().flatten()), |container| logins(env, container));
    let store = ["AWS_ENDPOINT_URL_S3", ANY_URL, STS_URL].iter().find_map(|name| env.var(name));
    let mut answers = Vec::<Answer>::new();
    for (name, login) in logins.flatten().unwrap_or_else(|error| vec![(NAME.into(), Err(error))]) {
        let who = async {
            let (sts, token) = login?;
            sts.who(&env.context(env.var("AWS_CA_BUNDLE"), token)?, store).await
        };
        answers.push(Answer::of(&name, who.await));
        // The other profiles start from the same first role, and would repeat its fault.
        if answers[0].result.is_err() {
            break;
        }
    }
    answers
}

fn role(text: &str) -> Result<RoleArn, Error> {
    // STS would quote it in its refusal.
    let unusable = || Error::Setup(format!("the role {} is not a role's ARN", shown(text, is_role)));
    text.parse().ok().or_else(|| RoleArn::without_account(text)).ok_or_else(unusable)
}

/// The identity that the variables show, for the checks that `doctor` runs on a container.
fn identity(env: &ContainerEnv) -> Result<AwsIdentity, Error> {
    let (settings, is_irsa) = (Settings::default(), env.var(ROLE).or(env.var(TOKEN_FILE)).is_some());
    Ok(AwsIdentity {
        role: is_irsa.then(|| role(env.require(ROLE)?)).transpose()?,
        audience: settings.audience.clone(),
        region: None,
        region_purpose: Purpose::Setting,
        lifetime: settings.token_expiration.0,
        regional_sts: false,
        session_name: None,
        endpoint: None,
        chain: None,
        sidecar: None,
        blocks_node: false,
        keys: Keys::new(&settings.annotation_prefix).into(),
        settings: settings.into(),
    })
}

/// The chosen profile comes first. There are none if the container has no AWS identity.
fn logins(env: &ContainerEnv, container: &UserContainer<'_>) -> Result<Logins, Error> {
    let aws = identity(env)?;
    let profiles = Profiles::read(&aws, container);
    let (chosen, others) = (profiles.route(), profiles.other_routes());
    if aws.role().is_none() && env.var(POD_IDENTITY[0]).is_none() && chosen.is_none() && others.is_empty() {
        return Ok(Vec::new());
    }
    env.forbid(STATIC_KEY)?;
    // A fault for one SDK, or a profile in a file that is not here, must not keep another container from starting.
    let concerns = match env.is_on_behalf {
        true => Vec::from_iter(env.var(CONFIG_FILE).and_then(|_| profiles.concern())),
        false => concerns::of(&aws, container),
    };
    if let Some(fault) = concerns.into_iter().find(|it| it.severity == Severity::Fault) {
        return Err(Error::Setup(format!("the container {}", fault.text)));
    }
    let first = aws.role().map(|role| env.require(TOKEN_FILE).map(|file| (&**role, file))).transpose()?;
    if let (None, None, Some(file)) = (&chosen, first, env.var(CONFIG_FILE)) {
        // Without its file, a chain of roles would seem to be a container that asks an endpoint.
        TokenSource::File(file.into()).read()?;
    }
    let own_url = [STS_URL, ANY_URL]
        .iter()
        .find_map(|name| env.var(name))
        .filter(|_| !concerns::ignores_urls(container));
    let chosen = (NAME.into(), chosen.unwrap_or(Route { first, ..Route::default() }));
    let others = others.into_iter().map(|(name, route)| (format!("{NAME}, profile {name}"), route));
    Ok([chosen].into_iter().chain(others).map(|(name, route)| (name, login(env, &route, own_url))).collect())
}

fn login(env: &ContainerEnv, route: &Route<'_>, own_url: Option<&str>) -> Result<(Sts, TokenSource), Error> {
    let hop = |(arn, external_id): &(&str, Option<&str>)| {
        let external_id = external_id.map(str::parse).transpose();
        let unusable = |expected| Error::Setup(format!("a profile's external_id is not usable: {expected}"));
        Ok(Hop { role: role(arn)?, external_id: external_id.map_err(unusable)? })
    };
    let hops = route.hops.iter().map(hop).collect::<Result<Vec<_>, Error>>()?;
    let (start, token) = match (route.first, env.var(POD_IDENTITY[1])) {
        (Some((role, file)), _) => (Start::WebIdentity(role.into()), TokenSource::File(file.into())),
        (None, file) => {
            let password = TokenSource::Given(env.var(metadata::PASSWORD).unwrap_or_default().into());
            (
                Start::Container(env.require(POD_IDENTITY[0])?.into()),
                file.map_or(password, |file| TokenSource::File(file.into())),
            )
        }
    };
    let region = REGIONS.iter().find_map(|name| env.var(name));
    let (url, region) = match route
        .first
        .map(|(arn, _)| role(arn))
        .transpose()?
        .as_ref()
        .or(hops.first().map(|hop| &hop.role))
    {
        Some(role) => sts::address(role, own_url, region)
            .ok_or_else(|| Error::Setup(format!("{role} is not Amazon's role, and {STS_URL} is not set")))?,
        // The endpoint alone calls STS.
        None => (String::new(), region.unwrap_or(ANY_REGION).into()),
    };
    let session_name =
        route.session_name.or(env.var("AWS_ROLE_SESSION_NAME")).unwrap_or("podvisa-whoami").into();
    Ok((Sts { url, region, session_name, seconds: 900, start, hops }, token))
}
