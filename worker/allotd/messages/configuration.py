"""The messages that make up a pool's configuration, and how each is written again from what the pool keeps of it.

Decoding what is written here gives the same command back.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from msgspec import Raw

from allotd.messages import checks, commands, wire
from allotd.messages.checks import RefusedError
from allotd.messages.quantities import IN_BYTES, resource_of, resource_order

Setting = wire.PolicySet | wire.QuotaSet | wire.TenantSet | wire.TemplateSet

_BYTE_UNITS = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTP", 1)}
_BYTE_UNITS |= {letter: 1000**power for power, letter in enumerate("MGTP", 2)}
_EXACT_IN_A_FLOAT = 10**15


class Kind(NamedTuple):
    """One kind of thing that is set, and perhaps deleted, on the quotas topic."""

    noun: str
    name_field: str | None  # of its messages; the policy has none, as there is only one
    set_form: type[wire.Message]
    delete_form: type[wire.Message] | None
    command: type[commands.Change]  # what `set_form` is decoded to
    write: Callable[[Any], Setting]  # the way back


def _policy(policy: commands.SetPolicy) -> wire.PolicySet:
    return wire.PolicySet(
        strategy=policy.strategy,  # type: ignore[arg-type]  # a policy's is never `cheapest`
        weights=None if policy.weights is None else {name: stored_as(weight) for name, weight in policy.weights},
        spares=policy.spares,
        hold_after=seconds(policy.hold_after),
        max_waiting=policy.max_waiting,
        half_life=seconds(policy.half_life),
        move_gap=seconds(policy.move_gap),
    )


def _quota(quota: commands.SetQuota) -> wire.QuotaSet:
    return wire.QuotaSet(
        quota.group,
        max=quantities(quota.max) or None,
        guaranteed=quantities(quota.guaranteed) or None,
        tier=quota.tier or None,
        weight=None if quota.weight == 1000 else stored_as(quota.weight),
        max_waiting=quota.max_waiting,
        time_limit=seconds(quota.time_limit),
        grace=seconds(quota.grace),
    )


def _tenant(command: commands.SetTenant) -> wire.TenantSet:
    tenant = command.tenant
    return wire.TenantSet(tenant.id, None if tenant.group == tenant.id else tenant.group, tenant.user)


def _template(command: commands.SetTemplate) -> wire.TemplateSet:
    """Its resources are given with their overcommit."""
    template = command.template
    machine = template.machine
    is_usual_timeout = template.boot_timeout == commands.DEFAULT_BOOT_TIMEOUT_SECONDS
    return wire.TemplateSet(
        template.id,
        quantities(machine.resources),
        template.max,
        min=template.min or None,
        labels=dict(machine.labels) or None,
        numa=[wire.Cell(_count(cpu), _bytes(memory)) for cpu, memory in machine.cells] or None,
        ports=list(machine.ports) or None,
        cost=stored_as(machine.cost) if machine.has_cost else None,
        lease=seconds(machine.lease),
        taints=list(template.taints) or None,
        reserved_for=template.reserved_for or None,
        idle=seconds(template.idle),
        boot_timeout=None if is_usual_timeout else seconds(template.boot_timeout),
        meta=Raw(template.meta) if template.meta else None,
    )


KINDS = (
    Kind("policy", None, wire.PolicySet, None, commands.SetPolicy, _policy),
    Kind("quota", "group", wire.QuotaSet, wire.QuotaDelete, commands.SetQuota, _quota),
    Kind("tenant", "id", wire.TenantSet, wire.TenantDelete, commands.SetTenant, _tenant),
    Kind("template", "id", wire.TemplateSet, wire.TemplateDelete, commands.SetTemplate, _template),
)
KIND_OF = {form: kind for kind in KINDS for form in (kind.set_form, kind.delete_form, kind.command) if form}


def written(command: commands.Change) -> Setting:
    return KIND_OF[type(command)].write(command)


def deletes(message: wire.Message) -> bool:
    return type(message) is KIND_OF[type(message)].delete_form


def subject_of(message: wire.Message) -> str:
    """What a message sets or deletes, such as `quota ml`. No two things have the same."""
    kind = KIND_OF[type(message)]
    return f"{kind.noun} {getattr(message, kind.name_field)}" if kind.name_field else kind.noun


def change_config(
    message: wire.ConfigChange, decoders: Mapping[type[wire.Message], Callable[[Any], Any]]
) -> commands.ChangeConfig:
    """Its parts are put in one order, so that the order in which they were written makes no difference."""
    parts: dict[str, commands.ConfigCommand] = {}
    for part in sorted(message.messages, key=lambda part: (deletes(part), subject_of(part))):
        try:
            command = decoders[type(part)](part)
        except RefusedError as error:
            raise RefusedError(error.reason, f"{checks.shown(subject_of(part))}: {error.message}") from None
        if subject_of(part) in parts:
            raise RefusedError("INVALID", f"messages has two about {checks.shown(subject_of(part))}")
        parts[subject_of(part)] = command
    return commands.ChangeConfig(tuple(parts.values()))


def quantities(amounts: commands.Amounts) -> wire.Resources:
    in_order = sorted(amounts, key=lambda pair: resource_order(pair[0]))
    return {key: _bytes(stored) if resource_of(key) in IN_BYTES else _count(stored) for key, stored in in_order}


def stored_as(thousandths: int) -> int | float:
    """The number that is stored as so many thousandths."""
    return thousandths / 1000 if thousandths % 1000 else thousandths // 1000


def seconds(value: float | None) -> int | float | None:
    return int(value) if value is not None and value == int(value) else value


def _count(thousandths: int) -> int | float | str:
    return f"{thousandths}m" if thousandths % 1000 and thousandths >= _EXACT_IN_A_FLOAT else stored_as(thousandths)


def _bytes(number: int) -> int | str:
    """In the largest unit of which it is a whole number."""
    units = [unit for unit, size in _BYTE_UNITS.items() if number and number % size == 0]
    if not units:
        return number
    largest = max(units, key=_BYTE_UNITS.__getitem__)
    return f"{number // _BYTE_UNITS[largest]}{largest}"
