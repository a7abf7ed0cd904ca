"""Cheap proofs that tasks cannot all be placed."""

from collections.abc import Iterator

from allotd.engine.search.counting import counts_in_domains
from allotd.engine.search.problem import Kind, Problem
from allotd.engine.search.survey import Survey
from allotd.state.rules import RuleKey, traits

_Group = tuple[tuple[Kind, ...], str | None]  # kinds, and the level of the one domain that they must share


class Prover:
    """Call only while none of the tasks is on trial."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._tried: set[_Group] = set()

    def refutes(self, stuck: Kind | None) -> bool:
        """Counts room for all the tasks, and for those that compete with a kind that found none."""
        for group in self._groups(stuck):
            if group not in self._tried and self._problem.looks_to_stop > 0:
                self._tried.add(group)
                if not Survey(self._problem, *group, {}).enough.any():
                    return True
        rules = stuck.rules.items() if stuck and self._problem.looks_to_stop > 0 else ()
        return any(self._too_few_domains(key) for key, rule in rules if traits(rule).gathers and not rule.soft)

    def _too_few_domains(self, stuck: RuleKey) -> bool:
        """Whether there are too few domains for all the sets of tasks that need one, and are this large or larger."""
        problem, level = self._problem, stuck.level
        sets: dict[RuleKey, list[Kind]] = {}
        for kind in problem.kinds:
            keys = [k for k, rule in kind.rules.items() if traits(rule).gathers and k.level == level and not rule.soft]
            if keys:
                sets.setdefault(stuck if stuck in keys else keys[0], []).append(kind)
        sizes = {key: sum(len(kind.tasks) for kind in kinds) for key, kinds in sets.items()}
        rivals = [key for key in sets if sizes[key] >= sizes[stuck]]
        kinds = tuple(kind for key in rivals for kind in sets[key])
        if len(rivals) == 1 or (kinds, level) in self._tried:
            return False
        self._tried.add((kinds, level))
        together = Survey(problem, kinds, None, {}).together
        return not together or bool((counts_in_domains(problem, level, *together) // sizes[stuck]).sum() < len(rivals))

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
                yield bound, rule.level if traits(rule).gathers else None
        yield tuple(kind for kind in kinds if kind.access == stuck.access), None
        yield tuple(kind for kind in kinds if (kind.ask >= stuck.ask).all()), None
        yield tuple(kinds[: kinds.index(stuck) + 1]), None
