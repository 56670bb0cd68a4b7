"""`doctor` and `whoami` against the real SDKs: each finds a fault in just those containers where one fails or is someone else."""

import json
from dataclasses import dataclass, field

import pytest
from rig import BINARY, CACHE, EXAMPLE_CONFIG, ROLE, arn, run
from rig.doctor import AZURE, EMAIL, LENIENT, USE_AZURE, Scene, env, findings
from rig.more_clouds import MoreClouds
from rig.sdks import CLIENT, PROGRAMS, REPORTER, fleet
from rig.volumes import lay_out

# This SDK reads no proxy variable.
AWS_NODE = """
const httpsAgent = new (require('https-proxy-agent').HttpsProxyAgent)(process.env.HTTPS_PROXY);
const client = new (require('@aws-sdk/client-s3').S3Client)({requestHandler: {httpsAgent}});
client.config.credentials().then(keys => console.log(keys.sessionToken))"""
# Without the managed identity, which would ask the node's metadata address.
AZURE_DEFAULT = """import azure.identity as a
print(a.DefaultAzureCredential(exclude_managed_identity_credential=True).get_token('api://x/.default').token)"""

AWS_SDKS = [PROGRAMS["boto3"], ["node", "-e", AWS_NODE]]
# For each way to ask: the annotations, the SDKs, and who they must be.
WAYS = {
    "irsa": ({ROLE: arn("app")}, AWS_SDKS, arn("app")),
    "agent": ({"podvisa.dev/aws-pod-identity": "true"}, AWS_SDKS, arn("app")),
    "google": ({EMAIL: REPORTER}, [PROGRAMS["google-python"], PROGRAMS["google-node"]], REPORTER),
    "azure": ({AZURE: CLIENT}, [["python", "-c", AZURE_DEFAULT]], CLIENT),
}
HOME, OTHER_CLIENT = "/var/run/secrets/home", "99999999-2222-3333-4444-555555555555"
KEYS = {"AWS_ACCESS_KEY_ID": "AKIA", "AWS_SECRET_ACCESS_KEY": "secret"}
KEY_FILE = "aws_access_key_id = AKIA\naws_secret_access_key = secret\n"
API_TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"
BY_ENV_FROM = {"envFrom": [{"secretRef": {"name": "own"}}]}
IN_HOME = {"volumeMounts": [{"name": "own", "mountPath": f"{HOME}/.aws"}]}


def from_secret(*names, optional=False):
    return env(**{name: {"secretKeyRef": {"name": "own", "key": name, "optional": optional}} for name in names})


AWS_TOKEN = "/var/run/secrets/eks.amazonaws.com/serviceaccount/token"
FIRST = f"[profile first]\nrole_arn = {arn('app')}\nweb_identity_token_file = {AWS_TOKEN}\n"
SECOND = f"[default]\nrole_arn = {arn('second')}\n"
OWN_TOKEN = {"serviceAccountToken": {"path": "token", "audience": fleet()[1]}}
OWN_FILE = env(GOOGLE_APPLICATION_CREDENTIALS=f"{HOME}/own/adc.json") | {
    "volumeMounts": [{"name": "beside-a-token", "mountPath": f"{HOME}/own"}]
}


def google_file(token):
    kind = {"type": "external_account", "subject_token_type": "urn:ietf:params:oauth:token-type:jwt"}
    addresses = {"audience": fleet()[0], "token_url": "https://sts.googleapis.com/v1/token"}
    return {"adc.json": json.dumps(kind | addresses | {"credential_source": {"file": token}})}


@dataclass
class SetUp:
    way: str
    container: dict
    named: str | None = None  # what the fault must name, where there is one
    secret: dict = field(default_factory=dict)
    who: str | None = None  # for a container that chooses its own identity


