//! The clouds' rules: what `trust` prints, and how `doctor` judges one.

use podvisa::{
    decision,
    providers::{aws, azure, gcp},
    signin::exchange::Refusal,
    trust::{
        Caller, Verdict,
        rule::{Member, Rule, Warnings},
    },
};
use serde_json::{Value, json};

use crate::{
    rules::list,
    world::{EVERY_CLOUD, ROLE, World, arn, assert_has, podvisa},
};

const CALLER: Caller<'_> = Caller {
    namespace: "shop",
    name: "app",
    uid: Some("u-1"),
    issuer: Some("https://oidc.example.com/id/1"),
    token_issuer: None,
    keys_are_published: false,
    cluster: podvisa::trust::ClusterFlags::NONE,
};
const SUB: &str = "oidc.example.com/id/1:sub";
const POOL: &str = "iam.googleapis.com/projects/42/locations/global/workloadIdentityPools/acme.svc.id.goog";

const STORES: &str = "aws: {endpoints: [
  {roles: ['arn:minio:*'], kind: minio, url: 'https://minio'}, {roles: ['*'], kind: seaweedfs, url: 'https://weed'}]}";

const VAULT: &str = "providers: {vault: {preset: vault, url: 'https://vault'}}";

fn judge(account: &Value, document: &Value) -> Verdict {
    judge_in(&World::new(EVERY_CLOUD, account), document)
}

fn judge_in(world: &World, document: &Value) -> Verdict {
    let provider = world.config.providers().find(|provider| provider.recognizes(document)).unwrap();
    let identities = decision::offered(world.context()).0.unwrap();
    provider.principal(identities.of(provider.name()).unwrap()).unwrap().judge(document, CALLER).unwrap()
}

fn rule(world: &World, caller: Caller<'_>) -> Rule {
    let identities = decision::offered(world.context()).0.unwrap();
    let principal = world.config.principal(identities.iter().next().unwrap()).unwrap();
    let format = world.config.provider(principal.provider()).unwrap();
    Member::alone(principal, caller).rule(format, &mut Warnings::new()).unwrap()
}

fn printed(world: &World) -> Value {
    rule(world, CALLER).fields
}

#[track_caller]
fn assert_verdict(verdict: Verdict, expected: &str) {
    assert_has(&format!("{verdict:?}"), expected);
}

#[test]
fn an_aws_policy_pins_both_claims_in_the_roles_partition() {
    let world = World::new("", &json!({ROLE: "arn:aws-cn:iam::111122223333:role/team/app"}));
    let statement = json!({
        "Effect": "Allow",
        "Principal": {"Federated": "arn:aws-cn:iam::111122223333:oidc-provider/oidc.example.com/id/1"},
        "Action": "sts:AssumeRoleWithWebIdentity",
        "Condition": {"StringEquals": {"oidc.example.com/id/1:sub": "system:serviceaccount:shop:app", "oidc.example.com/id/1:aud": "sts.amazonaws.com"}},
    });
    assert_eq!(printed(&world)["trustPolicy"]["Statement"], json!([statement]));
}

