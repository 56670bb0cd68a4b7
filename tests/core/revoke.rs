//! What `revoke` prints, run by a real shell and `jq` on rules in files. `tests/e2e` has the real tools and servers.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    rules::list,
    stores::{CONFIG, ISSUER, MINIO, run, subject},
    world::{ROLE, Run, arn, assert_has},
};

/// Each keeps one rule in the file `rule`. `FAIL` is the number of the call from which on they fail.
const TOOLS: &str = r#"
note() { echo "$*" >>calls; [ "$(wc -l <calls)" -lt "${FAIL:-1000}" ]; }
aws() { note aws "$1" "$2" "$3" && case $2 in
  get-caller-identity) echo 111122223333 ;;
  get-role) case $3 in *=none) echo '(NoSuchEntity)' >&2; return 254 ;; esac; cat rule ;;
  update-assume-role-policy) new=$(jq --argjson new "${4#*=}" '.Role.AssumeRolePolicyDocument = $new' rule) && printf %s "$new" >rule ;;
esac; }
mc() { note mc "$2" "$3" && case $3 in
  get) echo '{"config": [{"kv": [{"key": "role_policy", "value": "pods"}]}]}' ;;
  info) cat rule ;;
  create) new=$(jq '{status: "success", policyInfo: {PolicyName: "pods", Policy: .}}') && printf %s "$new" >rule ;;
esac; }
vault() { note vault "$1" "$4" && case "$1 $4" in
  'read auth/jwt/config') echo '{"data": {"bound_issuer": "https://oidc.example.com"}}' ;;
  'read auth/jwt/role') echo '{"data": {"keys": ["app"]}}' ;;
  read*) cat rule ;;
  write*) new=$(jq -s '{data: (.[0].data + .[1])}' rule -) && printf %s "$new" >rule ;;
  list*) echo '[]' ;;
esac; }
gcloud() { note gcloud "$*" && case $* in *get-iam-policy*) cat rule ;; esac; }
az() { note az "$*" && case $* in
  'ad app federated-credential list --id=managed'*) return 1 ;;
  'identity list'*) echo '[{"clientId": "MANAGED", "id": "/subscriptions/s/resourcegroups/g/providers/p/userAssignedIdentities/i"}]' ;;
  *' list '*) cat rule ;;
esac; }
"#;
const NAMES: [&str; 3] = ["app", "app-2", "peer"];

fn revoke(who: &str, accounts: &Value, rules: &[Value]) -> Run {
    run(&["revoke", who], (CONFIG, ISSUER), accounts, rules)
}

struct Pasted {
    ok: bool,
    said: String,
    calls: Vec<String>,
    rule: Value,
}

fn paste(script: &Run, rule: &Value, variables: &[(&str, &str)]) -> Pasted {
    assert!(script.ok, "{}", script.err);
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("rule"), rule.to_string()).unwrap();
    let output = Command::new("sh")
        .args(["-c", &format!("{TOOLS}\n{}", script.out)])
        .env_clear()
        .envs([("PATH", &*std::env::var("PATH").unwrap()), ("ALIAS", "store"), ("IAM_CONFIG", "rule")])
        .envs(variables.iter().copied())
        .current_dir(&folder)
        .output()
        .unwrap();
    let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap_or_default();
    Pasted {
        ok: output.status.success(),
        said: String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
        calls: read("calls").lines().map(Into::into).collect(),
        rule: serde_json::from_str(&read("rule")).unwrap(),
    }
}

/// Those of [`NAMES`] that `identities` finds the rule to admit from the cluster with this issuer.
fn admitted(rule: &Value, issuer: &str) -> String {
    let accounts = NAMES.into_iter().map(|name| (name, json!({}))).collect();
    let audit = run(&["identities", "-o", "json"], (CONFIG, issuer), &accounts, std::slice::from_ref(rule));
    let audit: Value = serde_json::from_str(&audit.out).unwrap();
    let all = list(&audit["rules"]).iter().flat_map(|rule| list(&rule["admits"]));
    let all = all.filter(|each| each["namespace"] == "shop");
    Vec::from_iter(all.filter_map(|each| each["serviceAccount"].as_str()).filter(|name| NAMES.contains(name)))
        .join(" ")
}

