"""`allotd topics`: what a pool needs in Kafka, and whether it is there."""

import json
from typing import Any

import click

from allotd.cli.common.files import CouldNotRun
from allotd.cli.common.options import connection_options, run_async
from allotd.connection import CannotRunError, Connection
from allotd.runtime.kafka import topics
from allotd.runtime.kafka.log import open_log
from allotd.runtime.log import FOR_EXECUTORS, INPUTS, OUTPUTS

_TOPICS = (*INPUTS, *OUTPUTS, *FOR_EXECUTORS)


@click.command("topics")
@connection_options(required=False)
@click.option("--create", is_flag=True, help="Make the topics that are missing.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(connection: Connection | None, create: bool, as_json: bool) -> None:
    """List the topics, group and transactional id that a pool needs. With --brokers, check them too.

    The exit status is 1 if a topic that the pool needs is missing, or any is wrongly set up.
    """
    if connection:
        report = run_async(_survey(connection, create=create))
    elif create:
        raise CouldNotRun("--create needs --brokers")
    else:
        report = _report(_unconnected(), topics.REPLICAS, None)
    click.echo(json.dumps(report, indent=2) if as_json else _text(report))
    if any(topic["problems"] for topic in report["topics"]):
        raise click.exceptions.Exit(1)


def _unconnected() -> Connection:
    """Only for its names."""
    try:
        return Connection("unused", click.get_current_context().params["pool"])
    except CannotRunError as error:
        raise CouldNotRun(str(error)) from None


async def _survey(connection: Connection, *, create: bool) -> dict[str, Any]:
    async with open_log(connection) as log:
        missing = [topic for topic in FOR_EXECUTORS if not await log.partitions(topic)] + await log.missing()
        if create and missing:
            await log.create(missing)
            click.echo(f"created {', '.join(map(log.name, missing))}", err=True)
        found = await log.admin.describe([log.name(topic) for topic in _TOPICS if create or topic not in missing])
        return _report(connection, log.admin.brokers, found)


def _report(connection: Connection, brokers: int, found: dict[str, topics.TopicSpec] | None) -> dict[str, Any]:
    rows = []
    for kind in _TOPICS:
        name, wanted = connection.topic(kind), topics.wanted(kind, brokers)
        exists = None if found is None else name in found
        optional = kind == "output"
        problems = ["is missing: --create makes it"] if exists is False and not optional else []
        if found and exists:
            problems = [problem.text for problem in topics.problems(kind, found[name], brokers)]
        rows.append(
            {
                "name": name,
                **wanted._asdict(),
                "more_partitions": kind not in OUTPUTS,
                "optional": optional,
                "exists": exists,
                "problems": problems,
            }
        )
    return {"topics": rows, "group": connection.group, "transactional_id": connection.transactional_id}


def _text(report: dict[str, Any]) -> str:
    lines = []
    for topic in report["topics"]:
        verdict = "; ".join(topic["problems"]) or ("is as it should be" if topic["exists"] else "")
        if topic["optional"] and topic["exists"] is False:
            verdict = "is missing, though the pool can run without: --create makes it"
        partitions = f"{topic['partitions']}{' or more' if topic['more_partitions'] else ''}"
        lines += [
            f"topic {topic['name']} {verdict}".rstrip(),
            f"  partitions: {partitions}; replicas: {topic['replicas']}",
            f"  {' '.join(f'{name}={value}' for name, value in topic['settings'].items())}",
        ]
    return "\n".join([*lines, f"group {report['group']}", f"transactional id {report['transactional_id']}"])
