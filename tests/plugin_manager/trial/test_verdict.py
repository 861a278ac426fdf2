"""An old fault hides no new one, and a profile works only if a turn can run."""

import pytest

from tests.support.homes import start_with
from tests.support.packages import REPORTER, library, wheel
from tests.support.profiles import directory, refused, tools, write_patch

PROVIDER = "def apply(ctx): ctx.provide('db', 1)"
NEEDS_TOKEN = {
    "in its config": ("def apply(ctx, config): import lib", "{token: !env TOKEN}"),
    "on import": ("os.environ['TOKEN']\nimport lib\ndef apply(ctx, config): pass", "{}"),
}


@pytest.mark.parametrize("how", NEEDS_TOKEN)
def test_a_row_that_cannot_be_tried_blocks_changes_to_what_it_depends_on(dsh, index, how):
    code, config = NEEDS_TOKEN[how]
    library(index.directory, "lib", "1")
    needy = wheel(
        dsh.root,
        "needy",
        code=f"import os\ninject = ['db']\n{code}",
        patch=f"- {{id: needy, name: needy, config: {config}}}",
        requires=["lib"],
    )
    token = {"TOKEN": "t"}
    dsh("plugin", "add", needy, wheel(dsh.root, "db", code=PROVIDER), env=token)
    library(index.directory, "lib", "2")
    no_app = wheel(dsh.root, "no-app", patch="- {id: app, disabled: true}")

    assert "'db'" in refused(dsh, "plugin", "remove", "db")
    assert "`app` service" in refused(dsh, "plugin", "add", no_app)
    message = refused(dsh, "plugin", "update", "lib")
    assert "the package lib" in message and "dsh plugin disable needy" in message
    assert "does not boot yet" in dsh("plugin", "add", wheel(dsh.root, "other")).stderr
    dsh("plugin", "update", "lib", env=token)
    dsh("plugin", "disable", "needy")
    assert "other" in tools(dsh)


def test_a_provider_that_cannot_be_tried_is_kept_for_those_that_wait(dsh):
    code = "import os\ndef apply(ctx): ctx.provide('db', os.environ['TOKEN'])"
    user = wheel(dsh.root, "user", code="inject = ['db']\ndef apply(ctx): pass")
    dsh("plugin", "add", wheel(dsh.root, "store", code=code), user, env={"TOKEN": "t"})
    assert "may provide the service 'db'" in refused(dsh, "plugin", "remove", "store")
    dsh("plugin", "remove", "user")
    dsh("plugin", "remove", "store")


def test_a_row_with_an_unset_variable_keeps_its_tool_name_and_its_place(dsh):
    start_with(dsh, "a")
    rows = "- {id: a, config: {k: !env KEY}}\n- {id: llm-deepseek, config: {baseURL: !env URL}}"
    write_patch(dsh, rows)
    twin = wheel(dsh.root, "twin", code=REPORTER.replace("__name__", "'a'"))
    assert "is taken by row 'a'" in refused(dsh, "plugin", "add", twin)
    off = wheel(dsh.root, "off", patch="- {id: llm-deepseek, disabled: true}")
    assert "with URL set" in refused(dsh, "plugin", "add", "--yes", off)


def test_a_row_that_fails_in_this_shell_keeps_the_names_that_it_had(dsh):
    code = "import os\ndef apply(ctx): ctx.provide('db', os.environ['TOKEN'])"
    dsh("plugin", "add", wheel(dsh.root, "store", code=code), env={"TOKEN": "t"})
    dsh("plugin", "add", wheel(dsh.root, "other"))
    rival = wheel(dsh.root, "rival", code=PROVIDER)
    taken = "takes the service 'db' from the row 'store'"
    assert taken in refused(dsh, "plugin", "add", rival)
    for record in directory(dsh).glob("generations/*/claims.json"):  # as dsh 0.2.0 wrote it
        record.write_text("""{"rows": {"store": ["the service 'db'"]}}""")
    assert taken in refused(dsh, "plugin", "add", rival)


def test_a_trials_error_shows_no_secret(dsh):
    code = "def apply(ctx, config): raise ValueError(f'cannot log in with {config}')"
    bad = wheel(dsh.root, "a", code=code, patch="- {id: a, name: a, config: {password: !env X}}")
    message = refused(dsh, "plugin", "add", bad, "--verbose", env={"X": "q8Zr2LmP0x"})
    assert "cannot log in" in message and "q8Zr2LmP0x" not in message


def test_a_plugin_file_that_cannot_be_tried_keeps_the_libraries_that_it_imports(dsh):
    dsh("plugin", "add", library(dsh.root, "lib"), library(dsh.root, "spare"))
    code = "def apply(ctx, config):\n if config['k'] == 1: import lib as spare  # a spare name"
    dsh.write(directory(dsh) / "mine.py", code)
    write_patch(dsh, "- {id: mine, name: ./mine.py, config: {k: !env KEY}}")
    assert "the package lib" in refused(dsh, "plugin", "remove", "lib")
    dsh("plugin", "remove", "spare")


