"""Build hook: the first-party packages travel inside the dsh-harness wheel, as wheels."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any

import uv_build
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class FirstPartyWheels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        if version == "editable":  # a checkout builds them from packages/ when they are needed
            return
        for project in sorted(Path(self.root).glob("packages/*/*/pyproject.toml")):
            with contextlib.chdir(project.parent):
                wheel = uv_build.build_wheel(self.scratch.name)
            build_data["force_include"][f"{self.scratch.name}/{wheel}"] = f"dsh/wheels/{wheel}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
