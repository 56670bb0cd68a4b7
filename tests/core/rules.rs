//! The rules of the patch that can be checked on any pod. The cases hold those about values.

use std::collections::HashSet;

use podvisa::{
    decision::{Decision, Target, config_map::sha256, pod::Pod, record::Record},
    providers::{Provider, recovery::Served},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::world::World;

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    list(&pod["spec"]["initContainers"]).iter().chain(list(&pod["spec"]["containers"]))
}

fn is_blank(variable: &Value) -> bool {
    variable.get("valueFrom").is_none() && variable["value"].as_str().unwrap_or_default().trim().is_empty()
}

/// Blank variables count as absent, and podvisa takes out those that it fills in.
pub fn without_blanks(pod: &Value) -> Value {
    let mut pod = pod.clone();
    for list in ["/spec/initContainers", "/spec/containers"] {
        for container in pod.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(env) = container.get_mut("env").and_then(Value::as_array_mut) {
                env.retain(|variable| !is_blank(variable));
            }
        }
    }
    pod
}

/// Takes a pod that holds nothing of podvisa's, and that must be admitted.
pub fn check(world: &World, before: &Value) {
    for target in [Target::Cluster { seed: 1234 }, Target::Manifest] {
        let (decision, after) = world.review(before, target).unwrap();
        for operation in serde_json::from_slice::<Vec<Value>>(decision.patch.json()).unwrap() {
            let target = before.pointer(operation["path"].as_str().unwrap());
            assert!(operation["op"] == "add" || target.is_some_and(is_blank), "{operation}");
            assert!(
                !operation["path"]
                    .as_str()
                    .unwrap()
                    .trim_end_matches(char::is_numeric)
                    .trim_end_matches('/')
                    .ends_with("/containers"),
                "{operation}"
            );
        }
        assert_kept(&without_blanks(before), &without_blanks(&after), "");
        assert_valid(before, &after);
        assert_files_can_be_made_again(world, &decision, &after);
        assert_manifest_applies_again(world, before, &after);

        let again = if target == Target::Manifest { target } else { Target::Cluster { seed: 99 } };
        let (second, _) = world.review(&after, again).unwrap();
        assert!(second.patch.is_empty(), "a second pass changes {:?}", second.patch);
        assert_eq!(second.gap, None);
        assert_eq!(
            after["metadata"]["labels"].get("podvisa.dev/injected").is_some(),
            target != Target::Manifest
        );
        assert_late_container_is_served(world, before, &after, again);
    }
}

/// Everything of the user's is still there: variables after ours, and all else before.
fn assert_kept(before: &Value, after: &Value, key: &str) {
    match before {
        Value::Object(fields) => fields.iter().for_each(|(key, value)| assert_kept(value, &after[key], key)),
        Value::Array(items) => {
            // The verifier may stand between two of the user's, after a mesh's proxy.
            let is_new_verifier = |it: &&Value| {
                it["name"] == "podvisa-verify" && items.iter().all(|own| own["name"] != it["name"])
            };
            let after: Vec<_> = list(after).iter().filter(|it| !is_new_verifier(it)).collect();
            let is_prepended = matches!(key, "env" | "envFrom" | "initContainers");
            let skipped = if is_prepended { after.len() - items.len() } else { 0 };
            items.iter().enumerate().for_each(|(at, item)| assert_kept(item, after[at + skipped], ""));
        }
        Value::Null => {}
        scalar => assert_eq!(scalar, after, "{key} changed"),
    }
}

/// From the pod and the config alone, since the annotations may have changed by the time that a file is lost.
fn assert_files_can_be_made_again(world: &World, decision: &Decision, admitted: &Value) {
    let (rules, mut running) = (&world.config.rules, admitted.clone());
    running["metadata"]["namespace"] = json!(world.namespace);
    let pod = Pod::deserialize(&running).unwrap();
    let record = Record::read(&pod).unwrap_or_default();
    let files = |each: &dyn Provider| {
        each.rebuild_files(&Served { pod: &pod, record: &record, provider: each.name() })
    };
    let rebuilt: Vec<_> =
        world.config.providers().flat_map(files).map(|text| (sha256(&text), text)).collect();
    for config_map in decision.config_maps.iter().filter(|each| rules.holds_files(&each.name)) {
        for file in config_map.data.clone() {
            assert!(rebuilt.contains(&file), "{file:?} cannot be made again");
        }
    }
}

fn assert_unique(items: &Value, field: &str) {
    let values: HashSet<_> =
        list(items).iter().map(|item| item[field].as_str().unwrap().trim_end_matches('/')).collect();
    assert_eq!(values.len(), list(items).len(), "a {field} is doubled in {items}");
}

fn assert_valid(before: &Value, after: &Value) {
    let volumes = &after["spec"]["volumes"];
    assert_unique(volumes, "name");
    for container in containers(after) {
        assert_unique(&container["env"], "name");
        assert_unique(&container["volumeMounts"], "mountPath");
        let own = containers(before).find(|own| own["name"] == container["name"]).unwrap_or(&Value::Null);
        let env = list(&container["env"]);
        for variable in env.iter().filter(|variable| is_blank(variable)) {
            assert!(list(&own["env"]).contains(variable), "{variable} is empty");
        }
        for mount in &list(&container["volumeMounts"])[list(&own["volumeMounts"]).len()..] {
            let volume = list(volumes).iter().find(|volume| volume["name"] == mount["name"]).unwrap();
            assert!(
                volume["projected"]["sources"][0]["serviceAccountToken"].is_object(),
                "{mount} is not a token"
            );
            assert_eq!(mount["readOnly"], true);
        }
        let has = |env: &[Value], name: &str| {
            env.iter().any(|variable| variable["name"] == name && !is_blank(variable))
        };
        let both = |env: &[Value]| has(env, "AWS_ROLE_ARN") && has(env, "AWS_CONTAINER_CREDENTIALS_FULL_URI");
        assert!(!both(env) || both(list(&own["env"])), "it got both AWS modes");
    }
}

/// kubectl would send the user's own `env` and `envFrom` again, and the API server takes only the stored ones.
fn assert_manifest_applies_again(world: &World, manifest: &Value, stored: &Value) {
    let mut again = stored.clone();
    for (at, own) in list(&manifest["spec"]["containers"]).iter().enumerate() {
        for field in ["env", "envFrom"].into_iter().filter(|field| !list(&own[field]).is_empty()) {
            again["spec"]["containers"][at][field] = own[field].clone();
        }
    }
    podvisa::decision::reapply::restore(&world.config.rules, stored, &again).apply(&mut again).unwrap();
    assert_eq!(&again, stored);
}

fn assert_late_container_is_served(world: &World, before: &Value, served: &Value, target: Target) {
    let mut grown = served.clone();
    grown["spec"]["containers"].as_array_mut().unwrap().insert(0, json!({"name": "late"}));
    let (_, after) = world.review(&grown, target).unwrap();
    assert_eq!(&list(&after["spec"]["containers"])[1..], list(&served["spec"]["containers"]));

    let mut early = before.clone();
    early["spec"]["containers"].as_array_mut().unwrap().insert(0, json!({"name": "late"}));
    let names = |pod: &Value| -> Vec<_> {
        list(&pod["spec"]["containers"][0]["env"]).iter().map(|variable| variable["name"].clone()).collect()
    };
    assert_eq!(names(&after), names(&world.admit(&early)));
}
