"""Short ways to write messages."""

import json


def host(id, cpu, **fields):
    return {"type": "host.set", "id": id, "resources": {"cpu": cpu}, **fields}


def task(id, cpu=1, **fields):
    return {"type": "task.submit", "id": id, "resources": {"cpu": cpu}, **fields}


def tasks(count, prefix="t", **fields):
    return [task(f"{prefix}{number}", **fields) for number in range(count)]


def quota(group, **fields):
    return {"type": "quota.set", "group": group, **fields}


def finish(id, **fields):
    return {"type": "task.finish", "id": id, **fields}


def encoded(messages):
    return [json.dumps(message).encode() if isinstance(message, dict) else message for message in messages]


def ids(events, kind):
    return [event["id"] for event in events if event["type"] == kind]


def job(id, count, **fields):
    return {"type": "job.submit", "id": id, "tasks": [{"name": "n", "count": count, "resources": {"cpu": 1}}], **fields}
