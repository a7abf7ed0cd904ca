"""What is read from pods' objects. tests/kubernetes has the cases that a real kubelet can be brought to."""

import msgspec
import pytest

from allotd.kubernetes import amounts
from allotd.kubernetes.endings import outcome_of
from allotd.kubernetes.objects import Pod
from allotd.messages.events import TaskAssigned

TASK = TaskAssigned(1, 1, 0, "t", "g", "h", 1, {"cpu": 1})
DELETED = {"deletionTimestamp": "2030-01-01T00:00:00Z"}


def pod(phase, state=None, metadata=None, others=(), **status):
    statuses = [{"name": "task", "state": state or {}}, *({"name": name} for name in others)]
    status |= {"phase": phase, "containerStatuses": statuses}
    return msgspec.convert({"metadata": metadata or {}, "status": status}, Pod)


def exited(code, reason="Error"):
    return {"terminated": {"exitCode": code, "reason": reason}}


def waiting(reason, message):
    return {"waiting": {"reason": reason, "message": message}}


@pytest.mark.parametrize(
    ("seen", "verdict"),
    [
        (pod("Running", exited(0)), "goes on"),  # the kubelet may yet say that it killed it
        (pod("Running", exited(0), others=["proxy"]), "finished"),
        (pod("Succeeded", exited(0), reason="Terminated", message="imminent node shutdown"), "handed back"),
        (pod("Failed", exited(137), reason="Evicted", message="The node was low on resource: memory."), "handed back"),
        (pod("Failed", exited(137), reason="Evicted", message='Usage of EmptyDir volume "x" exceeds'), "failed"),
        (pod("Failed", exited(255, "Unknown")), "handed back"),
        (pod("Failed", waiting("PodInitializing", "")), "handed back"),
        (pod("Succeeded", exited(0), DELETED), "handed back"),
        (pod("Succeeded", exited(0, "OOMKilled")), "failed"),
        (pod("Pending", waiting("ErrImagePull", "pull QPS exceeded")), "goes on"),
        (pod("Pending", waiting("ErrImagePull", "write /var/lib: no space left on device")), "handed back"),
        (pod("Pending", waiting("CreateContainerConfigError", "failed to sync secret cache")), "goes on"),
        (pod("Pending", waiting("CreateContainerConfigError", "image will run as root")), "failed"),
    ],
)
def test_who_is_to_blame(seen, verdict):
    outcome = outcome_of(seen, TASK, exited_before_deletion=False)
    if outcome is None:
        assert verdict == "goes on"
    else:
        assert verdict == ("handed back" if outcome.host_fault else "failed" if outcome.failed else "finished")


def test_an_exit_that_was_seen_before_the_deletion_counts():
    assert outcome_of(pod("Running", exited(0), DELETED), TASK, exited_before_deletion=True).result == {"exit": 0}


def container(cpu, name="c", **fields):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}, **fields}


@pytest.mark.parametrize(
    ("spec", "status", "millicores"),
    [
        ({"containers": [container("1"), container("250m")]}, {}, 1250),
        ({"containers": [container("1")], "initContainers": [container("3"), container("2")]}, {}, 3000),
        ({"containers": [container("1")], "initContainers": [container("1", restartPolicy="Always")]}, {}, 2000),
        ({"initContainers": [container("1", restartPolicy="Always"), container("2")]}, {}, 3000),
        ({"containers": [container("1")], "overhead": {"cpu": "1e-1"}}, {}, 1100),
        ({"containers": [container("1")], "resources": {"requests": {"cpu": "4"}}}, {}, 4000),
        (
            {"containers": [container("1")]},
            {"containerStatuses": [{"name": "c", "allocatedResources": {"cpu": "2"}}]},
            2000,
        ),
    ],
)
def test_what_a_pod_takes_of_its_node(spec, status, millicores):
    assert amounts.requested_by(msgspec.convert({"metadata": {}, "spec": spec, "status": status}, Pod)) == {
        "cpu": millicores
    }


def test_only_what_the_task_did_not_ask_for_is_taken_off_its_host():
    def beyond(**spec):
        return amounts.requested_beyond(msgspec.convert({"metadata": {}, "spec": spec}, Pod), TASK.resources)

    assert beyond(containers=[container("1")]) == {}
    assert beyond(containers=[container("1"), container("100m", "proxy")]) == {"cpu": 100}


def test_an_absurd_request_of_somebody_elses_takes_the_whole_node():
    assert not amounts.read({"cpu": "64"}) - amounts.read({"cpu": "9" * 80})


def test_an_offer_stays_within_what_the_pool_accepts():
    listed = {"memory": "512Ki", "nvidia.com/gpu": "128", "pods": "110", "attachable-volumes-ebs": "9", "x.io/y": "2"}
    assert amounts.as_offer(amounts.read(listed)) == {"gpu": 64, "x.io/y": 2}
