"""Recording an operator's word that a pool should go on without what is gone."""

from collections.abc import Callable

from allotd.connection import CannotRunError
from allotd.journal.entries import Cursor, Loss, Resignation
from allotd.runtime.leader.journal_writer import take_the_lead
from allotd.runtime.log import Log, LogTopic, TenantFailure, TenantTopic
from allotd.runtime.recovery import gaps
from allotd.runtime.recovery.history import History, Replica
from allotd.runtime.recovery.tenant_gaps import examine_tenants
from allotd.runtime.settings import Settings


async def accept_loss(
    log: Log,
    settings: Settings,
    agree: Callable[[list[gaps.Gap]], bool],
    *,
    from_end: bool = False,
    tenant: str | None = None,
) -> list[gaps.Gap]:
    """Return the gaps that were accepted. With none to accept, nothing is written and no leader is disturbed.

    `from_end` skips what a partition that was re-created or cut short holds now; otherwise all of that is read. With a
    `tenant`, only its topic is looked at, and the pool may be running.
    """
    if "journal" in await log.missing():
        raise CannotRunError(f"there is no topic {log.name('journal')}, so no state to go on from")
    await gaps.refuse_missing_topics(log)
    await gaps.check_journal(log, 0)
    replica = await (await History.open(log)).state()
    if replica.awaits_import:
        raise CannotRunError("an import into this pool has not finished: run `allotd import` again")
    if tenant is not None:
        found = await _find_gaps_of(tenant, log, replica)
    else:
        found = await gaps.find_gaps(log, replica.journal, replica.pool.seq) if replica.journal.leader else []
    if from_end:
        found = [await _skipping(log, gap) for gap in found]
    if not found or not agree(found):
        return []

    def progress() -> object:
        return replica.pool.round if tenant is None else dict(replica.journal.tenant_cursors[tenant])

    before = progress()
    await gaps.ensure_orders(log)
    async with take_the_lead(log, replica, settings) as journal:
        unchanged = progress() == before
        if unchanged:
            lost_events = replica.pool.seq if any(gap.resume is None for gap in found) else replica.journal.lost_events
            cursors = [gap.resume for gap in found if gap.resume]
            await journal.write(Loss(settings.clock(), [gap.description for gap in found], cursors, lost_events))
        await journal.write(Resignation(settings.clock()))
    if not unchanged:
        raise CannotRunError("a worker ran rounds meanwhile, so nothing was accepted: look again")
    return found


async def _find_gaps_of(tenant: str, log: Log, replica: Replica) -> list[gaps.Gap]:
    cursors = replica.journal.tenant_cursors.get(tenant, {})
    if not cursors and tenant not in replica.pool.tenants:
        raise CannotRunError(f"the pool has no tenant {tenant!r}")
    await log.settle()
    ((_, found),) = [each async for each in examine_tenants(log, {tenant: cursors})]
    if isinstance(found, TenantFailure):
        advice = f". Run `allotd topics --create --tenant {tenant}`, and grant its ACLs" if found.is_missing else ""
        raise CannotRunError(found.cause + advice)
    return found.gaps


async def _skipping(log: Log, gap: gaps.Gap) -> gaps.Gap:
    """The same gap, but if reading would go back, it goes on from the partition's end."""
    at = gap.resume
    if at is None or not gap.rewinds:
        return gap
    topic: LogTopic = at.topic if at.tenant is None else TenantTopic(at.tenant, at.topic)
    end = (await log.ends([topic])).get((topic, at.partition), 0)
    return gap._replace(resume=Cursor(at.topic, at.partition, end, tenant=at.tenant))
