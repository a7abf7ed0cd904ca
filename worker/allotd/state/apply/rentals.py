"""What templates, and the decisions about rented hosts, do to a pool."""

from allotd.messages.commands import DeleteTemplate, SetTemplate
from allotd.state.changes import Book, Delivered, Idle, PauseTemplate, Registered, SetBack, Unbook, Unwant, Want
from allotd.state.pool import Pool
from allotd.state.rentals import Rental, Returned, Setback, Supply
from allotd.state.work import after


def set_template(pool: Pool, change: SetTemplate) -> None:
    """Whatever went wrong before, the operator may have put it right."""
    pool.rentals.supplies[change.template.id] = Supply(change.template)
    pool.rentals.setbacks.clear()
    pool.rentals.note_template(change.template.id, is_redescribed=True)


def delete_template(pool: Pool, change: DeleteTemplate) -> None:
    del pool.rentals.supplies[change.id]
    pool.rentals.note_template(change.id, is_redescribed=True)


def pause_template(pool: Pool, change: PauseTemplate) -> None:
    supply = pool.rentals.supplies[change.id]
    supply.failures = change.failures
    supply.failed_at = pool.time if change.failures else None
    supply.paused_until = after(pool.time, change.seconds)
    pool.rentals.note_template(change.id)


def delivered(pool: Pool, change: Delivered) -> None:
    supply = pool.rentals.supplies[change.template]
    supply.delivered = change.machine
    supply.delivered_by = change.host if change.machine else ""
    pool.rentals.note_template(change.template, is_redescribed=True)


def want(pool: Pool, change: Want) -> None:
    rentals = pool.rentals
    if not rentals.count:
        rentals.salt = float(pool.time)
    rentals.count = change.number
    template = rentals.supplies[change.template].template
    rentals.add(Rental(change.id, change.number, template, pool.time, pool.on_lease_clock(template.boot_timeout)))


def registered(pool: Pool, change: Registered) -> None:
    """The host has just been added."""
    rental = pool.rentals.booting[change.id]
    pool.rentals.stop_booting(rental)
    rental.registered_at = pool.time
    rental.idle_since = None
    pool.rentals.changed_hosts.add(change.id)
    host = pool.hosts.by_id[change.id]
    with pool.hosts.changing(host):
        host.is_rented = True


def idle(pool: Pool, change: Idle) -> None:
    pool.rentals.by_id[change.id].idle_since = pool.time if change.is_idle else None


def unwant(pool: Pool, change: Unwant) -> None:
    """The host, if it had registered, has just been removed. One that had gone before has come back."""
    rentals = pool.rentals
    rental = rentals.by_id.get(change.id)
    if rental:
        rentals.unbook(list(rentals.booked_on.get(rental.id, ())))
        rentals.remove(rental)
    known = rental or rentals.returned.get(change.id)
    if known:
        registered_at = pool.time if change.reason == "LATE" else known.registered_at
        rentals.remember(Returned(known.id, known.template, known.wanted_at, registered_at, pool.time, change.reason))


def book(pool: Pool, change: Book) -> None:
    for id in change.ids:
        pool.rentals.book(pool.tasks[id], change.host)


def unbook(pool: Pool, change: Unbook) -> None:
    pool.rentals.unbook([pool.tasks[id] for id in change.ids])


def set_back(pool: Pool, change: SetBack) -> None:
    pool.rentals.setbacks[change.id] = Setback(change.count, pool.time, after(pool.time, change.seconds))
