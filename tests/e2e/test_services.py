"""Real MinIO, SeaweedFS and Vault, with an issuer that is a folder of files. `tests/node` has them under a kubelet."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests
from rig import BINARY, CACHE, ROLE, ROOT, pod, run, services, until
from rig.services import Minio, Seaweed, Vault
from rig.volumes import lay_out


@pytest.fixture(scope="module")
def cluster(published_cluster):
    return published_cluster


@pytest.fixture(scope="module")
def servers(cluster, release, folder, ca):
    with Minio(cluster, folder, ca) as minio, Seaweed(cluster, folder, ca) as weed, Vault(cluster, folder, ca) as vault:
        config = services.config(minio, weed, vault)
        config["providers"]["hosted"] = {"preset": "vault", "url": "http://127.0.0.1:8200", "namespace": "admin"}
        # No kubelet runs a sidecar here.
        config["aws"]["mode"] = "file"
        release.run(**config)
        servers = {"minio": minio, "seaweed": weed, "vault": vault}
        for name, server in servers.items():
            cluster.account("default", dict(server.annotations), name)
            # Twice, since what podvisa prints must be safe to paste again.
            server.trust("default", name)
            server.trust("default", name)
        yield servers


def inside(cluster, folder, account, *command, check=True):
    env = {"PATH": f"{CACHE}/sdks/bin:{services.BIN}:{os.defpath}", "HOME": str(folder)}
    env |= lay_out(cluster, cluster.create("default", pod(account)).must())
    return run(*command, env=env, check=check)


@pytest.mark.parametrize("name", ["minio", "seaweed", "vault"])
def test_whoami_signs_in_and_names_a_wrong_subject(cluster, servers, folder, name):
    assert "signed in as" in inside(cluster, folder, name, BINARY, "whoami").stdout
    cluster.account("default", dict(servers[name].annotations), f"beside-{name}")
    done = inside(cluster, folder, f"beside-{name}", BINARY, "whoami", check=False)
    assert done.returncode == 1 and "subject" in done.stdout and "eyJ" not in done.stdout + done.stderr


@pytest.mark.parametrize("name", ["minio", "seaweed"])
def test_identities_says_who_can_read_the_bucket(cluster, servers, folder, name):
    cluster.account("default", dict(servers[name].annotations), f"outside-{name}")
    (folder / "rule.json").write_text(servers[name].rule())
    audit = json.loads(cluster.podvisa("identities", f"--rule={folder}/rule.json", "-o", "json").stdout)
    [[admitted]] = [rule["admits"] for rule in audit["rules"]]
    assert (admitted["serviceAccount"], admitted["status"]) == (name, "asks")
    assert admitted["access"] == [{"objects": "uploads/*", "read": True, "write": True}]
    assert {each["serviceAccount"] for each in audit["notAdmitted"]} - {f"beside-{name}"} == {f"outside-{name}"}
    for account, verdict in [(name, "the rule admits the pod"), (f"outside-{name}", "the subject differs")]:
        assert verdict in cluster.podvisa("doctor", f"sa/{account}", f"--rule={folder}/rule.json", check=False).stdout


@pytest.mark.parametrize("name", ["minio", "seaweed", "vault"])
def test_revoke_locks_out_one_service_account_and_then_a_namespace_that_is_gone(cluster, servers, name):
    server, tenant = servers[name], cluster.namespace()
    accounts = {"app": (tenant, "app"), "peer": (tenant, "app-2"), "neighbour": ("default", name)}
    for account in ["app", "app-2"]:
        cluster.account(tenant, dict(server.annotations), account)
    server.paste("".join(cluster.podvisa("trust", f"{tenant}/{each}").stdout for each in ["app", "app-2"]))
    tokens = {who: cluster.token(*account, server.audience) for who, account in accounts.items()}
    sessions = {who: server.sign_in(token) for who, token in tokens.items()}

    def assert_only_these_work(*expected):
        fresh = {who: server.sign_in(token) for who, token in tokens.items()}
        for each in [sessions, fresh]:
            assert tuple(who for who, session in each.items() if session and server.serves(session)) == expected

    assert_only_these_work("app", "peer", "neighbour")
    script = cluster.podvisa("revoke", f"{tenant}/app").stdout
    assert "revoked: " in server.paste(script).stdout
    assert_only_these_work("peer", "neighbour")

    # It can be granted again, and in Vault its old token stays dead.
    server.trust(tenant, "app")
    assert name != "vault" or not server.serves(sessions["app"])
    sessions["app"] = server.sign_in(tokens["app"])
    assert_only_these_work("app", "peer", "neighbour")

    for account in ["app", "app-2"]:
        cluster.delete(tenant, f"serviceaccounts/{account}")
    # Of the two declarations of Vault, the second has no server.
    words = ["revoke", tenant, "--rule=-", f"--config={server.folder}/podvisa.conf"]
    (server.folder / "podvisa.conf").write_text(json.dumps(services.config(*servers.values())))
    server.paste(cluster.podvisa(*words, stdin=server.rule()).stdout)
    assert_only_these_work("neighbour")


@pytest.mark.parametrize("name", ["minio", "seaweed"])
def test_where_a_pattern_admits_it_revoke_denies_that_one_alone(cluster, servers, name):
    server, tenant = servers[name], cluster.namespace()
    for account in ["app", "peer"]:
        cluster.account(tenant, dict(server.annotations), account)
    rule, pattern = json.loads(server.rule()), f"system:serviceaccount:{tenant}:*"
    if name == "minio":
        statements, file = rule["Policy"]["Statement"], rule["Policy"]
        condition = {"StringEquals": {"jwt:iss": cluster.issuer}, "StringLike": {"jwt:sub": pattern}}
        save = f"mc admin policy create store {rule['PolicyName']} wider.json"
    else:
        statements, file = rule["roles"][0]["trustPolicy"]["Statement"], rule
        condition, save = {"StringLike": {"oidc:sub": pattern}}, "cp wider.json iam.json"
    statements.append(next(each for each in statements if each["Effect"] == "Allow") | {"Condition": condition})
    (server.folder / "wider.json").write_text(json.dumps(file))
    server.paste(save)
    tokens = [cluster.token(tenant, account, server.audience) for account in ["app", "peer"]]
    sessions = [server.sign_in(token) for token in tokens]
    assert all(map(server.serves, sessions))

    server.paste(cluster.podvisa("revoke", f"{tenant}/app").stdout)
    for each in [sessions, [server.sign_in(token) for token in tokens]]:
        assert [bool(session) and server.serves(session) for session in each] == [False, True]
    audit = json.loads(
        cluster.podvisa("identities", "-n", tenant, "--rule=-", "-o", "json", stdin=server.rule()).stdout
    )
    assert [each["serviceAccount"] for each in audit["notAdmitted"]] == ["app"]
    # This also takes the pattern out again, for the tests that follow.
    server.paste(cluster.podvisa("revoke", tenant).stdout)
    assert not server.serves(sessions[1])


def test_whoami_does_not_pass_while_minios_policy_cannot_be_read(cluster, servers, folder):
    cut_off = ["env", "AWS_ENDPOINT_URL_S3=https://127.0.0.1:1", BINARY, "whoami"]
    done = inside(cluster, folder, "minio", *cut_off, check=False)
    assert done.returncode == 1 and "cannot reach MinIO" in done.stdout


def test_trust_writes_no_role_under_another_clusters_auth_method(cluster, servers):
    vault = servers["vault"]
    cluster.account("default", {"providers.podvisa.dev/vault": "elsewhere"}, "elsewhere")
    script = cluster.podvisa("trust", "default/elsewhere", "--issuer=https://another.example.com").stdout
    assert "another authPath" in vault.shell(script, check=False).stderr
    assert vault.shell(f"vault read -address={vault.url} auth/jwt/role/elsewhere", check=False).returncode


class OnlyInNamespace(BaseHTTPRequestHandler):
    """Stands before the real Vault, whose free edition has no namespaces, and wants the header as HCP Vault does."""

    def forward(self):
        vault, body = self.server.vault, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, text = 403, b'{"errors": ["permission denied"]}'
        self.server.namespaces.add(self.headers.get("X-Vault-Namespace", "").rstrip("/"))
        if self.headers.get("X-Vault-Namespace", "").rstrip("/") == "admin":
            token = {"X-Vault-Token": self.headers.get("X-Vault-Token")}
            reply = requests.request(self.command, vault.url + self.path, data=body, headers=token, verify=vault.ca)
            status, text = reply.status_code, reply.content
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_POST = do_PUT = forward


def test_every_call_to_vault_names_its_namespace(cluster, servers, folder):
    cluster.account("default", {"providers.podvisa.dev/hosted": "hosted"}, "hosted")
    with ThreadingHTTPServer(("127.0.0.1", 8200), OnlyInNamespace) as front:
        front.vault, front.namespaces = servers["vault"], set()
        threading.Thread(target=front.serve_forever, daemon=True).start()
        front.vault.shell(cluster.podvisa("trust", "default/hosted").stdout)
        assert "signed in as the role hosted" in inside(cluster, folder, "hosted", BINARY, "whoami").stdout
        doctor = cluster.podvisa("doctor", "sa/hosted", "--exchange", "--ca-bundle", front.vault.ca)
        front.shutdown()
    assert "signs in as the role hosted" in doctor.stdout and front.namespaces == {"admin"}


@pytest.mark.parametrize(
    ("role", "cause"),
    [
        ("role_type=oidc allowed_redirect_uris=https://a bound_subject=system:serviceaccount:default:odd", "type oidc"),
        ("role_type=jwt bound_claims_type=glob bound_subject='system:serviceaccount:default:*'", "subject"),
        ("role_type=jwt bound_subject=system:serviceaccount:default:odd user_claim=email", '"email"'),
        ("role_type=jwt bound_subject=system:serviceaccount:default:odd user_claim=/sub", '"/sub"'),
        ("role_type=jwt bound_subject=system:serviceaccount:default:odd groups_claim=groups", '"groups"'),
        ("role_type=jwt bound_subject=system:serviceaccount:default:odd user_claim=aud", '"aud"'),
    ],
)
def test_doctor_reads_a_vault_role_as_vault_does(cluster, servers, folder, role, cause):
    vault, metadata = servers["vault"], {"name": "odd", "annotations": {"providers.podvisa.dev/vault": "odd"}}
    cluster.create("default", {"kind": "ServiceAccount", "metadata": metadata})
    target = f"-address={vault.url} auth/jwt/role/odd"
    user = "" if "user_claim" in role else "user_claim=sub"
    vault.shell(f"vault delete {target} && vault write {target} {user} bound_audiences=vault {role}")
    vault.shell(f"vault read -format=json {target} >{folder}/odd.json")
    assert cause in services.exchange_fault(vault, "default", "odd")["message"]
    done = cluster.podvisa("doctor", "sa/odd", f"--rule={folder}/odd.json", f"--ca-bundle={vault.ca}", check=False)
    assert done.returncode == 1 and cause in done.stdout.splitlines()[-1]


def test_a_pods_token_is_bound_to_it_as_the_kubelets_is(cluster, servers):
    vault = servers["vault"]
    cluster.account("default", {"providers.podvisa.dev/vault": "by-pod"}, "by-pod")
    cluster.create("default", pod("by-pod", "by-pod")).must()
    role = "role_type=jwt bound_audiences=vault bound_subject=system:serviceaccount:default:by-pod"
    user = "user_claim=/kubernetes.io/pod/name user_claim_json_pointer=true"
    vault.shell(f"vault write -address={vault.url} auth/jwt/role/by-pod {role} {user}")
    assert services.exchange_fault(vault, "default", "by-pod") is None


def test_vault_agent_logs_in_with_the_documented_config(cluster, servers, folder):
    page = (ROOT / "docs/tasks/vault.md").read_text()
    (folder / "agent.hcl").write_text(page.split("```hcl\n")[-1].split("```")[0].replace("/vault/secrets", str(folder)))
    inside(cluster, folder, "vault", "vault", "agent", "-exit-after-auth", f"-config={folder}/agent.hcl")
    assert (folder / "password").read_text().strip() == Vault.secret


@pytest.mark.parametrize("name", ["minio", "seaweed", "vault"])
def test_doctor_names_a_wrong_subject_and_audience_and_its_fixes_work(servers, name):
    services.assert_doctor_mends_subject_and_audience(servers[name], ("default", name))


@pytest.mark.parametrize(
    ("pins", "admitted"),
    [
        ({"bound_claims_type": "glob", "bound_claims": {"sub": "*:team"}}, {"ours", "team"}),
        ({"bound_subject": "system:serviceaccount:default:team"}, {"ours", "team"}),
        ({"bound_audiences": ["other"]}, set()),
        (
            {
                "bound_subject": "system:serviceaccount:default:team",
                "bound_claims_type": "glob",
                "bound_claims": {"sub": "*"},
            },
            {"team"},
        ),
    ],
)
def test_trust_neither_locks_anyone_out_of_a_vault_role_nor_lets_a_stranger_in(cluster, servers, pins, admitted):
    vault, names = servers["vault"], ["ours", "team", "stranger"]
    for name in names:
        metadata = {"name": name, "annotations": {"providers.podvisa.dev/vault": "shared"}}
        cluster.create("default", {"kind": "ServiceAccount", "metadata": metadata})
    role = json.dumps({"role_type": "jwt", "user_claim": "sub", "bound_audiences": ["vault"], **pins})
    target = f"-address={vault.url} auth/jwt/role/shared"
    vault.shell(f"vault delete {target}; echo '{role}' | vault write {target} -")
    for _ in range(2):
        done = vault.shell(cluster.podvisa("trust", "default/ours").stdout, check=False)
        assert ("Edit it by hand" in done.stderr) == ("ours" not in admitted)
    assert {name for name in names if vault.log_in(cluster.token("default", name, "vault"), "shared").ok} == admitted


def test_doctor_names_unpublished_keys_and_its_fix_works(cluster, release, servers, folder):
    cluster.rotate_signing_key()
    release.wait()
    faults = {name: services.exchange_fault(server, "default", name) for name, server in servers.items()}
    assert all("is not among those that the service has" in fault["message"] for fault in faults.values()), faults
    assert faults["minio"]["fix"] == faults["seaweed"]["fix"] in faults["vault"]["fix"]
    servers["vault"].shell(f"cd {folder}\n{faults['vault']['fix']}")
    for name, server in servers.items():
        until(lambda name=name, server=server: not services.exchange_fault(server, "default", name))


def test_doctor_points_at_vaults_own_keys_when_the_issuers_are_right(servers, folder):
    vault, path = servers["vault"], "auth/jwt/config"
    read = f"vault read -address={vault.url} -format=json {path}"
    before = json.loads(vault.shell(read).stdout)["data"]
    key = run("sh", "-c", "openssl genrsa 2048 | openssl rsa -pubout").stdout
    write = f"vault write -address={vault.url} {path} @{folder}/jwt.json"
    try:
        (folder / "jwt.json").write_text(json.dumps({"jwt_validation_pubkeys": [key]}))
        vault.shell(write)
        fix = services.exchange_fault(vault, "default", "vault")["fix"]
        assert (
            "issuer export" not in fix and "jwt_validation_pubkeys" in fix and "PUBLIC KEY" in vault.shell(fix).stdout
        )
    finally:
        (folder / "jwt.json").write_text(json.dumps(before))
        vault.shell(write)


def test_the_fix_names_a_minio_provider_that_goes_by_claims_and_changes_nothing(cluster, servers, tmp_path, ca):
    with Minio(cluster, tmp_path, ca) as minio:
        url = f"{cluster.issuer}/.well-known/openid-configuration"
        add = f"mc idp openid add store by-claims config_url={url} client_id=minio client_secret=x claim_name=sub"
        minio.paste(f"{add} && mc admin service restart store --json && sleep 2")
        (config := tmp_path / "claims.conf").write_text(json.dumps({"aws": {"endpoints": [minio.endpoint()]}}))
        cluster.account("default", {ROLE: "arn:minio:iam:::role/unknown"}, "by-claims")
        fault = services.exchange_fault(minio, "default", "by-claims", "--config", config)
        assert "claim_name" in fault["message"], fault
        done = minio.shell(fault["fix"], check=False)
        assert done.returncode and "by-claims has the audience minio, goes by the claim sub" in done.stderr
        assert "role/unknown" in cluster.kubectl("get", "sa/by-claims", "-o", "yaml").stdout
        assert "podvisa" not in minio.shell("mc admin policy list store").stdout


@pytest.mark.parametrize("claim", ["jwt:iss", "jwt:sub"])
def test_doctor_faults_a_minio_policy_that_does_not_pin_a_claim(servers, claim):
    minio = servers["minio"]
    minio.shell(
        "name=$(mc admin policy list store | grep podvisa); mc admin policy info store $name --json | "
        f"""jq '.policyInfo.Policy | del(.Statement[].Condition.StringEquals["{claim}"]) | del(.. | select(. == {{}}))"""
        " | del(.. | select(. == {}))' | mc admin policy create store $name /dev/stdin"
    )
    assert f"does not pin {claim}" in services.exchange_fault(minio, "default", "minio")["message"]


def test_the_commands_for_ceph_never_reach_amazon(tmp_path):
    account = {"kind": "ServiceAccount", "metadata": {"name": "app", "annotations": {ROLE: "arn:aws:iam:::role/app"}}}
    (tmp_path / "config").write_text(json.dumps({"aws": {"endpoints": [{"roles": ["*"], "url": "https://ceph"}]}}))
    flags = ["-f", "-", "--config", tmp_path / "config", "--issuer", "https://oidc.example.com"]
    script = run(BINARY, "trust", "default/app", *flags, stdin=json.dumps(account)).stdout
    noting = f'aws() {{ echo "$1 to $AWS_ENDPOINT_URL_IAM ${{@: -1}}" >>{tmp_path}/calls; [ "${{2%%-*}}" = create ]; }}'
    assert "THUMBPRINT" in run("bash", "-c", f"{noting}\n{script}", check=False).stderr
    run("bash", "-c", f"THUMBPRINT=ab12\n{noting}\n{script}", check=False)
    calls = set((tmp_path / "calls").read_text().splitlines())
    assert calls == {f"iam to https://ceph {word}" for word in ["--output=json", "--thumbprint-list=ab12"]}
