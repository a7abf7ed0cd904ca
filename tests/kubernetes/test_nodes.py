"""Nodes as hosts, on a real API server. Most of these nodes have no kubelet."""

import json
import shutil

from allotd.client import HostRemove, JobSubmit, Part
from tests.broker.processes import eventually
from tests.kubernetes.cluster import NAMESPACE, NODE, NODE_ADDRESS
from tests.kubernetes.site import SECONDS, SMALL, path_of

GIB = 1 << 30


def test_a_host_follows_its_node_and_the_others_pods_there(site):
    offered = {"cpu": "8", "memory": "16Gi", "nvidia.com/gpu": "4", "ephemeral-storage": "10Gi", "hugepages-2Mi": "0"}
    node = site.add_node("a", offered, {"zone": "east"})
    early = site.add_others_pod("early", node, {"cpu": "1500m", "memory": "1Gi"})
    site.start_executor()
    host = site.host(node)
    assert host["resources"] == {"cpu": 6.5, "memory": 15 * GIB, "gpu": 4, "disk": 10 * GIB}
    assert (host["state"], host["labels"]["zone"]) == ("ready", "east")

    late = site.add_others_pod("late", node, {"nvidia.com/gpu": "3"})
    site.await_host(node, lambda host: host["resources"]["gpu"] == 1)
    task = site.submit("two", resources={"gpu": 2}, host=node)
    site.cluster.call("DELETE", path_of(late))  # it has its GPUs until it has gone
    site.set_status(early, phase="Succeeded")
    site.await_host(node, lambda host: host["resources"]["cpu"] == 8)
    assert site.events(task, "task.assigned") == []
    site.force_delete(late)
    assert site.pod_of(task)["spec"]["containers"][0]["resources"]["requests"] == {"nvidia.com/gpu": "2"}
    assert site.host(node)["resources"]["gpu"] == 4  # the pool counts its own pod


def test_cordons_and_unreadiness_keep_new_work_off_and_leave_what_runs(site):
    node = site.add_node("a")
    site.start_executor()
    running = site.submit("running", host=node)
    site.pod_of(running)

    def ready(status):
        return {"status": {"conditions": [{"type": "Ready", "status": status}]}}

    for name, path, out, back in (
        ("cordoned", "", {"spec": {"unschedulable": True}}, {"spec": {"unschedulable": False}}),
        ("not ready", "/status", ready("Unknown"), ready("True")),
    ):
        site.cluster.call("PATCH", f"/api/v1/nodes/{node}{path}", out)
        site.await_host(node, lambda host: host["state"] != "ready")
        assert f"unable to run tasks: its node is {name}" in site.allotd("hosts", node).stdout.decode()
        task = site.submit(name.replace(" ", "-"), host=node)
        assert site.events(task, "task.assigned") == []
        site.cluster.call("PATCH", f"/api/v1/nodes/{node}{path}", back)
        site.pod_of(task)
    assert site.events(running, "task.evicted") == []


def test_a_taint_has_to_be_tolerated_and_the_kubelet_then_admits_the_pod(site):
    taints = [{"key": "team", "value": "ml", "effect": "NoExecute"}, {"key": "soft", "effect": "PreferNoSchedule"}]
    site.cluster.call("PATCH", f"/api/v1/nodes/{NODE}", {"spec": {"taints": taints}})
    site.callback(site.cluster.call, "PATCH", f"/api/v1/nodes/{NODE}", {"spec": {"taints": []}})
    site.start_executor()
    plain = site.submit("plain")
    tolerant = site.submit("tolerant", tolerate=["team=ml"])
    assert tolerant.outcome(SECONDS).reason == "FINISHED"
    assert site.events(tolerant, "task.evicted") == site.events(plain, "task.assigned") == []


def test_work_that_a_cluster_cannot_run_waits_for_an_agent(site):
    site.start_executor()
    shared_gpu = site.submit("share", resources={"gpu": 0.5})
    no_image = site.submit("bare", meta={"image": None, "command": "true"}, require={})
    assert site.events(shared_gpu, "task.assigned") == site.events(no_image, "task.assigned") == []
    assert b"runs only containers" in site.allotd("explain", shared_gpu.id).stdout
    site.start_agent()
    assert no_image.outcome(SECONDS).host == site.name


