//! `identities` and `trust` over many ServiceAccounts, read from manifests.

use serde_json::{Value, json};

use crate::world::{ROLE, Run, arn, assert_has, file, podvisa};

const ACCOUNTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fleet/accounts.yaml");
const CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fleet/podvisa.conf");
const ISSUER: &str = "https://oidc.example.com";
const POOL: &str = "iam.googleapis.com/projects/42/locations/global/workloadIdentityPools/acme.svc.id.goog";

fn run(words: &[&str], stdin: &str) -> Run {
    podvisa(&[words, &["--config", CONFIG, "--issuer", ISSUER]].concat(), stdin)
}

#[track_caller]
fn json_of(words: &[&str], stdin: &str) -> Value {
    let run = run(&[words, &["-o", "json"]].concat(), stdin);
    assert!(run.ok, "{}", run.err);
    serde_json::from_str(&run.out).unwrap()
}

fn account(name: &str, annotations: Value) -> String {
    let metadata = json!({"name": name, "namespace": "shop", "annotations": annotations});
    json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}).to_string()
}

fn subject(name: &str) -> String {
    format!("system:serviceaccount:shop:{name}")
}

#[track_caller]
fn find<'a>(list: &'a Value, field: &str, value: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|each| each[field] == value).unwrap()
}

#[test]
fn the_list_says_where_each_identity_comes_from() {
    let all = &json_of(&["identities", "-f", ACCOUNTS], "")["identities"];
    let row = |name| find(all, "serviceAccount", name);
    let sources = ["uploader", "bound", "default", "agent"].map(|name| &row(name)["source"]);
    assert_eq!(sources, ["annotation", "binding", "namespace", "annotation"]);
    assert_eq!(row("default")["marks"], json!(["default"]));
    assert_eq!(row("chained")["furtherRoles"], json!([arn("audit")]));
    assert_eq!(row("broken")["marks"], json!(["refused"]));
    assert_has(row("broken")["reason"].as_str().unwrap(), "expected a role ARN");
    // Manifests do not show what runs, so nothing counts as unused.
    assert_eq!((&row("uploader")["pods"], &row("uploader")["marks"]), (&Value::Null, &json!([])));
    assert!(!all.to_string().contains("\"plain\""));

    let table = run(&["identities", "-f", ACCOUNTS, "-n", "reports"], "").out;
    assert_eq!(
        table,
        "NAMESPACE   SERVICEACCOUNT   PROVIDER   IDENTITY                                    SOURCE      PODS   DRIFTED   MARKS\n\
         reports     default          gcp        ns/reports/sa/default in acme.svc.id.goog   namespace   -      -         default\n"
    );
}

#[test]
fn a_request_that_podvisa_leaves_to_the_platform_is_still_shown() {
    let manifest = account("app", json!({"azure.workload.identity/client-id": "c"}));
    let listed = podvisa(&["identities", "-f", "-"], &manifest);
    assert_has(&listed.out, "not-served");
    assert_has(&listed.err, "Azure is not configured");
    assert_has(&podvisa(&["trust", "-f", "-"], &manifest).err, "Azure is not configured");
}

