"""The tree of groups: their quotas, what they use, and what their guarantees keep for them.

A group exists while it has a quota, live work or a subgroup. What it uses includes its subgroups' use.
"""

from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter

from allotd.kernels.accounts import ROOT
from allotd.kernels.rows import PLENTY
from allotd.messages.commands import SetQuota
from allotd.state.accounts import Accounts, Use
from allotd.state.room import Room

Usage = defaultdict[str, int]
UNLIMITED = SetQuota("")


def is_default(path: str) -> bool:
    return path.rpartition("/")[2] == "*"


class Group:
    __slots__ = (
        "account",
        "below",
        "ceilings",
        "children",
        "covered",
        "guaranteed",
        "guarded",
        "leaf",
        "lineage",
        "live",
        "parent",
        "path",
        "preemptible",
        "quota",
        "reserve",
        "time_limit",
        "used",
        "waiting",
    )

    def __init__(self, path: str, parent: "Group | None", accounts: Accounts) -> None:
        self.path = path
        self.parent = parent
        self.children: dict[str, Group] = {}
        self.lineage: tuple[Group, ...] = (self, *parent.lineage) if parent else ()  # upwards, short of the root
        self.account: int = accounts.open(path) if parent else ROOT
        self.leaf = self.account + 1  # the account of its own tasks
        self.used = Use(accounts, self.account)
        self.live = 0  # its own tasks and jobs
        self.waiting = 0  # tasks, its subgroups' too
        self.preemptible: dict[int, dict[str, None]] = {}  # running tasks by priority, oldest start first

        # These follow from the quotas.
        self.quota = UNLIMITED  # its own, or its copy of `*`
        self.covered = True
        self.ceilings: tuple[tuple[Group, str, int], ...] = ()  # every limit on its lineage
        self.time_limit: float | None = None  # the least on its lineage
        self.guaranteed: dict[str, int] = {}
        self.guarded = False  # whether its lineage has a guarantee
        self.reserve: Usage = defaultdict(int)  # unused guarantees, its subgroups' too
        self.below: Usage = defaultdict(int)  # the sum of its subgroups' reserves

    def subtree(self) -> Iterator["Group"]:
        yield self
        for child in self.children.values():
            yield from child.subtree()


class Groups:
    def __init__(self, room: Room) -> None:
        self.accounts = Accounts(room)
        self.root = Group("", None, self.accounts)
        self.served: dict[Group, int] = {}  # the turn of each group's last start in this round
        self.by_path: dict[str, Group] = {}
        self.quotas: dict[str, SetQuota] = {}
        self.had_quota = False
        self.guarantors: set[str] = set()  # quotas with a guarantee
        self.queue_limits: set[str] = set()  # quotas with a `max_waiting`
        self.lenders: dict[str, Group] = {}  # those that run preemptible work

    def ensure(self, path: str, turn: int) -> Group:
        if group := self.by_path.get(path):
            return group
        above = path.rpartition("/")[0]
        parent = self.ensure(above, turn) if above else self.root
        group = self.by_path[path] = parent.children[path] = Group(path, parent, self.accounts)
        self.accounts.table.turn[group.account] = turn
        self._inherit(group)
        return group

    def leave(self, group: Group, now: float) -> None:
        """A task or job of the group has ended."""
        group.live -= 1
        if not group.live:
            self._prune(group, now)

    def end_round(self) -> None:
        turns = self.accounts.table.turn
        for group, turn in sorted(self.served.items(), key=itemgetter(1)):
            for node in group.lineage:
                if self.by_path.get(node.path) is node:
                    turns[node.account] = turn
        self.served.clear()

    def turns(self) -> list[tuple[str, int]]:
        return [(path, self.accounts.table.turn.item(group.account)) for path, group in self.by_path.items()]

    def follow_columns(self) -> None:
        self.accounts.widen()
        self._inherit(self.root)

    def list_preemptible(self, group: Group, priority: int, id: str) -> None:
        if priority not in group.preemptible:
            group.preemptible[priority], self.lenders[group.path] = {}, group
            self.accounts.table.lowest_priority[group.leaf] = min(group.preemptible)
        group.preemptible[priority][id] = None

    def unlist_preemptible(self, group: Group, priority: int, id: str) -> None:
        del group.preemptible[priority][id]
        if not group.preemptible[priority]:
            del group.preemptible[priority]
            self.accounts.table.lowest_priority[group.leaf] = min(group.preemptible, default=PLENTY)
        if not group.preemptible:
            del self.lenders[group.path]

    def _prune(self, group: Group, now: float) -> None:
        while group.parent and not (group.live or group.children or group.path in self.quotas):
            group.guaranteed = {}
            self.reserve(group)
            self.accounts.idle[group.path] = now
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
            self.guarantors.add(quota.group)
        if not is_default(quota.group):
            self.ensure(quota.group, turn)
        if top := self.root if first else self.under_quota(quota.group):
            self._inherit(top)

    def delete_quota(self, path: str, now: float) -> None:
        del self.quotas[path]
        self.guarantors.discard(path)
        self.queue_limits.discard(path)
        if top := self.under_quota(path):
            self._inherit(top)
            self._prune(top, now)

    def under_quota(self, path: str) -> Group | None:
        """The group whose subtree holds all that a quota on this path bears on."""
        return self.root if path == "*" else self.by_path.get(path.removesuffix("/*"))

    def quota_of(self, path: str) -> SetQuota | None:
        return self.quotas.get(path) or self.quotas.get(path[: path.rfind("/") + 1] + "*")

    def _inherit(self, top: Group) -> None:
        for group in top.subtree():
            if (parent := group.parent) is None:
                continue
            quota = self.quota_of(group.path)
            group.quota = quota or UNLIMITED
            group.covered = quota is not None or (parent.covered if parent.parent else not self.had_quota)
            group.ceilings = (*((group, *limit) for limit in group.quota.max), *parent.ceilings)
            group.time_limit = min(filter(None, (group.quota.time_limit, parent.time_limit)), default=None)
            group.guaranteed = {resource: amount for resource, amount in group.quota.guaranteed if amount}
            group.guarded = parent.guarded or bool(group.guaranteed)
            self._write_account(group)
            self.reserve(group)

    def _write_account(self, group: Group) -> None:
        table, row, both = self.accounts.table, group.account, slice(group.account, group.leaf + 1)
        table.tier[row], table.weight[row] = group.quota.tier, group.quota.weight
        table.covered[both], table.limited[both], table.guarded[both] = (
            group.covered,
            bool(group.ceilings),
            group.guarded,
        )
        self.accounts.set_amounts(table.ceiling[row], group.quota.max, PLENTY)
        self.accounts.set_amounts(table.guaranteed[row], group.quota.guaranteed)

    @staticmethod
    def reserve(group: Group) -> None:
        """A subgroup's guarantee is carved out of its parent's, so the two are not added."""
        for node in group.lineage:
            assert node.parent is not None
            for resource in {*node.guaranteed, *node.below, *node.reserve}:
                reserve = node.below[resource]
                if guaranteed := node.guaranteed.get(resource):
                    reserve = max(guaranteed - node.used[resource], min(reserve, guaranteed))
                node.parent.below[resource] += reserve - node.reserve[resource]
                node.reserve[resource] = reserve
