"""What would keep work waiting even if all other work ended, and the change that would remove it."""

from allotd.analysis.closest import Closeness
from allotd.analysis.prospects import renting_could_help, what_templates_lack
from allotd.analysis.status import why_unattended
from allotd.analysis.too_few_hosts import EmptyPool, bring_back
from allotd.answers.explanation import CloseHost, Lasting, Remedy
from allotd.engine.fit.finder import Finder
from allotd.engine.report.details import details, group_meant
from allotd.engine.report.over_ceilings import asked_of_ceilings, cannot_avoid_a_ceiling
from allotd.engine.report.reasons import diagnose
from allotd.engine.reserve.enforce import quotas
from allotd.engine.search import INCONCLUSIVE
from allotd.messages.containers_only import CONTAINERS_ONLY
from allotd.messages.events import QuotaLimit
from allotd.messages.resources import is_another_name_for_gpus
from allotd.messages.spelling import Names
from allotd.messages.words import amounts, exact_span, quantity
from allotd.state.hosts import Host
from allotd.state.labels import ABSENT, Mask
from allotd.state.pool import Pool
from allotd.state.rules import shut_others_out
from allotd.state.trial import Trial
from allotd.state.work import Job, Task, Work, demand, one_of_each

_VALUES_IN_WORDS = 3
_SEATS = {"numa": "NUMA cells that are large enough", "ports": "ports"}


def lasting_obstacle(finder: Finder, work: Work) -> Lasting | None:
    """Also for work that waits for other work or for a pause, and would meet it afterwards."""
    pool = finder.pool
    tasks = pool.tasks_of(work)
    reason = diagnose(finder, work, tasks, INCONCLUSIVE).reason
    if reason == "NO_QUOTA":
        return Lasting(details(finder, work, reason).message, _find_a_quota(finder, work))
    if reason == "QUOTA_TOO_SMALL":
        told = details(finder, work, reason)
        return Lasting(told.message, _raise_limits(work, tasks, told.quota or []))
    if renting_could_help(finder, work):
        return None
    without_a_host = [task for task in one_of_each(tasks) if finder.large_enough_host(task) < 0]
    for_one = _no_host_for(finder, without_a_host[0]) if without_a_host else None
    if for_one and len(tasks) == 1:
        return for_one

    # A job that grows needs quota and room for the tasks that it has, too.
    placed = pool.running_tasks(work) if isinstance(work, Job) else []
    with Trial(pool) as trial:
        trial.lift(placed)
        if placed and (outgrown := _outgrown_quota(finder, work, [*tasks, *placed])):
            return outgrown
        for_all = EmptyPool(finder, [*tasks, *placed]).obstacle()
    if for_one and for_all and for_all.remedy.action == "change_hosts":
        return Lasting(for_one.cause, for_all.remedy)  # a gang may need more hosts back than the closest
    return for_one or for_all


def why_out_of_service(host: Host) -> str:
    """In words that can follow "is"."""
    if host.planned:
        return "draining, and goes down before this work's time limit is over"
    state = None if host.state in ("ready", "provisioning") else host.state
    return " and ".join(filter(None, (state, why_unattended(host)))) or "late with its heartbeat"


# Quotas


def _find_a_quota(finder: Finder, work: Work) -> Remedy:
    path = work.group.path
    if f"{path}/*" in finder.pool.groups.quotas:
        return Remedy("set_quota", f"submit it to a subgroup of {path}, since only those have quotas, or set a quota")
    if similar := group_meant(finder, work):
        return Remedy("set_quota", "submit it to the group with nearly the same name, or set a quota", group=similar)
    return Remedy("set_quota", "set a quota for its group, or for a group above it")


def _raise_limits(work: Work, tasks: list[Task], limits: list[QuotaLimit]) -> Remedy:
    if quotas.is_too_long(work):
        most = work.group.time_limit or 0
        return Remedy("shorten", f"give it a time limit of at most {exact_span(most)}", time_limit=most)
    needed = {limit.resource: limit.asked for limit in limits}
    words = ", ".join(f"on {key} to {quantity(key, asked)}" for key, asked in needed.items())
    is_for_its_domains = shut_others_out(tasks) and not quotas.is_too_small(work, demand(tasks))
    otherwise = "have less to itself" if is_for_its_domains else "ask for less"
    return Remedy("raise_limit", f"raise the limit {words}, or {otherwise}")


def _outgrown_quota(finder: Finder, work: Work, tasks: list[Task]) -> Lasting | None:
    """If a job's tasks, those that run among them, are over a ceiling by themselves."""
    asked = demand(tasks)
    if not quotas.is_too_small(work, asked) and cannot_avoid_a_ceiling(finder, tasks, alone=True):
        asked = asked_of_ceilings(finder, work, tasks, alone=True)
    limits = quotas.limits_in_the_way(work, asked, alone=True)
    if not limits:
        return None
    first = limits[0]
    needs = f"{quantity(first.resource, first.asked)} {first.resource}"
    cause = f"at its full size it asks for {needs}, and {first.group} allows {quantity(first.resource, first.limit)}"
    return Lasting(cause, _raise_limits(work, tasks, limits))


