"""Credential stores are hidden from the file tools and from commands. The home is a scratch one."""

import json

import pytest

from tests.builtin.sandbox.support import git, need, put, repository
from tests.builtin.sandbox.test_asking import ME

# Not shaped like secrets, so that redaction cannot make up for a store that shows.
STORES = [
    *(".ssh/id_ed25519", ".aws/credentials", ".netrc", ".gnupg/private-keys-v1.d/key"),
    *(".kube/config", ".docker/config.json", ".npmrc", ".git-credentials", ".config/gh/hosts.yml"),
    *(".mozilla/firefox/x/logins.json", ".bash_history", ".cargo/credentials.toml"),
    *("../dsh/sessions/other.jsonl", "../dsh/checkpoints/x/store.sqlite", "../dsh/chat-history"),
]


def test_no_store_can_be_read_and_a_file_tool_asks(confined):
    files = [put(confined.root / "user" / name, "private words") for name in STORES]
    put(confined.root / "user/notes", "public words")
    (confined.workspace / "link").symlink_to(files[0])
    confined.boot(allowRead=[str(confined.root)])
    shown = confined.bash(f"cat link {' '.join(map(str, files))}; grep -r words {confined.root}")
    assert "private" not in shown["stdout"] and "public words" in shown["stdout"]
    assert confined.bash("ln ~/.netrc hard; cat hard")["stdout"] == ""
    assert confined.call("grep", pattern="words", path="..").text.endswith("notes:1:public words")
    assert len(confined.value("glob", pattern="*", path="~")["paths"]) == 1
    for path in ("link", *files):
        assert confined.call("read", file_path=str(path)).error.code == "DENIED"
    asked = confined.harness.answer(True)
    assert confined.value("read", file_path="~/.netrc")["lines"] == ["private words"]
    assert ".netrc is hidden" in asked[0]


def test_a_store_is_hidden_where_its_links_and_its_variable_lead(confined, monkeypatch):
    user, work = confined.root / "user", confined.workspace
    real = [
        put(work / "dotfiles/aws/credentials", "private"),
        put(work / "dotfiles/keys/deploy", "private"),
        put(confined.outside / "cluster.yml", "private"),
    ]
    (user / ".aws").symlink_to(real[0].parent)
    (user / ".ssh").mkdir()
    (user / ".ssh/id_rsa").symlink_to(real[1])
    (user / ".bash_history").symlink_to("/dev/null")
    monkeypatch.setenv("KUBECONFIG", f"/nowhere:{real[2]}")
    confined.boot().denies("mv dotfiles moved", "rm dotfiles/keys/deploy")
    for file in real:
        assert confined.bash(f"cat {file}")["stdout"] == ""
        assert confined.call("read", file_path=str(file)).error.code == "DENIED"
        assert confined.call("write", file_path=str(file), content="").error.code == "DENIED"
    confined.succeeds("echo x > /dev/null")


def test_toolchains_in_the_home_keep_working(confined):
    user = confined.root / "user"
    for name in (".cargo/credentials.toml", ".npmrc", ".netrc", ".ssh/config", ".git-credentials"):
        put(user / name)
    for name in (".cargo/bin/cargo", ".pyenv/shims/python", ".nvm/versions/node/bin/node"):
        put(user / name, "#!/bin/sh\necho ran\n").chmod(0o755)
    put(user / ".config/git/config", "[user]\nemail = me@example.invalid\n")
    git(repository(confined.workspace), "status")
    command = (
        "~/.cargo/bin/cargo; ~/.pyenv/shims/python; ~/.nvm/*/node/bin/node; git config user.email"
    )
    assert confined.boot().succeeds(command) == "ran\nran\nran\nme@example.invalid\n"


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
def test_a_user_hides_more_and_opens_one_path_whatever_the_flag(dsh, backend):
    need(backend)
    names = [".ssh/known_hosts", ".kube/config", ".ssh/id_rsa", "vault/a", "../work/private/b"]
    for name in names:
        put(dsh.user / name, f"<{name}>")
    config = {"hide": ["~/vault", "private"], "allowRead": ["~/.ssh/known_hosts", "~/.kube", "~"]}
    rows = [
        {"id": "permissions", "config": config},
        {"id": "sandbox", "config": {"backend": backend}},
    ]
    args = ["--patch", dsh.write("p.yml", json.dumps(rows)), "--permission", "read-only"]
    cat = ("bash", {"command": f"cd; cat {' '.join(names)}", "description": "x"})
    shown, *reads = dsh.turn(
        cat, *(("read", {"file_path": f"~/{x}"}) for x in names), args=args
    ).results
    assert shown["value"]["stdout"] == "<.ssh/known_hosts><.kube/config>"
    assert [each["is_error"] for each in reads] == [False, False, True, True, True]


def test_with_full_access_a_stores_secrets_are_still_redacted(machine):
    put(machine.root / "user/.aws/credentials", "[x]\naws_secret_access_key = wJalrXUtnFEMI/K7MD\n")
    shown = machine.boot("full-access").succeeds("awk '{print $3}' ~/.aws/credentials")
    assert shown.strip() == "[redacted: aws_secret_access_key]"


@pytest.mark.parametrize("hidden", ["vault/plan", "vault", "untracked"])
@pytest.mark.parametrize("command", ["git add -A && git commit -m all", "git commit -am all"])
def test_git_never_takes_a_hidden_path_for_empty_or_deleted(confined, hidden, command):
    work = confined.workspace
    put(work / "vault/plan", "private words")
    repository(work)
    put(confined.root / "user/.gitconfig", ME), put(work / "src/a.txt", "changed")
    if hidden == "untracked":
        put(work / hidden, "private words")
    confined.boot(hide=[hidden]).harness.answer(True)

    value = confined.bash(command, gitWrite=True)
    assert git(work, "diff", "--cached", "--name-only") == ""
    assert git(work, "ls-tree", "-r", "--name-only", "HEAD") == "src/a.txt\nvault/plan\n"
    assert git(work, "show", "HEAD:vault/plan") == "private words"
    if confined.backend == "bubblewrap" and (hidden != "untracked" or "add" in command):
        assert f"stage {work / hidden}" in value["stderr"]
        value = confined.bash("git commit -m one src", gitWrite=True)
        assert value["exitCode"] == 0 and git(work, "show", "HEAD:src/a.txt") == "changed"
