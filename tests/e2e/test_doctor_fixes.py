"""Pastes the fixes that `doctor` prints, with the real kubectl, aws and gcloud, and sees what they do."""

import json
import re

import pytest
from rig import EXAMPLE_CONFIG, ROLE, arn, pod, until
from rig.clouds import subject
from rig.consoles import Consoles
from rig.controllers import Controllers
from rig.doctor import AZURE, EMAIL, LENIENT, Scene, env, findings, statuses
from rig.sdks import CLIENT, PLAIN, PROVIDER, REPORTER, fleet
from rig.workloads import owned_by, template, workload

APP = {ROLE: arn("app")}
FULL = {"pods": "0", "count/jobs.batch": "0"}
KEYS = env(AWS_ACCESS_KEY_ID="AKIA", KEPT="yes", AWS_SECRET_ACCESS_KEY="secret")


@pytest.fixture(scope="module", autouse=True)
def running(cluster, release):
    release.run(**EXAMPLE_CONFIG | LENIENT)
    cluster.define("example.com", "Fleet")


@pytest.fixture
def scene(cluster, tmp_path):
    return Scene(cluster, Consoles(cluster, tmp_path), tmp_path, "legacy")


def confirmed(fix):
    """A fix that rests on a guess, with its # signs taken off."""
    first, rest = fix.split("\n", 1)
    assert first.startswith("# If it is meant")
    return re.sub(r"(?m)^# ", "", rest)


def mend(scene, check, target, **variables):
    fault = scene.assert_first(check, "", target=target)
    scene.paste(fault["fix"], **variables)
    assert fault not in scene.doctor(target)["findings"]
    return fault["fix"]


@pytest.mark.parametrize("kind", ["Pod", "Job", "CronJob", "Deployment", "Fleet"])
@pytest.mark.parametrize(
    ("annotations", "options", "check"),
    [
        (APP, {"account": "default"}, "account"),
        ({AZURE: CLIENT}, {"labels": {"azure.workload.identity/use": "false"}}, "account"),
        (APP, {"labels": {"eks.amazonaws.com/skip-pod-identity-webhook": "true"}}, "account"),
        (APP, {"container": KEYS}, "static-key"),
        (APP, {"initContainers": [{"name": "init", "image": "a", **env(AWS_ENDPOINT_URL="https://s3")}]}, "endpoint"),
    ],
    ids=["default", "label", "opt-out", "keys", "init"],
)
def test_a_fault_in_a_template_is_mended_in_any_kind(scene, kind, annotations, options, check):
    scene.cluster.account(scene.namespace, annotations)
    scene.apply(workload(kind, template(**options)))
    mend(scene, check, f"{kind}/app")
    scene.assert_healthy(f"{kind}/app")
    assert ("KEPT" in scene.kubectl("get", f"{kind}/app", "-o", "json")) == (check == "static-key")


def test_the_fix_goes_to_the_top_of_the_chain_and_only_once(scene):
    scene.cluster.account(scene.namespace, APP)
    owner = scene.apply(workload("Fleet", template(container=KEYS)))
    for kind in ["Deployment", "ReplicaSet", "Pod"]:
        owner = scene.apply(workload(kind, template(container=KEYS), **owned_by(owner)))
    targets = ["pod/app", "deploy/app", "fleets.example.com/app", "sa/app", scene.namespace]
    [fix] = {scene.assert_first("static-key", "", "patch fleet.example.com/app", target)["fix"] for target in targets}
    scene.paste(fix)
    # The patch names each variable that it removes, so a second run cannot take another.
    assert scene.paste(fix, check=False).returncode and "KEPT" in scene.kubectl("get", "fleet/app", "-o", "json")
    again = scene.assert_first("static-key", "", "is right already")["fix"]
    assert again.endswith("delete pod/app")
    scene.paste(again)
    scene.assert_healthy("fleet/app")


