"""What `trust` prints, given to Terraform's real providers and the real CLIs. `scripts/test terraform` runs it.

AWS is moto, and Vault is real. Google's and Azure's resources are only validated.
"""

import json
import os
import re
import subprocess

import boto3
import pytest
import requests
from rig import CACHE, ROLE, arn, isolation, run, until
from rig.clouds import metadata_at, subject
from rig.cluster import Cluster
from rig.terraform import ISSUER, TOFU, account, trust

isolation.enter()

TARGETS = CACHE / "terraform-targets/bin"
PLUGINS = CACHE / "terraform-providers/plugins"
MOTO, VAULT = "http://127.0.0.1:5000", "http://127.0.0.1:8200"
AWS = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "us-east-1"}


@pytest.fixture
def env(tmp_path):
    return {
        "PATH": f"{TARGETS}:{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "AWS_ENDPOINT_URL": MOTO,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "MOTO_ACCOUNT_ID": "111122223333",
        "VAULT_ADDR": VAULT,
        "VAULT_TOKEN": "root",
        "NO_GCE_CHECK": "true",
        "METADATA_SERVER_DETECTION": "none",
        **metadata_at(MOTO.removeprefix("http://")),
    }


@pytest.fixture
def serve(env):
    started = []

    def start(url, *words, **more):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        started.append(subprocess.Popen(words, env=env | more, **quiet))
        until(lambda: requests.get(url).ok, 60)

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def iam(serve):
    serve(f"{MOTO}/moto-api/", TARGETS / "moto_server", "-H", "127.0.0.1", "-p", "5000")
    return boto3.client("iam", endpoint_url=MOTO, **AWS)


@pytest.fixture
def init(tmp_path, env):
    def module(text):
        # OpenTofu finds the plugins only under the host that their folder is named after.
        [host] = PLUGINS.iterdir()
        used = set(re.findall(r'^(?:resource|data) "([a-z]+)_', text, re.M))
        sources = {name: {"source": f"{host.name}/hashicorp/{name}"} for name in used}
        (tmp_path / "versions.tf.json").write_text(json.dumps({"terraform": {"required_providers": sources}}))
        (tmp_path / "podvisa.tf").write_text(text)

        def tofu(*words, **options):
            return run(TOFU, f"-chdir={tmp_path}", *words, "-no-color", env=env, **options)

        tofu("init", f"-plugin-dir={PLUGINS}")
        return tofu

    return module


def only(provider, text):
    return "\n\n".join(re.findall(rf'^(?:resource|data) "{provider}_.*?^}}$', text, re.M | re.S)) + "\n"


def meaning(policy):
    """The statements, whatever their order and however they write a list of one."""

    def plain(value):
        if isinstance(value, dict):
            return {key: plain(inner) for key, inner in value.items()}
        return sorted(value) if isinstance(value, list) else [value]

    return sorted(json.dumps(plain(each), sort_keys=True) for each in policy["Statement"])


def policies():
    rules = json.loads(trust("json"))["rules"]
    return {rule["target"]: rule["trustPolicy"] for rule in rules if "trustPolicy" in rule}


def policy_of(iam, role):
    return iam.get_role(RoleName=role.split("/")[-1])["Role"]["AssumeRolePolicyDocument"]


def test_every_provider_takes_it_without_a_warning(init):
    text = trust("terraform", account("far", {ROLE: "arn:aws:iam::444455556666:role/far"}))
    assert all(only(provider, text).strip() for provider in ["aws", "google", "azurerm", "vault"])
    aliases = re.findall(r'Declare a provider "aws" with (alias = "\w+")', text)
    assert len(aliases) == 2
    tofu = init(text + "".join(f'provider "aws" {{\n{alias}\n}}\n' for alias in aliases))
    assert json.loads(tofu("validate", "-json", check=False).stdout)["diagnostics"] == []


