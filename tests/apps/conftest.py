import time

import pexpect
import pyte
import pytest


class Terminal:
    """A command in a real pseudo-terminal, and the screen that a person would see."""

    def __init__(self, command, cwd, env):
        program, *args = map(str, command)
        self.child = pexpect.spawn(program, args, cwd=cwd, env=env, dimensions=(60, 100))
        self.child.delaybeforesend = None
        self.type = self.child.send
        self.screen = pyte.Screen(100, 60)
        self.screen.write_process_input = self.type  # its reports of the cursor's position
        self._stream = pyte.ByteStream(self.screen)
        self.raw = b""

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.text
            assert self._read() or condition(), self.text

    def see(self, text):
        self.until(lambda: text in self.text)

    def prompt(self, draft="", mark=">"):
        """Wait until the last line is the prompt, whose mark during a turn is »."""
        self.until(lambda: self.text.endswith(f"\n{mark} {draft}".rstrip(" ")))

    def answer(self, question, text):
        """Wait until the last line starts with `question`, and type a line."""
        self.until(lambda: self.text.rpartition("\n")[2].startswith(question))
        self.type(f"{text}\r")

    def resize(self, columns):
        self.screen.resize(columns=columns)
        self.child.setwinsize(self.screen.lines, columns)

    def colour(self, text):
        row = next(n for n, line in enumerate(self.screen.display) if text in line)
        return self.screen.buffer[row][self.screen.display[row].index(text)].fg

    def status(self):
        self.until(self.child.eof)
        return self.child.wait()

    def _read(self):
        try:
            data = self.child.read_nonblocking(65536, timeout=1)
        except (pexpect.TIMEOUT, pexpect.EOF):
            return not self.child.eof()
        self.raw += data
        self._stream.feed(data)
        return True


@pytest.fixture
def terminal(dsh):
    """Start dsh in a terminal. `shell` is a line of sh in which "$@" is the command."""
    started = []

    def start(*args, shell='exec "$@"', **env):
        env = dsh.env | {"TERM": "xterm", "NO_COLOR": ""} | env
        started.append(Terminal(["sh", "-c", shell, "sh", *dsh.command, *args], dsh.cwd, env))
        return started[-1]

    yield start
    for each in started:
        each.child.close(force=True)
