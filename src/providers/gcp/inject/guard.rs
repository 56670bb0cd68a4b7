//! `request.rs` again, in CEL.

use super::{
    identity::{FEDERATION_NOTE, MOUNT_PATH, OWN_FILE_WHO, PEER_SETUP, POINTERS},
    keys,
    request::ANNOTATED_PROVIDER_AUDIENCE,
};
use crate::{
    decision::{
        guard::{
            Rule,
            cel::{self, ACCOUNT_NAME, NAMESPACE, literal},
        },
        sources::Origin,
    },
    providers::gcp::{Federation, Gcp},
};

/// What the config gives a namespace, as a map of strings. It is empty where the config gives nothing.
fn configured(federation: Option<Federation>, is_covered: bool) -> String {
    let (pool, provider) = match &federation {
        Some(Federation::Fleet { pool, .. }) => (&**pool, ""),
        Some(Federation::Plain(provider)) => ("", provider.resource()),
        None => ("", ""),
    };
    let sts = federation.as_ref().map(Federation::sts_audience).unwrap_or_default();
    literal(
        &serde_json::json!({"covered": is_covered.to_string(), "pool": pool, "provider": provider, "sts": sts}),
    )
}

pub fn rule(gcp: &Gcp) -> Rule {
    let (settings, own) = (&gcp.settings, &gcp.keys);
    let teams = settings.pools.iter().map(|team| {
        let matches = format!("{NAMESPACE}.matches({})", literal(&format!("^{}$", team.namespaces.regex())));
        (matches, configured(Federation::of(gcp, Some(team)).ok(), true))
    });
    let mut variables = cel::first_match(
        "gcpConfigured",
        teams,
        &configured(Federation::of(gcp, None).ok(), settings.covers_all()),
    );

    let gke = |source| {
        format!(
            "(variables.gcpConfigured.covered == 'true' ? {} : '')",
            cel::value(source, &keys::GKE_ACCOUNT)
        )
    };
    let vote = |source| {
        let implying = [&own.provider, &own.account, &keys::CONFIG_MAP].map(|key| cel::value(source, key));
        let implied = cel::first(implying.into_iter().chain([gke(source)]));
        [cel::value(source, &keys::SWITCH), format!("({implied} != '' ? 'true' : '')")]
    };
    let votes = [
        &vote(Origin::ServiceAccount)[..],
        &[cel::value(Origin::Namespace, &keys::SWITCH)],
        &vote(Origin::Binding),
    ]
    .concat();
    let emails = [Origin::ServiceAccount, Origin::Binding]
        .map(|source| [cel::value(source, &own.account), gke(source)])
        .concat();
    variables.extend(
        [
            ("gcpAsks", cel::asks(&cel::first(votes))),
            ("gcpEmail", cel::first(emails)),
            ("gcpOwnFile", cel::nearest(&keys::CONFIG_MAP)),
            // People paste a provider in the form of either audience.
            ("gcpChosen", format!("{}.find('projects/.*')", cel::nearest(&own.provider))),
            (
                "gcpProvider",
                cel::first(["variables.gcpChosen".into(), "string(variables.gcpConfigured.provider)".into()]),
            ),
        ]
        .map(|(name, expression)| (name.into(), expression)),
    );
    let by_federation =
        |plain: String, fleet: String| format!("(variables.gcpProvider != '' ? {plain} : {fleet})");
    let pool = "string(variables.gcpConfigured.pool)";
    let direct = by_federation(
        format!(
            "'system:serviceaccount:' + {NAMESPACE} + ':' + {ACCOUNT_NAME} + ' in ' + variables.gcpProvider"
        ),
        format!("'ns/' + {NAMESPACE} + '/sa/' + {ACCOUNT_NAME} + ' in ' + {pool}"),
    );
    let own_file =
        format!("(variables.gcpOwnFile != '' ? {} + variables.gcpOwnFile : '')", literal(OWN_FILE_WHO));
    let plain_audience = cel::first([
        cel::nearest_or(&own.audience, settings.audience.as_deref().unwrap_or_default()),
        format!("(variables.gcpChosen != '' ? {} : '')", literal(ANNOTATED_PROVIDER_AUDIENCE)),
        "'https://iam.googleapis.com/' + variables.gcpProvider".into(),
    ]);
    let sts_audience = by_federation(
        "'//iam.googleapis.com/' + variables.gcpProvider".into(),
        "string(variables.gcpConfigured.sts)".into(),
    );
    Rule {
        variables,
        asks: "variables.gcpAsks".into(),
        who: cel::first([own_file, "variables.gcpEmail".into(), direct]),
        audience: by_federation(plain_audience, pool.into()),
        record_conditions: vec![
            cel::record_agrees(FEDERATION_NOTE, &sts_audience),
            cel::record_agrees("provider", &cel::nearest(&own.provider)),
        ],
        is_served: cel::sets_any(&[&POINTERS[..], &[PEER_SETUP]].concat()),
        token_folders: vec![MOUNT_PATH.into()],
        is_configured: Some("variables.gcpConfigured.covered == 'true'".into()),
        skip: Some(own.skip.clone()),
        ..Rule::default()
    }
}
