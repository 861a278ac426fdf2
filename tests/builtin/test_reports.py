"""`/usage`, and how the newer commands give way. `/mcp` is tested with the client."""

from dsh import PromptCommand, define_tool
from tests.builtin.compaction.support import Small, agent_of, run


def test_usage_counts_subagents_and_earlier_processes(harness):
    async def fetch(args, call):
        return (await harness.ctx.agents.create().run("help")).text

    harness.mount("dsh-reports")
    harness.mount("dsh-compaction")
    harness.ctx.llm.register_adapter(["small"], model := Small(50_000))
    harness.ctx.tools.register(
        define_tool(name="fetch", description="Delegate", input_schema={}, execute=fetch)
    )
    assert harness.command("/usage").startswith("No tokens are used yet.")
    (session := run(harness).session).close()
    agent, model.steps = agent_of(harness, harness.ctx.sessions.resume(session.id)), [[1]]
    run(harness, agent=agent)
    first, *last = map(model.tokens, model.requests)
    child = f"  of which subagents: {last[1]:,} tokens in (0 cached), 5 out"
    *lines, context = harness.command("/usage", agent).splitlines()
    assert lines == [
        f"Last turn: {sum(last):,} tokens in (0 cached), 15 out",
        child,
        f"Session (2 turns): {first + sum(last):,} tokens in (0 cached), 20 out",
        child,
    ]
    assert context.startswith("Context: about") and "of 50,000" in context


def test_a_plugins_command_and_a_skill_keep_their_names(harness):
    harness.mount("dsh-reports")
    commands = harness.ctx.commands
    assert harness.command("/mcp").startswith("No MCP servers.")
    commands.register("mcp", lambda text, agent: "mine")
    commands.offer(lambda: [PromptCommand(["usage"], lambda text, agent: "a skill")])
    assert harness.command("/mcp") == "mine"
    assert harness.run(commands.expand("/usage", harness.agent())) == "/usage\n\na skill"
    [moved] = [name for name in commands.list() if name.endswith(":mcp")]
    assert harness.command(f"/{moved}").startswith("No MCP servers.")
