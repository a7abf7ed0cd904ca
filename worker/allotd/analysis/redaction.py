"""An explanation as a tenant may read it.

Each part is built anew from the fields that are known to be harmless. So a field that is added to an explanation
reaches no tenant until it is listed here.
"""

from collections import Counter
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from allotd.analysis.scope import Scope
from allotd.answers.explanation import (
    Choice,
    CloseHost,
    Explanation,
    Lasting,
    Obstacle,
    Occupant,
    PartStatus,
    Remedy,
    Running,
    Waiting,
)
from allotd.answers.listing import StoppingAttempt
from allotd.messages import tenancy
from allotd.messages.events import HostTally, Number
from allotd.state.pool import Pool

Part = TypeVar("Part", bound=Struct)

OTHER_WORK = "(other work)"
OTHER_GROUP = "(another group)"
HOST_FAULT = "its executor reports a fault"  # whose own words might name anybody's files


def words_for(scope: Scope, text: str) -> str:
    """Words about the asker's own work."""
    if scope.tenant is None:
        return text
    before, fault, _ = text.partition("unable to run tasks: ")
    return tenancy.message_for(scope.tenant, before) + (fault and fault + HOST_FAULT)


def stopping_for(scope: Scope, stop: StoppingAttempt) -> StoppingAttempt:
    return replace(stop, id=scope.own_id(stop.id), job=stop.job and scope.own_id(stop.job))


def _copy(part: Part, harmless: str, **changed: object) -> Part:
    return type(part)(**{field: getattr(part, field) for field in harmless.split()}, **changed)


class Redaction:
    """For one task or job of the tenant's."""

    def __init__(self, pool: Pool, scope: Scope, id: str) -> None:
        self._scope = scope
        work = pool.tasks.get(id) or pool.jobs.get(id)
        job = pool.jobs.get(id) or (pool.tasks[id].job if id in pool.tasks else None)
        tasks = [pool.tasks[member] for member in job.members] if job else pool.tasks_of(work) if work else []
        rules = {rule for shape in {task.shape for task in tasks} for rule in shape.request.rules}
        self._own_rules = {f"rule:{rule.name or rule.kind}" for rule in rules}

    def explanation(self, found: Explanation) -> Explanation:
        scope = self._scope
        return _copy(
            found,
            "state starts_by kind group resources priority preemptible retries cannot_restart array",
            id=scope.own_id(found.id),
            job=found.job and scope.own_id(found.job),
            parts=found.parts and [self._part(part) for part in found.parts],
            running=found.running and self._running(found.running),
            waiting=found.waiting and self._waiting(found.waiting),
            stopping=[stopping_for(scope, stop) for stop in found.stopping],
            after_any=tuple(map(scope.own_id, found.after_any)),
        )

    def obstacle(self, obstacle: Obstacle) -> Obstacle:
        """The work of others is summed up as one occupant."""
        scope = self._scope
        work = [replace(one, id=scope.own_id(one.id)) for one in obstacle.work if scope.owns_id(one.id)]
        others = [one for one in obstacle.work if not scope.owns_id(one.id)]
        if others:
            work.append(_summed_up(others))
        held_for = obstacle.held_for
        if held_for is not None:
            held_for = scope.own_id(held_for) if scope.owns_id(held_for) else OTHER_WORK
        kept_for = sorted({path if scope.owns_group(path) else OTHER_GROUP for path in obstacle.kept_for})
        unnamed = obstacle.work_count - len(obstacle.work)
        return _copy(
            obstacle,
            "group resource host",
            work=work,
            work_count=len(work) + unnamed,
            held_for=held_for,
            kept_for=kept_for,
        )

    def lasting(self, lasting: Lasting) -> Lasting:
        return Lasting(words_for(self._scope, lasting.cause), self._remedy(lasting.remedy))

    def _waiting(self, waiting: Waiting) -> Waiting:
        scope = self._scope
        return _copy(
            waiting,
            "reason since tasks quota fitting place line announced deadline held_hosts held_quotas lasting estimate",
            requires=waiting.requires,
            priority_hold=waiting.priority_hold,
            renting=waiting.renting,
            gives_way_to=self._ids(waiting.gives_way_to),
            remedy=waiting.remedy and self._remedy(waiting.remedy),
            id=scope.own_id(waiting.id),
            message=words_for(scope, waiting.message),
            closest=[self._close_host(close) for close in waiting.closest],
            hosts=self._tally(waiting.hosts),
            out_of_service={host: words_for(scope, why) for host, why in waiting.out_of_service.items()},
        )

    def _ids(self, ids: list[str]) -> list[str]:
        scope = self._scope
        return list(dict.fromkeys(scope.own_id(id) if scope.owns_id(id) else OTHER_WORK for id in ids))

    def _remedy(self, remedy: Remedy) -> Remedy:
        scope = self._scope
        work = sorted(self._ids(remedy.work))
        return _copy(
            remedy,
            "action message hosts new_level lacks time_limit",
            work=work,
            count=len(work) if work else remedy.count,
            group=remedy.group if remedy.group and scope.owns_group(remedy.group) else None,
        )

    def _running(self, running: Running) -> Running:
        return _copy(
            running,
            "host address since attempt gpus numa ports start_after limit_ends begins_by answer_by cut_grace",
            why=self._choice(running.why),
            stays_because=running.stays_because and words_for(self._scope, running.stays_because),
            begins_after=running.begins_after and words_for(self._scope, running.begins_after),
        )

    def _part(self, part: PartStatus) -> PartStatus:
        scope = self._scope
        return _copy(
            part,
            "name count running waiting hosts address ports",
            first=part.first and scope.own_id(part.first),
            why=part.why and self._choice(part.why),
            staying={scope.own_id(id): words_for(scope, why) for id, why in part.staying.items()},
            not_begun={scope.own_id(id): words_for(scope, why) for id, why in part.not_begun.items()},
        )

    def _choice(self, choice: Choice) -> Choice:
        return _copy(choice, "time when ground message fitting runner_up", hosts=self._tally(choice.hosts))

    def _close_host(self, close: CloseHost) -> CloseHost:
        return _copy(close, "host short too_small", causes=sorted(set(map(self._cause, close.causes))))

    def _tally(self, tally: HostTally | None) -> HostTally | None:
        return tally and HostTally(tally.total, self._by_cause(tally.blocked), self._by_cause(tally.only))

    def _by_cause(self, counts: dict[str, int]) -> dict[str, int]:
        renamed: dict[str, int] = {}
        for cause, hosts in counts.items():
            renamed.setdefault(self._cause(cause), hosts)
        return renamed

    def _cause(self, cause: str) -> str:
        """Other work's rule of exclusivity is a cause too, under that work's name for it."""
        if cause.startswith("rule:") and cause not in self._own_rules:
            return "rule:exclusivity"
        return cause


def _summed_up(occupants: list[Occupant]) -> Occupant:
    uses = Counter[str]()
    for one in occupants:
        uses.update(one.uses)
    rounded: dict[str, Number] = {name: round(amount, 3) for name, amount in uses.items()}
    tasks = sum(one.tasks for one in occupants)
    since = min(one.since for one in occupants)
    return Occupant(OTHER_WORK, "", tasks, rounded, since, all(one.preemptible for one in occupants))
