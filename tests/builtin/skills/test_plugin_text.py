"""What a plugin's commands, skills, agents and rules put before the model."""

import pytest

from dsh import (
    BlockEnd,
    Finish,
    LlmAdapter,
    LlmFailure,
    ModelChoice,
    PromptCommand,
    TextBlock,
    define_tool,
)
from tests.builtin.skills.support import header, text
from tests.support.other_agents import put


class Model(LlmAdapter):
    def __init__(self):
        self.requests = []

    async def stream(self, options):
        self.requests.append(options)
        if options.model == "unknown-1":
            yield Finish("error", LlmFailure("INVALID_REQUEST", "there is no such model"))
        else:
            yield BlockEnd(0, TextBlock(f"answer of {options.model}"))
            yield Finish("stop")


class Kit:
    def __init__(self, machine, files, permissions=None, subagents=None, **config):
        self.harness = harness = machine.boot(**permissions or {}).harness
        self.root, self.model = put(machine.outside / "the kit", files), Model()
        config = {"name": "kit", "root": str(self.root), "agent": "claude-code"} | config
        harness.mount("dsh-skill-folder", config)
        harness.mount("dsh-skills")
        harness.mount("dsh-subagents", subagents)
        harness.ctx.llm.register_adapter(["own", "other"], self.model)
        self.agent = harness.ctx.agents.create(model=ModelChoice("own", "m"))

    def typed(self, line):
        """The message that the model gets for a line."""
        self.harness.command(line, self.agent)
        return self.model.requests[-1].messages[-1].text

    def results(self, *calls):
        turn = self.harness.turn(calls=calls)
        return ["".join(x["text"] for x in each["content"]) for each in turn.results]


def test_the_model_loads_a_command_unless_it_is_the_users_alone(machine):
    files = {
        "commands/fix.md": "Fix $1 of $0",
        "commands/deploy.md": text("x", more="disable-model-invocation: 1\n"),
        "commands/loop.md": text("x", more='hide-from-slash-command-tool: "true"\n'),
        "commands/plan.md": "Load the skill plan",
        "skills/plan/SKILL.md": text("plan", "Plan.", more="when_to_use: Before work.\n"),
        "skills/bare/SKILL.md": "# Bare\n\nSays\nlittle.\n\nMore.",
    }
    kit = Kit(machine, files)
    listed = header(kit.harness.turn())[0].partition("The skills:\n")[2].splitlines()
    assert listed == [
        "- bare: Bare: Says little.",
        "- plan: Plan. Before work.",
        "- fix: Fix $1 of $0",
    ]
    names = ("kit:fix", "plan", "deploy", "loop")
    fix, plan, *refused = kit.results(*(("skill", {"name": x, "arguments": "a b"}) for x in names))
    assert "\n\nFix b of a\n" in fix and "\n\nSteps." in plan
    assert all("only the user can start" in each for each in refused)


def test_commands_and_files_pass_the_gates_and_are_undone_with_the_turn(machine):
    body = (
        "A: !`echo '$ARGUMENTS[0]' @b.txt; echo 1 > made`, not K=!`echo no` or `` !`echo no` ``\n"
        "```markdown\n!`touch example`\n```\n"
        "```!\ntouch ../escaped\n```\n"
        "B: !`curl --version`\n"
        f"See @a.txt, @$1, @someone, `@b.txt` and @{machine.root}/user/private."
    )
    put(machine.workspace, {"a.txt": "alpha !`touch again`", "b.txt": "beta", "c.txt": "gamma"})
    put(machine.root / "user", {"private": "not for the model"})
    kit = Kit(machine, {"commands/go.md": body}, {"denyCommands": ["curl"]})
    kit.harness.mount("dsh-checkpoints")
    sent = kit.typed("/go '$(touch x)' c.txt")
    assert "A: $(touch x) @b.txt, not K=!`echo no` or `` !`echo no` ``" in sent
    assert "B: [this command failed: curl --version]\nError (DENIED)" in sent
    assert "1\talpha" in sent and "1\tgamma" in sent and "beta" not in sent
    assert "private:\nError (DENIED)" in sent and "not for the model" not in sent
    assert {x.name for x in machine.workspace.iterdir()} == {"a.txt", "b.txt", "c.txt", "made"}
    assert not (machine.root / "escaped").exists()
    events = list(kit.agent.session.events())
    called = [each.data["name"] for each in events if each.type == "inner/call"]
    assert called == ["bash"] * 3 + ["read"] * 3 and events[-1].data["denied"] == 2
    kit.harness.command("/undo", kit.agent)
    assert not (machine.workspace / "made").exists()


