//! Asks the sidecar to try each of the pod's relays.

use crate::signin::{
    container::{Answer, ContainerEnv},
    exchange::{Service, local_client},
    relay::{REPORT_HEADER, REPORT_VARIABLE},
};

/// A server may admit a user to one database only.
pub const DATABASE: &str = "PGDATABASE";

pub async fn run(env: &ContainerEnv) -> Vec<Answer> {
    let Some(url) = env.var(REPORT_VARIABLE) else { return Vec::new() };
    let reports = async {
        let mut query = form_urlencoded::Serializer::new(String::new());
        let query = query.extend_pairs(env.var(DATABASE).map(|name| ("database", name))).finish();
        let request = local_client()?.get(format!("{url}?{query}")).header(REPORT_HEADER, "true");
        Service::plain("the sidecar").json(request, "").await
    };
    reports.await.unwrap_or_else(|error| vec![Answer::of(super::DEFINITION.signs_in_to, Err(error))])
}
