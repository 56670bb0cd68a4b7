"""The guard in a namespace with many ServiceAccounts, and the commands among many workloads."""

import json
import time

import pytest
import yaml
from rig import ROLE, arn, env_of, pod, until
from rig.burst import create_at_once
from rig.calls import add_drifted_workloads, calls_of

POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"
EDITS = "edits-in-crowded-namespaces-need-a-review"


@pytest.fixture(scope="module", params=["1.30", "1.34"])
def cluster(request, new_cluster):
    cluster = new_cluster(request.param)
    yield cluster
    cluster.control("down")


def policy(cluster, name):
    return cluster.call("GET", f"{POLICIES}/podvisa-guard-{name}").must()


def is_listed(cluster, namespace, name):
    variables = policy(cluster, "crowded")["spec"]["variables"]
    chunks = [json.loads(each["expression"]) for each in variables if each["name"].startswith("roster")]
    return any(f" {name} " in chunk.get(namespace, "") or f"{namespace}/{name}" in chunk for chunk in chunks)


def crowd(cluster, count, stem="crowded"):
    namespace = cluster.namespace(stem)
    cluster.fill(count, lambda n: cluster.account(namespace, name=f"plain-{n}"))
    return namespace


def evaluations(cluster):
    """How often the API server has considered a policy for a pod, and found it to be for another ServiceAccount."""
    lines = cluster.call("GET", "/metrics").body["message"].splitlines()
    series = "apiserver_admission_match_condition_evaluation_seconds_count"
    return sum(float(line.split()[-1]) for line in lines if line.startswith(series) and 'kind="policy"' in line)


def is_cheap(cluster, namespace, account):
    before = evaluations(cluster)
    return cluster.create(namespace, pod(account), dry_run=True).ok and evaluations(cluster) - before <= 3


def test_while_podvisa_is_down_a_crowded_namespace_is_guarded_at_a_constant_cost(cluster, release):
    release.run(replicas=2, warnOnly=["legacy-*"])
    namespace, small, legacy = crowd(cluster, 200), cluster.namespace(), crowd(cluster, 30, "legacy")
    for home in [namespace, legacy]:
        cluster.account(home, {ROLE: arn("app")})
    things = [{"kind": "ServiceAccount", "metadata": {"name": "app", "annotations": {ROLE: arn("app")}}}, pod()]
    out = cluster.podvisa("inject", "-n", namespace, "-f", "-", stdin=yaml.safe_dump_all(things)).stdout
    injected = list(yaml.safe_load_all(out))[-1]
    until(lambda: is_listed(cluster, namespace, "app") and is_listed(cluster, legacy, "app"))
    # One that starts to ask while podvisa is up must not stay listed as plain.
    cluster.annotate(namespace, {ROLE: arn("late")}, "plain-1")
    until(lambda: "role/late" in str(policy(cluster, "crowded")["spec"]))
    release.stop()
    until(lambda: "asks for an AWS" in cluster.create(namespace, pod("plain-1"), dry_run=True).body.get("message", ""))

    cluster.fill(9, lambda n: cluster.account(small, name=f"plain-{n}"))
    until(lambda: cluster.create(small, pod("plain-8"), dry_run=True).ok)
    # The API server loads each policy in its own time.
    until(lambda: is_cheap(cluster, namespace, "plain-8"))
    for home, is_crowded in [(small, False), (namespace, True)]:
        before = evaluations(cluster)
        replies, _ = create_at_once(cluster, home, [pod(f"plain-{2 + n % 7}") for n in range(50)])
        assert all(reply.ok for reply in replies) and (evaluations(cluster) - before <= 3 * 50) == is_crowded

    assert "asks for an AWS identity" in cluster.create(namespace, pod()).message
    assert cluster.create(namespace, injected, dry_run=True).ok
    other = {**injected, "spec": {**injected["spec"], "serviceAccountName": "plain-1"}}
    assert "podvisa did not review" in cluster.create(namespace, other, dry_run=True).message
    cluster.account(namespace, name="new")
    assert "has not seen" in cluster.create(namespace, pod("new")).message

    # Neither an edit nor a new ServiceAccount under a listed name gets a pod past.
    path, asks = f"/api/v1/namespaces/{namespace}/serviceaccounts", {"annotations": {ROLE: arn("app")}}
    assert EDITS in cluster.call("PATCH", f"{path}/plain-2", {"metadata": asks}).message
    assert EDITS in cluster.call("PATCH", f"{path}/app", {"metadata": {"annotations": {ROLE: None}}}).message
    cluster.delete(namespace, "serviceaccounts/plain-3")
    assert EDITS in cluster.call("POST", path, {"metadata": {"name": "plain-3", **asks}}).message
    cluster.annotate(namespace, {"example.com/owner": "shop"})
    for home in [small, legacy]:
        cluster.account(home, {ROLE: arn("app")}, "during")
    assert cluster.create(legacy, pod(), dry_run=True).ok

    # The entry survives an upgrade, and goes with the guard's refusals.
    release.install({"replicaCount": 3}, warnOnly=["legacy-*"])
    assert EDITS in cluster.call("PATCH", f"{path}/plain-2", {"metadata": asks}).message
    release.install({"guard": {"mode": "warn"}})
    until(lambda: cluster.call("PATCH", f"{path}/plain-2", {"metadata": asks}).ok)
    release.run()
    assert env_of(cluster.create(namespace, pod("plain-2"), dry_run=True).must())["AWS_ROLE_ARN"] == arn("app")
    cluster.call("DELETE", path).must()
    until(lambda: namespace not in str([policy(cluster, name)["spec"] for name in ["crowded", "accounts"]]))


