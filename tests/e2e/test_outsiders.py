"""Real MinIO, SeaweedFS and Vault, set up by the scripts of `podvisa trust` from two clusters, against each outsider."""

import json
import re
import time
from contextlib import contextmanager

import boto3
import jwt
import pytest
import requests
from botocore.config import Config
from botocore.exceptions import ClientError
from rig import ROLE, ROOT, pki, services, until
from rig.clouds import subject
from rig.services import BUCKET, Minio, Seaweed, Vault, minio_role

pytestmark = pytest.mark.filterwarnings("ignore:The HMAC key")


class Denied(Exception):
    """The server said no. Any other failure is a fault of the test."""


@contextmanager
def s3_refusals():
    try:
        yield
    except ClientError as error:
        if error.response["Error"]["Code"] not in ("AccessDenied", "InvalidParameterValue", "403"):
            raise
        raise Denied(error) from error


class Scene:
    """In the first cluster `app` has a grant. So has its namesake in the second, to other data and by another audience."""

    def __init__(self, server, clusters):
        self.server, (self.first, self.second) = server, clusters
        self.namespace = f"shop-{type(server).__name__.lower()}"
        for cluster in clusters:
            cluster.kubectl("create", "namespace", self.namespace)
        self.first.account(self.namespace, name="neighbour")

    def trust(self, cluster, name, annotations, config, *flags):
        """The script for a ServiceAccount, which is made if need be."""
        cluster.create(self.namespace, {"kind": "ServiceAccount", "metadata": {"name": name}})
        cluster.annotate(self.namespace, annotations, name)
        (file := self.server.folder / "podvisa.conf").write_text(json.dumps(config))
        return cluster.podvisa("trust", f"{self.namespace}/{name}", "--config", file, *flags).stdout

    def token(self, cluster, name, audience=None):
        return cluster.token(self.namespace, name, audience or self.audience)

    def forged(self, key, key_id):
        claims = {"iss": self.first.issuer, "sub": subject(self.namespace, "app"), "aud": [self.audience]}
        return jwt.encode(claims | {"exp": int(time.time()) + 600}, key, headers={"kid": key_id})


class StoreScene(Scene):
    audience, other_audience = "edge-1", "edge-2"

    def set_up(self):
        for bucket in ["theirs", "private"]:
            self.server.make_bucket(bucket)
        self.script = self.script_for(self.first, "app")
        self.server.paste(self.script)
        self.server.shell(self.script_for(self.first, "reader"), ACCESS="read")
        self.server.shell(self.script_for(self.first, "scoped"), PREFIX="/reports/")
        self.server.paste(self.script_for(self.second, "app", self.other_audience, "theirs"), BUCKET="theirs")
        for key in ["file", "reports/file", "reports-secret"]:
            self.s3("app").put_object(Bucket=BUCKET, Key=key, Body=b"text")

    def role(self, name, audience):
        return minio_role(audience) if isinstance(self.server, Minio) else f"arn:aws:iam::role/{name}"

    def script_for(self, cluster, name, audience=audience, role=None, *flags):
        config = {"aws": {"endpoints": [self.server.endpoint() | {"audience": audience}]}}
        return self.trust(cluster, name, {ROLE: self.role(role or name, audience)}, config, *flags)

    def client(self, service, **keys):
        options = {"endpoint_url": self.server.url, "verify": str(self.server.ca), "region_name": "us-east-1"}
        return boto3.client(service, config=Config(retries={"total_max_attempts": 1}), **options, **keys)

    def session(self, token, role):
        if not hasattr(self, "sts"):
            self.sts = self.client("sts", aws_access_key_id="", aws_secret_access_key="")
        with s3_refusals():
            reply = self.sts.assume_role_with_web_identity(RoleArn=role, RoleSessionName="test", WebIdentityToken=token)
        return [reply["Credentials"][field] for field in ["AccessKeyId", "SecretAccessKey", "SessionToken"]]

    def s3_with(self, session):
        names = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"]
        return self.client("s3", **dict(zip(names, session, strict=True)))

    def s3(self, name):
        return self.s3_with(self.session(self.token(self.first, name), self.role(name, self.audience)))

    def mc(self, name, words):
        """Runs mc with the ServiceAccount's session under the alias `pod`."""
        session = self.session(self.token(self.first, name), self.role(name, self.audience))
        host = self.server.url.replace("//", f"//{':'.join(session)}@")
        return self.server.shell(f"mc {words}", check=False, MC_HOST_pod=host)

    def read(self, token, by_second_clusters_role=False):
        role = self.role("theirs", self.other_audience) if by_second_clusters_role else self.role("app", self.audience)
        with s3_refusals():
            assert self.s3_with(self.session(token, role)).get_object(Bucket=BUCKET, Key="file")["Body"].read()

    def take_first_clusters_audience(self):
        return self.server.paste(self.script_for(self.second, "app"), check=False)


