"""The shipped unit under a real systemd. Each class starts the agent in one way, since a start takes long."""

import uuid

import pytest
import yaml

from tests.broker.processes import eventually
from tests.containers.conftest import ROOT
from tests.systemd.conftest import IMAGE, SLOW_SECONDS, UNIT

SMALL = {"cpu": 0.5, "memory": "32Mi"}
OWN_GROUP = "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)"
LIMITS = f"cat {OWN_GROUP}/cpu.max {OWN_GROUP}/memory.max; ulimit -n; ulimit -l"
SMALL_LIMITS = ["50000 100000", str(32 << 20), "524288", "unlimited"]
WITHOUT_ROOT = """
User=allotd
ExecStart=
ExecStart=/usr/local/bin/allotd agent --config /etc/allotd/agent.toml --state /var/lib/allotd
"""


def start_saving_task(service, image):
    """Its first attempt runs until SIGTERM, takes a while to save its state, and exits with 0. Its next succeeds."""
    log = uuid.uuid4().hex
    script = f"""
        echo began >> /shared/{log}
        trap 'sleep 3; [ -e /shared/unmounted ] || echo saved >> /shared/{log}; exit 0' TERM
        while [ $TASK_ATTEMPT = 1 ]; do sleep 1; done
    """
    task = service.submit(script, image, grace=60)
    service.lines(log)
    return task, log


def check_it_ran_again(service, task, log):
    assert task.outcome(SLOW_SECONDS).reason == "FINISHED"
    assert service.lines(log) == ["began", "saved", "began"]


def check_a_reboot(service, images, before="true"):
    # This service is stopped at the point where network file systems are unmounted.
    settings = "-p Before=remote-fs.target -p RemainAfterExit=yes -p 'ExecStop=touch /shared/unmounted'"
    service.guest.run(f"systemd-run {settings} true")
    tasks = [start_saving_task(service, image) for image in images]
    service.guest.run(before)
    service.guest.reboot()
    service.guest.run("rm /shared/unmounted")
    for task, log in tasks:
        check_it_ran_again(service, task, log)


class Tasks:
    """What holds however the agent is run. `images` has None for a task outside a container."""

    images = (None, IMAGE)

    def test_a_task_has_its_limits(self, service):
        for image in self.images:
            assert service.printed(LIMITS, image=image, resources=SMALL) == SMALL_LIMITS

    def test_a_task_is_killed_for_memory(self, service):
        for image in self.images:
            result = service.result("tail /dev/zero; exit 0", image=image, resources=SMALL)
            assert result["error"] == "it was killed for memory: its limit is 32 MiB"

    def test_tasks_and_their_limits_outlast_a_restart(self, service):
        tasks = {}
        for image in self.images:
            log = uuid.uuid4().hex
            script = f"exec >> /shared/{log}; echo began; until [ -e /shared/go ]; do sleep 2; done; {LIMITS}"
            tasks[log] = service.submit(script, image, SMALL)
            service.lines(log)
        service.guest.run(f"systemctl daemon-reload; systemctl restart {UNIT}")
        service.await_ready()
        assert service.printed(LIMITS, resources=SMALL) == SMALL_LIMITS

        service.guest.run("touch /shared/go")
        for log, task in tasks.items():
            assert task.outcome(SLOW_SECONDS).result == {"exit": 0}
            assert service.lines(log) == ["began", *SMALL_LIMITS]


class Containers(Tasks):
    """What must be the same under both engines."""

    def test_it_has_shared_memory_and_may_ask_for_more_cpus_than_there_are(self, service):
        fill = "dd if=/dev/zero of=/dev/shm/big bs=1M count=80; echo $OMP_NUM_THREADS"
        assert service.printed(fill, image=IMAGE, resources={"cpu": 3}) == ["3"]

    @pytest.mark.parametrize(
        ("command", "result"),
        [
            (["absent"], {"exit": 127, "error": "it could not be started in its image: No such file or directory"}),
            (["/data"], {"exit": 126, "error": "it could not be started in its image: Permission denied"}),
            ("exit 125", {"exit": 125}),
            ("kill -9 $$", {"exit": 137, "error": "it was killed"}),
        ],
    )
    def test_a_failure_has_its_cause(self, service, command, result):
        assert service.result(command, image=IMAGE) == result

    @pytest.mark.parametrize("image", ["localhost:5000/absent", "Capitals"])
    def test_an_image_that_does_not_exist_is_the_tasks_fault(self, service, image):
        task = service.submit("true", image)
        assert task.outcome(SLOW_SECONDS).result["error"].startswith(f"its image {image!r} could not be pulled: ")
        assert service.evictions(task) == ["FAILED"]

    def test_tasks_that_save_their_state_in_a_reboot_are_not_finished(self, service):
        check_a_reboot(service, self.images)


class TestWithPodman(Containers):
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def started(cls, service):
        service.start("podman")

    def test_tasks_groups_are_inside_the_units_and_they_are_not_root(self, service):
        group, user = service.printed("cat /proc/self/cgroup; id -un")
        assert group.startswith(f"0::/system.slice/{UNIT}.service/allotd-") and user == "allotd-task"

    def test_a_short_name_is_one_on_docker_hub(self, service):
        service.guest.run(f"podman rmi --force {IMAGE}")
        assert service.result("true", image="shell") == {"exit": 0}


class TestWithDocker(Containers):
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def started(cls, service):
        service.start("docker")

    def test_a_restart_of_the_engine_is_the_hosts_fault(self, service):
        task, log = start_saving_task(service, IMAGE)
        service.guest.run("systemctl restart docker")
        assert task.outcome(SLOW_SECONDS).reason == "FINISHED"
        assert service.lines(log) == ["began", "began"]

    def test_an_engine_that_is_down_is_the_hosts_fault(self, service):
        service.guest.run("systemctl stop docker.socket docker")
        task = service.submit("true", IMAGE)
        assert eventually(lambda: service.evictions(task), SLOW_SECONDS)
        service.guest.run("systemctl start docker")
        assert task.outcome(SLOW_SECONDS).reason == "FINISHED"

    def test_a_script_runs_from_the_compose_agents_directory(self, service):
        (tmpfs,) = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["agent"]["tmpfs"]
        script = "cd /tmp; echo echo ran > script; chmod +x script; ./script"
        assert service.guest.run(f"docker run --rm --network none --tmpfs {tmpfs} {IMAGE} sh -c '{script}'") == "ran\n"


class TestWithoutRoot(Tasks):
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def started(cls, service):
        service.guest.run("loginctl enable-linger allotd; systemctl start user@$(id -u allotd)")
        service.start("podman", WITHOUT_ROOT)

    def test_a_container_is_not_finished_by_a_reboot_while_the_agent_is_away(self, service):
        check_a_reboot(service, [IMAGE], before=f"systemctl stop {UNIT}")

    def test_a_container_runs_where_its_user_has_no_cpu_controller(self, service):
        service.guest.write(
            "/run/systemd/system/user@.service.d/older.conf", "[Service]\nDelegate=\nDelegate=pids memory"
        )
        service.guest.run("systemctl daemon-reload; systemctl restart user@$(id -u allotd)")
        assert service.printed("cat /sys/fs/cgroup/memory.max", image=IMAGE, resources=SMALL) == [str(32 << 20)]


class TestAsUnderAnOlderSystemd(Tasks):
    """Before version 254, it ignores DelegateSubgroup."""

    images = (None,)

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def started(cls, service):
        service.start("none", "DelegateSubgroup=")

    def test_a_task_that_saves_its_state_in_a_reboot_is_not_finished(self, service):
        check_a_reboot(service, self.images)
