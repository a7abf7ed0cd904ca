"""The tree of groups, with their quotas and what they use.

A group exists while it has a quota, live work or a subgroup. What it uses includes its subgroups' use.
"""

from collections.abc import Iterator

import numpy as np

from allotd.kernels.accounts import NAMES_A_LABEL, NO_LABELLED_GUARANTEE, REACHED, ROOT, UNREACHED
from allotd.kernels.rows import PLENTY
from allotd.messages.commands import SetQuota
from allotd.state.accounts import Accounts, Use
from allotd.state.labels import Mask
from allotd.state.room import Room

UNLIMITED = SetQuota("")


def is_default(path: str) -> bool:
    return path.rpartition("/")[2] == "*"


class Group:
    __slots__ = (
        "_accounts",
        "account",
        "ceilings",
        "children",
        "covered",
        "grace",
        "guaranteed",
        "guarded",
        "labelled_ceilings",
        "leaf",
        "lent",
        "lineage",
        "live",
        "parent",
        "path",
        "preemptible",
        "quota",
        "subgroups",
        "time_limit",
        "used",
    )

    def __init__(self, path: str, parent: "Group | None", accounts: Accounts) -> None:
        self.path = path
        self.parent = parent
        self.children: dict[str, Group] = {}
        self.lineage: tuple[Group, ...] = (self, *parent.lineage) if parent else ()  # upwards, short of the root
        self.account: int = accounts.open(path) if parent else ROOT
        self.leaf = self.account + 1  # the account of its own tasks
        self.used = Use(accounts, self.account, "used")
        self.lent = Use(accounts, self.account, "lent")  # the part of that which is preemptible
        self.live = 0  # its own tasks and jobs
        self.subgroups = 0  # at any depth
        self._accounts = accounts
        self.preemptible: dict[int, int] = {}  # how many of its own running tasks are, by priority

        # These follow from the quotas.
        self.quota = UNLIMITED  # its own, or its copy of `*`
        self.covered = True
        self.ceilings: tuple[tuple[Group, str, int], ...] = ()  # every limit on its lineage
        self.labelled_ceilings: tuple[tuple[Group, str, int], ...] = ()  # those of them that name a label
        self.time_limit: float | None = None  # the least on its lineage
        self.grace: float | None = None  # likewise
        self.guaranteed: dict[str, int] = {}
        self.guarded = False  # whether its lineage has a guarantee

    @property
    def waiting(self) -> int:
        """Tasks, its subgroups' too."""
        return int(self._accounts.table.waiting.item(self.account))

    def subtree(self) -> Iterator["Group"]:
        yield self
        for child in self.children.values():
            yield from child.subtree()


