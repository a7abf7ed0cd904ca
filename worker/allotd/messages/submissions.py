"""Decoding task.submit quickly, by remembering each part of it as it was spelt.

Tasks differ in their ids, and often in their resources, but their groups and their other fields repeat. So each of
these parts is checked once. Each also knows how many colons it accounts for, as `repeats` explains.
"""

import msgspec
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from allotd.messages import checks, containers_only, limits, repeats, resources, wire, work
from allotd.messages.checks import UNREADABLE, RefusedError
from allotd.messages.commands import Request, SubmitTask, Terms
from allotd.messages.wire import Opaque

_CACHED_BYTES = 2 << 20  # of text; what is made from it takes about eight times as much
_COMBINATION_BYTES = 32  # what a combination of two parts counts for
_REQUIRED_COLONS = 3  # after `type`, `id` and `resources`
_NO_RESOURCES = msgspec.Raw(b"{}")
_USUAL_TERMS = Terms()

_read_submission = msgspec.json.Decoder(wire.TaskSubmit).decode
_read_resources = msgspec.json.Decoder(wire.Resources).decode
_encode = msgspec.json.Encoder().encode


class Submission(wire.Message, tag="task.submit"):
    """A task.submit with most of its fields left as bytes."""

    id: str
    resources: Opaque
    group: str | UnsetType | None = UNSET
    meta: Opaque = None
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
    retries: Opaque = None
    retry_delay: Opaque = None
    after_any: Opaque = None
    traceparent: str | None = None
    array: Opaque = None


class _Group(Struct, gc=False):
    path: str
    colons: int


class _Resources(Struct, gc=False):
    request: Request  # for these and nothing else
    colons: int


class _Options(Struct, gc=False):
    """All of a submission but its id, group, resources, meta and traceparent."""

    request: Request | None  # with no resources; None if that leaves nothing
    terms: Terms
    colons: int


class Submissions:
    """Submissions that are spelt alike get the very same Request and Terms objects, until the caches are full."""

    def __init__(self, default_group: str) -> None:
        self.default_group = default_group
        self._groups: dict[str | UnsetType | None, _Group] = {}
        self._resources: dict[bytes, _Resources] = {}
        self._options: dict[bytes, _Options] = {}
        self._combinations: dict[tuple[Request, Request], Request] = {}
        self._cached_bytes = 0

    def command(self, spelt: Submission, value: bytes) -> SubmitTask:
        """The command for `value`, which was read as `spelt`. That is used up."""
        try:
            id = checks.name("id", spelt.id, limits.ID_BYTES)
            group = self._groups.get(spelt.group) or self._learn_group(spelt.group)
            text = bytes(spelt.resources)
            asked = self._resources.get(text) or self._learn_resources(text)
            other_colons = value.count(b":") - _REQUIRED_COLONS - group.colons - asked.colons
            if other_colons == 0:  # so it has no other field
                return SubmitTask(id, group.path, asked.request, _USUAL_TERMS)

            meta = b""
            if spelt.meta is not None:
                meta = checks.opaque("meta", spelt.meta, limits.META_BYTES)
                other_colons -= 1 + meta.count(b":")
            traceparent = None
            if spelt.traceparent is not None:
                traceparent = checks.traceparent(spelt.traceparent)
                other_colons -= 1
            options = self._options_of(spelt)
            if other_colons != options.colons:
                repeats.check(value)
            if options.terms.array:
                work.check_id_in_array(id)
            request = asked.request if options.request is None else self._combine(asked.request, options.request)
            request = containers_only.fitted(request, meta)
            return SubmitTask(id, group.path, request, options.terms, meta, spelt.ack is True, traceparent)
        except (RefusedError, *UNREADABLE):
            return _decode_whole(value, self.default_group)  # which finds the same fault, or one that comes before it

    def _learn_group(self, given: str | UnsetType | None) -> _Group:
        if given is UNSET:
            group = _Group(self.default_group, colons=0)
        else:
            group = _Group(work.group_path(given, self.default_group), colons=1)
        self._make_room(len(group.path))
        self._groups[given] = group
        return group

    def _learn_resources(self, text: bytes) -> _Resources:
        given = _read_resources(text)
        asked = _Resources(Request(resources.asked("resources", given)), len(given))
        self._make_room(len(text))
        self._resources[text] = asked
        return asked

    def _options_of(self, spelt: Submission) -> _Options:
        """Blanks the other parts of `spelt`. What is left is a submission too, and is decoded as one."""
        spelt.id = "-/0"
        spelt.resources = _NO_RESOURCES
        spelt.group = UNSET
        spelt.meta = None
        spelt.traceparent = None
        text = _encode(spelt)
        options = self._options.get(text)
        if options is None:
            task = _decode_whole(text, self.default_group)
            request = None if task.request == Request(()) else task.request
            terms = _USUAL_TERMS if task.terms == _USUAL_TERMS else task.terms
            options = _Options(request, terms, text.count(b":") - _REQUIRED_COLONS)
            self._make_room(len(text))
            self._options[text] = options
        return options

    def _combine(self, amounts: Request, rest: Request) -> Request:
        request = self._combinations.get((amounts, rest))
        if request is None:
            request = replace(rest, resources=amounts.resources)
            self._make_room(_COMBINATION_BYTES)
            self._combinations[amounts, rest] = request
        return request

    def _make_room(self, size: int) -> None:
        """Count a new entry, and first forget all others if the caches are full."""
        if self._cached_bytes + size > _CACHED_BYTES:
            for cache in (self._groups, self._resources, self._options, self._combinations):
                cache.clear()
            self._cached_bytes = 0
        self._cached_bytes += size


def _decode_whole(value: bytes, default_group: str) -> SubmitTask:
    message = _read_submission(value)
    repeats.check_read(value, message)
    return work.submit_task(message, default_group)