class VaultScene(Scene):
    audience, other_audience = "vault", "vault-2"

    def set_up(self):
        self.script = self.script_for(self.first, "uploader")
        self.server.paste(self.script)
        self.server.paste(self.script_for(self.second, "theirs", authPath="edge-2", audience=self.other_audience))
        self.server.shell(f"vault kv put -address={self.server.url} secret/other value=text")

    def script_for(self, cluster, role, **declared):
        config = {"providers": {"vault": self.server.declaration() | declared}}
        return self.trust(cluster, "app", {"providers.podvisa.dev/vault": role}, config)

    def call(self, method, path, token=None, **body):
        url, headers = f"{self.server.url}/v1/{path}", {"X-Vault-Token": token}
        reply = requests.request(method, url, json=body, headers=headers, verify=self.server.ca, timeout=20)
        if reply.status_code in (400, 403):
            raise Denied(reply.text)
        reply.raise_for_status()
        return reply.json()

    def log_in(self, token, method="jwt", role="uploader"):
        return self.call("POST", f"auth/{method}/login", role=role, jwt=token)["auth"]

    def own_token(self):
        return self.log_in(self.token(self.first, "app"))["client_token"]

    def read(self, token, by_second_clusters_role=False):
        auth = self.log_in(token, "edge-2", "theirs") if by_second_clusters_role else self.log_in(token)
        assert self.call("GET", "secret/data/app", auth["client_token"])["data"]

    def take_first_clusters_audience(self):
        return self.server.paste(self.script_for(self.second, "uploader"), check=False)


@pytest.fixture(scope="module")
def scenes(new_cluster, tmp_path_factory):
    folder, clusters = tmp_path_factory.mktemp("outsiders"), [new_cluster(), new_cluster()]
    ca = pki.authority(folder / "ca")
    with (
        services.issuers(dict(zip(["edge-1", "edge-2"], clusters, strict=True)), folder, ca),
        Minio(clusters[0], folder, ca) as minio,
        Seaweed(clusters[0], folder, ca) as weed,
        Vault(clusters[0], folder, ca) as vault,
    ):
        scenes = {"minio": StoreScene(minio, clusters), "seaweed": StoreScene(weed, clusters)}
        scenes["vault"] = VaultScene(vault, clusters)
        for scene in scenes.values():
            scene.set_up()
        yield scenes


def a_neighbour(scene):
    scene.read(scene.token(scene.first, "neighbour"))


def the_same_name_in_a_second_cluster(scene):
    scene.read(scene.token(scene.second, "app", scene.other_audience), by_second_clusters_role=True)


def that_cluster_with_the_first_ones_audience(scene):
    scene.read(scene.token(scene.second, "app"))


def that_cluster_after_its_own_script_for_the_first_ones_audience(scene):
    done = scene.take_first_clusters_audience()
    assert done.returncode and re.search("another (audience|authPath|role)", done.stderr), done.stderr
    scene.read(scene.token(scene.second, "app"))


