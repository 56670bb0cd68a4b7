"""The chart installed by Helm, with its replicas run as local processes.

They get the Deployment's own arguments, config and RBAC. This file stands in for the kubelet
and for the endpoints controller, and for nothing else.
"""

import itertools
import json
import re
import signal
import subprocess
import threading
import urllib.request
from pathlib import Path

from . import BINARY, pod, until
from .isolation import POD_NETWORK

ADDRESSES = itertools.cycle(range(2, 250))


def memory(process, field="VmHWM"):
    """In MiB. The default is the peak."""
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def cpu_seconds(process):
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{process.pid}/task").glob("*/schedstat")) / 1e9


class Replica:
    def __init__(self, cluster, args, command=None):
        self.address = f"{POD_NETWORK}.{next(ADDRESSES)}"
        self.log = cluster.folder / f"log/podvisa-{self.address}.log"
        self.stopping = False
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*(command or [BINARY]), *args, f"--bind={self.address}"], stderr=log, env={}
            )

    def fetch(self, path):
        with urllib.request.urlopen(f"http://{self.address}:9999{path}", timeout=5) as response:
            return response.read().decode()

    def ready(self):
        try:
            return self.fetch("/readyz") == "ok"
        except OSError:
            return False

    def metric(self, series):
        """Raises KeyError for a series that is not there."""
        return float(dict(line.rsplit(" ", 1) for line in self.fetch("/metrics").splitlines())[series])

    def memory(self, field="VmHWM"):
        return memory(self.process, field)

    def assert_memory_is_bounded(self):
        """Leaves out the mapped binary, which is far larger in a debug build. A release build's adds under 20 MiB."""
        peak = self.memory() - self.memory("RssFile")
        assert peak < 44, f"{peak:.0f} MiB beside the binary"
        return peak

    def terminate(self):
        self.stopping = True
        self.process.send_signal(signal.SIGTERM)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Release:
    def __init__(self, cluster):
        self.cluster, self.replicas, self.values = cluster, [], None
        self.closed, self.lock, self.routed = threading.Event(), threading.Lock(), None

    def __enter__(self):
        self.router = threading.Thread(target=self.keep_routing)
        self.router.start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self.router.join()
        self.stop()

    def install(self, values=None, **config):
        # Most of an upgrade's time goes into Helm's own check of the objects, which test_chart.py runs for every option.
        flags = [] if self.values is None else ["--disable-openapi-validation"]
        self.values = {**(values or {}), **({"config": config} if config else {})}
        self.cluster.install(self.values, *flags)
        self.cluster.create("podvisa", {"kind": "ServiceAccount", "metadata": {"name": "default"}})
        return self

    def run(self, values=None, replicas=1, args=(), **config):
        """Replaces whatever ran before, and waits until reviews arrive."""
        self.stop()
        self.install(values, **config)
        for _ in range(replicas):
            self.start(*args)
        self.wait()
        return self

    def start(self, *extra, api=None, wait=True, binary=BINARY):
        deployment = self.cluster.call("GET", "/apis/apps/v1/namespaces/podvisa/deployments/podvisa").must()
        kubeconfig = self.cluster.kubeconfig_for("podvisa", "podvisa", api)
        args = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
        replica = Replica(self.cluster, [*args, f"--kubeconfig={kubeconfig}", *extra], [binary])
        self.replicas.append(replica)
        if wait:
            until(lambda: replica.ready() or replica.process.poll() is not None, 60)
            assert replica.ready(), replica.log.read_text()
            self.route()
        return replica

    def stop(self):
        for replica in self.replicas:
            replica.kill()
        self.replicas = []

    def reviews(self):
        reply = self.cluster.create("default", pod("default"), dry_run=True)
        return reply.ok and "podvisa.dev/injected" in reply.body["metadata"].get("labels", {})

    def wait(self):
        until(lambda: all(self.reviews() for _ in range(5)))

    def route(self):
        with self.lock:
            ready = [replica.address for replica in list(self.replicas) if not replica.stopping and replica.ready()]
            if ready != self.routed:
                publish(self.cluster, ready)
                self.routed = ready

    def keep_routing(self):
        while not self.closed.wait(0.5):
            try:
                if self.values is not None:
                    self.route()
            except (OSError, AssertionError):
                continue  # The API server is being restarted, or the namespace is not there yet.

    def metrics(self, series):
        return [replica.metric(series) for replica in self.replicas]

    def logs(self):
        return [json.loads(line) for replica in self.replicas for line in replica.log.read_text().splitlines()]


def publish(cluster, addresses):
    """The API server reads Endpoints up to 1.33, and EndpointSlices after that."""
    metadata, ports = {"name": "podvisa"}, [{"name": "https", "port": 10250}]
    subsets = [{"addresses": [{"ip": address} for address in addresses], "ports": ports}] if addresses else []
    endpoint_slice = {
        "metadata": {**metadata, "labels": {"kubernetes.io/service-name": "podvisa"}},
        "addressType": "IPv4",
        "ports": ports,
        "endpoints": [{"addresses": [address], "conditions": {"ready": True}} for address in addresses],
    }
    for path, body in [
        ("/api/v1/namespaces/podvisa/endpoints", {"metadata": metadata, "subsets": subsets}),
        ("/apis/discovery.k8s.io/v1/namespaces/podvisa/endpointslices", endpoint_slice),
    ]:
        if not cluster.call("PATCH", f"{path}/podvisa", body).ok:
            cluster.call("POST", path, body).must()
