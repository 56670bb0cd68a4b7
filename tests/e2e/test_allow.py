"""`allow` in a running cluster. tests/cases/allow.yaml has what it matches."""

import json

import pytest
from rig import ROLE, arn, env_of, pod, until
from rig.doctor import Scene

ALLOW = [{"namespaces": ["test-*"], "identities": {"aws": [arn("{namespace}-*")]}}]
BINDINGS = [{"serviceAccounts": ["bound"], "annotations": {ROLE: arn("given")}}]
WHY = "allow in podvisa's config gives the namespace"


@pytest.fixture(scope="module", autouse=True)
def running(release):
    release.run(allow=ALLOW, bindings=BINDINGS)


@pytest.fixture
def scene(cluster, clouds, tmp_path):
    scene = Scene(cluster, clouds, tmp_path)
    scene.own = arn(f"{scene.namespace}-app")
    cluster.account(scene.namespace, {ROLE: scene.own})
    cluster.account(scene.namespace, name="bound")
    assert WHY in " ".join(cluster.account(scene.namespace, {ROLE: arn("admin")}, "greedy").warnings)
    return scene


def test_only_what_is_allowed_or_bound_is_admitted(cluster, scene):
    for name, role in [("app", scene.own), ("bound", arn("given"))]:
        assert env_of(cluster.create(scene.namespace, pod(name)).must())["AWS_ROLE_ARN"] == role
    assert WHY in cluster.create(scene.namespace, pod("greedy")).message


def test_trust_covers_those_and_warns_of_the_rest(cluster, scene):
    def covered(*flags):
        done = cluster.podvisa("trust", "-n", scene.namespace, "-o", "json", *flags)
        roles = {rule["target"] for rule in json.loads(done.stdout)["rules"] if ":role/" in rule["target"]}
        return roles, "greedy is left out" in done.stderr

    assert covered() == ({scene.own, arn("given")}, True)
    assert covered("--allow", arn("admin")) == ({scene.own, arn("given"), arn("admin")}, False)


@pytest.mark.parametrize("is_tenant", [False, True])
def test_doctor_says_why_with_or_without_the_right_to_read_the_config(scene, is_tenant):
    if is_tenant:
        scene.kubectl("create", "role", "all", "--verb=*", "--resource=pods,serviceaccounts,serviceaccounts/token")
        scene.kubectl("create", "rolebinding", "all", "--role=all", f"--serviceaccount={scene.namespace}:app")
        scene.flags = [f"--kubeconfig={scene.cluster.kubeconfig_for(scene.namespace, 'app')}"]
        until(lambda: scene.run("sa/app").returncode == 0)
    scene.assert_healthy("sa/app")
    scene.assert_first("value", WHY, target="sa/greedy")


def test_a_running_pod_that_is_no_longer_allowed_is_reported_and_left_running(cluster, release, scene):
    cluster.create(scene.namespace, pod(name="app")).must()
    release.install(allow=[], bindings=BINDINGS)
    until(lambda: release.metrics('podvisa_drifted_pods{kind="unusable"}')[0] > 0)
    assert WHY in cluster.create(scene.namespace, pod()).message
    rows = json.loads(cluster.podvisa("identities", "-n", scene.namespace, "-o", "json").stdout)["identities"]
    assert [(row["identity"], row["drifted"], row["marks"]) for row in rows][0] == (scene.own, 1, ["not-allowed"])
