"""The templates and rented hosts of a snapshot."""

from collections.abc import Iterator
from copy import copy
from itertools import chain

from allotd.journal.snapshot_records import (
    AnyPart,
    BookingsPart,
    RentalRecord,
    RentalsPart,
    ReturnedPart,
    ReturnedRecord,
    SuppliesPart,
)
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
    bill = sorted(rentals.bill.by_day.items())
    return chain(
        [
            SuppliesPart(supplies[start : start + _SUPPLIES], rentals.count, rentals.salt, bill)
            for start in range(0, len(supplies) or 1, _SUPPLIES)
        ],
        _rentals_parts([copy(rental) for rental in rentals.by_id.values()]),
        _returned_parts(list(rentals.unstopped.values()), are_stopped=False),
        _returned_parts(list(rentals.stopped.values()), are_stopped=True),
        [
            BookingsPart(bookings[start : start + _BOOKINGS], setbacks[start : start + _BOOKINGS])
            for start in range(0, max(len(bookings), len(setbacks)), _BOOKINGS)
        ],
    )


def _times(rental: Rental | RentalRecord) -> tuple[float, float, float | None, float | None]:
    return rental.wanted_at, rental.due, rental.registered_at, rental.idle_since


def _rentals_parts(listed: list[Rental]) -> Iterator[RentalsPart]:
    for start in range(0, len(listed), _RENTALS):
        some = listed[start : start + _RENTALS]
        templates, codes = coded(each.template for each in some)
        records = [
            RentalRecord(each.id, code, each.number, *_times(each), each.usual_cost)
            for each, code in zip(some, codes, strict=True)
        ]
        yield RentalsPart(templates, records)


def _returned_parts(listed: list[Returned], *, are_stopped: bool) -> Iterator[ReturnedPart]:
    for start in range(0, len(listed), _RENTALS):
        some = listed[start : start + _RENTALS]
        templates, codes = coded(each.template for each in some)
        records = [
            ReturnedRecord(each.id, code, each.has_registered, each.unwanted_at, each.reason)
            for each, code in zip(some, codes, strict=True)
        ]
        yield ReturnedPart(templates, records, are_stopped)


def add_rental_part(pool: Pool, part: SuppliesPart | RentalsPart | ReturnedPart | BookingsPart) -> None:
    """The hosts and the tasks must be there already."""
    rentals = pool.rentals
    match part:
        case SuppliesPart():
            rentals.supplies.update((supply.template.id, supply) for supply in part.supplies)
            rentals.count = part.count
            rentals.salt = part.salt
            rentals.bill.by_day = dict(part.bill)
        case RentalsPart():
            for each in part.rentals:
                template = part.templates[each.template]
                rentals.add(Rental(each.id, each.number, template, *_times(each), each.usual_cost))
        case ReturnedPart():
            kept = rentals.stopped if part.are_stopped else rentals.unstopped
            for past in part.returned:
                template = part.templates[past.template]
                kept[past.id] = Returned(past.id, template, past.has_registered, past.unwanted_at, past.reason)
        case BookingsPart():
            rentals.setbacks.update(part.setbacks)
            for id, host in part.bookings:
                if id in pool.tasks:  # an excerpt has only some
                    rentals.book(pool.tasks[id], host)
