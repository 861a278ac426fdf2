import re
import subprocess
import sys

PLUGIN = """\
from dsh import Allow, Context, CustomEvent, Decision, LlmAdapter, Next, ToolCall, define_tool
from dsh import Agent, ImageBlock
from dsh import Contxt  # wrong

async def policy(call: ToolCall, next: Next[Decision]) -> Decision:
    return Allow() if call.name == "read" else await next()

async def vague(call: ToolCall, next: Next[Decision]) -> bool:
    return True

def apply(ctx: Context, adapter: LlmAdapter) -> None:
    ctx.tools.register(define_tool(name="a", description="b", execute=lambda args, call: call.id))
    ctx.tools.register("a tool")  # wrong
    ctx.tools.regster  # wrong
    ctx.tools.guard(lambda call: None)
    ctx.tools.guard(lambda call: True)  # wrong
    ctx.llm.register_adapter(["route"], adapter)
    ctx.llm.register_adapter(["route"], object())  # wrong
    ctx.on("tools/pre-execute", policy)
    ctx.on("tools/pre-execute", vague)  # wrong
    ctx.on("tools/pre_execute", policy)  # wrong
    ctx.on("session/event", lambda session, event: print(event.type))
    ctx.on("session/event", lambda session, event: print(event.kind))  # wrong
    ctx.on("session/event", lambda event: None)  # wrong
    ctx.on(CustomEvent("mine/changed"), print)

async def seams(ctx: Context, agent: Agent, call: ToolCall) -> None:
    async def before(agent: Agent, next: Next[None]) -> None:
        await next()

    ctx.on("agent/pre-step", before)
    ctx.on("agent/pre-step", policy)  # wrong
    ctx.commands.register("a", lambda text, agent: agent.session.id + text, help="b")
    ctx.commands.register("a", lambda text, agent: len(text))  # wrong
    (ctx.data / "notes").read_text()
    ctx.data.upper()  # wrong
    ctx.spawn(agent.run("a"))
    ctx.spawn(agent.run)  # wrong
    agent.send([ImageBlock("image/png", b"")])
    agent.send(b"")  # wrong
    agent.session.replace(0, 1, agent.session.messages[:1])
    agent.session.replace(0, 1, ["a summary"])  # wrong
    ctx.agents.create(tools=["read"], prompt="a", parent=agent)
    ctx.agents.create(parent=call)  # wrong
    (await ctx.sandbox.run(call, ["ls"])).stdout.upper()
    (await ctx.permissions.writable(call, "f")).upper()  # wrong
    ctx.sessions.list()[0].title  # wrong
"""


def test_mypy_flags_each_misuse_of_the_installed_package_and_nothing_else(tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    # Following pydantic's source would take most of the time, and decide nothing here.
    (tmp_path / "mypy.ini").write_text("[mypy]\n[mypy-pydantic.*]\nfollow_imports = skip\n")
    command = [sys.executable, "-m", "mypy", "--strict", "plugin.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    flagged = {int(line) for line in re.findall(r"^plugin.py:(\d+): error", output, re.MULTILINE)}
    wrong = {n for n, line in enumerate(PLUGIN.splitlines(), start=1) if line.endswith("# wrong")}
    assert flagged == wrong, output
