"""What a pool rents, for its provisioner and for people."""

from collections.abc import Iterator
from itertools import islice

from allotd.analysis.scope import Scope
from allotd.answers.questions import RefusedError
from allotd.answers.rentals import Machines, MachinesOfKind, RentalsStatus, TemplateStatus, Unstopped
from allotd.messages.commands import Template
from allotd.messages.quantities import plain
from allotd.messages.words import quantity
from allotd.state.pool import Pool
from allotd.state.rentals import Supply

_HOSTS_NAMED = 20


def rentals_status(pool: Pool, now: float) -> RentalsStatus | None:
    """None for a pool that has nothing to do with renting."""
    rentals = pool.rentals
    if not (rentals.in_use or rentals.unstopped):
        return None
    troubled = {id for id, supply in rentals.supplies.items() if supply.failures or supply.delivered}
    templates = [_template_status(pool, id, now) for id in troubled | rentals.by_template.keys()]
    oldest_unstopped = list(islice(rentals.unstopped.values(), _HOSTS_NAMED))
    return RentalsStatus(
        hosts=len(rentals.by_id) - len(rentals.booting),
        booting=len(rentals.booting),
        hourly_cost=plain("cost", rentals.hourly_cost),
        unstopped=len(rentals.unstopped),
        unstopped_since=oldest_unstopped[0].unwanted_at if oldest_unstopped else None,
        first_unstopped=[each.id for each in oldest_unstopped],
        template_count=len(rentals.supplies),
        templates=sorted(templates, key=lambda each: (each.id not in troubled, -each.hourly_cost, each.id)),
    )


def _template_status(pool: Pool, id: str, now: float) -> TemplateStatus:
    supply = pool.rentals.supplies.get(id)
    rented = pool.rentals.by_template.get(id, {}).values()
    booting = pool.rentals.booting_by_template[id]
    return TemplateStatus(
        id,
        max=supply.template.max if supply else None,
        hosts=len(rented) - booting,
        booting=booting,
        idle=sum(each.idle_since is not None and not each.is_booting for each in rented),
        hourly_cost=plain("cost", sum(each.template.machine.cost for each in rented)),
        failures=supply.failures if supply else 0,
        paused_until=supply.paused_until if supply and supply.paused_until > now else None,
        mismatch=_mismatch(supply) if supply and supply.delivered else None,
    )


def _mismatch(supply: Supply) -> str:
    return f"{supply.delivered_by} has {', '.join(_differences(supply))}"


def _differences(supply: Supply) -> Iterator[str]:
    promised = supply.template.machine
    real = supply.machine
    amounts = dict(real.resources)
    for name, amount in promised.resources:
        if amounts[name] < amount:
            has, was_promised = (quantity(name, plain(name, each)) for each in (amounts[name], amount))
            yield f"{has} {name} instead of {was_promised}"
    if real.cells != promised.cells:
        yield "fewer or smaller NUMA cells"
    if real.ports != promised.ports:
        yield "fewer ports"
    for name, value in sorted(set(real.labels) - set(promised.labels)):
        yield f"the label {name}={value}, which has kept work off it"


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
