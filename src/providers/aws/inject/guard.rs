//! `request.rs` again, in CEL.

use super::{
    chain,
    identity::{BY_WAY_OF, CHAIN_NOTE, IRSA, POD_IDENTITY, POD_IDENTITY_WHO, ROLE, STS_NOTE, TOKEN_FILE},
    keys,
    mode::DefaultMode,
};
use crate::{
    decision::{
        guard::{
            Rule,
            cel::{self, ACCOUNT_NAME, SUBJECT, literal},
        },
        keys::Key,
        sidecar::LOOPBACK,
        sources::Origin,
    },
    providers::aws::{Aws, arn::PARTITIONS, endpoint::STS_URL},
};

pub fn rule(aws: &Aws) -> Rule {
    let (settings, keys) = (&aws.settings, &aws.keys);
    let is_for = |namespace: &str, name: &str| match namespace {
        "*" => format!("{ACCOUNT_NAME} == {}", literal(name)),
        _ => format!("{SUBJECT} == {}", literal(&format!("{namespace}/{name}"))),
    };
    let listed = aws
        .pod_identities
        .iter()
        .filter(|(namespace, _)| *namespace != "*")
        .map(|(namespace, name)| (is_for(namespace, name), "true".into()));
    let entries = aws.roles.iter().map(|(namespace, name, entry)| {
        (
            is_for(namespace, name),
            literal(&[&keys.role, &keys.audience].map(|key| entry.get(&key.name).unwrap_or_default())),
        )
    });
    let is_own = |key: &Key| format!("{} != ''", cel::value(Origin::ServiceAccount, key));
    let from_entry_or = |at: usize, key: &Key| {
        format!("(variables.awsUsesEntry ? string(variables.awsEntry[{at}]) : {})", cel::nearest(key))
    };

    let mut variables =
        [cel::first_match("awsListed", listed, "false"), cel::first_match("awsEntry", entries, "[]")]
            .concat();
    let (own_role, own_switch) = (is_own(&keys.role), is_own(&keys::POD_IDENTITY));
    let partition = PARTITIONS.iter().map(|partition| {
        format!(
            "(region.startsWith({}) ? {} : '')",
            literal(partition.region_prefix),
            literal(partition.name)
        )
    });
    let region = cel::nearest_or(&keys::REGION, settings.region.as_deref().unwrap_or_default());
    let account = literal(&format!(":iam::{}:role/", settings.account_id.as_deref().unwrap_or_default()));
    variables.extend(
        [
            ("awsSwitch", cel::asks(&cel::nearest(&keys::POD_IDENTITY))),
            ("awsUsesEntry", format!("size(variables.awsEntry) > 0 && !({own_role}) && !({own_switch} && variables.awsSwitch)")),
            ("awsPodIdentity", format!("variables.awsListed == true || (variables.awsSwitch && !variables.awsUsesEntry && ({own_switch} || !({own_role})))")),
            ("awsRole", format!("variables.awsPodIdentity ? '' : {}", from_entry_or(0, &keys.role))),
            ("awsArnStart", format!("'arn:' + [{region}].map(region, {})[0] + {account}", cel::first(partition))),
        ]
        .map(|(name, expression)| (name.into(), expression)),
    );
    let asked = |key| format!("[{}].map(v, {} ? v : '')[0]", cel::nearest(key), cel::asks("v"));
    let complete = |role: &str| format!("({role}.contains(':') ? '' : variables.awsArnStart) + {role}");
    let endpoints = settings.endpoints.iter().map(|endpoint| {
        let audience = endpoint.audience.as_deref().unwrap_or(&settings.audience);
        (
            format!("variables.awsRole != '' && variables.awsFirst.matches({})", literal(&endpoint.regex())),
            literal(&[endpoint.sts_url(), audience]),
        )
    });
    let profiles = format!(
        "variables.awsProfiles.findAll({}).map(entry, entry.trim()).filter(entry, entry != '').join(',')",
        literal(&format!("[^{}]+", chain::SEPARATORS))
    );
    let external_id = format!("(variables.awsSecond == '' ? '' : {})", cel::nearest(&keys::EXTERNAL_ID));
    variables.extend(
        [
            ("awsFirst", complete("variables.awsRole")),
            ("awsSecond", asked(&keys::ASSUME_ROLE)),
            ("awsProfiles", asked(&keys::PROFILES)),
            ("awsChain", format!("variables.awsSecond + variables.awsProfiles == '' ? '' : {external_id} + ' ' + {profiles}")),
        ]
        .map(|(name, expression)| (name.into(), expression)),
    );
    variables.extend(cel::first_match("awsEndpoint", endpoints, &literal(&["", &*settings.audience])));
    variables.push(("awsSidecar".into(), has_sidecar(settings.mode)));
    let asks_further =
        [&keys::ASSUME_ROLE, &keys::PROFILES].map(|key| cel::asks(&cel::value(Origin::ServiceAccount, key)));
    let is_led = format!(
        "(variables.awsSidecar ? {} : {}) && !{}",
        cel::sets_all(&POD_IDENTITY),
        cel::sets_any(&[chain::CONFIG_FILE]),
        cel::sets_any(&IRSA)
    );
    let by_mode =
        |pod_identity: String, irsa: String| format!("(variables.awsPodIdentity ? {pod_identity} : {irsa})");
    let serves = |ours: [&str; 2], other: [&str; 2]| {
        format!("({} || {})", cel::sets_all(&ours), cel::sets_any(&other))
    };
    Rule {
        variables,
        asks: format!("variables.awsPodIdentity || variables.awsRole != '' || {}", cel::any(asks_further)),
        who: format!(
            "(variables.awsSecond == '' ? '' : {} + {}) + {}",
            complete("variables.awsSecond"),
            literal(BY_WAY_OF),
            by_mode(literal(POD_IDENTITY_WHO), "variables.awsFirst".into()),
        ),
        audience: by_mode(
            literal(&settings.pod_identity.audience),
            cel::first([from_entry_or(1, &keys.audience), "variables.awsEndpoint[1]".into()]),
        ),
        record_conditions: vec![
            format!("variables.awsSidecar == {}", cel::sidecar_has("arg.startsWith('--aws-role=')")),
            cel::record_notes(CHAIN_NOTE, "variables.awsChain"),
            cel::record_notes(STS_NOTE, "variables.awsEndpoint[0]"),
        ],
        // Only a record can show that a container's config file or address is podvisa's.
        is_served: cel::all([
            format!(
                "(variables.awsChain == '' && !variables.awsSidecar ? {} : variables.claims.contains('\"aws\":') && {is_led})",
                by_mode(serves(POD_IDENTITY, IRSA), serves(IRSA, POD_IDENTITY))
            ),
            format!(
                "(variables.awsEndpoint[0] == '' || {})",
                cel::sets_any(&[STS_URL, POD_IDENTITY[0], POD_IDENTITY[1]])
            ),
        ]),
        token_folders: vec![settings.mount_path.to_string(), settings.pod_identity.mount_path.to_string()],
        skip: Some(keys.skip.clone()),
        ..Rule::default()
    }
}

