"""What `send` writes to Kafka and `tail` reads from it, as processes."""

import json
import subprocess
import sys
from asyncio import to_thread

import pytest
from aiokafka.errors import NotEnoughReplicasError

from allotd.cli.change import delivery
from allotd.connection import CannotRunError
from allotd.kafka import producer
from allotd.runtime.log import seeking
from tests.runtime.messages import encoded, finish, host, quota, task, tasks
from tests.runtime.sites import read_all
from tests.runtime.test_commands import allotd, lines


async def sent(site, topic, partition=0):
    return [json.loads(value) for value in (await read_all(site.log, topic, partition)).values()]


async def test_send_writes_a_file_as_people_save_it(kafka, allotd_idle_pool, tmp_path):
    messages = [host("hôte", 4), quota("ml"), task("задача"), host("h2", 1), task("b")]
    text = "\ufeff" + lines(*messages[:2]) + "\n \n" + lines(*({"at": 5} | message for message in messages[2:]))
    (tmp_path / "work.jsonl").write_bytes(text.replace("\n", "\r\n").encode())
    await kafka.log.create(await kafka.log.missing())
    done = await to_thread(allotd, "send", "--no-wait", tmp_path / "work.jsonl", *allotd_idle_pool.flags)
    assert (done.returncode, done.stdout) == (0, "") and "sent 5 messages" in done.stderr
    assert await sent(kafka, "hosts") == [messages[0], messages[3]]
    assert await sent(kafka, "quotas") == [messages[1]]
    assert await sent(kafka, "tasks") == [messages[2], messages[4]]


async def test_send_keeps_the_messages_of_a_job_on_one_partition(kafka, allotd_idle_pool):
    await kafka.create("tasks", 6)
    parts = [{"name": "node", "count": 2, "resources": {"cpu": 1}}]
    messages = [{"type": "job.submit", "id": f"j{number}", "tasks": parts} for number in range(20)]
    messages += [finish(f"j{number}/node/1") for number in range(20)]
    assert (
        await to_thread(allotd, "send", "--no-wait", "-", *allotd_idle_pool.flags, input=lines(*messages))
    ).returncode == 0
    shares = [[message["id"] for message in await sent(kafka, "tasks", partition)] for partition in range(6)]
    assert sum(map(len, shares)) == 40 and sum(map(bool, shares)) > 1
    for share in shares:
        jobs = share[: len(share) // 2]
        assert share == jobs + [f"{job}/node/1" for job in jobs]


async def test_send_sends_nothing_of_a_file_with_a_wrong_line(kafka, allotd_idle_pool):
    text = lines(task("fine"), task("timed", duration=5), task("typo", resourcs=1)) + "{\n" + lines(task("fine too"))
    done = await to_thread(allotd, "send", "-", *allotd_idle_pool.flags, input=text)
    timed, typo, broken, verdict = done.stderr.splitlines()
    assert done.returncode == 1 and "nothing was sent" in verdict
    assert ":2: `duration`" in timed and ":3: INVALID" in typo and "resourcs" in typo and ":4: MALFORMED" in broken
    assert "tasks" in await kafka.log.missing()


async def test_nothing_overtakes_a_topic_that_is_stuck_and_the_error_says_how_far_it_came(
    kafka, allotd_idle_pool, monkeypatch
):
    await kafka.log.create(["hosts", "quotas", "tasks"])
    produce = producer.produce

    async def refuse_quotas(cluster, node, batches):
        if (allotd_idle_pool.topic("quotas"), 0) in batches:
            return dict.fromkeys(batches, NotEnoughReplicasError())
        return await produce(cluster, node, batches)

    monkeypatch.setattr(producer, "produce", refuse_quotas)
    monkeypatch.setattr(delivery, "_STUCK_SECONDS", 3)
    messages = [host("a", 1), host("b", 1), quota("ml"), task("t")]
    with pytest.raises(CannotRunError, match=r"quotas: no broker took anything for 3 s; the first 2 messages were"):
        await delivery.Delivery(allotd_idle_pool.connection).send(delivery.Outgoing(None, m) for m in encoded(messages))
    assert await sent(kafka, "hosts") == messages[:2]
    assert await sent(kafka, "tasks") == []


async def test_tail_prints_the_events_so_far_or_follows(kafka, allotd_idle_pool):
    refused = await to_thread(allotd, "tail", "--no-follow", *allotd_idle_pool.flags)
    assert refused.returncode == 2 and allotd_idle_pool.topic("events") in refused.stderr

    argv = [sys.executable, "-m", "allotd", "tail", *allotd_idle_pool.flags]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as following:
        try:
            await kafka.run_once(tasks(3))
            followed = [json.loads(await to_thread(following.stdout.readline)) for _ in range(3)]
        finally:
            following.kill()
    assert followed == await kafka.events()
    done = await to_thread(allotd, "tail", "--no-follow", "--from-seq", 2, *allotd_idle_pool.flags)
    assert [json.loads(line) for line in done.stdout.splitlines()] == followed[1:]


async def test_an_event_is_found_by_its_seq_though_markers_take_offsets(kafka, monkeypatch):
    monkeypatch.setattr(seeking, "_STRIDE", 1)
    for prefix in "ab":
        await kafka.run_once([task(f"{prefix}{n}") for n in range(10)])
    for seq in (0, 1, 10, 11, 20, 21):
        offset = await seeking.offset_before(kafka.log, seq)
        assert await seeking._first_seq(kafka.log, offset) == min(max(seq, 1), 20)
