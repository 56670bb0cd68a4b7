//! `request.rs` again, in CEL.

use super::identity::{CLIENT_ID, NO_CLIENT_WHO, TENANT_ID, TOKEN_FILE};
use crate::{
    decision::{
        guard::{
            Rule,
            cel::{self, literal},
        },
        sources::Origin,
    },
    providers::azure::{CLIENT, LABEL, MODE, SKIP, Settings, TENANT, signin::metadata::ENDPOINT},
};

pub fn rule(settings: &Settings) -> Rule {
    // A blank tenant counts, and means none.
    let tenant_or = |source, map: &str, otherwise| {
        format!(
            "{} in variables.{map} ? {} : {otherwise}",
            literal(&TENANT.name),
            cel::value(source, &TENANT)
        )
    };
    let default = literal(settings.tenant_id.as_deref().unwrap_or_default());
    let tenant = tenant_or(Origin::ServiceAccount, "onAccount", tenant_or(Origin::Binding, "bound", default));
    let has_tenant = format!(
        "variables.containers.exists(c, c.?env.orValue([]).exists(e, e.name == {} && e.?value.orValue('') == variables.azureTenant))",
        literal(TENANT_ID)
    );
    let label = format!("object.metadata.?labels[?{}].orValue('')", literal(LABEL));
    Rule {
        variables: vec![
            ("azureClient".into(), cel::nearest(&CLIENT)),
            ("azureTenant".into(), tenant),
            ("azureSidecar".into(), format!("{} == 'metadata'", cel::mode(&MODE))),
        ],
        asks: format!("{} || ({label} == '' && variables.azureClient != '')", cel::asks(&label)),
        who: cel::first(["variables.azureClient".into(), literal(NO_CLIENT_WHO)]),
        audience: literal(&settings.audience),
        record_conditions: vec![
            format!("variables.azureSidecar == {}", cel::sidecar_has("arg.startsWith('--azure-client-id=')")),
            format!(
                "(variables.azureTenant == '' ? !variables.record.contains({}) : {has_tenant})",
                literal(TENANT_ID)
            ),
        ],
        is_served: format!(
            "(variables.azureSidecar ? {} : {}) && (variables.azureClient == '' || {})",
            cel::sets_any(&[ENDPOINT]),
            cel::sets_any(&[TOKEN_FILE]),
            cel::sets_any(&[CLIENT_ID])
        ),
        token_folders: vec!["/var/run/secrets/azure".into()],
        skip: Some(SKIP.clone()),
        ..Rule::default()
    }
}
