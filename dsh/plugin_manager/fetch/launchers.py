"""Find what a plugin's hooks and servers would fetch, from their commands. Nothing is run."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from dsh.core.errors import DshError
from dsh.plugin_manager.fetch.formats.description import Description
from dsh.plugin_manager.fetch.formats.files import one_line
from dsh.plugin_manager.fetch.own_requirements import OwnFiles
from dsh.plugin_manager.resolve.runtimes import (
    NPM,
    NPM_NAME,
    PYTHON,
    Launch,
    Need,
    Needs,
    check_requirement,
)

_VARIABLE = r"\$\{[^}]*\}|\$\([^)]*\)|\$\w+"

_OPERATORS = "();|&<>`\n"

_ASSIGNMENT = r"\w+=.*"

# Words that may stand before a command's name.
_LEADING = (
    rf"(?s){_ASSIGNMENT}|[!{{]|if|then|elif|else|do|while|until|exec|nohup|time"
    r"|(\S*/)?(env|timeout)|-S|--|[\d.]+[smh]?"
)

_PYTHONS, _SHELLS = r"python(3(\.\d+)?)?", r"(ba|da|z)?sh"

_NPX = ("npx", "pnpx", "bunx", "npm exec", "npm x", "pnpm dlx", "yarn dlx", "bun x")

_UVX = ("uvx", "uv tool run", "pipx run")

# The options of those that take a value, and those that choose another place for packages.
_NPX_VALUED = r"-[pc]|--(package|call|registry|cache|prefix|loglevel|node-options|userconfig)"
_UV_VALUED = (
    r"-[pwifcbCP]|--(from|spec|with(-requirements|-editable)?|python(-preference|-platform)?"
    r"|directory|project|package|(no-)?extra|(no-|only-)?group|env-file|(extra-)?index(-url)?"
    r"|default-index|find-links|index-strategy|prerelease|resolution|exclude-newer|link-mode|color"
    r"|(build-)?constraints?|overrides?|cache-dir|config-(file|setting)|pip-args"
    r"|(refresh|reinstall|upgrade|no-build|no-binary)-package)"
)
_ELSEWHERE = r"-[if]|--(registry|(extra-)?index(-url)?|default-index|find-links|pip-args)"

_FETCHERS = {
    r"(docker|podman|nerdctl)( container| compose)? (run|up|pull)": "dsh cannot lock an image",
    r"(pip3?|python[\d.]* -m pip|uv pip|uv tool|pipx|cargo|gem|go|brew) install"
    r"|(npm|pnpm|yarn|bun) (i|install|add|ci)|uv (sync|add)|dnx|jbang"
    r"|(deno|go) run( \S+)*? (npm:|jsr:|https?:|\S+@)\S+": "it fetches packages as it runs",
}

_PIPED_DOWNLOAD = (
    rf"\b(curl|wget)\b[^\n;|]*\| *(sudo +)?({_SHELLS}|{_PYTHONS}|node)( +-s?)? *(--.*)?($|[;&)])"
    rf"|\b({_SHELLS}|eval|source)( +-c)? +[\"']?[$<]\((curl|wget)\b[^)]*\)"
)


def find_needs(about: Description, files: Mapping[str, Path], root: str, is_all: bool) -> Needs:
    """Read the commands of a plugin's servers and hooks, and the shell scripts that those run.

    `is_all` says that the plugin has just one part.
    """
    finder = _Finder(OwnFiles(files))
    for server in about.servers.values():
        if "command" in server:
            is_rooted = server.get("pluginFormat") == "agent-plugin"
            here = finder.own.find(server.get("cwd") or ("." if is_rooted else ""), ".")
            program = server["command"]  # dsh starts this itself, so finds a launcher by any path
            program = program if finder.own.file(program, here) else posixpath.basename(program)
            finder.command([program, *server.get("args", [])], here)
        finder.script(server.get("headersHelper", ""), ".")
    if about.sha256:
        if not finder.runtimes:
            why = "; ".join(finder.unpinned)
            raise DshError(f"dsh can check a `fileSha256` only for a package that it pins: {why}")
        finder.runtimes = {k: x._replace(sha256=about.sha256) for k, x in finder.runtimes.items()}
    finder.is_hook, finder.seen = True, set()
    for hook in about.hooks:
        finder.script(hook["command"], None)
    # A longer call may begin like a shorter one, so it is tried first.
    launches = sorted(dict.fromkeys(finder.launches), key=lambda each: -len(each.words))
    essential = sorted(finder.runtimes if is_all else finder.of_hooks)
    return Needs(root, finder.runtimes, launches, essential, [*finder.unpinned])


class _Finder:
    """`here` is the plugin's directory that a command runs in, or None for the workspace."""

    def __init__(self, own: OwnFiles) -> None:
        self.own, self.is_hook = own, False
        self.runtimes: dict[str, Need] = {}
        self.launches: list[Launch] = []
        self.of_hooks: set[str] = set()
        self.unpinned: dict[str, None] = {}
        self.seen: set[str] = set()
        self._depth = 0

    def script(self, text: str, here: str | None, name: str = "") -> None:
        """Read shell code. A file or an npm script has a `name`, and is read once."""
        if name in self.seen:
            return
        self.seen |= {name} - {""}
        text = re.sub(r"(?ms)<<-? *(['\"]?)(\w+)\1([^\n]*\n).*?^\s*\2$", r"\3", text)
        text = re.sub(r"(?m)(^|\s)#.*", "", text).replace("\\\n", " ")
        if download := re.search(_PIPED_DOWNLOAD, text, re.MULTILINE):
            self._cannot_pin(download[0], "it runs what it downloads")
        self._depth += bool(name)
        for words in _commands(text):
            if words[0] == "cd" and words[1:]:
                here = self.own.find(words[1], here)
            else:
                self.command(words, here)
        self._depth -= bool(name)

    def command(self, words: Sequence[str], here: str | None) -> None:
        while words and re.fullmatch(_LEADING, words[0]):
            words = words[1:]
        try:
            if words:
                self._command(words, here)
        except DshError as error:
            self._cannot_pin(" ".join(words), error.message)

    def _command(self, words: Sequence[str], here: str | None) -> None:
        program, args = posixpath.basename(words[0]), words[1:]
        line, own = " ".join([program, *args]), self.own
        if "/" in words[0] and (file := own.file(words[0], here)):
            if (interpreter := own.interpreter(file)) and not own.file(interpreter[0], here):
                self.command([*interpreter, *words], here)
        elif re.fullmatch(_SHELLS, program) or program in ("source", "."):
            flag = next((i for i, x in enumerate(args) if re.fullmatch(r"-\w*c", x)), None)
            if flag is not None:
                self.script("".join(args[flag + 1 : flag + 2]), here)
            elif file := next(filter(None, (own.file(each, here) for each in args)), None):
                self.script(own.text(file), posixpath.dirname(file) or ".", file)
        elif "/" in words[0] and _start(line, (*_NPX, *_UVX, "uv run")) is not None:
            raise DshError(f"it names {program} by a path, so dsh cannot stand in for it")
        elif (start := _start(line, _NPX)) is not None:
            self._npx(program, args, start, here)
        elif (start := _start(line, _UVX)) is not None:
            self._uvx(program, args, start, here)
        elif program == "uv" and "run" in args:
            self._uv_run(args, here)
        elif re.fullmatch(_PYTHONS, program) and not line.startswith(f"{program} -m pip "):
            self._python(program, args, here)
        elif not (program in ("npm", "pnpm", "yarn", "bun") and self._npm(program, args, here)):
            for pattern, why in _FETCHERS.items():
                if re.match(rf"({pattern})( |$)", line):
                    raise DshError(why)
            if program in ("node", "bun", "tsx", "ts-node"):
                self._javascript(args, here)

    def _npx(self, program: str, args: Sequence[str], start: int, here: str | None) -> None:
        options, at = _options(args, start, _NPX_VALUED)
        if options.keys() & {"--no-install", "--no", "--offline"}:
            return self._javascript(args, here)  # it fetches nothing
        packages = _values(options, "-p", "--package")
        if packages:
            call = _values(options, "-c", "--call")
            words, run = args[:at], ("sh", "-c", *call) if call else ("env",)
        elif at < len(args):
            packages, run = [args[at]], ()
            words = args[: at + 1 + (program == "npm" and "--" in args[at + 1 : at + 2])]
        else:
            return None
        # In a hook, `npx eslint` is the project's own tool if it has one.
        is_bare = not (options or run) and re.fullmatch(NPM_NAME, packages[0]) is not None
        if not (self.is_hook and is_bare and self._depth):
            requires = [f"{x}@latest" if re.fullmatch(NPM_NAME, x) else x for x in packages]
            label = self._need(Need(NPM, requires))
            yields = self.is_hook and is_bare
            self.launches.append(Launch(program, _patterns(words), label, run, yields=yields))
        return self._javascript(args[at:], here)

    def _uvx(self, program: str, args: Sequence[str], start: int, here: str | None) -> None:
        options, at = _options(args, start, _UV_VALUED)
        if at == len(args):
            return
        words, extra = args[: at + 1], self._with(options, here)
        source = "".join(_values(options, "--from", "--spec")[-1:])
        if (directory := self.own.find(source, here)) and self.own.is_project(directory):
            need = self.own.python(directory, extra)
            self._in_project(Launch(program, words, "", kept=1), need, directory)
            return
        tool = re.sub(r"@(latest$|(?=\d))", lambda x: "" if x[1] else "==", source or args[at])
        command = args[at] if source else re.split(r"[\[<>=!~@ ]", tool)[0]
        is_python = re.fullmatch(_PYTHONS, command) and not source
        requires = extra if is_python else [tool, *extra]
        label = self._need(Need(PYTHON, requires))
        run = ("python" if is_python else command,)
        self.launches.append(Launch(program, _patterns(words), label, run))

    def _uv_run(self, args: Sequence[str], here: str | None) -> None:
        options, at = _options(args, 0, _UV_VALUED)
        more, at = _options(args, at + 1, _UV_VALUED)
        options, own = options | more, self.own
        if at >= len(args):
            return
        chdir = ""
        for each in _values(options, "--directory"):
            if (here := own.find(each, here)) is None:
                return  # the user's own project
            chdir = here
        extra = self._with(options, here)
        script = own.file(args[at], here)
        named = next(filter(None, (own.file(each, here) for each in args[at:])), None)
        place = next((own.find(x, here) for x in _values(options, "--project")), here or named)
        launch = Launch("uv", args[: at + 1], "", kept=1, chdir=chdir)
        if options.keys() & {"-m", "--module"}:
            launch = launch._replace(run=("python", "-m"))
        elif script and (script.endswith(".py") or options.keys() & {"-s", "--script"}):
            launch = launch._replace(run=("python",))
        directory = None if "--no-project" in options else own.python_project(place)
        if script and (inline := own.inline_requirements(script)) is not None:
            self._in_project(launch, Need(PYTHON, [*inline, *extra]), None)
        elif directory:
            groups = _values(options, "--extra", "--group") + ["*"] * ("--all-extras" in options)
            self._in_project(launch, own.python(directory, extra, groups), directory)
        elif place or extra:
            self._in_project(launch, Need(PYTHON, extra), None)

    def _in_project(self, launch: Launch, need: Need, directory: str | None) -> None:
        """Run the plugin's project from its files, since installing it would mean building it."""
        if directory:
            run = () if launch.run else self.own.entry_point(directory, launch.words[-1])
            launch = launch._replace(run=run, kept=0) if run else launch
            launch = launch._replace(imports=self.own.import_paths(directory))
        self.launches.append(launch._replace(words=_patterns(launch.words), need=self._need(need)))

    def _with(self, options: Mapping[str, list[str]], here: str | None) -> list[str]:
        """Return the requirements that uv's options add."""
        if options.keys() & {"--with-editable", "--overrides", "--override"}:
            raise DshError("dsh does not follow --with-editable or --overrides")
        lists = _values(options, "-w", "--with")
        lines = [x for each in lists for x in re.split(r", *(?=[A-Za-z])(?![^\[]*\])", each)]
        for each in _values(options, "--with-requirements"):
            lines += self.own.listed(self.own.file(each, here) or each)
        return lines

    def _python(self, program: str, args: Sequence[str], here: str | None) -> None:
        script = next(filter(None, (self.own.file(each, here) for each in args[:3])), None)
        if "-m" in args[:-1]:
            module = args[args.index("-m") + 1].replace(".", "/")
            script = self.own.module(module, here)
        if script and (need := self.own.python_for(script)):
            # Up to the script or module, so that each script gets its own project's packages.
            count = 1 + next(i for i, each in enumerate(args) if not each.startswith("-"))
            launch = Launch(program, args[:count], "", ("python",), count)
            self._in_project(launch, need, need.directory)

    def _npm(self, program: str, args: Sequence[str], here: str | None) -> bool:
        """Follow a package manager that works on the plugin's own project. False if it does not."""
        places = [b for a, b in pairwise(args) if a in ("--prefix", "--cwd", "-C")]
        plain = [each for each in args if not each.startswith("-") and each not in places]
        directory = self.own.find(places[0], here) if places else here
        if plain in (["install"], ["i"], ["ci"]):
            # A hook may install a copy of the plugin's package.json, in its data directory.
            if need := self.own.npm(directory or "."):
                self.launches.append(Launch(program, _patterns(args), self._need(need), ("true",)))
            return need is not None
        text = self.own.npm_script(directory, plain[1:2] if plain[:1] == ["run"] else plain[:1])
        if directory and text:
            if need := self.own.npm(directory):
                self._need(need)
            self.script(text, directory, f"{directory} {text}")
        return bool(text)

    def _javascript(self, args: Iterable[str], here: str | None) -> None:
        files = (self.own.file(each, here) for each in args if not each.startswith("-"))
        if (script := next(filter(None, files), None)) and (need := self.own.npm_for(script)):
            self._need(need)

    def _need(self, need: Need) -> str:
        """Add a runtime, and return its label. Raises if it cannot be pinned."""
        for line in need.requires:
            check_requirement(need.ecosystem, line)
        own = f"its {'npm' if need.ecosystem == NPM else 'Python'} requirements"
        base = own + ("" if need.directory == "." else f" in {need.directory}")
        label = base = base if need.directory else " ".join(need.requires) or "python"
        for number in range(2, len(self.runtimes) + 3):
            if self.runtimes.setdefault(label, need) == need:
                break
            label = f"{base} ({number})"
        self.of_hooks |= {label} if self.is_hook else set()
        return label

    def _cannot_pin(self, command: str, why: str) -> None:
        self.unpinned[f"`{one_line(command, 120)}`: {one_line(why, 200)}"] = None


