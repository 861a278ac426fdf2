"""What an isolated plugin has, and what each grant adds, on both Linux backends."""

import asyncio
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dsh import DshError
from dsh.builtin.shared.paths import MAX_PATHS
from dsh.core.keys import KeyStore
from tests.builtin.sandbox.support import eventually, git, put, repository, save
from tests.support.processes import running

pytestmark = pytest.mark.slow


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield f"socket.create_connection({listening.getsockname()}, 5).close()"


def read(path):
    return f"value = Path({str(path)!r}).read_text()"


def write(path):
    return f"Path({str(path)!r}).write_text('changed')"


def test_with_no_grant(confined, mount, server, monkeypatch, capsys):
    monkeypatch.setenv("MINE", "private")
    notes, outside = put(confined.root / "user/notes"), put(confined.outside / "file")
    source = put(confined.workspace / "src/a.txt")
    other = put(confined.home / "plugin-data/other/state")
    KeyStore(confined.home).put("STORED", "st0red-1a2b3c4d5e")
    run = mount(mode="full-access")  # which is about the model, and loosens nothing here

    assert run(read("src/a.txt")).value == "original"
    assert run(f"{write('/dev/null')}; value = os.listdir()").value == ["src"]
    for place in ("ctx.data", "Path(os.environ['TMPDIR'])", "Path.home()"):
        kept = (
            f"(file := {place} / 'x').write_text('y'); file.chmod(0o700); value = file.read_text()"
        )
        assert run(kept).value == "y"
    names = set(run("value = list(os.environ)").value) - {"PATH", "HOME", "TMPDIR", "PWD"}
    names = {name for name in names if not name.upper().endswith(("_PROXY", "MAVEN_OPTS"))}
    assert "LC_ALL" in names and all(name.startswith(("LC_", "LANG", "TZ")) for name in names)

    assert "dsh plugin allow Runner 'read=~/notes'" in run(read(notes)).error.message
    assert f"allow Runner read={outside}" in run(read(outside)).error.message
    assert "allow Runner write" in run(write(source)).error.message
    assert "allow Runner network=127.0.0.1:" in run(server).error.message
    assert run("value = ctx.credentials.get('STORED')").value is None
    assert "allow Runner key=MINE" in run("os.environ['MINE']").error.message
    told = capsys.readouterr().err
    assert all(
        f"hint: to allow that: dsh plugin allow Runner {x}" in told for x in ("key=STORED", "write")
    )

    for path in (other, confined.home / "keys/keys.json"):
        assert "allow" not in run(read(path)).error.message
    assert not run(f"value = os.listdir({str(notes.parent)!r})").value
    assert all(run(write(x)).is_error for x in (notes, outside, other, f"{sys.prefix}/new"))
    assert {path.read_text() for path in (notes, outside, other, source)} == {"original"}


def test_each_grant_opens_that_alone(confined, mount, server, monkeypatch):
    monkeypatch.setenv("GIVEN", "g1ven-1a2b3c4d5e")
    monkeypatch.setenv("OTHER", "0ther-1a2b3c4d5e")
    KeyStore(confined.home).put("STORED", "st0red-1a2b3c4d5e")
    user, workspace = confined.root / "user", repository(confined.workspace)
    put(user / "notes/today"), put(user / "diary"), put(user / ".ssh/id_ed25519")
    (workspace / "docs").symlink_to(user / ".ssh")
    grants = ["network", "write", "read=~/notes", f"read={workspace}/docs", "key=GIVEN"]
    run = mount(*grants, "key=STORED")

    assert not run(server).is_error
    assert run("value = Path('~/notes/today').expanduser().read_text()").value == "original"
    assert run(read(user / "diary")).is_error and run(write(user / "notes/today")).is_error
    assert run(read("docs/id_ed25519")).is_error  # a link that anything may have put there
    keys = "value = [len(ctx.credentials.get(x) or '') for x in ('GIVEN', 'STORED', 'OTHER')]"
    assert run(keys).value == [16, 17, 0]
    assert run("value = os.environ['GIVEN']").value == "[redacted: GIVEN]"
    assert not run(write("src/a.txt")).is_error and not run(write("src/new")).is_error
    assert (workspace / "src/a.txt").read_text() == "changed"
    assert run(write(".git/hooks/pre-commit")).is_error and run(write(user / "diary")).is_error
    with socket.create_server(str(confined.outside / "s"), family=socket.AF_UNIX):
        assert run(f"socket.socket(socket.AF_UNIX).connect('{confined.outside}/s')").is_error


