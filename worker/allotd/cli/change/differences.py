"""What a file says that a pool's configuration should be, and how that differs from what it is."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import msgspec
from msgspec import structs

from allotd.analysis.workload import FileLine
from allotd.cli.common.sendable import WrongLines, fault_of
from allotd.cli.common.workloads import open_workload
from allotd.messages import wire
from allotd.messages.commands import Change, SetPolicy
from allotd.messages.configuration import KIND_OF, Setting, deletes, subject_of, written
from allotd.messages.decode import Decoder
from allotd.messages.nulls import without_nulls
from allotd.state.policy import Policy

_TYPES = [name for name, form in wire.FORMS.items() if form in KIND_OF]
_POLICY = subject_of(wire.PolicySet())


class Difference(NamedTuple):
    before: wire.Message | None
    message: wire.Message  # that removes the difference


@dataclass
class Wanted:
    """The messages are spelt as `config` prints them, so that those which mean the same are equal."""

    messages: dict[str, wire.Message] = field(default_factory=dict)  # by subject
    lines: dict[str, int] = field(default_factory=dict)  # where each was first named

    def add(self, message: wire.Message, line: int) -> str | None:
        """Returns what is wrong, if it contradicts an earlier line. Which came first must not matter."""
        subject = subject_of(message)
        earlier = self.messages.setdefault(subject, message)
        self.lines.setdefault(subject, line)
        if subject == _POLICY and _over(earlier, message) == _over(message, earlier):
            self.messages[subject] = _over(earlier, message)
        elif message != earlier:
            return f"{subject} is given twice, and differently; see line {self.lines[subject]}"
        return None

    def differences(self, in_force: list[Setting], *, prune: bool) -> list[Difference]:
        current = {subject_of(setting): setting for setting in in_force}
        wanted = {subject: _unset(setting) for subject, setting in current.items()} if prune else {}
        unnamed_policy = wanted.get(_POLICY, current[_POLICY])
        wanted |= self.messages
        wanted[_POLICY] = _over(unnamed_policy, wanted.get(_POLICY, unnamed_policy))
        return [
            Difference(current.get(subject), message)
            for subject, message in sorted(wanted.items())
            if current.get(subject) != (None if deletes(message) else message)
        ]


def read_wanted(file: str) -> Wanted:
    """A wrong line ends the command."""
    wanted = Wanted()
    decoder = Decoder()
    faults = WrongLines(file)
    with open_workload(file) as lines:
        for line in lines:
            fault = fault_of(line, decoder)
            if not fault and line.type not in _TYPES:
                fault = f"only {', '.join(_TYPES)} can be applied; `allotd send` takes the other messages"
            if fault := fault or wanted.add(_respelt(line, decoder), line.number):
                faults.report(line, fault)
    faults.exit_if_any()
    return wanted


def _respelt(line: FileLine, decoder: Decoder) -> wire.Message:
    form = wire.FORMS[line.type or ""]
    if form is KIND_OF[form].delete_form:
        return msgspec.json.decode(without_nulls(line.value), type=form)
    return written(cast(Change, decoder.decode(line.value, "quotas")))


def _unset(setting: Setting) -> wire.Message:
    """The message that deletes it, or that puts the policy back to its defaults."""
    kind = KIND_OF[type(setting)]
    if kind.delete_form is None or kind.name_field is None:
        return written(SetPolicy(**structs.asdict(Policy())))
    return kind.delete_form(**{kind.name_field: getattr(setting, kind.name_field)})


def _over(below: wire.Message, above: wire.Message) -> wire.Message:
    return structs.replace(below, **_given(above))


def _given(message: wire.Message | None) -> dict[str, Any]:
    fields = structs.asdict(message) if message else {}
    return {name: value for name, value in fields.items() if value is not None}


def described(difference: Difference) -> Iterator[str]:
    """A line that begins with +, - or ~, and one for each field that changes."""
    before, message = difference
    after = None if deletes(message) else message
    yield f"{'+' if before is None else '-' if after is None else '~'} {subject_of(message)}"
    old = _given(before)
    new = _given(after)
    for name in {**old, **new}:
        if name != KIND_OF[type(message)].name_field and old.get(name) != new.get(name):
            values = [_shown(fields.get(name)) for fields, exists in ((old, before), (new, after)) if exists]
            yield f"    {name}: {' -> '.join(values)}"


def _shown(value: object) -> str:
    return "not set" if value is None else msgspec.json.encode(value).decode()
