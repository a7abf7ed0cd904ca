"""How attempts end, on a real kubelet."""

import base64
import json

import pytest

from allotd.client import JobSubmit, Part
from allotd.messages.containers_only import CONTAINERS_ONLY
from tests.broker.processes import eventually
from tests.kubernetes import scenarios
from tests.kubernetes.cluster import NAMESPACE, NODE
from tests.kubernetes.site import DATA, SECONDS, SMALL, path_of


@pytest.mark.parametrize("scenario", scenarios.SCENARIOS)
def test_each_kind_of_work_alone(site, scenario):
    site.start_executor()
    under_way = scenarios.begin(site, [scenario])
    site.release()
    scenarios.check(under_way)


def test_what_cannot_start_fails_with_its_cause(site):
    site.start_executor()
    causes = {
        "could not be pulled: failed to pull": site.submit("absent", meta={"image": "localhost/absent:1"}),
        "could not be pulled: Failed to apply default": site.submit("misspelt", meta={"image": "Not/An/Image"}),
        "executable file not found": site.submit("program", meta={"command": ["nonesuch"]}),
        "allotd-secrets, as groups.default.KEY": site.submit("secret", meta={"secrets": ["KEY"]}),
        "the cluster refused its pod": site.submit("variable", meta={"env": {"A=B": "c"}}),
        "may not set NVIDIA_VISIBLE_DEVICES": site.submit("thief", meta={"env": {"NVIDIA_VISIBLE_DEVICES": "all"}}),
        "needs a meta.image": site.submit("forced", meta={"image": None}, tolerate=[CONTAINERS_ONLY]),
    }
    for cause, task in causes.items():
        ending = task.outcome(SECONDS)
        assert ending.reason == "FAILED" and cause in ending.result["error"]
        assert ending.message.startswith("attempt 1 ")
    assert causes["executable file not found"].outcome().result["exit"] == 127


def test_a_tenants_task_is_handed_back_until_its_namespace_has_been_made(site):
    (site.here / "pod.yaml").write_text("{}")  # the new namespace will have no volume
    site.start_executor()
    site.pool.add_tenant("late")
    task = site.submit("early", meta={"command": ["echo", "ran"]}, tenant="late")
    eviction = site.pool.wait_for("task.evicted", id=f"late:{task.id}", timeout=SECONDS)
    assert f"set up the namespace {NAMESPACE}-tenant-late" in eviction["result"]["error"]
    assert b"set up the namespace" in site.allotd("explain", task.id, "--tenant", "late").stdout
    assert site.submit("other", meta={"command": ["true"]}).outcome(SECONDS).reason == "FINISHED"
    site.cluster.add_tenant("late")
    assert task.outcome(SECONDS).reason == "FINISHED"


@pytest.mark.parametrize("way", ["deleted", "evicted", "deleted while the executor is away"])
def test_a_pod_that_somebody_removes_is_run_again_although_it_exits_with_0(site, way):
    executor = site.start_executor()
    script = f'[ $TASK_ATTEMPT = 2 ] && exit; trap "exit 0" TERM; touch /data/$TASK_ID; await {site.name}'
    task = site.submit("victim", script)
    assert eventually((DATA / NAMESPACE / task.id).exists)
    pod = site.pod_of(task)
    if way == "evicted":
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod["metadata"]["name"]}}
        site.cluster.call("POST", f"{path_of(pod)}/eviction", eviction)
    elif way == "deleted":
        site.cluster.call("DELETE", path_of(pod))
    else:
        executor.kill()
        site.cluster.call("DELETE", path_of(pod))
        assert eventually(lambda: site.pod_of(task)["metadata"]["deletionGracePeriodSeconds"] == 0)
        site.start_executor()
    assert way.split()[0] in site.await_eviction(task)["result"]["error"]
    assert task.outcome(SECONDS).reason == "FINISHED"
    assert site.starts() == [f"{task.id} 1", f"{task.id} 2"]