def a_token_signed_with_each_literal_in_the_script(scene):
    literals = {"", *re.findall(r"[-\w]+", scene.script), *re.findall(r"[^\s'\"=]+", scene.script)}
    assert len(literals) > 50
    key_ids = [scene.audience, jwt.get_unverified_header(scene.token(scene.first, "app"))["kid"]]
    for literal, key_id in [(literal, key_id) for literal in literals for key_id in key_ids]:
        try:
            # HMAC pads its key with zeros, so this is the empty key, which PyJWT does not take.
            return scene.read(scene.forged(literal or "\0", key_id))
        except Denied:
            continue
    raise Denied


def in_the_store(account, operation, **arguments):
    def attempt(scene):
        with s3_refusals():
            getattr(scene.s3(account), operation)(**{"Bucket": BUCKET} | arguments)

    attempt.__name__ = "_".join([account, operation, *(key for key in ["Bucket", "Key", "Prefix"] if key in arguments)])
    return attempt


def the_pod_deletes_several(account, **target):
    def attempt(scene):
        with s3_refusals():
            reply = scene.s3(account).delete_objects(Bucket=BUCKET, Delete={"Objects": [target]})
        if [error["Code"] for error in reply.get("Errors", [])] == ["AccessDenied"]:
            raise Denied

    attempt.__name__ = "_".join([account, "delete_objects", *target])
    return attempt


def the_pod_sets_a_bucket_policy_with_a_prefix_in_the_query(scene):
    def add_prefix(request, **_):
        request.url += "&prefix=file"

    s3 = scene.s3("app")
    s3.meta.events.register("before-sign.s3.PutBucketPolicy", add_prefix)
    with s3_refusals():
        s3.put_bucket_policy(Bucket=BUCKET, Policy=json.dumps({"Version": "2012-10-17", "Statement": [PUBLIC]}))


def the_pod_makes_a_key_that_never_expires(scene):
    done = scene.mc("app", "admin accesskey create pod")
    if "Access Denied" in done.stderr:
        raise Denied
    assert done.returncode == 0, done.stderr


def the_pod_reads_another_secret(scene):
    scene.call("GET", "secret/data/other", scene.own_token())


def the_pod_keeps_its_token_for_over_an_hour(scene):
    token = scene.own_token()
    first = scene.call("GET", "auth/token/lookup-self", token)["data"]["ttl"]
    renewed = scene.call("POST", "auth/token/renew-self", token, increment="24h")["auth"]["lease_duration"]
    if max(first, renewed) <= 3600:
        raise Denied