SET_UPS = {
    "plain": SetUp("irsa", {}),
    "static keys": SetUp("irsa", env(**KEYS), "AWS_ACCESS_KEY_ID"),
    "a key ID alone": SetUp("irsa", env(AWS_ACCESS_KEY_ID="AKIA"), "without AWS_SECRET_ACCESS_KEY"),
    "a secret key and a session token": SetUp("irsa", env(AWS_SECRET_ACCESS_KEY="s", AWS_SESSION_TOKEN="t")),
    "blank keys": SetUp("irsa", env(AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY="")),
    "optional keys that do not exist": SetUp("irsa", from_secret(*KEYS, optional=True)),
    "optional keys that exist": SetUp("irsa", from_secret(*KEYS, optional=True), "AWS_ACCESS_KEY_ID", KEYS),
    "keys that a Secret leaves empty": SetUp("irsa", BY_ENV_FROM, secret=dict.fromkeys(KEYS, "")),
    "keys by envFrom": SetUp("irsa", BY_ENV_FROM, "secret/own by envFrom", KEYS),
    "keys that a prefix renames": SetUp(
        "irsa", {"envFrom": [{"secretRef": {"name": "own"}, "prefix": "X"}]}, None, KEYS
    ),
    "a role by envFrom, which env beats": SetUp("irsa", BY_ENV_FROM, secret={"AWS_ROLE_ARN": arn("closed")}),
    "a role that ends in a newline": SetUp("irsa", env(AWS_ROLE_ARN=arn("app") + "\n"), "not a role's ARN"),
    "a profile with no file": SetUp("irsa", env(AWS_PROFILE="default"), "AWS_PROFILE"),
    "a blank profile": SetUp("irsa", env(AWS_PROFILE=""), "AWS_PROFILE"),
    "the older profile variable": SetUp("irsa", env(AWS_DEFAULT_PROFILE="dev"), "AWS_DEFAULT_PROFILE"),
    "a profile of settings": SetUp(
        "irsa", env(AWS_PROFILE="dev") | IN_HOME, secret={"config": "[profile dev]\noutput = json\n"}
    ),
    "a profile that the file lacks": SetUp(
        "irsa", env(AWS_PROFILE="dev") | IN_HOME, "AWS_PROFILE", {"config": "[profile prod]\noutput = json\n"}
    ),
    "a title without the word profile": SetUp(
        "irsa", env(AWS_PROFILE="dev") | IN_HOME, "AWS_PROFILE", {"config": "[dev]\noutput = json\n"}
    ),
    "keys in a profile that only boto3 chooses": SetUp(
        "irsa", env(AWS_DEFAULT_PROFILE="dev") | IN_HOME, secret={"credentials": f"[dev]\n{KEY_FILE}"}
    ),
    "a second role from the token": SetUp(
        "irsa", IN_HOME, secret={"config": f"{FIRST}{SECOND}source_profile = first\n"}, who=arn("second")
    ),
    "a second role that does not trust the first": SetUp(
        "irsa",
        IN_HOME,
        "cannot take the second",
        {"config": f"{FIRST}{SECOND.replace('second', 'closed')}source_profile = first\n"},
    ),
    "a second role from the variables": SetUp(
        "irsa", IN_HOME, "does not lead to the pod's token", {"config": f"{SECOND}credential_source = Environment\n"}
    ),
    "a second role with no source": SetUp("irsa", IN_HOME, "needs either", {"config": SECOND}),
    "a second role from a profile of settings": SetUp(
        "irsa",
        IN_HOME,
        "lacks role_arn",
        {"config": f"[profile first]\noutput = json\n{SECOND}source_profile = first\n"},
    ),
    "a second role from a token that is not there": SetUp(
        "irsa",
        IN_HOME,
        "no mount holds",
        {"config": f"{FIRST.replace(AWS_TOKEN, '/var/run/none')}{SECOND}source_profile = first\n"},
    ),
    "a second role from itself": SetUp("irsa", IN_HOME, "loop", {"config": f"{SECOND}source_profile = default\n"}),
    "a second role in capitals": SetUp(
        "irsa",
        IN_HOME,
        "does not lead",
        {"config": f"{SECOND.replace('role_arn', 'ROLE_ARN')}CREDENTIAL_SOURCE = Environment"},
    ),
    "a profile with the API server's token": SetUp(
        "irsa",
        IN_HOME,
        "for the API server",
        {"config": FIRST.replace("profile first", "default").replace(AWS_TOKEN, API_TOKEN)},
    ),
    "a title twice": SetUp("irsa", IN_HOME, "may stand once", {"config": "[default]\n[default]\n"}),
    "a key with no title": SetUp("irsa", IN_HOME, "[title]", {"config": "region = eu-west-1\n"}),
    "one address for every service in a profile": SetUp(
        "irsa", IN_HOME, "endpoint_url", {"config": "[default]\nendpoint_url = https://s3.eu-west-1.amazonaws.com\n"}
    ),
    "an address for S3 alone in a profile": SetUp(
        "irsa", IN_HOME, secret={"config": "# S3\n[default]\ns3 =\n  endpoint_url = https://s3.example.com\n"}
    ),
    "its own token, for an audience that IAM does not list": SetUp(
        "irsa", OWN_FILE | env(AWS_WEB_IDENTITY_TOKEN_FILE=f"{HOME}/own/token"), "audience"
    ),
    "a blank retry mode": SetUp("irsa", env(AWS_RETRY_MODE=""), "AWS_RETRY_MODE"),
    "a blank number of attempts": SetUp("irsa", env(AWS_MAX_ATTEMPTS=""), "AWS_MAX_ATTEMPTS"),
    "a blank defaults mode": SetUp("irsa", env(AWS_DEFAULTS_MODE=""), "AWS_DEFAULTS_MODE"),
    "a blank CA file": SetUp("irsa", env(AWS_CA_BUNDLE=""), "AWS_CA_BUNDLE"),
    "usable retry settings": SetUp("irsa", env(AWS_RETRY_MODE="adaptive", AWS_DEFAULTS_MODE="Standard")),
    "a credentials file": SetUp("irsa", IN_HOME, ".aws/credentials", {"credentials": f"[default]\n{KEY_FILE}"}),
    "keys in a profile that is not chosen": SetUp("irsa", IN_HOME, secret={"credentials": f"[old]\n{KEY_FILE}"}),
    "a config file that does not exist": SetUp("irsa", env(AWS_CONFIG_FILE="/var/run/secrets/none")),
    "its own role, which trusts it": SetUp("irsa", env(AWS_ROLE_ARN=arn("open")), who=arn("open")),
    "its own role, which does not": SetUp("irsa", env(AWS_ROLE_ARN=arn("closed")), "AccessDenied"),
    "its own role from a Secret": SetUp(
        "irsa", from_secret("AWS_ROLE_ARN"), "AccessDenied", {"AWS_ROLE_ARN": arn("closed")}
    ),
    "a role that a Secret leaves empty": SetUp("irsa", from_secret("AWS_ROLE_ARN"), "no value", {"AWS_ROLE_ARN": ""}),
    "a role's bare name": SetUp("irsa", env(AWS_ROLE_ARN="app"), "not a role's ARN"),
    "a token file that is not there": SetUp("irsa", env(AWS_WEB_IDENTITY_TOKEN_FILE="/var/run/none"), "none of its"),
    "the API server's token": SetUp("irsa", env(AWS_WEB_IDENTITY_TOKEN_FILE=API_TOKEN), "for the API server"),
    "a session name with a space": SetUp("irsa", env(AWS_ROLE_SESSION_NAME="my app"), "AWS_ROLE_SESSION_NAME"),
    "a misspelt STS setting": SetUp("irsa", env(AWS_STS_REGIONAL_ENDPOINTS="true"), "regional or legacy"),
    "a zone for a region": SetUp("irsa", env(AWS_REGION="eu-west-1a", AWS_DEFAULT_REGION="eu-west-1a"), "not a region"),
    "an address of Amazon's for every service": SetUp(
        "irsa", env(AWS_ENDPOINT_URL="https://s3.eu-west-1.amazonaws.com")
    ),
    "an address for S3 alone": SetUp("irsa", env(AWS_ENDPOINT_URL_S3="https://s3.eu-west-1.amazonaws.com")),
    "a CA file that its volume lacks": SetUp(
        "irsa", env(AWS_CA_BUNDLE=f"{HOME}/.aws/ca.crt") | IN_HOME, "volume lacks"
    ),
    "Pod Identity": SetUp("agent", {}),
    "Pod Identity and static keys": SetUp("agent", env(**KEYS), "AWS_ACCESS_KEY_ID"),
    "Pod Identity and a credentials file": SetUp(
        "agent", IN_HOME, "AWS SDKs", {"credentials": f"[default]\n{KEY_FILE}"}
    ),
    "Pod Identity and a token of its own": SetUp("agent", env(AWS_CONTAINER_AUTHORIZATION_TOKEN="old")),
    "Google": SetUp("google", {}),
    "Google and a key file": SetUp("google", env(GOOGLE_APPLICATION_CREDENTIALS="/var/run/key"), "GOOGLE_APPLICATION"),
    "Google and a blank key file": SetUp("google", env(GOOGLE_APPLICATION_CREDENTIALS="")),
    "Google and a key file by envFrom": SetUp("google", BY_ENV_FROM, secret={"GOOGLE_APPLICATION_CREDENTIALS": "/key"}),
    "Google and its own file, whose token is not there": SetUp(
        "google", OWN_FILE, "none of its mounts", google_file(f"{HOME}/own/other")
    ),
    "Google and its own file, with the API server's token": SetUp(
        "google", OWN_FILE, "for the API server", google_file(API_TOKEN)
    ),
    "Google and its own file, which its volume lacks": SetUp("google", OWN_FILE, "volume lacks", {"other": "{}"}),
    "Azure": SetUp("azure", {}),
    "Azure and a secret": SetUp("azure", env(AZURE_CLIENT_SECRET="old"), "AZURE_CLIENT_SECRET"),
    "Azure and a blank secret": SetUp("azure", env(AZURE_CLIENT_SECRET=""), "to nothing"),
    "Azure and a secret by envFrom": SetUp("azure", BY_ENV_FROM, "by envFrom", {"AZURE_CLIENT_SECRET": "old"}),
    "Azure and a certificate": SetUp("azure", env(AZURE_CLIENT_CERTIFICATE_PATH="/var/run/pem"), "CERTIFICATE_PATH"),
    "Azure and a user name alone": SetUp("azure", env(AZURE_USERNAME="someone")),
    "Azure for developers": SetUp("azure", env(AZURE_TOKEN_CREDENTIALS="dev"), "AZURE_TOKEN_CREDENTIALS"),
    "Azure for a managed identity": SetUp(
        "azure", env(AZURE_TOKEN_CREDENTIALS="ManagedIdentityCredential"), "AZURE_TOKEN_CREDENTIALS"
    ),
    "Azure for production": SetUp("azure", env(AZURE_TOKEN_CREDENTIALS="prod")),
    "Azure and its own client": SetUp("azure", env(AZURE_CLIENT_ID=OTHER_CLIENT), "federated credential"),
    "Azure over http": SetUp("azure", env(AZURE_AUTHORITY_HOST="http://127.0.0.1:1"), "http address"),
}


