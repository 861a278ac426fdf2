"""Toolchains and settings in the home are shown with no set-up, without their tokens."""

import json
import os
import re

import pytest

from tests.builtin.sandbox.support import put, repository

SAYS = "#!/bin/sh\ncat {}\n"


def program(path, reads):
    put(path, SAYS.format(reads)).chmod(0o755)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
    return path


def on_path(monkeypatch, *directories):
    monkeypatch.setenv("PATH", os.pathsep.join([*map(str, directories), os.environ["PATH"]]))


def asked_in(value, argument):
    return json.loads(re.search(rf"{argument}: (\[.*?\])", value["note"])[1])


def test_a_link_on_path_brings_its_environment_and_its_python(confined, monkeypatch):
    user = confined.root / "user"
    python = program(user / "py/bin/python3", put(user / "py/lib/os.py", "stdlib "))
    package = put(user / "tools/x/lib/x.py", "package ")
    link(user / "tools/x/bin/python", python)
    put(tool := user / "tools/x/bin/x", f"#!/bin/sh\n{tool.parent}/python; cat {package}")
    tool.chmod(0o755)
    node = program(user / "js/node_modules/y/cli.js", put(user / "js/node_modules/z/a", "node "))
    script = program(user / "dotfiles/scripts/s", "$0 | wc -l")
    for name, target in {"x": tool, "y": node, "s": script, "d": put(user / "diary")}.items():
        link(user / ".local/bin" / name, target)
    beside = [".local/share/app/a", "py/notes", "js/.env", "dotfiles/scripts/other", "diary"]
    for name in beside:
        put(user / name, "private")
    on_path(monkeypatch, user / ".local/bin")
    assert confined.boot().succeeds("x; y; s") == "stdlib package node 2\n"
    assert confined.bash(f"cd; cat {' '.join(beside)}")["stdout"] == ""


def test_only_a_marked_toolchain_is_shown_whole(confined, monkeypatch):
    user = confined.root / "user"
    for top in ("go", "project", "."):
        put(user / "sdk" / top / "src/a", top), put(user / "sdk" / top / "bin/tool")
    put(user / "sdk/go/pkg/tool/compile"), put(user / "bin/tool"), put(user / "lib/a", "home")
    on_path(monkeypatch, user / "sdk/go/bin", user / "sdk/project/bin", user / "bin")
    assert confined.boot().bash("cd; cat sdk/go/src/a sdk/project/src/a lib/a")["stdout"] == "go"


def test_what_a_command_writes_decides_nothing(confined, monkeypatch):
    user, work = confined.root / "user", repository(confined.workspace)
    diary = program(user / "secret/bin/diary", "private")
    put(work / "tools/bin/a"), put(work / "dotfiles/gitconfig", ""), put(work / "dotfiles/pip", "")
    link(user / ".config/pip/pip.conf", work / "dotfiles/pip")
    link(user / ".local/bin/tool", program(work / "tools/tool", "x"))
    on_path(monkeypatch, work / "tools/bin", user / ".local/bin")
    confined.boot().succeeds(
        f"ln -s {diary} tools/bin/python; ln -sf {diary} tools/tool; "
        f"echo 'cert = {diary}' > dotfiles/pip; ln -s {diary} $XDG_CACHE_HOME/cargo"
    )
    confined.harness.turn()
    assert confined.bash(f"cat {diary}")["stdout"] == ""


def test_variables_move_a_toolchain_and_name_a_ca_bundle(confined, monkeypatch):
    shown = {"RUSTUP_HOME": "a", "JAVA_HOME": "a", "CARGO_HOME": "registry/a", "SSL_CERT_DIR": "a"}
    for name, file in shown.items():
        monkeypatch.setenv(name, str(confined.outside / name))
        put(confined.outside / name / file, "+")
    put(confined.outside / "CARGO_HOME/credentials.toml", "private")
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(put(confined.outside / "ca.crt", "+")))
    put(confined.root / "user/.npmrc", f"cafile={put(confined.outside / 'npm.crt', '+')}\n")
    files = [str(x) for x in confined.outside.rglob("*") if x.is_file()]
    assert confined.boot().bash(f"cat {' '.join(files)}")["stdout"] == "+" * 6


def test_gits_linked_config_brings_its_includes_and_excludes(confined):
    user, work = confined.root / "user", repository(confined.workspace)
    config = f'[includeIf "gitdir:{work}/"]\npath = dotfiles/work\n'
    link(user / ".gitconfig", put(user / "dotfiles/gitconfig", config))
    put(user / "dotfiles/work", "[include]\npath = name\n[core]\nexcludesFile = ~/dotfiles/ignore")
    put(user / "dotfiles/name", "[user]\nname = Me\n"), put(user / "dotfiles/ignore", "*.mine")
    put(user / "dotfiles/other", "private"), put(work / "a.mine")
    value = confined.boot().bash("git config user.name; git status -s; cat ~/dotfiles/other")
    assert value["stdout"] == "Me\n"


