"""`allotd hosts`"""

from tests.engine.kit import heartbeat, host, task, tenant, update


def test_hosts_are_listed_with_what_they_have_and_use(allotd):
    hosts = [host("b", cpu=8, memory="16Gi", gpu=2, rack="r"), host("a", cpu=1, state="cordoned", taints=["old"])]
    file = allotd.file(hosts, task("t", cpu=2.5, gpu=0.5), update("b", bad_gpus=[1]))
    a, b = allotd.json("hosts", "--file", file)["hosts"]
    assert (a["id"], a["state"], a["used"], a["taints"]) == ("a", "cordoned", {"cpu": 0}, ["old"])
    assert (b["labels"], b["resources"]) == ({"rack": "r"}, {"cpu": 8, "memory": 16 << 30, "gpu": 2})
    assert (b["tasks"], b["used"]) == (1, {"cpu": 2.5, "memory": 0, "gpu": 0.5})

    shown = allotd("hosts", "--file", file)
    assert "2.5 / 8" in shown.stdout and "rack=r" in shown.stdout and "bad GPUs: 1" in shown.stdout
    assert shown.stderr == "2 hosts: 1 cordoned, 1 ready\n"
    for wanted in (["rack=r"], ["b"], ["--state", "ready"]):
        assert allotd.json("hosts", *wanted, "--file", file)["hosts"] == [b]
    assert "did you mean" in allotd("hosts", "rak=r", "--file", file, status=2).stderr


def test_a_host_that_takes_no_work_says_why_and_since_when(allotd):
    file = allotd.file(host("gone", lease=30), host("full"), heartbeat("full", fault="no space"))
    assert allotd.json("hosts", "gone", "--file", file, "--at", 10)["hosts"][0]["state"] == "ready"
    full, gone = allotd.json("hosts", "--file", file, "--at", 1000)["hosts"]
    assert (full["state"], gone["state"], gone["down_since"]) == ("faulty", "down", 30)
    shown = allotd("hosts", "--file", file, "--at", 1000).stdout
    assert "down for 16 min" in shown and "no space" in shown


def test_a_tenant_sees_totals_but_not_whose_they_are(allotd):
    hosts = [host("a", reserved_for="secret"), host("b", reserved_for="ml"), heartbeat("b", fault="/secret is full")]
    file = allotd.file(tenant("ml"), hosts, task("secret", group="secret"))
    listed = allotd("hosts", "--file", file, "--tenant", "ml", "--json").stdout
    assert "secret" not in listed and '"reserved_for":"ml"' in listed and '"tasks":1' in listed
