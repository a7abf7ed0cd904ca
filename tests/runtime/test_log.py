"""The one suite that both logs must pass."""

import asyncio
import contextlib

import pytest

from allotd.kafka.records import READ_BYTES, READ_RECORDS
from allotd.runtime.log import JOURNAL, RECORD_BYTES, LogError
from tests.runtime.sites import ALL_TOPICS, read_all


@pytest.fixture
async def log(site):
    await site.log.create(ALL_TOPICS)
    await site.create("orders")
    return site.log


@contextlib.asynccontextmanager
async def closing(opening):
    opened = await opening
    try:
        yield opened
    finally:
        await opened.close()


async def committed(log, topic, count):
    """A commit becomes readable a little after it is answered."""
    async with asyncio.timeout(20):
        while len(values := await read_all(log, topic)) < count:
            await asyncio.sleep(0.01)
    return values


async def test_topics_are_missing_until_created_and_asking_does_not_make_them(site):
    with pytest.raises(LogError, match="no topic"):
        await site.log.ends(["tasks"])
    assert await site.log.missing() == list(ALL_TOPICS)
    await site.log.create(["tasks", "journal"])
    await site.log.create(["tasks", "journal"])  # as two workers that start together do
    assert await site.log.missing() == ["quotas", "hosts", "events", "snapshots"]
    await site.log.check_settings()


async def test_there_is_no_writer_without_the_orders_topic(site):
    await site.log.create(ALL_TOPICS)
    with pytest.raises(LogError, match=r"no topic .*orders"):
        await site.log.writer()


async def test_values_come_back_as_sent_from_any_offset(site, log):
    await site.send("tasks", [b"a", b"", None, b"\xff"])
    assert await read_all(log, "tasks") == {0: b"a", 1: b"", 2: None, 3: b"\xff"}
    assert await read_all(log, "tasks", start=2) == {2: None, 3: b"\xff"}
    assert await log.spans(["tasks"]) == {("tasks", 0): (0, 4)}


async def test_a_read_waits_for_a_record_or_gives_nothing(site, log):
    async with closing(log.reader("tasks", {0: 0})) as reader:
        assert await reader.read(0.05) == []
        reading = asyncio.create_task(reader.read(20))
        await site.send("tasks", [b"late"])
        assert [stretch.values for stretch in await reading] == [[b"late"]]


@pytest.mark.parametrize(("count", "size"), [(3 * READ_RECORDS, 1), (200, 200_000)])
async def test_a_read_is_bounded_in_records_and_bytes(site, log, count, size):
    await site.send("tasks", [b"x" * size] * count)
    async with closing(log.reader("tasks", {0: 0})) as reader:
        (stretch,) = await reader.read(20)
    assert len(stretch.values) <= READ_RECORDS
    assert sum(map(len, stretch.values)) <= READ_BYTES + 32 * size


async def test_a_commit_says_where_it_went_and_its_marker_takes_an_offset(log):
    async with closing(log.writer()) as writer:
        first = await writer.commit({"events": [b"e1", b"e2"], "journal": [b"j1"]})
        second = await writer.commit({"events": [], "journal": [b"j2"]})
    assert first == {"events": (0, 2), "journal": (0, 1)}
    assert second == {"journal": (2, 3)}
    assert await committed(log, "journal", 2) == {0: b"j1", 2: b"j2"}
    assert await read_all(log, "events") == {0: b"e1", 1: b"e2"}
    assert await log.ends(["journal"]) == {JOURNAL: 4}
    async with closing(log.reader("journal", {0: 3})) as reader:
        assert [(stretch.values, stretch.next) for stretch in await reader.read(20)] == [([], 4)]


async def test_a_commit_of_many_batches_keeps_its_order(log):
    values = [b"%d" % number + b" " * (RECORD_BYTES - 2 if number < 3 else 100) for number in range(20_000)]
    async with closing(log.writer()) as writer:
        assert await writer.commit({"events": values}) == {"events": (0, len(values))}
    assert list((await committed(log, "events", len(values))).values()) == values


async def test_a_failed_commit_leaves_nothing_and_retires_its_writer(log):
    async with closing(log.writer()) as writer:
        with pytest.raises(LogError):
            await writer.commit({"events": [b"half"], "journal": [b"x" * (RECORD_BYTES + 1)]})
        with pytest.raises(LogError):
            await writer.commit({"events": [b"after"]})
        assert (await log.ends(["events"]))["events", 0] == 0
    async with closing(log.writer()) as writer:
        await writer.commit({"events": [b"next"]})
    assert list((await committed(log, "events", 1)).values()) == [b"next"]


async def test_a_new_writer_fences_the_old_for_good(log):
    async with closing(log.writer()) as old:
        await old.commit({"journal": [b"old"]})
        async with closing(log.writer()) as new:
            for _ in range(2):
                with pytest.raises(LogError, match=r"taken the lead|earlier commit"):
                    await old.commit({"events": [b"stale"], "journal": [b"stale"]})
            await new.commit({"journal": [b"new"]})
    assert list((await committed(log, "journal", 2)).values()) == [b"old", b"new"]
    assert await read_all(log, "events") == {}


async def test_what_is_trimmed_or_not_yet_written_cannot_be_read(site, log):
    await site.send("journal", [b"a", b"b", b"c"])
    await log.trim("journal", 2)
    assert await log.spans(["journal"]) == {JOURNAL: (2, 3)}
    assert await read_all(log, "journal") == {2: b"c"}
    for offset in (1, 9):
        async with closing(log.reader("journal", {0: offset})) as reader:
            with pytest.raises(LogError, match="does not hold"):
                await reader.read(20)


async def test_the_next_ends_include_an_added_partition(site, log):
    assert await log.ends(["quotas"]) == {("quotas", 0): 0}
    await site.add_partitions("quotas", 3)
    await site.send("quotas", [b"q"], partition=2)
    assert await log.ends(["quotas"]) == {("quotas", 0): 0, ("quotas", 1): 0, ("quotas", 2): 1}


async def test_a_reader_does_not_carry_on_in_a_topic_that_was_made_again(site, log):
    await site.send("tasks", [b"old"])
    async with closing(log.reader("tasks", {0: 0})) as reader:
        await reader.read(20)
        await site.recreate("tasks")
        await site.send("tasks", [b"new"] * 5)
        with pytest.raises(LogError):
            await reader.read(20)


async def test_a_writer_does_not_carry_on_in_a_topic_that_was_made_again(site, log):
    async with closing(log.writer()) as writer:
        await writer.commit({"events": [b"old"], "journal": [b"old"]})
        await committed(log, "events", 1)
        await site.recreate("events")
        with pytest.raises(LogError):
            await writer.commit({"events": [b"new"], "journal": [b"new"]})
    assert list((await read_all(log, "journal")).values()) == [b"old"]


async def test_a_tenants_topics_are_made_once_and_have_a_limit_on_their_size(kafka):
    made = await kafka.log.create_for_tenant("ml")
    assert [name.rpartition(".tenant.")[2] for name in made] == ["ml.tasks", "ml.events", "ml.output", "ml.answers"]
    for found in (await kafka.log.admin.describe(made)).values():
        assert found.partitions == 1
        assert int(found.settings["retention.bytes"]) > 0
    assert await kafka.log.create_for_tenant("ml") == []