#[test]
fn an_aws_policy_is_judged_by_issuer_subject_and_audience() {
    let account = json!({ROLE: arn("app")});
    let right = printed(&World::new("", &account))["trustPolicy"].to_string();
    let edited = |edits: &[(&str, &str)]| {
        serde_json::from_str::<Value>(
            &edits.iter().fold(right.clone(), |text, (from, to)| text.replace(from, to)),
        )
        .unwrap()
    };
    for (edits, expected) in [
        (&[][..], "Admits"),
        (
            &[("shop:app", "shop:api")],
            r#"Differs("the subject differs\n  the rule: system:serviceaccount:shop:api\n  the pod:  system:serviceaccount:shop:app"#,
        ),
        (&[("\"sts.amazonaws.com", "\"other")], "Differs(\"the audience"),
        (&[("id/1", "id/2")], "Differs(\"the issuer"),
        (
            &[("\"oidc.example.com/id/1:sub", "\"https://oidc.example.com/id/1:sub")],
            "the condition's key differs",
        ),
        (&[("shop:app", "shop:*")], "* needs StringLike"),
        (&[("shop:app", "shop:*"), ("StringEquals", "StringLike")], "Loose(\"it admits every subject like"),
        (&[("shop:app", "*"), ("StringEquals", "StringLike")], "TooWide(\"the policy does not pin sub,"),
        (&[(",\"oidc.example.com/id/1:aud\":\"sts.amazonaws.com\"", "")], "Loose(\"it does not pin aud,"),
        (&[("1:sub", "1:SUB")], "Admits"),
        (&[("1:sub", "1:SUB"), ("shop:app", "shop:api")], "Differs(\"the subject"),
        (&[("shop:app", "${aws:PrincipalTag/team}:app")], "NotJudged"),
        (
            &[("\"Condition\":{", "\"Condition\":{\"IpAddress\":{\"aws:SourceIp\":\"192.0.2.0/24\"},")],
            "NotJudged",
        ),
        (&[("AssumeRoleWithWebIdentity", "AssumeRole")], "no statement allows"),
        (&[("Allow", "Deny")], "a Deny statement"),
    ] {
        assert_verdict(judge(&account, &edited(edits)), expected);
    }
    let ours = &edited(&[])["Statement"][0];
    let beside = |effect, condition| json!({"Effect": effect, "Principal": ours["Principal"], "Action": "sts:*", "Condition": condition});
    for (second, expected) in [
        (json!({"Effect": "Deny", "Principal": "*", "NotAction": "sts:TagSession"}), "a Deny statement"),
        (json!({"Effect": "Deny", "Principal": {"AWS": "*"}, "Action": "sts:*"}), "a Deny statement"),
        (json!({"Effect": "Deny", "NotPrincipal": {"AWS": "x"}, "Action": "sts:*"}), "NotJudged"),
        (beside("Deny", json!({"StringNotEquals": {"other:sub": "x"}})), "a Deny statement"),
        (beside("Allow", json!({"ForAllValues:StringEquals": {"other:sub": "x"}})), "TooWide"),
        (
            beside(
                "Allow",
                json!({"StringLike": {"oidc.example.com/id/1:sub": "system:serviceaccount:*:ci"}}),
            ),
            "Loose",
        ),
        (edited(&[("shop:app", "shop:api")])["Statement"][0].take(), "Admits"),
        (beside("Deny", json!({"StringNotEquals": {SUB: "system:serviceaccount:shop:app"}})), "Admits"),
        (
            beside("Deny", json!({"StringNotEquals": {SUB: "system:serviceaccount:shop:api"}})),
            "a Deny statement",
        ),
        (beside("Deny", json!({"Null": {SUB: "true"}})), "Admits"),
    ] {
        assert_verdict(judge(&account, &json!({"Statement": [ours, second]})), expected);
    }
    // A Deny can be all that pins the subject.
    let mut fenced =
        [json!({"StringNotEquals": {SUB: "system:serviceaccount:shop:app"}}), json!({})].into_iter();
    let fenced = ["Deny", "Allow"].map(|effect| beside(effect, fenced.next().unwrap()));
    assert_verdict(judge(&account, &json!({"Statement": fenced})), "Loose(\"it does not pin aud");
    let role = |name| json!({"Role": {"Arn": arn(name), "AssumeRolePolicyDocument": edited(&[])}});
    assert_verdict(judge(&account, &role("app")), "Admits");
    assert_verdict(judge(&account, &role("other")), "the role differs");
}

