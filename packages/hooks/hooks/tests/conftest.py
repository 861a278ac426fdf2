import json

import dsh_hooks
import pytest


class Hooks:
    """Mounts a row of hooks. It is the user's own row, so they run with no sandbox."""

    def __init__(self, harness, log):
        self._harness, self._log = harness, log
        self.record = f"cat >> {log}"
        """A command that keeps its input for `inputs`."""

    def __call__(self, *hooks, name="kit", **config):
        named = {f"h{n}": hook for n, hook in enumerate(hooks)}
        return self._harness.mount(dsh_hooks, {"name": name, "hooks": named, **config})

    def inputs(self):
        lines = self._log.read_text().splitlines() if self._log.exists() else []
        self._log.unlink(missing_ok=True)
        return list(map(json.loads, lines))


@pytest.fixture
def hooks(harness, tmp_path):
    for row in ("permissions", "sandbox", "tool-bash", "tool-read", "tool-write", "tool-edit"):
        harness.mount(row)
    return Hooks(harness, tmp_path / "inputs.jsonl")