@pytest.fixture(scope="module")
def clouds(cluster, release, tmp_path_factory):
    clouds = MoreClouds(cluster, tmp_path_factory.mktemp("clouds"))
    aws = {"region": "eu-west-1", "podIdentity": {"fullUri": f"{clouds.url}/v1/credentials"}}
    release.run(**EXAMPLE_CONFIG | {"aws": aws} | LENIENT)
    return clouds


def container_of(scene):
    variables = {"PATH": f"{CACHE}/sdks/bin", "NODE_PATH": f"{CACHE}/sdks/lib/node_modules", "HOME": HOME}
    variables |= {"AWS_MAX_ATTEMPTS": "1"} | scene.clouds.env() | scene.clouds.no_metadata()
    return variables | lay_out(scene.cluster, scene.cluster.get(scene.namespace, "pods/app").must())


def all_sign_in(scene, sdks, who):
    variables = container_of(scene)
    return all(scene.clouds.issued.get(run(*sdk, env=variables, check=False).stdout.strip()) == who for sdk in sdks)


@pytest.mark.parametrize("name", SET_UPS)
def test_doctor_and_whoami_agree_with_the_sdks_and_the_kubectl_fix_mends_them(cluster, clouds, tmp_path, name):
    set_up, scene = SET_UPS[name], Scene(cluster, clouds, tmp_path, "legacy")
    annotations, sdks, who = WAYS[set_up.way]
    for role in ["app", "open"]:
        clouds.trust_role(arn(role), scene.me)
    allow = {"Effect": "Allow", "Action": "sts:AssumeRole"}
    clouds.hops[arn("second")] = {
        "trustPolicy": {"Statement": [allow | {"Principal": {"AWS": arn("app")}}]},
        "firstRolePolicy": {"Statement": [allow | {"Resource": arn("second")}]},
    }
    clouds.associations[scene.me] = arn("app")
    clouds.trust_google(*fleet(), scene.me, REPORTER)
    clouds.trust_azure(CLIENT, scene.me)
    if set_up.secret:
        scene.secret("own", **set_up.secret)
    volumes = [{"name": "own", "secret": {"secretName": "own", "optional": True}}]
    volumes += [{"name": "beside-a-token", "projected": {"sources": [{"secret": {"name": "own"}}, OWN_TOKEN]}}]
    scene.app(
        annotations, container=set_up.container, volumes=volumes, labels=USE_AZURE if AZURE in annotations else {}
    )
    # Only the node's agent can trade a token of Pod Identity.
    scene.flags = [] if set_up.way == "agent" else ["--exchange"]

    report, works = scene.doctor("pod/app"), all_sign_in(scene, sdks, set_up.who or who)
    assert report["verdict"] == ("healthy" if works else "fault"), report
    assert works == (set_up.named is None)
    # It looks for no metadata server by itself, and would take the one that isolates Google's SDKs for a sidecar.
    inside = {name: value for name, value in container_of(scene).items() if not name.startswith("GCE_METADATA")}
    whoami = run(BINARY, "whoami", env=inside, check=False)
    assert (whoami.returncode == 0) == works, whoami.stdout + whoami.stderr
    if works:
        signed_in = [each["message"] for each in findings(report, "exchange")]
        assert not set_up.who or f"assumed-role/{set_up.who.rsplit('/')[-1]}/" in signed_in[0]
        return
    assert set_up.named in report["firstFault"]["message"]
    fixed = False
    while (fault := report["firstFault"]) and "kubectl -n" in fault.get("fix", ""):
        scene.paste(fault["fix"])
        report, fixed = scene.doctor("pod/app"), True
        assert fault not in report["findings"]
    assert not fixed or (report["verdict"], all_sign_in(scene, sdks, who)) == ("healthy", True), report