#[test]
fn a_role_gets_one_policy_that_keeps_audiences_and_hops_apart() {
    let rules = &json_of(&["trust", "-f", ACCOUNTS], "")["rules"];
    let statements = |role| &find(rules, "target", &arn(role))["trustPolicy"]["Statement"];
    let pins =
        statements("uploader").as_array().unwrap().iter().map(|each| &each["Condition"]["StringEquals"]);
    assert_eq!(
        Vec::from_iter(pins),
        [
            &json!({"oidc.example.com:sub": subject("other-audience"), "oidc.example.com:aud": "other"}),
            &json!({"oidc.example.com:sub": (["bound", "resizer", "uploader"].map(subject)), "oidc.example.com:aud": "sts.amazonaws.com"}),
        ]
    );
    let hop =
        json!({"Effect": "Allow", "Principal": {"AWS": arn("team/uploader.v2")}, "Action": "sts:AssumeRole"});
    assert_eq!(statements("audit"), &json!([hop]));
    assert_eq!(statements("ledger")[0]["Condition"], json!({"StringEquals": {"sts:ExternalId": "shop-1"}}));
    let issuer = find(rules, "target", "arn:aws:iam::111122223333:oidc-provider/oidc.example.com");
    assert_eq!(issuer["audiences"], json!(["other", "sts.amazonaws.com"]));

    let google = find(rules, "target", "uploader@acme-shop.iam.gserviceaccount.com");
    assert_eq!(
        google["members"],
        json!(["resizer", "uploader"].map(|name| format!("serviceAccount:acme.svc.id.goog[shop/{name}]")))
    );
    assert_eq!(find(rules, "provider", "azure")["federatedCredentials"].as_array().unwrap().len(), 2);
    assert_eq!(find(rules, "provider", "vault")["subjects"], json!(["resizer", "uploader"].map(subject)));
}

#[test]
fn the_order_of_the_input_changes_nothing_and_a_newcomer_renames_nothing() {
    let text = file("tests/fleet/accounts.yaml");
    let reversed = text.rsplit("---\n").collect::<Vec<_>>().join("---\n");
    let print = |format, input: &str| run(&["trust", "-f", "-", "-o", format], input).out;
    for format in ["text", "json", "terraform"] {
        assert_has(&print(format, &text), "uploader");
        assert_eq!(print(format, &text), print(format, &reversed));
    }
    let more = print("terraform", &format!("{text}---\n{}", account("a", json!({ROLE: arn("Uploader_v2")}))));
    let before = print("terraform", &text);
    let heads = |text: &str| {
        text.lines().filter(|line| line.contains(" \"podvisa_")).map(String::from).collect::<Vec<_>>()
    };
    let after = std::collections::BTreeSet::from_iter(heads(&more));
    assert!(heads(&before).iter().all(|head| after.contains(head)));
    assert_eq!(after.len(), heads(&before).len() + 1);
}

#[test]
fn what_has_no_rule_or_no_terraform_is_named() {
    let run = run(&["trust", "-f", ACCOUNTS, "-o", "terraform"], "");
    assert_has(&run.err, "shop/broken is left out");
    for why in ["only EKS knows the role", "the role is in a store", "no resources for this service"] {
        assert_has(&run.err, why);
        assert_has(&run.out, why);
    }
}

#[test]
fn limits_get_a_warning_before_they_are_reached() {
    let warnings = |count: usize, annotations: &dyn Fn() -> Value| {
        let all: String = (0..count).map(|n| account(&format!("app-{n:02}"), annotations())).collect();
        run(&["trust", "-f", "-"], &all).err
    };
    let azure = || json!({"azure.workload.identity/client-id": "11111111-aaaa-2222-3333-444444444444"});
    assert_eq!(warnings(15, &azure), "");
    assert_has(&warnings(20, &azure), "20 federated credentials, which is close to the limit of 20");
    assert_has(&warnings(21, &azure), "21 federated credentials, which is over the limit of 20");
    let aws = || json!({ROLE: arn("app")});
    assert_eq!(warnings(30, &aws), "");
    assert_has(&warnings(45, &aws), "close to the limit of 2048");
    assert_has(&warnings(50, &aws), "over the limit of 2048");
}

