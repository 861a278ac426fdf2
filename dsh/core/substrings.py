"""Find many strings in a text, in a time that does not grow with their number."""

from collections.abc import Iterable

# Up to this many, `str.find` for each is quicker than one pass in Python.
_FEW = 200
_PREFIX = 4


class Substrings:
    def __init__(self, strings: Iterable[str] = ()) -> None:
        self._all: set[str] = set()
        self._short: set[str] = set()
        self._lengths: dict[str, set[int]] = {}
        for each in strings:
            self.add(each)

    def add(self, string: str) -> None:
        self._all.add(string)
        if len(string) < _PREFIX:
            self._short.add(string)
        else:
            self._lengths.setdefault(string[:_PREFIX], set()).add(len(string))

    def find(self, text: str) -> list[tuple[int, str]]:
        """Each occurrence and where it starts, overlapping ones too, in no order."""
        found, is_few = [], len(self._all) <= _FEW
        for string in self._all if is_few else self._short:
            at = text.find(string)
            while at >= 0:
                found.append((at, string))
                at = text.find(string, at + 1)
        if not is_few:
            lengths = self._lengths
            for at in (x for x in range(len(text)) if text[x : x + _PREFIX] in lengths):
                parts = {text[at : at + length] for length in lengths[text[at : at + _PREFIX]]}
                found += [(at, part) for part in parts & self._all]
        return found