def _commands(text: str) -> Iterator[list[str]]:
    """Split shell code into simple commands, with those that double quotes substitute."""
    reader = shlex.shlex(text, posix=True, punctuation_chars=_OPERATORS)
    reader.whitespace, reader.commenters, reader.whitespace_split = " \t\r", "", True
    tokens: list[str] = []
    with suppress(ValueError):  # an unclosed quote: keep what came before it
        for token in reader:
            tokens.append(token)
    words: list[str] = []
    for before, token in zip(["", *tokens], [*tokens, ";"], strict=True):
        if re.fullmatch(r"&?[<>]+&?", token):
            words = words[:-1] if before.isdecimal() else words  # as in 2>&1
        elif token and not token.strip(_OPERATORS):
            yield from [words] if words else []
            words = []
        elif not re.fullmatch(r"&?[<>]+&?", before):
            words.append(token)
            for inner in re.findall(r"\$\(([^()]*)\)", token):
                yield from _commands(inner)


def _start(line: str, launchers: Iterable[str]) -> int | None:
    """If `line` calls one of the launchers, return the index of the argument after its verbs."""
    return next((each.count(" ") for each in launchers if line.startswith(f"{each} ")), None)


def _options(args: Sequence[str], at: int, valued: str) -> tuple[dict[str, list[str]], int]:
    """Read a launcher's options from `at`. Also returns the index of the first other word."""
    found: dict[str, list[str]] = {}
    while at < len(args) and args[at].startswith("-"):
        (name, has_value, value), at = args[at].partition("="), at + 1
        if name == "--":
            break
        if re.fullmatch(_ELSEWHERE, name):
            raise DshError(f"{name} names another source than your own settings do")
        if not has_value and re.fullmatch(valued, name):
            value, at = "".join(args[at : at + 1]), min(at + 1, len(args))
        found.setdefault(name, []).append(value)
    return found, at


def _values(options: Mapping[str, list[str]], *names: str) -> list[str]:
    return [value for name in names for value in options.get(name, [])]


def _patterns(words: Iterable[str]) -> tuple[str, ...]:
    """Put `*` for each variable, and before each path, which may be made absolute."""
    return tuple(re.sub(rf"{_VARIABLE}|^\./", "*", word) for word in words)
