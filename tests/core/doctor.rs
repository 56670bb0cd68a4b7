//! Runs `tests/doctor` against the checks, with a snapshot made from each set-up's objects.

use std::collections::{BTreeMap, BTreeSet};

use podvisa::{
    config::{
        Config, Reader,
        installation::{ConfigProblem, Installation},
    },
    decision::{self, pod::Pod},
    doctor::{
        cases::Cases,
        checks,
        snapshot::{Issuer, Pods, Probe, Scope, Snapshot, Unpublished},
        target::{Shape, Subject},
    },
    inventory::{Inventory, kinds},
    k8s::api,
    manifests::{Object, Survey},
    providers::Provider,
    trust::ClusterFlags,
    webhook::cluster::guard,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::world::{self, assert_has, file};

/// `tests/doctor/README.md` explains the fields.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct SetUp {
    name: String,
    config: Option<Value>,
    account: Option<Value>,
    later: Option<Value>,
    accounts: BTreeMap<String, Value>,
    pod: Value,
    container: Value,
    status: Value,
    template: Option<String>,
    objects: Vec<Value>,
    rule: Option<Value>,
    issuer: Option<String>,
    unpublished: Option<String>,
    algorithm: Option<String>,
    webhook: Option<String>,
    guard: Option<guard::State>,
    is_tenant: bool,
    targets: Vec<String>,
    finds: Vec<Expected>,
    lacks: Vec<String>,
    is_inconclusive: bool,
}

/// The check or cause, the status, a part of the message, and a part of the fix. An empty one is no fix.
#[derive(Deserialize)]
struct Expected(String, String, String, String);

fn object(value: Value) -> Object {
    Object { place: String::new(), value }
}

fn add_account(snapshot: &mut Snapshot, name: &str, annotations: &Value) -> Value {
    let (namespace, name) = name.split_once('/').unwrap_or(("shop", name));
    let metadata = json!({"namespace": namespace, "name": name, "annotations": annotations});
    let account = object(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}));
    snapshot.inventory.add_account(&account.value.to_string()).unwrap();
    account.value
}

impl SetUp {
    fn config(&self) -> Config {
        let config = self.config.as_ref().map_or_else(|| file("examples/podvisa.conf"), Value::to_string);
        Reader::default().parse(&config).unwrap()
    }

