"""What an installation of `allotd-client` must be able to do, and must refuse."""

import json
import subprocess
from contextlib import ExitStack

from allotd.broker.processes import ChildProcess

MOST_BYTES = 50_000_000
ADVICE = "needs the engine, which allotd-client leaves out. Install the full allotd"


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout + done.stderr


def check_everyday_work(allotd, pool, home):
    """`allotd` is the command's words. The pool has a worker, from the full installation."""

    def command(name, *words, status=0):
        return run(*allotd, name, *pool.flags, *words, status=status, cwd=home)

    with ExitStack() as stack:
        words = [*allotd, "agent", *pool.flags, "--host", "h1", "--stop-tasks", "--state", home / "agent"]
        stack.callback(ChildProcess([str(word) for word in words], home / "agent.log").stop)
        (home / "quota.jsonl").write_text('{"type":"quota.set","group":"*"}\n')
        command("apply", "quota.jsonl")
        assert "hello" in command("submit", "--id", "first", "--wait", "--", "echo", "hello")
        assert "hello" in command("logs", "first")
        assert "first finished" in command("explain", "first")
        assert "first" in command("list", "--state", "ended")
        command("submit", "--id", "large", "--cpu", "9999", "--", "true")
        assert "NO_HOST_LARGE_ENOUGH" in command("explain", "large")
        assert [work["id"] for work in json.loads(command("list", "--json").partition("\n")[0])["work"]] == ["large"]
        command("update", "large", "--priority", "3")
        command("cancel", "large")
        command("rerun", "first", "--wait")
        for name in ("status", "hosts", "config", "usage", "topics"):
            assert command(name)
        command("cordon", "h1")
        command("drain", "h1")
        assert ADVICE in command("status", "--at", "1s ago", status=2)
        assert ADVICE in command("explain", "first", "--timeline", status=2)