def test_a_pod_that_the_kubelet_refuses_is_not_the_tasks_failure(site):
    executor = site.start_executor()
    executor.kill()  # so the pool does not learn of the other pod in time
    cpus = site.cluster.call("GET", f"/api/v1/nodes/{NODE}")["status"]["allocatable"]["cpu"]
    other = site.add_others_pod("large", NODE, {"cpu": cpus}, terminationGracePeriodSeconds=1)
    assert eventually(lambda: site.cluster.call("GET", path_of(other))["status"]["phase"] == "Running")
    task = site.submit("refused")
    task.placed(SECONDS)
    site.start_executor()
    assert "OutOfcpu" in site.await_eviction(task)["result"]["error"]
    site.cluster.call("DELETE", path_of(other))
    assert task.outcome(SECONDS).reason == "FINISHED"
    assert site.starts() == [f"{task.id} 2"]


def test_a_stop_is_reported_only_once_the_pod_has_gone(site):
    site.start_executor()
    stubborn = site.submit("stubborn", 'trap "" TERM; touch /data/$TASK_ID; sleep 600', grace=4)
    assert eventually((DATA / NAMESPACE / stubborn.id).exists)
    name = site.pod_of(stubborn)["metadata"]["name"]
    site.client().cancel(stubborn.id)
    assert eventually(lambda: any(each.get("id") == stubborn.id for each in site.reports("task.stopped")))
    assert name not in [pod["metadata"]["name"] for pod in site.pods()]


def test_a_time_limit_stops_a_command_that_handles_no_signal_without_waiting_for_its_grace(site):
    site.start_executor()
    task = site.submit("slow", meta={"command": ["sleep", "600"]}, time_limit=2, grace=600)
    assert task.outcome(SECONDS).reason == "TIME_LIMIT"
    assert eventually(lambda: not site.pods())


def test_a_pod_that_never_starts_goes_elsewhere_and_its_time_limit_does_not_run(site):
    stuck = {"spec": {"volumes": [{"name": "absent", "configMap": {"name": "absent"}}]}}
    stuck["spec"]["containers"] = [{"volumeMounts": [{"name": "absent", "mountPath": "/absent"}]}]
    (site.here / "pod.yaml").write_text(json.dumps(stuck))
    site.start_executor("--start-timeout", "6s")
    eviction = site.await_eviction(site.submit("stuck", time_limit=3))
    assert eviction["result"] == {"error": "its pod had not started after 6 s: ContainerCreating"}


def test_a_task_gets_its_groups_nearest_secret_and_no_privileges(site):
    values = {"groups.lab.KEY": "far", "groups.lab.vision.KEY": "near", "groups.lab.OTHER": "only"}
    data = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
    secrets = f"/api/v1/namespaces/{NAMESPACE}/secrets"
    site.cluster.call("POST", secrets, {"metadata": {"name": "allotd-secrets"}, "data": data})
    site.callback(site.cluster.call, "DELETE", f"{secrets}/allotd-secrets")
    site.start_executor()
    script = f"echo $KEY $OTHER | rev; grep NoNewPrivs /proc/self/status; ls /var/run/secrets; await {site.name}"
    wishes = {"secrets": ["KEY", "OTHER"], "privileged": True, "volumes": [{"hostPath": {"path": "/"}}]}
    task = site.submit("curious", script, meta=wishes, group="lab/vision/cats")
    pod = json.dumps(site.pod_of(task))
    assert not any(word in pod for word in ("near", "privileged", "hostPath"))
    site.release()
    task.outcome(SECONDS)
    assert sorted(site.logs(task).splitlines()) == [
        "NoNewPrivs:\t1",
        "ls: /var/run/secrets: No such file or directory",
        "ylno raen",
    ]


def test_a_gang_that_restarts_meets_at_its_new_first_pod(site):
    site.start_executor()
    script = """
        [ "$RANK $TASK_ATTEMPT" = "1 1" ] && exit 1
        if [ "$RANK" = 0 ]; then nc -l -p "$MASTER_PORT" -e echo met; else
        until nc "$MASTER_ADDR" "$MASTER_PORT" 2>/dev/null | grep met; do sleep 0.2; done; fi
    """
    ranks = Part("rank", SMALL, count=2, ports=1, require={"host": NODE}, meta=site.meta(script))
    job = site.send(JobSubmit(f"{site.name}-gang", [ranks], restart="job", retries=1, grace=2))
    assert job.outcome(SECONDS).reason == "FINISHED"
    assert sorted(start for start in site.starts() if start.endswith(" 2")) == [f"{job.id}/rank/{n} 2" for n in (0, 1)]
