"""Cheap proofs that tasks cannot all be placed."""

from collections.abc import Iterator

from allotd.engine.search.problem import Kind, Problem
from allotd.engine.search.survey import Survey

_Group = tuple[tuple[Kind, ...], str | None]  # kinds, and the level of the one domain that they must share


class Prover:
    """Call only while none of the tasks is on trial."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._tried: set[_Group] = set()

    def refutes(self, stuck: Kind | None) -> bool:
        """Counts room for all the tasks, and for those that compete with a kind that found none."""
        for group in self._groups(stuck):
            if group not in self._tried:
                self._tried.add(group)
                if not Survey(self._problem, *group, {}).enough.any():
                    return True
        return False

    def _groups(self, stuck: Kind | None) -> Iterator[_Group]:
        problem, kinds = self._problem, self._problem.kinds
        if stuck is None:
            yield tuple(kinds), None
            return
        yield (stuck,), None
        yield tuple(kinds), None
        problem.looks += 300 * len(kinds)
        for key, rule in stuck.rules.items():
            bound = tuple(kind for kind in kinds if key in kind.rules and not kind.rules[key].soft)
            if not rule.soft:
                yield bound, rule.level if rule.kind == "affinity" else None
        yield tuple(kind for kind in kinds if kind.audience == stuck.audience), None
        yield tuple(kind for kind in kinds if (kind.ask >= stuck.ask).all()), None
        yield tuple(kinds[: kinds.index(stuck) + 1]), None
