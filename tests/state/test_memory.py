"""What a large pool does to stay small."""

import sys

from allotd.journal.snapshot import freeze, thaw
from allotd.state import task_table
from tests.engine.kit import Bench, finish, host, many, task
from tests.state.recount import check_books


def test_turnover_leaves_the_index_of_ids_whole_and_no_larger(monkeypatch):
    monkeypatch.setattr(task_table, "_QUICKLY_COPIED", 0)
    bench = Bench(host("oak", cpu=100), many(100, task, "t0-"))
    size = sys.getsizeof(bench.pool.tasks)
    for turn in range(1, 4):
        bench.send([[finish(f"t{turn - 1}-{n}"), task(f"t{turn}-{n}")] for n in range(100)])
        assert list(bench.pool.tasks) == [f"t{turn}-{n}" for n in range(100)]
        assert sys.getsizeof(bench.pool.tasks) <= size
    check_books(bench.pool)


def test_like_hosts_share_the_parts_of_their_description():
    pool = Bench(many(2, host, "h", cpu=4, ports=[[1, 9]], labels={"zone": "a"})).pool
    for each in pool, thaw(freeze(pool)):
        one, other = (host.machine for host in each.hosts.by_id.values())
        assert one.resources is other.resources
        assert one.ports is other.ports
        assert one.labels[0] is other.labels[0]
