"""Measures `podvisa identities` and `trust` on a large cluster. `scripts/bench identities` runs it. It judges no figure."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from rig import BINARY, ROLE, ROOT, arn, isolation, pod
from rig.cluster import Cluster
from rig.release import Release, memory

ACCOUNTS, PODS, NAMESPACES, ROLES = 20_000, 5_000, 20, 1_000
SPEC = json.loads((ROOT / "benches/review.json").read_text())["request"]["object"]["spec"]


def measure(cluster, *words):
    """Seconds, peak MiB and the output of one run."""
    with tempfile.TemporaryFile("w+") as out:
        began, peak = time.monotonic(), 0
        process = subprocess.Popen([BINARY, *words], env=cluster.env, stdout=out)
        # The kernel's own figure at exit would include what Python held when it forked.
        while process.poll() is None:
            try:
                peak = memory(process)
            except (TypeError, OSError):
                pass  # It is exiting.
            time.sleep(0.005)
        seconds = time.monotonic() - began
        assert process.returncode == 0
        out.seek(0)
        return seconds, peak, out.read()


def report(cluster, *words):
    seconds, peaks, outputs = zip(*(measure(cluster, *words) for _ in range(3)), strict=True)
    print(
        f"{' '.join(os.path.basename(word) for word in words)}: median {statistics.median(seconds):.1f} s,",
        f"worst {max(seconds):.1f} s, peak {max(peaks):.0f} MiB",
    )
    return outputs[-1]


def fill(cluster):
    namespaces = [cluster.namespace("many") for _ in range(NAMESPACES)]

    def add_account(n):
        cluster.account(namespaces[n % NAMESPACES], {ROLE: arn(f"role-{n % ROLES}")}, f"account-{n}")

    def add_pod(n):
        spec = {**SPEC, "containers": SPEC["containers"][:1], "serviceAccountName": f"account-{n}"}
        cluster.create(namespaces[n % NAMESPACES], {**pod(), "spec": spec}).must()

    cluster.fill(ACCOUNTS, add_account)
    with Release(cluster) as release:
        release.run()
        cluster.fill(PODS, add_pod)


def main():
    isolation.enter()
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(Path(folder, "cluster")).control("up")
        try:
            fill(cluster)
            print(f"{ACCOUNTS} ServiceAccounts with {ROLES} roles, and {PODS} pods")
            assert len(report(cluster, "identities", "-A").splitlines()) == ACCOUNTS + 1
            rows = json.loads(report(cluster, "identities", "-A", "-o", "json"))["identities"]
            assert sum(row["pods"] for row in rows) == PODS
            rules = json.loads(report(cluster, "trust", "-A", "--allow=*", "-o", "json"))["rules"]
            roles = [{"Arn": rule["target"], "AssumeRolePolicyDocument": rule["trustPolicy"]} for rule in rules[1:]]
            (path := Path(folder, "roles.json")).write_text(json.dumps({"Roles": roles}))
            assert report(cluster, "identities", "-A", "--rule", str(path)).count("asks for it") == ACCOUNTS
        finally:
            cluster.control("down")


if __name__ == "__main__":
    main()
