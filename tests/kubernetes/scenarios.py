"""Everyday work. Each scenario submits its own, yields while that is under way, and then checks how it ended."""

import base64

from allotd.client import JobSubmit, Part
from tests.broker.processes import eventually
from tests.kubernetes.cluster import NAMESPACE, NODE, NODE_ADDRESS
from tests.kubernetes.site import DATA, GPUS, SECONDS, SMALL


def output(site):
    task = site.submit("output", f"echo before; printf 'half a '; await {site.name}; echo line; printf end")
    site.await_start(task)
    yield
    assert task.outcome(SECONDS).result == {"exit": 0}
    assert site.logs(task) == "before\nhalf a line\nend"


def retry(site):
    script = f'echo try $TASK_ATTEMPT; await {site.name}; [ "$TASK_ATTEMPT" = 2 ] || exit 3'
    task = site.submit("retry", script, retries=1)
    site.await_start(task)
    yield
    assert task.outcome(SECONDS).result == {"exit": 0}
    assert [(each["reason"], each["result"]) for each in site.events(task, "task.evicted")] == [("FAILED", {"exit": 3})]
    assert site.logs(task) == "try 1\ntry 2\n"


def memory(site):
    # containerd may miss the kernel's notice if the container has gone too, so the shell stays for a moment.
    script = f"await {site.name}; tail /dev/zero; sleep 2; exit 137"
    task = site.submit("memory", script, {"cpu": 0.2, "memory": "32Mi"})
    site.await_start(task)
    yield
    result = task.outcome(SECONDS).result
    assert result == {"exit": 137, "error": "it was killed for memory: its limit is 32 MiB (OOMKilled)"}


def preemption(site):
    saved = f"/data/{site.name}-checkpoint"
    script = f"""
        if [ -e {saved} ]; then echo "resumed from $(cat {saved})"; exit; fi
        trap 'touch {saved}-asked; await {site.name}; echo step-7 > {saved}; echo saved; exit 0' TERM
        touch {saved}-trapped
        while :; do sleep 0.1; done
    """
    all_gpus = SMALL | {"gpu": GPUS}
    low = site.submit("low", script, all_gpus, preemptible=True, grace=100)
    assert eventually((DATA / NAMESPACE / f"{site.name}-checkpoint-trapped").exists, SECONDS)
    urgent = site.submit("urgent", f"cat {saved}; echo $CUDA_VISIBLE_DEVICES", all_gpus, priority=10)
    assert eventually((DATA / NAMESPACE / f"{site.name}-checkpoint-asked").exists, SECONDS)
    yield
    # Both are well within the grace, so the pool was told when the pod had gone.
    assert urgent.outcome(60).result == {"exit": 0}
    assert low.outcome(60).result == {"exit": 0}
    assert site.logs(urgent) == "step-7\n0,1\n"
    assert site.events(urgent, "task.evicted") == []
    assert [each["reason"] for each in site.events(low, "task.evicted")] == ["PREEMPTED"]
    assert site.allotd("logs", low.id).stdout.decode().endswith("resumed from step-7\n")


def gang(site):
    script = f"""
        await {site.name}
        echo "at $MASTER_ADDR:$MASTER_PORT"
        if [ "$RANK" = 0 ]; then echo "welcome to $WORLD_SIZE" | nc -l -p "$MASTER_PORT"
        else until echo "hello from $RANK" | nc "$MASTER_ADDR" "$MASTER_PORT" 2>/dev/null; do sleep 0.2; done; fi
    """
    ranks = Part("rank", SMALL, count=2, ports=1, require={"host": NODE}, meta=site.meta(script))
    job = site.send(JobSubmit(f"{site.name}-gang", [ranks], restart="job"))
    yield
    assert job.outcome(SECONDS).reason == "FINISHED"
    lines = sorted(site.logs(job).splitlines())
    place = lines[0].removeprefix("[rank/0] ")
    assert lines == [f"[rank/0] {place}", "[rank/0] hello from 1", f"[rank/1] {place}", "[rank/1] welcome to 2"]
    assert place.startswith("at 198.51.100.") and NODE_ADDRESS not in place


def tenants(site):
    tasks = {}
    for tenant in ("ml", "web"):
        secret = {f"tenants.{tenant}.TOKEN": base64.b64encode(f"{tenant}-password".encode()).decode()}
        secrets = f"/api/v1/namespaces/{NAMESPACE}-tenant-{tenant}/secrets"
        site.cluster.call("POST", secrets, {"metadata": {"name": "allotd-secrets"}, "data": secret})
        site.callback(site.cluster.call, "DELETE", f"{secrets}/allotd-secrets")
        script = f'echo "$(id -u):$(id -g) $TOKEN"; await {site.name}; echo "$TOKEN" > /data/$TASK_ID'
        tasks[tenant] = site.submit(tenant, script, meta={"secrets": ["TOKEN"]}, tenant=tenant)
    for task in tasks.values():
        site.await_start(task)
    yield
    for tenant, account in (("ml", "2001:2002"), ("web", "65534:65534")):
        task = tasks[tenant]
        assert task.outcome(SECONDS).result == {"exit": 0}
        assert site.logs(task, tenant) == f"{account} [secret TOKEN]\n"
        assert (DATA / f"{NAMESPACE}-tenant-{tenant}" / task.id).read_text() == f"{tenant}-password\n"


SCENARIOS = [output, retry, memory, gang, tenants, preemption]


def begin(site, scenarios):
    under_way = [scenario(site) for scenario in scenarios]
    for each in under_way:
        next(each)
    return under_way


def check(under_way):
    for each in under_way:
        assert next(each, "done") == "done"