#[test]
fn googles_principals_are_those_of_the_namespaces_own_pool() {
    let asks = json!({"iam.gke.io/gcp-service-account": "app@acme.iam.gserviceaccount.com"});
    let fleet = printed(&World::new(EVERY_CLOUD, &asks));
    assert_eq!(fleet["principal"], format!("principal://{POOL}/subject/ns/shop/sa/app"));
    assert_eq!(fleet["principalByUid"], format!("principal://{POOL}/kubernetes.serviceaccount.uid/u-1"));
    assert_eq!(fleet["namespacePrincipalSet"], format!("principalSet://{POOL}/namespace/shop"));
    assert_eq!(fleet["impersonation"]["member"], "serviceAccount:acme.svc.id.goog[shop/app]");

    let team = "gcp: {projectNumber: 42, pools: [{namespaces: [shop], pool: t.global.7.workload.id.goog, identityProvider: i}]}";
    let expected = "principal://iam.googleapis.com/projects/7/locations/global/workloadIdentityPools/t.global.7.workload.id.goog/subject/ns/shop/sa/app";
    assert_eq!(printed(&World::new(team, &asks))["impersonation"]["member"], expected);

    let plain = "gcp: {provider: projects/9/locations/global/workloadIdentityPools/p/providers/k}";
    let expected = "principal://iam.googleapis.com/projects/9/locations/global/workloadIdentityPools/p/subject/system:serviceaccount:shop:app";
    assert_eq!(printed(&World::new(plain, &asks))["principal"], expected);
}

#[test]
fn a_google_policy_is_judged_by_member_and_role() {
    let account = json!({"iam.gke.io/gcp-service-account": "app@acme.iam.gserviceaccount.com"});
    let user = "roles/iam.workloadIdentityUser";
    for (role, member, expected) in [
        (user, "serviceAccount:acme.svc.id.goog[shop/app]".into(), "Admits"),
        (user, format!("principalSet://{POOL}/namespace/shop"), "Loose"),
        (user, format!("principalSet://{POOL}/*"), "TooWide"),
        ("projects/acme/roles/signIn", "serviceAccount:acme.svc.id.goog[shop/app]".into(), "NotJudged"),
        (
            user,
            "serviceAccount:acme.svc.id.goog[shops/app]".into(),
            r"the rule: serviceAccount:acme.svc.id.goog[shops/app]\n  the pod:  serviceAccount:acme.svc.id.goog[shop/app]",
        ),
        (
            "roles/iam.serviceAccountUser",
            "serviceAccount:acme.svc.id.goog[shop/app]".into(),
            "the role differs",
        ),
    ] {
        assert_verdict(
            judge(
                &account,
                &json!({"bindings": [{"role": role, "members": ["user:a@example.com", member]}]}),
            ),
            expected,
        );
    }
    assert_verdict(judge(&account, &json!({"etag": "ACAB"})), "NotJudged");
}

#[test]
fn the_project_number_is_looked_up_for_the_pools_host_project() {
    let config = "gcp: {pool: host.svc.id.goog, identityProvider: i, projectId: workloads}";
    let world = World::new(config, &json!({"podvisa.dev/gcp": "true"}));
    assert_has(&rule(&world, CALLER).steps[0].command, "gcloud projects describe host ");
}

#[test]
fn an_issuer_that_iam_cannot_use_gets_a_warning() {
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "app", "annotations": {ROLE: arn("app")}}});
    for (issuer, is_usable) in [
        ("https://oidc.example.com:6443", false),
        ("https://kubernetes.default.svc", false),
        ("https://oidc.example.com/id/1", true),
    ] {
        let out = podvisa(&["trust", "shop/app", "-f", "-", "--issuer", issuer], account.to_string()).out;
        assert_eq!(out.contains("# warning: IAM cannot use the issuer"), !is_usable, "{out}");
    }
}

#[test]
fn a_refusal_gets_only_its_own_clouds_meaning_and_an_unknown_one_gets_none() {
    for (provider, code, description, expected) in [
        ("azure", "unauthorized_client", "AADSTS700016: Application not found.", Some("no application")),
        ("azure", "invalid_grant", "AADSTS700213: No match.", Some("names this subject")),
        ("azure", "invalid_client", "AADSTS7002138: No match.", Some("another letter case")),
        (
            "aws",
            "InvalidIdentityToken",
            "The web identity token provided could not be validated.",
            Some("not registered"),
        ),
        ("azure", "invalid_grant", "AADSTS53003: Blocked by Conditional Access.", None),
        (
            "gcp",
            "unauthorized_client",
            "It is rejected by the attribute condition.",
            Some("attribute condition"),
        ),
        ("gcp", "invalid_grant", "Something new.", None),
        ("gcp", "PERMISSION_DENIED", "Request is prohibited by organization's policy.", None),
        ("aws", "InvalidIdentityToken", "Something new.", None),
    ] {
        let service = match provider {
            "aws" => aws::STS,
            "azure" => azure::ENTRA,
            _ => gcp::STS,
        };
        let (code, description) = (code.into(), description.into());
        let refusal = Refusal { service, status: http::StatusCode::BAD_REQUEST, code, description };
        let meaning = refusal.explanation();
        assert_eq!(meaning.is_some(), expected.is_some(), "{refusal}");
        meaning.zip(expected).inspect(|(meaning, expected)| assert_has(meaning.1, expected));
    }
}

