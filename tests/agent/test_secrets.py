"""Values that a host keeps for its tasks."""

import os
import random
from pathlib import Path

import pytest

from allotd.agent.errors import CannotLaunchError
from allotd.agent.launching import Launcher
from allotd.agent.masking import Mask
from allotd.messages.events import TaskAssigned

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a task as another user")


@pytest.fixture
def root(tmp_path):
    tmp_path.chmod(0o700)
    for place in ("groups/ml", "groups/ml/vision", "groups/web", "tenants/ml", "tenants/web"):
        (tmp_path / place).mkdir(parents=True)
        (tmp_path / place / "TOKEN").write_text(f"of {place}\n")
    return tmp_path


def plan(root, group="ml", name="TOKEN", tenant=None, **meta):
    task = TaskAssigned(1, 1, 0, "t", group, "h", 1, {}, meta={"command": "true", "secrets": [name], **meta})
    if tenant:
        task.tenant, task.user = tenant, "nobody"
    return Launcher({}, 0, engine="podman", secrets_root=root).plan(task, "name", Path("/work/name"))


@pytest.mark.parametrize(("group", "place"), [("ml", "ml"), ("ml/vision", "ml/vision"), ("ml/TOKEN/x", "ml")])
def test_a_task_gets_that_of_the_nearest_group(root, group, place):
    assert plan(root, group).secrets == {"TOKEN": f"of groups/{place}"}


@pytest.mark.parametrize("group", ["other", "other/../web", "../tenants/ml", "./web", "ml-2"])
def test_a_group_gets_no_others(root, group):
    with pytest.raises(CannotLaunchError, match="has no secret TOKEN for the group"):
        plan(root, group)


@pytest.mark.parametrize("name", ["../web/TOKEN", "vision/TOKEN", "TOKEN\n", "T*", ""])
def test_a_name_is_no_path(root, name):
    with pytest.raises(CannotLaunchError, match="name of a variable"):
        plan(root, name=name)


@needs_root
def test_a_tenant_gets_its_own_alone(root):
    assert plan(root, "web", tenant="ml").secrets == {"TOKEN": "of tenants/ml"}
    with pytest.raises(CannotLaunchError, match="put it in tenants/new/TOKEN"):
        plan(root, "ml", tenant="new")


@pytest.mark.parametrize("tenant", [None, pytest.param("ml", marks=needs_root)])
def test_a_containers_command_line_and_file_have_only_the_name(root, tenant):
    launch = plan(root, tenant=tenant, image="shell")
    assert "--env=TOKEN" in launch.command
    assert launch.secrets["TOKEN"] not in str([launch.command, launch.container, launch.environment])


def test_a_file_is_read_as_people_save_it(root):
    (root / "groups/ml/TOKEN").write_bytes("\ufeffline 1\nlïne 2 \r\n".encode())
    assert plan(root).secrets == {"TOKEN": "line 1\nlïne 2 "}


@pytest.mark.parametrize("data", [b"\n", b"a\0b", b"\xff", b"x" * 70_000], ids=lambda data: str(data[:3]))
def test_what_no_variable_can_hold_is_refused(root, data):
    (root / "groups/ml/TOKEN").write_bytes(data)
    with pytest.raises(CannotLaunchError, match="must be UTF-8 text"):
        plan(root)


def test_a_secret_that_others_can_read_or_replace_is_refused(root):
    root.chmod(0o755)
    (root / "groups/ml/TOKEN").chmod(0o644)
    with pytest.raises(CannotLaunchError, match="chmod 600"):
        plan(root)
    (root / "groups/ml/TOKEN").chmod(0o600)
    assert plan(root).secrets
    (root / "groups/ml").chmod(0o777)
    with pytest.raises(CannotLaunchError, match="no other may write"):
        plan(root)


def test_output_is_masked_the_same_however_it_is_cut():
    chance = random.Random(1)
    for _ in range(2_000):
        secrets = {name: "".join(chance.choices("xy\n", k=chance.randint(1, 5))) for name in "AB"}
        printed = bytes(chance.choices(b"xyz\n", k=30))
        whole, cut = Mask(secrets), Mask(secrets)
        expected = whole.apply(printed) + whole.rest()
        step = chance.randint(1, 7)
        shown = b"".join(cut.apply(printed[at : at + step]) for at in range(0, 30, step)) + cut.rest()
        assert shown == expected and not any(value.encode() in shown for value in secrets.values())


def test_only_what_could_begin_a_secret_is_held_back():
    mask = Mask({"TOKEN": "hunter2"})
    assert [mask.apply(b"a hunter2\nhun"), mask.apply(b"t h"), mask.rest()] == [b"a [secret TOKEN]\n", b"hunt ", b"h"]
