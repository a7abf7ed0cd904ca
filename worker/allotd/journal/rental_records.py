"""The templates and rented hosts of a snapshot."""

from collections.abc import Iterator
from copy import copy
from itertools import chain

from allotd.journal.snapshot_records import AnyPart, BookingsPart, RentalRecord, RentalsPart, SuppliesPart
from allotd.journal.task_columns import coded
from allotd.state.pool import Pool
from allotd.state.rentals import Rental, Returned

_SUPPLIES = 32  # in one part; a template's `meta` and labels may be long
_RENTALS = 5_000
_BOOKINGS = 2_000


def rental_parts(pool: Pool) -> Iterator[AnyPart]:
    """As of this call. A pool that has never had a template has none."""
    rentals = pool.rentals
    if not (rentals.supplies or rentals.count):
        return iter(())
    supplies = [copy(supply) for _, supply in sorted(rentals.supplies.items())]
    bookings = sorted((task.id, host) for task, host in rentals.bookings.items())
    setbacks = sorted(rentals.setbacks.items())
    return chain(
        [
            SuppliesPart(supplies[start : start + _SUPPLIES], rentals.count, rentals.salt)
            for start in range(0, len(supplies) or 1, _SUPPLIES)
        ],
        _rentals_parts([*map(copy, rentals.by_id.values()), *rentals.returned.values()]),
        [
            BookingsPart(bookings[start : start + _BOOKINGS], setbacks[start : start + _BOOKINGS])
            for start in range(0, max(len(bookings), len(setbacks)), _BOOKINGS)
        ],
    )


def _rentals_parts(listed: list[Rental | Returned]) -> Iterator[RentalsPart]:
    for start in range(0, len(listed), _RENTALS):
        some = listed[start : start + _RENTALS]
        templates, codes = coded(each.template for each in some)
        yield RentalsPart(templates, list(map(_record_of, some, codes)))


def _record_of(each: Rental | Returned, template: int) -> RentalRecord:
    common = each.id, template, each.wanted_at, each.registered_at
    if isinstance(each, Rental):
        return RentalRecord(*common, each.number, each.due, each.idle_since)
    return RentalRecord(*common, unwanted_at=each.unwanted_at, reason=each.reason)


def add_rental_part(pool: Pool, part: SuppliesPart | RentalsPart | BookingsPart) -> None:
    """The hosts and the tasks must be there already."""
    rentals = pool.rentals
    match part:
        case SuppliesPart():
            rentals.supplies.update((supply.template.id, supply) for supply in part.supplies)
            rentals.count = part.count
            rentals.salt = part.salt
        case RentalsPart():
            for each in part.rentals:
                template = part.templates[each.template]
                if each.reason:
                    times = each.wanted_at, each.registered_at, each.unwanted_at
                    rentals.returned[each.id] = Returned(each.id, template, *times, each.reason)
                else:
                    times_of_life = each.wanted_at, each.due, each.registered_at, each.idle_since
                    rentals.add(Rental(each.id, each.number, template, *times_of_life))
        case BookingsPart():
            rentals.setbacks.update(part.setbacks)
            for id, host in part.bookings:
                if id in pool.tasks:  # an excerpt has only some
                    rentals.book(pool.tasks[id], host)
