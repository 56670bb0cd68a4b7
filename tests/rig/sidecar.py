"""How to start `podvisa metadata`, and one such process with a client, for measuring and profiling."""

import http.client
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from .clouds import Clouds, subject
from .sdks import REPORTER, fleet

PORT = 16321
ACCOUNT = "/computeMetadata/v1/instance/service-accounts/default"


def trusted(cluster, clouds, folder, namespace, audiences, email):
    """Writes a token that `clouds` accepts. Returns the flags that make a sidecar use it."""
    clouds.trust_google(*audiences, subject(namespace, "default"), email)
    (folder / "token").write_text(cluster.token(namespace, "default", audiences[1]))
    impersonate = [f"--impersonate={email}"] if email else []
    return [f"--token-file={folder}/token", f"--audience={audiences[0]}", *impersonate]


def connect():
    return http.client.HTTPConnection("127.0.0.1", PORT)


def get(path, connection=None, status=200):
    """Returns the milliseconds that the answer took."""
    connection, began = connection or connect(), time.monotonic()
    connection.request("GET", path, headers={"Metadata-Flavor": "Google"})
    response = connection.getresponse()
    body = response.read()
    assert response.status == status, (path, response.status, body)
    return (time.monotonic() - began) * 1000


class Sidecar:
    """It impersonates, which runs the most code. `command` ends in the binary."""

    def __init__(self, cluster, folder, *command):
        self.clouds = Clouds(cluster, folder)
        flags = trusted(cluster, self.clouds, folder, cluster.namespace(), fleet(), REPORTER)
        flags += [f"--port={PORT}", "--project-id=acme", "--project-number=42", "--cluster-name=edge-1"]
        # By name, so that the resolver runs, as it does in a pod.
        env = self.clouds.env() | {"HTTPS_PROXY": self.clouds.url.replace("127.0.0.1", "localhost")}

        began = time.monotonic()
        self.process = subprocess.Popen([*command, "metadata", *flags], env=env, stderr=(folder / "log").open("w"))
        while socket.socket().connect_ex(("127.0.0.1", PORT)):
            assert self.process.poll() is None, (folder / "log").read_text()
            time.sleep(0.0005)
        get("/")
        self.ready_ms = (time.monotonic() - began) * 1000

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    def rush(self):
        """Asks for a token on 100 connections at once. Returns the hosts that the sidecar then called."""
        self.clouds.delay, self.clouds.calls = 0.2, []
        with ThreadPoolExecutor(100) as pool:
            list(pool.map(get, [f"{ACCOUNT}/token"] * 100))
        self.clouds.delay = 0
        return [call["host"] for call in self.clouds.calls]

    def tour(self):
        """Asks for one of each kind of answer, a retried one and a refused one included."""
        for entry in ["token", "token?scopes=a,b", "identity?audience=x", "email", "", "?recursive=true"]:
            get(f"{ACCOUNT}/{entry}")
        get(ACCOUNT, status=301)
        get(f"{ACCOUNT}/nothing", status=404)
        self.clouds.failures = 1
        get(f"{ACCOUNT}/token?scopes=retried")
        self.clouds.accounts.clear()
        get(f"{ACCOUNT}/token?scopes=refused", status=403)