def test_an_operators_object_with_no_template_is_judged_by_its_pods(scene):
    scene.cluster.account(scene.namespace, APP)
    scene.cluster.account(scene.namespace, name="apps")
    owner = scene.apply(workload("Fleet", {}) | {"spec": {"server": {"serviceAccountName": "apps"}}})
    scene.apply(workload("Pod", template("apps"), **owned_by(owner)))
    for fix in ["/spec/server/serviceAccountName", "delete pod/app"]:
        scene.paste(confirmed(scene.assert_first("account", "app has one", fix, "fleet/app")["fix"]))
    scene.assert_healthy("fleet/app")


@pytest.mark.parametrize(("account", "annotated"), [("default", "secrets-admin"), ("app", "app-admin")])
def test_a_guess_at_another_service_account_runs_only_once_it_is_confirmed(scene, account, annotated):
    scene.cluster.account(scene.namespace)
    scene.cluster.account(scene.namespace, APP, annotated)
    scene.apply(workload("Deployment", template(account)))
    fault = scene.assert_first("account", f"{annotated} has one", target="deploy/app")
    scene.paste(fault["fix"])
    assert scene.doctor("deploy/app")["firstFault"] == fault
    scene.paste(confirmed(fault["fix"]))
    scene.assert_healthy("deploy/app")


@pytest.mark.parametrize("kind", ["Pod", "Job"])
def test_nothing_is_deleted_that_could_not_be_made_again(scene, kind):
    scene.cluster.account(scene.namespace, APP)
    made = scene.apply(workload(kind, template(container=KEYS)))
    scene.kubectl("create", "quota", "none", "--hard=pods=0,count/jobs.batch=0")
    scene.cluster.patch(scene.namespace, "resourcequotas/none/status", {"status": {"hard": FULL, "used": FULL}})
    fix = scene.assert_first("static-key", "", target=f"{kind}/app")["fix"]
    until(lambda: not scene.cluster.create(scene.namespace, pod(), dry_run=True).ok)
    assert "exceeded quota" in scene.paste(fix, check=False).stderr
    assert made["metadata"]["uid"] in scene.kubectl("get", f"{kind}/app", "-o", "json")


def test_a_pod_that_has_finished_runs_again_only_once_that_is_confirmed(scene):
    scene.app(container=KEYS, restartPolicy="Never")
    scene.cluster.patch(scene.namespace, "pods/app/status", {"status": {"phase": "Succeeded"}})
    fix = scene.assert_first("static-key", "")["fix"]
    scene.paste(fix)
    assert "Succeeded" in scene.kubectl("get", "pod/app", "-o", "json")
    scene.paste(confirmed(fix))
    scene.assert_healthy("pod/app")


def test_a_stateful_set_whose_pod_is_not_ready_gets_that_pod_deleted(scene):
    scene.cluster.account(scene.namespace, APP)
    with Controllers(scene.cluster) as controllers:
        controllers.is_ready = lambda _: False
        scene.apply(workload("StatefulSet", template(container=KEYS)))
        until(lambda: '"replicas":1' in scene.kubectl("get", "sts/app", "-o", "jsonpath={.status}"), 60)
        for fix in ["set env", "delete pod/app-0"]:
            scene.paste(scene.assert_first("static-key", "", fix, "sts/app")["fix"])
        until(lambda: scene.kubectl("get", "pods", "-o", "name"), 60)
        scene.assert_healthy("sts/app")


def test_a_cron_jobs_present_run_is_stopped_with_its_job(scene):
    scene.cluster.account(scene.namespace, APP)
    with Controllers(scene.cluster):
        owner = scene.apply(workload("CronJob", template(container=KEYS)))
        for kind in ["Job", "Pod"]:
            owner = scene.apply(workload(kind, template(container=KEYS), **owned_by(owner)))
        for fix in ["set env", "delete job/app"]:
            scene.paste(scene.assert_first("static-key", "", fix, "cronjob/app")["fix"])
        until(lambda: not scene.doctor("cronjob/app")["firstFault"], 60)


def test_a_pod_of_an_earlier_service_account_is_judged_too(scene):
    for name in ["app", "earlier"]:
        scene.cluster.account(scene.namespace, APP, name)
    owner = scene.apply(workload("Fleet", template()))
    scene.apply(workload("Pod", template("earlier", container=KEYS), **owned_by(owner)))
    assert "delete pod/app" in mend(scene, "static-key", "fleet/app")