#[test]
fn bad_input_gets_an_error_and_no_output() {
    let named = |name| account(name, json!({ROLE: arn("app")}));
    for (words, stdin, error) in [
        (&["trust", "-f", "-"][..], account("app", json!({})), "found no ServiceAccount"),
        (
            &["trust", "-f", "-"],
            named("a,system:serviceaccount:kube-system:b"),
            "(stdin):1: ServiceAccount a,",
        ),
        (&["trust", "shop/app", "-A"], String::new(), "cannot be used with"),
        (&["trust", "--context=a", "--context=b"], String::new(), "--issuer is for one cluster"),
        (&["identities", "-f", ACCOUNTS, "--rule=-"], "{\"a\": 1}".into(), "(stdin) is not a rule"),
        (&["identities", "-f", ACCOUNTS, "--rule=-"], "{\"Roles\": [".into(), "(stdin):1:"),
        (&["identities", "-f", ACCOUNTS, "--rule=-"], "\n".into(), "(stdin) is empty"),
    ] {
        let run = run(words, &stdin);
        assert_has(&run.err, error);
        assert!(!run.ok && run.out.is_empty());
    }
    assert_has(&podvisa(&["trust", "-f", "-"], named("app")).err, "pass --issuer");
    let internal = ["trust", "-f", "-", "--issuer=https://kubernetes.default.svc"];
    assert_has(&podvisa(&internal, named("app")).err, "IAM cannot use the issuer");
}

#[test]
fn an_audience_cannot_become_a_policy_variable() {
    let with =
        |name, audience| account(name, json!({ROLE: arn("app"), "eks.amazonaws.com/audience": audience}));
    let run =
        run(&["trust", "-f", "-"], &[with("a", "${aws:x}"), with("b", "&{aws:x}"), with("c", "c")].concat());
    assert_eq!(run.err.matches("policy variable").count(), 2);
    assert!(run.ok && !run.out.contains("aws:x"));
}

