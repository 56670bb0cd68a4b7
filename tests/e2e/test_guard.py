"""The guard and the chart, on the oldest and the newest supported Kubernetes, with Helm 3 and 4."""

import json

import pytest
import yaml
from rig import CHART, ROLE, ROOT, arn, env_of, pod, until

CASES = [case for file in sorted((ROOT / "tests/cases").glob("*.yaml")) for case in yaml.safe_load(file.read_text())]
GUARD = "podvisa did not review this pod"


@pytest.fixture(scope="module", params=["1.30", "1.34"])
def cluster(request, new_cluster):
    cluster = new_cluster(request.param)
    yield cluster
    cluster.control("down")


def merge(base, patch):
    if not isinstance(patch, dict):
        return patch
    base = base if isinstance(base, dict) else {}
    return {
        key: merge(base.get(key), patch[key]) if key in patch else base[key]
        for key in {**base, **patch}
        if patch.get(key, 0) is not None
    }


def pod_of(case):
    made = merge(pod(name="app"), case.get("pod", {}))
    for container in made["spec"]["containers"] + made["spec"].get("initContainers", []):
        container.setdefault("image", "busybox")
    return made


def config_of(case):
    return json.dumps(case.get("config", {}), sort_keys=True)


def test_the_policies_agree_with_the_core_on_every_case(cluster):
    # One guard for each config, each confined to its own namespaces.
    configs, policies = sorted({config_of(case) for case in CASES}), []
    for number, config in enumerate(configs):
        words = ["template", f"podvisa-{number}", CHART, "-n", "podvisa", "-s", "templates/guard.yaml", "-f", "-"]
        for thing in yaml.safe_load_all(cluster.helm(*words, stdin=f'{{"config": {config}}}').stdout):
            if thing["kind"].endswith("Binding"):
                thing["spec"]["matchResources"]["namespaceSelector"]["matchLabels"] = {"config": str(number)}
            policies.append(thing)
    namespaces = []
    for case in CASES:
        labels = {"config": str(configs.index(config_of(case)))}
        namespaces.append(cluster.namespace(case.get("namespace", "shop"), case.get("namespaceAnnotations"), labels))
        cluster.account(namespaces[-1], case.get("account"))
    cluster.kubectl("create", "-f", "-", stdin=yaml.safe_dump_all(policies))

    def disagreements():
        for case, namespace in zip(CASES, namespaces, strict=True):
            reply = cluster.create(namespace, pod_of(case), dry_run=True)
            verdict = "admits" if reply.ok else "refuses" if GUARD in reply.message else reply.message
            if verdict != case.get("guard", "refuses").replace("blind", "admits"):
                yield f"{case['name']}: {verdict}"

    try:
        until(lambda: not list(disagreements()), 20)
    except AssertionError:
        assert list(disagreements()) == []

    # What `inject` makes of each case must pass the API server's validation, and the guard.
    for case, namespace in zip(CASES, namespaces, strict=True):
        if "refused" not in case and not {"identitiesFile", "eksConfigMap"} & case.keys():
            things = [cluster.get(namespace, "").must(), cluster.get(namespace, "serviceaccounts/app").must()]
            things.append(
                {
                    "apiVersion": "hub.gke.io/v1",
                    "kind": "Membership",
                    "metadata": {"name": "membership"},
                    "spec": case.get("membership"),
                }
            )
            (config := cluster.folder / "case.json").write_text(config_of(case))
            stdin = json.dumps({"kind": "List", "items": [*things, pod_of(case)]})
            out = cluster.podvisa("inject", "-n", namespace, "--config", config, "-f", "-", stdin=stdin).stdout
            reply = cluster.create(namespace, list(yaml.safe_load_all(out))[-1], dry_run=True)
            assert reply.ok, f"{case['name']}: {reply.message}"
    kinds = "validatingadmissionpolicies,validatingadmissionpolicybindings"
    cluster.kubectl("delete", kinds, "--all", "--wait=false")


def refused(cluster, namespace, thing):
    reply = cluster.create(namespace, thing, dry_run=True)
    return not reply.ok and GUARD in reply.message


def warned(cluster, namespace, thing):
    reply = cluster.create(namespace, thing, dry_run=True)
    return reply.ok and any(GUARD in warning for warning in reply.warnings)


def test_install_outage_upgrade_rollback_and_uninstall(cluster, release):
    release.run()
    namespace = cluster.namespace()
    for home in [namespace, "kube-system", "podvisa"]:
        cluster.account(home, {ROLE: arn("app")})
    served = cluster.create(namespace, pod()).must()
    assert env_of(served)["AWS_ROLE_ARN"] == arn("app")
    copy = {
        **served,
        "metadata": {"name": "copy", **{key: served["metadata"][key] for key in ["labels", "annotations"]}},
    }
    cluster.annotate(namespace, {ROLE: arn("new")})
    assert env_of(cluster.create(namespace, copy, dry_run=True).must())["AWS_ROLE_ARN"] == arn("new")

    release.stop()
    until(lambda: refused(cluster, namespace, pod()))
    assert "kubectl -n podvisa get pods" in cluster.create(namespace, pod()).message
    assert refused(cluster, namespace, copy)
    # As from an earlier `podvisa inject`: the old record, and no label.
    assert refused(cluster, namespace, {**copy, "metadata": {**copy["metadata"], "labels": {}}})
    assert cluster.create(namespace, pod("default")).ok
    assert warned(cluster, "kube-system", pod()) and warned(cluster, "podvisa", pod())
    mirror = pod(None, annotations={"kubernetes.io/config.mirror": "hash"}, nodeName="node")
    assert cluster.create(namespace, mirror, dry_run=True).ok

    release.install({"guard": {"mode": "warn"}})
    until(lambda: warned(cluster, namespace, pod()))
    release.install({"guard": {"exemptNamespaces": [namespace]}})
    until(lambda: (reply := cluster.create(namespace, pod(), dry_run=True)).ok and not reply.warnings)

    cluster.helm("rollback", "podvisa", "1", "-n", "podvisa")
    until(lambda: refused(cluster, namespace, pod()))
    release.start()
    release.wait()
    assert env_of(cluster.create(namespace, pod()).must())["AWS_ROLE_ARN"] == arn("new")

    cluster.helm("uninstall", "podvisa", "-n", "podvisa")
    until(lambda: (reply := cluster.create(namespace, pod(), dry_run=True)).ok and not env_of(reply.body))