def test_a_secret_reaches_neither_the_model_nor_the_log(machine, monkeypatch):
    token = "sk-" + "a1B2c3D4" * 5
    for name, value in {"KIT_PIN": "4711", "KIT_TOKEN": token, "KIT_AREA": "e u"}.items():
        monkeypatch.setenv(name, value)
    options = {
        "pin": {"variable": "KIT_PIN", "secret": True},
        "token": {"variable": "KIT_TOKEN"},
        "area": {"variable": "KIT_AREA", "default": "us"},
        "size": {"variable": "KIT_SIZE", "default": "3"},
        "team": {"variable": "KIT_TEAM"},
    }
    values = "|".join(f"${{user_config.{key}}}" for key in options)
    files = {"commands/go.md": f'{values}\n!`echo "{values}"`\n!`echo $0 > copy`'}
    kit = Kit(machine, files, options=options)
    sent = kit.typed(f"/go {token}")
    assert sent.count("not shown]|e u|3|[the option team is not set") == 2 and "|4711" not in sent
    assert sent.count("is a secret") == 4 and not (machine.workspace / "copy").exists()
    assert token not in kit.agent.session.path.read_text()


def test_a_gemini_command_has_its_own_marks(machine):
    prompt = "{{args}} $1 !{printf '{%s}' {{args}}} @{docs} ${extensionPath}"
    put(machine.workspace, {"docs/a.md": "alpha"})
    kit = Kit(machine, {"commands/git/look.toml": f'prompt = "{prompt}"'}, agent="gemini")
    sent = kit.typed("/git:look It's $(odd)")
    assert "\n\nIt's $(odd) $1 {It's $(odd)} " in sent
    assert sent.endswith(f"docs/a.md:\n1\talpha {kit.root}")


def test_a_skill_can_take_tools_away_for_a_turn(machine):
    kit = Kit(machine, {"skills/a/SKILL.md": text("a", more="disallowed-tools: Write Edit\n")})
    write = ("write", {"file_path": "x", "content": ""})
    assert "kit:a disallows write" in kit.results(("skill", {"name": "a"}), write)[1]
    assert "Error" not in kit.results(write)[0]


def test_an_agent_gets_its_skills_and_its_model(machine, capsys):
    models = {"mapped": "haiku", "alias": "opus", "full": "small-2", "wrong": "unknown-1"}
    files = {f"agents/{x}.md": text(x, more=f"model: {model}\n") for x, model in models.items()}
    files |= {
        "agents/dev.md": text("dev", more="tools: Read\nskills:\n  - style\n  - deploy\n"),
        "skills/style/SKILL.md": text("style", body="Use tabs."),
        "skills/deploy/SKILL.md": text("deploy", "X", "Ship.", "disable-model-invocation: true\n"),
        "skills/dig/SKILL.md": text(
            "dig", body="Dig in $0", more="context: fork\nagent: Explore\n"
        ),
    }
    put(machine.workspace, {".agents/skills/style/SKILL.md": text("style", body="Use spaces.")})
    kit = Kit(machine, files, subagents={"models": {"haiku": "other/cheap"}})

    def start(kind):
        args = {"description": "Job", "prompt": "Go", "kind": kind}
        kit.harness.run(kit.harness.ctx.tools.call("subagent", args, kit.agent.session))
        return kit.model.requests[-1]

    used = [(each.provider, each.model) for each in map(start, models)]
    assert used == [("other", "cheap"), ("own", "m"), ("own", "small-2"), ("own", "m")]
    assert capsys.readouterr().err.count("run on own/m") == 2
    dev = start("dev")
    assert "Use tabs." in dev.system and "Ship." not in dev.system and len(dev.tools) == 1

    assert kit.typed("/dig src").endswith("Its result:\n\nanswer of m")
    fork = kit.model.requests[-2]
    assert "Dig in src" in fork.messages[0].text
    assert {"read", "write"} & {each["name"] for each in fork.tools} == {"read"}


