"""`allotd topics`: what a pool or a tenant needs in Kafka, and whether it is there."""

import json
import re
from collections.abc import Iterator
from typing import Any

import click

from allotd.cli.common.files import CouldNotRun
from allotd.cli.common.options import connection_options, run_async
from allotd.cli.common.pairs import as_pairs
from allotd.cli.serve import acls
from allotd.connection import TENANT_TOPICS, CannotRunError, Connection, PoolTopic
from allotd.runtime.kafka import topics
from allotd.runtime.kafka.log import KafkaLog, open_log
from allotd.runtime.log import FOR_EXECUTORS, FOR_QUESTIONS, INPUTS, OUTPUTS

_POOL_TOPICS = (*INPUTS, *OUTPUTS, *FOR_EXECUTORS, *FOR_QUESTIONS)
_OPTIONAL = ("output", *FOR_QUESTIONS)  # for a pool
_LONGEST_TOPIC_NAME = 249
_PRINCIPAL = re.compile(r"\w+:[^\x00-\x1f\x7f]+")


@click.command("topics")
@connection_options(required=False)
@click.option("--create", is_flag=True, help="Make the topics that are missing.")
@click.option(
    "--principal",
    "given_principals",
    multiple=True,
    metavar="ROLE=User:NAME",
    callback=as_pairs,
    help="Whom the ACLs of the tenant, worker, executor, producer or operator are for. May be repeated.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the ACLs.")
def command(connection: Connection | None, create: bool, given_principals: dict[str, str], as_json: bool) -> None:
    """List the topics, group and transactional id that a pool needs. With --brokers, check them too.

    With --tenant it does so for the tenant's topics, in a shell script that adds the tenant's ACLs. By default they
    are for User:ID, User:worker, User:executor and User:operator.

    The exit status is 1 if a topic that is needed is missing, or any is wrongly set up.
    """
    if create and connection is None:
        raise CouldNotRun("--create needs --brokers")
    named = connection or _unconnected()
    if any(len(named.topic(kind)) > _LONGEST_TOPIC_NAME for kind in _kinds(named)):
        raise CouldNotRun(f"Kafka allows a topic's name {_LONGEST_TOPIC_NAME} characters: choose a shorter tenant id")
    principals = _principals(given_principals, named.tenant)
    rows = run_async(_survey(connection, create=create)) if connection else _rows(named, topics.REPLICAS, None)
    if as_json:
        click.echo(json.dumps(_report(named, rows, principals), indent=2))
    elif named.tenant is None:
        others = [f"group {named.group}", f"transactional id {named.transactional_id}"]
        click.echo("\n".join([*_lines(rows), *others]))
    else:
        click.echo("\n".join(_script(named, rows, principals, connection.brokers if connection else None)))
    if any(topic["problems"] for topic in rows):
        raise click.exceptions.Exit(1)


def _unconnected() -> Connection:
    """Only for its names."""
    given = click.get_current_context().params
    try:
        return Connection("unused", given["pool"], tenant=given["tenant"])
    except CannotRunError as error:
        raise CouldNotRun(str(error)) from None


def _kinds(connection: Connection) -> tuple[PoolTopic, ...]:
    return _POOL_TOPICS if connection.tenant is None else TENANT_TOPICS


def _principals(given: dict[str, str], tenant: str | None) -> dict[acls.Role, str]:
    for role, principal in given.items():
        if role not in acls.ROLES or not _PRINCIPAL.fullmatch(principal):
            raise CouldNotRun(f"--principal takes one of {', '.join(acls.ROLES)}, then = and such as User:alice")
    defaults = {role: f"User:{tenant if role == 'tenant' else role}" for role in acls.ROLES}
    principals = {role: given.get(role, default) for role, default in defaults.items()}
    for role in acls.ROLES:
        if tenant and role != "tenant" and principals[role] == principals["tenant"]:
            raise CouldNotRun(f"the tenant would have the {role}'s rights: give one of them another --principal")
    return principals