def test_a_garbled_annotation_does_not_keep_the_policy_from_being_made(cluster, release):
    namespace, garbled = crowd(cluster, 30), "it\u00e2\u0080\u0099s \x7f\u2028\U0001f600"
    cluster.account(namespace, {"vendor.example/audience": garbled})
    release.run()
    until(lambda: is_listed(cluster, namespace, "app"))
    cluster.call("DELETE", f"{POLICIES}/podvisa-guard-crowded").must()
    until(lambda: cluster.call("GET", f"{POLICIES}/podvisa-guard-crowded").ok and is_listed(cluster, namespace, "app"))
    cluster.call("DELETE", f"/api/v1/namespaces/{namespace}/serviceaccounts").must()


def test_two_replicas_do_not_undo_each_others_steps(cluster, release):
    release.run(replicas=2)
    path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/podvisa"
    before = cluster.call("GET", path).must()["metadata"]["generation"]
    for _ in range(5):
        namespace = crowd(cluster, 25)
        until(lambda home=namespace: home in str(policy(cluster, "accounts")["spec"]), 60)
    assert cluster.call("GET", path).must()["metadata"]["generation"] - before == 5


def test_service_accounts_that_come_and_go_seldom_write_a_policy(cluster, release):
    namespace = crowd(cluster, 30)
    release.run(replicas=2)
    until(lambda: is_listed(cluster, namespace, "plain-0"))
    time.sleep(1)
    before = [policy(cluster, name)["metadata"]["generation"] for name in ["crowded", "accounts"]]
    for n in range(60):
        cluster.account(namespace, {ROLE: arn(f"job-{n}")}, f"job-{n}")
        cluster.delete(namespace, f"serviceaccounts/job-{n}")
        time.sleep(0.05)
    cluster.account(namespace, name="last")
    until(lambda: is_listed(cluster, namespace, "last"))
    after = [policy(cluster, name)["metadata"]["generation"] for name in ["crowded", "accounts"]]
    assert after[0] - before[0] <= 4 and after[1] == before[1]


@pytest.mark.parametrize("cluster", ["1.34"], indirect=True)
def test_the_commands_read_many_workloads_with_a_few_calls(cluster, release):
    release.stop()
    add_drifted_workloads(cluster, 60, namespaces=12)
    release.run()
    for words in [["doctor"], ["identities"], ["diff"], ["trust", "--allow=*"]]:
        calls, done = calls_of(cluster, *words, "-A")
        assert 0 < calls < 40, (words, calls)
        if words[0] in ["doctor", "diff"]:
            assert len({word for word in done.stdout.split() if "/deployment/drifted-" in word}) >= 60
