import pytest
from dsh_llm_deepseek.known import PRESETS

from dsh import PROVIDERS, define_tool

from .model_server import KEY, ModelServer


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Stands in for every provider in every test, so that none can reach a real one."""
    with ModelServer() as running:
        for preset in PRESETS.values():
            monkeypatch.setenv(preset.variables[0], running.url)
        for name in (name for provider in PROVIDERS for name in provider.key_names):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
        yield running


@pytest.fixture
def ask(harness, server):
    """Read one reply through a row with this config, held to the chunk contract."""

    def ask(reply, options=None, **config):
        server.replies.append(reply)
        row = harness.mount("llm-deepseek", config)
        try:
            return harness.stream(config.get("route", "deepseek-official"), options)
        finally:
            harness.unmount(row)

    return ask


@pytest.fixture
def echoed(harness):
    """The arguments of each call that the tool `echo` ran."""
    seen = []

    def execute(args, call):
        seen.append(args)
        return args

    echo = define_tool(name="echo", description="Echo", input_schema={}, execute=execute)
    harness.ctx.tools.register(echo)
    return seen
