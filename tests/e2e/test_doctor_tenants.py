"""`doctor`, `identities` and `trust` for a user who has only `edit` or `view` in one namespace."""

import json

import pytest
from rig import EXAMPLE_CONFIG, ROLE, arn, pod, until
from rig.doctor import AZURE, EMAIL, USE_AZURE, Scene, env, findings, statuses
from rig.sdks import CLIENT, REPORTER, fleet
from rig.workloads import owned_by, template, workload

BOUND = {ROLE: arn("bound"), EMAIL: REPORTER, AZURE: CLIENT}


@pytest.fixture(scope="module", autouse=True)
def running(cluster, release):
    store = {"roles": [arn("store")], "url": "https://s3.example.com"}
    providers = {"vault": {"preset": "vault", "url": "https://vault.example.com"}}
    bindings = [{"namespaces": ["test-*"], "serviceAccounts": ["app"], "annotations": BOUND}]
    release.run(
        **EXAMPLE_CONFIG
        | {
            "bindings": bindings,
            "aws": {"region": "eu-west-1", "endpoints": [store], "accountId": "111122223333"},
            "providers": providers,
        }
    )
    # No controller gathers the rules of the two roles here.
    for role, parts in [("view", ["view"]), ("edit", ["view", "edit"])]:
        path = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
        rules = [
            rule for part in parts for rule in cluster.call("GET", f"{path}/system:aggregate-to-{part}").body["rules"]
        ]
        cluster.call("PATCH", f"{path}/{role}", {"rules": rules}).must()


@pytest.fixture
def scene(cluster, clouds, tmp_path):
    scene = Scene(cluster, clouds, tmp_path)
    clouds.trust_role(arn("bound"), scene.me)
    clouds.trust_google(*fleet(), scene.me, REPORTER)
    clouds.trust_azure(CLIENT, scene.me)
    return scene


def test_with_edit_a_bound_identity_is_judged_and_traded(scene):
    scene.app({}, labels=USE_AZURE)
    scene.as_tenant("edit")
    scene.rule(json.dumps(scene.clouds.roles[arn("bound")]))
    for target in ["pod/app", "sa/app"]:
        report = scene.assert_healthy(target, "--exchange")
        assert statuses(report, "exchange") == ["passed"] * 3 and "passed" in statuses(report, "rule")
    scene.clouds.roles.clear()
    scene.flags.append("--exchange")
    scene.assert_first("exchange", "AccessDenied", "--role-name=bound")


def test_with_edit_a_workload_that_has_no_pod_yet_is_judged(scene):
    scene.cluster.account(scene.namespace)
    scene.kubectl("create", "deployment", "app", "--image=a")
    scene.kubectl("set", "serviceaccount", "deploy/app", "app")
    scene.as_tenant("edit")
    assert statuses(scene.assert_healthy("deploy/app", "--exchange"), "exchange") == ["passed"] * 3


def test_with_edit_a_pod_that_has_an_earlier_identity_is_found(scene):
    scene.app({ROLE: arn("earlier")})
    scene.cluster.annotate(scene.namespace, {ROLE: None})
    scene.as_tenant("edit")
    scene.paste(scene.assert_first("pod", f"earlier identity than it now asks for (aws: {arn('bound')}")["fix"])
    scene.assert_healthy("pod/app")


def test_with_view_one_line_names_the_missing_rights(scene):
    scene.app({})
    scene.cluster.create(scene.namespace, pod(name="shadowed", container=env(AWS_PROFILE="dev"))).must()
    scene.as_tenant("view")
    scene.assert_healthy("pod/app")
    for target in ["pod/shadowed", scene.namespace]:
        scene.assert_first("profile", "AWS_PROFILE", target=target)
    done = scene.run("pod/app", "--exchange")
    [rights] = [line for line in done.stdout.splitlines() if "serviceaccounts/token" in line][:1]
    assert rights.startswith("Missing rights: create pods; create serviceaccounts/token;")
    assert done.returncode == 3 and done.stdout.splitlines()[-1].startswith("Inconclusive")
    assert "forbidden" not in done.stdout.lower() + done.stderr.lower()
    for target, right in [("secret/any", "get secret in"), ("-A", "list serviceaccounts in all")]:
        done = scene.cluster.podvisa("doctor", target, *scene.flags, check=False)
        assert done.returncode == 3 and f"Inconclusive: you lack the right to {right}" in done.stdout


def test_with_view_a_cloud_that_only_the_config_shows_leaves_no_verdict(scene):
    scene.cluster.account(scene.namespace, name="unbound")
    scene.cluster.create(scene.namespace, pod("unbound", "app")).must()
    scene.cluster.annotate(scene.namespace, {AZURE: CLIENT}, "unbound")
    scene.as_tenant("view")
    assert scene.doctor("pod/app")["verdict"] == "inconclusive"


def test_owners_that_may_not_be_listed_are_read_one_by_one(scene):
    scene.cluster.account(scene.namespace, {ROLE: arn("earlier")})
    # So many that `doctor` tries a list first.
    names = [f"app-{n}" for n in range(8)]
    for name in names:
        owner = scene.apply(workload("Deployment", template(), name=name))
        for kind in ["ReplicaSet", "Pod"]:
            owner = scene.apply(workload(kind, template(), name=f"{name}-{kind.lower()}", **owned_by(owner)))
    scene.cluster.annotate(scene.namespace, {ROLE: arn("new")})
    scene.as_tenant("view")
    scene.kubectl("delete", "rolebinding", "tenant")
    for verbs, resources in [("get,list", "pods,serviceaccounts,namespaces"), ("get", "deployments,replicasets")]:
        scene.kubectl("create", "role", verbs, f"--verb={verbs}", f"--resource={resources}")
        scene.kubectl("create", "rolebinding", verbs, f"--role={verbs}", f"--serviceaccount={scene.namespace}:tenant")
    fixes = [finding.get("fix", "") for finding in findings(scene.doctor(scene.namespace), "pod")]
    assert [name for name in names if f"rollout restart deployment/{name}" in str(fixes)] == names


