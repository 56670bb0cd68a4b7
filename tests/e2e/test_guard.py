"""The guard and the chart, on the oldest and the newest supported Kubernetes, with Helm 3 and 4."""

import json

import pytest
import yaml
from rig import CHART, ROLE, ROOT, arn, env_of, pki, pod, run, until
from rig.controllers import Controllers
from rig.release import Replica

CASES = [case for file in sorted((ROOT / "tests/cases").glob("*.yaml")) for case in yaml.safe_load(file.read_text())]
GUARD = "podvisa did not review this pod"
ADMISSION = "/apis/admissionregistration.k8s.io/v1"
ROLE_PATH = "/apis/rbac.authorization.k8s.io/v1/clusterroles/podvisa"
POLICY = f"{ADMISSION}/validatingadmissionpolicies/podvisa-guard-accounts"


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


def policies_of(name):
    """The API server takes long to compile a policy, and only the cases of `warnOnly` need all four."""
    kinds = ["accounts", "labels"] + (["boot", "crowded"] if name.startswith("warn-only") else [])
    return [f"{name}-guard-{kind}" for kind in kinds]


def writer_of_guards(cluster):
    """A kubeconfig that may read all, and write only the policies that the cases need."""
    names = [each for stem in ["case", "warn-only"] for n in range(len(CASES)) for each in policies_of(f"{stem}-{n}")]
    everything = {"apiGroups": ["*"], "resources": ["*"]}
    rules = [everything | {"verbs": ["get", "list", "watch"]}, everything | {"verbs": ["*"], "resourceNames": names}]
    cluster.call("POST", ROLE_PATH.removesuffix("/podvisa"), {"metadata": {"name": "writer"}, "rules": rules}).must()
    cluster.account("default", name="writer")
    cluster.kubectl("create", "clusterrolebinding", "writer", "--clusterrole=writer", "--serviceaccount=default:writer")
    return cluster.kubeconfig_for("default", "writer")


def generate_guard(cluster, serve, name, case):
    """Has a real replica write the policies for a case's config and inputs."""
    folder = cluster.folder / name
    folder.mkdir()
    config = case.get("config", {})
    if "identitiesFile" in case:
        (folder / "identities").write_text(json.dumps(case["identitiesFile"]))
        config = merge(config, {"aws": {"podIdentity": {"identitiesFile": f"{folder}/identities"}}})
    if "eksConfigMap" in case:
        cluster.kubectl("apply", "-n", "default", "-f", "-", stdin=json.dumps(eks_config_map(case)))
        config = merge(config, {"aws": {"watchConfigMap": True}})
    if config.get("gcp", {}).get("fromMembership"):
        cluster.set_membership(case.get("membership", {}))
    (folder / "config").write_text(json.dumps(config))
    replica = Replica(cluster, [*serve, f"--config={folder}/config", f"--guard={name}-guard"])
    paths = [f"{ADMISSION}/validatingadmissionpolicies/{policy}" for policy in policies_of(name)]
    until(lambda: all(cluster.call("GET", path).ok for path in paths) or replica.process.poll())
    assert replica.process.poll() is None, replica.log.read_text()
    replica.kill()


def eks_config_map(case):
    data = {"config": json.dumps(case.get("eksConfigMap", {}))}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "pod-identity-webhook"}, "data": data}


def injected(cluster, namespace, case):
    """What `podvisa inject` makes of a case's pod."""
    # The patterns of `allow` name the namespace, which has a number added here. They add nothing to a pod.
    folder, config = cluster.folder, merge(case.get("config", {}), {"aws": {"watchConfigMap": True}, "allow": None})
    (folder / "identities").write_text(json.dumps(case.get("identitiesFile", {})))
    config = merge(config, {"aws": {"podIdentity": {"identitiesFile": f"{folder}/identities"}}})
    (folder / "config").write_text(json.dumps(config))
    things = [
        {"kind": "Namespace", "metadata": {"name": namespace, "annotations": case.get("namespaceAnnotations")}},
        {"kind": "ServiceAccount", "metadata": {"name": "app", "annotations": case.get("account")}},
        {"apiVersion": "hub.gke.io/v1", "kind": "Membership", "metadata": {"name": "membership"}},
        eks_config_map(case),
        pod_of(case),
    ]
    things[2]["spec"] = case.get("membership")
    stdin = json.dumps({"kind": "List", "items": things})
    out = cluster.podvisa("inject", "-n", namespace, "--config", folder / "config", "-f", "-", stdin=stdin).stdout
    return list(yaml.load_all(out, yaml.CSafeLoader))[-1]


