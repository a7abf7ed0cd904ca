import subprocess
import sys

import pytest

from tests.workload.running import host, task, text


def replay(folder, *arguments):
    command = [sys.executable, "-m", "allotd", "replay", *arguments]
    return subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "work").write_bytes(text(host("oak", 1), *(task(f"t{n}", group="ml", duration=200) for n in range(3))))
    (tmp_path / "more").write_bytes(b"\xef\xbb\xbf" + text(host("elm", 2)).replace(b"\n", b"\r\n\r\n"))
    return tmp_path


def test_a_comparison_for_a_person(folder):
    done = replay(folder, "--file", "work", "--with", "more")
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "more first changes a decision at 0 s")
    assert "ml 3 3.3 min → 0 s 6.7 min → 0 s 0" in " ".join(done.stdout.split())


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--file work --with more --html work", "would overwrite work"),
        ("--file work --with more --html nowhere/page.html", "cannot write"),
        ("--file work --html page.html", "needs --with"),
        ("--file work --with more --verify", "not both"),
        ("--file - --with -", "only one of"),
        ("--file work --from 5 --to 4", "later than"),
        ("--file missing --with more", "cannot read missing"),
    ],
)
def test_what_cannot_run_says_why(folder, arguments, complaint):
    before = (folder / "work").read_bytes()
    done = replay(folder, *arguments.split())
    assert (done.returncode, done.stdout, (folder / "work").read_bytes()) == (2, "", before)
    assert complaint in done.stderr
