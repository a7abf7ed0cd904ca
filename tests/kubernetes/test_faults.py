"""Kills, pauses, outages and throttling. The fixture `site` checks that nothing started twice, and no pod is left."""

import random
import signal
import time

from allotd.kubernetes.naming import FINALIZER
from tests.broker.processes import eventually
from tests.kubernetes.cluster import NAMESPACE, NODE
from tests.kubernetes.site import SECONDS, path_of

FLOW_CONTROL = "/apis/flowcontrol.apiserver.k8s.io/v1"


def finish_on_their_first_attempts(site, tasks):
    assert [task.outcome(SECONDS).reason for task in tasks] == ["FINISHED"] * len(tasks)
    assert sorted(site.starts()) == sorted(f"{task.id} 1" for task in tasks)


def test_work_runs_once_through_kills_at_random_moments(site):
    chance = random.Random(seed := random.randrange(1 << 32))
    print("seed", seed)
    executor = site.start_executor()
    tasks = []
    for round in range(6):
        standby = site.start_executor(until="standing by")
        tasks += [site.submit(f"{round}-{n}", f"echo $TASK_ID; sleep {chance.random():.1f}") for n in range(4)]
        time.sleep(chance.choice([0, 0.02, 1, 3, 4]))
        executor.kill()
        site.await_log(executor := standby, '"ready"')
    finish_on_their_first_attempts(site, tasks)
    assert all(site.logs(task) == f"{task.id}\n" for task in chance.sample(tasks, 8))
    assert len(list(site.here.glob("allotd-output-*"))) == 1


def test_a_copy_that_was_paused_starts_nothing_when_it_wakes(site):
    first = site.start_executor()
    second = site.start_executor(until="standing by")
    first.process.send_signal(signal.SIGSTOP)
    try:
        task = site.submit("once")
        assert task.outcome(SECONDS).reason == "FINISHED"
        assert eventually(lambda: not site.pods())
    finally:
        first.process.send_signal(signal.SIGCONT)  # it now reads the assignment, of which no pod is left
    site.await_log(first, "standing by")
    later = site.submit("later")
    finish_on_their_first_attempts(site, [task, later])
    assert "taken over" not in second.output()


def test_sigterm_hands_over_without_waiting_for_the_lease(site):
    first = site.start_executor("--takeover", "10m")
    second = site.start_executor(until="standing by")
    task = site.submit("long", f"echo one; await {site.name}; echo two")
    site.await_start(task)
    first.stop()
    assert first.process.returncode == 0
    site.await_log(second, '"ready"')
    site.release()
    finish_on_their_first_attempts(site, [task])
    assert site.logs(task) == "one\ntwo\n"


def test_an_outage_of_the_api_server_that_outlasts_the_hosts_lease_evicts_nothing(site):
    site.start_executor("--lease", "6s")
    site.start_executor("--lease", "6s", until="standing by")
    running = site.submit("running", f"echo before; sleep 5; echo during; await {site.name}; echo after")
    ending = site.submit("ending", "sleep 5")
    cancelled = site.submit("cancelled", "sleep 600")
    for task in (running, ending, cancelled):
        site.await_start(task)
    site.cluster.processes["api"].kill()
    try:
        site.client().cancel(cancelled.id)
        assigned = site.submit("assigned")
        site.await_host(NODE, lambda host: host["state"] == "faulty")
        waiting = site.submit("waiting")
        time.sleep(10)
        assert site.events(waiting, "task.assigned") == []
    finally:
        site.cluster.start_api_server()
    assert waiting.outcome(SECONDS).reason == "FINISHED"
    site.release()
    assert [task.outcome(SECONDS).reason for task in (running, ending, assigned)] == ["FINISHED"] * 3
    assert all(start.endswith(" 1") for start in site.starts()) and len(site.starts()) == 5
    assert site.logs(running) == "before\nduring\nafter\n"


def test_what_a_dropped_watch_has_missed_is_made_up(site):
    node = site.add_node("a")
    other = site.add_others_pod("other", node, {"cpu": "3"})
    executor = site.start_executor()
    task = site.submit("unseen", host=node)
    pod = site.pod_of(task)
    executor.process.send_signal(signal.SIGSTOP)
    try:
        site.cluster.restart_api_server()
        site.set_status(pod, phase="Succeeded")
        site.force_delete(other)
        site.cluster.restart_api_server()  # which cannot give a watch what came before its start
    finally:
        executor.process.send_signal(signal.SIGCONT)
    assert task.outcome(SECONDS).reason == "FINISHED"
    site.await_host(node, lambda host: host["resources"] == {"cpu": 4})