def test_the_generated_policies_agree_with_the_core_on_every_case(cluster):
    # One guard for each config and set of inputs, each confined to its own namespaces.
    guards, bindings, scenes, folder = {}, [], [], cluster.folder / "tls"
    certificate, key = pki.issue(pki.authority(folder), folder, "podvisa")
    serve = ["serve", f"--kubeconfig={writer_of_guards(cluster)}", f"--tls-cert={certificate}", f"--tls-key={key}"]
    rendered = cluster.helm("template", "podvisa", CHART, "-n", "podvisa", "-s", "templates/guard.yaml").stdout
    template = json.dumps(list(yaml.safe_load_all(rendered)))
    for case in CASES:
        namespace = cluster.namespace(case.get("namespace", "shop"), case.get("namespaceAnnotations"))
        # The lists name the namespace, which has a number added here.
        for key in {"identitiesFile", "eksConfigMap"} & case.keys():
            text = json.dumps(case[key]).replace('"shop"', f'"{namespace}"').replace('"shop/', f'"{namespace}/')
            case = {**case, key: json.loads(text)}
        inputs = json.dumps([case.get(key) for key in ["config", "identitiesFile", "eksConfigMap", "membership"]])
        if inputs not in guards:
            name = guards[inputs] = f"{'warn-only' if 'warnOnly' in case.get('config', {}) else 'case'}-{len(guards)}"
            generate_guard(cluster, serve, name, case)
            for binding in json.loads(template.replace("podvisa-guard", f"{name}-guard")):
                binding["spec"]["matchResources"]["namespaceSelector"]["matchLabels"] = {"guard": name}
                bindings += [binding] if binding["spec"]["policyName"] in policies_of(name) else []
        cluster.patch(namespace, "", {"metadata": {"labels": {"guard": guards[inputs]}}})
        cluster.account(namespace, case.get("account"))
        sent = injected(cluster, namespace, merge(case, case["earlier"])) if "earlier" in case else pod_of(case)
        scenes.append((case, namespace, sent))
    cluster.kubectl("create", "-f", "-", stdin="\n".join(map(json.dumps, bindings)))

    def disagreements():
        for case, namespace, sent in scenes:
            reply = cluster.create(namespace, sent, dry_run=True)
            if reply.ok:
                verdict = "warns" if GUARD in str(reply.warnings) else "admits"
            else:
                verdict = "refuses" if GUARD in reply.message else reply.message
            if verdict != case.get("guard", "refuses"):
                yield f"{case['name']}: {verdict}"

    try:
        until(lambda: not any(disagreements()), 120)
    except AssertionError:
        assert list(disagreements()) == []

    # What `inject` makes of each case must pass the API server's validation, and the guard.
    for case, namespace, _ in scenes:
        if "refused" not in case:
            reply = cluster.create(namespace, injected(cluster, namespace, case), dry_run=True)
            assert reply.ok, f"{case['name']}: {reply.message}"
    for kind in ["validatingadmissionpolicybindings", "validatingadmissionpolicies"]:
        cluster.call("DELETE", f"{ADMISSION}/{kind}").must()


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
    # The API server loads policies once a second, so the three can come into force at different times.
    until(lambda: refused(cluster, namespace, pod()))
    until(lambda: warned(cluster, "kube-system", pod(hostNetwork=True)))
    until(lambda: not cluster.create(namespace, copy, dry_run=True).ok)
    assert "kubectl -n podvisa get pods" in cluster.create(namespace, pod()).message
    assert "copied-pods-need-a-new-review" in cluster.create(namespace, copy, dry_run=True).message
    # As from an earlier `podvisa inject`: the old record, and no label.
    assert refused(cluster, namespace, {**copy, "metadata": {**copy["metadata"], "labels": {}}})
    assert cluster.create(namespace, pod("default")).ok
    for home in ["kube-system", "podvisa"]:
        assert refused(cluster, home, pod()) and warned(cluster, home, pod(hostNetwork=True))
        assert warned(cluster, home, pod(priorityClassName="system-node-critical"))
    assert refused(cluster, namespace, pod(hostNetwork=True))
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
    with Controllers(cluster):
        until(lambda: not cluster.call("GET", f"{ADMISSION}/validatingadmissionpolicies").must().get("items"))


def test_with_the_fail_policy_kube_system_is_still_served_and_guarded(cluster, release):
    release.run({"webhook": {"failurePolicy": "Fail"}})
    cluster.account("kube-system", {ROLE: arn("system")}, "system")
    cluster.account("kube-system", name="plain")
    assert env_of(cluster.create("kube-system", pod("system"), dry_run=True).must())["AWS_ROLE_ARN"] == arn("system")
    release.stop()
    until(lambda: refused(cluster, "kube-system", pod("system")))
    assert cluster.create("kube-system", pod("plain"), dry_run=True).ok
    assert not cluster.create("default", pod("default"), dry_run=True).ok


