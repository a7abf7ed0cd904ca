"""Finds the name that somebody probably meant. It is cheap enough for every quota of a large pool."""

import unicodedata
from collections.abc import Iterable

_SHORTEST_WITH_A_TYPO = 3  # in shorter names, one other letter makes another name


def meant(written: Iterable[str], names: Iterable[str]) -> str | None:
    """A name that differs from one of those written only by case or Unicode form, or else by one typo."""
    wanted = [_folded(text) for text in written]
    with_a_typo = []
    for name in sorted(names):
        folded = _folded(name)
        if folded in wanted:
            return name
        if any(_is_one_typo_from(folded, text) for text in wanted):
            with_a_typo.append(name)
    return with_a_typo[0] if with_a_typo else None


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _is_one_typo_from(one: str, other: str) -> bool:
    """Whether a character was added, left out or replaced, or two were swapped."""
    shorter, longer = sorted((one, other), key=len)
    if len(longer) - len(shorter) > 1:
        return False
    at = 0
    while at < len(shorter) and shorter[at] == longer[at]:
        at += 1
    if len(shorter) < len(longer):
        return len(longer) >= _SHORTEST_WITH_A_TYPO and shorter[at:] == longer[at + 1 :]
    is_replaced = len(longer) >= _SHORTEST_WITH_A_TYPO and shorter[at + 1 :] == longer[at + 1 :]
    is_swapped = shorter[at : at + 2] == longer[at : at + 2][::-1] and shorter[at + 2 :] == longer[at + 2 :]
    return is_replaced or is_swapped