/// For each rule: its name, then what is too wide, then whom it admits, with `?` where that is in doubt.
fn audit(document: &Value) -> Vec<String> {
    let audit = json_of(&["identities", "-f", ACCOUNTS, "--rule=-"], &document.to_string());
    let line = |rule: &Value| {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let mut words = vec![text(&rule["rule"]).replace(&arn(""), "")];
        words.extend(rule["tooWide"].as_array().unwrap().iter().map(|_| "WIDE".into()));
        words.extend(rule["doubts"].as_array().unwrap().iter().map(|_| "DOUBT".into()));
        words.extend(rule["admits"].as_array().unwrap().iter().map(|each| {
            let doubt = if each["doubt"].is_null() { "" } else { "?" };
            format!("{}:{}{doubt}", text(&each["serviceAccount"]), text(&each["status"]))
        }));
        words.join(" ")
    };
    audit["rules"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_list_of_roles_shows_whom_each_admits() {
    let statement = |effect: &str, host: &str, condition: Value| {
        let principal = json!({"Federated": format!("arn:aws:iam::111122223333:oidc-provider/{host}")});
        json!({"Effect": effect, "Principal": principal, "Action": "sts:AssumeRoleWithWebIdentity", "Condition": condition})
    };
    let sub = |operator: &str, value: Value| json!({operator: {"oidc.example.com:sub": value}});
    let allow = |condition| statement("Allow", "oidc.example.com", condition);
    let only = |name| sub("StringEquals", json!(subject(name)));
    let from = |principal| json!({"Effect": "Allow", "Principal": principal, "Action": "sts:AssumeRole"});
    let roles = [
        ("uploader", json!(allow(sub("StringEquals", json!(["uploader", "plain", "gone"].map(subject)))))),
        (
            "pattern",
            json!([
                allow(sub("StringLike", json!(subject("b*")))),
                statement("Deny", "oidc.example.com", only("broken"))
            ]),
        ),
        ("unborn", json!(allow(sub("StringLike", json!("system:serviceaccount:new-*:app"))))),
        (
            "audience",
            json!(allow(
                json!({"StringEquals": {"oidc.example.com:sub": subject("plain"), "oidc.example.com:aud": "x"}})
            )),
        ),
        (
            "by-address",
            json!(allow(
                json!({"StringEquals": {"oidc.example.com:sub": subject("plain"), "oidc.example.com:aud": "x"}, "IpAddress": {"aws:SourceIp": "10.0.0.0/8"}})
            )),
        ),
        ("second", json!(from(json!({"AWS": [arn("audience"), arn("third")]})))),
        ("third", json!(from(json!({"AWS": arn("second")})))),
        ("agent", json!(from(json!({"Service": "pods.eks.amazonaws.com"})))),
        ("elsewhere", json!(statement("Allow", "other.example.com", json!({})))),
        ("lambda", json!(from(json!({"Service": "lambda.amazonaws.com"})))),
    ];
    let roles = roles.map(
        |(name, statements)| json!({"Arn": arn(name), "AssumeRolePolicyDocument": {"Statement": statements}}),
    );
    assert_eq!(
        audit(&json!({"Roles": roles, "NextToken": "more"})),
        [
            "(stdin) DOUBT",
            "agent DOUBT",
            "audience plain:does-not-ask",
            "by-address plain:does-not-ask?",
            "pattern WIDE bound:does-not-ask",
            "second plain:does-not-ask?",
            "third plain:does-not-ask?",
            "unborn WIDE",
            "uploader gone:not-in-input plain:does-not-ask uploader:asks",
        ]
    );
    let open = audit(&json!({"Statement": [allow(json!({}))]}));
    assert_has(&open[0], "(stdin) WIDE default:does-not-ask agent:asks");
    // The file leaves out shop/default.
    assert_eq!(
        open[0].matches(':').count(),
        file("tests/fleet/accounts.yaml").matches("kind: ServiceAccount").count() + 1
    );
}

#[test]
fn the_rules_of_google_azure_and_vault_show_whom_they_admit() {
    let bindings = json!([
        {"role": "a", "members": ["serviceAccount:acme.svc.id.goog[shop/uploader]", "serviceAccount:other.svc.id.goog[shop/plain]", "user:x@example.com"]},
        {"role": "b", "members": [format!("principalSet://{POOL}/namespace/reports")]},
        {"role": "c", "members": [format!("principal://{POOL}/subject/ns/shop/sa/plain")], "condition": {"expression": "x"}},
        {"role": "d", "members": [format!("principal://{}/subject/ns/shop/sa/plain", POOL.replace("42", "43"))]},
    ]);
    assert_eq!(
        audit(&json!({"bindings": bindings})),
        ["(stdin)#a uploader:asks", "(stdin)#b WIDE default:asks", "(stdin)#c plain:does-not-ask?"]
    );
    let credential = |issuer, name| json!({"issuer": issuer, "subject": subject(name), "audiences": ["x"]});
    let credentials = json!([credential(ISSUER, "plain"), credential("https://other.example.com", "bound")]);
    assert_eq!(audit(&credentials), ["(stdin) plain:does-not-ask"]);
    let role = json!({"bound_audiences": ["vault"], "bound_claims_type": "glob", "bound_claims": {"sub": [subject("up*")]}});
    assert_eq!(audit(&json!({"data": role})), ["(stdin) WIDE uploader:asks"]);
    assert_eq!(audit(&json!({"bound_audiences": ["vault"], "role_type": "oidc"})), [""; 0]);
}

#[test]
fn a_subject_that_no_service_account_can_have_opens_nothing() {
    let credential = |name| json!([{"issuer": ISSUER, "subject": subject(name), "audiences": ["x"]}]);
    assert_eq!(audit(&credential("new")), ["(stdin) new:not-in-input"]);
    for name in ["*", "New", "{name}", ""] {
        assert_eq!(audit(&credential(name)), [""; 0], "{name}");
    }
}

#[test]
fn a_rule_cannot_write_to_the_terminal() {
    let role = json!({"Roles": [{"Arn": "a\u{1b}[2J\tb\nc"}]});
    let table = run(&["identities", "-f", ACCOUNTS, "--rule=-"], &role.to_string()).out;
    assert!(table.lines().count() == 2 && !table.contains(['\u{1b}', '\t']), "{table}");
}

#[test]
fn a_mistake_with_one_provider_takes_no_other_identity_away() {
    let input = account("app", json!({ROLE: arn("app"), "providers.podvisa.dev/undeclared": "x"}));
    let run = run(&["trust", "-f", "-", "-o", "terraform"], &input);
    assert_has(&run.err, "an identity of shop/app is left out");
    assert_has(&run.out, &subject("app"));
}

#[test]
fn a_namespace_in_manifests_has_its_default_service_account() {
    let metadata = json!({"name": "new", "annotations": {"podvisa.dev/gcp": "true"}});
    let input = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}).to_string();
    assert_eq!(json_of(&["identities", "-f", "-"], &input)["identities"][0]["serviceAccount"], "default");
}