def test_an_operator_that_does_not_mark_itself_as_the_controller_is_found(scene):
    references = owned_by(scene.apply(workload("Fleet", {})))
    references["ownerReferences"][0]["controller"] = False
    scene.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "app", **references}})
    scene.apply(workload("Pod", template(), **references))
    scene.assert_first("account", "asks for no identity", "edit fleet.example.com/app", "fleet/app")


def test_a_second_role_after_pod_identity_trusts_the_role_that_the_user_names(scene):
    second = "arn:aws:iam::444455556666:role/second"
    scene.app({"podvisa.dev/aws-pod-identity": "true", "podvisa.dev/aws-assume-role": second})
    scene.clouds.roles[second], scene.clouds.account = {"Statement": []}, "444455556666"
    fix = scene.trust()["aws"]["commands"][-1]
    assert scene.paste(fix, check=False).returncode and scene.clouds.roles[second] == {"Statement": []}
    scene.paste(fix, ROLE_ARN=arn("app"))
    assert scene.clouds.roles[second]["Statement"][0]["Principal"] == {"AWS": arn("app")}


def test_a_pod_that_was_debugged_is_made_again(scene):
    scene.app()
    scene.kubectl("debug", "pod/app", "--image=a", "--profile=general")
    scene.cluster.annotate(scene.namespace, {ROLE: arn("new")})
    mend(scene, "pod", "pod/app")
    scene.assert_healthy("pod/app")


@pytest.mark.parametrize("owner", [{"kind": "Job", "name": "x\necho stolen #"}, {"kind": "--server=x", "name": "x"}])
def test_an_owner_that_a_tenant_made_up_does_not_reach_a_fix(scene, owner):
    references = [{"apiVersion": "batch/v1", "uid": "1", "controller": True} | owner]
    scene.cluster.account(scene.namespace, APP)
    scene.apply(workload("Pod", template(container=KEYS), ownerReferences=references))
    fix = mend(scene, "static-key", "pod/app")
    assert "stolen" not in fix and "--server" not in fix


def test_a_restart_mends_a_deployment_whose_role_changed(scene):
    scene.cluster.account(scene.namespace, APP)
    with Controllers(scene.cluster):
        scene.apply(workload("Deployment", template()))
        until(lambda: scene.kubectl("get", "pods", "-o", "name"), 60)
        scene.cluster.annotate(scene.namespace, {ROLE: arn("new")})
        scene.paste(scene.assert_first("pod", "an earlier identity", "rollout restart", "deploy/app")["fix"])
        until(lambda: not scene.doctor("deploy/app")["firstFault"], 60)


@pytest.mark.parametrize(
    ("annotations", "check", "variables"),
    [
        ({"eks.amazonaws.com/role_arn": arn("app")}, "keys", {}),
        ({}, "account", {"VALUE": arn("app")}),
        ({ROLE: "arn:nonsense"}, "value", {"KUBE_EDITOR": f"sed -i s,arn:nonsense,{arn('app')},"}),
        ({"podvisa.dev/gcp-config-map": "mine"}, "config-map", {"FILE": __file__}),
    ],
)
def test_a_fault_in_a_service_account_is_mended(scene, annotations, check, variables):
    scene.cluster.account(scene.namespace, annotations)
    mend(scene, check, "sa/app", **variables)
    assert not [
        each for each in scene.assert_healthy("sa/app")["findings"] if each["check"] == "keys" and "fix" in each
    ]


@pytest.mark.parametrize(
    ("annotations", "options", "change"),
    [
        (APP | {"podvisa.dev/containers": "typo"}, {}, "s,typo,app,"),
        ({EMAIL: REPORTER, "podvisa.dev/gcp-mode": "metadata"}, {"hostNetwork": True}, "/hostNetwork/d"),
    ],
    ids=["list", "refused"],
)
def test_a_fix_that_opens_an_editor_opens_the_object_at_fault(scene, annotations, options, change):
    scene.cluster.account(scene.namespace, annotations)
    scene.apply(workload("Deployment", template(**options)))
    mend(scene, "account", "deploy/app", KUBE_EDITOR=f"sed -i {change}")
    scene.assert_healthy("deploy/app")