def test_it_applies_to_moto_and_leaves_an_empty_plan(init, iam):
    text = trust("terraform")
    documents = re.findall(r'# The trust policy of (\S+)\.\n#.*\ndata "(\w+)" "(\w+)"', text)
    roles = [
        f'resource "aws_iam_role" "{name}" {{\nname = "{role.split("/")[-1]}"\n'
        f"assume_role_policy = data.{kind}.{name}.json\n}}\n"
        for role, kind, name in documents
    ]
    tofu = init(only("aws", text) + "".join(roles))
    tofu("apply", "-auto-approve")
    tofu("plan", "-detailed-exitcode")

    assert {role: meaning(policy_of(iam, role)) for role, _, _ in documents} == {
        role: meaning(policy) for role, policy in policies().items()
    }
    [provider] = iam.list_open_id_connect_providers()["OpenIDConnectProviderList"]
    assert provider["Arn"] == policy_of(iam, arn("uploader"))["Statement"][0]["Principal"]["Federated"]


def test_the_commands_add_to_roles_and_take_nothing_away(iam, env):
    host = ISSUER.removeprefix("https://")

    def statement(**pins):
        return {
            "Effect": "Allow",
            "Principal": {"Federated": f"arn:aws:iam::111122223333:oidc-provider/{host}"},
            "Action": "sts:AssumeRoleWithWebIdentity",
            "Condition": {"StringEquals": {f"{host}:{claim}": value for claim, value in pins.items()}},
        }

    service = {"Effect": "Allow", "Principal": {"Service": "lambda.amazonaws.com"}, "Action": "sts:AssumeRole"}
    kept = [service, statement(aud="other")]
    for role in policies():
        earlier = (
            [*kept, statement(sub=subject("old", "app"), aud="sts.amazonaws.com")]
            if role == arn("uploader")
            else service
        )
        *path, name = role.split("/")[1:]
        document = json.dumps({"Version": "2012-10-17", "Statement": earlier})
        iam.create_role(RoleName=name, Path="/".join(["", *path, ""]), AssumeRolePolicyDocument=document)

    def apply(more=""):
        rules = json.loads(trust("json", more))["rules"]
        ours = [rule for rule in rules if rule["target"].startswith("arn:aws:iam::")]
        script = "\n".join(command for rule in ours for command in rule["commands"])
        return run("bash", "-c", script, env=env, check=False).stderr

    assert apply() == ""
    after = {role: policy_of(iam, role) for role in policies()}
    names = [subject("old", "app"), *(subject("shop", name) for name in ["bound", "resizer", "uploader"])]
    added = [
        statement(sub=names, aud="sts.amazonaws.com"),
        statement(sub=subject("shop", "other-audience"), aud="other"),
    ]
    assert meaning(after[arn("uploader")]) == meaning({"Statement": kept + added})
    assert after[arn("ledger")]["Statement"] == [service, *policies()[arn("ledger")]["Statement"]]
    assert len(iam.list_role_policies(RoleName="uploader.v2")["PolicyNames"]) == 2

    # A second run changes nothing, and neither does a rule for a role of the same name in another account.
    errors = apply(account("far", {ROLE: "arn:aws:iam::444455556666:role/uploader"}))
    assert "skipped: arn:aws:iam::444455556666:role/uploader is not in account 111122223333" in errors
    assert after == {role: policy_of(iam, role) for role in policies()}
    [provider] = iam.list_open_id_connect_providers()["OpenIDConnectProviderList"]
    audiences = iam.get_open_id_connect_provider(OpenIDConnectProviderArn=provider["Arn"])["ClientIDList"]
    assert set(audiences) == {"other", "sts.amazonaws.com"}


def test_vault_admits_exactly_those_who_ask(init, serve, tmp_path):
    cluster = Cluster(tmp_path / "cluster").control("up")
    try:
        serve(
            f"{VAULT}/v1/sys/health",
            TARGETS / "vault",
            "server",
            "-dev",
            "-dev-root-token-id=root",
            SSL_CERT_FILE=str(cluster.ca),
        )
        tofu = init(only("vault", trust("terraform", issuer=cluster.url)))
        tofu("apply", "-auto-approve")
        tofu("plan", "-detailed-exitcode")

        def logs_in(name):
            cluster.account("shop", name=name)
            login = {"role": "uploader", "jwt": cluster.token("shop", name, "vault")}
            return requests.post(f"{VAULT}/v1/auth/jwt/login", json=login).ok

        cluster.kubectl("create", "namespace", "shop")
        assert [logs_in(name) for name in ["uploader", "resizer", "plain"]] == [True, True, False]
    finally:
        cluster.control("down")
