"""Real clusters, and local stand-ins for the clouds' token services."""

import os
import subprocess
import time
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ["PODVISA_CACHE"])
BINARY = Path(os.environ.get("PODVISA_BIN", ROOT / "target/debug/podvisa"))
CHART = ROOT / "charts/podvisa"
EXAMPLE_CONFIG = yaml.safe_load((ROOT / "examples/podvisa.conf").read_text())
ROLE = "eks.amazonaws.com/role-arn"


def arn(name):
    return f"arn:aws:iam::111122223333:role/{name}"


def run(*words, stdin=None, check=True, env=None, timeout=300):
    words = [str(word) for word in words]
    done = subprocess.run(words, input=stdin or "", capture_output=True, text=True, env=env, timeout=timeout)
    assert not check or done.returncode == 0, f"{words}\n{done.stdout}\n{done.stderr}"
    return done


def until(probe, seconds=30):
    """Polls until `probe` returns something true, and returns that."""
    end = time.monotonic() + seconds
    while True:
        began = time.monotonic()
        try:
            if result := probe():
                return result
        except (OSError, KeyError) as error:
            result = error
        assert time.monotonic() < end, f"still {result!r} after {seconds} s"
        # A costly probe must leave the CPU to what it is waiting for.
        time.sleep(min(max(0.05, time.monotonic() - began), 1))


def pod(account="app", name=None, labels=None, annotations=None, container=None, **spec):
    metadata = {"name": name} if name else {"generateName": "pod-"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {**metadata, "labels": labels or {}, "annotations": annotations or {}},
        "spec": {
            "serviceAccountName": account,
            "containers": [{"name": "app", "image": "busybox:1.37", **(container or {})}],
            **spec,
        },
    }


def env_of(pod, container=0):
    return {each["name"]: each.get("value") for each in pod["spec"]["containers"][container].get("env", [])}