def test_the_editor_opens_the_workload_that_has_a_misplaced_key(scene):
    scene.cluster.account(scene.namespace)
    scene.apply(workload("Deployment", template(), annotations={"podvisa.dev/skip-containers": "proxy"}))
    assert "edit deployment/app" in mend(scene, "keys", "deploy/app", KUBE_EDITOR="sed -i /skip-containers/d")


def test_the_editor_opens_the_object_that_writes_the_service_account(scene):
    written = {"spec": {"serviceAccountTemplate": {"metadata": {"annotations": {ROLE: "arn:nonsense"}}}}}
    owner = scene.apply(workload("Fleet", {}) | written)
    account = {"name": "app", "annotations": {ROLE: "arn:nonsense"}, **owned_by(owner)}
    scene.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})
    fix = scene.assert_first("value", "refused", "edit fleet.example.com/app", "sa/app")["fix"]
    scene.paste(fix, KUBE_EDITOR=f"sed -i s,arn:nonsense,{arn('app')},")
    # As the object's controller would.
    edited = json.loads(scene.kubectl("get", "fleet/app", "-o", "json"))
    scene.cluster.annotate(scene.namespace, edited["spec"]["serviceAccountTemplate"]["metadata"]["annotations"])
    scene.assert_healthy("sa/app")


def test_the_editor_opens_the_workload_whose_next_pod_would_be_refused(scene):
    scene.cluster.account(scene.namespace, {EMAIL: REPORTER})
    with Controllers(scene.cluster):
        scene.apply(workload("Deployment", template(hostNetwork=True)))
        until(lambda: scene.kubectl("get", "pods", "-o", "name"), 60)
        scene.cluster.annotate(scene.namespace, {"podvisa.dev/gcp-mode": "metadata"})
        fix = scene.assert_first("pod", "a new pod would be refused", "edit deployment/app", scene.namespace)["fix"]
        scene.paste(fix, KUBE_EDITOR="sed -i /hostNetwork/d")
        until(lambda: not scene.doctor(scene.namespace)["firstFault"], 60)


def test_the_editor_opens_the_workload_that_goes_past_gkes_metadata_server(scene, request):
    labels = {"cloud.google.com/gke-nodepool": "pool", "iam.gke.io/gke-metadata-server-enabled": "true"}
    scene.cluster.call("POST", "/api/v1/nodes", {"metadata": {"name": "gke", "labels": labels}}).must()
    request.addfinalizer(lambda: scene.cluster.kubectl("delete", "node", "gke"))
    scene.cluster.account(scene.namespace)
    with Controllers(scene.cluster):
        scene.apply(workload("Deployment", template(hostNetwork=True, nodeName="gke")))
        until(lambda: scene.kubectl("get", "pods", "-o", "name"), 60)
        fix = scene.assert_first("node", "", "edit deployment/app", "deploy/app")["fix"]
        scene.paste(fix, KUBE_EDITOR="sed -i /hostNetwork/d")
        until(lambda: statuses(scene.doctor("deploy/app"), "node") == ["passed"], 60)


def test_a_fix_with_a_blank_left_unfilled_changes_nothing(scene):
    scene.cluster.account(scene.namespace)
    assert scene.paste(scene.assert_first("account", "", target="sa/app")["fix"], check=False).returncode
    assert "annotations" not in scene.cluster.get(scene.namespace, "serviceaccounts/app").must()["metadata"]


def test_a_missing_service_account_and_a_key_on_the_pod_are_mended(scene):
    scene.apply(workload("Deployment", template()))
    mend(scene, "account", "deploy/app", VALUE=arn("app"))
    scene.cluster.account(scene.namespace, name="other")
    scene.cluster.create(scene.namespace, pod("other", "app", annotations=APP)).must()
    for check in ["keys", "pod"]:
        mend(scene, check, "pod/app")
    scene.assert_healthy("pod/app")


def test_a_service_account_that_was_deleted_is_made_again(scene):
    scene.app()
    scene.cluster.delete(scene.namespace, "serviceaccounts/app")
    mend(scene, "pod", scene.namespace)


