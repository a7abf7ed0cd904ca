"""What the demo shows. Like any consumer, it knows the pool only from the messages and events."""

from collections import Counter, defaultdict, deque

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from allotd.cli.demo.workload import HOSTS, QUOTAS, Json

BLOCKS = "▁▂▃▄▅▆▇█"
LATEST_EVENTS = 3


class DemoView:
    def __init__(self, title: str) -> None:
        self.title = title
        self.unanswered: set[str] = set()
        self._down: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._running: dict[str, Json] = {}
        self._waiting: dict[str, Json] = {}
        self._latest: deque[Text] = deque(maxlen=LATEST_EVENTS)

    def sent(self, messages: list[Json]) -> None:
        for message in messages:
            if message["type"].endswith(".submit"):
                self.unanswered.add(message["id"])
            elif message["type"] == "host.update":
                (self._down.add if message["state"] == "down" else self._down.discard)(message["id"])

    def see(self, event: Json) -> None:
        kind = event["type"]
        work = event.get("id", "")
        self._counts[kind] += 1
        self.unanswered.discard(work)
        self._waiting.pop(work, None)
        if kind.endswith(".pending"):
            self._waiting[work] = event
        elif kind == "task.assigned":
            self._running[work] = event
            amounts = ", ".join(f"{event['resources'][n]:g} {n}" for n in ("cpu", "gpu") if n in event["resources"])
            self._note(event, "green", f"{amounts} on {event['host']}")
        elif kind in ("task.evicted", "task.released"):
            self._running.pop(work, None)
        if kind in ("task.evicted", "task.failed", "message.rejected"):
            self._note(event, "red", event["reason"])

    def _note(self, event: Json, colour: str, detail: str) -> None:
        parts = (f"{event['seq']:>5} ", "dim"), (f"{event['type']:<15}", colour), f"{event.get('id', ''):<19}", detail
        self._latest.append(Text.assemble(*parts, no_wrap=True))

    def __rich__(self) -> RenderableType:
        totals = ", ".join(f"{self._counts[f'task.{what}']} {what}" for what in ("assigned", "evicted", "failed"))
        heading = Text.assemble((self.title, "bold"), f"   tasks: {totals}")
        return Group(heading, "", self._groups(), "", self._hosts(), "", self._reasons(), "", *self._latest)

    def _groups(self) -> Table:
        def number(header: str) -> Column:
            return Column(header, justify="right", no_wrap=True)

        columns = number("running"), number("waiting"), Column("cpu of quota"), number(""), Column("gpu"), number("")
        table = Table("group", *columns, box=None, pad_edge=False)
        for group, ceilings in QUOTAS.items():
            running = _within(group, self._running)
            waiting = _within(group, self._waiting)
            row: list[RenderableType] = [group, str(len(running)), str(len(waiting))]
            for resource in ("cpu", "gpu"):
                used = sum(task["resources"].get(resource, 0) for task in running)
                if resource in ceilings:
                    colour = "yellow" if used >= 0.9 * ceilings[resource] else "cyan"
                    bar = ProgressBar(ceilings[resource], used, 12, complete_style=colour, finished_style=colour)
                    row += [bar, f"{used:g}/{ceilings[resource]}".rjust(8)]
                else:
                    row += ["", ""]
            table.add_row(*row)
        return table

    def _hosts(self) -> Text:
        line = Text()
        for resource in ("cpu", "gpu"):
            used: defaultdict[str, float] = defaultdict(float)
            for task in self._running.values():
                used[task["host"]] += task["resources"].get(resource, 0)
            line.append(f"{resource} hosts ", "bold")
            for host in (host for host in HOSTS if host.startswith(resource)):
                block = BLOCKS[round(used[host] / HOSTS[host][resource] * (len(BLOCKS) - 1))]
                line.append(*(("x ", "bold red") if host in self._down else (f"{block} ", "cyan")))
            line.append("  ")
        return line

    def _reasons(self) -> Table:
        by_reason = defaultdict(list)
        for event in self._waiting.values():
            by_reason[event["reason"]].append(event)
        table = Table(box=None, pad_edge=False, expand=True)
        table.add_column("why work waits", style="yellow", no_wrap=True, min_width=22)
        table.add_column("", justify="right", min_width=3)
        table.add_column("for example", ratio=1)
        for reason, events in sorted(by_reason.items()):
            table.add_row(reason, str(len(events)), Text(f"{events[0]['id']}: {events[0]['message']}"))
        return table


def _within(group: str, events: dict[str, Json]) -> list[Json]:
    return [event for event in events.values() if f"{event['group']}/".startswith(f"{group}/")]