#[test]
fn azure_credentials_must_match_exactly() {
    let account = json!({"azure.workload.identity/client-id": "11111111-2222-3333-4444-555555555555"});
    let right = printed(&World::new(EVERY_CLOUD, &account))["federatedCredential"].take();
    let mut slashed = right.clone();
    slashed["issuer"] = json!("https://oidc.example.com/id/1/");
    assert_verdict(judge(&account, &json!([slashed, right])), "Admits");
    assert_verdict(judge(&account, &json!([slashed])), "the issuer differs");
    assert_verdict(judge(&account, &json!([])), "no federated credential");
}

#[test]
fn minios_policy_must_pin_the_subject_and_the_issuer() {
    let world = World::new(STORES, &json!({ROLE: "arn:minio:iam:::role/x"}));
    let right = printed(&world)["policy"].to_string();
    let pin = r#""jwt:iss":["https://oidc.example.com/id/1"],"#;
    for (edits, expected) in [
        (&[][..], "Admits"),
        (&[(pin, "")], "TooWide(\"a statement of MinIO's policy does not pin jwt:iss"),
        (&[("oidc.example.com/id/1", "*"), ("StringEquals", "StringLike")], "does not pin jwt:iss"),
        (&[("id/1", "id/2")], "the issuer differs"),
        (&[("shop:app", "shop:api")], "the subject differs"),
        (&[("shop:app", "shop:api"), (pin, "")], "the subject differs"),
    ] {
        let edited = edits.iter().fold(right.clone(), |text, (from, to)| text.replace(from, to));
        assert_verdict(judge_in(&world, &serde_json::from_str(&edited).unwrap()), expected);
    }
}

#[test]
fn minio_pins_the_issuer_in_the_tokens_where_its_keys_come_from_another_address() {
    let world = World::new(STORES, &json!({ROLE: "arn:minio:iam:::role/x"}));
    let caller = Caller::new("shop", "app", CALLER.issuer, Some("https://kubernetes.default.svc"));
    let rule = rule(&world, caller);
    assert_eq!(
        rule.fields["policy"]["Statement"][0]["Condition"]["StringEquals"]["jwt:iss"],
        json!([CALLER.issuer, "https://kubernetes.default.svc"])
    );
    assert_has(rule.fields["warning"].as_str().unwrap(), "cannot tell such clusters apart");
}

#[test]
fn seaweedfs_is_understood_in_its_old_words_and_its_new() {
    for words in ["expected client ID x", "token audience matches none of the configured client IDs"] {
        let (code, description) =
            ("InvalidParameterValue".into(), format!("invalid token audience: {words}"));
        let refusal = Refusal { service: aws::STS, status: http::StatusCode::BAD_REQUEST, code, description };
        assert_has(refusal.explanation().unwrap().1, "another audience");
    }
}

#[test]
fn a_missing_issuer_or_service_account_is_named() {
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "app", "annotations": {ROLE: arn("app")}}});
    assert_has(&podvisa(&["trust", "shop/app", "-f", "-"], account.to_string()).err, "--issuer");
    assert_has(&podvisa(&["trust", "shop/other", "-f", "-"], account.to_string()).err, "is not in the input");
}

