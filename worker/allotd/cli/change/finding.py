"""Looks up the work that a command is to change."""

from allotd.answers.listing import Known
from allotd.answers.questions import AskIds, AskReading
from allotd.cli.change.delivery import Answers, Ends
from allotd.cli.common.live_questions import LiveQuestions


async def find_ids(answers: Answers, questions: LiveQuestions, ids: list[str]) -> dict[str, Known]:
    """Those that the pool has. For one that it lacks, or with no ids, it first reads all that has been submitted."""
    known = (await questions.ask(AskIds(ids))).found
    has_all = bool(ids) and len(known) == len(ids)
    if has_all or answers.connection.tenant is not None:  # a tenant's question comes after all that it has sent
        return known
    ends = await answers.log.ends(["tasks"])
    read = (await questions.ask(AskReading())).found.offsets.get("tasks", {})
    unread: Ends = {"tasks": {index: end for (_, index), end in ends.items() if read.get(index, 0) < end}}
    if unread["tasks"]:
        await answers.until_read(None, unread)
    return (await questions.ask(AskIds(ids))).found
