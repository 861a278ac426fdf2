"""Recognise filters, such as `tail -3`, that read only their input and write only their output.

Pure. Only the listed options pass, since others write (`sort -o`), run a program
(`sort --compress-program`) or read a file (`grep -f`, `grep -r`).
"""

import re
from collections.abc import Sequence
from getopt import GetoptError, getopt

from dsh.builtin.sandbox.permissions.shell import ExpandedWord

# Each filter's options, as getopt takes them, and how many operands it has before any file's name.
_FILTERS = {
    "cat": ("nsv", 0),
    "cut": ("b:c:d:f:s", 0),
    "grep": ("A:B:C:EFPace:im:noqvwx", 1),
    "head": ("c:n:", 0),
    "sed": ("n", 1),
    "sort": ("Vbfhk:nrt:u", 0),
    "tail": ("c:n:", 0),
    "tr": ("cds", 2),
    "uniq": ("cdiu", 0),
    "wc": ("clmw", 0),
}
_PRINT_LINES = r"\d+(,(\d+|\$))?p"  # any other script of sed's could write a file or run a program


def is_filter(words: Sequence[str]) -> bool:
    program, *arguments = words
    # Bash could turn one such word into an option, or into several names of files.
    if program not in _FILTERS or any(isinstance(each, ExpandedWord) for each in words):
        return False
    if program in ("head", "tail") and re.fullmatch(r"-\d+", " ".join(arguments)):
        return True
    known, count = _FILTERS[program]
    try:
        options, operands = getopt(arguments, known)
    except GetoptError:
        return False
    if program == "sed" and not re.fullmatch(_PRINT_LINES, " ".join(operands)):
        return False
    has_pattern = "-e" in dict(options)  # and then grep's first operand is a file
    return len(operands) <= count - has_pattern
