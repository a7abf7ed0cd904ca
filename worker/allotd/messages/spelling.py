"""Finds the name that somebody probably meant. A look-up costs about the same however many names there are."""

import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

_SHORTEST_WITH_A_TYPO = 3  # in shorter names, one other letter makes another name


class Names:
    def __init__(self, names: Iterable[str]) -> None:
        self._by_folded: dict[str, list[str]] = {}
        for name in names:
            self._by_folded.setdefault(_folded(name), []).append(name)
        self._in_order = sorted(self._by_folded)

    def near(self, *written: str) -> list[str]:
        """Other names than those written: first those that differ by case or Unicode form, and then by one typo."""
        folded = [_folded(text) for text in written]
        with_a_typo = (variant for text in folded for variant in self._with_a_typo(text))
        found = dict.fromkeys([*self._spelt(folded), *self._spelt(with_a_typo)])
        return [name for name in found if name not in written]

    def _spelt(self, folded: Iterable[str]) -> list[str]:
        return sorted(name for text in folded for name in self._by_folded.get(text, ()))

    def _with_a_typo(self, text: str) -> Iterator[str]:
        """The text with a character added, left out or replaced, or with two swapped, where that could be a name."""
        for at in range(len(text) + 1):
            head = text[:at]
            rest = text[at:]
            followers = list(self._followers(head))
            if not followers and head not in self._by_folded:
                return
            yield head + rest[:2][::-1] + rest[2:]
            if len(text) + 1 >= _SHORTEST_WITH_A_TYPO:
                yield from (head + character + rest for character in followers)
            if len(text) >= _SHORTEST_WITH_A_TYPO:
                yield from (head + character + rest[1:] for character in ("", *followers))

    def _followers(self, head: str) -> Iterator[str]:
        """Each character that comes after this beginning in some name."""
        names = self._in_order
        length = len(head) + 1
        index = bisect_left(names, head) + (head in self._by_folded)
        while index < len(names) and names[index].startswith(head):
            yield names[index][len(head)]
            index = bisect_right(names, names[index][:length], index, key=lambda name: name[:length])


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
