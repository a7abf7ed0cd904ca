"""From any bytes at all to a Command or a Rejection. The verdict never depends on what is cached."""

import codecs
from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import Any

import msgspec

from allotd.messages import checks, configuration, hosts, limits, quotas, repeats, templates, tenancy, wire, work
from allotd.messages.checks import UNREADABLE as UNREADABLE
from allotd.messages.checks import RefusedError
from allotd.messages.codes import Topic
from allotd.messages.commands import TENANTS_GROUP, Command, FinishTask, Question, Rejection
from allotd.messages.diagnosis import check_form
from allotd.messages.nulls import without_nulls
from allotd.messages.submissions import Submission, Submissions

_COMMANDS: dict[type[wire.Message], Callable[[Any], Command]] = {
    wire.TaskAdopt: work.adopt_task,
    wire.TaskFinish: work.finish_task,
    wire.TaskStopped: work.stopped_task,
    wire.TaskPreparing: work.preparing_task,
    wire.TaskRunning: work.running_task,
    wire.TaskCancel: work.cancel_task,
    wire.TaskUpdate: work.update_task,
    wire.JobUpdate: work.update_job,
    wire.JobResize: work.resize_job,
    wire.JobCancel: work.cancel_job,
    wire.HostSet: hosts.set_host,
    wire.HostUpdate: hosts.update_host,
    wire.HostRemove: hosts.remove_host,
    wire.HostHeartbeat: hosts.heartbeat,
    wire.HostSync: hosts.sync_host,
    wire.QuotaSet: quotas.set_quota,
    wire.QuotaDelete: quotas.delete_quota,
    wire.PolicySet: quotas.set_policy,
    wire.TenantSet: quotas.set_tenant,
    wire.TenantDelete: quotas.delete_tenant,
    wire.ConfigChange: lambda message: configuration.change_config(message, _COMMANDS),
    wire.TemplateSet: templates.set_template,
    wire.TemplateDelete: templates.delete_template,
    wire.HostUnavailable: templates.host_unavailable,
    wire.HostStopped: templates.host_stopped,
}


class _Identified(msgspec.Struct):
    id: str


def _reader(forms: Sequence[type[msgspec.Struct]]) -> Callable[[bytes], Any]:
    return msgspec.json.Decoder(reduce(or_, [Submission if f is wire.TaskSubmit else f for f in forms])).decode


_READERS: dict[Topic | None, Callable[[bytes], Any]] = {topic: _reader(forms) for topic, forms in wire.CARRIED.items()}
_READERS[None] = _reader(list(wire.FORMS.values()))
_read_from_tenant = _reader([*wire.CARRIED["tasks"], wire.Question])
# Only for a message whose form has been checked, so that all it converts is a count written as `3.0`.
_read_leniently = msgspec.json.Decoder(reduce(or_, wire.FORMS.values()), strict=False).decode


class Decoder:
    def __init__(self) -> None:
        pools = Submissions(work.DEFAULT_GROUP)
        self._by_topic = {topic: _TopicDecoder(topic, read, pools) for topic, read in _READERS.items()}
        self._for_tenants = _TopicDecoder("tasks", _read_from_tenant, Submissions(TENANTS_GROUP))

    def decode(self, value: bytes | None, topic: Topic | None, tenant: str | None = None) -> Command | Rejection:
        """Never raises. With no topic, any topic's messages are accepted."""
        return self.decode_all((value,), topic, tenant)[0]

    def decode_all(
        self, values: Sequence[bytes | None], topic: Topic | None, tenant: str | None = None
    ) -> list[Command | Rejection]:
        """With a `tenant`, they came by its tasks topic, whatever `topic` is. The commands have the pool's ids."""
        if tenant is None:
            return self._by_topic[topic].decode_all(values)
        decoded = self._for_tenants.decode_all(values)
        tenancy.give_pool_ids(tenant, decoded)
        return decoded


class _TopicDecoder:
    def __init__(self, topic: Topic | None, read: Callable[[bytes], Any], submissions: Submissions) -> None:
        self._topic = topic
        self._read = read
        self._submissions = submissions

    def decode_all(self, values: Sequence[bytes | None]) -> list[Command | Rejection]:
        read = self._read
        submit = self._submissions.command
        decoded: list[Command | Rejection] = []
        for value in values:
            if value is None or len(value) > limits.MESSAGE_BYTES:
                decoded.append(self._refuse(value or b"", None))
                continue
            try:
                message = read(value)
                form = type(message)
                if form is Submission:
                    decoded.append(submit(message, value))
                elif form is wire.TaskFinish and value.count(b":") == 2:  # it has a type and an id, and nothing else
                    decoded.append(FinishTask(checks.reference("id", message.id)))
                elif form is wire.Question:
                    decoded.append(Question(value))
                else:
                    repeats.check_read(value, message)
                    decoded.append(self._command(message))
            except (RefusedError, *UNREADABLE) as error:
                decoded.append(self._refuse(value, error))
        return decoded

    def _refuse(self, value: bytes, error: Exception | None) -> Command | Rejection:
        if len(value) > limits.MESSAGE_BYTES:
            why = f"the message has {len(value):,} bytes: the limit is {limits.MESSAGE_BYTES:,}"
            return Rejection("TOO_LARGE", why, readable_id(value))
        if value.startswith(codecs.BOM_UTF8 + b"{"):  # the first line of a file, sent by a console producer
            return self.decode_all([value.removeprefix(codecs.BOM_UTF8)])[0]
        if (bare := unframed(value)) is not value:
            return self.decode_all([bare])[0]
        try:
            # A fault of form comes first, so that the verdict is the same however far the quick path got.
            check_form(value, self._topic)
            if isinstance(error, msgspec.ValidationError):
                return self._command(_read_leniently(without_nulls(value)))
        except (RefusedError, *UNREADABLE) as fault:
            error = fault
        if isinstance(error, RefusedError):
            return Rejection(error.reason, error.message, readable_id(value))
        return Rejection("INVALID", str(error)[:200], readable_id(value))

    def _command(self, message: wire.Message) -> Command:
        if type(message) is wire.TaskSubmit:
            return work.submit_task(message, self._submissions.default_group)
        if type(message) is wire.JobSubmit:
            return work.submit_job(message, self._submissions.default_group)
        if self._topic == "tasks" and type(message) is wire.TaskFinish and message.host_fault:
            raise RefusedError("WRONG_TOPIC", "a task.finish with host_fault belongs on the hosts topic, not on tasks")
        return _COMMANDS[type(message)](message)


def unframed(value: bytes) -> bytes:
    """Schema Registry's serializers put a zero byte and the four of a schema's id before the JSON."""
    return value[5:] if value[:1] == b"\0" and value[5:6] == b"{" else value


def readable_id(value: bytes) -> str | None:
    """A message's id, if it has one that is fit to repeat."""
    try:
        return checks.reference("id", msgspec.json.decode(value, type=_Identified).id)
    except (RefusedError, *UNREADABLE):
        return None