def test_a_fix_goes_to_the_cluster_that_doctor_was_pointed_at(scene):
    scene.app(container=KEYS)
    context = scene.kubectl("config", "current-context").strip()
    scene.flags = [f"--kubeconfig={scene.cluster.kubeconfig}", f"--context={context}"]
    assert mend(scene, "static-key", "pod/app", KUBECONFIG="/dev/null").count(f"--context {context} ") == 3


def test_no_fix_edits_a_secret_that_others_may_read(scene):
    scene.secret("shared", AWS_ACCESS_KEY_ID="AKIA", AWS_SECRET_ACCESS_KEY="hunter2", AWS_PROFILE="hunter3")
    scene.cluster.account(scene.namespace, APP)
    scene.apply(workload("Deployment", template(container={"envFrom": [{"secretRef": {"name": "shared"}}]})))
    before = scene.kubectl("get", "secret/shared", "-o", "json")
    assert "hunter" not in scene.run("deploy/app").stdout
    mend(scene, "static-key", "deploy/app")
    assert "fix" not in scene.assert_first("profile", "comes from secret/shared", target="deploy/app")
    assert scene.kubectl("get", "secret/shared", "-o", "json") == before


@pytest.mark.parametrize("given", [True, False], ids=["rule", "exchange"])
@pytest.mark.parametrize("shape", ["one", "bare", "several"])
def test_an_aws_fix_still_admits_all_whom_the_old_policy_did(scene, shape, given):
    scene.app()
    clouds, others = scene.clouds, [subject("shop", name) for name in ["a", "b", "ci-1", "stranger"]]
    first = scene.statement(sub=others[0], aud="sts.amazonaws.com")
    ec2 = {"Sid": "Nodes", "Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"}
    patterns = scene.statement("StringLike", sub=[others[1], subject("shop", "ci-*")])
    old = {"one": [first], "bare": first, "several": [first, ec2, patterns]}[shape]
    clouds.roles[arn("app")] = {"Version": "2012-10-17", "Statement": old}
    admitted = [clouds.admits(arn("app"), who) for who in others]
    scene.flags = ["--exchange"]
    if given:
        scene.role_rule(arn("app"), clouds.roles[arn("app")])
    fix = scene.doctor("pod/app")["firstFault"]["fix"]
    scene.paste(fix)
    if shape == "one":
        scene.paste(fix)
    # The first statement differs only in its subject, and so gains the pod's.
    gained = scene.statement(sub=sorted([others[0], scene.me]), aud="sts.amazonaws.com")
    assert clouds.roles[arn("app")]["Statement"] == [gained, *(old[1:] if shape == "several" else [])]
    assert [clouds.admits(arn("app"), who) for who in others] == admitted and admitted[0] and not admitted[-1]
    scene.role_rule(arn("app"), clouds.roles[arn("app")])
    scene.assert_healthy("pod/app", "--exchange")


def test_nothing_is_written_when_the_policy_cannot_be_read(scene):
    scene.app()
    scene.paste(scene.doctor("pod/app", "--exchange")["firstFault"]["fix"], check=False)
    assert [call["form"]["Action"] for call in scene.clouds.calls][1:] == ["GetRole"]


@pytest.mark.parametrize("given", [True, False], ids=["rule", "exchange"])
def test_a_role_of_the_same_name_in_another_account_is_not_changed(scene, given):
    scene.app()
    namesake, policy = arn("app").replace("111122223333", "444455556666"), {"Statement": [scene.statement(sub="a")]}
    scene.clouds.roles[namesake], scene.clouds.account, scene.flags = policy, "444455556666", ["--exchange"]
    if given:
        scene.role_rule(arn("app"), policy)
    assert f"reach {namesake}, not" in scene.paste(scene.doctor("pod/app")["firstFault"]["fix"], check=False).stderr
    assert scene.clouds.roles == {namesake: policy}


def test_an_old_copy_of_a_policy_is_not_written_back(scene):
    scene.app()
    now = scene.clouds.roles[arn("app")] = {"Statement": [scene.statement(sub="a"), scene.statement(sub="b")]}
    scene.rule(json.dumps({"Statement": now["Statement"][:1]}))
    assert "another policy" in scene.paste(scene.doctor("pod/app")["firstFault"]["fix"], check=False).stderr
    assert scene.clouds.roles == {arn("app"): now}