def test_write_gives_way_to_a_read_only_mode_and_the_home_keeps_its_stores(confined, mount):
    source, user = put(confined.workspace / "a.txt"), confined.root / "user"
    put(user / "diary"), put(user / ".ssh/id_ed25519")
    run = mount("write", "read=~", mode="read-only")
    assert run(write(source)).is_error and source.read_text() == "original"
    assert run("value = (Path.home() / 'diary').read_text()").value == "original"
    assert run(read(user / ".ssh/id_ed25519")).is_error


def test_a_hidden_path_in_the_workspace_opens_nothing_around_it(confined, mount):
    confined.home = confined.workspace / ".dsh"
    source, other = put(confined.workspace / "a.txt"), put(confined.home / "plugin-data/other/a")
    user = confined.root / "user"
    private = [other, put(user / "diary"), put(user / ".ssh/id_ed25519")]
    run = mount()
    assert run(read(source)).value == "original"
    assert [path for path in private if not run(read(path)).is_error] == []


@pytest.mark.parametrize("more", [[], ["write"]])
def test_the_workspaces_files_of_secrets_are_hidden_unless_one_is_named(confined, mount, more):
    work = confined.workspace
    private = [".env", "api/deep/.env.local", "api/tls.key", "conf/linked"]
    public = [".env.example", "api/.env", "api/a.py", "v/.env/bin/x", "v/site-packages/ca.pem"]
    for name in private + public:
        put(work / name)
    (work / "prod.env").symlink_to("conf/linked")
    run = mount(f"read={work}", f"read={work}/api/.env", *more)
    assert [name for name in private + public if run(read(name)).is_error] == private
    assert f"allow Runner read={work}/.env" in run(read(".env")).error.message
    for code in (write(".env"), "os.rename('.env', 'x')", "os.link('api/tls.key', 'v/x')"):
        assert run(code).is_error
    assert run(write("v/new")).is_error != bool(more)


@pytest.mark.parametrize("grant", ["read=~/src", "read=~"])
def test_files_of_secrets_are_hidden_in_a_granted_directory_too(confined, mount, grant):
    other = confined.root / "user/src/other"
    private = [put(confined.workspace / x) for x in (".env~", "secrets.prod.yml", "a.tfvars.json")]
    private += [put(other / name) for name in (".env", "config/master.key", "secrets/db.txt")]
    public = [put(other / name) for name in ("a.py", ".env.example", "api/.env")]
    public.append(put(confined.root / "user/.aws/credentials"))
    run = mount(grant, "read=~/src/other/api/.env", "read=~/.aws")
    assert [path for path in private + public if run(read(path)).is_error] == private
    assert "allow Runner 'read=~/src/other/.env'" in run(read(other / ".env")).error.message
    assert run(read(put(other / "later/.env"))).is_error


TOKEN = "t0ken1a2b3c4d5e6f7a8b9c0d"


@pytest.mark.parametrize("more", [[], ["write"]])
def test_a_token_in_gits_config_is_hidden(confined, mount, more):
    work, other = repository(confined.workspace), repository(confined.root / "user/src/other")
    git(work, "remote", "add", "origin", "https://ada@example.invalid/a.git")
    put(work / "src/a.txt", "changed")
    run = mount("read=~/src", *more)
    status = "value = subprocess.run(['git', 'status', '-s'], capture_output=True).stdout.decode()"
    assert run(status).value == " M src/a.txt\n"

    git(work, "remote", "set-url", "origin", f"https://ada:{TOKEN}@example.invalid/a.git")
    git(work, "config", "http.https://example.invalid/.extraheader", f"AUTH: basic {TOKEN}")
    git(other, "config", f"url.https://{TOKEN}@example.invalid/.insteadOf", "x:")
    put(work / ".git/modules/libs/a/HEAD")
    helper = f'[credential] helper = "!echo password=\\\n{TOKEN}"\n'
    configs = [work / ".git/config", other / ".git/config"]
    configs.append(put(work / ".git/modules/libs/a/config", helper))
    # The plugin compares, since a result that held the token might be redacted.
    assert not any(run(f"{read(x)}; value = 't0ken1a' in value").value for x in configs)
    if confined.backend == "bubblewrap":
        assert run(status).value == " M src/a.txt\n"
        assert "url = https://example.invalid/a.git" in run(read(".git/config")).value
    else:
        assert f"allow Runner read={work}/.git/config" in run(read(".git/config")).error.message


def test_a_running_plugin_never_sees_what_replaces_a_hidden_file_or_appears_beside_it(
    confined, mount
):
    work, user = confined.workspace, confined.root / "user"
    private = [put(work / ".env"), put(user / ".netrc"), work / ".env.local", user / ".npmrc"]
    run = mount("read=~")
    code = f"""
(ctx.data / 'started').touch()
while not (ctx.data / 'go').exists(): pass
value = subprocess.run(['cat', *{list(map(str, private))}], capture_output=True, text=True).stdout
"""
    data = Path(run("value = str(ctx.data)").value)

    def meanwhile():
        eventually((data / "started").exists)
        for path in private:
            save(path, "private")
        put(data / "go")

    with ThreadPoolExecutor() as pool:
        pool.submit(meanwhile)
        assert run(code).value == ""


