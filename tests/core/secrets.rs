//! `podvisa secrets` over manifests. `tests/e2e/test_fleet.py` puts the same ones into a cluster.

use std::collections::BTreeSet;

use podvisa::config::Reader;
use serde_json::{Value, json};

use crate::{
    rules::list,
    world::{EVERY_CLOUD, ROLE, Run, arn, assert_has, file, podvisa},
};

const CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/secrets/podvisa.conf");

fn run(input: &str, flags: &[&str]) -> Run {
    let run = podvisa(&[&["secrets", "-f", "-", "--config", CONFIG], flags].concat(), input);
    assert!(!format!("{}{}", run.out, run.err).contains("s3cr3t"), "{}{}", run.out, run.err);
    run
}

fn rows(input: &str) -> Vec<Value> {
    list(&serde_json::from_str::<Value>(&run(input, &["-o", "json"]).out).unwrap()["secrets"]).into()
}

fn containers(manifests: &str) -> Vec<String> {
    let name = regex_lite::Regex::new(r"name: ([-\w]+),?\s+image:").unwrap();
    name.captures_iter(manifests).map(|found| found[1].into()).collect()
}

fn pod(container: Value) -> String {
    let mut container = container;
    container["name"] = "app".into();
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": {"containers": [container]}})
        .to_string()
}

#[test]
fn each_planted_credential_gets_one_row_of_its_kind() {
    let input = file("tests/secrets/planted.yaml");
    let (mut planted, mut found) = (containers(&input), Vec::new());
    for row in rows(&input) {
        let container = row["container"].as_str().unwrap();
        assert_eq!(row["kind"], container.split("--").next().unwrap(), "{row}");
        found.push(container.to_owned());
    }
    planted.sort();
    found.sort();
    assert!(planted.len() >= 20);
    assert_eq!(found, planted);
    let strict = run(&input, &["--strict", "-o", "wide"]);
    assert!(!strict.ok && strict.err.is_empty() && run(&input, &[]).ok, "{}", strict.err);
}

#[test]
fn no_look_alike_gets_a_row() {
    let input = file("tests/secrets/look-alikes.yaml");
    let strict = run(&input, &["--strict"]);
    assert!(containers(&input).len() >= 20);
    assert_eq!((&*strict.out, &*strict.err), ("", "No stored credentials found. Workloads read: 1.\n"));
    assert!(strict.ok);
}

#[test]
fn a_row_says_where_the_credential_is_and_what_replaces_it() {
    let rows = rows(&file("tests/secrets/planted.yaml"));
    let line = |container: &str| {
        let row = rows.iter().find(|row| row["container"] == container).unwrap();
        let fields = ["workload", "variable", "file", "source", "key", "annotation", "marks"];
        fields.map(|field| row[field].to_string().replace('"', "")).join(" ")
    };
    assert_eq!(
        ["aws-key--literal", "gcp-key--file", "vault-token--config-map", "postgres-url--joined"].map(line),
        [
            "deployment/variables AWS_SECRET_ACCESS_KEY null spec null eks.amazonaws.com/role-arn []",
            "cronjob/files GOOGLE_APPLICATION_CREDENTIALS /var/secrets/google/key.json secret/keys key.json \
             iam.gke.io/gcp-service-account [needs-config]",
            "deployment/variables VAULT_TOKEN null configmap/settings VAULT_TOKEN providers.podvisa.dev/safe []",
            "deployment/variables URL null secret/keys word relays.podvisa.dev/NAME [needs-config]",
        ]
    );
}

#[test]
fn without_the_secrets_it_goes_by_names_and_says_so() {
    let whole = file("tests/secrets/planted.yaml");
    let input: String =
        whole.split_inclusive("---\n").filter(|part| !part.contains("kind: Secret")).collect();
    let by_name = rows(&input).into_iter().filter(|row| list(&row["marks"]).contains(&"by-name".into()));
    let by_name = BTreeSet::from_iter(by_name.map(|row| row["container"].as_str().unwrap().to_owned()));
    for container in [
        "aws-key--renamed",
        "aws-key--file",
        "gcp-key--file",
        "vault-token--file",
        "postgres-url--secret",
        "kubeconfig--token",
    ] {
        assert!(by_name.contains(container), "{container} is not in {by_name:?}");
    }
    assert!(!by_name.contains("aws-key--literal"));
    assert_has(&run(&input, &[]).err, "goes by the names of variables and files");
    assert_has(&run(&input, &["-o", "json"]).out, "planted/secret/aws, planted/secret/azure");
}

