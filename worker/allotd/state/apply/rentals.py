"""What templates, and the decisions about rented hosts, do to a pool."""

from allotd.messages.commands import DeleteTemplate, HostStopped, Machine, SetTemplate, Template
from allotd.state.changes import Book, Delivered, Idle, PauseTemplate, Registered, SetBack, Unbook, Unwant, Want
from allotd.state.pool import Pool
from allotd.state.rentals import Rental, Returned, Setback, Supply
from allotd.state.work import after


def set_template(pool: Pool, change: SetTemplate) -> None:
    """Whatever went wrong before, the operator may have put it right."""
    before = pool.rentals.supplies.get(change.template.id)
    boot_seconds = before.boot_seconds if before else None
    pool.rentals.supplies[change.template.id] = Supply(change.template, boot_seconds=boot_seconds)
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
    supply = pool.rentals.supplies.get(rental.template.id)
    if supply:
        supply.boot_seconds = round(pool.time - rental.wanted_at, 3)
    pool.rentals.changed_hosts.add(change.id)
    host = pool.hosts.by_id[change.id]
    with pool.hosts.changing(host):
        host.is_rented = True


def idle(pool: Pool, change: Idle) -> None:
    rentals = pool.rentals
    rental = rentals.by_id[change.id]
    rental.idle_since = pool.time if change.is_idle else None
    rental.usual_cost = rentals.hourly_cost / len(rentals.by_id)
    supply = rentals.supplies.get(rental.template.id)
    if supply and rentals.rented(rental.template.id) > supply.template.max:  # the idle ones are the first to go
        rentals.note_template(rental.template.id)


def unwant(pool: Pool, change: Unwant) -> None:
    """The host, if it had registered, has just been removed. One that had gone before has come back."""
    rentals = pool.rentals
    rental = rentals.by_id.get(change.id)
    if rental:
        rentals.unbook(list(rentals.booked_on.get(rental.id, ())))
        rentals.remove(rental)
        rentals.bill.close(rental.template.machine.cost, rental.wanted_at, pool.time)
        rentals.remember(Returned(rental.id, rental.template, not rental.is_booting, pool.time, change.reason))
    else:
        known = rentals.returned(change.id) or rentals.supplies.get(change.template)
        template = known.template if known else Template(change.template, Machine(()))
        rentals.remember(Returned(change.id, template, True, pool.time, change.reason))


def stopped(pool: Pool, change: HostStopped) -> None:
    pool.rentals.note_stopped(change.id)


def book(pool: Pool, change: Book) -> None:
    for id in change.ids:
        pool.rentals.book(pool.tasks[id], change.host)


def unbook(pool: Pool, change: Unbook) -> None:
    pool.rentals.unbook([pool.tasks[id] for id in change.ids])


def set_back(pool: Pool, change: SetBack) -> None:
    pool.rentals.setbacks[change.id] = Setback(change.count, pool.time, after(pool.time, change.seconds))