#[test]
fn a_vault_role_for_people_or_with_a_pattern_as_its_subject_does_not_admit_the_pod() {
    let world = World::new(VAULT, &json!({"providers.podvisa.dev/vault": "app"}));
    let (ours, pattern) = ("system:serviceaccount:shop:app", "system:serviceaccount:shop:*");
    for (mut role, expected) in [
        (json!({"role_type": "jwt", "bound_subject": ours}), "Admits"),
        (json!({"role_type": "oidc", "bound_subject": ours}), "the type oidc"),
        (json!({"bound_claims_type": "glob", "bound_subject": pattern}), "a pattern needs bound_claims"),
        (json!({"bound_claims_type": "glob", "bound_claims": {"sub": pattern}}), "Loose"),
        (json!({"bound_claims": {"sub": pattern}}), "a pattern needs bound_claims_type=glob"),
        (json!({"bound_subject": ours, "token_bound_cidrs": ["192.0.2.0/24"]}), "only from 192.0.2.0/24"),
    ] {
        role["bound_audiences"] = json!(["vault"]);
        assert_verdict(judge_in(&world, &role), expected);
    }
}

#[test]
fn the_rule_for_anthropic_says_to_let_a_token_be_used_again() {
    let config = "providers: {anthropic: {preset: anthropic, defaults: {organization-id: o}}}";
    let fields = printed(&World::new(config, &json!({"providers.podvisa.dev/anthropic": "fdrl_1"})));
    assert_has(fields["note"].as_str().unwrap(), "check_jti: false");
}

#[test]
fn a_team_pool_has_one_spelling_and_a_warning_where_its_number_is_not_the_fleets() {
    let principal = |number| {
        format!(
            "principal://iam.googleapis.com/projects/{number}/locations/global/workloadIdentityPools/t.global.7.workload.id.goog/subject/ns/shop/sa/app"
        )
    };
    let world = |pool: &str, number: u32| {
        let config = format!(
            "gcp: {{projectNumber: {number}, pools: [{{namespaces: [shop], pool: {pool}, identityProvider: i}}]}}"
        );
        World::new(&config, &json!({"podvisa.dev/gcp": "true"}))
    };
    for pool in ["t.global.7.workload.id.goog", "projects/7/locations/global/workloadIdentityPools/t"] {
        let (same, other) = (printed(&world(pool, 7)), printed(&world(pool, 42)));
        assert_eq!([&same["principal"], &other["principal"]], [&principal(7); 2]);
        assert_eq!(same["warning"], Value::Null);
        assert_has(other["warning"].as_str().unwrap(), &principal(42));
        for (number, expected) in [(7, "Admits"), (42, "NotJudged"), (8, "Differs")] {
            let policy = json!({"bindings": [{"role": "roles/viewer", "members": [principal(number)]}]});
            assert_verdict(judge_in(&world(pool, 42), &policy), expected);
        }
    }
}

#[test]
fn doctor_and_identities_agree_on_every_rule_fixture() {
    let annotations = json!({
        ROLE: arn("app"),
        "podvisa.dev/aws-assume-role": "arn:aws:iam::444455556666:role/second",
        "podvisa.dev/aws-external-id": "id-1",
        "iam.gke.io/gcp-service-account": "app@acme.iam.gserviceaccount.com",
        "azure.workload.identity/client-id": "11111111-2222-3333-4444-555555555555",
        "providers.podvisa.dev/vault": "app",
    });
    let config = format!("{EVERY_CLOUD}{VAULT}");
    let world = World::new(&config, &annotations);
    let fixtures: Vec<Value> =
        podvisa::text::yaml::read(&crate::world::file("tests/fleet/rules.yaml")).unwrap();
    let mut wrong = Vec::new();
    for fixture in &fixtures {
        let doctor = match judge_in(&world, &fixture["rule"]) {
            Verdict::Admits => "admits",
            Verdict::Loose(_) | Verdict::TooWide(_) => "wide",
            Verdict::NotJudged(_) => "not judged",
            _ => "refuses",
        };
        let identities = audit(&config, &annotations, &fixture["rule"]);
        if fixture["verdict"] != doctor || doctor != identities {
            wrong.push(format!("{}: doctor: {doctor}; identities: {identities}", fixture["name"]));
        }
    }
    assert!(fixtures.len() > 20 && wrong.is_empty(), "{wrong:#?}");
}