#[test]
fn every_variable_that_admission_takes_for_a_credential_is_known() {
    let config = Reader::default().parse(&file("tests/secrets/podvisa.conf")).unwrap();
    let (catalog, shadowing) =
        (config.credentials(), config.rules.names().flat_map(|names| &names.shadowing));
    let shadowing: Vec<_> = shadowing.collect();
    assert!(shadowing.len() > 15);
    shadowing.iter().for_each(|name| assert!(catalog.named(name).is_some(), "{name}"));
}

#[test]
fn what_podvisa_gives_a_pod_is_no_credential() {
    let config = tempfile::NamedTempFile::new().unwrap();
    let declared =
        "providers: {vault: {preset: vault, url: 'https://v'}, edge: {preset: kubernetes, url: 'https://e'}}";
    std::fs::write(&config, format!("{EVERY_CLOUD}{declared}")).unwrap();
    let flags = ["-f", "-", "--config", config.path().to_str().unwrap()];
    let asks = json!({
        ROLE: arn("app"),
        "podvisa.dev/aws-assume-role": arn("second"),
        "iam.gke.io/gcp-service-account": "app@acme.iam.gserviceaccount.com",
        "azure.workload.identity/client-id": "c",
        "providers.podvisa.dev/vault": "app",
        "providers.podvisa.dev/edge": "jobs",
    });
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "annotations": asks}});
    let served = podvisa(&[&["inject"], &flags[..]].concat(), format!("{account}{}", pod(json!({}))));
    for variable in ["GOOGLE_APPLICATION_CREDENTIALS", "KUBECONFIG", "VAULT_ADDR"] {
        assert_has(&served.out, variable);
    }
    let run = podvisa(&[&["secrets", "--strict"], &flags[..]].concat(), served.out);
    assert_eq!(
        (run.ok, &*run.err),
        (true, "No stored credentials found. Workloads read: 1.\n"),
        "{}",
        run.out
    );
}

#[test]
fn a_file_that_podvisa_cannot_see_gets_a_warning_and_no_row() {
    let run = run(&pod(json!({"env": [{"name": "KUBECONFIG", "value": "/s3cr3t/config"}]})), &["--strict"]);
    assert_has(&run.err, "default/pod/app: KUBECONFIG names a file that is in no Secret or ConfigMap");
    assert!(run.ok && run.out.is_empty());
}

#[test]
fn a_template_of_a_custom_kind_is_read_and_a_namespace_can_be_chosen() {
    let spec = json!({"containers": [{"name": "app", "env": [{"name": "PGPASSWORD", "value": 1234}]}]});
    let metadata = json!({"name": "a\u{1b}[2J", "namespace": "shop"});
    let rollout = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "metadata": metadata, "spec": {"template": {"spec": spec}}});
    let table = run(&rollout.to_string(), &["-n", "shop"]).out;
    assert!(table.contains("rollout.argoproj.io/a") && !table.contains('\u{1b}'), "{table}");
    assert_eq!(run(&rollout.to_string(), &["-n", "other"]).out, "");
}

#[test]
fn a_custom_kind_named_secret_does_not_hide_the_real_one() {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "app"}, "stringData": {"PGPASSWORD": "s3cr3t"}});
    let custom = json!({"apiVersion": "example.com/v1", "kind": "Secret", "metadata": {"name": "app"}});
    let pod = pod(json!({"envFrom": [{"secretRef": {"name": "app"}}]}));
    assert_eq!(rows(&format!("{secret}{custom}{pod}")).len(), 1);
}
