//! Pods that podvisa has seen before: copies, restores, and running pods.

use podvisa::{
    decision::{
        Target,
        drift::{self, Kind},
        pod::Pod,
        record::Record,
    },
    providers::recovery::Served,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::world::{EVERY_CLOUD, ROLE, World, arn, assert_has, pod};

const RECORD: &str = "podvisa.dev/identity";

fn with_role(name: &str) -> World {
    World::new("", &json!({ROLE: arn(name)}))
}

fn impersonating(name: &str) -> World {
    World::new(
        EVERY_CLOUD,
        &json!({"iam.gke.io/gcp-service-account": format!("{name}@acme.iam.gserviceaccount.com")}),
    )
}

fn drift(world: &World, pod: &Value) -> Option<Kind> {
    drift::judge(world.context(), &Pod::deserialize(pod).unwrap()).map(|drift| drift.kind)
}

#[test]
fn format_1_of_the_record_is_written_and_read() {
    let stored = r#"{"v":1,"is":{"aws":"arn:aws:iam::111122223333:role/old"},"volumes":{"aws":"aws-iam-token"},"added":[{"to":["app"],"env":{"AWS_ROLE_ARN":"bf0c0cf8","AWS_WEB_IDENTITY_TOKEN_FILE":"25a5689e"},"mounts":["/var/run/secrets/eks.amazonaws.com/serviceaccount"]}]}"#;
    let copy = with_role("old").admit(&pod());
    assert_eq!(copy["metadata"]["annotations"][RECORD], stored);
    assert_eq!(with_role("new").admit(&copy), with_role("new").admit(&pod()));
}

#[test]
fn a_value_edited_in_a_copy_is_the_users() {
    let mut copy = with_role("old").admit(&pod());
    copy["spec"]["containers"][0]["env"][0]["value"] = json!(arn("chosen"));
    assert_eq!(with_role("new").admit(&copy)["spec"], copy["spec"]);
}

#[test]
fn a_forged_record_removes_nothing_that_podvisa_does_not_make() {
    let mut forged = pod();
    forged["spec"]["containers"][0]["env"] = json!([{"name": "POLICY", "value": ""}]);
    forged["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "audit", "mountPath": "/audit"}]);
    forged["spec"]["volumes"] = json!([{"name": "audit", "emptyDir": {}}]);
    let added = json!([{"to": ["app"], "env": {"POLICY": podvisa::decision::record::digest("")}, "mounts": ["/audit"]}]);
    forged["metadata"]["annotations"] =
        json!({RECORD: json!({"v": 1, "volumes": {"aws": "audit"}, "added": added}).to_string()});
    let admitted = World::new("", &json!({})).admit(&forged);
    assert_eq!(admitted["spec"], forged["spec"]);
    assert_eq!(admitted["metadata"]["annotations"], json!({}));
}

#[test]
fn a_google_copy_without_its_record_is_still_brought_up_to_date() {
    let mut copy = impersonating("old").admit(&pod());
    copy["metadata"] = pod()["metadata"].take();
    assert_eq!(impersonating("new").admit(&copy)["spec"], impersonating("new").admit(&pod())["spec"]);
}

#[test]
fn the_webhook_leaves_an_injected_manifest_its_own_config_map() {
    let (_, injected) = impersonating("app").review(&pod(), Target::Manifest).unwrap();
    assert_eq!(impersonating("app").admit(&injected)["spec"], injected["spec"]);
}

#[test]
fn a_name_given_between_two_passes_changes_nothing() {
    let world =
        World::new(EVERY_CLOUD, &json!({ROLE: arn("app"), "podvisa.dev/aws-pod-session-name": "true"}));
    let mut unnamed = pod();
    unnamed["metadata"] = json!({"generateName": "app-", "labels": {"azure.workload.identity/use": "true"}});
    let mut named = world.admit(&unnamed);
    named["metadata"]["name"] = json!("app-x7k2p");
    assert_eq!(world.admit(&named), named);
}

#[test]
fn pod_identity_added_after_us_takes_the_place_of_irsa() {
    let mut served = with_role("app").admit(&pod());
    let theirs = json!({"name": "AWS_CONTAINER_CREDENTIALS_FULL_URI", "value": "http://agent"});
    served["spec"]["containers"][0]["env"].as_array_mut().unwrap().push(theirs.clone());
    assert_eq!(with_role("app").admit(&served)["spec"]["containers"][0]["env"], json!([theirs]));
}

#[test]
fn pod_identity_tokens_expire_within_two_hours_of_each_other() {
    let world = World::new("", &json!({"podvisa.dev/aws-pod-identity": "true"}));
    let expiry = |seed| {
        let (_, pod) = world.review(&pod(), Target::Cluster { seed }).unwrap();
        pod["spec"]["volumes"][0]["projected"]["sources"][0]["serviceAccountToken"]["expirationSeconds"]
            .as_i64()
            .unwrap()
    };
    assert_eq!([0, 7200, 7201].map(expiry), [86_400, 79_200, 86_400]);
}

#[test]
fn full_annotations_cost_the_record_and_not_the_identity() {
    let mut full = pod();
    full["metadata"]["annotations"] = json!({"a": "x".repeat(256 * 1024 - 10)});
    let admitted = with_role("app").admit(&full);
    assert_eq!(admitted["metadata"]["annotations"], full["metadata"]["annotations"]);
    assert_eq!(admitted["spec"], with_role("app").admit(&pod())["spec"]);
}

#[test]
fn a_pods_files_can_be_made_again_from_its_record() {
    let world = impersonating("app");
    let (decision, admitted) = world.review(&pod(), Target::Cluster { seed: 0 }).unwrap();
    let mut admitted = admitted;
    admitted["metadata"]["namespace"] = json!("shop");
    // As version 1 of the record first stood, with no note of the federation.
    let stored = r#"{"v":1,"is":{"gcp":"app@acme.iam.gserviceaccount.com"},"adc":{"email":"app@acme.iam.gserviceaccount.com"}}"#;
    assert_has(
        admitted["metadata"]["annotations"][RECORD].as_str().unwrap(),
        &stored[stored.find(r#""adc""#).unwrap()..stored.len() - 1],
    );
    admitted["metadata"]["annotations"][RECORD] = json!(stored);
    let running = Pod::deserialize(&admitted).unwrap();
    let rebuilt = world.config.provider("gcp").unwrap().rebuild_files(&Served {
        pod: &running,
        record: &Record::read(&running).unwrap(),
        provider: "gcp",
    });
    assert!(decision.config_maps[0].data.iter().all(|(_, text)| rebuilt.contains(text)));
    // Running pods hold these keys, so the bytes behind them must never change.
    assert_eq!(
        decision.config_maps[0].data.keys().collect::<Vec<_>>(),
        ["7b580efe9a983675ec331ef856c4d045", "b0d6db0976ece2acfcecf8744f29451c"]
    );
}

#[test]
fn drift_is_about_who_the_pod_is() {
    let running = with_role("old").admit(&pod());
    assert_eq!(drift(&with_role("old"), &running), None);
    assert_eq!(drift(&with_role("old"), &pod()), Some(Kind::Missing));
    assert_eq!(drift(&with_role("new"), &running), Some(Kind::Outdated));
    assert_eq!(drift(&World::new("", &json!({})), &running), Some(Kind::Outdated));
    assert_eq!(drift(&with_role("not valid"), &running), Some(Kind::Unusable));
    assert_eq!(
        drift(
            &World::new("aws: {region: eu-west-1, tokenExpiration: 1h}", &json!({ROLE: arn("old")})),
            &running
        ),
        None
    );
    assert_eq!(drift(&impersonating("new"), &impersonating("old").admit(&pod())), Some(Kind::Outdated));
}

#[test]
fn another_injectors_pod_drifts_only_with_another_role() {
    let mut theirs = with_role("old").admit(&pod());
    theirs["metadata"] = pod()["metadata"].take();
    assert_eq!(drift(&with_role("old"), &theirs), None);
    assert_eq!(drift(&with_role("new"), &theirs), Some(Kind::Foreign));
}

#[test]
fn the_metadata_mode_drifts_with_its_account_and_not_with_its_settings() {
    let world = |image: &str, more: &str, name: &str| {
        let account = json!({"podvisa.dev/gcp-mode": "metadata", "iam.gke.io/gcp-service-account": format!("{name}@acme.iam.gserviceaccount.com")});
        World::new(
            &format!("gcp: {{pool: p, identityProvider: i{more}}}\nsidecar: {{image: '{image}'}}"),
            &account,
        )
    };
    let running = world("podvisa:1", "", "old").admit(&pod());
    assert_eq!(drift(&world("podvisa:2", "", "old"), &running), None);
    assert_eq!(drift(&world("podvisa:1", ", projectNumber: '42'", "old"), &running), None);
    assert_eq!(drift(&world("podvisa:1", "", "new"), &running), Some(Kind::Outdated));
    assert_eq!(drift(&world("podvisa:1", "", "old"), &pod()), Some(Kind::Missing));
}
