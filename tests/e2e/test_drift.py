"""Drift and repair where no controller replaces a pod. `tests/node` has the case where one does."""

from rig import ROLE, arn, pod, until


def test_repair_stops_at_one_pod_when_no_replacement_comes(cluster, release):
    replicas = release.run(replicas=2, drift={"repair": True, "repairInterval": 1}).replicas
    namespace = cluster.namespace()
    cluster.account(namespace)
    for name, kind, policy in [
        ("a", "ReplicaSet", "Always"),
        ("b", "ReplicaSet", "Always"),
        ("c", "StatefulSet", "Always"),
        ("flow", "Workflow", "Never"),
    ]:
        owned = pod(name=name, restartPolicy=policy)
        owned["metadata"]["ownerReferences"] = [
            {"apiVersion": "v1", "kind": kind, "name": "x", "uid": kind, "controller": True}
        ]
        cluster.create(namespace, owned).must()
    cluster.annotate(namespace, {ROLE: arn("app")})

    until(lambda: str(release.logs()).count("has not been replaced yet") >= 3)
    names = [each["metadata"]["name"] for each in cluster.get(namespace, "pods").must()["items"]]
    assert len(names) == 3 and "flow" in names
    assert sorted(replica.metric("podvisa_evictions_total") for replica in replicas) == [0, 1]
    assert [replica.metric('podvisa_drifted_pods{kind="missing"}') for replica in replicas] == [3, 3]

    cluster.annotate(namespace, {ROLE: None})
    until(lambda: all(replica.metric('podvisa_drifted_pods{kind="missing"}') == 0 for replica in replicas))
