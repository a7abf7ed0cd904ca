"""Counts use under the quota keys that name a label, such as `gpu[model=h100]`. Work is charged by where it runs."""

from collections import Counter
from collections.abc import Iterable

from allotd.kernels.rows import Ints
from allotd.messages.commands import SetQuota
from allotd.messages.quantities import split_key
from allotd.state.hosts import HostTable
from allotd.state.labels import Mask
from allotd.state.shapes import Shape


def labelled_keys(quota: SetQuota | None) -> set[str]:
    return {key for key, _ in (*quota.max, *quota.guaranteed) if split_key(key)} if quota else set()


class LabelledKeys:
    def __init__(self, hosts: HostTable) -> None:
        self._hosts = hosts
        self._quotas = Counter[str]()  # how many have each key
        self.parts: dict[str, tuple[str, str, str]] = {}  # each key's resource, label and value

    def replace(self, old: SetQuota | None, new: SetQuota | None) -> tuple[set[str], set[str]]:
        """One quota takes the place of another. Returns the keys that are new to the pool, and those that are gone."""
        before = set(self._quotas)
        self._quotas = self.after_replacing([old], [new])
        self.parts = {}
        for key in sorted(self._quotas):
            if parts := split_key(key):
                self.parts[key] = parts
        return self.parts.keys() - before, before - self.parts.keys()

    def after_replacing(self, old: Iterable[SetQuota | None], new: Iterable[SetQuota | None]) -> Counter[str]:
        """How many quotas would then have each key."""
        added = Counter(key for quota in new for key in labelled_keys(quota))
        gone = Counter(key for quota in old for key in labelled_keys(quota))
        return self._quotas + added - gone

    def hosts(self, key: str) -> Mask:
        _, label, value = self.parts[key]
        return self._hosts.label(label).any_of([value])

    def have_label(self, key: str, slots: list[int] | Ints) -> Mask:
        """As `hosts`, for a few of them."""
        _, label, value = self.parts[key]
        column = self._hosts.label(label)
        found: Mask = column.codes[slots] == column.code_of.get(value, -1)
        return found

    def charges(self, shape: Shape, slot: int) -> dict[str, int]:
        """What a task on this host counts under these keys."""
        found = {}
        for key, (resource, label, value) in self.parts.items():
            column = self._hosts.labels.get(label)
            if resource in shape.amounts and column and column.codes.item(slot) == column.code_of.get(value):
                found[key] = shape.amounts[resource]
        return found