def test_pods_are_created_once_while_the_api_server_throttles(site):
    limited = {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    account = {"kind": "ServiceAccount", "serviceAccount": {"namespace": "allotd-system", "name": "allotd-kubernetes"}}
    writes = {"verbs": ["create", "patch", "delete"], "apiGroups": [""], "resources": ["pods"], "namespaces": ["*"]}
    schema = {
        "priorityLevelConfiguration": {"name": site.name},
        "matchingPrecedence": 100,
        "rules": [{"subjects": [account], "resourceRules": [writes]}],
    }
    for kind, spec in ("prioritylevelconfigurations", {"type": "Limited", "limited": limited}), ("flowschemas", schema):
        site.cluster.call("POST", f"{FLOW_CONTROL}/{kind}", {"metadata": {"name": site.name}, "spec": spec})
        site.callback(site.cluster.call, "DELETE", f"{FLOW_CONTROL}/{kind}/{site.name}")
    node = site.add_node("a", {"cpu": "40"})
    site.start_executor().kill()  # so that the next gets all orders at once
    tasks = [site.submit(f"n{n}", host=node) for n in range(20)]
    executor = site.start_executor()
    assert eventually(lambda: len(site.pods()) == len(tasks), SECONDS)
    assert "Too many requests" in executor.output()
    assert not any(site.events(task, "task.evicted") for task in tasks[::5])


def test_a_namespaces_quota_makes_its_pods_wait(site):
    quotas = f"/api/v1/namespaces/{NAMESPACE}/resourcequotas"
    site.cluster.call("POST", quotas, {"metadata": {"name": site.name}, "spec": {"hard": {"pods": "1"}}})
    site.callback(site.cluster.call, "DELETE", f"{quotas}/{site.name}")
    assert eventually(lambda: "used" in site.cluster.call("GET", f"{quotas}/{site.name}")["status"])
    executor = site.start_executor()
    finish_on_their_first_attempts(site, [site.submit(f"n{n}") for n in range(2)])
    assert "exceeded quota" in executor.output()


def test_it_removes_a_pod_of_its_own_that_comes_late_and_touches_no_other(site):
    node = site.add_node("a")
    site.start_executor()
    task = site.submit("original", host=node)
    pod = site.pod_of(task)
    marks = {name: pod["metadata"][name] for name in ("labels", "annotations")}
    lookalike = site.add_others_pod("copy", node, {"cpu": "1"}, marks)
    site.set_status(pod, phase="Succeeded")
    task.outcome(SECONDS)
    assert eventually(lambda: not site.cluster.has(path_of(pod)))

    # As a request would that had been held up somewhere.
    metadata = {name: pod["metadata"][name] for name in ("name", "labels", "annotations", "finalizers")}
    site.cluster.call("POST", f"/api/v1/namespaces/{NAMESPACE}/pods", {"metadata": metadata, "spec": pod["spec"]})
    assert eventually(lambda: "deletionTimestamp" in site.cluster.call("GET", path_of(pod))["metadata"])
    site.force_delete(pod)
    assert eventually(lambda: not site.cluster.has(path_of(pod)))

    assert site.cluster.call("GET", path_of(lookalike)) == lookalike
    assert site.host(node)["resources"] == {"cpu": 3}
    site.force_delete(lookalike)


def test_a_pod_that_a_killed_copy_had_half_removed_keeps_its_whole_output(site):
    first = site.start_executor()
    task = site.submit("half", f"echo whole; await {site.name}")
    site.await_start(task)
    path = path_of(site.pod_of(task))
    site.cluster.call("PATCH", path, {"metadata": {"finalizers": ["allotd.test/linger", FINALIZER]}})
    try:
        site.release()
        assert eventually(lambda: "deletionTimestamp" in site.cluster.call("GET", path)["metadata"], SECONDS)
        first.kill()
        site.start_executor()
        other = site.submit("later")  # by whose end the new copy has sent what it had to say
        finish_on_their_first_attempts(site, [task, other])
        assert (site.logs(other), site.logs(task)) == ("", "whole\n")
    finally:
        site.cluster.call("PATCH", path, {"metadata": {"finalizers": None}})
