"""What the questions say of an array, in a file."""

from tests.engine.kit import by, cancel, crash, host, job, part, task, tenant
from tests.engine.test_arrays import array


def test_an_array_is_summed_up_while_it_lives_and_after_it_has_ended(allotd):
    sweep = array("s", 5, 2, time_limit=100, duration=100)
    file = allotd.file(host("h", cpu=8), sweep, task("then", after_any=["s"]), crash("s/0", at=10))
    found = allotd.json("explain", "s", "--file", file, "--at", 20)
    assert {state: tasks["indexes"] for state, tasks in found["array"]["tasks"].items()} == {
        "running": "1-2",
        "waiting": "3-4",
        "failed": "0",
    }
    assert (found["waiting"]["id"], found["waiting"]["estimate"]["start"]) == ("s/3", 100)
    assert allotd.json("explain", "then", "--file", file, "--at", 20)["waiting"]["estimate"]["start"] == 210
    assert allotd.json("status", "--file", file, "--at", 20)["reasons"] == {"DEPENDENCY": 1, "ARRAY_LIMIT": 2}
    ended = allotd("explain", "s", "--file", file, "--at", 300).stdout
    assert ended.startswith("s failed") and "1-4" in ended


def test_a_list_takes_the_ids_of_arrays_jobs_and_tasks(allotd):
    others = task("s1"), task("t"), job("j", part("n", 1)), array("deep/s", 1)
    file = allotd.file(host("h", cpu=8), array("s", 3, 1), others, cancel("s/2", at=1))

    def listed(*words):
        return {each["id"] for each in allotd.json("list", "--file", file, *words)["work"]}

    assert listed("s") == {"s/0", "s/1"}
    assert listed("t", "j", "deep/s") == {"t", "j/n/0", "deep/s/0"}
    assert listed("s", "--reason", "ARRAY_LIMIT") == {"s/1"}
    assert listed("s", "--state", "ended") == {"s/2"}


def test_a_tenant_is_told_only_of_its_own_array(allotd):
    file = allotd.file(host("h", cpu=8), tenant("a"), tenant("b"), by("a", array("s", 3, 1, [0, 1])))
    said = allotd("explain", "s", "--file", file, "--tenant", "a").stdout
    assert "the array s runs 1 at once" in said and "1 more task" in said and "a:" not in said
    allotd("explain", "s", "--file", file, "--tenant", "b", status=1)
