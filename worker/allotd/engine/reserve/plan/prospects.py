"""Whether waiting work could start even in an empty pool. If not, no hold can help it."""

from allotd.engine import steps
from allotd.engine.fit.finder import Finder
from allotd.engine.queue.backlog import Backlog
from allotd.engine.record import RoundRecord
from allotd.engine.reserve.enforce import quotas
from allotd.engine.search import could_ever_fit
from allotd.state.caches import HOSTS, depends_on
from allotd.state.trial import as_waiting
from allotd.state.work import Task, Work


class Prospects:
    def __init__(self, record: RoundRecord, finder: Finder, backlog: Backlog) -> None:
        self.pool = record.pool
        self._record = record
        self._finder = finder
        self._backlog = backlog

    def could_ever_start(self, work: Work) -> bool:
        tasks = self.pool.tasks_of(work)
        if quotas.never_admit(work, tasks):
            return False
        if isinstance(work, Task) and not (work.shape.rules or work.running):
            return self._finder.large_enough_host(work) >= 0

        line = self._backlog.line_of(work)
        if line and line.hopeless is self._hosts_version:
            return False
        with as_waiting(self.pool, work):
            found = could_ever_fit(self._finder, tasks)
        self._record.spend(steps.SEARCH, found.steps)
        if line:
            # A failure is remembered until the hosts change; but not under a rule, whose members may change sooner.
            will_fail_again = not found.places and not any(task.shape.rules for task in tasks)
            self._backlog.note_hopeless(line, self._hosts_version if will_fail_again else None)
        return bool(found.places)

    @depends_on(HOSTS, "pool.policy.spares")
    def _hosts_version(self) -> object:
        """A token that is replaced whenever an empty pool might fit other work than before."""
        return object()
