"""The naive engine's groups: what each has used, and whose turn it is.

A node is a group's path, for all of its subtree, or that path and a slash, for its own tasks.
"""

from collections import Counter, defaultdict
from itertools import combinations

from tests.engine.naive_hosts import lineage

_STANDARD = {"cpu", "memory", "gpu", "disk", "network", "tasks"}
TOLERANCE = 1e-5  # an idle group is forgotten once a millionth of its use is left


def _nodes(group):
    return *lineage(group), f"{group}/"


def _parent(node):
    return node.rpartition("/")[0]


def _by_node(tasks, world=None):
    """With a `world`, the room that exclusivity shuts others out of is added."""
    found = defaultdict(Counter)
    for host, payer in world.payers().items() if world else ():
        for node in ("", *_nodes(payer.group)):
            found[node].update(world.shut_out(host))
    for task in tasks:
        for node in ("", *_nodes(task.group)):
            found[node].update(task.asks)
    return found


class Shares:
    def __init__(self, world):
        self._world = world
        self.remembered, self.seconds = defaultdict(Counter), defaultdict(Counter)
        self._moments = []

    def pass_time(self, seconds):
        world = self._world
        used, half_life = (
            _by_node([task for task in world.running() if task.has_begun], world),
            world.policy["half_life"],
        )
        known = _STANDARD | used[""].keys() | {n for host in world.hosts.values() for n, _ in host.machine.resources}
        for node in {*used, *self.remembered}:
            self.seconds[node].update({name: amount * seconds for name, amount in used[node].items()})
            now, past = used[node], self.remembered.pop(node, Counter())
            for name in known if half_life else ():
                self.remembered[node][name] = now[name] + (past[name] - now[name]) * 0.5 ** (seconds / half_life)
        self._moments.clear()

    def look(self):
        """Call before each placement."""
        world = self._world
        self._used, self._totals = _by_node(world.running(), world), world.totals()
        wanted = _by_node(task for work in world.queued() for task in world.tasks_of(work))
        free = self._totals - self._used[""]
        self._moments.append((wanted, free))

    def is_next(self, group, rivals):
        """Whether the group may go before all of these others, each of which has work that can be placed."""
        waiting = {node for each in (group, *rivals) for node in _nodes(each)}
        return all(
            self._may_precede(node, other, waiting)
            for node in _nodes(group)
            for other in waiting
            if other != node and _parent(other) == _parent(node)
        )

    def leads(self, group, other):
        """By how much a group's share is below another's, where their paths part, for each choice of resources."""
        node, rival = next(pair for pair in zip(_nodes(group), _nodes(other), strict=False) if pair[0] != pair[1])
        self._used, self._totals = _by_node(self._world.running(), self._world), self._world.totals()
        tiers = self._rank(rival, ())[1] - self._rank(node, ())[1]
        choices = (
            names for count in range(len(self._totals)) for names in combinations(sorted(self._totals), count + 1)
        )
        return [tiers or self._share(rival, names) - self._share(node, names) for names in choices]

    def _may_precede(self, node, other, waiting):
        rank, rivals = self._rank(node, waiting), self._rank(other, waiting)
        if rank != rivals:
            return rank < rivals
        now = self._moments[-1]
        if self._contested_share(node, now, now) <= self._contested_share(other, now, now) + TOLERANCE:
            return True
        # What is contested may be judged as of any moment of the round.
        views = [(early, late) for at, early in enumerate(self._moments) for late in self._moments[at:]]
        least = min(self._contested_share(node, *view) for view in views)
        return least <= max(self._contested_share(other, *view) for view in views) + TOLERANCE

    def _rank(self, node, waiting):
        quota = None if node[-1] == "/" else self._world.quota(node)
        return not self._is_entitled(node, waiting), quota.tier if quota else 0

    def _is_entitled(self, node, waiting):
        floors = {} if node[-1] == "/" else self._world.guarantee(node)
        if floors and all(self._world.used(node, key) < amount for key, amount in floors.items()):
            return True
        return any(self._is_entitled(child, waiting) for child in waiting if _parent(child) == node)

    def _contested_share(self, node, early, late):
        """Of the resources that its siblings alone want more of than is free; or else they and it; or else any."""

        def contest(name):
            own, shortfall = late[0][node][name], early[0][_parent(node)][name] - early[1][name]
            return late[0][_parent(node)][name] > own and 1 + (shortfall > 0) + (shortfall > own)

        keenest = max(map(contest, self._totals), default=0)
        return self._share(node, [name for name in self._totals if contest(name) == keenest])

    def _share(self, node, names):
        quota = None if node[-1] == "/" else self._world.quota(node)
        uses = self._used[node], self.remembered[node] if self._world.policy["half_life"] else Counter()
        share = sum(max((use[name] / self._totals[name] for name in names), default=0) for use in uses)
        return share / (quota.weight / 1000 if quota else 1)
