//! What `trust` prints, run by real shells with stand-ins that note each call to a cloud's tool.

use std::{
    cell::Cell,
    collections::BTreeSet,
    process::{Command, Stdio},
};

use proptest::{
    collection::vec,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};
use serde_json::{Value, json};

use crate::world::{ROLE, Run, arn, assert_has, podvisa};

const CONFIG: &str = "
aws:
  endpoints:
    - {roles: ['arn:minio:*'], kind: minio, url: 'https://minio'}
    - {roles: ['arn:aws:iam::999999999999:*'], kind: seaweedfs, url: 'https://weed'}
    - {roles: ['arn:aws:iam:::*'], url: 'https://ceph'}
gcp: {provider: projects/1/locations/global/workloadIdentityPools/p/providers/k, projectId: acme}
azure: {tenantId: tenant}
providers:
  vault: {preset: vault, url: 'https://vault', valuePattern: '.*'}
  billing: {audience: billing, env: {ACCOUNT: '{value}', TEAM: '{team}'}}
";
/// They take no decision, and answer as the tools do where nothing is set up, or with `EXISTS` where all is.
/// `FAIL` is the number of the call from which on they fail.
const TOOLS: &str = r#"
note() {
  { printf '%s\n' "$@"; echo; } >>calls; printf . >>count; read -r count <count
  [ ${#count} -lt "${FAIL:-1000}" ]
}
aws() { note aws "$@" && case $2 in
  get-caller-identity) echo 111122223333 ;;
  get-open-id-connect-provider) [ "$EXISTS" ] && echo '{"ClientIDList": []}' ;;
  get-role) for role in $ROLES; do case $role in */"${3#*=}") break ;; esac; done
    echo "{\"Role\": {\"Arn\": \"$role\", \"AssumeRolePolicyDocument\": {\"Statement\": []}}}" ;;
esac; }
gcloud() { note gcloud "$@" && case $* in
  'projects describe'*) echo 42 ;;
  *describe*) [ "$EXISTS" ] || [ -e made ] && echo '{"oidc": {"issuerUri": "https://oidc"}}' ;;
  *create-oidc*) : >made ;;
esac; }
az() { note az "$@" && case $2 in show) echo "${CLIENT-c}" ;; *) echo '[]' ;; esac; }
kubectl() { note kubectl "$@"; }
vault() { note vault "$@" && case $1 in read) for path; do :; done; echo "No value found at $path" >&2; return 2 ;; esac; }
mc() { note mc "$@" && case $3 in
  get) echo '{"config": []}' ;;
  info) echo '{"error": {"cause": {"error": {"Code": "XMinioAdminNoSuchPolicy"}}}}' ;;
  create) cat >>calls ;;
  add) : >made ;;
  list) [ -e made ] && echo "$ROLES" role/oxnUw3DAuQF1uggjXGxI2AmW8IA ;;
esac; }
sleep() { :; }
seq() { echo 1; }
"#;
/// Stands before and after the text of an annotation.
const MARK: &str = "zq";
const AZURE: &str = "azure.workload.identity/client-id";

fn trust(annotations: &Value, words: &[&str]) -> Run {
    trust_under(CONFIG, annotations, words)
}

fn trust_under(text: &str, annotations: &Value, words: &[&str]) -> Run {
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, text).unwrap();
    let metadata = json!({"name": "app", "namespace": "shop", "annotations": annotations});
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
    let flags = ["trust", "-f", "-", "--issuer=https://oidc", "--config", config.path().to_str().unwrap()];
    podvisa(&[&flags, words].concat(), account.to_string())
}

struct Ran {
    ok: bool,
    /// The words of each call.
    calls: Vec<Vec<String>>,
    /// What the script made, beside the files of the stand-ins.
    files: BTreeSet<String>,
    err: String,
}

fn run(shell: &str, script: &str, annotations: &Value, variables: &[(&str, &str)]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("iam.json"), "{}").unwrap();
    let needed = regex_lite::Regex::new(r"\$\{(\w+):\?").unwrap();
    let needed = needed.captures_iter(script).map(|found| {
        (found[1].to_owned(), if found[1].starts_with("ROLE_ARN") { arn("app") } else { "value".into() })
    });
    let values = annotations.as_object().unwrap().values().filter_map(Value::as_str);
    let roles = values.filter_map(|value| Some(&value[value.find("arn:")?..])).collect::<Vec<_>>().join(" ");
    let output = Command::new(shell)
        .args(["-c", &format!("{TOOLS}\n{script}")])
        .env_clear()
        .env("PATH", std::env::var("PATH").unwrap())
        .env("ROLES", format!("{roles} {}", arn("app")))
        .envs(needed)
        .envs(variables.iter().copied())
        .current_dir(&folder)
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let calls = std::fs::read_to_string(folder.path().join("calls")).unwrap_or_default();
    let files =
        folder.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    Ran {
        ok: output.status.success(),
        calls: calls.split_terminator("\n\n").map(|call| call.lines().map(Into::into).collect()).collect(),
        files: files.filter(|name| !["calls", "count", "made", "iam.json"].contains(&&**name)).collect(),
        err: String::from_utf8_lossy(&output.stderr).into(),
    }
}

