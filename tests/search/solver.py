"""Placement as an integer program, solved exactly by CP-SAT."""

from collections import Counter, defaultdict
from itertools import combinations, permutations

from ortools.sat.python import cp_model

from tests.search import judge
from tests.search.judge import domain


def least_bill(world, rules=True, priced=True, patience=None):
    """What the cheapest placement costs, or None if there is no placement. Unless `priced`, any costs 0.

    With `patience`, in the solver's deterministic seconds, None also stands for none found in that time.
    """
    model = cp_model.CpModel()
    on = [{id: model.new_bool_var("") for id in world.hosts} for _ in world.waiting]
    _add_room(model, world, on)
    if rules:
        _Rules(model, world, on).add()
    bill = 0
    for id in world.hosts if priced else ():
        used = model.new_bool_var("")
        model.add_max_equality(used, [hosts[id] for hosts in on])
        bill += used * judge.bill(world, [(id,)])
    model.minimize(bill)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    if patience:
        solver.parameters.max_deterministic_time = patience
    status = solver.solve(model)
    if patience and status == cp_model.UNKNOWN:
        return None
    assert status in (cp_model.OPTIMAL, cp_model.INFEASIBLE)
    return round(solver.objective_value) if status == cp_model.OPTIMAL else None


def _add_room(model, world, on):
    for item, hosts in zip(world.waiting, on, strict=True):
        model.add_exactly_one(hosts.values())
        model.add_bool_and(~here for id, here in hosts.items() if not judge.may_use(item, world.hosts[id]))
    for id, host in world.hosts.items():
        use = defaultdict(list)
        for item, hosts in zip(world.waiting, on, strict=True):
            plain = judge.footprint(item)
            choices = [(hosts[id], plain)]
            for wanted, bins, share in [
                (-(-plain["gpu"] // 1000), host["resources"].get("gpu", 0), "gpus"),
                (item.asks.get("numa", 0), len(host.get("numa", ())), "cells"),
            ]:
                if wanted:
                    takes = [model.new_bool_var("") for _ in range(bins)]
                    model.add(sum(takes) == wanted * hosts[id])
                    choices += [(taken, judge.footprint(item, **{share: [n]}) - plain) for n, taken in enumerate(takes)]
            for chosen, footprint in choices:
                for name, amount in footprint.items():
                    use[name].append(chosen * amount)
        free = judge.room(world, id)
        for name, terms in use.items():
            model.add(sum(terms) <= max(free[name], 0))


class _Rules:
    """Each task has a turn, and obeys its rules among those whose turn came earlier."""

    def __init__(self, model, world, on):
        self.model, self.world, self.on = model, world, on
        self.earlier = {}
        for a, b in combinations(range(len(on)), 2):
            self.earlier[a, b] = first = model.new_bool_var("")
            self.earlier[b, a] = ~first
        for a, b, c in permutations(range(len(on)), 3):
            model.add_bool_or(~self.earlier[a, b], ~self.earlier[b, c], self.earlier[a, c])

    def add(self):
        model, world = self.model, self.world
        for task, item in enumerate(world.waiting):
            for key, written in item.rules():
                if not written.get("soft"):
                    self._add_rule(task, item, key, written)
        for old in world.running:
            for key, written in old.rules():
                claimed = domain(world.hosts[old.place[0]], key[3])
                if key[1] == "exclusivity" and not written.get("soft") and claimed is not None:
                    model.add(sum(self._inside(task, key[3], claimed) for task in self._outsiders(key)) == 0)

    def _add_rule(self, task, item, key, written):
        model, world, (_, kind, _, level) = self.model, self.world, key
        before, most = self._members_before(task, key), judge.cap(world, key, written)
        for id, here in self.on[task].items():
            own = domain(world.hosts[id], level)
            if own is None:
                model.add(here == 0)
            elif kind == "affinity":
                model.add(sum(count for other, count in before.items() if other != own) == 0).only_enforce_if(here)
            elif kind == "exclusivity":
                old = [other.place[0] for other in world.running if key not in dict(other.rules())]
                outsiders = sum(domain(world.hosts[id], level) == own for id in old)
                outsiders += sum(self._inside(other, level, own) for other in self._outsiders(key))
                model.add(outsiders == 0).only_enforce_if(here)
            else:
                floors = (
                    [before[other] for other in judge.usable_domains(world, item, level)] if kind == "balance" else [0]
                )
                for floor in floors:
                    model.add(before[own] + 1 - floor <= most).only_enforce_if(here)

    def _members_before(self, task, key):
        model, world, level = self.model, self.world, key[3]
        old = Counter(domain(world.hosts[item.place[0]], level) for item in world.running if key in dict(item.rules()))
        counts = {
            value: old[value] for value in sorted({domain(host, level) for host in world.hosts.values()} - {None})
        }
        for other in sorted(set(range(len(self.on))) - {task, *self._outsiders(key)}):
            for value in counts:
                counted, inside, first = (
                    model.new_bool_var(""),
                    self._inside(other, level, value),
                    self.earlier[other, task],
                )
                model.add(counted == inside).only_enforce_if(first)
                model.add_implication(counted, first)
                counts[value] += counted
        return counts

    def _outsiders(self, key):
        return [task for task, item in enumerate(self.world.waiting) if key not in dict(item.rules())]

    def _inside(self, task, level, value):
        return sum(here for id, here in self.on[task].items() if domain(self.world.hosts[id], level) == value)