#[test]
fn each_service_account_has_its_own_variables_in_a_merged_script() {
    let input =
        ["a", "b"].map(|name| account(name, json!({"podvisa.dev/aws-pod-identity": "true"}))).concat();
    let script = run(&["trust", "-f", "-"], &input).out;
    let variable = regex_lite::Regex::new(r"\$\{(ROLE_ARN\w*)").unwrap();
    let names = std::collections::BTreeSet::from_iter(
        variable.captures_iter(&script).map(|found| found[1].to_owned()),
    );
    assert_eq!(Vec::from_iter(names.iter().map(|name| &name[..15])), ["ROLE_ARN_SHOP_A", "ROLE_ARN_SHOP_B"]);
    names.iter().for_each(|name| assert_has(&script, &format!("# Set {name},")));
}

#[test]
fn vault_roles_that_differ_in_letter_case_are_one() {
    let input = [("a", "Reader"), ("b", "reader")]
        .map(|(name, role)| account(name, json!({"providers.podvisa.dev/vault": role})));
    let rules = &json_of(&["trust", "-f", "-"], &input.concat())["rules"];
    assert_eq!(
        (rules.as_array().unwrap().len(), &rules[0]["subjects"]),
        (1, &json!(["a", "b"].map(subject)))
    );
}

#[test]
fn the_audit_misses_nobody_behind_a_deny_a_condition_or_a_session() {
    let provider = json!({"Federated": "arn:aws:iam::111122223333:oidc-provider/oidc.example.com"});
    let web = |effect, condition: Value| json!({"Effect": effect, "Principal": provider, "Action": "sts:AssumeRoleWithWebIdentity", "Condition": condition});
    let from = |principal: &str, condition: Value| json!({"Effect": "Allow", "Principal": {"AWS": principal}, "Action": "sts:AssumeRole", "Condition": condition});
    let role = |name, statements: Value| json!({"Arn": arn(name), "AssumeRolePolicyDocument": {"Statement": statements}});
    let roles = json!({"Roles": [
        role("first", json!([
            web("Allow", json!({"StringEquals": {"oidc.example.com:sub": subject("uploader")}})),
            web("Deny", json!({"StringNotEquals": {"oidc.example.com:aud": "custom"}})),
        ])),
        role("by-condition", from("arn:aws:iam::111122223333:root", json!({"ArnEquals": {"aws:PrincipalArn": arn("first")}}))),
        role("by-session", from("arn:aws:sts::111122223333:assumed-role/first/shop.uploader", json!({}))),
        role("wide", web("Allow", json!({"StringLike": {"oidc.example.com:sub": "system:serviceaccount:ci-*"}}))),
        role("by-wide", from(&arn("wide"), json!({}))),
    ]});
    let found = json_of(&["identities", "-f", ACCOUNTS, "--rule", "-"], &roles.to_string());
    for name in ["first", "by-condition", "by-session"] {
        assert_eq!(
            find(&found["rules"], "rule", &arn(name))["admits"][0]["serviceAccount"],
            "uploader",
            "{name}"
        );
    }
    assert_has(
        &find(&found["rules"], "rule", &arn("by-wide"))["doubts"].to_string(),
        "any ServiceAccount that matches",
    );
}

