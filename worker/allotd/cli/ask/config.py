"""`allotd config`"""

import click
import msgspec

from allotd.answers.questions import AskConfiguration
from allotd.cli.common.files import Output
from allotd.cli.common.printing import show_json
from allotd.cli.common.subject import Subject, subject_options, warn_of_unread


@click.command("config")
@subject_options
def command(subject: Subject, as_json: bool) -> None:
    """Print the policy, quotas, tenants and templates as the messages that would set them, one to a line.

    `allotd apply` takes what this prints.
    """
    answer = subject.ask(AskConfiguration())
    warn_of_unread(answer, "configuration")
    if as_json:
        show_json({"now": answer.now, "messages": answer.found.settings})
        return
    with Output() as output:
        output.write(msgspec.json.Encoder().encode_lines(answer.found.settings))
