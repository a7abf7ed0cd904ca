"""`allotd apply`: make a pool's configuration as a file says.

All that differs goes in one `config.change`, which the worker takes whole or not at all.
"""

import asyncio

import click
import msgspec

from allotd.answers.questions import AskConfiguration, AskPlan
from allotd.cli.change.delivery import open_for_changes
from allotd.cli.change.differences import Difference, Wanted, described, read_wanted
from allotd.cli.common.files import INPUT_FILE, CouldNotRun, spoken_name
from allotd.cli.common.live_questions import LiveQuestions
from allotd.cli.common.options import connection_options, run_async
from allotd.cli.common.printing import count, say, show, warn
from allotd.cli.common.sendable import MESSAGE_BYTES
from allotd.cli.common.subject import warn_of_unread
from allotd.client.asking import SILENCE_SECONDS
from allotd.connection import CannotRunError, Connection
from allotd.messages import wire
from allotd.messages.configuration import Setting

_POLL_SECONDS = 0.2


@click.command("apply")
@click.argument("file", type=INPUT_FILE)
@click.option("--dry-run", is_flag=True, help="Print what differs, and check it, but change nothing.")
@click.option("--prune", is_flag=True, help="Delete what FILE lacks, and give the rest of the policy its defaults.")
@connection_options(for_tenants=False)
def command(file: str, dry_run: bool, prune: bool, connection: Connection) -> None:
    """Make the policy, quotas, tenants and templates as FILE (- for standard input) says, and print what differs.

    All of it takes effect at once, or none does. The exit status is 0 once it is in force, and 1 if a line is wrong
    or the worker refuses one.
    """
    wanted = read_wanted(file)
    if prune and not wanted.messages:
        raise CouldNotRun(
            f"{spoken_name(file)} has no messages, so --prune would delete everything. "
            'If you mean that, give it the line {"type":"policy.set"}'
        )
    if not run_async(_apply(connection, wanted, dry_run=dry_run, prune=prune)):
        raise click.exceptions.Exit(1)


async def _apply(connection: Connection, wanted: Wanted, *, dry_run: bool, prune: bool) -> bool:
    async with open_for_changes(connection) as (answers, questions):
        in_force = await _in_force(questions, needs_a_leader=not dry_run)
        differences = wanted.differences(in_force, prune=prune)
        if not differences:
            say("nothing differs")
            return True
        change = _as_one_message(differences)
        show(line for difference in differences for line in described(difference))
        _warn_if_no_quota_is_left(in_force, change)

        if dry_run:
            plan = await questions.ask(AskPlan("apply", [(1, msgspec.json.encode(change).decode())]))
            rejections = plan.found.rejected
        else:
            rejections = list((await answers.exchange([change])).values())
        if rejections:
            say(f"nothing was changed, because the worker refuses it: {rejections[0].reason}: {rejections[0].message}")
            return False
        if dry_run:
            say(f"{count(len(differences), 'change')} would be made; this was a dry run")
            return True

        if wanted.differences((await questions.ask(AskConfiguration())).found.settings, prune=prune):
            say("the changes were made, but somebody else has made others meanwhile: apply the file again")
            return False
        say(f"made {count(len(differences), 'change')} in pool {connection.pool}")
        return True


async def _in_force(questions: LiveQuestions, *, needs_a_leader: bool) -> list[Setting]:
    """A change that was sent with no leader would take effect at some later time, when nobody expects it."""
    clock = asyncio.get_running_loop().time
    give_up = clock() + SILENCE_SECONDS
    while True:
        answer = await questions.ask(AskConfiguration())
        is_led = answer.leader is not None and answer.leader.state == "leading"
        unread = (answer.lag or {}).get("quotas", 0)
        if (is_led and not unread) or not needs_a_leader:
            warn_of_unread(answer, "comparison")
            return answer.found.settings
        if clock() > give_up:
            cause = "the worker has yet to read earlier changes" if is_led else "no worker leads this pool"
            raise CannotRunError(f"nothing was sent: {cause}")
        await asyncio.sleep(_POLL_SECONDS)


def _as_one_message(differences: list[Difference]) -> wire.ConfigChange:
    change = wire.ConfigChange([difference.message for difference in differences])  # type: ignore[misc]
    size = len(msgspec.json.encode(change))
    if size > MESSAGE_BYTES:
        raise CannotRunError(
            f"nothing was sent: the {len(differences):,} changes have {size:,} bytes, and {MESSAGE_BYTES:,} can be "
            "made at once. Apply parts of the file first, without --prune"
        )
    return change


def _warn_if_no_quota_is_left(in_force: list[Setting], change: wire.ConfigChange) -> None:
    quotas = sum(isinstance(setting, wire.QuotaSet) for setting in in_force)
    forms = list(map(type, change.messages))
    if quotas and forms.count(wire.QuotaDelete) == quotas and wire.QuotaSet not in forms:
        warn('this leaves no quota, and work then starts in no group; a quota for "*" covers them all')
