"""How much of what is left under a ceiling some work must leave to holders."""

from allotd.engine.reserve.enforce.rights import Rights
from allotd.state.claim import Claim
from allotd.state.groups import Group
from allotd.state.pool import Pool


def holds_ahead(pool: Pool, node: Group, own_hold: Claim | None) -> list[Claim]:
    """The holds on a group's ceilings, oldest first. Work that holds them too gives way only to older ones."""
    claims = sorted(pool.holds.on_quota.get(node.path, {}).values(), key=lambda claim: claim.seniority)
    if own_hold is None or node.path not in own_hold.groups:
        return claims
    return [claim for claim in claims if claim.seniority < own_hold.seniority]


def holds_over(pool: Pool, rights: Rights, node: Group) -> list[Claim]:
    """The holds on a group's ceilings to which such work gives way, in the order in which their work is to start."""
    ahead = holds_ahead(pool, node, rights.own_hold)
    of_its_group = [
        *pool.holds.of_group.get(rights.group.path, {}).values(),
        *pool.holds.by_priority.claims_of(rights.group.path),
    ]
    listed = {claim.id for claim in ahead}
    for claim in of_its_group:
        if claim.priority > rights.priority and node.path in claim.groups and claim.id not in listed:
            ahead.append(claim)
            listed.add(claim.id)
    return list(filter(rights.yields_to, ahead))


def held_under_ceiling(pool: Pool, rights: Rights, node: Group, key: str) -> int:
    """How much must stay unused under a ceiling, so that each holder that such work would outlast starts on time.

    If a holder needs 8 cpu, and tasks that use 3 under the ceiling will have ended by its start, that is 5.
    """
    held = 0
    wanted = 0  # by a holder and those before it
    for claim in holds_over(pool, rights, node):
        wanted += dict(claim.amounts).get(key, 0)
        if wanted and rights.could_put_off(claim, pool):
            returning = claim.groups[node.path].get(key, 0)
            held = max(held, wanted - returning)
    return held