@pytest.mark.parametrize(
    ("module", "code"),
    [
        ("trio", "raise TypeError('too old')"),
        ("rfc3987", "raise TypeError('too old')"),
        ("sniffio", "def current_async_library(): raise TypeError('too old')"),
    ],
)
def test_a_broken_library_that_the_hosts_import_if_present_is_refused(dsh, index, module, code):
    if list(dsh.home.glob(f"hosts/*/fallback/{module}")):
        pytest.skip(f"{module} is the host's own")
    library(index.directory, module, files={f"{module}/__init__.py": code})
    message = refused(dsh, "plugin", "add", wheel(dsh.root, "a", requires=[module]))
    assert "too old" in message and f"raised by the package {module}" in message


def test_doctor_sees_a_library_that_fails_the_first_request(dsh):
    code = "import os\nassert 'BREAK' not in os.environ"
    dsh("plugin", "add", library(dsh.root, "trio", files={"trio/__init__.py": code}))
    assert "plugin why trio" in dsh("doctor", env={"BREAK": "1"}, code=1).stdout


SECTION = "inject = ['prompt']\ndef apply(ctx): ctx.prompt.add('mine', lambda: {})"
NO_TURN = {
    "prompt": ({"code": SECTION.format("1/0")}, "raised by the package a"),
    "listener": ({"code": "def apply(c): c.on('llm/stream', lambda o, n: 1/0)"}, "ZeroDivision"),
    "adapter": ({"patch": "- {id: llm-deepseek, disabled: true}"}, "no adapter serves"),
    "route": ({"patch": "- {id: agent-default-model, config: {provider: x, model: y}}"}, "'x'"),
}


@pytest.mark.parametrize("case", NO_TURN)
def test_a_bundle_that_mounts_and_lets_no_turn_run_is_refused(dsh, case):
    options, cause = NO_TURN[case]
    assert cause in refused(dsh, "plugin", "add", "--yes", wheel(dsh.root, "a", **options))


def test_a_request_that_fails_in_this_shell_lets_nothing_new_in(dsh):
    code = "import os\n" + SECTION.format("os.environ['TOKEN']")
    dsh("plugin", "add", wheel(dsh.root, "a", code=code), env={"TOKEN": "t"})
    hidden = wheel(dsh.root, "b", code=SECTION.format("1/0").replace("mine", "other"))
    assert "nothing new can be tried" in refused(dsh, "plugin", "add", hidden)
    dsh("plugin", "disable", "a")


def test_a_section_that_needs_a_connection_passes_and_makes_none(dsh, index):
    fetches = SECTION.format(f"urllib.request.urlopen({index.url + '/section'!r}).read()")
    waits = "inject = ['prompt']\ndef apply(ctx):\n    client = None if ctx.trial else 'ready'\n"
    waits += "    ctx.prompt.add('other', lambda: client.upper())"
    dsh("plugin", "add", wheel(dsh.root, "b", code=waits))
    dsh("plugin", "remove", "b")
    dsh("plugin", "add", wheel(dsh.root, "a", code=f"import urllib.request\n{fetches}"))
    assert "/simple/section" not in index.requests


def test_an_error_names_its_package_and_verbose_has_the_trials_traceback(dsh, index):
    library(index.directory, "lib", files={"lib/__init__.py": "def f(): return 1 / 0"})
    bad = wheel(dsh.root, "a", code="import lib\ndef apply(ctx): lib.f()", requires=["lib"])
    assert "raised by the package lib, at lib/__init__.py:1" in refused(dsh, "plugin", "add", bad)
    assert "def f(): return 1 / 0" in refused(dsh, "plugin", "add", bad, "--verbose")
    crash = wheel(dsh.root, "b", code="import os\ndef apply(ctx): os.abort()")
    assert 'b/__init__.py", line 3 in apply' in refused(dsh, "plugin", "add", crash, "--verbose")


def test_verbose_has_the_traceback_of_a_row_that_only_warns(dsh):
    patch = "- {id: a, name: a, optional: true}"
    optional = wheel(dsh.root, "a", code="def apply(ctx): return 1 / 0", patch=patch)
    for command in (["plugin", "add", optional], ["tools"], ["doctor"]):
        assert "return 1 / 0" in dsh(*command, "--verbose", code=None).stderr


def test_an_app_that_raises_is_named(dsh):
    code = "class App:\n    async def run(self, i): 1/0\ndef apply(ctx): ctx.provide('app', App())"
    dsh(
        "plugin",
        "add",
        wheel(dsh.root, "a", code=code, patch="- {id: app, name: a, replace: true}"),
    )
    assert "raised by the package a" in dsh("run", "go", code=1).stderr


def test_a_row_that_names_an_npm_package_is_told_of_ours(dsh):
    for name, hint in {
        "@deepseek-ai/dsh-tool-bash": "`name: tool-bash`",
        "@deepseek-ai/dsh-mcp-client": "dsh plugin add dsh-mcp-client",
        "@scope/npm-package": "dsh plugin new",
    }.items():
        overlay = dsh.write("row.yml", f"- {{id: x, name: '{name}'}}")
        message = dsh("tools", "--patch", overlay, code=1).stderr
        assert "is a TypeScript plugin" in message and hint in message
