"""A real etcd and kube-apiserver, with kubectl, Helm and a small client."""

import http.client
import itertools
import json
import os
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import yaml

from . import BINARY, CACHE, CHART, ROOT, run, until

NAMESPACED = dict.fromkeys(["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"], "apis/apps/v1")
COUNTER = itertools.count()


@dataclass
class Reply:
    status: int
    body: dict
    warnings: list

    @property
    def ok(self):
        return self.status < 300

    @property
    def message(self):
        assert not self.ok, "it was admitted"
        return self.body["message"]

    def must(self):
        assert self.ok, self.body
        return self.body


class Cluster:
    def __init__(self, folder, version="1.34"):
        self.folder, self.kubeconfig = folder, folder / "kubeconfig"
        self.bin = CACHE / f"k8s-{version}/bin"
        self.env = {"PATH": os.environ["PATH"], "K8S_BIN": str(self.bin), "HOME": str(folder / "cache")}
        self.env["KUBECONFIG"] = str(self.kubeconfig)
        self.env |= {name: os.environ.get(name, "") for name in ["GOGC", "GOMAXPROCS"]}
        self.local, self.chart = threading.local(), CHART

    def control(self, verb, flags=""):
        # With no kube-proxy, the API server picks among a Service's endpoints itself.
        env = {**self.env, "APISERVER_FLAGS": f"--enable-aggregator-routing {flags}"}
        run(ROOT / "scripts/cluster/control-plane.sh", verb, self.folder, env=env)
        self.local.connection = None
        return self

    def restart_with(self, change):
        """Restarts the API server with the flags that `change` makes of its present ones."""
        file = self.folder / "apiserver.flags"
        file.write_text("\n".join(map(str, change(file.read_text().splitlines()))) + "\n")
        self.control("restart")

    def use_issuer(self, url):
        keys = f"--service-account-jwks-uri={url}/openid/v1/jwks"
        self.restart_with(
            lambda flags: [f"--service-account-issuer={url}", *flags, keys, f"--api-audiences={self.url}"]
        )

    def rotate_signing_key(self):
        """Signs with a new key at once, and keeps the old ones valid."""
        key = self.folder / f"pki/sa-{next(COUNTER)}.key"
        run("openssl", "genrsa", "-out", key, "2048")
        self.restart_with(
            lambda flags: [*flags, "--service-account-key-file", key, "--service-account-signing-key-file", key]
        )

    @property
    def url(self):
        return (self.folder / "url").read_text().strip()

    @property
    def ca(self):
        return self.folder / "pki/ca.crt"

    def kubectl(self, *words, **options):
        return run(self.bin / "kubectl", *words, env=self.env, **options)

    def helm(self, *words, **options):
        return run(self.bin / "helm", *words, env=self.env, **options)

    def podvisa(self, *words, env=None, **options):
        return run(BINARY, *words, env={**self.env, **(env or {})}, **options)

    def install(self, values, *flags, **options):
        words = [
            "upgrade",
            "--install",
            "podvisa",
            self.chart,
            "-n",
            "podvisa",
            "--create-namespace",
            "--reset-values",
            "-f",
            "-",
        ]
        return self.helm(*words, *flags, stdin=yaml.safe_dump(values), **options)

    def tls_context(self):
        context = ssl.create_default_context(cafile=self.ca)
        context.load_cert_chain(self.folder / "pki/admin.crt", self.folder / "pki/admin.key")
        return context

    def call(self, method, path, body=None):
        # The API server closes idle connections.
        if not getattr(self.local, "connection", None) or time.monotonic() - self.local.used > 30:
            self.local.connection = http.client.HTTPSConnection(self.url[8:], context=self.tls_context(), timeout=60)
        self.local.used = time.monotonic()
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            self.local.connection.request(method, path, body and json.dumps(body), {"Content-Type": kind})
            response = self.local.connection.getresponse()
            text = response.read()
        except (OSError, http.client.HTTPException) as error:
            self.local.connection = None
            raise ConnectionError(error) from error
        body = json.loads(text) if text.startswith(b"{") else {"message": text.decode()}
        return Reply(response.status, body, response.headers.get_all("Warning") or [])

    def get(self, namespace, what):
        return self.call("GET", f"/api/v1/namespaces/{namespace}/{what}")

    def patch(self, namespace, what, body):
        return self.call("PATCH", f"/api/v1/namespaces/{namespace}/{what}", body).must()

    def delete(self, namespace, what):
        return self.call("DELETE", f"/api/v1/namespaces/{namespace}/{what}").must()

    def create(self, namespace, thing, dry_run=False):
        path = f"/{NAMESPACED.get(thing['kind'], 'api/v1')}/namespaces/{namespace}/{thing['kind'].lower()}s"
        return self.call("POST", path + ("?dryRun=All" if dry_run else ""), thing)

    def namespace(self, stem="test", annotations=None, labels=None):
        """Makes a new one, with the ServiceAccount that a controller would add."""
        name = f"{stem}-{next(COUNTER)}"
        metadata = {"name": name, "annotations": annotations, "labels": labels}
        self.call("POST", "/api/v1/namespaces", {"metadata": metadata}).must()
        self.create(name, {"kind": "ServiceAccount", "metadata": {"name": "default"}})
        return name

    def account(self, namespace, annotations=None, name="app"):
        reply = self.create(
            namespace, {"kind": "ServiceAccount", "metadata": {"name": name, "annotations": annotations}}
        )
        reply.must()
        return reply

    def annotate(self, namespace, annotations, name="app"):
        self.patch(namespace, f"serviceaccounts/{name}", {"metadata": {"annotations": annotations}})

    def token(self, namespace, name, audience=None):
        request = {"spec": {"audiences": audience and [audience], "expirationSeconds": 7200}}
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        return self.call("POST", path, request).must()["status"]["token"]

    def kubeconfig_for(self, namespace, name, url=None):
        path = self.folder / f"kubeconfig-{next(COUNTER)}"
        config = yaml.safe_load(self.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": self.token(namespace, name)}
        config["clusters"][0]["cluster"]["server"] = url or self.url
        path.write_text(yaml.safe_dump(config))
        return path

    def define(self, group, kind, version="v1", scope="Namespaced"):
        """Adds a kind that takes any fields, and returns once it is served."""
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        plural = f"{kind.lower()}s"
        spec = {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}}
        spec["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
        definition = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
        self.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        until(lambda: self.call("GET", f"/apis/{group}/{version}/{plural}").ok)

    def set_membership(self, spec):
        self.define("hub.gke.io", "Membership", scope="Cluster")
        membership = {"apiVersion": "hub.gke.io/v1", "kind": "Membership", "metadata": {"name": "membership"}}
        self.kubectl("apply", "-f", "-", stdin=json.dumps({**membership, "spec": spec}))

    def fill(self, count, create):
        """Calls `create` with each number below `count`, from several threads."""
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(create, range(count)))
