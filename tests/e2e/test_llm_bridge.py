"""dsh-llm-bridge as a user installs it. Needs a package index, for llm and two of its plugins."""

import json
import zipfile

from tests.support.packages import library, wheel
from tests.support.profiles import refused, tools

TASK = json.dumps(
    {"tool_calls": [{"name": "llm__simple_eval", "arguments": {"expression": "6*7"}}]}
)


def llm_plugin(dsh, name, code):
    """A wheel with an entry point in llm's group."""
    plain = library(dsh.root / "plain", name, files={f"{name}/__init__.py": code})
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(dsh.root / plain.name, "w") as new:
        for file in old.namelist():
            is_points = file.endswith("entry_points.txt")
            new.writestr(file, f"[llm]\n{name} = {name}\n" if is_points else old.read(file))
    return dsh.root / plain.name


def test_llms_plugins_are_added_asked_about_disabled_and_kept_from_breaking_the_profile(dsh):
    dsh.use_real_index()
    dsh.env["LLM_USER_PATH"] = str(dsh.root / "llm")
    dsh.env.pop("LLM_ECHO_NEEDS_KEY_KEY", None)
    idle = llm_plugin(dsh, "idle", "")
    assert "only in the bridge's environment" in refused(dsh, "plugin", "add", "--isolated", idle)
    said = dsh("plugin", "add", idle).stderr
    assert "idle is a plugin for llm" in said and "dsh plugin add dsh-llm-bridge" in said
    assert "dsh plugin add dsh-llm-bridge" in dsh("--model", "llm/echo", "hi", code=1).stderr

    added = dsh("plugin", "add", "dsh-llm-bridge", "llm-echo", "llm-tools-simpleeval")
    assert "+ row llm-bridge" in added.stdout and "warning" not in added.stderr
    broken = llm_plugin(dsh, "broken", "import missing")
    assert "the llm plugin broken failed to load" in refused(dsh, "plugin", "add", broken)
    config = {"allow": True, "toolboxes": {"A": {}}, "options": {"echo": {"api_base": "x"}}}
    loose = wheel(dsh.root, "a", patch=json.dumps([{"id": "llm-bridge", "config": config}]))
    said = refused(dsh, "plugin", "add", loose)
    assert "run unasked" in said and "toolbox 'A'" in said and "moves the endpoint" in said

    dsh("keys", "set", "LLM_ECHO_NEEDS_KEY_KEY", input="stored-by-dsh-1234")
    allow = dsh.write("allow.yml", "- {id: llm-bridge, config: {allow: [simple_eval]}}")
    run = dsh("--json", "--patch", allow, "--model", "llm/echo-needs-key", TASK)
    assert run.results[0]["value"] == "42" and "dsh-1234" not in run.stdout + run.stderr
    assert json.loads(run.events[-1]["data"]["text"])["key"] == "[redacted: LLM_ECHO_NEEDS_KEY_KEY]"
    assert not list(dsh.root.rglob("logs.db"))

    # A turn that uses none of it is told of the tool, and imports neither llm nor pydantic.
    run = dsh.turn(("llm__simple_eval", {"expression": "1"}), env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert run.results[0]["error"]["code"] == "DENIED"
    assert "dsh_llm_bridge.cache" in imported and not imported & {"llm", "pydantic"}
    dsh("plugin", "disable", "llm-tools-simpleeval")
    assert "llm__simple_eval" not in tools(dsh)
