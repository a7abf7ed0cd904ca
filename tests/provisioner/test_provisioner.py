"""What is run for each machine, with real shells. The test plays the pool."""

import asyncio
import contextlib
import json

import pytest

from allotd.answers.rentals import Machines, MachinesOfKind, Unstopped
from allotd.messages.wire import HostStopped, HostUnavailable
from allotd.provisioner.provisioner import Commands, Provisioner
from tests.agent.rig import until

START = 'echo "start $ALLOTD_HOST" >> log'
STOP = 'echo "stop $ALLOTD_HOST" >> log'
WAIT = "until [ -e go ]; do sleep 0.02; done"


class Rig:
    def __init__(self, folder, commands, tasks):
        self.folder = folder
        self.reports = []
        self.provisioner = Provisioner(commands, self._report, tasks)

    def tell(self, booting=(), unstopped=(), now=1_000, template="m", meta="null"):
        self.provisioner.follow(Machines([MachinesOfKind(template, meta, list(booting), list(unstopped))]), now)

    def log(self):
        log = self.folder / "log"
        return log.read_text().splitlines() if log.exists() else []

    async def _report(self, message):
        self.reports.append(message)


@pytest.fixture
def provisioning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("allotd.provisioner.provisioner._FIRST_PAUSE_SECONDS", 0.01)

    @contextlib.asynccontextmanager
    async def run(start=START, stop=STOP, timeout=60, at_once=4):
        async with asyncio.TaskGroup() as tasks:
            rig = Rig(tmp_path, Commands(start, stop, timeout, at_once), tasks)
            yield rig
            rig.provisioner.leave()

    return run


def gone(id, at=0, has_registered=True):
    return Unstopped(id, at, has_registered)


async def test_each_command_runs_once_however_often_the_pool_lists_the_machine(provisioning):
    async with provisioning() as rig:
        for _ in range(2):
            rig.tell(["a"], [gone("b")])
            await until(lambda: rig.reports and len(rig.log()) == 2)
    assert sorted(rig.log()) == ["start a", "stop b"] and rig.reports == [HostStopped("b", 0)]


async def test_ids_and_meta_are_data_and_never_shell_text(provisioning, tmp_path):
    id, template = "$(touch id); `touch id` é", "'; touch template; '"
    meta = json.dumps({"note": '"; touch meta; " $HOME\n€'}, ensure_ascii=False)
    async with provisioning('printf "%s\\n" "$ALLOTD_HOST" "$ALLOTD_TEMPLATE" "$ALLOTD_META" > log') as rig:
        rig.tell([id], template=template, meta=meta)
        await until(lambda: len(rig.log()) == 3)
    assert rig.log() == [id, template, meta] and [path.name for path in tmp_path.iterdir()] == ["log"]


@pytest.mark.parametrize("start", ["exit 3", "kill -9 $$", "no-such-command"])
async def test_a_start_that_fails_is_reported(provisioning, start):
    async with provisioning(start) as rig:
        rig.tell(["a"])
        assert await until(lambda: rig.reports) == [HostUnavailable("a")]


async def test_a_start_that_hangs_is_reported_and_is_ended_only_once_its_host_is_unwanted(provisioning):
    async with provisioning(f"trap 'echo ended >> log; exit' TERM; {START}; {WAIT}", timeout=0.5) as rig:
        rig.tell(["a"])
        await until(lambda: rig.reports and rig.log())
        assert (rig.reports, rig.log()) == ([HostUnavailable("a")], ["start a"])
        rig.tell([], [gone("a", has_registered=False)])
        await until(lambda: len(rig.reports) == 2)
    assert rig.log() == ["start a", "ended", "stop a"]


async def test_a_stop_waits_for_the_start_and_a_start_that_has_not_begun_is_left_out(provisioning, tmp_path):
    async with provisioning(f"touch begun; {WAIT}; {START}", at_once=1) as rig:
        rig.tell(["a", "b"])
        await until((tmp_path / "begun").exists)
        rig.tell([], [gone(id, has_registered=False) for id in "ab"])
        await until(lambda: rig.reports)
        (tmp_path / "go").touch()
        await until(lambda: len(rig.reports) == 2)
    assert rig.log() == ["stop b", "start a", "stop a"]


async def test_a_stop_is_tried_until_it_succeeds_and_holds_up_no_other(provisioning, tmp_path):
    async with provisioning(stop=f'{STOP}; [ "$ALLOTD_HOST" = b -o -e go ]', at_once=1) as rig:
        rig.tell([], [gone("a"), gone("b")])
        await until(lambda: rig.log().count("stop a") >= 3)
        assert rig.reports == [HostStopped("b", 0)]
        (tmp_path / "go").touch()
        await until(lambda: HostStopped("a", 0) in rig.reports)


async def test_a_machine_that_never_registered_is_stopped_again_when_no_start_can_be_under_way(provisioning):
    async with provisioning(timeout=60) as rig:
        rig.tell([], [gone("a", at=100, has_registered=False)], now=159.5)
        await until(lambda: rig.reports)
    assert rig.log() == ["stop a", "stop a"]


async def test_a_machine_that_comes_back_is_stopped_anew(provisioning):
    async with provisioning() as rig:
        for times, at in enumerate((5, 9), 1):
            rig.tell([], [gone("a", at)])
            await until(lambda times=times: len(rig.reports) == times)
    assert rig.reports == [HostStopped("a", 5), HostStopped("a", 9)]


async def test_leaving_waits_for_what_runs_and_confirms_no_stop_that_has_failed(provisioning, tmp_path):
    async with provisioning(f"touch begun; {WAIT}; {START}", "false", at_once=1) as rig:
        rig.tell(["a", "b"], [gone("c")])
        await until((tmp_path / "begun").exists)
        rig.provisioner.leave()
        (tmp_path / "go").touch()
    assert (rig.log(), rig.reports) == (["start a"], [])
