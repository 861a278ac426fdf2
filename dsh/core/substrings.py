"""Find many strings in a text, in a time that does not grow with their number."""

from collections.abc import Iterable, Iterator

# Up to this many strings, a `str.find` for each is quicker than one pass in Python.
_FEW = 200
# Strings are indexed by a prefix, of the longest of these sizes that fits. Short prefixes alone
# would be correct, but with many tokens they match almost everywhere.
_PREFIXES = (12, 4, 1)


class Substrings:
    def __init__(self, strings: Iterable[str] = ()) -> None:
        self._by_prefix_size: dict[int, set[str]] = {size: set() for size in _PREFIXES}
        self._lengths: dict[str, set[int]] = {}
        for each in strings:
            self.add(each)

    def add(self, string: str) -> None:
        size = next(each for each in _PREFIXES if each <= len(string))
        self._by_prefix_size[size].add(string)
        self._lengths.setdefault(string[:size], set()).add(len(string))

    def find(self, text: str) -> list[tuple[int, str]]:
        """Return `(start, string)` for every occurrence, overlaps included, in no order."""
        return [each for size in _PREFIXES for each in self._find(text, size)]

    def _find(self, text: str, size: int) -> Iterator[tuple[int, str]]:
        strings, lengths = self._by_prefix_size[size], self._lengths
        if len(strings) <= _FEW:
            for string in strings:
                at = -1
                while (at := text.find(string, at + 1)) >= 0:
                    yield at, string
            return
        for at in (x for x in range(len(text)) if text[x : x + size] in lengths):
            parts = {text[at : at + length] for length in lengths[text[at : at + size]]}
            yield from ((at, part) for part in parts & strings)