class Groups:
    def __init__(self, room: Room) -> None:
        self.accounts = Accounts(room)
        self.root = Group("", None, self.accounts)
        self.by_path: dict[str, Group] = {}
        self.quotas: dict[str, SetQuota] = {}
        self.had_quota = False
        self.version = 0  # goes up when a quota is set or deleted
        self.owners: dict[str, Group] = {}  # those with a guarantee
        self.lenders: dict[str, Group] = {}  # those that run preemptible work
        self.queue_limits: set[str] = set()  # quotas with a `max_waiting`

    def ensure(self, path: str, turn: int) -> Group:
        """The group at this path. It and those above it are made if they do not exist."""
        if group := self.by_path.get(path):
            return group
        above = path.rpartition("/")[0]
        parent = self.ensure(above, turn) if above else self.root
        group = self.by_path[path] = parent.children[path] = Group(path, parent, self.accounts)
        for node in parent.lineage:
            node.subgroups += 1
        self.accounts.table.turn[group.account] = turn
        self.accounts.table.served[group.account] = 0
        self._inherit(group)
        return group

    def leaves_under(self, top: Group) -> Mask:
        """By account, the leaves of a group and its subgroups."""
        is_under = np.zeros(len(self.accounts.table.parent), np.bool_)
        is_under[[group.leaf for group in top.subtree()]] = True
        return is_under

    def turns(self) -> list[tuple[str, int]]:
        return [(path, self.accounts.table.turn.item(group.account)) for path, group in self.by_path.items()]

    def follow_columns(self) -> None:
        """Write the quotas into the accounts again, now that a resource has a new column."""
        self.accounts.widen()
        self._inherit(self.root)

    def count_preemptible(self, group: Group, priority: int, sign: int) -> None:
        """One of the group's preemptible tasks has started, or has stopped."""
        counts = group.preemptible
        before = counts.get(priority, 0)
        count = before + sign
        if count:
            counts[priority] = count
        else:
            del counts[priority]
        if before and count:
            return  # it runs the same priorities as before
        self.accounts.table.lowest_priority[group.leaf] = min(counts, default=PLENTY)
        if counts:
            self.lenders[group.path] = group
        else:
            del self.lenders[group.path]

    def charge_labelled(self, group: Group, charges: dict[str, int], sign: int, preemptible: bool) -> None:
        if not charges:
            return
        for node in group.lineage:
            node.used.add_labelled(charges, sign)
            if preemptible:
                node.lent.add_labelled(charges, sign)
            if node.guaranteed:
                self._note_labelled_guarantee(node)

    # Quotas

    def set_quota(self, quota: SetQuota, turn: int) -> None:
        is_first = not self.had_quota
        self.had_quota = True
        self.quotas[quota.group] = quota
        self.version += 1
        self.queue_limits.discard(quota.group)
        if quota.max_waiting is not None:
            self.queue_limits.add(quota.group)
        if not is_default(quota.group):
            self.ensure(quota.group, turn)
        # The first quota bears on every group, because from then on each needs one.
        top = self.root if is_first else self.under_quota(quota.group)
        if top:
            self._inherit(top)

    def delete_quota(self, path: str, now: float) -> None:
        del self.quotas[path]
        self.version += 1
        self.queue_limits.discard(path)
        if top := self.under_quota(path):
            self._inherit(top)
            self.prune(top, now)

    def under_quota(self, path: str) -> Group | None:
        """The group whose subtree holds all that a quota on this path bears on."""
        return self.root if path == "*" else self.by_path.get(path.removesuffix("/*"))

    def quota_of(self, path: str) -> SetQuota | None:
        """The group's own quota, or else the `*` beside it."""
        return self.quotas.get(path) or self.quotas.get(path[: path.rfind("/") + 1] + "*")

    def prune(self, group: Group, now: float) -> None:
        """Drop it, and then those above it, if nothing keeps them."""
        while group.parent and not (group.live or group.children or group.path in self.quotas):
            self.accounts.idle[group.path] = now
            self.owners.pop(group.path, None)
            del self.by_path[group.path], group.parent.children[group.path]
            group = group.parent
            for node in group.lineage:
                node.subgroups -= 1

    def _inherit(self, top: Group) -> None:
        """Work out again all that follows from the quotas, for a group and its subgroups."""
        for group in top.subtree():
            parent = group.parent
            if parent is None:
                continue
            quota = self.quota_of(group.path)
            group.quota = quota or UNLIMITED
            is_covered_from_above = not self.had_quota if parent is self.root else parent.covered
            group.covered = quota is not None or is_covered_from_above
            group.ceilings = (*((group, *limit) for limit in group.quota.max), *parent.ceilings)
            group.labelled_ceilings = tuple(ceiling for ceiling in group.ceilings if "[" in ceiling[1])
            group.time_limit = min(filter(None, (group.quota.time_limit, parent.time_limit)), default=None)
            group.grace = min((most for most in (group.quota.grace, parent.grace) if most is not None), default=None)
            group.guaranteed = {key: amount for key, amount in group.quota.guaranteed if amount}
            group.guarded = parent.guarded or bool(group.guaranteed)
            self.owners.pop(group.path, None)
            if group.guaranteed:
                self.owners[group.path] = group
            self._write_account(group)

    def _write_account(self, group: Group) -> None:
        table = self.accounts.table
        row = group.account
        leaf = group.leaf
        table.tier[row] = group.quota.tier
        table.weight[row] = group.quota.weight
        table.covered[leaf] = group.covered
        table.time_limit[leaf] = group.time_limit or 0
        names_a_label = any("[" in key for key, _ in (*group.quota.max, *group.quota.guaranteed))
        self.accounts.set_flag(row, NAMES_A_LABEL, names_a_label)
        table.guarded[row] = table.guarded[leaf] = group.guarded
        table.limited[row] = table.limited[leaf] = bool(group.ceilings)
        self.accounts.set_amounts(table.ceiling[row], group.quota.max, PLENTY)
        self.accounts.set_amounts(table.guaranteed[row], group.quota.guaranteed)
        self._note_labelled_guarantee(group)

    def _note_labelled_guarantee(self, group: Group) -> None:
        reached = [group.used[key] >= amount for key, amount in group.guaranteed.items() if "[" in key]
        standing = NO_LABELLED_GUARANTEE
        if reached:
            standing = REACHED if any(reached) else UNREACHED
        self.accounts.table.labelled_guarantee[group.account] = standing