def test_a_deny_and_another_roles_policy_get_no_fix(scene):
    scene.app()
    ours = scene.statement(sub=scene.me)
    scene.role_rule(arn("app"), {"Statement": [ours, scene.statement("StringNotEquals", "Deny", sub="someone")]})
    assert "fix" not in scene.assert_first("rule", "Deny")
    scene.role_rule(arn("other"), {"Statement": [ours]})
    assert "fix" not in scene.assert_first("rule", "the role differs")


def test_iams_provider_is_made_and_then_given_a_further_audience(scene):
    scene.app()
    scene.cluster.account(scene.namespace, APP | {"eks.amazonaws.com/audience": "other"}, "other")
    scene.clouds.roles[arn("app")] = {"Statement": [scene.statement("StringLike", sub=subject(scene.namespace, "*"))]}
    scene.clouds.client_ids, scene.flags = None, ["--exchange"]
    for target in ["sa/app", "sa/other"]:
        mend(scene, "exchange", target)
    for target in ["sa/app", "sa/other"]:
        scene.assert_healthy(target)


def test_trust_sets_up_pod_identity_in_the_order_that_eks_accepts(scene):
    scene.app({"podvisa.dev/aws-pod-identity": "true"})
    scene.clouds.trust_role(arn("app"), subject("shop", "a"))
    script = scene.cluster.podvisa("trust", f"{scene.namespace}/app").stdout
    for _ in range(2):
        scene.paste(script, ROLE_ARN=arn("app"), CLUSTER="edge")
    assert scene.clouds.associations == {scene.me: arn("app")} and scene.clouds.admits(arn("app"), subject("shop", "a"))
    scene.clouds.associations[scene.me] = arn("other")
    assert "with another role" in scene.paste(script, check=False, ROLE_ARN=arn("app"), CLUSTER="edge").stderr


@pytest.mark.parametrize("merged", [False, True])
def test_trust_is_run_once_in_each_account_and_changes_only_that_one(scene, merged):
    second = "arn:aws:iam::444455556666:role/second"
    scene.app(APP | {"podvisa.dev/aws-assume-role": second})
    clouds, account = scene.clouds, scene.kubectl("get", "sa/app", "-o", "json")
    clouds.roles, clouds.client_ids = {role: {"Statement": []} for role in [arn("app"), second]}, None
    words = ["-f", "-", "--issuer", clouds.issuer] if merged else [f"{scene.namespace}/app"]
    script = scene.cluster.podvisa("trust", *words, stdin=account).stdout
    clouds.account = "999999999999"
    done = scene.paste(script, check=False)
    assert done.returncode and "none of its roles" in done.stderr
    clouds.account = "444455556666"
    assert "skipped" in scene.paste(script).stderr
    assert clouds.roles[second]["Statement"][0]["Principal"] == {"AWS": arn("app")}
    assert clouds.client_ids is None and not clouds.admits(arn("app"), scene.me)
    clouds.account = "111122223333"
    scene.paste(script)
    assert clouds.client_ids == ["sts.amazonaws.com"] and clouds.admits(arn("app"), scene.me)
    assert clouds.policies[arn("app")]["Statement"][0]["Resource"] == second


def test_trust_registers_nothing_in_the_wrong_account(scene):
    scene.app()
    scene.clouds.account, scene.clouds.client_ids = "444455556666", None
    done = scene.paste(scene.cluster.podvisa("trust", f"{scene.namespace}/app").stdout, check=False)
    assert done.returncode and "is not in account 444455556666" in done.stderr and scene.clouds.client_ids is None


def test_trust_grants_nothing_through_another_clusters_google_provider(scene):
    scene.app({"cloud.google.com/workload-identity-provider": PROVIDER, EMAIL: REPORTER})
    scene.clouds.trust_google(*PLAIN, scene.me)
    scene.clouds.provider_issuer = "https://another.example.com"
    done = scene.paste(scene.cluster.podvisa("trust", f"{scene.namespace}/app").stdout, check=False)
    assert done.returncode and "a provider of its own" in done.stderr and not scene.clouds.policies


