"""Output through real agents and a real broker."""

import os
import subprocess
import sys

import pytest
from confluent_kafka import OFFSET_END, TopicPartition
from confluent_kafka.admin import AdminClient

from tests.agent.conftest import ALLOTD


def shell(site, line):
    """`submit` stands for the command, with this site's flags."""
    submit = " ".join([*ALLOTD, "submit", *site.pool.flags, "--require", f"site={site.name}"])
    script = f'submit() {{ {submit} "$@"; }}; set -o pipefail; {line}'
    return subprocess.run(["bash", "-c", script], capture_output=True, cwd=site.here, timeout=120)


def started(site, script):
    own = [*site.pool.flags, "--id", site.name, "--require", f"site={site.name}"]
    return subprocess.Popen([*ALLOTD, "submit", *own, "--wait", "sh", "-c", script], stdout=subprocess.PIPE)


def test_redirected_output_is_exact_and_far_over_the_agents_limit(site):
    site.start_agent("--output-limit", "1Mi")
    script = r"""'printf "a\r\n\0\351"; [ $TASK_ATTEMPT = 2 ] && seq 3000000'"""
    expected = b"a\r\n\0\351" + subprocess.check_output(["seq", "3000000"])
    words = f"--id {site.name} --max-attempts 2 sh -c {script}"
    done = shell(site, f"submit --wait {words} > file")
    assert done.returncode == 0 and (site.here / "file").read_bytes() == expected

    for each in (shell(site, f"submit --attach {words}"), site.allotd("logs", "--raw", site.name)):
        assert each.returncode == 0 and each.stdout == expected[:5] + expected and b"attempt 2" in each.stderr


def test_a_reader_that_leaves_early_does_not_change_the_status(site):
    site.start_agent()
    done = shell(site, "submit --wait sh -c 'seq 100000; echo oops >&2; exit 3' 2>&1 | head -1")
    assert (done.returncode, done.stdout, done.stderr) == (3, b"1\n", b"")


def test_output_comes_live_and_once_through_a_killed_agent(site):
    agent = site.start_agent()
    script = r'printf "a\377b"; until [ -e "$HERE/go" ]; do sleep 0.05; done; printf "\376c"'
    with started(site, script) as waiting:
        try:
            assert waiting.stdout.read(3) == b"a\377b"
            agent.kill()
        finally:
            (site.here / "go").touch()
        site.start_agent()
        assert (waiting.stdout.read(), waiting.wait(60)) == (b"\376c", 0)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a small disk")
def test_what_a_task_prints_while_its_disk_is_full_comes_when_there_is_room(site):
    (state := site.here / "state").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "none", state], check=True)
    try:
        site.start_agent()
        script = 'echo up; until [ -e "$HERE/go" ]; do sleep 0.05; done; seq 200000'
        with started(site, script) as waiting:
            assert waiting.stdout.readline() == b"up\n"
            # Not by its free size, of which the agent may take a page meanwhile.
            with (state / "filler").open("wb", buffering=0) as filler, pytest.raises(OSError, match="No space left"):
                while True:
                    filler.write(bytes(1 << 20))
            (site.here / "go").touch()
            assert site.client.get(site.name).outcome(60).reason == "FINISHED"
            (state / "filler").unlink()
            assert (waiting.stdout.read(), waiting.wait(60)) == (subprocess.check_output(["seq", "200000"]), 0)
    finally:
        site.close()
        subprocess.run(["umount", "--lazy", state], check=True)


def test_a_restarted_gangs_file_has_only_its_last_attempt(site):
    site.start_agent()
    script = """'printf "$TASK_ATTEMPT\\r\\n"; [ $TASK_ATTEMPT = 2 ] || { [ $RANK = 0 ] && sleep 600; }'"""
    assert shell(site, f"submit --count 2 --max-attempts 2 --wait sh -c {script} > file").returncode == 0
    assert sorted((site.here / "file").read_bytes().splitlines(keepends=True)) == [b"[rank/0] 2\r\n", b"[rank/1] 2\r\n"]


def test_output_that_has_expired_fails_the_commands_that_would_give_it(site):
    site.start_agent()
    assert shell(site, f"submit --id {site.name} --wait echo once").stdout == b"once\n"
    with AdminClient({"bootstrap.servers": site.pool.brokers}) as admin:
        partitions = [TopicPartition(site.pool.topic("output"), index, OFFSET_END) for index in range(8)]
        for deleted in admin.delete_records(partitions).values():
            deleted.result(60)
    impatient = (
        "from allotd.cli.common import task_output; task_output._EXACT_PATIENCE_SECONDS = 0;"
        "import runpy; runpy.run_module('allotd', run_name='__main__')"
    )
    for words in (
        ["logs", "--raw", site.name],
        ["submit", "--id", site.name, "--require", f"site={site.name}", "--attach", "echo", "once"],
    ):
        command = [sys.executable, "-c", impatient, words[0], *site.pool.flags, *words[1:]]
        done = subprocess.run(command, capture_output=True, timeout=120)
        assert (done.returncode, done.stdout) == (1, b"") and b"it has expired" in done.stderr