SETTINGS = {
    ".npmrc": "registry=http://index.test/\n//index.test/:_authToken=WORD\n_auth=WORD\n# WORD\n",
    ".config/pip/pip.conf": "[global]\nindex-url = http://me:WORD@index.test/simple\n",
    ".config/uv/uv.toml": '[[index]]\nurl = "http://me:WORD@index.test/simple"\n',
    ".cargo/config.toml": '[registries.a]\nindex = "http://index.test/"\ntoken = "WORD"\n',
    ".yarnrc.yml": "npmRegistryServer: http://index.test\nnpmAuthToken: WORD\n",
    ".m2/settings.xml": "<url>http://index.test</url><password>WORD</password>"
    "<httpHeaders>\n<value>WORD</value></httpHeaders>",
    ".condarc": "channels: [http://index.test/t/WORD-and-some-more-words/a]\n",
    ".bundle/config": 'BUNDLE_MIRROR__ALL: "http://index.test"\nBUNDLE_A__TEST: "me:WORD"\n',
    ".gitconfig": '[http "http://index.test"]\nextraHeader = Authorization: Basic WORD\n',
}


@pytest.mark.parametrize("name", SETTINGS)
def test_settings_are_shown_without_their_token_until_it_is_asked_for(machine, name):
    machine.backend = "bubblewrap"
    link(machine.root / "user" / name, put(machine.outside / "file", SETTINGS[name]))
    command = f"rev ~/{name}"  # which redaction cannot undo
    shown = machine.boot().succeeds(command)[::-1]
    assert "index.test" in shown and "WORD" not in shown
    assert machine.call("read", file_path=f"~/{name}").error.code == "DENIED"
    machine.harness.answer(True)
    assert "WORD" in machine.bash(command, read=[f"~/{name}"])["stdout"][::-1]


def test_without_mounts_npm_and_pip_are_sent_to_copies(machine):
    machine.backend = "landlock"
    for name in (".npmrc", ".config/pip/pip.conf", ".gitconfig"):
        put(machine.root / "user" / name, SETTINGS[name])
    command = "git config -l >/dev/null && rev $NPM_CONFIG_USERCONFIG $PIP_CONFIG_FILE"
    shown = machine.boot().bash(f"{command} ~/.npmrc ~/.config/pip/pip.conf")["stdout"][::-1]
    assert shown.count("//index.test") == 2 and "WORD" not in shown


def test_settings_that_the_user_hides_have_no_stand_in(confined):
    put(confined.root / "user/.npmrc", SETTINGS[".npmrc"])
    value = confined.boot(hide=["~/.npmrc"]).bash("cat ~/.npmrc $NPM_CONFIG_USERCONFIG </dev/null")
    assert value["stdout"] == ""


def test_the_note_names_the_login_of_a_program_that_does_not(confined, monkeypatch):
    put(confined.root / "user/.config/gh/hosts.yml", "logged in")
    program(confined.outside / "gh", "~/.config/gh/*.yml 2>&- || ! echo 'run: gh auth login'")
    on_path(monkeypatch, confined.outside)
    denied = confined.boot().bash("gh pr list")
    confined.harness.answer(True)
    assert confined.bash("gh pr list", read=asked_in(denied, "read"))["stdout"] == "logged in"


@pytest.mark.parametrize(
    "command", ["mkdir -p ~/.tool/logs", "echo x > ~/.toolrc", "touch ~/.rustup/new"]
)
def test_the_first_write_that_a_note_names_works(confined, command):
    put(confined.root / "user/.rustup/settings.toml")
    paths = asked_in(confined.boot().bash(command), "write")
    confined.harness.answer(True)
    assert confined.bash(command, write=paths)["exitCode"] == 0
    assert len(paths) == 1 and os.path.dirname(paths[0].rstrip("/")) == f"{confined.root}/user"


def test_notes_are_specific_and_the_general_one_comes_once_a_turn(machine):
    repository(machine.workspace)
    commands = ["touch /usr/a", "touch /usr/b", "touch /tmp/a", "touch .git/hooks/a", "git add ."]
    calls = [("bash", {"command": each, "description": "x"}) for each in commands]
    first = machine.boot().harness.turn(calls=calls)
    general, again, temp, hook, git = (each["value"]["note"] for each in first.results)
    assert len(general) > 300 and all(len(each) < 100 for each in (again, temp, hook, git))
    assert "$TMPDIR" in temp and "outsideSandbox" in hook and "gitWrite" in git
    second = machine.harness.turn(calls=calls[:1], session=first.session)
    assert second.results[-1]["value"]["note"] == general