/// For each annotation that reaches a rule: its key, its value around `{}`, and those that it needs beside it.
fn places() -> Vec<(&'static str, &'static str, Value)> {
    let with_role = |role: &str| json!({ROLE: role});
    let (amazon, minio) = (with_role(&arn("app")), with_role("arn:minio:iam:::role/x"));
    let google = json!({"iam.gke.io/gcp-service-account": "app@acme.iam.gserviceaccount.com", "podvisa.dev/gcp-mode": "metadata"});
    let audience = "eks.amazonaws.com/audience";
    vec![
        (ROLE, "arn:aws:iam::111122223333:role/{}", json!({})),
        (ROLE, "arn:aws:iam::111122223333:role/{}/app", json!({})),
        (ROLE, "arn:minio:iam:{}::role/x", json!({})),
        (ROLE, "arn:aws:iam::999999999999:role/{}", json!({})),
        (ROLE, "arn:aws:iam:::role/{}", json!({})),
        (audience, "{}", amazon.clone()),
        (audience, "{}", minio),
        (audience, "{}", with_role("arn:aws:iam::999999999999:role/app")),
        (audience, "{}", with_role("arn:aws:iam:::role/app")),
        ("podvisa.dev/aws-assume-role", "arn:aws:iam::111122223333:role/{}", amazon.clone()),
        (
            "podvisa.dev/aws-assume-role",
            "arn:aws:iam::111122223333:role/{}/b",
            json!({"podvisa.dev/aws-pod-identity": "true"}),
        ),
        ("podvisa.dev/aws-profiles", "b=arn:aws:iam::111122223333:role/{}/b", amazon),
        (
            "podvisa.dev/aws-external-id",
            "{}",
            json!({ROLE: arn("app"), "podvisa.dev/aws-assume-role": arn("b")}),
        ),
        ("iam.gke.io/gcp-service-account", "{}@acme.iam.gserviceaccount.com", json!({})),
        ("cloud.google.com/service-account-email", "app@{}.iam.gserviceaccount.com", json!({})),
        (
            "cloud.google.com/workload-identity-provider",
            "projects/1/locations/global/workloadIdentityPools/{}/providers/k",
            json!({}),
        ),
        ("cloud.google.com/audience", "{}", google.clone()),
        ("iam.gke.io/credential-quota-project", "{}", google),
        (AZURE, "{}", json!({})),
        ("azure.workload.identity/tenant-id", "{}", json!({AZURE: "c"})),
        ("providers.podvisa.dev/vault", "{}", json!({})),
        ("providers.podvisa.dev/billing", "{}", json!({"providers.podvisa.dev/billing.team": "a"})),
        ("providers.podvisa.dev/billing.team", "{}", json!({"providers.podvisa.dev/billing": "a"})),
    ]
}

fn annotations((key, template, others): &(&str, &str, Value), text: &str) -> Value {
    let mut all = others.clone();
    all[key] = template.replace("{}", text).into();
    all
}

/// How a tool could take a word that holds the text for more than text.
fn misreading(tool: &str, word: &str) -> Option<&'static str> {
    let (name, value) = word.split_once('=').unwrap_or((word, word));
    let is_json = value.starts_with(['{', '[']);
    let text = word.split(MARK).nth(1).unwrap_or_default();
    let readings = [
        ("a flag", word.starts_with('-') && name.contains(MARK)),
        ("a policy variable", word.contains("${") || word.contains("&{")),
        (
            "a file to load",
            if tool == "aws" { !is_json && value.contains("://") } else { value.starts_with('@') },
        ),
        ("a list", ["gcloud", "vault"].contains(&tool) && (text.contains(',') || value.starts_with('^'))),
        ("a further setting", tool == "mc" && !is_json && value.contains('=')),
        ("another path", tool == "vault" && word.starts_with("auth/") && word.matches('/').count() != 3),
    ];
    readings.into_iter().find_map(|(reading, applies)| applies.then_some(reading))
}

