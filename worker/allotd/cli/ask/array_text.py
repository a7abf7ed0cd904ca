"""An array's summary in words."""

from collections.abc import Iterator

from allotd.answers.explanation import ArrayStatus
from allotd.cli.common.printing import count, some_indexes, table


def array_lines(id: str, array: ArrayStatus) -> Iterator[str]:
    rows = [(state, tasks.count, some_indexes(tasks.indexes)) for state, tasks in array.tasks.items()]
    if rows:
        yield from ("", *table(("state", "tasks", "indexes"), rows, "<><"))
    if array.to_come:
        yield ""
        yield f"  {id} cannot end until the pool has {count(array.to_come, 'more task')} of it"
        yield "  if sending was interrupted, the same submission again sends the rest, and `allotd cancel` gives it up"


def array_in_words(array: ArrayStatus) -> str:
    size = "" if array.size is None else f" of {count(array.size, 'task')}"
    return f"an array{size}" + (f", {array.at_once:,} at once" if array.at_once else "")
