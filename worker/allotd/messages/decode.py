"""From any bytes at all to a Command or a Rejection. The verdict never depends on what is cached.

A key given twice is refused, because parsers disagree about which one counts. msgspec keeps the last in silence,
so colons are counted: what was read accounts for all of a message's, unless a key was dropped.
"""

import codecs
from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from allotd.messages import checks, hosts, limits, quotas, wire, work
from allotd.messages.checks import RefusedError
from allotd.messages.codes import Topic
from allotd.messages.commands import Command, FinishTask, Rejection, Request, Rule, SubmitTask, Terms
from allotd.messages.diagnosis import check_form
from allotd.messages.wire import Opaque

_COMMANDS: dict[type[wire.Message], Callable[[Any], Command]] = {
    wire.TaskSubmit: work.submit_task,
    wire.TaskAdopt: work.adopt_task,
    wire.TaskFinish: work.finish_task,
    wire.TaskCancel: work.cancel_task,
    wire.TaskUpdate: work.update_task,
    wire.JobUpdate: work.update_job,
    wire.JobSubmit: work.submit_job,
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
}
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_CACHED_BYTES = 4 << 20
_CACHED_GROUPS = 1 << 16
_BACKSLASH = ord("\\")
_Known = tuple[Request, Terms, int]


class _Submission(wire.Message, tag="task.submit"):
    """A task.submit with its request and terms left as bytes, by which those seen before are found."""

    id: str | UnsetType = UNSET
    group: str | UnsetType | None = UNSET
    meta: Opaque = None
    resources: Opaque = None
    priority: Opaque = None
    preemptible: Opaque = None
    timeout: Opaque = None
    max_attempts: Opaque = None
    strategy: Opaque = None
    require: Opaque = None
    prefer: Opaque = None
    tolerate: Opaque = None
    rules: Opaque = None
    numa: Opaque = None
    ports: Opaque = None
    time_limit: Opaque = None
    grace: Opaque = None
    after: Opaque = None
    ack: bool | UnsetType | None = UNSET


class _Identified(msgspec.Struct):
    id: str


def _reader(forms: Sequence[type[wire.Message]]) -> Callable[[bytes], Any]:
    return msgspec.json.Decoder(reduce(or_, [_Submission if f is wire.TaskSubmit else f for f in forms])).decode


_READERS: dict[Topic | None, Callable[[bytes], Any]] = {topic: _reader(forms) for topic, forms in wire.CARRIED.items()}
_READERS[None] = _reader(list(_COMMANDS))
_read_submission = msgspec.json.Decoder(wire.TaskSubmit).decode
# Only for a message whose form has been checked, so that all it converts is a count written as `3.0`.
_read_leniently = msgspec.json.Decoder(reduce(or_, _COMMANDS), strict=False).decode
_encode = msgspec.json.Encoder().encode


