"""Who asks, and so what an answer may name. An operator sees all. A tenant sees what is its own, under its own ids."""

from functools import cached_property

from allotd.answers.listing import is_within
from allotd.messages import tenancy
from allotd.state.groups import Group
from allotd.state.pool import Pool
from allotd.state.work import Work


class Scope:
    """`tenant` is None for an operator, and otherwise one of the pool's tenants."""

    def __init__(self, pool: Pool, tenant: str | None = None) -> None:
        self.tenant = tenant
        self._pool = pool

    def pool_id(self, id: str) -> str:
        """The pool's id for one that the asker gave."""
        return tenancy.pool_id(self.tenant, id)

    def own_id(self, id: str) -> str:
        """What the asker calls work that it owns."""
        return tenancy.own_id(self.tenant, id)

    def owns(self, work: Work) -> bool:
        return self.tenant is None or work.tenant == self.tenant

    def owns_id(self, id: str) -> bool:
        """Of an id in the pool, whose work may have ended."""
        return self.tenant is None or self._pool.tenant_of(id) == self.tenant

    def owns_group(self, path: str) -> bool:
        """A tenant's are its group and those below it, except for any branch that was given to another tenant."""
        if self.tenant is None:
            return True
        top = self._pool.tenants[self.tenant].group
        return is_within(path, top) and not any(is_within(path, other) for other in self._given_to_others)

    def sees_group(self, group: Group) -> bool:
        """Its own, and those above them that have a limit or a guarantee."""
        if self.tenant is None or self.owns_group(group.path):
            return True
        is_above = is_within(self._pool.tenants[self.tenant].group, group.path)
        return is_above and bool(group.quota.max or group.quota.guaranteed)

    @cached_property
    def _given_to_others(self) -> set[str]:
        """The groups of other tenants that lie below this one's."""
        assert self.tenant is not None
        top = self._pool.tenants[self.tenant].group
        return {other.group for other in self._pool.tenants.values() if other.group.startswith(top + "/")}