def test_with_host_ports_a_rank_on_an_agent_meets_one_in_a_pod(site):
    def enforce(level):
        site.cluster.kubectl("label", "--overwrite", "ns", NAMESPACE, f"pod-security.kubernetes.io/enforce={level}")

    enforce("privileged")
    site.callback(enforce, "baseline")
    site.start_executor("--host-ports")
    site.start_agent()
    listen = site.meta('nc -l -p "$MASTER_PORT" -e echo met')
    connect = f'until {shutil.which("busybox")} nc "$MASTER_ADDR" "$MASTER_PORT" 2>/dev/null; do sleep 0.2; done'
    parts = [
        Part("first", SMALL, ports=1, require={"host": NODE}, meta=listen),
        Part("second", SMALL, require={"host": site.name}, meta={"command": f"echo $MASTER_ADDR; {connect}"}),
    ]
    job = site.send(JobSubmit(f"{site.name}-gang", parts))
    assert job.outcome(SECONDS).reason == "FINISHED"
    assert site.logs(job) == f"[second/0] {NODE_ADDRESS}\n[second/0] met\n"


def test_a_node_that_vanishes_hands_its_tasks_back_and_leaves_the_pool(site):
    executor = site.start_executor()
    for name in ("seen", "unseen"):
        node = site.add_node(name)
        task = site.submit(name, host=node)
        site.set_status(site.pod_of(task), phase="Running")
        if name == "unseen":
            executor.kill()
        site.cluster.call("DELETE", f"/api/v1/nodes/{node}")
        if name == "unseen":
            site.start_executor()
        assert site.await_eviction(task)["result"] == {"error": "its node was deleted"}
        assert eventually(lambda node=node: site.host(node) is None)
        assert site.pods() == [] and site.events(task, "task.failed") == []


def test_a_node_that_is_no_longer_selected_finishes_what_it_runs(site):
    chosen, other = site.add_node("chosen", labels={"batch": "yes"}), site.add_node("other")
    site.start_executor("--selector", "batch in (yes)")
    assert site.host(other) is None
    task = site.submit("last", host=chosen)
    pod = site.pod_of(task)
    site.cluster.call("PATCH", f"/api/v1/nodes/{chosen}", {"metadata": {"labels": {"batch": None}}})
    site.await_host(chosen, lambda host: host["state"] != "ready")
    site.set_status(pod, phase="Succeeded")
    assert task.outcome(SECONDS).reason == "FINISHED"
    assert eventually(lambda: site.host(chosen) is None)


def test_a_node_gets_no_more_pods_than_it_may_have(site):
    node = site.add_node("small", {"cpu": "4", "pods": "3"})
    site.add_others_pod("daemon", node, {})
    site.start_executor()
    tasks = [site.submit(f"n{n}", host=node) for n in range(3)]
    site.await_host(node, lambda host: host["state"] != "ready")
    first, _ = site.pods()
    site.set_status(first, phase="Succeeded")
    site.pod_of(tasks[2])
    assert not any(site.events(task, "task.evicted") for task in tasks)


def test_two_executors_serve_one_pool_under_their_own_names(site):
    node = site.add_node("a", labels={"site": site.name})
    for cluster in ("east", "west"):
        site.start_executor("--cluster", cluster, "--selector", f"site={site.name}")
    tasks = [site.submit(cluster, require={"cluster": cluster}) for cluster in ("east", "west")]
    assert [task.placed(SECONDS).host for task in tasks] == [f"east/{node}", f"west/{node}"]
    assert len({site.pod_of(task)["metadata"]["labels"]["allotd/executor"] for task in tasks}) == 2


def test_a_host_that_is_removed_by_hand_loses_its_pods_and_comes_back(site):
    site.start_executor("--lease", "6s")
    task = site.submit("removed", f"await {site.name}", SMALL)
    site.await_start(task)
    site.client().apply(HostRemove(NODE))
    site.await_start(task, attempt=2)
    assert [json.loads(pod["metadata"]["annotations"]["allotd/attempt"])["task"]["attempt"] for pod in site.pods()] == [
        2
    ]
