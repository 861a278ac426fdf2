"""Which commands a rule, or an "always", covers."""

import random
import subprocess

import pytest

from dsh import Always, DshError
from dsh.builtin.sandbox.permissions.command_rules import GIT, NETWORK, OUTSIDE, denial, question
from dsh.builtin.sandbox.permissions.shell import simple_commands
from tests.builtin.sandbox.support import put

RULES = {GIT: [["git", "add"], ["git", "commit"]]}
MESSAGE = 'Fix `f()`; don\'t "guess" $HOME\n\n- costs $(5) && more\n\nCloses #12 (again)\n'
NO_FILTERS = r"""
    tee f; cat f; cat -; tail f; tail -3 f; tail -3c f; tail -f; head -n 1 f; head -- f; ./tail
    grep x f; grep -r x; grep -f f; grep -e x f; grep -ex f; grep -ie x f; grep x -r; grep --file=f
    grep *; grep {x,f}; grep [x]'y'; grep $'\x2dre.'; grep -A {1,x,f}; grep ~; grep -d recurse x
    sort -o f; sort -ro f; sort --compress-program=x; sort -T x; uniq - f; wc --files0-from=f
    sed -n 1p f; sed -i 1p; sed 1e; sed -n 'w f'; sed -n 1pw; sed -f f; cut -f1 f; awk 1; X=1 tail
"""


def ask(command, access=GIT, rules=RULES):
    return question({"command": command}, [access], rules, "")


@pytest.mark.parametrize(
    "command",
    [
        "git commit",
        "git commit -am 'Fix `f`; $(x) > y'",
        'git commit -m "feat(ui): it\'s done! (#12)" -m "a; b && c | d <e> \\`f\\` \\$g \\"h\\""',
        'git commit -m "Two\n\nparagraphs, für 5$"',
        "git commit -m 'It'\\''s' --author='A <a@b>'",
        "git commit -m $'One\\n\\nit\\'s two'",
        f"git commit -m \"$(cat <<'EOF'\n{MESSAGE}EOF\n)\"",
        f"git add -A && git commit -m \"$(cat <<'EOF'\n{MESSAGE}EOF\n   )\" && git log -1",
        'git commit -m "$(cat <<EOF\nPlain words\nEOF\n)"',
        f"git commit -F - <<'MSG'\n{MESSAGE}MSG",
        f'git commit -F- << "EOF"\n{MESSAGE}EOF\ngit status --short\n',
        "cd sub && git add src/*.{py,md} \\\n  docs/ && git commit -qm x",
        "git commit -m x 2>&1 | tail -3",
        "git add . >/dev/null 2>&1 && git commit </dev/null &> /dev/null; git log >&2 | head -n 5",
        "git commit |& grep -iE 'a.*[b]|c' | sort -rn -k 2 | uniq -c | cut -d: -f1 | wc -l",
        "git commit | grep -v -A2 -e x -e y | tr -d '\\r' | sed -n '2,$p' | tail -n +2 | cat",
    ],
)
def test_a_rule_covers_what_models_write(command):
    assert ask(command) is None


@pytest.mark.parametrize(
    "command",
    [
        *(f"git commit{joint}curl x" for joint in ("; ", " && ", " || ", " | ", " & ", "\n", "|&")),
        *(f"git commit -m {x}" for x in ("$(id)", "`id`", '"$(id)"', '"`id`"', "<(id)", "$X")),
        *(f'git commit -m "{x}"' for x in ("${X:=1}", "$((1))", "$[1]", "$\\\n(id)", "$1")),
        *(f"git commit {x}" for x in ("> f", ">> f", "< f", "2> f", "&> f", "<<< x", "-m 'x")),
        *(f"{x} git commit" for x in ("GIT_DIR=x", "PATH=.;", "env", "sudo", "!", "time")),
        *("git -c core.hooksPath=x commit", "git -C x commit", "./git commit", "git commit-tree"),
        *("(git commit)", "{ git commit; }", "git() { id; }; git commit", "git status", ""),
        *(f"git commit {x}" for x in (">&f", ">&1x", "2>&3", ">/dev/null2", ">/dev/null/../x")),
        *(f"git commit {x}" for x in ("{PATH}>/dev/null", ">/dev/null\\\nx", "2>&1 >f", "<&1")),
        *(f"git commit | {x}" for x in NO_FILTERS.strip().replace("\n", ";").split(";")),
        "git commit # '\ncurl x # '",
        "git commit\\\n-tree",
        "git commit && git log --output=f",
        "git commit && git log --{output=f,oneline}",
        "git commit -m \"$(cat <<'EOF'\nx\nEOF\ncurl x\n)\"",
        "git commit -m \"$(cat <<'EOF'\nx\nEOF)\"; curl x; : \"$(cat <<'EOF'\nEOF\n)\"",
        "git commit -m \"$(cat <<'EOF' | sh\nx\nEOF\n)\"",
        "git commit -m \"$(cat f <<'EOF'\nx\nEOF\n)\"",
        'git commit -m "$(cat <<EOF\n$(id)\nEOF\n)"',
        "git commit -F - <<EOF\n`id`\nEOF",
        "git commit -F - <<'EOF'\nx\nEOF\ncurl x\nEOF",
        "git commit -F - <<'EOF'; curl x\nx\nEOF",
    ],
)
def test_a_rule_or_an_always_covers_nothing_else(command):
    assert ask(command).always != ("`git commit …` may write git's data",)