#[test]
fn a_vault_role_may_pin_the_namespace_and_the_name_apart() {
    let claims =
        json!({"/kubernetes.io/namespace": "shop", "/kubernetes.io/serviceaccount/name": "uploader"});
    let role = json!({"data": {"bound_audiences": ["vault"], "bound_claims": claims}});
    let rule = &json_of(&["identities", "-f", ACCOUNTS, "--rule", "-"], &role.to_string())["rules"][0];
    assert_eq!((&rule["tooWide"], rule["admits"].as_array().unwrap().len()), (&json!([]), 1));
    assert_eq!(
        (&rule["admits"][0]["serviceAccount"], &rule["admits"][0]["doubt"]),
        (&json!("uploader"), &Value::Null)
    );
}

#[test]
fn allow_leaves_out_and_names_what_it_does_not_match() {
    let input = [("good", "shop-good"), ("bad", "admin"), ("bound", "uploader")].map(|(name, role)| {
        account(name, json!({ROLE: arn(role), "providers.podvisa.dev/vault": "shop-reader"}))
    });
    for format in ["text", "json", "terraform"] {
        let words = ["trust", "-f", "-", "--allow", &arn("{namespace}-*"), "--allow", "shop-*", "-o", format];
        let run = run(&words, &input.concat());
        assert_has(&run.err, &format!("shop/bad is left out: it asks aws for {}", arn("admin")));
        assert_eq!(run.err.lines().count(), 1, "{}", run.err);
        assert!(run.ok && !run.out.contains("role/admin"), "{}", run.out);
        // The binding gives the second, and the role in Vault is allowed to all three.
        [arn("shop-good"), arn("uploader"), subject("bad")]
            .iter()
            .for_each(|part| assert_has(&run.out, part));
    }
}

#[test]
fn a_role_that_is_not_allowed_is_listed_and_marked_and_gets_a_rule_only_with_a_warning() {
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, "allow: []").unwrap();
    let run = |words: &[&str]| {
        let flags = ["-f", "-", "--issuer", ISSUER, "--config", config.path().to_str().unwrap()];
        podvisa(&[words, &flags].concat(), account("app", json!({ROLE: arn("admin")})))
    };
    for words in [&["identities"][..], &["trust"], &["trust", "shop/app"], &["trust", "--allow=*"]] {
        let done = run(words);
        assert_has(&done.out, &arn("admin"));
        assert_has(&done.err, "allow in podvisa's config gives the namespace shop nothing of aws");
        assert_eq!((done.ok, done.out.contains("not-allowed")), (true, words == ["identities"]));
    }
}

#[test]
fn each_namespace_of_vault_has_its_own_method_and_roles() {
    let config = tempfile::NamedTempFile::new().unwrap();
    let vault = |namespace| json!({"preset": "vault", "url": "https://vault", "namespace": namespace});
    std::fs::write(
        &config,
        json!({"providers": {"one": vault("admin/one"), "two": vault("admin/two/")}}).to_string(),
    )
    .unwrap();
    let input =
        account("app", json!({"providers.podvisa.dev/one": "app", "providers.podvisa.dev/two": "app"}));
    let words = [
        "trust",
        "-f",
        "-",
        "--issuer",
        ISSUER,
        "-o",
        "terraform",
        "--config",
        config.path().to_str().unwrap(),
    ];
    let terraform = podvisa(&words, input).out;
    let heads =
        std::collections::BTreeSet::from_iter(terraform.lines().filter(|line| line.starts_with("resource")));
    let counts = ["= \"admin/one\"", "= \"admin/two\"", "token_max_ttl   = 3600"]
        .map(|part| terraform.matches(part).count());
    assert_eq!((heads.len(), counts), (4, [2; 3]), "{terraform}");
}