class Decoder:
    """Submissions that spell their request and terms alike get the very same Request and Terms objects."""

    def __init__(self) -> None:
        # Each entry ends with the number of colons that it accounts for.
        self._requests: dict[bytes, _Known] = {}
        self._groups: dict[str | UnsetType | None, tuple[str, int]] = {}
        self._rules: dict[bytes, tuple[Rule, ...]] = {}
        self._cached_bytes = 0

    def decode(self, value: bytes | None, topic: Topic | None) -> Command | Rejection:
        """Never raises. With no topic, any topic's messages are accepted."""
        return self.decode_all((value,), topic)[0]

    def decode_all(self, values: Sequence[bytes | None], topic: Topic | None) -> list[Command | Rejection]:
        """The two messages that every task needs are finished inside this loop, when they are plainly sound."""
        read, requests, groups = _READERS[topic], self._requests, self._groups
        decoded: list[Command | Rejection] = []
        add = decoded.append
        for value in values:
            if value is None or len(value) > limits.MESSAGE_BYTES:
                add(self._refuse(value or b"", topic, None))
                continue
            try:
                message = read(value)
                form = type(message)
                if form is _Submission:
                    id, group, meta = message.id, groups.get(message.group), message.meta
                    message.id = message.group = UNSET
                    message.meta = None
                    key = _encode(message)
                    known = requests.get(key) or self._compose(message, key)
                    if known is None or group is None or id is UNSET:
                        add(self._learn(value, message, key))
                        continue
                    if not (0 < len(id) < 64 and id.isprintable()):
                        checks.name("id", id, limits.ID_BYTES)
                    colons = known[2] + group[1]
                    text = b""
                    if meta is not None:
                        text = checks.opaque("meta", meta, limits.META_BYTES)
                        colons += 1 + text.count(b":")
                    if value.count(b":") != colons:
                        _check_no_repeats(value)
                    add(SubmitTask(id, group[0], known[0], known[1], text, message.ack is True))
                elif form is wire.TaskFinish and value.count(b":") == 2 and 0 < len(id := message.id) < 64:
                    add(FinishTask(id) if id.isprintable() else work.finish_task(message))
                else:
                    if may_repeat_keys(value, _encode(message)):
                        _check_no_repeats(value)
                    add(_COMMANDS[form](message))
            except (RefusedError, *UNREADABLE) as error:
                add(self._refuse(value, topic, error))
        return decoded

    def _compose(self, spelt: _Submission, key: bytes) -> _Known | None:
        """Each service names its own rules, so those are remembered apart from the rest of a request."""
        if spelt.rules is None or (rules := self._rules.get(bytes(spelt.rules))) is None:
            return None
        known = self._requests.get(_encode(replace(spelt, rules=None)))
        return known and self._remember(key, replace(known[0], rules=rules), known[1])

    def _remember(self, key: bytes, request: Request, terms: Terms) -> _Known:
        if key not in self._requests:
            self._cached_bytes += len(key)
            if self._cached_bytes > _CACHED_BYTES:
                self._requests.clear()
                self._rules.clear()
                self._cached_bytes = len(key)
            self._requests[key] = request, terms, key.count(b":") + 1
        return self._requests[key]

    def _learn(self, value: bytes, spelt: _Submission, key: bytes) -> SubmitTask:
        message = _read_submission(value)
        if may_repeat_keys(value, _encode(message)):
            _check_no_repeats(value)
        task = work.submit_task(message)
        task.request, task.terms, _ = self._remember(key, task.request, task.terms)
        if spelt.rules is not None:
            self._remember(_encode(replace(spelt, rules=None)), replace(task.request, rules=()), task.terms)
            self._rules[bytes(spelt.rules)] = task.request.rules
        if message.group not in self._groups:
            if len(self._groups) >= _CACHED_GROUPS:
                self._groups.clear()
            self._groups[UNSET] = work.DEFAULT_GROUP, 0
            self._groups[message.group] = task.group, 1
        return task

    def _refuse(self, value: bytes, topic: Topic | None, error: Exception | None) -> Command | Rejection:
        if len(value) > limits.MESSAGE_BYTES:
            why = f"the message has {len(value):,} bytes: the limit is {limits.MESSAGE_BYTES:,}"
            return Rejection("TOO_LARGE", why, readable_id(value))
        if value.startswith(codecs.BOM_UTF8 + b"{"):  # the first line of a file, sent by a console producer
            return self.decode(value.removeprefix(codecs.BOM_UTF8), topic)
        if (bare := unframed(value)) is not value:
            return self.decode(bare, topic)
        try:
            # A fault of form comes first, so that the verdict is the same however far the quick path got.
            check_form(value, topic)
            if isinstance(error, msgspec.ValidationError):
                message = _read_leniently(value)
                return _COMMANDS[type(message)](message)
        except (RefusedError, *UNREADABLE) as fault:
            error = fault
        if isinstance(error, RefusedError):
            return Rejection(error.reason, error.message, readable_id(value))
        return Rejection("INVALID", str(error)[:200], readable_id(value))


def unframed(value: bytes) -> bytes:
    """Schema Registry's serializers put a zero byte and the four of a schema's id before the JSON."""
    return value[5:] if value[:1] == b"\0" and value[5:6] == b"{" else value


def readable_id(value: bytes) -> str | None:
    """A message's id, if it has one that is fit to repeat."""
    try:
        return checks.name("id", msgspec.json.decode(value, type=_Identified).id, limits.JOB_TASK_ID_BYTES)
    except (RefusedError, *UNREADABLE):
        return None


def may_repeat_keys(value: bytes, rewritten: bytes) -> bool:
    """False only if writing a message out again has dropped none of its keys."""
    if value.count(b":") != rewritten.count(b":"):
        return True
    return _BACKSLASH in value and b"\\u003a" in value.lower()  # a colon spelt so would upset the count


def _check_no_repeats(value: bytes) -> None:
    """Nulls and colons in text upset the quick counts, but not this one; only `meta` and real repeats get past it."""
    try:
        suspect = may_repeat_keys(value, _encode(msgspec.json.decode(value)))
    except msgspec.ValidationError:
        suspect = True
    if suspect:
        check_form(value, None)
