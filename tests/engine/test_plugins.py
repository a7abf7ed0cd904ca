"""The example in docs/plugins.md, installed as a package and found through its entry points."""

import re
import sys
import tomllib
from pathlib import Path

import pytest

from allotd.runtime.plugins import installed
from tests.engine.kit import Bench, adopt, finish, host, job, many, part, policy, task

PAGE = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text(encoding="utf-8")


def block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    """Lays out the files that an installer would."""
    (tmp_path / "site_rules.py").write_text(block("python"))
    (metadata := tmp_path / "site_rules-1.2.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: site-rules\nVersion: 1.2\n")
    with (metadata / "entry_points.txt").open("w") as file:
        for group, points in tomllib.loads(block("toml"))["project"]["entry-points"].items():
            print(f"[{group}]", *(f"{name} = {target}" for name, target in points.items()), sep="\n", file=file)
    monkeypatch.syspath_prepend(tmp_path)
    yield installed()
    del sys.modules["site_rules"]


def test_the_packages_version_is_known(plugins):
    assert plugins.versions == {"site-rules": "1.2"}


def test_a_constraint_binds_and_is_named_as_a_cause(plugins):
    pool = Bench(host("gpus", cpu=8, gpu=2), plugins=plugins)
    assert pool.send(task("plain"), task("train", gpu=1)) == ["train starts on gpus", "plain waits: NO_MATCHING_HOST"]
    assert pool.last("task.pending")["hosts"]["only"] == {"gpu-host": 1}
    assert pool.send(host("oak")) == ["plain starts on oak"]


def test_a_constraint_that_reads_load_is_asked_at_each_placement(plugins):
    pool = Bench(host("oak", memory="10G"), many(5, task, "t", memory="2G"), plugins=plugins)
    assert pool.waiting == {"t4": "RULES_UNSATISFIED"}
    assert pool.last("task.pending")["hosts"]["only"] == {"headroom": 1}
    assert pool.send(finish("t0")) == ["t0 ends: FINISHED", "t4 starts on oak"]


@pytest.mark.parametrize("strategy", ["pack", "spread", "cheapest"])
@pytest.mark.parametrize("hosts", [2, 12])
def test_and_for_each_task_of_a_job(plugins, strategy, hosts):
    pool = Bench(many(hosts, host, "h", memory="10G"), plugins=plugins)
    pool.send(job("over", part("p", 4 * hosts + 1, memory="2G"), strategy=strategy))
    pool.send(job("fits", part("p", 4 * hosts, memory="2G"), strategy=strategy))
    assert (set(pool.by_host().values()), pool.waiting.keys()) == ({4}, {"over"})


def test_a_cost_counts_once_it_has_a_weight(plugins):
    grid = {"coal": 800, "gas": 400, "wind": 10}
    pool = Bench([host(id, cpu=9, labels={"carbon": grams}) for id, grams in grid.items()], plugins=plugins)
    assert pool.send(task("a")) == ["a starts on coal"]
    assert pool.send(block("json").strip(), task("b")) == ["b starts on wind"]


def test_a_cost_that_reads_load_follows_it(plugins):
    pool = Bench(many(2, host, "h", network=100), adopt("old", on="h0", network=35), plugins=plugins)
    pool.send(policy(weights={"busy_network": 50}), many(4, task, "t", network=20))
    assert [pool.running[f"t{n}"] for n in range(4)] == ["h1", "h1", "h0", "h1"]


def test_a_plugin_cannot_write_to_the_books():
    free = Bench(host("oak")).pool.hosts.free("cpu")
    with pytest.raises(ValueError, match="read-only"):
        free -= 1


def test_a_weight_for_a_cost_that_is_not_installed_is_refused():
    pool = Bench()
    assert pool.send(policy(weights={"carbon": 1})) == ["rejected: INVALID"]
    assert "carbon" in pool.last("message.rejected")["message"]
