"""The message that `allotd submit`'s options stand for."""

import os
from typing import Any

import click

from allotd.cli.change.here import Place, this_place
from allotd.messages.checks import SECRET_NAME, TRACEPARENT
from allotd.messages.wire import JobSubmit, Part, Resources, Rule, TaskSubmit

_AS_GIVEN = (
    *("group", "priority", "preemptible", "strategy", "timeout", "time_limit", "grace"),
    *("retries", "retry_delay", "max_attempts"),
)
_ONE_ON_EACH_HOST = Rule("diversity", level="host")

Work = TaskSubmit | JobSubmit


def build_work(id: str, words: list[str], options: dict[str, Any], *, whole_output: bool) -> Work:
    _refuse_slips(options)
    each: dict[str, Any] = {
        "resources": _resources(options),
        "require": options["require"] or None,
        "prefer": options["prefer"] or None,
        "tolerate": list(options["tolerate"]) or None,
        "rules": [*options["rule"], *([_ONE_ON_EACH_HOST] if options["nodes"] else [])] or None,
        "numa": options["numa"],
        "ports": options["ports"],
        "meta": _meta(words, options, whole_output=whole_output),
    }
    whole = {name: options[name] for name in _AS_GIVEN}
    whole["after"] = list(options["after"]) or None
    whole["after_any"] = list(options["after_any"]) or None
    whole["traceparent"] = options["traceparent"] or inherited_traceparent()
    count = options["nodes"] or options["count"]
    if not count:
        return TaskSubmit(id, **each, **whole)
    if each["ports"] is None:
        each["ports"] = 1  # at which the ranks meet
    return JobSubmit(id, [Part("rank", count=count, **each)], restart=options["restart"] or "job", **whole)


def _refuse_slips(options: dict[str, Any]) -> None:
    if options["nodes"] and options["count"]:
        raise click.UsageError("give --nodes or --count, not both: --nodes runs one task on each host")
    if options["array"] is not None and (options["nodes"] or options["count"]):
        raise click.UsageError("--array is for single tasks, so it cannot go with --nodes or --count")
    if options["at_once"] and options["array"] is None:
        raise click.UsageError("--at-once is the cap of an array, so it needs --array")
    if options["restart"] and not (options["nodes"] or options["count"]):
        raise click.UsageError("--restart is for a gang, so it needs --nodes or --count")
    # The text is not repeated, since NAME=VALUE is the likeliest slip.
    if not all(map(SECRET_NAME.fullmatch, options["secret"])):
        raise click.UsageError("--secret takes only a variable's name, such as HF_TOKEN: the host has its value")
    if both := options["env"].keys() & options["secret"]:
        raise click.UsageError(f"{min(both)} is given with both --env and --secret")
    if usual := options["resource"].keys() & {"cpu", "memory", "gpu"}:
        raise click.UsageError(f"give {min(usual)} with --{min(usual)}, not with --resource")


def _resources(options: dict[str, Any]) -> Resources:
    usual = {name: options[name] for name in ("cpu", "memory", "gpu") if options[name] is not None}
    return {**usual, **options["resource"]}


def _meta(words: list[str], options: dict[str, Any], *, whole_output: bool) -> dict[str, Any]:
    place = this_place() if options["here"] else Place(None, {}, [])
    meta = {
        "command": words,
        "directory": place.directory,
        "needs": place.needs,
        "env": place.env | options["env"],
        "secrets": sorted(set(options["secret"])),
        "image": options["image"],
        "node": bool(options["nodes"]),
        "whole_output": whole_output,
    }
    meta = {name: value for name, value in meta.items() if value}
    if taken := meta.keys() & options["meta"].keys():
        raise click.UsageError(f"--meta has {min(taken)!r}, which submit sets itself")
    return {**meta, **options["meta"]}


def inherited_traceparent() -> str | None:
    traceparent = os.environ.get("TRACEPARENT", "").strip()
    return traceparent if TRACEPARENT.fullmatch(traceparent) else None  # W3C says to ignore a bad one
