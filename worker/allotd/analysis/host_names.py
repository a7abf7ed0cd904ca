"""Finds the hosts that a person has named, by id or by label."""

import difflib
from collections.abc import Iterable

from allotd.state.pool import Pool


class UnknownHostsError(Exception):
    """A name that matches no host. Passing over it would call a loss safe that was never tried."""


def named_hosts(pool: Pool, names: Iterable[str]) -> list[int]:
    """The slots for texts such as `h1,h2`, `rack=a` or `rack=a,rack=b`, in the order of the hosts' ids."""
    slots: set[int] = set()
    for text in names:
        whole = _matching(pool, text)  # an id or a label's value may itself hold a comma
        slots.update(whole or _matching_each(pool, text))
    return sorted(slots, key=lambda slot: pool.hosts.by_slot[slot].id)


def _matching_each(pool: Pool, text: str) -> list[int]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    slots = []
    for name in names or [text]:
        found = _matching(pool, name)
        if not found:
            raise UnknownHostsError(_why_unknown(pool, name))
        slots += found
    return slots


def _matching(pool: Pool, name: str) -> list[int]:
    if host := pool.hosts.by_id.get(name):
        return [host.slot]
    label, equals, value = name.partition("=")
    slots: list[int] = pool.hosts.label(label).any_of([value] if equals else []).nonzero()[0].tolist()
    return slots


def _why_unknown(pool: Pool, name: str) -> str:
    label, equals, value = name.partition("=")
    if not equals:
        why = f"no host has the id {name!r}"
        near = difflib.get_close_matches(name, pool.hosts.by_id, 1)
    elif label not in pool.hosts.labels:
        why = f"no host has the label {label!r}"
        near = difflib.get_close_matches(label, pool.hosts.labels, 1)
    else:
        why = f"no host has {value!r} for the label {label!r}"
        near = difflib.get_close_matches(value, pool.hosts.labels[label].code_of, 1)
    return f"{why}; did you mean {near[0]!r}?" if near else why