def test_bash_runs_only_the_commands_that_were_read(tmp_path):
    pieces = [*" ;|\n'\"\\#$`(){}!", "&&", "x", "EOF", "\nEOF\n", "$'", " <<'EOF'\n", ')"', " ok "]
    pieces += [" 2>&1", " >/dev/null", "|&", "&", ">&"]
    pieces += ["\"$(cat <<'EOF'\n", '\nEOF\n)"', " bad ", ";bad ", "\nbad\n", "$(bad)"]
    chance, covered = random.Random(16), set()
    while len(covered) < 1500:
        text = "ok " + "".join(chance.choices(pieces, k=chance.randint(1, 9)))
        if "bad" in text and {words[0] for words in simple_commands(text) or [[""]]} == {"ok"}:
            covered.add(text)
    script = 'ok() { :; }; bad() { echo "$x" >> ran; }; for x; do eval "$x"; done; x=end; bad'
    argv = ["bash", "-c", script, "-", *sorted(covered)]
    subprocess.run(argv, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True)
    assert (tmp_path / "ran").read_text() == "end\n"


@pytest.mark.parametrize(
    ("command", "access", "subjects"),
    [
        ("git add . && git commit -m x; git status", GIT, ["`git add …`", "`git commit …`"]),
        ("npm install x 2>&1 | tail -3", NETWORK, ["`npm install …`"]),
        ("uv pip install x", NETWORK, ["`uv pip install …`"]),
        ("python3 -m pip install x", NETWORK, ["`python3 -m pip install …`"]),
        ("npm run build -- -w", NETWORK, ["`npm run build …`"]),
        ("git commit -S", OUTSIDE, ["`git commit …`"]),
        *(
            (command, access, [f"exactly `{command}`"])
            for command, access in [
                ("uv run --with x y", NETWORK),
                ("bash x.sh", NETWORK),
                ("git fetch --upload-pack=x", NETWORK),
                ("git rebase main", OUTSIDE),
                ("cd x && git commit", OUTSIDE),
            ]
        ),
    ],
)
def test_what_always_would_cover(command, access, subjects):
    assert ask(command, access, {}).always == tuple(f"{each} may {access}" for each in subjects)


def test_unconfined_git_is_not_covered_in_another_directory(machine):
    (machine.workspace / "made").mkdir()
    machine.boot(allowOutsideSandbox=["git --version", "true"])
    asked = []
    machine.harness.ctx.approval.answer_with(lambda call, x: asked.extend(x.always))
    for command, workdir in [
        *(("git --version", each) for each in (".", str(machine.workspace), "made")),
        *(("true", "made"), ("git commit", "."), ("git commit", "made")),
    ]:
        machine.call("bash", command=command, description="x", workdir=workdir, outsideSandbox=True)
    subjects = "exactly `git --version` in made", "`git commit …`", "exactly `git commit` in made"
    assert asked == [f"{each} may {OUTSIDE}" for each in subjects]


@pytest.mark.parametrize(
    "rule", ["", "git commit:*", "git add; git commit", "X=1 git", "$CC", "x >&2"]
)
def test_a_rule_that_would_not_mean_what_it_seems_to_is_refused(machine, rule):
    with pytest.raises(DshError, match="is no rule: give the words"):
        machine.boot(allowNetwork=[rule])


