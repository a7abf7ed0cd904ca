"""Dicts of dicts, in which a key is present only while something is listed under it."""

from typing import Any, TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


def unlist(index: dict[Key, dict[Item, Any]], key: Key, item: Item) -> None:
    del index[key][item]
    if not index[key]:
        del index[key]
