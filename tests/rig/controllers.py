"""The real kube-controller-manager, and a stand-in for the kubelet that only says whether pods are ready."""

import subprocess
import threading
from contextlib import suppress
from datetime import UTC, datetime

RUNNING = "deployment,replicaset,replicationcontroller,statefulset,daemonset,disruption,garbagecollector"


class Controllers:
    def __init__(self, cluster):
        self.cluster, self.closed = cluster, threading.Event()
        self.is_ready = lambda pod: True

    def __enter__(self):
        flags = [f"--kubeconfig={self.cluster.kubeconfig}", "--secure-port=0", "--leader-elect=false"]
        with (self.cluster.folder / "log/controllers.log").open("w") as log:
            self.process = subprocess.Popen(
                [self.cluster.bin / "kube-controller-manager", *flags, f"--controllers={RUNNING}"],
                stderr=log,
                env=self.cluster.env,
            )
        self.kubelet = threading.Thread(target=self.keep_reporting)
        self.kubelet.start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self.kubelet.join()
        self.process.kill()
        self.process.wait()

    def keep_reporting(self):
        while not self.closed.wait(0.3):
            with suppress(OSError):
                for pod in self.cluster.call("GET", "/api/v1/pods").body.get("items", []):
                    if pod["metadata"]["namespace"] != "podvisa":
                        self.report(pod)

    def report(self, pod):
        wanted, metadata = str(self.is_ready(pod)), pod["metadata"]
        if readiness(pod) != wanted:
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            conditions = [{"type": "Ready", "status": wanted, "lastTransitionTime": now}]
            patch = {"metadata": {"uid": metadata["uid"]}, "status": {"phase": "Running", "conditions": conditions}}
            self.cluster.call(
                "PATCH", f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}/status", patch
            )


def readiness(pod):
    return next((each["status"] for each in pod["status"].get("conditions", []) if each["type"] == "Ready"), None)
