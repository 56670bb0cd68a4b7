"""Workloads of several kinds around one pod, and who owns them."""

from . import pod


def template(account="app", labels=None, **options):
    made = pod(account, labels={"app": "app", **(labels or {})}, **options)
    return {"metadata": {"labels": made["metadata"]["labels"]}, "spec": made["spec"]}


def workload(kind, pods, **metadata):
    spec = {"template": pods, "selector": {"matchLabels": {"app": "app"}}}
    if kind in ("Job", "CronJob"):
        spec = {"template": pods | {"spec": pods["spec"] | {"restartPolicy": "Never"}}}
    if kind == "CronJob":
        spec = {"schedule": "@daily", "jobTemplate": {"spec": spec}}
    if kind == "Pod":
        return pods | {"apiVersion": "v1", "kind": kind, "metadata": pods["metadata"] | {"name": "app", **metadata}}
    version = {"Job": "batch/v1", "CronJob": "batch/v1", "Fleet": "example.com/v1"}.get(kind, "apps/v1")
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "app", **metadata}, "spec": spec}


def owned_by(owner):
    reference = {key: owner[key] for key in ["apiVersion", "kind"]} | {"controller": True}
    return {"ownerReferences": [reference | {key: owner["metadata"][key] for key in ["name", "uid"]}]}
