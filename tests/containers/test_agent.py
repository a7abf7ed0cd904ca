"""The agent's containers, on Podman, and its systemd unit."""

import subprocess
import sys

from tests.agent.conftest import pool, site  # noqa: F401
from tests.broker.processes import eventually
from tests.containers import stand_ins
from tests.containers.conftest import ROOT


def test_a_task_runs_in_its_image(podman, site):  # noqa: F811
    files = stand_ins.Filesystem(podman.directory / "shell.tar")
    files.copy("/usr/bin/sleep")
    files.make("/only-inside", "")
    files.import_as(podman, "localhost/shell")
    site.start_agent("--engine", "podman", resources={"cpu": 2, "memory": "1Gi"}, env=podman.env)
    image = {"image": "localhost/shell", "env": {"WHO": "world"}}

    script = 'test -e /only-inside && echo "hello $WHO $RANK$HERE"; exit 4'
    flags = ["--image", "localhost/shell", "--env", "WHO=world", "--count", "1", "--wait"]
    done = site.allotd("submit", *flags, "--", "sh", "-c", script)
    assert (done.returncode, done.stdout) == (4, b"[rank/0] hello world 0\n"), done.stderr

    hog = site.result(
        "hog", "a=x; while [ ${#a} -lt 200000000 ]; do a=$a$a; done", resources={"memory": "32Mi"}, meta=image
    )
    assert "for memory: its limit is 32 MiB" in hog["error"]

    script = "a=x; while [ ${#a} -lt 20000000 ]; do a=$a$a; done; sleep 4"
    used = site.submit("measured", script, meta=image).outcome(60).used
    assert 32 << 20 <= used.peak_memory < 256 << 20 and 0.05 < used.cpu_seconds < 4

    absent = site.result("absent", ["absent"], meta=image)
    assert absent == {"exit": 127, "error": "it could not be started in its image: No such file or directory"}

    stubborn = site.submit(
        "stubborn", "trap 'echo asked' TERM; echo up; while :; do sleep 0.1; done", meta=image, grace=2
    )
    assert eventually(lambda: site.allotd("logs", stubborn.id).stdout)
    site.client.cancel(stubborn.id)
    assert site.allotd("logs", stubborn.id, "--follow").stdout == b"up\nasked\n"
    assert eventually(lambda: "allotd-" not in podman.inside("podman", "ps", "--all", "--format={{.Names}}"))


def test_a_tenants_container_runs_as_its_user(podman, site):  # noqa: F811
    files = stand_ins.Filesystem(podman.directory / "tenant.tar")
    files.copy("/usr/bin/grep")
    files.import_as(podman, "localhost/tenant")
    site.pool.add_tenant("ml", user="daemon")
    (key := site.here / "secrets/tenants/ml/KEY").parent.mkdir(parents=True)
    key.touch(0o600)
    key.write_text("two\nlines\n")
    site.start_agent("--engine", "podman", "--secrets", str(site.here / "secrets"), env=podman.env)
    script = 'echo "$TASK_ID $WHO ${#KEY} $KEY"; grep -E "^(Uid|CapBnd|NoNewPrivs)" /proc/self/status'
    flags = ["--tenant", "ml", "--id", "t", "--image", "localhost/tenant", "--env", "WHO= a 'b' #c", "--wait"]
    done = site.allotd("submit", *flags, "--secret", "KEY", "--", "sh", "-c", script)
    told, *status = done.stdout.decode().splitlines()
    assert told == "t  a 'b' #c 9 [secret KEY]", done.stderr
    assert [line.split()[1] for line in status] == ["1", "0" * 16, "1"]


def test_the_systemd_unit_is_sound_and_uses_the_agents_flags(tmp_path):
    unit = (ROOT / "deploy/systemd/allotd-agent.service").read_text()
    (tmp_path / "allotd-agent.service").write_text(unit.replace("/usr/local/bin/allotd", sys.executable))
    checked = subprocess.run(["systemd-analyze", "verify", tmp_path / "allotd-agent.service"], capture_output=True)
    # A systemd before 254 ignores this one setting, and the agent then does without it.
    complaints = [line for line in checked.stderr.splitlines() if b"DelegateSubgroup" not in line]
    assert checked.returncode == 0 and not any(b"allotd-agent" in line for line in complaints), checked.stderr
    usage = subprocess.check_output([sys.executable, "-m", "allotd", "agent", "--help"], text=True)
    assert all(word in usage for word in unit.split() if word.startswith("--"))
