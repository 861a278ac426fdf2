"""How a plugin says which changes to its row need the user's consent."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal


@dataclass(frozen=True)
class Sensitive:
    """Marks a field of a `Config`, as in `Annotated[str, Sensitive("moves the endpoint")]`.

    As `sensitive = Sensitive("...")` on a plugin or on its `Config`, it marks the whole row.
    A pydantic model needs `ClassVar` for that.

    Marks work at any depth and under any alias. Where a mapping and the fields of its entries are
    both marked, the mapping's mark judges the entries that come and go, and the fields' marks judge
    those that stay.

    A marked mapping, model or list is shown as raw config, unless `phrases` follow the meaning:

        Sensitive("runs the job", when="added", phrases=(" {$name}", " on {day}", ": {argv}"))

    gives "it runs the job 'backup' on Monday: tar c notes (retries: 2)". A placeholder is a field,
    spelled as in the patch, or one of these:

        {$name}      the entry's key
        {items}      a marked list
        {$plugin}    the converted plugin that has the row, if any; the row is then not named
        {$confined}  "confined" or "unconfined": how the row's programs run

    Fields that no phrase shows follow in parentheses, except those in `usual`. A new value that is
    not an entry of a mapping, and has only usual fields, needs no consent.
    """

    meaning: str
    """For a field, the words after "This change". For a row, the words after "Without it"."""
    _: KW_ONLY
    when: Literal["changed", "added", "removed"] = "changed"
    """For a list or mapping: count only added items, or only removed items.

    `true` is every item.
    """
    order: tuple[str | int | bool, ...] = ()
    """Values, strictest first. A move towards the first does not count.

    An unlisted value, such as `!env`, ranks first as the old value and last as the new one.
    """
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