def test_a_thousand_bindings_are_guarded(cluster, release):
    namespace = cluster.namespace("team-999")
    bindings = [{"namespaces": [f"team-{n}-*"], "annotations": {ROLE: arn(f"{n}-{{namespace}}")}} for n in range(1000)]
    release.run(bindings=bindings)
    served = cluster.create(namespace, pod("default"), dry_run=True).must()
    assert env_of(served)["AWS_ROLE_ARN"] == arn(f"999-{namespace}")
    release.stop()
    until(lambda: refused(cluster, namespace, pod("default")))
    assert cluster.create("default", pod("default"), dry_run=True).ok


def test_an_edit_or_a_deletion_is_undone_and_a_missing_binding_is_reported(cluster, release):
    [replica, _] = release.run(replicas=2).replicas
    right = cluster.call("GET", POLICY).must()["spec"]
    edit = {"validations": [{"expression": "true"}], "auditAnnotations": [{"key": "a", "valueExpression": "'b'"}]}
    for method, body in [("PATCH", {"spec": edit}), ("DELETE", None)]:
        cluster.call(method, POLICY, body).must()
        until(lambda: cluster.call("GET", POLICY).body["spec"] == right)

    def fault():
        done = cluster.podvisa("doctor", "--wait-for-webhook=0", "-o", "json", check=False)
        faults = [each["message"] for each in json.loads(done.stdout)["findings"] if each["status"] == "fault"]
        assert done.returncode == bool(faults)
        return faults and faults[-1]

    until(lambda: not fault())
    cluster.call("DELETE", f"{ADMISSION}/validatingadmissionpolicybindings/podvisa-guard-accounts").must()
    until(lambda: release.metrics('podvisa_guard_fault{fault="unbound"}') == [1, 1])
    assert "a binding of the guard is missing" in fault()
    release.install()
    until(lambda: not fault())

    binding = f"{ADMISSION}/validatingadmissionpolicybindings/podvisa-guard-accounts"
    cluster.call("PATCH", binding, {"spec": {"validationActions": ["Audit"]}}).must()
    until(lambda: release.metrics('podvisa_guard_fault{fault="unbound"}') == [1, 1])
    cluster.call("DELETE", binding).must()
    release.install()
    until(lambda: not fault())

    # Without the right to write, podvisa can only say what is wrong.
    rules = cluster.call("GET", ROLE_PATH).must()["rules"]
    cluster.call("PATCH", ROLE_PATH, {"rules": [rule for rule in rules if "update" not in rule["verbs"]]}).must()
    for method, body, name in [("PATCH", {"spec": edit}, "outdated"), ("DELETE", None, "missing")]:
        cluster.call(method, POLICY, body).must()
        until(lambda name=name: release.metrics(f'podvisa_guard_fault{{fault="{name}"}}') == [1, 1])
        assert "guard" in fault()
    waiting = release.start(wait=False)
    until(lambda: "cannot keep the guard up to date" in waiting.log.read_text())
    assert replica.ready() and not waiting.ready()
    release.stop()
    assert "a policy of the guard is missing" in fault()
    cluster.helm("uninstall", "podvisa", "-n", "podvisa")


def test_a_provider_of_ones_own_is_injected_linted_drift_checked_and_guarded(cluster, release):
    release.stop()
    replica = release.install().start(binary=ROOT / "target/debug/examples/with-own-provider")
    release.wait()
    namespace, key = cluster.namespace(), "acme.example.com/team"
    assert f"did you mean {key}?" in cluster.account(namespace, {"acme.example.com/teams": "a"}, "typo").warnings[0]
    cluster.account(namespace, {key: "blue"})
    served = cluster.create(namespace, pod()).must()
    assert env_of(served) == {"ACME_TEAM": "blue", "ACME_TOKEN_FILE": "/var/run/secrets/acme/token"}
    cluster.annotate(namespace, {key: "green"})
    [event] = until(lambda: cluster.get(namespace, "events?fieldSelector=reason=IdentityDrift").must()["items"])
    assert "acme: green" in event["message"]
    revoked = run(ROOT / "target/debug/examples/with-own-provider", "revoke", namespace, env=cluster.env)
    assert "acme: green: podvisa has no commands for this" in revoked.stderr
    replica.kill()
    until(lambda: refused(cluster, namespace, pod()))
    assert "an Acme identity" in cluster.create(namespace, pod()).message