@pytest.mark.parametrize("more", [[], ["write"]])
def test_each_call_sees_the_workspace_as_it_is_but_for_its_secrets(confined, mount, more):
    work = confined.workspace
    put(work / ".env"), put(work / "notes"), put(work / "src/a.txt")
    run = mount(*more)
    run("sys.kept = 'state'")
    save(work / "src/a.txt", "saved")
    assert run(f"{read('src/a.txt')}; value += sys.kept").value == "savedstate"
    save(work / "notes", "saved"), put(work / "new")
    assert [run(read(name)).value for name in ("notes", "new")] == ["saved", "original"]
    for name in (".env", "src/.env"):
        save(work / name, "private")
        assert run(read(name)).is_error


def test_a_process_that_misses_a_file_is_unloaded_before_the_next_one_mounts(machine, mount):
    put(machine.workspace / ".env")
    run = mount(
        apply="sys.files = os.listdir(ctx.data); ctx.on('dispose', (ctx.data / 'left').touch)"
    )
    put(machine.workspace / "new")
    assert run("value = sys.files").value == ["left"]


def test_a_call_in_progress_ends_in_its_own_process_when_another_has_started(machine, mount):
    put(machine.workspace / ".env")
    run = mount(apply="ctx.commands.register('go', lambda *_, go=ctx.data / 'go': go.touch())")
    data = Path(run("value = str(ctx.data)").value)
    code = "(ctx.data / 'in').touch()\nwhile not (ctx.data / 'go').exists(): time.sleep(0.01)"
    ctx, agent = machine.harness.ctx, machine.harness.agent()

    async def both():
        call = asyncio.ensure_future(ctx.tools.call("python", {"code": f"{code}\nvalue = 'done'"}))
        while not (data / "in").exists():
            await asyncio.sleep(0.01)
        put(machine.workspace / "new")
        await ctx.commands.run("/go", agent)
        return await call

    assert machine.harness.run(both()).value == "done"
    assert run(read("new")).value == "original"


def test_a_crowd_of_secret_files_is_hidden_by_its_directory(confined, mount):
    for number in range(MAX_PATHS + 1):
        put(confined.workspace / f"tests/keys/{number}.pem")
    put(confined.workspace / "tests/a.py"), put(confined.workspace / ".env")
    run = mount()
    assert run(read("tests/keys/7.pem")).is_error and run(read(".env")).is_error
    assert run(read("tests/a.py")).value == "original"


def test_an_idle_plugin_is_ended_at_the_next_turn_when_a_secret_has_appeared(confined, mount):
    (confined.workspace / "src").mkdir()
    run = mount("write")
    mark = f"{os.getpid()}.25"
    run(f"subprocess.Popen(['sleep', '{mark}'])")
    eventually(lambda: running(mark))
    put(confined.workspace / "src/.env")
    confined.harness.turn()
    confined.harness.run(asyncio.to_thread(eventually, lambda: not running(mark)))


def test_a_workspace_that_holds_the_home_is_not_given(confined, mount):
    confined.workspace = confined.root
    assert mount("write")(read(put(confined.root / "user/diary"))).is_error


def test_with_no_sandbox_only_all_will_do(machine, mount, monkeypatch):
    from tests.isolated.plugins import Runner

    machine.backend = "none"
    with pytest.raises(DshError, match="has no sandbox: the row 'sandbox' sets") as refusal:
        mount("network")
    assert refusal.value.hint.endswith("dsh plugin allow Runner all")
    monkeypatch.setenv("MINE", "private")
    machine.harness.mount(Runner, isolated=True, allow=["all"])
    code = f"{write(machine.outside / 'new')}; value = os.environ['MINE']"
    assert machine.call("python", code=code).value == "private"


@pytest.mark.parametrize(
    ("code", "member"),
    [
        ("ctx.provide('db', object())", r"ctx.provide\('db'\)"),
        ("ctx.on('llm/stream', lambda options, next: next())", r"ctx.on\('llm/stream'\)"),
        ("ctx.approval.answer_with(lambda call, reason: True)", "the service 'approval'"),
        ("ctx.tools.call('bash', {})", "ctx.tools.call"),
    ],
)
def test_what_does_not_cross_is_named(mount, code, member):
    with pytest.raises(DshError, match=f"it uses {member}, which an isolated plugin does not"):
        mount(apply=code)
