//! The rules of the patch over generated pods, which are made to collide with what podvisa adds.

use std::{cell::Cell, collections::BTreeSet, sync::LazyLock};

use podvisa::decision::Target;
use proptest::{
    collection::vec,
    prelude::*,
    sample::{select, subsequence},
    test_runner::{Config, RngSeed, TestRunner},
};
use serde_json::{Value, json};

use crate::{
    rules,
    world::{EVERY_CLOUD, ROLE, World},
};

const VOLUMES: [&str; 5] = ["aws-iam-token", "gcp-ksa", "eks-pod-identity-token", "podvisa-aws-1", "data"];
const PATHS: [&str; 7] = [
    "/var/run/secrets/eks.amazonaws.com/serviceaccount",
    "/var/run/secrets/tokens/gcp-ksa/",
    "/var/run/secrets/tokens/gcp-ksa/token",
    "/var/run/secrets/azure/wi",
    "/var/run/secrets/podvisa.dev/aws",
    "/var/run/secrets",
    "/data",
];
const VARIABLES: [&str; 9] = [
    "AWS_ROLE_ARN",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_REGION",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_CLOUD_PROJECT",
    "AZURE_CLIENT_ID",
    "HOME",
    "a/b~c",
];

fn some<T: Clone + std::fmt::Debug + 'static>(
    all: &[T],
    most: usize,
) -> impl Strategy<Value = Vec<T>> + use<T> {
    subsequence(all.to_vec(), 0..=most).prop_shuffle()
}

/// An empty list comes in each of its three spellings.
fn put(object: &mut Value, key: &str, items: Vec<Value>, spelling: usize) {
    match (items.is_empty(), spelling % 3) {
        (true, 0) => {}
        (true, 1) => object[key] = Value::Null,
        _ => object[key] = items.into(),
    }
}

prop_compose! {
    fn container()(
        names in some(&VARIABLES, 3),
        value in select(&["", "eu-west-1", "/data/token", "$(HOME) \"é\"\n"][..]),
        paths in some(&PATHS, 2),
        volume in 0..9_usize,
        env_from: bool,
        spelling in 0..3_usize,
    ) -> (Value, Vec<&'static str>, usize) {
        let mut container = json!({"fieldFromTheFuture": {"kept": [1, 2.5, null]}});
        put(&mut container, "env", names.iter().map(|name| json!({"name": name, "value": value})).collect(), spelling);
        put(&mut container, "envFrom", env_from.then(|| json!({"secretRef": {"name": "mine"}})).into_iter().collect(), spelling + 1);
        (container, paths, volume)
    }
}

prop_compose! {
    fn pod()(
        parts in vec(container(), 1..4),
        inits in 0..3_usize,
        volumes in some(&VOLUMES, 3),
        source in select(vec![
            json!({"emptyDir": {}}),
            json!({"secret": {"secretName": "mine"}}),
            json!({"projected": {"sources": [{"serviceAccountToken": {"audience": "sts.amazonaws.com", "path": "token"}}]}}),
        ]),
        metadata in select(vec![
            json!(null),
            json!({"generateName": "app-", "labels": null, "annotations": {}}),
            json!({"name": "app", "labels": {"azure.workload.identity/use": "true"}}),
            json!({"name": "app", "annotations": {"podvisa.dev/skip-containers": "c0", "a/b": "c"}}),
        ]),
        tuning in some(OTHERS, 1),
        windows in prop::bool::weighted(0.1),
        proxy_at in 1..4_usize,
    ) -> Value {
        let mut containers: Vec<_> = parts.into_iter().enumerate().map(|(at, (mut container, paths, volume))| {
            container["name"] = json!(if at == proxy_at { "istio-proxy".into() } else { format!("c{at}") });
            let mount = |path| Some(json!({"name": volumes.get(volume % volumes.len().max(1))?, "mountPath": path}));
            put(&mut container, "volumeMounts", paths.into_iter().filter_map(mount).collect(), volume);
            container
        }).collect();
        let ordinary = containers.split_off(inits.min(containers.len() - 1));
        let mut spec = json!({"serviceAccountName": "app", "containers": ordinary, "os": {"name": if windows { "windows" } else { "linux" }}});
        put(&mut spec, "initContainers", containers, inits);
        let volume = |name| { let mut volume = source.clone(); volume["name"] = json!(name); volume };
        put(&mut spec, "volumes", volumes.iter().map(volume).collect(), inits);
        let mut pod = json!({"metadata": metadata, "spec": spec});
        for (key, value) in tuning {
            pod["metadata"]["annotations"][key] = value.into();
        }
        pod
    }
}