/// What `mode::choose` decides.
fn has_sidecar(default: DefaultMode) -> String {
    let is_default = match default {
        DefaultMode::Auto => "(variables.awsEndpoint[0] != '' || variables.awsSecond != '')",
        DefaultMode::File => "false",
        DefaultMode::Metadata => "true",
    };
    let amazons = PARTITIONS.map(|partition| partition.name).join("|");
    let has_address = format!(
        "(variables.awsEndpoint[0] != '' || variables.awsFirst.matches('^arn:({amazons}):iam::[0-9]+:'))"
    );
    let sets_other = |name: &str, is_ours: &str| {
        format!(
            "c.?env.orValue([]).exists(e, e.name == {} && (has(e.valueFrom) || [e.?value.orValue('')].exists(v, v.trim() != '' && !({is_ours}))))",
            literal(name)
        )
    };
    let has_own_role = cel::any([
        sets_other(ROLE, "v == variables.awsFirst"),
        sets_other(POD_IDENTITY[0], &format!("variables.record != '' && v.startsWith('http://{LOOPBACK}:')")),
        format!("({} && !{})", cel::sets_any(&[TOKEN_FILE]), cel::sets_any(&[ROLE])),
    ]);
    let by_default = cel::all([
        is_default.into(),
        cel::SIDECAR_CAN_RUN.into(),
        has_address,
        "(variables.awsSecond == '' || variables.awsProfiles == '')".into(),
        format!("!variables.containers.exists(c, {has_own_role})"),
    ]);
    format!(
        "!variables.awsPodIdentity && [{}].all(mode, mode == '' ? {by_default} : mode == 'metadata')",
        cel::mode(&keys::MODE)
    )
}
