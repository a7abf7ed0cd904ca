"""`allotd submit` and `allotd logs`."""

import os
import platform
import re
import signal
import subprocess
import sys
from pathlib import Path

from allotd.broker.processes import ChildProcess
from tests.agent.conftest import ALLOTD


def test_waiting_gives_the_commands_streams_and_status(site):
    site.start_agent()
    words = ["--id", site.name, "--env", "WHO=wörld", "--wait", "sh", "-c", 'echo "hi $WHO"; echo oops >&2; exit 3']
    for attach in ([], ["--attach"]):
        done = site.allotd("submit", *attach, *words)
        assert (done.returncode, done.stdout.decode()) == (3, "hi wörld\n")
        assert done.stderr.decode() == f"oops\nallotd: {site.name} failed: it exited with 3\n"
    other = site.allotd("submit", "--id", site.name, "--attach", "true")
    assert other.returncode == 1 and b"DUPLICATE_ID" in other.stderr

    gang = site.allotd("submit", "--count", "2", "--wait", "--", "sh", "-c", 'printf "$RANK/$WORLD_SIZE"')
    assert (gang.returncode, sorted(gang.stdout.splitlines())) == (0, [b"[rank/0] 0/2", b"[rank/1] 1/2"])
    last_words = "trap 'echo bye; exit 0' TERM; sleep 600 & wait"
    late = site.allotd("submit", "--time-limit", "3s", "--wait", "--", "sh", "-c", last_words)
    assert (late.returncode, late.stdout) == (1, b"bye\n") and b"TIME_LIMIT" in late.stderr


def test_logs_follows_and_keeps_escapes_from_the_terminal(site):
    site.start_agent()
    script = (
        r'printf "\033[31mred\033[0m \033]0;title\007 \377\n"; until [ -e "$HERE/go" ]; do sleep 0.05; done; echo end'
    )
    id = site.allotd("submit", "--", "sh", "-c", script).stdout.decode().strip()
    with subprocess.Popen([*ALLOTD, "logs", *site.pool.flags, id, "--follow"], stdout=subprocess.PIPE) as following:
        assert following.stdout.readline().decode() == "red \\u001b]0;title\\u0007 \ufffd\n"
        (site.here / "go").touch()
        assert (following.stdout.read(), following.wait(60)) == (b"end\n", 0)
    assert site.allotd("logs", id, "--raw").stdout.startswith(b"\x1b[31mred")
    unknown = site.allotd("logs", "typo")
    assert unknown.returncode == 1 and b"typo" in unknown.stderr


def test_a_flood_is_capped_and_keeps_its_end(site):
    site.start_agent("--output-limit", "1Mi")
    id = site.submit("flood", "yes | head -c 30000000; echo the end").id
    done = site.allotd("logs", id, "--follow")
    assert done.returncode == 0 and 1 << 20 <= len(done.stdout) < 2 << 20 and done.stdout.endswith(b"y\nthe end\n")
    gaps = re.findall(rb"\[allotd: ([0-9,]+) bytes of output were left out", done.stderr)
    assert len(done.stdout) + sum(int(gap.replace(b",", b"")) for gap in gaps) == 30_000_008
    raw = site.allotd("logs", id, "--raw")
    assert (raw.returncode, raw.stdout) == (1, done.stdout) and b"is incomplete" in raw.stderr


def test_ctrl_c_leaves_the_work_and_says_so(site):
    flags = [*site.pool.flags, "--id", site.name, "--require", "host=none", "--wait"]
    with subprocess.Popen([*ALLOTD, "submit", *flags, "true"], stderr=subprocess.PIPE, text=True) as waiting:
        assert "is waiting: NO_MATCHING_HOST" in waiting.stderr.readline()
        waiting.send_signal(signal.SIGINT)
        (said,) = waiting.stderr.readlines()
    assert waiting.returncode == 130 and "may still be in the pool" in said
    assert site.client.cancel(site.name)


def test_slips_are_named(site):
    for flags, status, words in [(["--memory", "4096"], 1, b"4096Mi"), (["--time-limit", "2 hours"], 2, b"1h30m")]:
        done = site.allotd("submit", *flags, "true")
        assert (done.returncode, done.stdout) == (status, b"") and words in done.stderr


def test_the_manuals_commands_run(pool, tmp_path):
    manual = "".join((Path(__file__).parents[2] / f"docs/{page}.md").read_text() for page in ("agent", "submitting"))
    manual = manual.replace("--brokers 127.0.0.1:9092", " ".join(pool.flags))
    start, use = re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)
    pool.send(*({"type": "host.remove", "id": e["host"]} for e in pool.events() if e["type"] == "task.assigned"))
    env = os.environ | {"XDG_STATE_HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    agent = ChildProcess(["sh", "-c", f"exec {start}"], tmp_path / "log", env)
    try:
        printed = subprocess.check_output(["sh", "-ec", use], env=env, text=True, timeout=120).splitlines()
    finally:
        agent.stop()
    assert printed[:2] == [platform.system(), "pair"] and sorted(printed[2:]) == ["[rank/0] 0", "[rank/1] 1"]
