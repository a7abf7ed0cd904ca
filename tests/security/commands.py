"""A use of each command that reaches a broker, with something that it prints only if it did."""

import json

HOST = {"type": "host.set", "id": "oak", "resources": {"cpu": 2}}
TASK = {"type": "task.submit", "id": "acorn", "resources": {"cpu": 1}, "meta": {"token": "meta-Zx9secret"}}


def workload(path, *messages):
    path.write_text("".join(json.dumps(message) + "\n" for message in messages))
    return path


def questions(directory):
    """For a pool in which TASK runs on HOST."""
    plan = workload(directory / "plan.jsonl", TASK | {"id": "sapling"})
    settings = workload(directory / "settings.jsonl", {"type": "policy.set", "spares": 1})
    return {
        "tail": (["--no-follow"], "task.assigned"),
        "status": (["--json"], '"default"'),
        "list": ([], "acorn"),
        "explain": (["acorn"], "oak"),
        "hosts": ([], "oak"),
        "config": ([], "policy.set"),
        "apply": ([settings, "--dry-run"], "spares"),
        "usage": ([], "default"),
        "plan": ([plan], "oak"),
        "capacity": (["--json"], "acorn"),
        "export": ([], "acorn"),
        "replay": (["--verify"], "round"),
    }


def chores():
    return {
        "topics": ([], "is as it should be"),
        "accept-loss": (["--dry-run"], "has lost nothing"),
        "update": (["acorn", "--priority", "1"], "acorn"),
        "submit": (["--id", "seedling", "--cpu", "0", "--", "true"], "seedling"),
        "logs": (["seedling"], ""),  # it has printed nothing, so only the exit status tells
        "cancel": (["seedling"], "seedling"),
        "rerun": (["seedling"], "seedling-rerun"),
        "cordon": (["oak", "--undo"], "oak"),
        "drain": (["oak", "--undo"], "oak"),
    }