const RELAYS: &str = "
providers: {vault: {preset: vault, url: 'https://vault'}}
relays: {db: {protocol: postgres, address: db, signIn: vault}}
";
const ASKING: [(&str, &str); 7] = [
    ("providers.podvisa.dev/vault", "app"),
    (ROLE, "arn:aws:iam::111122223333:role/app"),
    ("podvisa.dev/aws-pod-identity", "true"),
    ("podvisa.dev/gcp", "true"),
    ("iam.gke.io/gcp-service-account", "app@acme.iam.gserviceaccount.com"),
    ("podvisa.dev/gcp-config-map", "mine"),
    ("azure.workload.identity/client-id", "11111111-2222-3333-4444-555555555555"),
];
/// With those above, a usable value for every annotation.
const OTHERS: &[(&str, &str)] = &[
    ("podvisa.dev/containers", "c0, c2"),
    ("podvisa.dev/skip-containers", "c1"),
    ("podvisa.dev/own-credentials", "c0, c1"),
    ("podvisa.dev/verify", "true"),
    ("podvisa.dev/sidecar-resources", "requests.cpu=50m"),
    ("eks.amazonaws.com/audience", "other"),
    ("eks.amazonaws.com/sts-regional-endpoints", "true"),
    ("eks.amazonaws.com/token-expiration", "2h"),
    ("podvisa.dev/aws-assume-role", "arn:aws:iam::444455556666:role/second"),
    ("podvisa.dev/aws-external-id", "external"),
    ("podvisa.dev/aws-profiles", "reader=arn:aws:iam::444455556666:role/reader"),
    ("podvisa.dev/aws-block-node-identity", "true"),
    ("podvisa.dev/aws-mode", "metadata"),
    ("podvisa.dev/aws-region", "us-east-2"),
    ("podvisa.dev/aws-pod-session-name", "true"),
    ("podvisa.dev/gcp-mode", "metadata"),
    ("podvisa.dev/gcp-metadata-hostname", "true"),
    ("podvisa.dev/gcp-impersonation-lifetime", "900"),
    ("iam.gke.io/return-principal-id-as-email", "true"),
    ("iam.gke.io/credential-quota-project", "billing"),
    (
        "cloud.google.com/workload-identity-provider",
        "projects/42/locations/global/workloadIdentityPools/pool/providers/edge",
    ),
    ("cloud.google.com/service-account-email", "app@acme.iam.gserviceaccount.com"),
    ("cloud.google.com/audience", "other"),
    ("cloud.google.com/token-expiration", "2h"),
    ("azure.workload.identity/tenant-id", "99999999-2222-3333-4444-555555555555"),
    ("azure.workload.identity/service-account-token-expiration", "2h"),
    ("podvisa.dev/azure-mode", "metadata"),
    ("podvisa.dev/vault-mode", "metadata"),
    ("relays.podvisa.dev/db", "shop"),
    ("eks.amazonaws.com/skip-containers", "c2"),
    ("cloud.google.com/skip-containers", "c0"),
    ("azure.workload.identity/skip-containers", "c1"),
    ("azure.workload.identity/inject-proxy-sidecar", "false"),
];

fn account() -> impl Strategy<Value = Value> {
    (some(&ASKING, 4), some(OTHERS, 7))
        .prop_map(|(asking, others)| asking.into_iter().chain(others).collect())
}

#[test]
fn every_annotation_is_generated() {
    let rules = World::new(RELAYS, &json!({})).config.rules;
    let generated = BTreeSet::from_iter(ASKING.iter().chain(OTHERS).map(|(key, _)| *key));
    assert_eq!(generated, rules.keys().map(|key| &*key.name).collect());
}

/// Drops what is empty and sorts what podvisa adds to, since neither changes the pod.
fn normal(value: &Value) -> Value {
    let is_empty = |value: &Value| value.is_null() || *value == json!([]) || *value == json!({});
    match value {
        Value::Object(fields) => {
            let mut fields: Value = fields
                .iter()
                .map(|(key, value)| (key, normal(value)))
                .filter(|(_, value)| !is_empty(value))
                .collect();
            fields.sort_all_objects();
            fields
        }
        Value::Array(items) => {
            let mut items: Vec<_> = items.iter().map(normal).collect();
            items.sort_by_key(Value::to_string);
            items.into()
        }
        scalar => scalar.clone(),
    }
}

