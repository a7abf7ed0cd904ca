"""Checks and applies the messages about templates."""

from collections.abc import Sequence

from allotd.engine import steps
from allotd.engine.admit.verdicts import ACKNOWLEDGED, Verdict, too_many, unknown
from allotd.engine.record import RoundRecord
from allotd.messages import limits
from allotd.messages.commands import Change, DeleteTemplate, Rejection, SetTemplate, Template


class TemplateAdmission:
    def __init__(self, record: RoundRecord) -> None:
        self._record = record
        self._supplies = record.pool.rentals.supplies

    def set(self, command: SetTemplate) -> Verdict:
        return self.refuse([command]) or self.apply(command)

    def delete(self, command: DeleteTemplate) -> Verdict:
        if command.id not in self._supplies:
            return unknown("template", command.id)
        return self.apply(command)

    def refuse(self, commands: Sequence[Change]) -> Rejection | None:
        """Why the pool cannot take those of them that are about templates. Limits hold for the outcome."""
        new = [command.template for command in commands if isinstance(command, SetTemplate)]
        if not new:
            return None
        changed = {each.id for each in new} | {each.id for each in commands if isinstance(each, DeleteTemplate)}
        templates = [*new, *(supply.template for id, supply in self._supplies.items() if id not in changed)]
        self._record.spend(steps.TEMPLATE, len(templates))
        if len(templates) > limits.TEMPLATES:
            return too_many("templates in a pool", limits.TEMPLATES, new[0].id)
        return _refuse_names(templates)

    def apply(self, command: Change) -> Verdict:
        """One that was not refused, if it is about a template."""
        if isinstance(command, SetTemplate) or (isinstance(command, DeleteTemplate) and command.id in self._supplies):
            self._record.apply(command)
        return ACKNOWLEDGED


def _refuse_names(templates: list[Template]) -> Rejection | None:
    """The first is a new one. A pool must be able to have a host of each."""
    resources = {name for each in templates for name, amount in each.machine.resources if amount}
    labels = {name for each in templates for name, _ in each.machine.labels}
    taints = {name for each in templates for name in each.taints}
    for what, names, limit in (
        ("resource", resources, limits.RESOURCE_NAMES),
        ("label", labels, limits.LABEL_NAMES),
        ("taint", taints, limits.TAINT_NAMES),
    ):
        if len(names) > limit:
            return too_many(f"{what} names in a pool's templates", limit, templates[0].id)
    return None
