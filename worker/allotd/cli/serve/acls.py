"""The least ACLs that each role needs. The tables in docs/security.md and docs/tenants.md are checked against these."""

import shlex
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, get_args

from allotd.connection import Connection

Role = Literal["worker", "producer", "executor", "operator", "tenant"]
Resource = Literal["topic", "group", "transactional id"]

ROLES: tuple[Role, ...] = get_args(Role)


class Right(NamedTuple):
    """Names are given as what follows `allotd.<pool>.`. One that ends with `*` is a prefix."""

    role: Role
    resource: Resource
    names: tuple[str, ...]
    operations: tuple[str, ...]


class Acl(NamedTuple):
    principal: str
    resource: Resource
    names: list[str]
    pattern: Literal["literal", "prefixed"]
    operations: tuple[str, ...]


OF_A_POOL = (
    Right("worker", "topic", ("tasks", "quotas", "hosts", "questions"), ("Read", "DescribeConfigs")),
    Right("worker", "topic", ("events", "orders", "answers"), ("Write", "DescribeConfigs")),
    Right("worker", "topic", ("journal", "snapshots"), ("Read", "Write", "Delete", "DescribeConfigs")),
    Right("worker", "transactional id", ("leader",), ("Write",)),
    Right("worker", "group", ("workers",), ("Read",)),
    Right("producer", "topic", ("tasks",), ("Read", "Write")),
    Right("producer", "topic", ("events",), ("Read",)),
    Right("producer", "topic", ("output",), ("Read",)),
    Right("producer", "topic", ("questions",), ("Write",)),
    Right("producer", "topic", ("answers",), ("Read",)),
    Right("executor", "topic", ("hosts",), ("Write",)),
    Right("executor", "topic", ("orders",), ("Read",)),
    Right("executor", "topic", ("output",), ("Write",)),
    Right("operator", "topic", ("quotas", "hosts", "questions"), ("Write",)),
    Right("operator", "topic", ("tasks",), ("Describe",)),
    Right("operator", "topic", ("answers", "events", "journal", "snapshots"), ("Read",)),
)
FOR_EACH_TENANT = (
    Right("tenant", "topic", ("tenant.<id>.tasks",), ("Read", "Write")),
    Right("tenant", "topic", ("tenant.<id>.events", "tenant.<id>.output", "tenant.<id>.answers"), ("Read",)),
    # Kafka has no pattern for the end of a name, and a prefix would let a host write every tenant's tasks and events.
    Right("executor", "topic", ("tenant.<id>.output",), ("Write",)),
)
FOR_ALL_TENANTS = (
    Right("worker", "topic", ("tenant.*",), ("Read", "Write", "DescribeConfigs")),
    Right("operator", "topic", ("tenant.*",), ("Read",)),
)


def acls_of(rights: Iterable[Right], connection: Connection, principals: Mapping[Role, str]) -> list[Acl]:
    """With the full names that the connection's pool and tenant give."""
    acls = []
    for right in rights:
        names = [f"allotd.{connection.pool}.{name}".replace("<id>", connection.tenant or "") for name in right.names]
        is_prefix = names[0].endswith("*")
        names = [name.removesuffix("*") for name in names]
        pattern: Literal["literal", "prefixed"] = "prefixed" if is_prefix else "literal"
        acls.append(Acl(principals[right.role], right.resource, names, pattern, right.operations))
    return acls


def command_for(acl: Acl, brokers: str | None) -> str:
    """A line for a shell script. It passes the script's own arguments on, for the administrator's login."""
    words = ["--bootstrap-server", brokers] if brokers else []
    words += ["--add", "--allow-principal", acl.principal]
    for operation in acl.operations:
        words += ["--operation", operation]
    words += ["--resource-pattern-type", acl.pattern]
    for name in acl.names:
        words += [f"--{acl.resource.replace(' ', '-')}", name]
    return f'kafka-acls.sh {shlex.join(words)} "$@"'
