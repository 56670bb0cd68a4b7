use podvisa::config::{Config, Reader};
use serde_json::json;

use crate::world::{assert_has, podvisa};

fn parse(text: &str) -> Result<Config, podvisa::text::yaml::Error> {
    Reader::default().parse(text)
}

fn error(text: &str) -> String {
    parse(text).unwrap_err().to_string()
}

#[test]
fn a_file_with_nothing_in_it_is_the_default() {
    for text in
        ["", "\n", "# nothing\n", "---\n", "{}", "aws:\ngcp:\nbindings:\nazure:\n", "aws: {region: ''}\r\n"]
    {
        let config = parse(text).unwrap_or_else(|error| panic!("{text:?}: {error}"));
        assert_eq!(format!("{config:?}"), format!("{:?}", parse("").unwrap()), "{text:?}");
    }
}

#[test]
fn numbers_need_no_quotes_and_keep_their_zeros() {
    let config = parse("aws: {accountId: 012345670123}\ngcp: {projectNumber: 42}").unwrap();
    assert_has(&format!("{config:?}"), r#"AccountId("012345670123")"#);
    assert_has(&format!("{config:?}"), r#"ProjectNumber("42")"#);
}

#[test]
fn aliases_work_and_count_as_if_they_were_written_out() {
    let shared = "bindings:\n- {namespaces: [a], annotations: &same {podvisa.dev/aws-region: eu-west-1}}\n";
    let config = parse(&(shared.to_owned() + &"- {namespaces: [b], annotations: *same}\n".repeat(1999)));
    assert_eq!(config.unwrap().rules.bindings[1999].annotations.len(), 1);

    let names = "a, ".repeat(2000);
    for text in [
        format!("allow: [{{namespaces: [&a {}{}]}}]", "x".repeat(10_000), ", *a".repeat(300)),
        format!("allow:\n- &a {{namespaces: [{names}]}}\n{}", "- *a\n".repeat(100)),
        format!("allow:\n- &a {{namespaces: [{names}]}}\n{}", "- <<: *a\n".repeat(100)),
        format!("allow: {}{}{}", "&a [".repeat(20), names.repeat(5), "]".repeat(20)),
    ] {
        assert_has(&error(&text), "with its aliases written out, the config has more than 2 MiB");
    }
}

#[test]
fn an_error_names_the_key_and_the_line() {
    for (text, expected) in [
        (
            "lookup: fresh\naws:\n  regoin: x\n",
            "line 3: aws.regoin: unknown key regoin; did you mean region?",
        ),
        ("providers: {a: {audience: a, namespace: admin}}", "providers.a.namespace: is a namespace of Vault"),
        ("gpc: {}", "did you mean gcp?"),
        ("allow: [{identities: {relays: ['*']}}]", "allow[0].identities.relays: unknown provider"),
        (
            "providers: {billing: {audience: a}}\nallow: [{identities: {payments: ['*']}}]",
            "unknown provider; expected one of aws, gcp, azure, billing",
        ),
        (
            "allow:\n- identities:\n    asw: ['*']\n",
            "line 3: allow[0].identities.asw: unknown provider; did you mean aws?",
        ),
        (
            "allow: [{identities: {aws: ['{team}-*']}}]",
            "the only templates are {namespace} and {serviceAccount}",
        ),
        ("lookup: fresh\nallow:\n# - namespaces: [shop]\n", "line 2: allow: has no value"),
        ("allow: [{namespace: [shop]}]", "did you mean namespaces?"),
        ("aws:\n  account_id: x", "did you mean accountId?"),
        ("\nlookup: stale", "line 2: lookup: "),
        (
            "aws:\n  region: a\n  accountId: '123'\n",
            "line 3: aws.accountId: found \"123\"; expected an account's 12 digits",
        ),
        ("aws:\n  tokenExpiration: soon\n", "line 2: aws.tokenExpiration: found \"soon\""),
        ("azure:\n  cloud: Mars\n", "line 2: azure.cloud: "),
        ("aws: {}\naws: {}\n", "line 2: "),
        ("aws: {}\ngcp:\n  projectId: a\n  pool: p\n", "line 4: gcp.pool: needs identityProvider"),
        ("gcp:\n  fromMembership: true\n  pool: p\n", "line 2: gcp.fromMembership: cannot be set together"),
        (
            "gcp:\n  pools:\n  - {namespaces: [a], pool: p, identityProvider: i}\n  - {namespaces: [b], pool: p}\n",
            "line 4: gcp.pools[1]: needs identityProvider",
        ),
        ("sidecar: {resources: {limits: {memory: 16MB}}}", "expected a quantity"),
        (
            "bindings:\n- annotations: {podvisa.dev/aws-pod-identity: true, eks.amazonaws.com/token-expiration: banana}",
            "banana",
        ),
        ("sidecar: {resources: {requests: {cpu: 2}, limits: {cpu: 1}}}", "has a request above its limit"),
        ("aws:\n  endpoints:\n  - roles: ['*']\n", "line 3: aws.endpoints[0]: needs url"),
        (
            "aws: {endpoints: [{roles: ['*'], url: 'https://a', caBundle: ca.crt}]}",
            "expected certificates in PEM",
        ),
        (
            "aws: {endpoints: [{roles: ['*'], url: 'https://a', caBundle: '-----BEGIN PRIVATE KEY-----'}]}",
            "no private key",
        ),
        ("providers:\n  billing: {env: {A: b}}\n", "line 2: providers.billing: needs an audience"),
        ("providers:\n  vault: {preset: vault}\n", "line 2: providers.vault: needs url"),
        ("providers:\n  aws: {audience: a}\n", "line 2: providers.aws: podvisa uses this name"),
        ("providers: {a: {audience: a, env: {HOST: '{URL}'}}}", "did you mean {url}?"),
        ("providers: {a: {audience: a, env: {A: '{zone}'}, defaults: {zoen: b}}}", "did you mean zone?"),
        ("providers: {a: {audience: a, env: {A: 'https://{zone}.example.com'}}}", "has {zone} in an address"),
        ("providers: {a: {audience: a, env: {A: '${tokenFile}'}}}", "in single braces"),
        ("providers: {a: {audience: a, env: {A: '{{ value }}'}}}", "in single braces"),
        ("providers: {a: {preset: vault, url: 'https://a', authPath: auth/jwt}}", "leave out auth/"),
        ("providers: {a: {preset: vault, url: 'https://a/v1/'}}", "leave out /v1"),
        (
            "providers: {a: {audience: a, env: {A: {tokenFile}}}}",
            "env.A: expected text. Put a value that starts",
        ),
        (
            "providers: {a: {audience: a, env: {A: '{file:confg}'}, files: {config: b}}}",
            "did you mean {file:config}?",
        ),
        (
            "providers: {a: {audience: a, files: {token: b}}}",
            "providers.a.files: podvisa uses the name token",
        ),
        ("providers: {a: {audience: a, files: {../b: c}}}", "expected a file's name"),
        (
            "providers: {a: {audience: a, url: 'https://a', files: {b: 'c={url}{zone}'}}}",
            "has {zone} in an address",
        ),
        ("providers: {a: {preset: kubernetes, url: 'http://a'}}", "needs url, the https:// address"),
        ("bindings:\n- namespaces: []\n", "line 2: bindings[0].namespaces: an empty list"),
        ("bindings:\n- namespaces: ['team-[ab]']\n", "expected a lower-case name"),
        (
            "bindings:\n- {}\n- annotations:\n    eks.amazonaws.com/rolearn: x\n",
            "line 4: bindings[1].annotations.eks.amazonaws.com/rolearn: unknown annotation; did you mean eks.amazonaws.com/role-arn?",
        ),
        ("bindings:\n- annotations:\n    eks.amazonaws.com/role-arn: '{name}'\n", "the only templates are"),
        ("bindings:\n- annotations:\n    eks.amazonaws.com/role-arn: nonsense\n", "expected a role ARN"),
        ("bindings:\n- annotations: {podvisa.dev/gcp: true}\n", "Google is not configured"),
    ] {
        assert_has(&error(text), expected);
    }
}

#[test]
fn an_error_names_the_slip_that_caused_it() {
    for (text, expected) in [
        ("aws:\n\u{a0}\u{a0}region: a\n", "line 2: this line has a no-break space"),
        ("aws:\n  region:\u{a0}a\n", "line 2: this line has a no-break space"),
        ("warnOnly:\n-\u{a0}shop\n", "line 2: this line has a no-break space"),
        ("aws: {region:\u{a0}a}\n", "Line 1 has a no-break space"),
        ("// ours\naws:\n  region: a\n", "line 1: this line has //, and a comment in YAML starts with #"),
        ("aws:\n  // region: a\n", "line 2: this line has //"),
        ("aws:\n  //region: a\n", "Line 2 has //"),
        ("aws:\n  region: a // ours\n", "Line 2 has //"),
        ("{\"lookup\": \"fresh\", // ours\n \"aws\": {}}", "Line 1 has //"),
        ("affinity: {}\nconfig:\n  aws: {}\n", "config: is one of the chart's values"),
        ("aws: {accountId: 12345678901}", "Helm drops a leading zero"),
        ("gcp: {projectNumber: 1.23456789012e+11}", "Helm has read an ID as a number"),
    ] {
        assert_has(&error(text), expected);
    }
    let meant_as_text = "providers:\n  a:\n    files:\n      b: |\n        // c\n    audienec: d # e // f\n";
    assert!(!error(meant_as_text).contains("//"));
}

#[test]
fn a_google_binding_needs_a_pool_for_some_of_its_namespaces_and_usable_values() {
    let config = |gcp: &str, namespaces: &str, annotation: &str| {
        format!(
            "gcp: {gcp}\nbindings: [{{namespaces: [{namespaces}], annotations: {{podvisa.dev/gcp: true, {annotation}}}}}]"
        )
    };
    let teams = "{pools: [{namespaces: [team-a, team-b], pool: p, identityProvider: i}]}";
    for gcp in [teams, "{fromMembership: true}"] {
        parse(&config(gcp, "team-*", "")).unwrap();
        assert_has(
            &error(&config(gcp, "team-*", "iam.gke.io/gcp-service-account: nonsense")),
            "expected a service account's email",
        );
        assert_has(
            &error(&config(gcp, "team-*", "eks.amazonaws.com/role-arn: 'arn:x'")),
            "expected a role ARN",
        );
    }
    assert_has(&error(&config(teams, "shop", "")), "Google is not configured");
}

#[test]
fn bindings_past_the_limits_are_refused_in_one_line() {
    let config = |count: usize, length: usize| {
        let binding = json!({"namespaces": ["team-*"], "annotations": {"podvisa.dev/skip-containers": "x".repeat(length)}});
        json!({"bindings": vec![binding; count]}).to_string()
    };
    parse(&config(2000, 100)).unwrap();
    assert_eq!(error(&config(2001, 1)), "line 1: bindings: there are 2001, and podvisa takes up to 2000");
    assert_has(&error(&config(600, 2000)), "line 1: bindings: the guard would be too large");
}

#[test]
fn a_flag_that_cannot_apply_names_its_replacement() {
    for (flag, replacement) in [
        ("--compose-role-arn", "aws.accountId"),
        ("--enable-debugging-handlers=true", "podvisa doctor"),
        ("--log_file=/tmp/log", "--log-format"),
        ("--tls-cipher-suites=TLS_RSA_WITH_RC4_128_SHA", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"),
        ("--tls-cert=tls.crt", "--tls-key"),
        ("--in-cluster=false", "/etc/webhook/certs/tls.crt"),
    ] {
        let run = podvisa(&["serve", flag], "");
        assert!(!run.ok);
        assert_has(&run.err, replacement);
    }
}

#[test]
fn serve_refuses_a_bad_config_at_start() {
    let run = podvisa(&["serve", "--config", "-"], "aws:\n  regoin: x\n");
    assert!(!run.ok);
    assert_has(&run.err, "(stdin): line 2: aws.regoin");
}

#[test]
fn a_relay_that_cannot_work_is_refused_with_its_key() {
    let database = json!({"protocol": "postgres", "address": "db:5432", "signIn": "aws"});
    let service = json!({"protocol": "http", "address": "https://api", "port": 9201, "scope": "aps"});
    let ca = rcgen::generate_simple_self_signed(["api".into()]).unwrap().cert.pem();
    for (changes, expected) in [
        (vec![json!({"address": "postgres://db"})], "relays.a.address: expected a host and a port"),
        (vec![json!({"address": "me@db"})], "relays.a.address: expected a host and a port"),
        (vec![json!({"signIn": "asw"})], "relays.a.signIn: unknown provider; did you mean aws?"),
        (vec![json!({"signIn": "providers"})], "expected one of aws, gcp, azure"),
        (vec![json!({"port": 432})], "relays.a.port: must be 1024 or more"),
        (vec![json!({"scope": "rds"})], "relays.a.scope: has no meaning for RDS"),
        (vec![json!({"requirePassword": true})], "relays.a.requirePassword: needs protocol: http"),
        (vec![json!({"env": {"A": "{user}"}})], "relays.a.env: has the unknown placeholder {user}"),
        (vec![json!({"env": {"A": "{url}"}})], "only an HTTP relay has"),
        (vec![service.clone(), json!({"port": null})], "relays.a: needs port"),
        (vec![service.clone(), json!({"scope": null})], "relays.a: scope must name the service"),
        (vec![service.clone(), json!({"address": "https://me:word@api"})], "with no user and no query"),
        (
            vec![service.clone(), json!({"address": "http://api", "caBundle": ca})],
            "relays.a.caBundle: needs an https:// address",
        ),
        (vec![service.clone(), json!({"env": {"A": "key {password}"}})], "must be a variable's whole value"),
    ] {
        let mut relay = database.clone();
        changes.iter().for_each(|change| json_patch::merge(&mut relay, change));
        assert_has(&error(&json!({"relays": {"a": relay}}).to_string()), expected);
    }
    assert_has(
        &error(&json!({"relays": {"aws": database}}).to_string()),
        "relays.aws: podvisa uses this name",
    );
}
