"""What a pool rents, in words."""

from collections.abc import Iterator

from allotd.answers.rentals import RentalsStatus, TemplateStatus
from allotd.cli.common.printing import ahead, count, decimal, left_out, some, span, table

_TEMPLATES_SHOWN = 15
_HOSTS_NAMED = 4


def rentals_lines(rented: RentalsStatus, now: float) -> Iterator[str]:
    booting = f" and {rented.booting:,} booting" if rented.booting else ""
    cost = f"{decimal(rented.hourly_cost)} an hour"
    yield f"{count(rented.hosts, 'host')} rented{booting}, for {cost}; {count(rented.template_count, 'template')}"
    if rented.templates:
        header = "template", "hosts", "idle", "booting", "max", "an hour", ""
        yield from table(header, (_row(each, now) for each in rented.templates[:_TEMPLATES_SHOWN]), "<>>>>><")
        yield from left_out(rented.templates, _TEMPLATES_SHOWN)
    if rented.unstopped_since is not None:
        named = some(rented.first_unstopped, _HOSTS_NAMED, rented.unstopped)
        yield f"  given back up to {span(now - rented.unstopped_since)} ago, and not known to be stopped: {named}"


def _row(template: TemplateStatus, now: float) -> tuple[object, ...]:
    notes = [
        template.max is None and "deleted",
        template.failures and f"{count(template.failures, 'failure')} in a row",
        template.paused_until is not None and f"paused until {ahead(template.paused_until, now)}",
        template.mismatch,
    ]
    most = "" if template.max is None else template.max
    figures = template.hosts, template.idle, template.booting, most, decimal(template.hourly_cost)
    return template.id, *figures, "; ".join(str(note) for note in notes if note)
