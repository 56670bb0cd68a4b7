//! Asks the sidecar to try each of the pod's relays.

use crate::signin::{
    container::{Answer, ContainerEnv},
    exchange::{Error, local_client, send},
    relay::{REPORT_HEADER, REPORT_VARIABLE, Report},
};

/// A server may admit a user to one database only.
pub const DATABASE: &str = "PGDATABASE";
const SERVICE: &str = "the sidecar";

pub async fn run(env: &ContainerEnv) -> Vec<Answer> {
    let Some(url) = env.var(REPORT_VARIABLE) else { return Vec::new() };
    let reports = async {
        let mut query = form_urlencoded::Serializer::new(String::new());
        let query = query.extend_pairs(env.var(DATABASE).map(|name| ("database", name))).finish();
        let request = local_client()?.get(format!("{url}?{query}")).header(REPORT_HEADER, "true");
        serde_json::from_str::<Vec<Report>>(&send(SERVICE, request, "").await?)
            .map_err(|_| Error::Garbled(SERVICE))
    };
    match reports.await {
        Ok(all) => all.into_iter().map(|Report { name, result }| Answer { provider: name, result }).collect(),
        Err(error) => {
            vec![Answer { provider: super::DEFINITION.signs_in_to.into(), result: Err(error.to_string()) }]
        }
    }
}
