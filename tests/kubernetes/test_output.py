"""Output, on a real kubelet that begins a new file of a log once that has 2 MiB."""

import time
from pathlib import Path

from tests.broker.processes import eventually
from tests.kubernetes.cluster import IMAGE
from tests.kubernetes.site import SECONDS


def test_output_that_spans_the_kubelets_files_is_whole_while_it_is_followed(site):
    site.start_executor()
    script = f"echo 0; await {site.name}; for from in 1 60001 120001; do seq $from $((from + 59999)); sleep 3.5; done"
    task = site.submit("long", script, {"cpu": 1})
    assert eventually(lambda: "allotd/first-line" in site.pod_of(task)["metadata"]["annotations"])  # it is followed
    site.release()
    task.outcome(SECONDS)
    lines = site.logs(task).splitlines()
    assert len(lines) == 180_001 and lines == [str(number) for number in range(180_001)]


def test_output_that_the_kubelet_dropped_while_the_executor_was_away_is_said_to_be_missing(site):
    executor = site.start_executor()
    script = f"echo first; await {site.name}; seq 99999; sleep 8; echo last"
    task = site.submit("chatty", script, {"cpu": 1})
    assert eventually(lambda: "allotd/first-line" in site.pod_of(task)["metadata"]["annotations"])
    time.sleep(1)  # for its first line to reach Kafka
    executor.kill()
    site.release()
    assert eventually(lambda: site.pod_of(task)["status"]["phase"] == "Succeeded")
    site.start_executor()
    task.outcome(SECONDS)
    done = site.allotd("logs", task.id, "--raw")
    lines = done.stdout.splitlines()
    assert (done.returncode, lines[0], lines[-1]) == (1, b"first", b"last") and len(lines) < 99_999
    assert b"may be missing" in done.stderr


def test_a_first_file_that_nobody_has_read_is_missed_and_no_other_is(site):
    """`env` keeps a command from being taken for a shell's, so its log has no mark."""
    wait = f"until [ -e /data/{site.name} ]; do sleep 0.1; done"
    commands = {
        "full": ["sh", "-c", f"seq 99999; {wait}; echo last"],
        "full-unmarked": ["env", "sh", "-c", f"seq 99999; {wait}; echo last"],
        "full-then-silent": ["env", "sh", "-c", f"seq 99999; {wait}"],
        "quiet": ["sh", "-c", f"{wait}; echo last"],
        "prompt-unmarked": ["env", "sh", "-c", f"echo first; {wait}"],
    }
    # Their pods are made, and start only once the executor has gone.
    gate = {"name": "gate", "image": IMAGE, "command": ["sh", "-c", wait.replace(site.name, f"{site.name}-gate")]}
    site.add_to_template(initContainers=[gate | {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}])
    executor = site.start_executor()
    tasks = {name: site.submit(name, resources={"cpu": 0.3}, meta={"command": each}) for name, each in commands.items()}
    pods = {name: site.pod_of(task)["metadata"] for name, task in tasks.items()}
    executor.kill()
    site.release("-gate")

    def files(name):
        return list(Path("/var/log/pods").glob(f"*_{pods[name]['uid']}/task/0.log*"))

    assert eventually(lambda: all(len(files(name)) >= 1 + name.startswith("full") for name in tasks), SECONDS)
    time.sleep(2)  # so that "last" is not printed at once
    site.release()
    assert eventually(lambda: all(pod["status"]["phase"] == "Succeeded" for pod in site.pods()), SECONDS)
    site.start_executor()
    assert all(task.outcome(SECONDS).reason == "FINISHED" for task in tasks.values())
    assert (site.logs(tasks["quiet"]), site.logs(tasks["prompt-unmarked"])) == ("last\n", "first\n")
    for name in ("full", "full-unmarked", "full-then-silent"):
        done = site.allotd("logs", tasks[name].id, "--raw")
        assert done.returncode == 1 and b"the start of the output may be missing" in done.stderr, name


def test_a_command_with_no_mark_is_whole_if_it_is_followed_however_late_it_prints(site):
    site.start_executor()
    late = site.submit("late", meta={"command": ["env", "sh", "-c", "sleep 7; echo late"]})
    silent = site.submit("silent", meta={"command": ["sleep", "7"]})
    assert [task.outcome(SECONDS).reason for task in (late, silent)] == ["FINISHED"] * 2
    assert (site.logs(late), site.logs(silent)) == ("late\n", "")


def test_binary_output_that_containerd_may_have_changed_is_not_taken_for_whole(site):
    site.start_executor()
    done = site.allotd("submit", "--image", IMAGE, "--cpu", "0.1", "--wait", "--", "printf", r"\000\r\n")
    assert (done.returncode, done.stdout) == (1, b"\0\n")
    assert b"the output is binary" in done.stderr
