"""`allotd hosts`"""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

import click

from allotd.answers.hosts import ListedHost, ShownState
from allotd.answers.questions import AskHostList
from allotd.cli.common.printing import ahead, count, decimal, quantity, say, show, show_json, some, span, table, warn
from allotd.cli.common.subject import Subject, subject_options, warn_of_unread
from allotd.messages.quantities import resource_order

_RESOURCE_COLUMNS = 5
_LABELS_SHOWN = 4


@click.command("hosts")
@click.argument("names", nargs=-1, metavar="[HOST... | LABEL=VALUE]")
@click.option("--state", type=click.Choice(get_args(ShownState), case_sensitive=False), help="Only hosts in it.")
@subject_options
def command(names: tuple[str, ...], state: ShownState | None, subject: Subject, as_json: bool) -> None:
    """List the hosts, each with its state, and with what is in use of what it has."""
    question = AskHostList(list(names), state)
    answer = subject.ask(question)
    if answer.found.more and subject.has_longer_lists_here:
        answer = subject.ask_here(question)
    hosts = answer.found.hosts
    warn_of_unread(answer, "list")
    if answer.found.more:
        warn(f"this list was cut short at {count(len(hosts), 'host')}: name hosts or a label, or give --state")
    if as_json:
        show_json({"now": answer.now, "hosts": hosts, "more": answer.found.more})
        return
    if hosts:
        show(_lines(hosts, answer.now))
    states = ", ".join(f"{number:,} {name}" for name, number in Counter(host.state for host in hosts).items())
    say(count(len(hosts), "host") + (f": {states}" if states else ""))


def _lines(hosts: list[ListedHost], now: float) -> Iterator[str]:
    resources = sorted({name for host in hosts for name in host.resources}, key=resource_order)
    shown = resources[:_RESOURCE_COLUMNS]
    # A label that all of several hosts share tells none of them apart, so it comes last.
    holders = Counter(label for host in hosts for label in host.labels.items())

    def labels(host: ListedHost) -> str:
        in_order = sorted(host.labels.items(), key=lambda label: holders[label] == len(hosts))
        return some([f"{name}={value}" for name, value in in_order], _LABELS_SHOWN)

    rows = (
        (host.id, host.state, host.tasks, *(_use(host, name) for name in shown), labels(host), _notes(host, now))
        for host in hosts
    )
    yield from table(("id", "state", "tasks", *shown, "labels", ""), rows, "<<>" + ">" * len(shown) + "<<")
    if len(resources) > len(shown):
        yield f"  --json also has {some(resources[len(shown) :])}"


def _use(host: ListedHost, resource: str) -> str:
    if resource not in host.resources:
        return ""
    return f"{quantity(resource, host.used.get(resource, 0))} / {quantity(resource, host.resources[resource])}"


def _notes(host: ListedHost, now: float) -> str:
    notes = [
        host.unattended,
        host.wanted_at is not None and f"rented for {span(now - host.wanted_at)}, at {decimal(host.cost)} an hour",
        host.down_since is not None and f"down for {span(now - host.down_since)}",
        host.down_at is not None and f"goes down at {ahead(host.down_at, now)}",
        host.stopping and f"{host.stopping:,} stopping",
        host.reserved_for and f"reserved for {host.reserved_for}",
        host.taints and f"taints: {some(host.taints)}",
        host.bad_gpus and f"bad GPUs: {some([str(index) for index in host.bad_gpus])}",
    ]
    return "; ".join(str(note) for note in notes if note)