async def _survey(connection: Connection, *, create: bool) -> list[dict[str, Any]]:
    async with open_log(connection.for_tenant(None)) as log:
        if create and (created := await _create(log, connection.tenant)):
            click.echo(f"created {', '.join(created)}", err=True)
        names = [connection.topic(kind) for kind in _kinds(connection)]
        unseen = [] if connection.tenant else [log.name(topic) for topic in await _unseen(log)]
        found = await log.admin.describe([name for name in names if name not in unseen])
        return _rows(connection, await log.admin.brokers_for(log.name("journal")), found)


async def _create(log: KafkaLog, tenant: str | None) -> list[str]:
    """Returns the names of those that were missing."""
    if tenant is not None:
        return await log.create_for_tenant(tenant)
    missing = await _unseen(log) + await log.missing()
    if missing:
        await log.create(missing)
    return [log.name(topic) for topic in missing]


async def _unseen(log: KafkaLog) -> list[PoolTopic]:
    """Of the topics that hold no state, those that are missing, or that this user may not see."""
    return [topic for topic in (*FOR_EXECUTORS, *FOR_QUESTIONS) if not await log.partitions(topic)]


def _rows(connection: Connection, brokers: int, found: dict[str, topics.TopicSpec] | None) -> list[dict[str, Any]]:
    rows = []
    of_tenant = connection.tenant is not None
    for kind in _kinds(connection):
        name = connection.topic(kind)
        exists = None if found is None else name in found
        optional = kind in _OPTIONAL and not of_tenant
        problems = ["is missing: --create makes it"] if exists is False and not optional else []
        if found and exists:
            problems = [problem.text for problem in topics.problems(kind, found[name], brokers)]
        rows.append(
            {
                "name": name,
                **topics.wanted(kind, brokers, of_tenant=of_tenant)._asdict(),
                "more_partitions": kind not in (*OUTPUTS, *FOR_QUESTIONS) and not of_tenant,
                "optional": optional,
                "exists": exists,
                "problems": problems,
            }
        )
    return rows


def _report(connection: Connection, rows: list[dict[str, Any]], principals: dict[acls.Role, str]) -> dict[str, Any]:
    rights = acls.OF_A_POOL if connection.tenant is None else acls.FOR_EACH_TENANT + acls.FOR_ALL_TENANTS
    report: dict[str, Any] = {"topics": rows}
    if connection.tenant is None:
        report |= {"group": connection.group, "transactional_id": connection.transactional_id}
    return report | {"acls": [acl._asdict() for acl in acls.acls_of(rights, connection, principals)]}


def _lines(rows: list[dict[str, Any]]) -> Iterator[str]:
    for topic in rows:
        verdict = "; ".join(topic["problems"]) or ("is as it should be" if topic["exists"] else "")
        if topic["optional"] and topic["exists"] is False:
            verdict = "is missing, though the pool can run without: --create makes it"
        partitions = f"{topic['partitions']}{' or more' if topic['more_partitions'] else ''}"
        yield f"topic {topic['name']} {verdict}".rstrip()
        yield f"  partitions: {partitions}; replicas: {topic['replicas']}"
        yield f"  {' '.join(f'{name}={value}' for name, value in topic['settings'].items())}"


def _script(
    connection: Connection, rows: list[dict[str, Any]], principals: dict[acls.Role, str], brokers: str | None
) -> Iterator[str]:
    for line in "\n".join(_lines(rows)).splitlines():  # a broker's words must not end the comment
        yield f"# {line}"
    needed = "--command-config FILE" if brokers else "--bootstrap-server HOST:PORT --command-config FILE"
    yield f"\n# Run this with sh. Its arguments go to kafka-acls.sh: {needed}"
    yield "set -e"
    yield "\n# For this tenant"
    for acl in acls.acls_of(acls.FOR_EACH_TENANT, connection, principals):
        yield acls.command_for(acl, brokers)
    yield "\n# Once for all tenants; adding them again changes nothing"
    for acl in acls.acls_of(acls.FOR_ALL_TENANTS, connection, principals):
        yield acls.command_for(acl, brokers)
