"""A container engine of the tests' own: Podman, with its own storage, in its own network namespace."""

import contextlib
import os
import subprocess
import threading
import time
from pathlib import Path

from allotd.broker.processes import ChildProcess, scratch_directory

CONFIGURATION = """
[containers]
# Podman's defaults are above many hosts' limits.
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
log_driver = "k8s-file"
[network]
network_backend = "netavark"
network_config_dir = "{directory}/networks"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
tmp_dir = "{directory}/libpod"
"""
STORAGE = """
[storage]
driver = "overlay"
graphroot = "{directory}/storage"
runroot = "{directory}/run"
"""


def output_of(command, env=None, *, stdin="", timeout=900):
    done = subprocess.run(command, env=env, input=stdin, capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, f"{' '.join(map(str, command))}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    return done.stdout


class Podman:
    def __init__(self, directory: Path):
        self.directory = directory
        (directory / "containers.conf").write_text(CONFIGURATION.format(directory=directory))
        (directory / "storage.conf").write_text(STORAGE.format(directory=directory))
        self.env = os.environ | {
            "CONTAINERS_CONF": str(directory / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(directory / "storage.conf"),
            "DOCKER_HOST": f"unix://{directory}/socket",
            "TESTCONTAINERS_RYUK_DISABLED": "true",
            "TC_HOST": "127.0.0.1",
        }
        serve = f"ip link set lo up && exec podman system service --time 0 {self.env['DOCKER_HOST']}"
        self.service = ChildProcess(["unshare", "--net", "sh", "-c", serve], directory / "service.log", self.env)
        while not (directory / "socket").exists():
            assert self.service.running, self.service.output()
            time.sleep(0.05)
        self.enter = ["nsenter", f"--net=/proc/{self.service.process.pid}/ns/net"]

    def inside(self, *command, env=None, **options):
        """Run a command where the containers' published ports are."""
        return output_of([*self.enter, *command], self.env | (env or {}), **options)

    def build(self, image, context, *options):
        """On the machine's own network, for the packages."""
        build = ["podman", "build", "--pull=never", "--network=host", "--layers=false", "--tag", image]
        output_of([*build, *options, context], self.env)

    def run_health_checks(self, stop: threading.Event):
        """Podman leaves this to systemd's timers, and there may be no systemd."""
        while not stop.wait(1):
            for container in self.inside("podman", "ps", "--quiet", "--filter", "health=starting").split():
                check = [*self.enter, "podman", "healthcheck", "run", container]
                subprocess.run(check, env=self.env, capture_output=True)


@contextlib.contextmanager
def running_podman():
    with scratch_directory("allotd-podman-") as directory, contextlib.ExitStack() as cleanup:
        podman = Podman(directory)
        cleanup.callback(subprocess.run, ["umount", "--quiet", directory / "storage/overlay"])
        cleanup.callback(podman.service.stop)
        cleanup.callback(podman.inside, "podman", "rm", "--all", "--force", "--time", "0")
        stop = threading.Event()
        checker = threading.Thread(target=podman.run_health_checks, args=[stop])
        checker.start()
        cleanup.callback(checker.join)
        cleanup.callback(stop.set)
        yield podman