@pytest.mark.parametrize("allowed", [None, "earlier"])
def test_googles_provider_gains_the_audience_and_loses_none(scene, allowed):
    scene.app({"cloud.google.com/workload-identity-provider": PROVIDER})
    scene.clouds.trust_google(PLAIN[0], allowed, scene.me)
    scene.flags = ["--exchange"]
    assert "update-oidc" in mend(scene, "exchange", "pod/app")
    kept = {allowed} if allowed else {PLAIN[0], f"https:{PLAIN[0]}"}
    assert set(scene.clouds.providers[PLAIN[0]][0]) == kept | {"sts.googleapis.com"}


def test_the_quota_project_is_sent_and_granted(scene):
    scene.app({EMAIL: REPORTER, "podvisa.dev/gcp-mode": "metadata", "iam.gke.io/credential-quota-project": "billing"})
    scene.clouds.trust_google(*fleet(), scene.me, REPORTER)
    scene.clouds.consumers["billing"], scene.flags = set(), ["--exchange"]
    scene.paste(scene.assert_first("exchange", "on the quota project")["fix"])
    grant = {"role": "roles/serviceusage.serviceUsageConsumer", "members": [scene.trust()["gcp"]["principal"]]}
    assert scene.clouds.policies["/v1/projects/billing"]["bindings"] == [grant]


def test_each_gcloud_command_gets_past_the_real_parser(scene):
    scene.app({"cloud.google.com/workload-identity-provider": PROVIDER, EMAIL: REPORTER})
    scene.clouds.trust_google(*PLAIN, scene.me, REPORTER)
    commands = scene.trust()["gcp"]["commands"]

    (scene.folder / "config").write_text("gcp: {pool: host.svc.id.goog, identityProvider: i}")
    scene.cluster.account(scene.namespace, {"podvisa.dev/gcp": "true"}, "direct")
    words = ["trust", f"{scene.namespace}/direct", "-o", "json", f"--config={scene.folder}/config"]
    commands += json.loads(scene.cluster.podvisa(*words).stdout)["gcp"]["commands"]

    commands.append(findings(scene.doctor("pod/app", "--exchange"), "permission")[0]["message"].splitlines()[-1])
    scene.clouds.refuse_google_iam("The API has not been used in project 42 before or it is disabled.")
    commands.append(scene.doctor("pod/app", "--exchange")["firstFault"]["fix"])

    node = {"metadata": {"name": "gke", "labels": {"cloud.google.com/gke-nodepool": "old"}}}
    scene.cluster.call("POST", "/api/v1/nodes", node).must()
    scene.cluster.create(scene.namespace, pod("default", "on-gke", nodeName="gke")).must()
    commands.append(scene.assert_first("node", "", target="pod/on-gke")["fix"])
    scene.cluster.kubectl("delete", "node", "gke")

    assert len(commands) == 8
    for command in commands:
        scene.clouds.calls.clear()
        unknown = dict.fromkeys(["PROJECT_ID", "CLUSTER", "LOCATION"], "filled-in")
        done = scene.paste(command, check=False, ROLE="roles/viewer", **unknown)
        called = any(call["host"].endswith(".googleapis.com") for call in scene.clouds.calls)
        assert done.returncode != 2 and called, f"{command}\n{done.stderr}"


def test_a_name_that_nothing_has_checked_does_not_become_a_flag(scene):
    scene.apply(workload("Fleet", template("-sevil.example.com")))
    assert "-sevil" not in scene.assert_first("account", "does not exist", target="fleet/app")["fix"]

    sources = [
        {"serviceAccountToken": {"audience": "a", "path": "token"}},
        {"configMap": {"name": "-sevil.example.com"}},
    ]
    record = {"podvisa.dev/identity": json.dumps({"v": 1, "volumes": {"gcp": "forged"}})}
    volumes, mounts = [{"name": "forged", "projected": {"sources": sources}}], [{"name": "forged", "mountPath": "/a"}]
    scene.app(volumes=volumes, container={"volumeMounts": mounts})
    scene.cluster.patch(scene.namespace, "pods/app", {"metadata": {"annotations": record}})
    assert "-sevil" not in scene.run("pod/app").stdout