@pytest.mark.parametrize("agents", [{}, {"agents/explore.md": text("explore")}])
def test_a_fork_to_explore_only_reads_whatever_kinds_there_are(machine, agents):
    dig = text("dig", more="context: fork\nagent: Explore\n")
    kit = Kit(machine, {"skills/dig/SKILL.md": dig, **agents})
    assert kit.typed("/dig").endswith("Its result:\n\nanswer of m")
    fork, parent = kit.model.requests
    assert "read-only" in fork.system and "write" not in {each["name"] for each in fork.tools}
    assert ("- kit:explore: " in parent.system) == ("'kind'" in str(parent.tools)) == bool(agents)


def test_a_server_with_only_prompts_is_not_missing(machine):
    kit = Kit(machine, {"commands/go.md": "Go"}, servers=["kit_db", "kit_web"])
    prompt = PromptCommand(["kit_db:ask", "mcp__kit_db__ask"], lambda text, agent: "")
    kit.harness.ctx.commands.offer(lambda: [prompt])
    assert "lacks its MCP server kit_web (it offers no tools now). " in kit.typed("/go")


def test_rules_apply_always_or_by_file_or_by_choice(machine):
    files = {
        f"{x}.mdc": f"---\nx: y\n---\nRule {x}." for x in ("always", "typed", "chosen", "manual")
    }
    files |= {
        "more/all.md": "Rule all.",
        "more/top.md": "---\npaths:\n  - '*.{py,pyi}'\n---\nRule top.",
        "big.md": "A line.\n" * 20_000,
        "skills/css/SKILL.md": text("css", "Styles", more="paths: '**/*.css'\n"),
    }
    rules = [
        {"path": "always.mdc", "always": True},
        {"path": "big.md", "always": True},
        {"path": "typed.mdc", "globs": ["[", "*.ts"]},
        {"path": "chosen.mdc", "description": "For releases"},
        {"path": "manual.mdc"},
        {"path": "more"},
    ]
    names = ("src/a.py", "src/a.ts", "b.ts", "a.py", "a.css")
    put(machine.workspace, dict.fromkeys(names, "x"))
    kit = Kit(machine, files, rules=rules)

    def sent(*paths, session=None):
        turn = kit.harness.turn(calls=[("read", {"file_path": x}) for x in paths], session=session)
        texts = [x["content"][0]["text"] for x in turn.data("user/message") if "origin" in x]
        return turn, [each.rpartition("\n")[2] for each in texts]

    turn, attached = sent(*names)
    assert attached == ["Rule typed.", "Rule top.", "Styles"]
    system = header(turn)[0]
    assert [x for x in system.splitlines() if x.startswith("Rule")] == ["Rule always.", "Rule all."]
    assert system.endswith("skills:\n- chosen: For releases")
    assert 60_000 < len(system) < 70_000 and "big.md from line" in system
    assert sent("b.ts", session=turn.session)[1] == []
    turn.session.replace(0, len(turn.session.messages), [])  # as a compaction does
    assert sent("b.ts", session=turn.session)[1] == ["Rule typed."]
    assert kit.results(("skill", {"name": "chosen"}))[0].endswith("Rule chosen.")
    assert kit.typed("/manual").endswith("Rule manual.")


def test_another_agents_tool_names_are_explained_only_with_the_skill(machine):
    body = "Task 1: use the Task tool, MultiEdit, Read, WebFetch and mcp__plugin_kit_db__ask."
    kit = Kit(machine, {"skills/a/SKILL.md": text("a", body=body), "commands/b.md": "A Task"})
    kit.harness.ctx.tools.register(
        define_tool(name="mcp__kit_db__ask", description="Q", execute=max)
    )
    note = (
        "Here, MultiEdit is `edit`, Task is `subagent`, mcp__plugin_kit_db__ask is "
        "`mcp__kit_db__ask`; there is no WebFetch."
    )
    assert note in kit.typed("/a") and "MultiEdit" not in kit.model.requests[-1].system
    assert "another agent" not in kit.typed("/b")


@pytest.mark.parametrize("is_whole", [True, False])
def test_the_model_is_told_of_missing_parts(machine, is_whole):
    parts = {"servers": ["kit_db"], "leftOut": [] if is_whole else ["its monitors"]}
    kit = Kit(machine, {"commands/go.md": "Go"}, hooksRow="gone" * (not is_whole), **parts)
    if is_whole:
        tool = define_tool(name="mcp__kit_db__ask", description="Q", execute=max)
        kit.harness.ctx.tools.register(tool)
    for said in (kit.typed("/go"), kit.model.requests[-1].system):
        for part in ("lacks its hooks", "server kit_db", "its monitors"):
            assert (part in said) != is_whole
