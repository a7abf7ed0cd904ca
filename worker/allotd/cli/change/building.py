"""The message that `allotd submit`'s options stand for."""

import os
from typing import Any

from allotd.messages.checks import TRACEPARENT
from allotd.messages.wire import JobSubmit, Part, TaskSubmit

_AS_GIVEN = ("group", "time_limit", "grace", "retries", "retry_delay", "max_attempts", "priority", "preemptible")

Work = TaskSubmit | JobSubmit


def build_work(id: str, words: list[str], options: dict[str, Any], *, whole_output: bool) -> Work:
    count = options["count"]
    meta = {"command": words, "env": options["env"], "image": options["image"], "whole_output": whole_output or None}
    each: dict[str, Any] = {
        "resources": {name: options[name] for name in ("cpu", "memory", "gpu") if options[name] is not None},
        "require": options["require"] or None,
        "meta": {name: value for name, value in meta.items() if value not in (None, [], {})},
    }
    whole = {name: options[name] for name in _AS_GIVEN}
    whole["after"] = list(options["after"]) or None
    whole["after_any"] = list(options["after_any"]) or None
    traceparent = os.environ.get("TRACEPARENT", "").strip()
    whole["traceparent"] = traceparent if TRACEPARENT.fullmatch(traceparent) else None  # W3C says to ignore a bad one
    if count:
        return JobSubmit(id, [Part("rank", count=count, ports=1, **each)], restart="job", **whole)
    return TaskSubmit(id, **each, **whole)
