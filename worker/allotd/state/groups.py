"""The tree of groups: their quotas, what they use, and what their guarantees keep for them.

A group exists while it has a quota, live work or a subgroup. What it uses includes its subgroups' use.
"""

from collections import defaultdict
from collections.abc import Iterator

from allotd.messages.commands import Amounts, SetQuota

Usage = defaultdict[str, int]
UNLIMITED = SetQuota("")


class Group:
    __slots__ = (
        "below",
        "ceilings",
        "children",
        "covered",
        "guaranteed",
        "guarded",
        "lineage",
        "live",
        "own",
        "parent",
        "path",
        "preemptible",
        "quota",
        "reserve",
        "turn",
        "used",
        "waiting",
    )

    def __init__(self, path: str, parent: "Group | None", turn: int) -> None:
        self.path = path
        self.parent = parent
        self.children: dict[str, Group] = {}
        self.lineage: tuple[Group, ...] = (self, *parent.lineage) if parent else ()  # upwards, short of the root
        self.turn = turn  # when it was made or last served; breaks ties between equal shares
        self.used: Usage = defaultdict(int)
        self.own: Usage = defaultdict(int)  # of `used`, its own tasks'; kept only while it has subgroups
        self.live = 0  # its own tasks and jobs
        self.waiting = 0  # tasks, its subgroups' too
        self.preemptible: dict[int, dict[str, None]] = {}  # running tasks by priority, oldest start first

        # These follow from the quotas.
        self.quota = UNLIMITED  # its own, or its copy of `*`
        self.covered = True
        self.ceilings: tuple[tuple[Group, str, int], ...] = ()  # every limit on its lineage
        self.guaranteed: dict[str, int] = {}
        self.guarded = False  # whether its lineage has a guarantee
        self.reserve: Usage = defaultdict(int)  # unused guarantees, its subgroups' too
        self.below: Usage = defaultdict(int)  # the sum of its subgroups' reserves

    def subtree(self) -> Iterator["Group"]:
        yield self
        for child in self.children.values():
            yield from child.subtree()

    def admits(self, amounts: dict[str, int]) -> bool:
        """Whether these can be added under every ceiling."""
        for group, resource, limit in self.ceilings:
            if resource in amounts and group.used[resource] + amounts[resource] > limit:
                return False
        return self.covered


class Groups:
    def __init__(self) -> None:
        self.root = Group("", None, 0)
        self.by_path: dict[str, Group] = {}
        self.quotas: dict[str, SetQuota] = {}
        self.had_quota = False
        self.guarantors: set[str] = set()  # quotas with a guarantee; only they need the root's `used`
        self.queue_limits: set[str] = set()  # quotas with a `max_waiting`
        self.lenders: dict[str, Group] = {}  # those that run preemptible work

    def ensure(self, path: str, turn: int) -> Group:
        if group := self.by_path.get(path):
            return group
        above = path.rpartition("/")[0]
        parent = self.ensure(above, turn) if above else self.root
        if not parent.children:
            parent.own = parent.used.copy()
        group = self.by_path[path] = parent.children[path] = Group(path, parent, turn)
        self._inherit(group)
        return group

    def prune(self, group: Group) -> None:
        while group.parent and not (group.live or group.children or group.path in self.quotas):
            group.guaranteed = {}
            self._reserve(group)
            del self.by_path[group.path], group.parent.children[group.path]
            group = group.parent

    def set_quota(self, quota: SetQuota, turn: int) -> None:
        first, self.had_quota = not self.had_quota, True
        self.quotas[quota.group] = quota
        self.guarantors.discard(quota.group)
        self.queue_limits.discard(quota.group)
        if quota.max_waiting is not None:
            self.queue_limits.add(quota.group)
        if quota.guaranteed:
            if not self.guarantors:
                self._count_root()
            self.guarantors.add(quota.group)
        group = self.root if quota.group == "*" else self.ensure(quota.group, turn)
        self._inherit(self.root if first else group)

    def delete_quota(self, path: str) -> None:
        del self.quotas[path]
        self.guarantors.discard(path)
        self.queue_limits.discard(path)
        group = self.root if path == "*" else self.by_path[path]
        self._inherit(group)
        self.prune(group)

    def quota_of(self, path: str) -> SetQuota | None:
        return self.quotas.get(path) or (None if "/" in path else self.quotas.get("*"))

    def charge(self, group: Group, charges: Amounts, sign: int) -> None:
        for node in group.lineage:
            used = node.used
            for resource, amount in charges:
                used[resource] += amount if sign > 0 else -amount
        if group.children:
            for resource, amount in charges:
                group.own[resource] += sign * amount
        if self.guarantors:
            for resource, amount in charges:
                self.root.used[resource] += sign * amount
            if group.guarded:
                self._reserve(group)

    def _count_root(self) -> None:
        self.root.used.clear()
        for group in self.root.children.values():
            for resource, amount in group.used.items():
                self.root.used[resource] += amount

    def _inherit(self, top: Group) -> None:
        for group in top.subtree():
            if (parent := group.parent) is None:
                continue
            quota = self.quota_of(group.path)
            group.quota = quota or UNLIMITED
            group.covered = quota is not None or (parent.covered if parent.parent else not self.had_quota)
            group.ceilings = (*((group, *limit) for limit in group.quota.max), *parent.ceilings)
            group.guaranteed = {resource: amount for resource, amount in group.quota.guaranteed if amount}
            group.guarded = parent.guarded or bool(group.guaranteed)
            self._reserve(group)

    @staticmethod
    def _reserve(group: Group) -> None:
        """A subgroup's guarantee is carved out of its parent's, so the two are not added."""
        for node in group.lineage:
            assert node.parent is not None
            for resource in {*node.guaranteed, *node.below, *node.reserve}:
                reserve = node.below[resource]
                if guaranteed := node.guaranteed.get(resource):
                    reserve = max(guaranteed - node.used[resource], min(reserve, guaranteed))
                node.parent.below[resource] += reserve - node.reserve[resource]
                node.reserve[resource] = reserve