# One task that no host could take


def _no_host_for(finder: Finder, task: Task) -> Lasting:
    pool = finder.pool
    closeness = Closeness(finder, task)
    closest = closeness.closest()
    if not pool.hosts.by_id and pool.rentals.supplies:
        advice = "ask for less, or set a template that is large enough and has a max that allows it"
        cause = f"the pool has no hosts, and can rent none that would do{what_templates_lack(finder, [task])}"
        return Lasting(cause, Remedy("add_hosts", advice))
    if not pool.hosts.by_id:
        return Lasting("the pool has no hosts", Remedy("add_hosts", "add a host"))
    if unlisted := [name for name, _ in task.shape.request.resources if not pool.room.listed[name]]:
        return _no_host_lists(pool, unlisted[0])
    if not closest:
        cause = _unmatched(pool, task, closeness.unsuited)
        return Lasting(cause, Remedy("add_hosts", "correct what it requires, or add a host that has it"))

    return _what_it_lacks(pool, task, closest[0], closeness)


def _what_it_lacks(pool: Pool, task: Task, close: CloseHost, closeness: Closeness) -> Lasting:
    """Of the host that comes closest."""
    host = pool.hosts.by_id[close.host]
    unsuited = [cause for cause in close.causes if cause in closeness.unsuited]
    faults = []
    fixes = []
    time_limit = None
    for cause in unsuited:
        if cause == "state":
            faults.append(f"is {why_out_of_service(host)}")
            back = bring_back(pool, [host], task)
            time_limit = back.time_limit
            fixes.append(back.message)
        elif cause == f"taint:{CONTAINERS_ONLY}":  # tolerating it would only make the task fail there
            faults.append("runs only containers")
            fixes.append("give it an image, no directory of the host's, and whole GPUs")
        elif cause.startswith("taint:"):
            faults.append(f"has the taint {cause.removeprefix('taint:')}")
            fixes.append(f"tolerate {cause.removeprefix('taint:')}")
        elif cause == "unsuited":
            faults.append("has turned it away")
            fixes.append(f"give {host.id} what the task's last attempt there lacked, and submit it again")
        elif cause == "reserved":
            faults.append("is reserved for another group")
            fixes.append(f"end the reservation of {host.id}")
        else:
            faults.append(f"is ruled out by {cause}")
            fixes.append(f"make {host.id} pass {cause}")
    lacks = close.short if close.too_small else {}
    if close.too_small:
        others = [cause for cause in close.causes if cause in ("numa", "ports")]
        words = " and ".join([*([amounts(lacks)] if lacks else []), *(_SEATS[cause] for cause in others)])
        faults.append(f"is short of {words} even when empty")
        fixes.append("ask for less, or add a host that has that much more")
    if unsuited:
        cause = f"no host can take it: {host.id}, which comes closest, {' and '.join(faults)}"
    else:
        cause = f"no matching host is large enough: {host.id}, which comes closest, {faults[0]}"
    return Lasting(cause, Remedy("change_hosts", "; ".join(fixes), hosts=[host.id], lacks=lacks, time_limit=time_limit))


def _no_host_lists(pool: Pool, resource: str) -> Lasting:
    listed = [name for name, amount in pool.room.listed.items() if amount]
    near = ["gpu"] if is_another_name_for_gpus(resource) and "gpu" in listed else Names(listed).near(resource)
    is_a_slip = near and resource not in ("cpu", "gpu")  # those differ by one letter, and each is meant
    instead = f"ask for {near[0]} instead" if is_a_slip else "do without it"
    return Lasting(f"no host has any {resource}", Remedy("add_hosts", f"{instead}, or add a host that has it"))


def _unmatched(pool: Pool, task: Task, unsuited: dict[str, Mask]) -> str:
    required = task.shape.request.require
    for match in required:
        if (pool.hosts.present & ~unsuited[f"label:{match.label}"]).any():
            continue
        if match.any_of and not pool.hosts.label(match.label).any_of(match.any_of).any():
            what = "the id " if match.label == "host" else f"the label {match.label}="
            near = Names(_values_in_use(pool, match.label)).near(*match.any_of[:_VALUES_IN_WORDS])
            hint = f"; did you mean {near[0]}?" if near and match.label != "host" else ""
            return f"no host has {what}{' or '.join(match.any_of[:_VALUES_IN_WORDS])}{hint}"
        return f"no host has what it requires of the label {match.label}"
    return f"no one host has all that it requires of the labels {', '.join(match.label for match in required)}"


def _values_in_use(pool: Pool, label: str) -> set[str]:
    column = pool.hosts.label(label)
    return {column.values[code] for code in set(column.codes[pool.hosts.present].tolist()) - {ABSENT}}
