"""What a task asks of a host, from its message to a Request."""

import sys

from allotd.messages import checks, limits, resources, wire
from allotd.messages.checks import RefusedError
from allotd.messages.codes import RULES_WITH_MAX
from allotd.messages.commands import Match, Request, Rule
from allotd.messages.versions import version


def request(message: wire.TaskSubmit | wire.Part, path: str = "") -> Request:
    """`path` leads the names of fields in errors, such as `tasks[2].`."""
    return Request(
        resources.asked(path + "resources", message.resources),
        _matches(path + "require", message.require) if message.require else (),
        _matches(path + "prefer", message.prefer) if message.prefer else (),
        checks.names(path + "tolerate", message.tolerate, limits.TAINTS) if message.tolerate else (),
        _rules(path + "rules", message.rules) if message.rules else (),
        checks.whole(path + "numa", message.numa, 0, limits.NUMA_CELLS) if message.numa else 0,
        checks.whole(path + "ports", message.ports, 0, limits.PORTS) if message.ports else 0,
    )


def _matches(field: str, wanted: wire.Matches) -> tuple[Match, ...]:
    checks.at_most(field, wanted, limits.MATCHES)
    matches = []
    for label in sorted(wanted):
        if (want := wanted[label]) is None:
            continue
        inner = f"{field}.{checks.name(f'a label in {field}', label)}"
        if not isinstance(want, wire.Condition):
            matches.append(Match(label, any_of=_values(inner, want)))
        elif (match := _condition(inner, label, want)) != Match(label):
            matches.append(match)
    return tuple(matches)


def _condition(field: str, label: str, want: wire.Condition) -> Match:
    low = _bound(f"{field}.min", want.min)
    high = _bound(f"{field}.max", want.max)
    if _are_reversed(low, high):
        raise checks.invalid(f"{field}.min", want.min, f"it is above max, {checks.shown(want.max)}")
    none_of = () if want.not_ is None else _values(f"{field}.not", want.not_)
    return Match(label, None, none_of, low, high, want.exists)


def _are_reversed(low: float | str | None, high: float | str | None) -> bool:
    if isinstance(low, str) and isinstance(high, str):
        return (version(low) or ()) > (version(high) or ())
    return isinstance(low, float) and isinstance(high, float) and low > high


def _bound(field: str, value: float | str | None) -> float | str | None:
    if value is None:
        return None
    if isinstance(value, str):
        if version(checks.name(field, value)) is None:
            raise checks.invalid(field, value, 'expected a number, or a version such as "12.4"')
        return value
    if abs(value) > sys.float_info.max:
        raise checks.too_large(field, value, f"{sys.float_info.max:.1e}, of either sign")
    return float(value)


def _values(field: str, want: wire.Text | list[wire.Text]) -> tuple[str, ...]:
    values = want if isinstance(want, list) else [want]
    checks.at_most(field, values, limits.MATCH_VALUES)
    return tuple(sorted({checks.label_value(field, value) for value in values}))


def _rules(field: str, given: list[wire.Rule]) -> tuple[Rule, ...]:
    checks.at_most(field, given, limits.RULES)
    rules: dict[tuple[str, str, str], Rule] = {}
    for index, written in enumerate(given):
        rule = _rule(f"{field}[{index}]", written)
        if rules.setdefault((rule.kind, rule.name, rule.level), rule) != rule:
            raise RefusedError(
                "INVALID",
                f"{field}[{index}] has the kind, name and level of an earlier rule, but another soft or max; "
                "give one of them a name of its own",
            )
    return tuple(rules[key] for key in sorted(rules))


def _rule(field: str, rule: wire.Rule) -> Rule:
    if rule.max is not None and rule.kind not in RULES_WITH_MAX:
        raise checks.invalid(f"{field}.max", rule.max, f"only {' and '.join(RULES_WITH_MAX)} take it, not {rule.kind}")
    return Rule(
        rule.kind,
        "" if rule.name is None else checks.name(f"{field}.name", rule.name),
        "host" if rule.level is None else checks.name(f"{field}.level", rule.level),
        bool(rule.soft),
        1 if rule.max is None else checks.whole(f"{field}.max", rule.max, 1, limits.PRIORITY),
    )