/// Returns whether a tool was given the text.
fn check_script(script: &str, annotations: &Value, exists: &str) -> bool {
    let client = annotations[AZURE].as_str().unwrap_or_default().to_lowercase();
    let ran =
        run("sh", script, annotations, &[("EXISTS", exists), ("IDENTITY", exists), ("CLIENT", &client)]);
    assert!(ran.files.is_empty() && !ran.err.contains("not found"), "a second command ran: {}", ran.err);
    let words = ran.calls.iter().flat_map(|call| call.iter().map(move |word| (&*call[0], &**word)));
    let words: Vec<_> = words.filter(|(_, word)| word.contains(MARK)).collect();
    for (tool, word) in &words {
        assert_eq!(misreading(tool, word), None, "{tool} {word}");
    }
    // zsh runs the comments that are pasted into it.
    for line in script.lines().filter(|line| line.starts_with('#') && line.contains(MARK)) {
        assert!(!line.contains(['$', '`', ';', '&', '|', '<', '>', '(']), "{line}");
    }
    !words.is_empty()
}

#[test]
fn no_annotation_becomes_a_flag_a_policy_variable_or_a_second_command() {
    let starts = ["", "", "", "-", "--", "--endpoint-url=", "@", "file://", "https://", "^:^", "../"];
    let pieces = [
        "a",
        "a",
        ".",
        "-",
        "_",
        "+",
        "@",
        ":",
        "/",
        ",",
        "=",
        "client_secret=",
        "${aws:username}",
        "&{aws:x}",
        "%{if}",
        "*",
        "'",
        "\"",
        "\\",
        "$(>ran)",
        "`>ran`",
        ";>ran;",
        "';>ran;'",
        "\n>ran\n",
        " ",
        "#",
        "\u{1b}[2J",
    ];
    let cases = (select(places()), select(starts.to_vec()), vec(select(pieces.to_vec()), 0..3));
    let cases = (cases, select(vec![&["shop/app"][..], &[]]), select(vec!["", "yes"]));
    let config =
        Config { cases: 300, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() };
    let (printed, reached) = (Cell::new(0), Cell::new(0));
    let property = |((place, start, pieces), scope, exists): ((_, &str, Vec<&str>), &[&str], &str)| {
        let annotations = annotations(&place, &format!("{start}{MARK}{}{MARK}", pieces.concat()));
        let [text, json, terraform] = ["text", "json", "terraform"]
            .map(|format| trust(&annotations, &[scope, &["-o", format]].concat()));
        if !text.ok {
            assert!(text.out.is_empty() && json.out.is_empty() && terraform.out.is_empty());
            assert_has(&text.err, "shop/app");
            return Ok(());
        }
        assert!(json.ok && terraform.ok && !terraform.out.is_empty(), "{}", terraform.err);
        printed.update(|count| count + 1);
        reached.update(|count| count + u32::from(check_script(&text.out, &annotations, exists)));

        // The JSON has the script's commands, and the rules that are applied as they are.
        let json: Value = serde_json::from_str(&json.out).unwrap();
        let rules = json["rules"]
            .as_array()
            .map_or_else(|| Vec::from_iter(json.as_object().unwrap().values()), Vec::from_iter);
        for rule in rules {
            let commands = rule["commands"].as_array().into_iter().flatten();
            commands.for_each(|command| assert_has(&text.out, command.as_str().unwrap()));
            for policy in ["trustPolicy", "permissionPolicy", "furtherRoles", "policy", "role", "provider"] {
                assert_eq!(misreading("", &format!("rule={}", rule[policy])), None, "{rule}");
            }
        }
        // An interpolation or a directive would be parsed as a template, which has parts.
        let body = format!("{:?}", hcl::parse(&terraform.out).unwrap());
        assert!(!["TemplateExpr", "${", "&{"].iter().any(|part| body.contains(part)), "{}", terraform.out);
        Ok(())
    };
    // A place whose every value was refused would test nothing.
    for place in places() {
        let run = trust(&annotations(&place, &format!("{MARK}aa{MARK}")), &["shop/app"]);
        assert!(run.ok && run.out.contains(MARK), "{place:?}: {}", run.err);
    }
    TestRunner::new(config).run(&cases, property).unwrap();
    assert!(printed.get() > 60 && reached.get() > 40, "{printed:?} printed, and {reached:?} reached a tool");
}

