"""Measures the release binary beside a real API server. `scripts/bench` runs it. It judges no figure."""

import asyncio
import copy
import json
import os
import re
import shutil
import signal
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rig import BINARY, ROLE, ROOT, arn, env_of, isolation, pki, pod, run, until
from rig.cluster import Cluster
from rig.release import Release, memory
from rig.sidecar import ACCOUNT, Sidecar, connect, get

REVIEW = json.loads((ROOT / "benches/review.json").read_text())
POD = REVIEW["request"]["object"]


def cpu_seconds(process):
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{process.pid}/task").glob("*/schedstat")) / 1e9


def review(account="app", times=1):
    made = copy.deepcopy(REVIEW)
    thing = made["request"]["object"]
    thing["spec"]["serviceAccountName"] = account
    thing["spec"]["containers"] = [
        {**each, "name": f"c{n}"} for n, each in enumerate(thing["spec"]["containers"] * times)
    ]
    thing["metadata"]["managedFields"] *= times
    return json.dumps(made, separators=(",", ":"))


class Bench:
    def __init__(self, folder, cluster, release):
        self.folder, self.cluster, self.release = folder, cluster, release
        cluster.kubectl("create", "namespace", "bench")
        cluster.account("bench", {ROLE: arn("app")})
        cluster.fill(1000, lambda n: cluster.account("bench", {ROLE: arn(f"r{n}")}, f"a{n}"))

    def h2load(self, url, body, *flags):
        (self.folder / "body").write_text(body)
        out = run(
            "h2load", "--h1", "-d", self.folder / "body", "-H", "content-type: application/json", *flags, url
        ).stdout
        done, good = (int(re.search(pattern, out)[1]) for pattern in [r"(\d+) done", r"(\d+) 2xx"])
        assert good >= done > 0, out
        return good

    def cost(self, process, address, body=None, seconds=5):
        """Microseconds of the server's CPU for one review, over 32 connections."""
        before = cpu_seconds(process)
        count = self.h2load(f"https://{address}:10250/mutate", body or review(), "-c32", f"-D{seconds}")
        return (cpu_seconds(process) - before) / count * 1e6

    def scripted_cost(self, process, address, bodies, reconnect):
        """The same for what h2load cannot send. This client is slower, so compare only within a row."""
        context = ssl._create_unverified_context()

        async def client(mine):
            writer = None
            for body in mine:
                if not writer:
                    reader, writer = await asyncio.open_connection(address, 10250, ssl=context)
                writer.write(
                    f"POST /mutate HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
                )
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                assert b'"allowed":true' in await reader.readexactly(
                    int(re.search(r"(?i)content-length: (\d+)", head)[1])
                )
                if reconnect:
                    writer = writer.close()

        async def clients():
            await asyncio.gather(*(client(bodies[n::32]) for n in range(32)))

        before = cpu_seconds(process)
        asyncio.run(clients())
        return (cpu_seconds(process) - before) / len(bodies) * 1e6

    def cpu(self):
        pair = pki.issue(pki.authority(self.folder / "ca"), self.folder, "podvisa")
        baseline = subprocess.Popen([os.environ["PODVISA_BASELINE"], *pair, "127.0.0.1:10250"])
        cached = self.release.run(lookup="cached").replicas[0]
        fresh = self.release.install().start()
        servers = {
            "baseline": (baseline, "127.0.0.1"),
            "cached": (cached.process, cached.address),
            "default": (fresh.process, fresh.address),
        }
        spread = [review(f"a{n % 1000}") for n in range(10_000)]
        for name, measure in {
            f"{len(review())} bytes": self.cost,
            "ten times the pod": lambda *server: self.cost(*server, review(times=10), 3),
            "1,000 ServiceAccounts": lambda *server: self.scripted_cost(*server, spread, False),
            "a new connection each": lambda *server: self.scripted_cost(*server, [review()] * 2000, True),
        }.items():
            rounds = [[measure(*server) for server in servers.values()] for _ in range(3)]
            medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
            print(
                f"CPU, {name}:",
                ", ".join(f"{n} {m:.0f} µs ({m / medians[0]:.2f}x)" for n, m in zip(servers, medians, strict=True)),
            )
        for replica in [cached, fresh]:
            assert replica.metric('podvisa_reviews_total{cloud="aws",outcome="injected"}') > 10_000
        print(f"peak memory under that load: {fresh.memory():.1f} MiB")
        baseline.kill()
        for count in [100, 1000]:
            bindings = [{"namespaces": [f"team-{n}-*"]} for n in range(count)]
            [replica] = self.release.run({"guard": {"enabled": False}}, lookup="cached", bindings=bindings).replicas
            print(f"CPU, cached, past {count} bindings: {self.cost(replica.process, replica.address):.0f} µs")

    def latency(self):
        cluster, log = self.cluster, self.folder / "times"
        cluster.kubectl(
            "create", "rolebinding", "bench", "-n", "bench", "--clusterrole=cluster-admin", "--serviceaccount=bench:a0"
        )
        bearer = f"authorization: Bearer {cluster.token('bench', 'a0')}"
        large = {**POD, "metadata": {"generateName": "app-", "labels": POD["metadata"]["labels"]}}
        cluster.account("bench", name="plain")

        def median_ms(thing):
            log.unlink(missing_ok=True)
            url = f"{cluster.url}/api/v1/namespaces/bench/pods?dryRun=All"
            self.h2load(url, json.dumps(thing), "-n60", "-H", bearer, f"--log-file={log}")
            return statistics.median(int(line.split()[2]) / 1000 for line in log.read_text().splitlines()[10:])

        for name, values, account in [
            ("cached, a pod that gets only the label", {"config": {"lookup": "cached"}}, "plain"),
            ("cached", {"config": {"lookup": "cached"}}, "app"),
            ("default", {}, "app"),
            ("default, guard off", {"guard": {"enabled": False}}, "app"),
        ]:
            self.release.run(values)
            time.sleep(1.5)
            for size, thing in [("small", pod()), ("10 KB", large)]:
                thing = {**thing, "spec": {**thing["spec"], "serviceAccountName": account, "serviceAccount": account}}
                assert ("AWS_ROLE_ARN" in env_of(cluster.create("bench", thing, dry_run=True).must())) == (
                    account == "app"
                )
                # The skip label keeps a pod from the webhook and the guard. Short turns cancel the machine's drift.
                skipped = {
                    **thing,
                    "metadata": {**thing["metadata"], "labels": {"eks.amazonaws.com/skip-pod-identity-webhook": ""}},
                }
                turns = [(median_ms(skipped), median_ms(thing)) for _ in range(15)]
                without, served = (statistics.median(column) for column in zip(*turns, strict=True))
                ratio = statistics.median(served / without for without, served in turns)
                print(f"dry-run create, {name}, {size}: {served:.2f} ms against {without:.2f} ms ({ratio:.2f}x)")

    def scale(self):
        cluster, release = self.cluster, self.release
        values, namespaces = {"webhook": {"warnings": False}}, [cluster.namespace("many") for _ in range(20)]

        def grow(start, end):
            cluster.fill(
                end - start,
                lambda n: cluster.account(namespaces[n % 20], {ROLE: arn(f"role-{start + n}")}, f"account-{start + n}"),
            )
            release.stop()
            replica = release.install(values, lookup="cached").start(wait=False)
            began = time.monotonic()
            until(replica.ready, 60)
            ready, peak = time.monotonic() - began, replica.memory()
            cost = self.cost(replica.process, replica.address)
            print(
                f"{end + 1000} ServiceAccounts: ready in {ready:.1f} s, peak {peak:.1f} MiB; CPU, cached: {cost:.0f} µs"
            )

        release.install(values)
        grow(0, 1000)
        grow(1000, 19_000)
        [replica] = release.run(values).replicas
        # A restart alone may let the watch resume. A write in between makes its version too old.
        replica.process.send_signal(signal.SIGSTOP)
        cluster.control("restart")
        until(lambda: cluster.create("bench", {"kind": "ServiceAccount", "metadata": {"name": "late"}}).ok)
        cluster.control("restart")
        replica.process.send_signal(signal.SIGCONT)
        time.sleep(15)
        assert replica.metric('podvisa_watch_live{resource="serviceaccounts"}') == 1
        print(f"the same, after a relist: peak {replica.memory():.1f} MiB")

        def add_pods(start, end):
            spec = {**POD["spec"], "containers": POD["spec"]["containers"][:1]}
            cluster.fill(
                end - start,
                lambda n: cluster.create(
                    namespaces[n % 20], {**pod(), "spec": {**spec, "serviceAccountName": f"account-{n % 1000}"}}
                ).must(),
            )

        release.wait()
        add_pods(0, 5000)
        began, done = time.monotonic(), cluster.podvisa("doctor", "-A")
        assert "no fault in 5000 pods" in done.stdout and "checked 4000 pods" in done.stderr
        print(f"doctor -A over 5,000 pods: {time.monotonic() - began:.1f} s")
        add_pods(5000, 20_000)
        restarted = release.start()
        until(lambda: restarted.metric('podvisa_watch_live{resource="pods"}'), 120)
        print(
            f"with 20,000 pods too: peak {replica.memory():.1f} MiB while they were made, {restarted.memory():.1f} MiB on a cold start"
        )

    def sidecar(self):
        self.release.stop()
        # How much the kernel maps for each touched page depends on how the file got into its cache.
        for state in ["just unpacked", "not cached", "read whole"]:
            binary = self.folder / state.replace(" ", "-")
            with BINARY.open("rb") as source, binary.open("wb") as target:
                shutil.copyfileobj(source, target, 32 << 10)  # As containerd writes a layer.
                target.flush()
                if state != "just unpacked":
                    os.fsync(target.fileno())
                    os.posix_fadvise(target.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            binary.chmod(0o755)
            if state == "read whole":
                run("cksum", binary)

            with Sidecar(self.cluster, self.folder, binary) as sidecar:
                connection = connect()
                times = sorted(get(f"{ACCOUNT}/token", connection) for _ in range(2000))
                sidecar.tour()
                print(
                    f"sidecar, {state}: ready in {sidecar.ready_ms:.0f} ms;",
                    f"cached token median {times[1000]:.2f} ms, p99 {times[1980]:.2f} ms;",
                    f"{memory(sidecar.process):.1f} MiB resident, {memory(sidecar.process, 'RssAnon'):.1f} private",
                )
            with Sidecar(self.cluster, self.folder, binary) as sidecar:
                print(f"  100 first requests at once call {sidecar.rush()}; peak {memory(sidecar.process):.1f} MiB")

    def soak(self):
        [replica] = self.release.run().replicas
        resident = []
        for _ in range(10):
            self.cost(replica.process, replica.address, seconds=60)
            resident.append(f"{replica.memory('VmRSS'):.1f}")
        print(
            f"soak: {replica.metric('podvisa_review_duration_seconds_count'):.0f} reviews; MiB after each minute:",
            *resident,
        )


def main(parts):
    isolation.enter()
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(Path(folder, "cluster")).control("up")
        try:
            with Release(cluster) as release:
                [replica] = release.run().replicas
                time.sleep(3)
                print(f"binary: {BINARY.stat().st_size / 1e6:.1f} MB; peak memory, idle: {replica.memory():.1f} MiB")
                bench = Bench(Path(folder), cluster, release)
                for part in parts or ["cpu", "latency", "sidecar", "soak", "scale"]:
                    getattr(bench, part)()
        finally:
            cluster.control("down")


if __name__ == "__main__":
    main(sys.argv[1:])
