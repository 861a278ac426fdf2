"""dsh writes nothing into its host, and a host with no bytecode is still compiled only once."""

from tests.support.installing import install
from tests.support.namespaces import available
from tests.support.packages import REPORTER, wheel
from tests.support.profiles import whole_tree

# Its tool lists the files that were compiled to import pydantic.
COMPILES = """
import sys
from dsh import define_tool
compiled = []
sys.addaudithook(lambda event, args: event == "compile" and compiled.append(str(args[1])))
import pydantic.main
inject = ["tools"]
def apply(ctx):
    execute = lambda args, call: [name for name in compiled if name.endswith(".py")]
    ctx.tools.register(define_tool(name="b", description="List.", parameters={}, execute=execute))
"""


def test_a_host_with_no_bytecode_is_left_as_it_is(dsh, built):
    host = install(dsh, "host", built)
    before = whole_tree(host)
    assert not list(host.rglob("*.pyc"))
    dsh.env["PYTHONDONTWRITEBYTECODE"] = "1"  # Python's own caching, for the dsh process
    dsh("plugin", "add", wheel(dsh.root, "a"))
    dsh("plugin", "add", "--isolated", wheel(dsh.root, "b", code=COMPILES))
    assert dsh.value("b") == []
    dsh("plugin", "allow", "b", "all")  # now no sandbox keeps its process out of the host
    assert dsh.value("b") == []
    assert whole_tree(host) == before


def test_what_only_a_trial_imports_is_cached_in_the_home(dsh, built):
    host = install(dsh, "host", built)
    dsh("plugin", "add", wheel(dsh.root, "a", code=REPORTER + "import prompt_toolkit"))
    assert not list(host.rglob("prompt_toolkit/**/*.pyc"))
    cached = list(dsh.home.glob("hosts/*/fallback/__pycache__/prompt_toolkit.*.pyc"))
    assert cached or not available("ordinary user")  # a trial on copies writes no bytecode
    written = [file.stat().st_mtime_ns for file in cached]
    dsh("plugin", "add", wheel(dsh.root, "b"))
    assert [file.stat().st_mtime_ns for file in cached] == written