#[test]
fn an_audience_that_is_a_flag_gets_an_error_that_names_it() {
    let run = trust(
        &json!({ROLE: arn("app"), "eks.amazonaws.com/audience": "--endpoint-url=https://x"}),
        &["shop/app"],
    );
    assert!(!run.ok && run.out.is_empty());
    assert_has(&run.err, r#"the audience "--endpoint-url=https://x" could be read as a flag"#);
}

#[test]
fn a_script_stops_at_its_first_error_and_fails() {
    let everywhere = |role: &str| {
        json!({
            ROLE: role,
            "iam.gke.io/gcp-service-account": "app@acme.iam.gserviceaccount.com",
            AZURE: "c",
            "providers.podvisa.dev/vault": "app",
        })
    };
    let chained =
        json!({ROLE: arn("app"), "podvisa.dev/aws-assume-role": arn("b"), "podvisa.dev/gcp": "true"});
    let agent = json!({"podvisa.dev/aws-pod-identity": "true", "podvisa.dev/aws-assume-role": arn("b")});
    let is_write = |call: &Vec<String>| {
        let verbs = ["create", "add", "update", "put", "write", "enable", "restart", "annotate"];
        call.iter().take(5).any(|word| verbs.iter().any(|verb| word.starts_with(verb)))
    };
    for annotations in [everywhere(&arn("app")), everywhere("arn:minio:iam:::role/x"), chained, agent] {
        for (shell, scope) in [("sh", &["shop/app"][..]), ("bash", &[])] {
            // `set -e` would do nothing here, and `exit` would end the caller's shell.
            let script = format!(
                "if {{\n{}\n}}; then exit 0; fi; echo >survived; exit 1",
                trust(&annotations, scope).out
            );
            let whole = run(shell, &script, &annotations, &[]);
            assert!(
                whole.ok && whole.calls.iter().filter(|call| is_write(call)).count() > 2,
                "{}",
                whole.err
            );
            for first_failure in 1..=whole.calls.len() {
                let ran = run(shell, &script, &annotations, &[("FAIL", &first_failure.to_string())]);
                assert!(!ran.ok && ran.files.contains("survived"), "{:?}", ran.calls);
                // A failed look for something is followed by one try to make it.
                let later = &ran.calls[first_failure - 1..];
                assert!(later.iter().filter(|call| is_write(call)).count() <= 1, "{later:?}");
            }
        }
    }
}

#[test]
fn in_a_merged_script_one_access_holds_for_all_unless_a_service_account_has_its_own() {
    let annotations = json!({ROLE: "arn:minio:iam:::role/x"});
    let script = trust(&annotations, &[]).out;
    let own = regex_lite::Regex::new(r"ACCESS_SHOP_APP_\w+").unwrap().find(&script).unwrap().as_str();
    let writes = |variables: &[(&str, &str)]| {
        let ran = run("sh", &script, &annotations, variables);
        assert!(ran.ok, "{}", ran.err);
        ran.calls.concat().concat().contains("s3:PutObject")
    };
    assert_eq!(
        [&[][..], &[("ACCESS", "read")], &[("ACCESS", "read"), (own, "write")]].map(writes),
        [true, false, true]
    );
}

#[test]
fn a_managed_identity_with_another_client_id_gets_no_credential() {
    let annotations = json!({AZURE: "AB-1"});
    let script = trust(&annotations, &["shop/app"]).out;
    let with_client =
        |client| run("sh", &script, &annotations, &[("IDENTITY", "left-over"), ("CLIENT", client)]);
    let creates = |ran: &Ran| ran.calls.concat().iter().any(|word| word == "create");
    let (right, wrong) = (with_client("ab-1"), with_client("cd-2"));
    assert!(right.ok && creates(&right) && !wrong.ok && !creates(&wrong));
    assert_has(&wrong.err, "another client ID");
}

#[test]
fn googles_script_has_no_placeholder_to_edit() {
    let annotations = json!({"podvisa.dev/gcp": "true"});
    let script = trust_under("gcp: {pool: host.svc.id.goog, identityProvider: i}", &annotations, &[]).out;
    let ran = run("sh", &script, &annotations, &[("PROJECT_ID", "workloads")]);
    assert!(ran.ok, "{}", ran.err);
    assert_has(
        &ran.calls[1].join(" "),
        "binding workloads --role=value --member=principal://iam.googleapis.com/projects/42/",
    );
}

#[test]
fn vaults_commands_go_to_the_namespace_that_the_pod_gets() {
    let config = "providers: {vault: {preset: vault, url: 'https://vault', env: {VAULT_NAMESPACE: 'a.b/{namespace}'}}}";
    let annotations = json!({"providers.podvisa.dev/vault": "app"});
    let ran = run("sh", &trust_under(config, &annotations, &[]).out, &annotations, &[]);
    assert!(
        ran.ok && ran.calls.iter().all(|call| call.contains(&"-namespace=a.b/shop".into())),
        "{:?}",
        ran.calls
    );
}
