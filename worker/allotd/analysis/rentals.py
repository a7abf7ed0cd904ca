"""What a pool rents, for its provisioner and for people."""

from allotd.analysis.scope import Scope
from allotd.answers.questions import RefusedError
from allotd.answers.rentals import Machines, MachinesOfKind, Unstopped
from allotd.messages.commands import Template
from allotd.state.pool import Pool


def machines(pool: Pool, scope: Scope) -> Machines:
    """Those that a provisioner has yet to start or to stop, the oldest first."""
    if scope.tenant is not None:
        raise RefusedError("unknown", "only an operator may ask which machines are to be started and stopped")
    kinds: dict[tuple[str, bytes], MachinesOfKind] = {}

    def kind_of(template: Template) -> MachinesOfKind:
        key = template.id, template.meta
        if key not in kinds:
            kinds[key] = MachinesOfKind(template.id, template.meta.decode() or "null", [], [])
        return kinds[key]

    for rental in pool.rentals.booting.values():
        kind_of(rental.template).booting.append(rental.id)
    for returned in pool.rentals.unstopped.values():
        unstopped = Unstopped(returned.id, returned.unwanted_at, returned.has_registered)
        kind_of(returned.template).unstopped.append(unstopped)
    return Machines(list(kinds.values()))