    /// The pod as podvisa would have admitted it, or the workload, and the ConfigMaps that podvisa writes.
    fn workload(&self, snapshot: &Snapshot) -> Vec<Value> {
        let mut pod = world::pod();
        for (at, patch) in [("/spec/containers/0", &self.container), ("", &self.pod)] {
            if !patch.is_null() {
                json_patch::merge(pod.pointer_mut(at).unwrap(), patch);
            }
        }
        if let Some(kind) = &self.template {
            let (version, spec) = match &**kind {
                "CronJob" => ("batch/v1", json!({"jobTemplate": {"spec": {"template": pod}}})),
                _ => ("apps/v1", json!({"template": pod})),
            };
            return vec![
                json!({"apiVersion": version, "kind": kind, "metadata": {"name": "app"}, "spec": spec}),
            ];
        }
        let view = Pod::deserialize(&pod).unwrap();
        let context = snapshot.inventory.survey.context("shop", view.spec.account_name());
        let decision = decision::assess(context, &view, decision::Target::Cluster { seed: 0 });
        decision.patch.apply(&mut pod).unwrap();
        json_patch::merge(&mut pod, &json!({"apiVersion": "v1", "kind": "Pod", "status": self.status}));
        let config_maps = decision.config_maps.iter();
        let config_maps = config_maps.map(|it| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": it.name}, "data": it.data}));
        config_maps.chain([pod]).collect()
    }

    fn snapshot(&self, target: &str) -> Snapshot {
        let mut installation = Installation::default();
        (installation.namespace, installation.problem) =
            (Some("podvisa".into()), self.is_tenant.then_some(ConfigProblem::Forbidden));
        let mut snapshot =
            Snapshot::new(Inventory::empty(Survey::new(self.config()), Some("shop"), Some(installation)));
        snapshot.inventory.flags = ClusterFlags::new(None, Some("edge"));
        snapshot.inventory.own_issuer =
            Some(self.issuer.as_deref().unwrap_or("https://oidc.example.com").into());
        snapshot.rules.extend(self.rule.clone().map(|rule| ("rule.json".into(), rule)));
        snapshot.guard = self.guard.map(Ok);
        if self.unpublished.is_some() || self.algorithm.is_some() {
            let keys = self.unpublished.clone().map(|why| Err(Unpublished::Wrong(why)));
            snapshot.issuer =
                Some(Issuer { token: Err(api::Error::Late), algorithm: self.algorithm.clone(), keys });
        }
        let probe =
            |said: &String| if said == "down" { Probe::NotReviewed } else { Probe::Refused(said.clone()) };
        snapshot
            .probes
            .extend(self.webhook.as_ref().map(|said| (("shop".into(), "app".into()), probe(said))));

        let mut all = self.objects.clone();
        add_account(&mut snapshot, "default", &json!({}));
        all.extend(
            self.accounts.iter().map(|(name, annotations)| add_account(&mut snapshot, name, annotations)),
        );
        let first = self.account.clone().unwrap_or_else(|| json!({world::ROLE: world::arn("app")}));
        add_account(&mut snapshot, "app", &first);
        all.extend(self.workload(&snapshot));
        all.push(add_account(&mut snapshot, "app", self.later.as_ref().unwrap_or(&first)));
        all.iter_mut().for_each(|each| each["metadata"]["namespace"] = "shop".into());
        let of_kind = |kind: &'static str| all.iter().filter(move |each| each["kind"] == kind);
        let find =
            |reference: &str| all.iter().cloned().map(object).find(|it| kinds::reference_to(it) == reference);

        let labels = Vec::from_iter(
            snapshot.config().providers().filter_map(Provider::platform).flat_map(|it| it.node_labels),
        );
        let labels_of = |node: &Value| {
            let value = |label: &str| Some(node["metadata"]["labels"][label].as_str()?.to_owned());
            labels.iter().filter_map(|label| Some((**label, value(label)?))).collect()
        };
        snapshot.nodes =
            Ok(of_kind("Node").map(|node| (object(node.clone()).name().into(), labels_of(node))).collect());
        snapshot.network_policies =
            Ok(of_kind("NetworkPolicy").map(|it| Deserialize::deserialize(it).unwrap()).collect());

        if target != "shop" {
            snapshot.scope = Scope::Named;
        }
        let pods = |snapshot: &Snapshot| {
            let mut pods = Pods::default();
            of_kind("Pod").for_each(|pod| pods.add(snapshot, &pod.to_string()));
            pods
        };
        match find(target) {
            Some(named) => {
                for subject in Subject::all_of(named, "shop") {
                    let listed = if subject.shape == Shape::Pod { Pods::default() } else { pods(&snapshot) };
                    snapshot.subjects.push((subject, Ok(listed)));
                }
            }
            None if target == "shop" => snapshot.pods = pods(&snapshot),
            None => panic!("{}: there is no {target}", self.name),
        }
        loop {
            Cases::of(&snapshot).unwrap();
            let wanted = snapshot.objects.take_wanted();
            if wanted.is_empty() {
                return snapshot;
            }
            for link in wanted {
                let found = find(&link.reference());
                snapshot.objects.insert(link, Ok(found));
            }
        }
    }

    /// Returns the IDs of the checks that found a fault or warned.
    fn check(&self, target: &str) -> Vec<String> {
        let report = checks::judge(&[self.snapshot(target)]).unwrap().json();
        let findings = report["findings"].as_array().unwrap();
        let shown = format!("{}, as {target}:\n{report:#}", self.name);
        let is_of = |finding: &Value, name: &str| finding["check"] == name || finding["cause"] == name;
        let fits = |finding: &Value, Expected(name, status, message, fix): &Expected| {
            let has_fix =
                finding["fix"].as_str().map_or(fix.is_empty(), |it| !fix.is_empty() && it.contains(fix));
            is_of(finding, name)
                && finding["status"] == **status
                && finding["message"].as_str().unwrap().contains(message)
                && has_fix
        };
        for expected in &self.finds {
            assert!(findings.iter().any(|finding| fits(finding, expected)), "no {:?} in {shown}", expected.2);
        }
        for name in &self.lacks {
            assert!(!findings.iter().any(|finding| is_of(finding, name)), "{name} in {shown}");
        }
        let fault = self.finds.iter().find(|expected| expected.1 == "fault");
        let otherwise = if self.is_inconclusive { "inconclusive" } else { "healthy" };
        assert_eq!(report["verdict"], fault.map_or(otherwise, |_| "fault"), "{shown}");
        assert!(
            fault.is_none_or(|fault| fits(&report["firstFault"], fault)),
            "another first fault in {shown}"
        );
        assert!(
            !shown.contains("hunter2") && !shown.contains("kubectl -n") && !shown.contains("\\u001b"),
            "{shown}"
        );
        findings
            .iter()
            .filter(|it| it.get("docs").is_some())
            .map(|it| it["check"].as_str().unwrap().into())
            .collect()
    }
}

#[test]
fn each_set_up_gets_its_findings_and_each_check_has_a_set_up() {
    let mut seen = BTreeSet::new();
    for step in ["federation", "account", "identity", "exchange"] {
        for set_up in
            serde_saphyr::from_str::<Vec<SetUp>>(&file(&format!("tests/doctor/{step}.yaml"))).unwrap()
        {
            let usual = format!("{}/app", set_up.template.as_deref().unwrap_or("pod").to_lowercase());
            let targets = if set_up.targets.is_empty() { &vec![usual] } else { &set_up.targets };
            seen.extend(targets.iter().flat_map(|target| set_up.check(target)));
        }
    }
    // These need a real token, a second cluster or a running webhook, or they only give notes.
    let in_cluster_tests = ["config", "scope", "issuer-keys", "exchange", "network", "permission", "shared"];
    let unseen = checks::ALL.iter().map(|check| check.id).filter(|id| !seen.contains(*id));
    assert_eq!(Vec::from_iter(unseen), in_cluster_tests);
}

#[test]
fn the_manual_has_an_entry_for_each_check_in_their_order() {
    let manual = file(checks::MANUAL);
    let entries = manual.lines().filter_map(|line| line.strip_prefix("#### "));
    assert_eq!(Vec::from_iter(entries), Vec::from_iter(checks::ALL.iter().map(|check| check.id)));
    assert!(checks::ALL.is_sorted_by_key(|check| check.step));
}

#[test]
fn a_fault_points_to_its_entry_and_a_pods_text_cannot_steer_the_terminal() {
    let env = json!([{"name": "AWS_ROLE_ARN", "value": "x\nNo fault found.\u{202e}\x1b[2J"}]);
    let (set_up, mut text) = (SetUp { container: json!({"env": env}), ..SetUp::default() }, Vec::new());
    let report = checks::judge(&[set_up.snapshot("pod/app")]).unwrap();
    report.write_text(&mut anstream::StripStream::new(&mut text)).unwrap();
    let text = String::from_utf8(text).unwrap();
    assert_has(&text, "see: docs/reference/doctor.md#container\n");
    assert_has(&text, r"x\nNo fault found.\u{202e}\u{1b}[2J");
    assert!(!text.lines().any(|line| line.trim().starts_with("No fault")), "{text}");
}

#[test]
fn it_does_not_wait_for_one_context_of_two() {
    let run = world::podvisa(&["doctor", "--wait-for-webhook=1", "--context=a", "--context=b"], "");
    assert_eq!((run.ok, &*run.err), (false, "error: --wait-for-webhook takes one context\n"));
}