/// What `identities --rule` says of shop/app.
fn audit(config: &str, annotations: &Value, rule: &Value) -> &'static str {
    let [config, rule] = [config, &rule.to_string()].map(|text| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        file
    });
    let [config, rule] = [&config, &rule].map(|file| file.path().to_str().unwrap());
    let metadata = json!({"name": "app", "namespace": "shop", "annotations": annotations});
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
    let flags = ["--config", config, "--rule", rule, "--issuer", CALLER.issuer.unwrap()];
    let run = podvisa(&[&["identities", "-f", "-", "-o", "json"], &flags[..]].concat(), account.to_string());
    assert!(run.ok, "{}", run.err);
    let audit: Value = serde_json::from_str(&run.out).unwrap();
    let rule = &audit["rules"][0];
    match list(&rule["admits"]).iter().find(|each| each["serviceAccount"] == "app") {
        _ if list(&audit["rules"]).iter().any(|rule| !list(&rule["tooWide"]).is_empty()) => "wide",
        _ if !list(&audit["notAdmitted"]).is_empty() => "refuses",
        Some(app) if app["doubt"].is_null() => "admits",
        None if list(&rule["doubts"]).is_empty() => "refuses",
        _ => "not judged",
    }
}

#[test]
fn a_grant_in_a_pool_that_the_config_lacks_is_not_judged() {
    let binding = json!({"role": "roles/viewer", "members": ["serviceAccount:acme.svc.id.goog[shop/app]"]});
    assert_eq!(audit("{}", &json!({}), &json!({"bindings": [binding]})), "not judged");
}

#[test]
fn minios_deny_statements_count_where_they_leave_the_pod_nothing() {
    let world = World::new(STORES, &json!({ROLE: "arn:minio:iam:::role/x"}));
    let others = json!({"StringEquals": {"jwt:sub": "system:serviceaccount:shop:api"}});
    for (action, resource, condition, expected) in [
        ("s3:*", "arn:aws:s3:::*", json!({}), "allows it nothing"),
        ("s3:*", "arn:aws:s3:::BUCKET*", json!({}), "allows it nothing"),
        ("s3:*", "arn:aws:s3:::other*", json!({}), "Admits"),
        ("s3:PutObject", "arn:aws:s3:::*", json!({}), "Admits"),
        ("s3:*", "arn:aws:s3:::*", others, "Admits"),
        ("s3:*", "arn:aws:s3:::*", json!({"IpAddress": {"aws:SourceIp": "192.0.2.0/24"}}), "NotJudged"),
    ] {
        let mut policy = printed(&world)["policy"].take();
        let deny =
            json!({"Effect": "Deny", "Action": [action], "Resource": [resource], "Condition": condition});
        policy["Statement"].as_array_mut().unwrap().push(deny);
        assert_verdict(judge_in(&world, &policy), expected);
    }
}

#[test]
fn a_pattern_in_minios_policy_gets_a_warning_if_the_pod_matches_it() {
    let world = World::new(STORES, &json!({ROLE: "arn:minio:iam:::role/x"}));
    for (pattern, expected) in [("*:app", "every subject like"), ("reports:*", "Admits")] {
        let mut policy = printed(&world)["policy"].take();
        let condition = json!({
            "StringLike": {"jwt:sub": format!("system:serviceaccount:{pattern}")},
            "StringEquals": {"jwt:iss": CALLER.issuer},
        });
        let allow = json!({"Effect": "Allow", "Action": ["s3:*"], "Resource": ["arn:aws:s3:::a/*"], "Condition": condition});
        policy["Statement"].as_array_mut().unwrap().push(allow);
        assert_verdict(judge_in(&world, &policy), expected);
    }
}

#[test]
fn a_merged_script_has_the_warnings_of_each_rule() {
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, STORES).unwrap();
    let metadata =
        json!({"name": "app", "namespace": "shop", "annotations": {ROLE: "arn:minio:iam:::role/x"}});
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
    let flags = [
        "trust",
        "-f",
        "-",
        "--issuer=https://kubernetes.default.svc",
        "--config",
        config.path().to_str().unwrap(),
    ];
    for scope in [&["shop/app"][..], &[]] {
        assert_has(
            &podvisa(&[&flags, scope].concat(), account.to_string()).err,
            "cannot tell such clusters apart",
        );
    }
}
