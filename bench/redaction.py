"""Count redaction's misses and false alarms, and time it on large and odd texts.

    ./dev python -m bench.redaction [--seed N] [--list] [PROJECT...]

Each project is a git checkout, and is left as it is. Files go through the real `read` tool.
"""

import argparse
import base64
import os
import random
import re
import shutil
import string
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dsh import hide_secret, is_private_key, is_secret_file, redact
from dsh.testing import Harness

SYNTAXES = {
    "shell": 'export {UPPER}="{value}"',
    "Python": '{UPPER}: str = "{value}"',
    "Go": '{camel} := "{value}"',
    "Dockerfile": "ENV {UPPER} {value}",
    "PHP": "define('{UPPER}', '{value}');",
    "Kubernetes": "- name: {UPPER}\n  value: {value}",
    "JSON": '{{"{camel}": "{value}"}}',
    "YAML": "{lower}: {value}",
    "XML": '<add key="{camel}" value="{value}" />',
    "Rust": 'const {UPPER}: &str = "{value}";',
}
NAMES = ["api_token", "db_password", "client_secret", "stripe_api_key", "secret_key_base"]
ALPHANUMERIC = string.ascii_letters + string.digits
WORDS = ["summer", "dragon", "monkey", "orange", "castle", "winter", "purple", "rocket"]
EACH = 20

Kind = Callable[[random.Random], str]
RANDOM: dict[str, Kind] = {
    "hex, 32": lambda chance: chance.randbytes(16).hex(),
    "base64, 44": lambda chance: base64.b64encode(chance.randbytes(32)).decode(),
    "UUID": lambda chance: str(uuid.UUID(bytes=chance.randbytes(16))),
    "letters and digits, 24": lambda chance: "".join(chance.choices(ALPHANUMERIC, k=24)),
    "letters and digits, 12": lambda chance: "".join(chance.choices(ALPHANUMERIC, k=12)),
    "with signs, 16": lambda chance: "".join(chance.choices(ALPHANUMERIC + "!@#$%^&*", k=16)),
}
CHOSEN: dict[str, Kind] = {
    "a word and a number": lambda x: f"{x.choice(WORDS).title()}{x.randrange(10, 10000)}",
    "four words": lambda chance: "-".join(chance.sample(WORDS, 4)),
}


@contextmanager
def reader(workspace: Path) -> Iterator[Callable[[str], list[str]]]:
    """A new run of dsh, and a function that gives a file's lines as a model gets them."""

    def read(name: str) -> list[str]:
        lines: list[str] = []
        offset = 1
        while offset:
            result = harness.call("read", {"file_path": name, "offset": offset})
            value = {} if result.is_error else result.value
            lines += value.get("lines", [])
            offset = value.get("nextOffset") or 0
        return lines

    with tempfile.TemporaryDirectory() as home, Harness(Path(home), workspace) as harness:
        harness.mount("permissions")
        harness.mount("tool-read")
        yield read


def missed(chance: random.Random, file: str, syntax: str, kind: Kind) -> int:
    """Of EACH secrets in one file, how many show any six characters of theirs in a row."""
    values, lines = [kind(chance) for _ in range(EACH)], []
    for value in values:
        first, *rest = (name := chance.choice(NAMES)).split("_")
        camel = first + "".join(map(str.title, rest))
        lines.append(syntax.format(UPPER=name.upper(), lower=name, camel=camel, value=value))
    with tempfile.TemporaryDirectory() as workspace:
        Path(workspace, file).parent.mkdir(exist_ok=True)
        Path(workspace, file).write_text("\n".join(lines) + "\n")
        with reader(Path(workspace)) as read:
            shown = "\n".join(read(file))
    return sum(any(x[n : n + 6] in shown for n in range(len(x) - 5)) for x in values)


def count_misses(seed: int) -> None:
    chance = random.Random(seed)
    print(f"Misses, of {EACH} in each syntax ({', '.join(SYNTAXES)})")
    for label, kind in (RANDOM | CHOSEN).items():
        for place, file in (("source", "settings.txt"), ("file of secrets", "secrets/app.conf")):
            counts = [missed(chance, file, syntax, kind) for syntax in SYNTAXES.values()]
            print(f"  {label:24}{place:17}{sum(counts):4} of {EACH * len(counts)}  {counts}")


def count_false_alarms(project: Path, lists: bool) -> None:
    """A public project is taken to hold no secret outside its files of secrets."""

    def git(*args: str) -> str:
        return subprocess.check_output(["git", *args], cwd=project, text=True)

    names = git("ls-files", "-z").split("\0")[:-1]
    secret = [x for x in names if is_secret_file(x) or is_private_key(project / x)]
    print(f"{project.name} at {git('rev-parse', '--short', 'HEAD').strip()}; of secrets: {secret}")
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "copy")
        shutil.copytree(project, copy, symlinks=True, ignore=shutil.ignore_patterns(".git"))
        for label, workspace in (("committed", project), ("without git", copy)):
            with reader(workspace) as read:
                files = {name: read(name) for name in names if name not in secret}
            lines = [(name, line) for name, each in files.items() for line in each]
            marked = [(name, line) for name, line in lines if "[redacted: " in line]
            marks = {mark for _, line in marked for mark in re.findall(r"\[redacted: .*?\]", line)}
            print(
                f"  {label:12}{len(marks)} values on {len(marked)} of {len(lines):,} lines, "
                f"in {len(dict(marked))} of {sum(map(bool, files.values())):,} text files"
            )
            for name, line in marked if lists else ():
                print(f"    {name}: {line.strip()[:140]}")


def time_growth(seed: int) -> None:
    chance = random.Random(seed)
    texts: dict[str, Callable[[int], str]] = {
        "source code": lambda size: _repeated(Path(argparse.__file__).read_text(), size),
        "one base64 line": lambda size: base64.b64encode(chance.randbytes(size * 3 // 4)).decode(),
        "one letter": lambda size: "a" * size,
        "password=password=": lambda size: _repeated("password=", size),
        "token token": lambda size: _repeated("token ", size),
        "key headers": lambda size: _repeated("-----BEGIN PRIVATE KEY-----\n", size),
        "a new token a line": lambda size: "".join(
            f"token={chance.randbytes(46).hex()}\n" for _ in range(size // 100)
        ),
    }
    print("CPU seconds for 1 MB and 10 MB")
    for known in (0, 5000):
        for label, text in texts.items():
            taken = []
            for size in (10**6, 10**7):
                with tempfile.TemporaryDirectory() as empty, reader(Path(empty)):
                    for number in range(known):
                        hide_secret(f"KEY_{number}", chance.randbytes(16).hex())
                    given, start = text(size), time.process_time()
                    redact(given)
                    taken.append(f"{time.process_time() - start:7.2f}")
            print(f"  {known:5} known, {label:20}{''.join(taken)}")


def _repeated(text: str, size: int) -> str:
    return (text * (size // len(text) + 1))[:size]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", nargs="*", type=Path, metavar="PROJECT")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--list", action="store_true", help="print each line with a false alarm")
    parser.add_argument("--only", choices=["misses", "alarms", "time"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        # The secrets of whoever runs this must not count.
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(PATH=path, HOME=home)
        if args.only in (None, "misses"):
            count_misses(args.seed)
        for project in args.projects if args.only in (None, "alarms") else ():
            count_false_alarms(project.resolve(), args.list)
        if args.only in (None, "time"):
            time_growth(args.seed)


if __name__ == "__main__":
    main()
