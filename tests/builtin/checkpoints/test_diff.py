"""`/diff`."""

import pytest

from tests.builtin.checkpoints.support import bash
from tests.builtin.sandbox.support import put, repository


@pytest.mark.parametrize("in_git", [True, False])
def test_a_diff_has_what_the_session_or_its_last_turn_changed(machine, in_git):
    put(machine.workspace / "src/a.txt")
    put(machine.workspace / "gone", "bye\n")
    if in_git:
        repository(machine.workspace)
    harness = machine.boot("full-access").harness
    harness.mount("dsh-checkpoints")
    agent = harness.agent()
    assert harness.command("/diff", agent) == "This session has changed no file."

    first = r"echo one > src/a.txt; rm gone; printf '\0' > blob; echo PIN=hunter2 > .env"
    harness.turn(calls=[bash(first)], agent=agent)
    put(machine.workspace / "mine", "the user's own\n")
    harness.turn(calls=[bash("echo two > src/a.txt; echo new > new")], agent=agent)
    whole, last = harness.command("/diff", agent), harness.command("/diff turn", agent)
    assert "-original\n\\ No newline at end of file\n+two" in whole and "mine" not in whole
    assert "--- gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-bye" in whole and "+++ new\n" in whole
    assert "blob was created; it is binary" in whole and "PIN" not in whole
    assert whole.endswith("This session changed 5 files.")
    assert "-one\n+two" in last and last.endswith("Turn 2 changed 2 files.")
    harness.command("/undo", agent)
    assert "+one" in harness.command("/diff", agent)
    assert harness.command("/diff", harness.agent()) == "This session has changed no file."