def test_a_rule_grants_only_its_own_access_and_nothing_in_read_only_mode(machine):
    def code(**requested):
        error = machine.call("bash", command="true x", description="x", **requested).error
        return error and error.code

    machine.boot(allowGitWrite=["true"])
    assert code(gitWrite=True) is None
    assert code(gitWrite=True, network=True) == code(outsideSandbox=True) == "DENIED"
    machine.boot("read-only", allowGitWrite=["true"])
    assert code(gitWrite=True) == "DENIED"


def test_a_filter_runs_unconfined_only_if_no_command_could_have_replaced_it(machine, monkeypatch):
    def run():
        command = "/bin/echo a 2>&1 | tail -1"
        return machine.call("bash", command=command, description="x", outsideSandbox=True)

    machine.boot(allowOutsideSandbox=["/bin/echo"])
    assert run().value["stdout"] == "a\n"
    for directory in (machine.workspace / ".venv/bin", "bin"):
        monkeypatch.setenv("PATH", f"{directory}:/usr/bin:/bin")
        assert run().error.code == "DENIED"


DENIED = [["git", "push"], ["./deploy"], ["rm", "-rf"]]


@pytest.mark.parametrize(
    "command",
    [
        *(f"true{joint}git push" for joint in ("; ", " && ", " || ", " | ", " & ", "\n", " |& ")),
        *(f"echo {x}" for x in ("$(git push)", '"`git push`"', "<(git push)", "${X:-$(git push)}")),
        *(f"{x} git push" for x in ("X=1", "env -u A B=1", "sudo -u me", "timeout -s INT 5", "!")),
        *(f"{x} git push" for x in ("nice -n 5 nohup", "xargs -I {}", "command", "eval", "2>&1")),
        *("(git push)", "{ git push; }", "f() { git push; }", "function f { git push; }"),
        *("for x in a; do git push; done", "case a in a) git push;; esac", "if git push; then :"),
        *("/usr/bin/git push", "'git' \"push\" x", "\\git push>f", "git \\\n push"),
        *(
            "git -C x -c a=b --no-pager push",
            "bash -lc 'cd x; git push'",
            "cat <<E\n$(git push)\nE",
        ),
        *("find . -exec git push ';'", "bin/deploy now", "rm x -rf", "rm -v -rf x"),
    ],
)
def test_a_denied_command_is_found_wherever_it_stands(command):
    assert "denyCommands" in denial(command, DENIED)


@pytest.mark.parametrize(
    "command",
    [
        *("git stash push", "git pushed", "git", "echo git push", "git commit -m 'git push'"),
        *("git commit -m push", "true # git push", "cat <<'E'\ngit push\nE", "cat deploy", "rm x"),
        *("command -v deploy", "x=(); echo $() git push"),
    ],
)
def test_a_mention_of_a_denied_command_is_not_denied(command):
    assert denial(command, DENIED) is None


@pytest.mark.parametrize("mode", ["read-only", "workspace-write", "full-access"])
def test_a_denied_command_wins_over_modes_rules_and_approvals(machine, mode):
    machine.boot(mode, denyCommands=["touch"], allowOutsideSandbox=["touch"])
    asked = machine.harness.answer(True)
    for more in ({}, {"outsideSandbox": True}, {"run_in_background": True}):
        result = machine.call("bash", command="touch f", description="x", **more)
        assert result.error.code == "DENIED" and "`touch …` is forbidden" in result.text
    assert not asked and not (machine.workspace / "f").exists()


def test_the_approval_of_an_edit_has_its_diff_and_always_is_for_that_file(machine):
    file, asked = put(machine.outside / "f", "one\ntwo\n"), []

    def answer(call, question):
        asked.append((question.always, question.diff.split("@@\n")[1], file.read_text()))
        return Always()

    machine.boot(allowRead=[str(file)]).harness.ctx.approval.answer_with(answer)
    machine.value("read", file_path=str(file))
    machine.value("edit", file_path=str(file), old_string="two", new_string="2")
    machine.value("write", file_path=str(file), content="3\n")
    machine.value("write", file_path=f"{file}2", content="new\n")
    assert asked == [
        ((f"writing {file}",), " one\n-two\n+2\n", "one\ntwo\n"),
        ((f"writing {file}2",), "+new\n", "3\n"),
    ]