def test_a_cluster_that_cannot_be_reached_leaves_no_verdict(scene):
    config = scene.folder / "kubeconfig"
    config.write_text(scene.cluster.kubeconfig.read_text().replace(scene.cluster.url, "https://127.0.0.1:1"))
    scene.flags = [f"--kubeconfig={config}"]
    assert [scene.doctor(target)["verdict"] for target in ["pod/app", scene.namespace]] == ["inconclusive"] * 2


def test_with_view_a_secret_that_may_hold_keys_leaves_no_verdict(scene):
    scene.secret("own", OTHER="value")
    scene.app({}, container={"envFrom": [{"secretRef": {"name": "own"}}]})
    scene.assert_healthy("pod/app")
    scene.as_tenant("view")
    report = scene.doctor("pod/app")
    assert report["verdict"] == "inconclusive" and findings(report, "static-key")[0]["right"] == "get secrets"


def test_no_token_goes_to_an_address_that_a_pod_names(scene):
    own = env(AWS_ENDPOINT_URL_STS=scene.clouds.url, AZURE_AUTHORITY_HOST="https://oidc.example.com")
    scene.app({"podvisa.dev/gcp": "false"}, container=own, labels=USE_AZURE)
    report = scene.doctor("pod/app", "--exchange")
    assert report["verdict"] == "inconclusive" and statuses(report, "exchange") == ["not-run"] * 2
    assert scene.clouds.calls == []
    assert (
        statuses(scene.doctor("pod/app", "--exchange", f"--aws-sts-url={scene.clouds.url}"), "exchange")[0] == "passed"
    )


def test_no_token_goes_to_an_address_in_a_record(scene):
    scene.app({ROLE: arn("store"), "podvisa.dev/gcp": "false"})
    scene.as_tenant("edit")
    report = scene.doctor("pod/app", "--exchange")
    assert report["verdict"] == "inconclusive" and "--config" in findings(report, "exchange")[0]["message"]
    assert {call["host"] for call in scene.clouds.calls} == {"login.microsoftonline.com"}


@pytest.mark.parametrize("role", ["view", "edit"])
def test_what_only_the_config_makes_valid_is_no_fault(scene, role):
    for name, annotations in [("short", {ROLE: "app"}), ("vault", {"providers.podvisa.dev/vault": "app"})]:
        scene.cluster.account(scene.namespace, annotations, name)
        scene.cluster.create(scene.namespace, pod(name, name)).must()
    scene.as_tenant(role)
    for target in ["pod/short", "pod/vault", scene.namespace]:
        assert scene.doctor(target)["firstFault"] is None
    scene.cluster.account(scene.namespace, {ROLE: "arn:nonsense"}, "broken")
    for target in ["sa/broken", scene.namespace]:
        assert scene.doctor(target)["verdict"] == {"view": "inconclusive", "edit": "fault"}[role]


def test_identities_and_trust_judge_nothing_by_a_config_that_they_could_not_read(scene):
    asks = {"app": {}, "short": {ROLE: "app"}, "vault": {"providers.podvisa.dev/vault": "app", ROLE: arn("own")}}
    for name, annotations in asks.items():
        scene.cluster.account(scene.namespace, annotations, name)
        scene.cluster.create(scene.namespace, pod(name, name)).must()
    scene.as_tenant("view")
    words = ["identities", "-n", scene.namespace, "-o", "json", scene.flags[-1]]
    until(lambda: scene.cluster.podvisa(*words, check=False).returncode == 0)
    done = scene.cluster.podvisa(*words)
    report = json.loads(done.stdout)
    rows = {(row["serviceAccount"], row["identity"], row["pods"], *row["marks"]) for row in report["identities"]}
    assert rows == {
        *[("app", who, 1) for who in BOUND.values()],
        *[("short", None, None, "not-judged"), ("short", arn("app"), 1)],
        *[("vault", None, None, "not-judged"), ("vault", arn("own"), 1), ("vault", "app", 1)],
    }
    assert {row["drifted"] for row in report["identities"]} == {None}
    assert "Pass --config" in report["notJudged"][0] and "refused" not in done.stderr

    rules = [scene.clouds.roles[arn("bound")], {"bound_audiences": ["vault"], "bound_subject": scene.me}]
    audit = json.loads(scene.cluster.podvisa(*words, "--rule=-", stdin="".join(map(json.dumps, rules))).stdout)
    [vault, aws] = audit["rules"]
    assert vault["doubts"] and [each["status"] for each in aws["admits"]] == ["not-judged"]
    assert audit["unrelated"] == audit["notAdmitted"] == []

    for words in [["trust", f"{scene.namespace}/vault"], ["trust", "-n", scene.namespace], ["revoke", scene.namespace]]:
        done = scene.cluster.podvisa(*words, scene.flags[-1], check=False)
        assert (done.returncode, done.stdout) == (1, "")
        assert done.stderr.splitlines()[-1].startswith("error: you may not read podvisa's config")
