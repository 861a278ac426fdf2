"""How a plugin says which changes to its row need the user's consent."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal


@dataclass(frozen=True)
class Sensitive:
    """Marks a field of a `Config`, as in `Annotated[str, Sensitive("moves the endpoint")]`.

    As `sensitive = Sensitive("...")` on a plugin or on its `Config`, it marks the whole row.
    """

    meaning: str
    """For a field, the words after "This change". For a row, the words after "Without it"."""
    _: KW_ONLY
    when: Literal["changed", "added", "removed"] = "changed"
    """For a list or mapping: count only added items, or only removed items.

    `true` is every item.
    """
    order: tuple[str | int | bool, ...] = ()
    """Values, strictest first. A move towards the first does not count."""
    keys: tuple[str, ...] = ()
    """For a mapping with no declared fields: only the values of these keys count."""
    phrases: tuple[str, ...] = ()
    """Words for the value, such as ", at {url}". A phrase is left out if its field is not set."""
    usual: tuple[str, ...] = ()
    """With `phrases`, the fields that go without saying: "key" or, for one value, "key=value"."""

    def __post_init__(self) -> None:
        if not (isinstance(self.meaning, str) and self.meaning.strip()):
            raise TypeError('Sensitive takes what a change means, such as "moves the endpoint"')
        if self.when not in ("changed", "added", "removed"):
            raise TypeError('`when` of Sensitive is "changed", "added" or "removed"')
        if not (isinstance(self.order, tuple) and isinstance(self.keys, tuple)):
            raise TypeError("`order` and `keys` of Sensitive are tuples")
        for texts in (self.phrases, self.usual):
            if not (isinstance(texts, tuple) and all(isinstance(each, str) for each in texts)):
                raise TypeError("`phrases` and `usual` of Sensitive are tuples of text")