PUBLIC = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject"], "Resource": [f"arn:aws:s3:::{BUCKET}/*"]}
EXPIRY = {"Rules": [{"ID": "all", "Status": "Enabled", "Filter": {"Prefix": ""}, "Expiration": {"Days": 1}}]}
STORES = ["minio", "seaweed"]
OUTSIDERS = [
    (
        [*STORES, "vault"],
        [
            a_neighbour,
            the_same_name_in_a_second_cluster,
            that_cluster_with_the_first_ones_audience,
            a_token_signed_with_each_literal_in_the_script,
            that_cluster_after_its_own_script_for_the_first_ones_audience,
        ],
    ),
    (
        STORES,
        [
            in_the_store("app", "put_object", Bucket="private", Key="file", Body=b"text"),
            in_the_store("app", "put_bucket_lifecycle_configuration", LifecycleConfiguration=EXPIRY),
            in_the_store("app", "put_bucket_versioning", VersioningConfiguration={"Status": "Suspended"}),
            in_the_store("app", "delete_object", Key="reports/file", VersionId="null"),
            in_the_store("reader", "put_object", Key="new", Body=b"text"),
            in_the_store("reader", "delete_object", Key="new"),
            in_the_store("reader", "create_multipart_upload", Key="new"),
            in_the_store("scoped", "get_object", Key="reports-secret"),
            in_the_store("scoped", "put_object", Key="reports-new", Body=b"text"),
            in_the_store("scoped", "list_objects_v2"),
            in_the_store("scoped", "list_objects_v2", Prefix="reports"),
            in_the_store("scoped", "list_multipart_uploads"),
            the_pod_deletes_several(account="scoped", Key="reports-secret"),
            in_the_store(
                "app", "put_bucket_policy", Policy=json.dumps({"Version": "2012-10-17", "Statement": [PUBLIC]})
            ),
            in_the_store("app", "delete_bucket"),
        ],
    ),
    (["minio"], [the_pod_makes_a_key_that_never_expires]),
    # SeaweedFS 4.18 lets these three pass, which docs/tasks/stores.md tells of.
    (["minio"], [the_pod_deletes_several(account="app", Key="reports-secret", VersionId="null")]),
    (["minio"], [in_the_store("scoped", "copy_object", Key="reports/copy", CopySource=f"{BUCKET}/reports-secret")]),
    (["minio"], [the_pod_sets_a_bucket_policy_with_a_prefix_in_the_query]),
    (["vault"], [the_pod_reads_another_secret, the_pod_keeps_its_token_for_over_an_hour]),
]


@pytest.mark.parametrize(
    ("server", "attempt"),
    [(server, attempt) for servers, attempts in OUTSIDERS for attempt in attempts for server in servers],
)
def test_the_pod_gets_in_and_the_outsider_does_not(scenes, server, attempt):
    scene = scenes[server]
    scene.read(scene.token(scene.first, "app"))
    with pytest.raises(Denied):
        attempt(scene)


@pytest.mark.parametrize("server", STORES)
@pytest.mark.parametrize(("account", "folder"), [("app", ""), ("scoped", "reports/")])
def test_a_writer_does_all_its_work_and_a_reader_sees_it(scenes, server, account, folder):
    s3, reader = scenes[server].s3(account), scenes[server].s3("reader")
    at = {"Bucket": BUCKET, "Key": f"{folder}work/large"}
    s3.abort_multipart_upload(**at, UploadId=s3.create_multipart_upload(**at)["UploadId"])
    upload = at | {"UploadId": s3.create_multipart_upload(**at)["UploadId"]}
    part = s3.upload_part(**upload, PartNumber=1, Body=b"text")
    assert len(s3.list_parts(**upload)["Parts"]) == 1
    s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": [{"PartNumber": 1, "ETag": part["ETag"]}]})
    for client in [s3, reader]:
        assert at["Key"] in [each["Key"] for each in client.list_objects_v2(Bucket=BUCKET, Prefix=folder)["Contents"]]
        assert client.get_object(**at)["Body"].read() == b"text"
    s3.delete_object(**at)
    assert not s3.list_objects_v2(Bucket=BUCKET, Prefix=f"{folder}work/large").get("Contents")


@pytest.mark.parametrize("server", STORES)
def test_the_second_cluster_has_its_own_bucket(scenes, server):
    scene = scenes[server]
    token, role = scene.token(scene.second, "app", scene.other_audience), scene.role("theirs", scene.other_audience)
    s3 = scene.s3_with(scene.session(token, role))
    s3.put_object(Bucket="theirs", Key="file", Body=b"text")
    assert s3.get_object(Bucket="theirs", Key="file")["Body"].read() == b"text"


def policy_name(scene, audience=StoreScene.audience):
    return re.search(r"podvisa-[0-9a-f]{8}", scene.script_for(scene.first, "named", audience))[0]


def state(scene):
    if isinstance(scene.server, Seaweed):
        return (scene.server.folder / "iam.json").read_text()
    info = json.loads(scene.server.shell(f"mc admin policy info store {policy_name(scene)} --json").stdout)
    return info["policyInfo"]["UpdateDate"]


@pytest.mark.parametrize("server", STORES)
@pytest.mark.parametrize("wrong", [{"BUCKET": ""}, {"BUCKET": "*"}, {"ACCESS": "readonly"}, {"PREFIX": "${jwt:sub}"}])
def test_a_wrong_variable_is_named_and_changes_nothing(scenes, server, wrong):
    scene = scenes[server]
    before, done = state(scene), scene.server.shell(scene.script_for(scene.first, "new"), check=False, **wrong)
    assert done.returncode and f"{next(iter(wrong))}" in done.stderr and state(scene) == before


@pytest.mark.parametrize("server", STORES)
@pytest.mark.parametrize("narrower", [{"ACCESS": "read"}, {"PREFIX": "reports"}])
def test_a_narrower_grant_does_not_pass_while_the_wider_one_stays(scenes, server, narrower):
    scene = scenes[server]
    before, done = state(scene), scene.server.shell(scene.script, check=False, **narrower)
    assert done.returncode and "first" in done.stderr and state(scene) == before


def test_a_reader_of_a_bucket_can_get_a_folder_to_write_in(scenes):
    scene = scenes["minio"]
    for variables in [{"ACCESS": "read"}, {"PREFIX": "out"}] * 2:
        scene.server.shell(scene.script_for(scene.first, "both"), **variables)
    scene.s3("both").put_object(Bucket=BUCKET, Key="out/file", Body=b"text")


def test_a_mistyped_file_of_seaweedfs_is_not_made(scenes):
    scene = scenes["seaweed"]
    done = scene.server.shell(scene.script, check=False, IAM_CONFIG="iam.jsno")
    assert done.returncode and "iam.jsno" in done.stderr and not (scene.server.folder / "iam.jsno").exists()


def test_a_reader_is_not_added_to_a_role_of_seaweedfs_that_can_write(scenes):
    scene = scenes["seaweed"]
    script, before = scene.script_for(scene.first, "new", role="app"), state(scene)
    done = scene.server.shell(script, check=False, ACCESS="read")
    assert done.returncode and "another role" in done.stderr and state(scene) == before


def test_a_script_that_fails_halfway_leaves_the_annotation_and_shows_no_secret(scenes):
    scene = scenes["minio"]
    config = {"aws": {"endpoints": [scene.server.endpoint() | {"audience": "halfway"}]}}
    unknown = {ROLE: "arn:minio:iam:::role/unknown"}
    script = scene.trust(scene.first, "halfway", unknown, config)
    refusing = 'mc() { if [ "$3" = add ]; then printf "%s\\n" "$@" >words; return 1; fi; command mc "$@"; }'
    # A shell ignores -e to the left of ||, so the script must not rest on it.
    done = scene.server.shell(f"{refusing}\nset -x\n{{\n{script}\n}} || exit 7", check=False)
    assert done.returncode == 7
    assert scene.first.get(scene.namespace, "serviceaccounts/halfway").must()["metadata"]["annotations"] == unknown
    [secret] = re.findall("client_secret=(.*)", (scene.server.folder / "words").read_text())
    assert len(secret) == 64 and secret not in done.stdout + done.stderr


def test_minios_policy_merges_equal_grants_and_warns_before_it_is_full(scenes):
    scene = scenes["minio"]
    config = {"aws": {"endpoints": [scene.server.endpoint() | {"audience": "many"}]}}
    asks = scene.first, "app-xx", {ROLE: minio_role("many")}, config
    scene.server.paste(scene.trust(*asks))
    # Only this step changes anything for a further ServiceAccount.
    script = json.loads(scene.trust(*asks, "-o", "json"))["aws"]["commands"][1]
    policy = f"mc admin policy info store {policy_name(scene, 'many')} --json"

    def add(n, bucket):
        return scene.server.shell(script.replace("app-xx", f"app-{n}"), check=False, BUCKET=bucket)

    assert not any(add(n, BUCKET).stderr for n in range(3))
    statements = json.loads(scene.server.shell(policy).stdout)["policyInfo"]["Policy"]["Statement"]
    [allow] = [each for each in statements if each["Effect"] == "Allow"]
    assert len(allow["Condition"]["StringEquals"]["jwt:sub"]) == 4

    # Each with a bucket of its own, which merges nothing.
    results = []
    while not results or not results[-1].returncode:
        results.append(add(len(results), f"bucket-{len(results)}"))
    assert len(results) > 58 and "another audience" in results[-1].stderr
    assert not results[0].stderr and all("close to" in done.stderr for done in results[-10:-1])
    assert f"bucket-{len(results) - 2}" in scene.server.shell(policy).stdout


def upload_policy(scene, name, condition):
    statement = {"Effect": "Allow", "Action": ["s3:GetObject"], "Resource": ["arn:aws:s3:::*"]}
    statement |= {"Condition": condition} if condition else {}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    scene.server.shell(f"echo '{policy}' | mc admin policy create store {name} /dev/stdin")


def has_role(scene, audience):
    return minio_role(audience) in scene.server.shell("mc idp openid list store --json", check=False).stdout


def wait_for_restart(scene, audience):
    time.sleep(1)
    until(lambda: has_role(scene, audience), 60)


def restart_minio(scene, command, audience):
    """Runs the command, and waits until MinIO is back with the audience's role."""
    scene.server.paste(f"{command} && mc admin service restart store --json")
    wait_for_restart(scene, audience)


ISSUER = {"jwt:iss": "https://oidc.example.com"}


@pytest.mark.parametrize(
    ("condition", "claim"),
    [
        ({}, "jwt:iss"),
        ({"StringLike": {"jwt:sub": subject("shop", "*")}}, "jwt:iss"),
        ({"StringEquals": ISSUER}, "jwt:sub"),
        ({"StringEquals": ISSUER, "StringLike": {"jwt:sub": "system:serviceaccount:*"}}, "jwt:sub"),
        ({"StringEquals": ISSUER, "StringNotEquals": {"jwt:sub": subject("shop", "app")}}, "jwt:sub"),
    ],
)
def test_minios_role_does_not_get_a_policy_that_others_could_use(scenes, condition, claim):
    scene = scenes["minio"]
    upload_policy(scene, "team", condition)
    done = scene.server.paste(scene.script_for(scene.first, "team", "team"), check=False, POLICY="team")
    assert done.returncode and f"does not pin {claim}" in done.stderr and not has_role(scene, "team")


def test_a_cluster_is_not_registered_in_minio_while_its_pods_could_take_another_providers_role(scenes):
    scene = scenes["minio"]
    upload_policy(scene, "staff", {})
    settings = f"config_url={scene.second.issuer}/.well-known/openid-configuration client_secret={'x' * 32}"
    add = f"mc idp openid add store people {settings} client_id=people role_policy=staff"
    restart_minio(scene, add, "people")

    def a_stranger_reads():
        session = scene.session(scene.token(scene.first, "neighbour", "people"), minio_role("people"))
        with s3_refusals():
            scene.s3_with(session).get_object(Bucket=BUCKET, Key="file")

    try:
        # MinIO takes the keys of any cluster that it trusts for that role too.
        a_stranger_reads()
        script = scene.script_for(scene.first, "joining", "joining")
        done = scene.server.paste(script, check=False)
        assert done.returncode and "policy staff" in done.stderr and not has_role(scene, "joining")
        upload_policy(scene, "staff", {"StringEquals": {"jwt:iss": scene.second.issuer}})
        scene.server.paste(script)
        with pytest.raises(Denied):
            a_stranger_reads()
    finally:
        restart_minio(scene, "mc idp openid remove store people", scene.audience)


@pytest.mark.parametrize(("flag", "is_kept"), [("--with-versioning", False), ("--with-lock", True)])
def test_only_object_locking_keeps_a_writer_from_purging_versions_in_minio(scenes, flag, is_kept):
    scene, name = scenes["minio"], flag.removeprefix("--")
    scene.server.shell(f"mc mb {flag} store/{name} && echo text | mc pipe store/{name}/file")
    scene.server.shell(scene.script_for(scene.first, name), BUCKET=name)
    scene.mc(name, f"rm --force --purge pod/{name}/file")
    assert ("file" in scene.server.shell(f"mc ls --versions store/{name}").stdout) == is_kept


@pytest.mark.parametrize("server", STORES)
@pytest.mark.parametrize(
    ("name", "variables", "said"),
    [("all", {}, f"may write {BUCKET}/*"), ("some", {"ACCESS": "read", "PREFIX": "in"}, f"may read {BUCKET}/in/*")],
)
def test_a_script_says_what_it_granted(scenes, server, name, variables, said):
    scene = scenes[server]
    done = scene.server.shell(scene.script_for(scene.first, name), **variables)
    assert f"{scene.namespace}/{name} {said}" in done.stdout


@pytest.mark.parametrize(
    ("role", "principal", "condition", "said"),
    [
        ("other", {"Federated": "*"}, {}, "role other trusts any provider"),
        ("other", "*", {"oidc:sub": subject("shop", "app")}, "role other trusts any provider"),
        ("own", {"Federated": "ours"}, {}, "role own does not pin oidc:sub"),
        ("other", {"Federated": "*"}, {"oidc:iss": "https://people.example.com"}, None),
        ("own", {"Federated": "people"}, {}, None),
    ],
)
def test_seaweedfs_does_not_open_a_role_that_was_written_by_hand(scenes, role, principal, condition, said):
    scene = scenes["seaweed"]
    statement = {"Effect": "Allow", "Principal": principal, "Action": ["sts:AssumeRoleWithWebIdentity"]}
    statement["Condition"] = {"StringEquals": condition}
    roles = [{"roleName": role, "attachedPolicies": ["all"], "trustPolicy": {"Statement": [statement]}}]
    providers = [{"name": "ours", "config": {"issuer": scene.first.issuer}}]
    (file := scene.server.folder / "own.json").write_text(
        before := json.dumps({"providers": providers, "roles": roles})
    )
    done = scene.server.shell(scene.script_for(scene.first, "own"), check=False, IAM_CONFIG="own.json")
    if said:
        assert done.returncode and said in done.stderr and file.read_text() == before
    else:
        assert done.returncode == 0 and ("keeps its own policies" in done.stdout) == (role == "own")


def test_a_second_cluster_cannot_join_minio_with_an_issuer_that_is_not_its_tokens(scenes):
    scene = scenes["minio"]
    script = scene.script_for(scene.second, "app", "borrowed", None, f"--issuer={scene.second.issuer}/")
    assert "may name too" in scene.server.shell(script, check=False).stderr


def test_the_changelogs_commands_mend_what_the_last_release_set_up(scenes):
    scene, role = scenes["minio"], minio_role("earlier")
    statement = {
        "Effect": "Allow",
        "Action": ["s3:*"],
        "Resource": [f"arn:aws:s3:::{BUCKET}{end}" for end in ["", "/*"]],
    }
    statement["Condition"] = {"StringEquals": {"jwt:sub": subject(scene.namespace, "app")}}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    settings = (
        f"config_url={scene.first.issuer}/.well-known/openid-configuration client_id=earlier client_secret=unused"
    )
    scene.server.shell(f"echo '{policy}' | mc admin policy create store podvisa-old /dev/stdin")
    restart_minio(scene, f"mc idp openid add store podvisa-old {settings} role_policy=podvisa-old", "earlier")

    def can(token, operation="get_object", **arguments):
        try:
            with s3_refusals():
                getattr(scene.s3_with(scene.session(token, role)), operation)(Bucket=BUCKET, **arguments)
        except Denied:
            return False
        return True

    def who_can():
        claims = jwt.decode(own := scene.token(scene.first, "app", "earlier"), options={"verify_signature": False})
        forged = jwt.encode(claims, "unused", headers={"kid": "earlier"})
        readers = [can(token, Key="file") for token in [own, forged, scene.token(scene.second, "app", "earlier")]]
        return [*readers, can(own, "get_bucket_versioning")]

    assert who_can() == [True, True, True, True]
    script = scene.script_for(scene.first, "later", "earlier")
    done = scene.server.shell(script, check=False, POLICY="podvisa-old")
    assert done.returncode and "CHANGELOG.md" in done.stderr
    secret, narrow, *_ = re.findall(r"^ *```sh\n(.*?)^ *```$", (ROOT / "CHANGELOG.md").read_text(), re.M | re.S)
    scene.server.paste(secret)
    wait_for_restart(scene, "earlier")
    scene.server.paste(narrow, POLICY="podvisa-old")
    assert who_can() == [True, False, False, False]
    assert not can(scene.token(scene.first, "app", "earlier"), "delete_object", Key="none", VersionId="null")
    scene.server.shell(script, POLICY="podvisa-old")

    # What ends the sessions that were made before.
    session = scene.s3_with(scene.session(scene.token(scene.first, "app", "earlier"), role))
    restart_minio(scene, "mc idp openid remove store podvisa-old", scene.audience)
    with pytest.raises(ClientError):
        session.get_object(Bucket=BUCKET, Key="file")


def test_the_changelogs_command_shortens_the_tokens_of_an_earlier_vault_role(scenes):
    scene = scenes["vault"]
    pins = f"role_type=jwt user_claim=sub bound_audiences=vault bound_subject={subject(scene.namespace, 'app')}"
    scene.server.shell(f"vault write auth/jwt/role/old {pins}", VAULT_ADDR=scene.server.url)
    token = scene.token(scene.first, "app")
    earlier = scene.log_in(token, role="old")
    assert earlier["lease_duration"] == 32 * 86400
    shorten, revoke = re.findall(r"^ *```sh\n(.*?)^ *```$", (ROOT / "CHANGELOG.md").read_text(), re.M | re.S)[2:4]
    scene.server.shell(shorten, VAULT_ADDR=scene.server.url, ROLE="auth/jwt/role/old")
    assert scene.log_in(token, role="old")["lease_duration"] == 3600
    with pytest.raises(Denied):
        scene.log_in(scene.token(scene.first, "neighbour"), role="old")

    scene.call("GET", "auth/token/lookup-self", earlier["client_token"])
    scene.server.shell(revoke, VAULT_ADDR=scene.server.url, ROLE="auth/jwt/role/old")
    with pytest.raises(Denied):
        scene.call("GET", "auth/token/lookup-self", earlier["client_token"])


@pytest.mark.parametrize("path", ["config", "role/uploader"])
def test_vault_is_not_written_over_when_a_read_fails(scenes, path):
    scene = scenes["vault"]
    failing = f'case "$*" in read*auth/jwt/{path}*) echo "Code: 500" >&2; return 2;; write*) touch written;; esac'
    done = scene.server.shell(f'vault() {{ {failing}; command vault "$@"; }}\n{scene.script}', check=False)
    assert done.returncode and not (scene.server.folder / "written").exists()


NAMESPACE_CLAIM, NAME_CLAIM = "/kubernetes.io/namespace", "/kubernetes.io/serviceaccount/name"


@pytest.mark.parametrize(
    ("name", "pins", "said"),
    [
        ("anyone", {"bound_claims": {"sub": "*"}}, "any ServiceAccount"),
        ("all", {"bound_claims": {"sub": subject("*", "*")}}, "any ServiceAccount"),
        ("literal", {"bound_subject": subject("shop-vault", "*")}, "bound_subject"),
        ("elsewhere", {"bound_claims": {"sub": subject("ops", "app"), NAMESPACE_CLAIM: "ops"}}, NAMESPACE_CLAIM),
        ("team", {"bound_claims": {"sub": subject("ops", "*")}}, None),
        ("by-name", {"bound_claims": {NAMESPACE_CLAIM: "shop-vault", NAME_CLAIM: "app"}}, None),
    ],
)
def test_a_vault_role_that_was_written_by_hand_gains_only_the_pod_or_is_left_alone(scenes, name, pins, said):
    scene = scenes["vault"]
    role = {"role_type": "jwt", "user_claim": "sub", "bound_audiences": ["other"], "bound_claims_type": "glob"} | pins
    scene.server.shell(f"echo '{json.dumps(role)}' | vault write -address={scene.server.url} auth/jwt/role/{name} -")
    done = scene.server.shell(scene.script_for(scene.first, name), check=False)
    with pytest.raises(Denied):
        scene.log_in(scene.token(scene.first, "neighbour"), role=name)
    if said:
        assert done.returncode and said in done.stderr
    else:
        assert done.returncode == 0 and scene.log_in(scene.token(scene.first, "app"), role=name)