/// The subjects of one statement, and who is admitted before and after shop/app is revoked.
fn pins() -> [(&'static str, Value, &'static str, &'static str); 6] {
    let everyone = "app app-2 peer";
    [
        ("StringEquals", json!(NAMES.map(subject)), everyone, "app-2 peer"),
        ("StringEquals", json!(subject("app")), "app", ""),
        ("StringLike", json!([subject("app"), subject("p*")]), "app peer", "peer"),
        ("StringLike", json!(subject("app*")), "app app-2", "app-2"),
        ("StringLike", json!("system:serviceaccount:*:a?p"), "app", ""),
        ("StringLike", json!("*"), everyone, "app-2 peer"),
    ]
}

/// `rule` makes a document with one statement for each issuer, from an operator and its subjects.
fn assert_only_the_revoked_are_locked_out(rule: impl Fn(&str, &Value) -> Value) {
    for (operator, subjects, before, after) in pins() {
        let rule = rule(operator, &subjects);
        assert_eq!(admitted(&rule, ISSUER), before);
        for (who, after) in [("shop/app", after), ("shop", "")] {
            let script = revoke(who, &json!({}), std::slice::from_ref(&rule));
            let first = paste(&script, &rule, &[]);
            assert!(first.ok && first.said.contains("revoked: "), "{who} {subjects}: {}", first.said);
            assert_eq!(admitted(&first.rule, ISSUER), after, "{who}: {}", first.rule);
            assert_eq!(admitted(&first.rule, "https://other.example.com"), before, "{who}: {}", first.rule);
            let is_exact = operator == "StringEquals";
            assert!(!(is_exact && first.rule.to_string().contains("Deny")), "{}", first.rule);
            let second = paste(&script, &first.rule, &[]);
            assert!(
                second.ok && second.rule == first.rule && second.said.contains("unchanged: "),
                "{}",
                second.said
            );
        }
    }
}

fn role(hosts: &[&str], operator: &str, subjects: &Value) -> Value {
    let statement = |host: &&str| {
        json!({
            "Effect": "Allow",
            "Principal": {"Federated": format!("arn:aws:iam::111122223333:oidc-provider/{host}")},
            "Action": "sts:AssumeRoleWithWebIdentity",
            "Condition": {operator: {format!("{host}:sub"): subjects}},
        })
    };
    json!({"Role": {"Arn": arn("app"), "AssumeRolePolicyDocument": {"Statement": Value::from_iter(hosts.iter().map(statement))}}})
}

const HOSTS: [&str; 2] = ["oidc.example.com", "other.example.com"];

#[test]
fn in_iam_only_the_revoked_are_locked_out() {
    assert_only_the_revoked_are_locked_out(|operator, subjects| role(&HOSTS, operator, subjects));
}

fn minio(issuers: &[Value], operator: &str, subjects: &Value) -> Value {
    let statement = |issuer: &Value| {
        let mut condition = json!({"StringEquals": {"jwt:iss": issuer}});
        condition[operator]["jwt:sub"] = subjects.clone();
        json!({"Effect": "Allow", "Action": ["s3:*"], "Resource": ["arn:aws:s3:::a/*"], "Condition": condition})
    };
    let policy = json!({"Statement": Value::from_iter(issuers.iter().map(statement))});
    json!({"status": "success", "policyInfo": {"PolicyName": "pods", "Policy": policy}})
}

#[test]
fn in_minio_only_the_revoked_are_locked_out() {
    let issuers = HOSTS.map(|host| json!(format!("https://{host}")));
    assert_only_the_revoked_are_locked_out(|operator, subjects| minio(&issuers, operator, subjects));

    let shared = minio(&[json!(issuers)], "StringEquals", &json!(NAMES.map(subject)));
    let after = paste(&revoke("shop/app", &json!({"app": {ROLE: MINIO}}), &[]), &shared, &[]).rule;
    assert_eq!(
        issuers.map(|issuer| admitted(&after, issuer.as_str().unwrap())),
        ["app-2 peer", "app app-2 peer"]
    );
}

#[test]
fn in_seaweedfs_only_the_revoked_are_locked_out() {
    assert_only_the_revoked_are_locked_out(|operator, subjects| {
        let provider = |host| json!({"name": host, "config": {"issuer": format!("https://{host}")}});
        let statement = |host| {
            let (action, condition) =
                (["sts:AssumeRoleWithWebIdentity"], json!({operator: {"oidc:sub": subjects}}));
            json!({"Effect": "Allow", "Principal": {"Federated": host}, "Action": action, "Condition": condition})
        };
        json!({"providers": HOSTS.map(provider), "roles": [{"roleName": "app", "trustPolicy": {"Statement": HOSTS.map(statement)}}]})
    });
}

#[test]
fn a_vault_role_loses_the_subject_and_a_shared_pattern_fails_the_last_step() {
    let (namespace, name) = ("/kubernetes.io/namespace", "/kubernetes.io/serviceaccount/name");
    for (bound_subject, claims, who, after, ok) in [
        (subject("app"), json!(null), "shop/app", "", true),
        (String::new(), json!({"sub": NAMES.map(subject)}), "shop/app", "app-2 peer", true),
        (String::new(), json!({"sub": subject("app")}), "shop/app", "", true),
        (String::new(), json!({namespace: "shop", name: ["app", "peer"]}), "shop/app", "peer", true),
        (String::new(), json!({namespace: ["shop", "other"]}), "shop", "", true),
        (String::new(), json!({"sub": [subject("*")]}), "shop", "", true),
        (String::new(), json!({"sub": [subject("app*")]}), "shop/app", "app app-2", false),
        (String::new(), json!({namespace: ["shop", "other"], name: "app"}), "shop/app", "", true),
        (
            String::new(),
            json!({namespace: ["shop", "other"], name: ["app", "peer"]}),
            "shop/app",
            "app peer",
            false,
        ),
        (String::new(), json!({"sub": "*:peer"}), "shop", "peer", false),
    ] {
        let rule = json!({"data": {
            "role_type": "jwt", "user_claim": "iss", "token_type": "default", "bound_audiences": ["vault"],
            "bound_claims_type": "glob", "bound_subject": bound_subject, "bound_claims": claims,
        }});
        let pasted = paste(&revoke(who, &json!({}), std::slice::from_ref(&rule)), &rule, &[]);
        assert_eq!((&*admitted(&pasted.rule, ISSUER), pasted.ok), (after, ok), "{rule}: {}", pasted.said);
        assert_has(
            &pasted.said,
            if ok { "tokens of the role app cannot be found" } else { "may still admit" },
        );
        // The tokens are looked for either way.
        assert!(pasted.calls.iter().any(|call| call.starts_with("vault list")));
    }
}

#[test]
fn google_loses_the_members_that_stand_for_nobody_else() {
    let pool = "iam.googleapis.com/projects/42/locations/global/workloadIdentityPools/acme.svc.id.goog";
    let own = [
        "serviceAccount:acme.svc.id.goog[shop/app]".into(),
        format!("principal://{pool}/subject/ns/shop/sa/app"),
    ];
    let of_namespace = [
        "serviceAccount:acme.svc.id.goog[shop/app-2]".into(),
        format!("principalSet://{pool}/namespace/shop"),
    ];
    let others = [
        "serviceAccount:acme.svc.id.goog[shop-2/app]".to_owned(),
        "serviceAccount:other.svc.id.goog[shop/app]".into(),
    ];
    let rule = json!({"bindings": [{"role": "r", "members": ([&own[..], &of_namespace, &others].concat())}]});
    for (who, removed, ok) in
        [("shop/app", own.to_vec(), false), ("shop", [own.clone(), of_namespace].concat(), true)]
    {
        let script = revoke(who, &json!({}), std::slice::from_ref(&rule));
        assert_has(&paste(&script, &rule, &[]).said, "RESOURCE_1: set it to");
        let pasted = paste(&script, &rule, &[("RESOURCE_1", "storage buckets gs://a")]);
        let call = |member| {
            format!(
                "gcloud storage buckets remove-iam-policy-binding gs://a --role=r --member={member} --all --format=none"
            )
        };
        let mut expected = Vec::from_iter(removed.iter().map(call));
        expected.sort();
        assert_eq!(Vec::from_iter(pasted.calls.into_iter().filter(|call| call.contains("remove"))), expected);
        assert_eq!(
            (pasted.ok, pasted.said.contains("still has what it shares")),
            (ok, !ok),
            "{}",
            pasted.said
        );
    }
}

#[test]
fn a_member_of_a_pool_that_the_config_lacks_is_named_and_left_alone() {
    let member = format!(
        "principal://iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p/subject/{}",
        subject("app")
    );
    let rule = json!({"bindings": [{"role": "r", "members": [member]}]});
    let script = revoke("shop", &json!({}), std::slice::from_ref(&rule));
    assert_has(&script.err, &format!("whether the pool of {member} trusts the cluster"));
    let pasted = paste(&script, &rule, &[("RESOURCE_1", "projects p")]);
    assert!(!pasted.calls.concat().contains("remove"));
    assert!(!pasted.ok && pasted.said.contains("by hand"), "{}", pasted.said);
}

#[test]
fn a_mapped_attribute_that_may_stand_for_it_fails_the_last_step() {
    let pool = "projects/1/locations/global/workloadIdentityPools/pool";
    let accounts = json!({"app": {
        "cloud.google.com/workload-identity-provider": format!("{pool}/providers/edge"),
        "iam.gke.io/gcp-service-account": "app@acme.iam.gserviceaccount.com",
    }});
    for (who, attribute, ok) in [
        ("shop/app", "namespace/shop", false),
        ("shop/app", "service_account_name/app", false),
        ("shop/app", "account/shop/app", false),
        ("shop/app", "account/shop/peer", true),
        ("shop", "account/shop/peer", false),
        ("shop", "namespace/shop-2", true),
    ] {
        let member = format!("principalSet://iam.googleapis.com/{pool}/attribute.{attribute}");
        let rule = json!({"bindings": [{"role": "r", "members": [member]}]});
        let pasted = paste(&revoke(who, &accounts, &[]), &rule, &[]);
        assert_eq!((pasted.ok, pasted.said.contains(&member)), (ok, !ok), "{who} {member}: {}", pasted.said);
    }
}

#[test]
fn an_azure_expression_that_may_match_it_fails_the_last_step() {
    for client in ["c", "managed"] {
        let script = revoke("shop/app", &json!({"app": {"azure.workload.identity/client-id": client}}), &[]);
        for (issuer, name, ok) in [(ISSUER, "*", false), (ISSUER, "p*", true), ("https://other", "*", true)] {
            let expression = json!({"value": format!("claims['sub'] matches '{}'", subject(name))});
            let rule = json!([{"name": "wide", "issuer": issuer, "claimsMatchingExpression": expression}]);
            let pasted = paste(&script, &rule, &[]);
            assert_eq!(
                (pasted.ok, pasted.said.contains("wide may still admit")),
                (ok, !ok),
                "{}",
                pasted.said
            );
        }
    }
}

#[test]
fn azure_loses_the_credentials_of_this_issuer_and_subject() {
    let credential = |name, issuer, who| json!({"id": format!("id-{name}"), "name": name, "issuer": issuer, "subject": subject(who)});
    let rule = json!([
        credential("a", ISSUER, "app"),
        credential("b", ISSUER, "app-2"),
        credential("c", "https://other", "app")
    ]);
    let deleted = |script: Run| {
        let pasted = paste(&script, &rule, &[]);
        assert!(pasted.ok, "{}", pasted.said);
        Vec::from_iter(pasted.calls.into_iter().filter(|call| call.contains("delete")))
    };
    let asking = |client| json!({"app": {"azure.workload.identity/client-id": client}});
    assert_eq!(
        deleted(revoke("shop/app", &asking("c"), &[])),
        ["az ad app federated-credential delete --id=c --federated-credential-id=id-a"]
    );
    let of_managed = ["a", "b"].map(|name| {
        format!("az identity federated-credential delete --subscription=s --resource-group=g --identity-name=i --name={name} --yes")
    });
    assert_eq!(deleted(revoke("shop", &asking("managed"), &[])), of_managed);
    let mut saved = rule.clone();
    saved[0]["id"] = "/subscriptions/s/resourcegroups/g/providers/p/userAssignedIdentities/i/federatedIdentityCredentials/a".into();
    assert_eq!(deleted(revoke("shop", &json!({}), &[saved])), of_managed);
}

#[test]
fn a_role_that_does_not_exist_holds_nothing_up_and_any_other_error_stops_the_script() {
    let accounts = json!({"a": {ROLE: arn("none")}, "app": {ROLE: arn("other")}});
    let (script, rule) =
        (revoke("shop", &accounts, &[]), role(&HOSTS[..1], "StringEquals", &json!(subject("app"))));
    let whole = paste(&script, &rule, &[]);
    assert!(
        whole.ok && whole.said.contains("not found: ") && admitted(&whole.rule, ISSUER).is_empty(),
        "{}",
        whole.said
    );
    // IAM refuses a policy with no statement.
    assert_eq!(list(&whole.rule["Role"]["AssumeRolePolicyDocument"]["Statement"]).len(), 1);
    for first_failure in 1..=whole.calls.len() {
        let pasted = paste(&script, &rule, &[("FAIL", &first_failure.to_string())]);
        // A failed read is repeated once, for its error.
        assert!(!pasted.ok && pasted.calls.len() <= first_failure + 1, "{:?}", pasted.calls);
    }
}

#[test]
fn what_would_hit_others_is_a_comment_and_what_lasts_is_said() {
    let asks = json!({
        ROLE: arn("app"),
        "podvisa.dev/aws-assume-role": arn("second"),
        "iam.gke.io/gcp-service-account": "app@acme.iam.gserviceaccount.com",
        "azure.workload.identity/client-id": "c",
        "providers.podvisa.dev/vault": "app",
        "providers.podvisa.dev/billing": "a';>ran;'$(>ran)",
    });
    let accounts = json!({"app": asks});
    let script = revoke("shop/app", &accounts, &[]);
    let json = run(&["revoke", "shop/app", "-o", "json"], (CONFIG, ISSUER), &accounts, &[]);
    let all = serde_json::from_str::<Value>(&json.out).unwrap()["revocations"].take();
    let texts = |field: &str| {
        Vec::from_iter(list(&all).iter().flat_map(|it| list(&it[field])).filter_map(Value::as_str))
    };
    assert_eq!(texts("hitsOthers").len(), 4);
    for command in texts("hitsOthers") {
        assert_eq!(script.out.matches(command).count(), 1);
        assert_has(&script.out, &format!("\n#   {command}\n"));
    }
    texts("commands").into_iter().for_each(|command| assert_has(&script.out, command));
    for lasts in ["last up to an hour", "last an hour, or up to 12", "last up to 24 hours"] {
        assert_has(&script.out, lasts);
    }
    assert_has(
        &script.err,
        "podvisa has no commands for this. Remove the subject system:serviceaccount:shop:app",
    );
    let by_hand = revoke("shop", &json!({"app": {"providers.podvisa.dev/billing": "a"}}), &[]);
    let pasted = paste(&by_hand, &Value::Null, &[]);
    assert!(!pasted.ok && pasted.said.contains("by hand"), "{}", pasted.said);
    // zsh runs the comments that are pasted into it.
    for line in script.out.lines().filter(|line| line.starts_with('#')) {
        assert!(!line.contains(['$', '`', ';', '&', '|', '<', '>', '(']), "{line}");
    }
}

#[test]
fn where_it_finds_nothing_to_revoke_it_fails_and_says_what_to_pass() {
    let others = role(&HOSTS, "StringEquals", &json!(subject("app-2")));
    let unsafe_word = json!({ROLE: arn("app"), "eks.amazonaws.com/audience": "--flag"});
    for (who, accounts, rules, error) in [
        ("shop/app", json!({}), vec![], "shop/app was not found. A rule may still admit it"),
        ("shop", json!({"app": {}}), vec![], "the namespace shop asks for no identity"),
        ("shop/app", json!({"app": {ROLE: "arn:broken"}}), vec![], "an identity of shop/app is left out"),
        ("shop/app", json!({"app": unsafe_word}), vec![], "could be read as a flag"),
        ("shop/app", json!({}), vec![others.clone()], "none of these rules names shop/app"),
        ("sho", json!({}), vec![others], "none of these rules names the namespace sho"),
        ("shop/app", json!({}), vec![json!({"a": 1})], "a.json is not a rule"),
        ("shop/*", json!({}), vec![], "invalid value"),
        ("shop/", json!({}), vec![], "invalid value"),
    ] {
        let run = revoke(who, &accounts, &rules);
        assert_has(&run.err, error);
        assert!(!run.ok && run.out.is_empty());
    }
}