fn world(account: &Value) -> World {
    static PLAIN: LazyLock<World> = LazyLock::new(|| World::new(&[EVERY_CLOUD, RELAYS].concat(), &json!({})));
    World::under(PLAIN.config.clone(), account)
}

const CLUSTER: Target = Target::Cluster { seed: 0 };

/// Runs a property that says whether its case was admitted. A third must be, or it would prove little.
fn holds<S: Strategy>(cases: S, property: impl Fn(S::Value) -> bool) {
    let config =
        Config { cases: 600, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() };
    let admitted = Cell::new(0);
    let counted = |case| {
        admitted.set(admitted.get() + u32::from(property(case)));
        Ok(())
    };
    TestRunner::new(config).run(&cases, counted).unwrap();
    assert!(admitted.get() > 200, "only {} of 600 cases were admitted", admitted.get());
}

/// Whether the pod is admitted. A refusal must name something that the input really holds.
fn is_admitted(world: &World, account: &Value, pod: &Value) -> bool {
    let Err(refusal) = world.review(pod, CLUSTER) else { return true };
    let input = format!("{account} {pod}");
    let causes = [
        ("has a mount that is in the way", r#""mountPath":"/var/run/secrets"#),
        ("to nothing", r#""AWS_WEB_IDENTITY_TOKEN_FILE","value":"""#),
        ("does not run on Windows", "windows"),
        ("the relay signs in with", "relays.podvisa.dev/db"),
        ("reads no file", "gcp-config-map"),
        ("podvisa.dev/own-credentials", "GOOGLE_APPLICATION_CREDENTIALS"),
        ("no identity to verify", "podvisa.dev/verify"),
        ("sets its own AZURE_CLIENT_ID", r#""name":"AZURE_CLIENT_ID""#),
        ("it needs a first role", "podvisa.dev/aws-"),
        ("the sidecar serves one role", "podvisa.dev/aws-profiles"),
        ("has no effect on the pod", r#""annotations":{""#),
        ("take the further roles", r#""name":"AWS_"#),
        ("ask the sidecar", r#""name":"AWS_"#),
        ("the sidecar needs azure.workload.identity/client-id", "podvisa.dev/azure-mode"),
    ];
    let is_founded = |(said, cause): &(&str, &str)| refusal.message.contains(said) && input.contains(cause);
    assert!(causes.iter().any(is_founded), "refused for no cause: {refusal}");
    false
}

#[test]
fn the_rules_hold_for_any_pod() {
    holds((pod(), account()), |(pod, account)| {
        let world = world(&account);
        is_admitted(&world, &account, &pod).then(|| rules::check(&world, &pod)).is_some()
    });
}

#[test]
fn a_copy_ends_up_like_a_new_pod() {
    holds((pod(), account(), account()), |(pod, mut earlier, mut account)| {
        // A copy's sidecar keeps its resources, since a LimitRange or an autoscaler may have set them.
        for annotations in [&mut earlier, &mut account] {
            annotations.as_object_mut().unwrap().remove("podvisa.dev/sidecar-resources");
        }
        let (then, now) = (world(&earlier), world(&account));
        if !is_admitted(&then, &earlier, &pod) {
            return false;
        }
        let result = |pod| now.review(pod, CLUSTER).map(|(_, after)| normal(&rules::without_blanks(&after)));
        assert_eq!(result(&then.admit(&pod)), result(&pod));
        is_admitted(&now, &account, &pod)
    });
}

#[test]
fn any_value_is_either_used_or_refused_by_its_key() {
    let keys: Vec<_> =
        World::new("", &json!({})).config.rules.keys().map(|key| key.name.to_string()).collect();
    let values = "\\PC{0,90}|[0-9hms +-]{1,30}|arn:[a-z:/0-9$é]{0,40}";
    holds((select(keys), values, account()), |(key, value, mut account)| {
        let pod = crate::world::pod();
        if !is_admitted(&world(&account), &account, &pod) {
            return false;
        }
        account[&key] = json!(value);
        let world = world(&account);
        match world.review(&pod, CLUSTER) {
            Ok(_) => rules::check(&world, &pod),
            Err(refusal) => assert!(refusal.message.contains(&key) || !is_admitted(&world, &account, &pod)),
        }
        world.review(&pod, CLUSTER).is_ok()
    });
}
