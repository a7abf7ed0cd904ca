"""A pool: its hosts, groups and work, and the books of what runs where. state/apply/ changes it.

A place is first occupied, which a trial may undo by vacating it, and only then assigned. Between rounds every occupied
place is assigned, and the books equal a recount of the running tasks.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from copy import copy
from functools import reduce
from itertools import islice
from operator import add
from weakref import WeakMethod

import numpy as np

from allotd.kernels import books
from allotd.kernels.compiler import bound
from allotd.kernels.rows import TASKS, Floats, Ints
from allotd.messages.codes import WorkState
from allotd.messages.commands import Tenant
from allotd.messages.tenancy import prefix_of
from allotd.state import fingerprints
from allotd.state.arrays import Arrays
from allotd.state.changes import FORMAT
from allotd.state.ended import EndedIds
from allotd.state.groups import Group, Groups
from allotd.state.holds import Holds
from allotd.state.host_usage import HostUsage
from allotd.state.hosts import HostTable
from allotd.state.labelled import LabelledKeys
from allotd.state.mix import Mix
from allotd.state.policy import Policy
from allotd.state.recent import Recent
from allotd.state.rentals import Rentals
from allotd.state.rule_book import RuleBook
from allotd.state.rules import flags_of
from allotd.state.shapes import Shapes
from allotd.state.shut_out import ShutOut
from allotd.state.stops import Stops
from allotd.state.streaks import Streaks
from allotd.state.task_table import Tasks, WaitingTasks, rows_of
from allotd.state.trails import LiveTrails
from allotd.state.usage import DAY, Seconds
from allotd.state.work import Job, Place, Task, Work, after, count_shapes


class Pool:
    def __init__(self) -> None:
        self.format = FORMAT  # under which its last round was decided
        self.round = 0
        self.seq = 0
        self.time = 0.0
        self.missed = 0.0  # seconds in which the worker was away or behind; the lease clock is `time` less this
        self.turn = 0  # counts arrivals and starts, which is what orders them
        self.stage = 0  # these two are revisions: see state/caches.py
        self.cache_epoch = 0
        self._before_trial: WeakMethod[Callable[[], object]] | None = None
        self.policy = Policy()
        self.tenants: dict[str, Tenant] = {}
        self.former_tenants: dict[str, Tenant] = {}  # deleted, but their work may live on
        self.hosts = HostTable()
        self.room = self.hosts.room
        self.groups = Groups(self.room)
        self.labelled = LabelledKeys(self.hosts)
        self.rules = RuleBook(self.hosts)
        self.shut_out = ShutOut(self.hosts, self.groups, self.labelled, self.rules)
        self.shapes = Shapes(self.room.columns, flags_of)
        self.table = Tasks(self.groups.accounts, self.shapes)
        self.tasks = self.table.by_id  # which `shed_gaps` replaces, between rounds
        self.waiting = WaitingTasks(self.table)
        self.jobs: dict[str, Job] = {}
        self.arrays = Arrays()
        self.holds = Holds(self.hosts, self.groups, self.table)
        self.rentals = Rentals()
        self.stops = Stops()
        self.streaks = Streaks()
        self.dependents: dict[str, dict[Work, None]] = {}  # by the id that blocks them
        self.unblocked: list[Work] = []  # or doomed, in this round
        self.ended = EndedIds()
        self.trails = LiveTrails()
        self.recent = Recent()
        self.mix = Mix()

    def state_of(self, id: str) -> WorkState | None:
        if task := self.tasks.get(id):
            return "running" if task.running else "waiting"
        if job := self.jobs.get(id):
            return "running" if any(self.tasks[member].running for member in job.members) else "waiting"
        if array := self.arrays.by_id.get(id):
            oldest = islice(array.members.values(), 1_000)  # which start first; all could take too long
            return "running" if any(task.running for task in oldest) else "waiting"
        return "ended" if id in self.ended else None

    def is_live(self, id: str) -> bool:
        return id in self.tasks or id in self.jobs or id in self.arrays.by_id

    def is_taken(self, id: str) -> bool:
        return self.is_live(id) or id in self.ended

    def taken_id(self, ids: Collection[str]) -> str | None:
        """One of these ids that live or ended work has, if there is any."""
        for used in (self.tasks, self.jobs, self.arrays.by_id, self.ended.numbers):
            if not used.keys().isdisjoint(ids):
                return next(id for id in ids if id in used)
        return None

    def work(self, id: str) -> Work:
        return self.tasks.get(id) or self.jobs[id]

    @property
    def has_tenants(self) -> bool:
        """False only if no live work is a tenant's."""
        return bool(self.tenants or self.former_tenants)

    @property
    def may_keep_hosts_spare(self) -> bool:
        """False only if no host has the fence of a spare, which rented hosts that are set aside have too."""
        return bool(self.policy.spares or self.rentals.by_id)

    def tenant_of(self, id: str) -> str | None:
        """Whose live or ended work has this id. None for the pool's own, and for an id that is not taken."""
        work = self.tasks.get(id) or self.jobs.get(id) or self.arrays.by_id.get(id)
        if work:
            return work.tenant
        return self.ended.tenant(id) if id in self.ended else None

    def tenant_by_form(self, id: str) -> str | None:
        """The tenant for whose new work this id is kept, if there is one."""
        prefix = prefix_of(id)
        return prefix if prefix in self.tenants else None

    def tenant(self, id: str) -> Tenant:
        """One that has live work, even if it has been deleted."""
        return self.tenants.get(id) or self.former_tenants[id]

    def is_in_tenants_group(self, group: Group, tenant: str) -> bool:
        """Whether it is the tenant's group, or one of that's subgroups."""
        return self.groups.by_path.get(self.tenant(tenant).group) in group.lineage

    def tasks_of(self, work: Work) -> list[Task]:
        """The tasks that would start if this work were placed. A running task stands for all that move with it."""
        if isinstance(work, Job):
            return [self.tasks[id] for id in work.gang]
        if work.job and work.job.restart == "job" and work.started:
            return self.running_tasks(work.job)
        return [work]

    def first_task(self, work: Work) -> Task:
        """The task that stands for waiting work in kernels: itself, or the first of a job's gang."""
        return self.tasks[next(iter(work.gang))] if isinstance(work, Job) else work

    def tasks_on(self, slot: int) -> list[Task]:
        """The tasks that are assigned to a host, in the order in which they started."""
        return self.table.on_host(slot)

    def count_on(self, slot: int) -> int:
        """How many tasks occupy a host. Between rounds, those are the ones that are assigned to it."""
        return int(self.room.rows.item(slot, TASKS))

    def running_tasks(self, job: Job) -> list[Task]:
        members = map(self.tasks.__getitem__, job.members)
        return [task for task in members if task.started]

    def ask(self, tasks: list[Task]) -> Ints:
        """What they ask in all. The result is not to be changed."""
        if len(tasks) == 1:
            return self.room.ask(tasks[0].shape)
        return reduce(add, [self.room.ask(shape) * count for shape, count in count_shapes(tasks).items()])

    def totals(self) -> Floats:
        """The capacity of the hosts in service, by column."""
        totals = np.zeros(self.room.rows.shape[1])
        for resource, total in self.hosts.totals.items():
            totals[self.room.columns[resource]] = total
        return totals

    def fingerprint(self, work: Work) -> int:
        """Of the submission that took its id; 0 if that is not known."""
        return work.fingerprint if isinstance(work, Job) else self.fingerprints([work])[0]

    def with_its_like_ranks(self, task: Task) -> list[Task]:
        """A running task and, if its job restarts as a whole, the others that run and ask for the same."""
        gang = task.restarts_with
        return [rank for rank in self.running_tasks(gang) if rank.shape is task.shape] if gang else [task]

    def fingerprints(self, tasks: Sequence[Task]) -> list[int]:
        updated = self.table.rare.fingerprint
        return [
            fingerprints.OF_A_JOBS_TASK
            if task.job
            else updated.get(task.row) or fingerprints.of_task(task.group.path, task.shape, task.terms, task.meta)
            for task in tasks
        ]

    def usage(self, first_day: int, last_day: int, now: float, *, split: bool = False) -> Seconds:
        """What each group and its subgroups used on those days. What runs is counted up to `now`.

        With `split`, it has the keys of state/host_usage.py too.
        """
        if self.format == 1:
            return {}
        on_hosts = None
        if split:
            today = self.time // DAY
            on_hosts = self.groups.accounts.on_hosts.copy(is_empty=not first_day <= today <= last_day)
            until = min(max(now, self.time), (last_day + 1) * DAY)
            self._count_on_hosts(on_hosts, self.table.running_rows(), max(first_day, today) * DAY, until, 1)
        return self.groups.accounts.seconds(first_day, last_day, self.time, now, on_hosts)

    def split_usage_by(self, label: str) -> None:
        """From now on. Only for a copy that answers a question, since snapshots do not say by which label."""
        accounts = self.groups.accounts
        accounts.on_hosts = HostUsage(label)
        accounts.on_hosts.kept_from = self.time if self.round > 1 else 0.0
        for host in self.hosts.by_id.values():
            accounts.on_hosts.describe(host.slot, host.id, host.machine)

    def count_on_hosts(self, rows: Ints, sign: int = 1) -> None:
        """Enter the time that these running tasks have had on their hosts today, or with -1 take it off."""
        self._count_on_hosts(self.groups.accounts.on_hosts, rows, self.time // DAY * DAY, self.time, sign)

    def _count_running_on(self, day: int) -> None:
        rows = self.table.running_rows()
        in_order = rows[np.argsort(self.table.columns.arrival[rows])]  # since sums of floats turn on it
        self._count_on_hosts(self.groups.accounts.on_hosts, in_order, day * DAY, (day + 1) * DAY, 1)

    def _count_on_hosts(self, on_hosts: HostUsage, rows: Ints, start: float, end: float, sign: int) -> None:
        """Attempts that have not begun are left out."""
        if not on_hosts.is_needed or on_hosts.kept_from is None:
            return
        if postponed := self.table.rare.postponement:
            rows = rows[[row not in postponed for row in rows.tolist()]]
        if len(rows):
            columns = self.table.columns
            seconds = np.maximum(end - np.maximum(columns.since[rows], max(start, on_hosts.kept_from)), 0)
            asks = self.table.asks(rows)
            on_hosts.add(columns.account[rows], columns.host[rows], asks, sign * seconds, self.hosts.rented)

    def fork(self) -> "Pool":
        """One whose hosts can be loaded and fenced without touching these. It shares all else, work included."""
        pool = copy(self)
        pool._before_trial = None
        pool.hosts = copy(self.hosts)
        pool.room = pool.hosts.room = self.room.copy()
        pool.holds = self.holds.on(pool.hosts)
        pool.rules = self.rules.on(pool.hosts)
        pool.shut_out = self.shut_out.on(pool.hosts)
        return pool

    # Rounds

    def begin_round(self, number: int, time: float, absent: float, format: int = FORMAT) -> None:
        if format > 1:
            if self.format == 1:
                self.groups.accounts.begin_remembering(self.time)
            self.groups.accounts.pass_time(self.time, time, self.policy.half_life, self._count_running_on)
        if format > 2 and self.recent.kept_from is None:
            self.recent.kept_from = time if self.round else 0.0
            self.ended.begin_tracking(self.time)
        if format > 2 and self.groups.accounts.on_hosts.kept_from is None:
            self.groups.accounts.on_hosts.kept_from = self.recent.kept_from
        self.round = number
        self.time = time
        self.follow_format(format)
        self.trails.begin_round(time, are_kept=format > 2)
        self.missed += absent
        self.stops.expire(time)
        self.streaks.expire(time)
        self.begin_stage()

    def follow_format(self, format: int) -> None:
        """Until format 3, exclusivity cost a group nothing, and an upgrade must not bill it for those days."""
        self.format = format
        self.shut_out.is_charged = format > 2
        self.shut_out.recount()

    def on_lease_clock(self, seconds_from_now: float) -> float:
        return after(self.time, seconds_from_now) - self.missed

    def begin_stage(self) -> None:
        """What stands still during a stage, such as the room that is kept for guarantees, is now stale."""
        self.stage += 1

    def call_before_trials(self, method: Callable[[], object]) -> None:
        """For what stands still during a stage, which must not be worked out on a pool that is only being tried."""
        self._before_trial = WeakMethod(method)  # or its object and the pool would keep each other in memory

    def prepare_for_trial(self) -> None:
        method = self._before_trial and self._before_trial()
        if method:
            method()

    def drop_caches(self) -> None:
        self.cache_epoch += 1

    def end_round(self) -> None:
        accounts = self.groups.accounts
        accounts.note_turns()
        if self.format > 1:
            accounts.end_round(self.time, self.policy.half_life)
        else:
            accounts.forget_idle(self.time)
        for resource in self.room.unlisted():
            if not self.groups.root.used[resource]:
                accounts.retire(resource)
                self.room.unregister(resource)
                self.shapes.follow_columns(self.room.rows.shape[1])
        self.shed_gaps(1 / 2)
        self.shapes.end_round()
        self.holds.run_times.end_round()
        forgotten = self.ended.end_round(self.trails.now)
        for id in self.trails.marks.keys() & forgotten:
            if not self.is_taken(id):
                del self.trails.marks[id]
        self.recent.end_round()
        self.unblocked.clear()
        self.begin_stage()

    def shed_gaps(self, least_share: float) -> None:
        """Copies `tasks` afresh if this share of them has ended since the last time. It changes no state."""
        self.table.shed_gaps(least_share)
        self.tasks = self.table.by_id

    # The books

    def occupy(self, tasks: Sequence[Task], places: Iterable[Place], rows: Ints | None = None) -> None:
        """Enter the places of tasks in the books of their hosts, their groups and their rules."""
        for task, (slot, seat) in zip(tasks, places, strict=True):
            task.slot = slot
            if seat:
                task.take_seat(seat)
        bound(books.occupy, self.books(), rows_of(tasks) if rows is None else rows)()
        self.charge_by_name(tasks, 1)

    def vacate(self, tasks: Sequence[Task], rows: Ints | None = None) -> None:
        """Take them out again. Here and in `occupy`, `rows` are theirs, from a caller that has them at hand."""
        self.charge_by_name(tasks, -1)
        bound(books.vacate, self.books(), rows_of(tasks) if rows is None else rows)()
        self.shut_out.recount()

    def books(self) -> books.Books:
        """For kernels, until an array is replaced. What a kernel occupies must then be given to `charge_by_name`."""
        columns = self.table.columns
        room = self.room
        return books.Books(
            columns.shape,
            columns.account,
            columns.rule_set,
            columns.preemptible,
            columns.slot,
            columns.gpus,
            columns.cells,
            self.shapes.table.asks,
            room.rows,
            room.lent,
            room.log,
            room.devices,
            room.all_devices,
            room.cells,
            self.groups.accounts.uses,
            self.rules.table,
        )

    def charge_by_name(self, tasks: Sequence[Task], sign: int) -> None:
        """The books that are not kept in arrays: ports, exclusive domains, quotas on a label, and holds."""
        for task in tasks:
            request = task.shape.request
            if request.ports:
                self._charge_ports(task, sign)
            if request.rules:
                has_claimed = self.rules.claim(task, sign)
                if has_claimed:
                    self.shut_out.count_member(task, sign)
        if self.shut_out.payers:
            self.shut_out.note_hosts([task.slot for task in tasks])
        if sign > 0:  # tasks that leave have yet to give their room back
            self.shut_out.recount()
        if self.labelled.parts:
            for task in tasks:
                charges = self.labelled.charges(task.shape, task.slot)
                self.groups.charge_labelled(task.group, charges, sign, task.terms.preemptible)
        if self.holds.in_force:
            for task in self.holds.concerned(tasks):
                self.holds.count(task, self.charges(task), sign, self.time)

    def charges(self, task: Task, slot: int | None = None) -> dict[str, int]:
        """What a task counts under quotas on its host, or on another. The result is not to be changed."""
        if not self.labelled.parts:
            return task.shape.amounts
        return task.shape.amounts | self.labelled.charges(task.shape, task.slot if slot is None else slot)

    def register(self, resources: Iterable[str]) -> None:
        """Give each resource a column."""
        if self.room.register(resources):
            self.groups.follow_columns()
            self.shapes.follow_columns(self.room.rows.shape[1])

    def _charge_ports(self, task: Task, sign: int) -> None:
        """A task whose place names no ports gets the lowest that are free."""
        asked = task.shape.request.ports
        slot = task.slot
        ports = task.ports
        if ports is None:
            ports = self.room.free_ports(slot, asked)
        self.room.charge_ports(slot, asked, ports, sign)
        task.ports = ports if sign > 0 else None
