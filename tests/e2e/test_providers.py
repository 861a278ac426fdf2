"""The known providers' routes through the real command, against a stand-in for them all."""

import pytest

from packages.llm.llm_deepseek.tests.provider_server import ProviderServer, claude, environment
from tests.support.packages import wheel
from tests.support.profiles import refused

ADAPTER = """
import dsh

class Mine(dsh.LlmAdapter):
    async def stream(self, options):
        yield dsh.TextDelta(0, "mine")
        yield dsh.Finish("stop")

inject = ["llm"]

def apply(ctx):
    ctx.llm.register_adapter([{route!r}], Mine())
"""


@pytest.mark.slow
def test_a_provider_needs_no_row_and_a_plugin_takes_its_route_in_use_only_with_consent(dsh):
    with ProviderServer() as server:
        dsh.env |= environment(server.url)
        dsh.write("work/note.txt", "the note's text")
        assert "warning" not in dsh("model", "anthropic/claude-opus-5-5").stderr
        server.replies += [claude({"thinking": "Hm."}, ("a", "read", {"file_path": "note.txt"}))]
        server.replies += [claude("Read."), claude("Again.")]
        dsh("read the note")
        dsh("--continue", "once more")
        _, thought, result, *_ = server.requests[-1].body["messages"]
        assert len(server.requests) == 3 and thought["content"][0]["thinking"] == "Hm."
        assert "the note's text" in result["content"][0]["content"][0]["text"]

        idle, chosen = (
            wheel(dsh.root, name, code=ADAPTER.format(route=route))
            for name, route in (("a", "openai"), ("b", "anthropic"))
        )
        dsh("plugin", "add", idle)
        assert dsh("--model", "openai/m", "hi").stdout.strip() == "mine"
        assert "hands the route 'anthropic'" in refused(dsh, "plugin", "add", chosen)

        dsh("plugin", "remove", "a")
        assert "no adapter here" in dsh("--continue", "private", code=1).stderr
        assert len(server.requests) == 3
