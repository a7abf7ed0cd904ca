"""Checks and applies the messages about templates."""

from allotd.engine import steps
from allotd.engine.admit.verdicts import ACKNOWLEDGED, Verdict, too_many, unknown
from allotd.engine.record import RoundRecord
from allotd.messages import limits
from allotd.messages.commands import DeleteTemplate, Rejection, SetTemplate, Template


class TemplateAdmission:
    def __init__(self, record: RoundRecord) -> None:
        self._record = record
        self._supplies = record.pool.rentals.supplies

    def set(self, command: SetTemplate) -> Verdict:
        new = command.template
        templates = [new, *(supply.template for id, supply in self._supplies.items() if id != new.id)]
        self._record.spend(steps.TEMPLATE, len(templates))
        refusal = (
            too_many("templates in a pool", limits.TEMPLATES, new.id) if len(templates) > limits.TEMPLATES else None
        )
        refusal = refusal or _refuse_names(templates)
        if refusal:
            return refusal
        self._record.apply(command)
        return ACKNOWLEDGED

    def delete(self, command: DeleteTemplate) -> Verdict:
        if command.id not in self._supplies:
            return unknown("template", command.id)
        self._record.apply(command)
        return ACKNOWLEDGED


def _refuse_names(templates: list[Template]) -> Rejection | None:
    """The first is the new one. A pool must be able to have a host of each."""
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
