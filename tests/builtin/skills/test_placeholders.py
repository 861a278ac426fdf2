import subprocess

import pytest

from dsh.builtin.skills.placeholders import Template
from dsh.builtin.skills.shell import Command

ROOT = {"PLUGIN_ROOT": lambda: r"/a\1"}


def filled(text, arguments, style):
    template = Template(text, ROOT, arguments, ["issue", "branch"], style)
    return template.filled() + template.ending()


@pytest.mark.parametrize(
    ("text", "arguments", "expected"),
    [
        ("Fix $ARGUMENTS.", 'it "now"', 'Fix it "now".'),
        ("Fix ${ARGUMENTS}.", "", "Fix ."),
        ("$2 $1 $3|$ARGUMENTS", "'a b' don't", "don't a b $3|'a b' don't"),
        ("$0 to $1|$ARGUMENTS", "x y", "x to y|x y"),
        ("$ARGUMENTS[1] $ARGUMENTS[0] $ARGUMENTS[2]", "x y", "y x $ARGUMENTS[2]\n\nARGUMENTS: x y"),
        ("`gh pr view $1`", "7", "`gh pr view 7`\n\nARGUMENTS: 7"),
        ("awk '{print $0}' $1|$ARGUMENTS", "f", "awk '{print $0}' f|f"),
        ("$issue on $branch, $HOME", "7", "7 on $branch, $HOME\n\nARGUMENTS: 7"),
        ("$1.50, $10, $1,000, $1.|$ARGUMENTS", "x", "$1.50, $10, $1,000, x.|x"),
        ("${PLUGIN_ROOT}/x $PLUGIN_ROOT $PLUGIN_ROOTS", "", r"/a\1/x /a\1 $PLUGIN_ROOTS"),
        ("$ARGUMENTS|$1", r"\g<0>$2 ${PLUGIN_ROOT}", r"\g<0>$2 ${PLUGIN_ROOT}|\g<0>$2"),
    ],
)
def test_a_command_gets_its_arguments(text, arguments, expected):
    assert filled(text, arguments, "declared") == expected


def test_a_skill_that_declares_no_arguments_keeps_its_examples_and_its_prices():
    text = "Open $1 for $3, by `echo $0` or\n```sh\nawk '{print $1}' ${PLUGIN_ROOT}\n```"
    assert filled(text, "a b c", "undeclared") == (
        "Open a for $3, by `echo $0` or\n```sh\nawk '{print $1}' /a\\1\n```\n\nARGUMENTS: a b c"
    )


@pytest.mark.parametrize(
    ("text", "arguments", "expected"),
    [
        ("$1 then $2|$ARGUMENTS", "x y", "y then $2|x y"),
        ("`gh view $0`|$ARGUMENTS", '--title="a b"', '`gh view --title=a b`|--title="a b"'),
        ("$issue on [$branch]|$ARGUMENTS", "7", "7 on []|7"),
        (r"\$1.00 \$0 \$ARGUMENTS \$issue \$HOME", "", r"$1.00 $0 $ARGUMENTS $issue \$HOME"),
        (r"\\$0 \${PLUGIN_ROOT} {{args}}|$ARGUMENTS", "x", r"\\x \/a\1 {{args}}|x"),
    ],
)
def test_a_claude_code_plugin_counts_from_zero_and_has_an_escape(text, arguments, expected):
    assert filled(text, arguments, "from 0") == expected


HOSTILE = [
    "$(touch x)",
    "`touch x`",
    "'; touch x; '",
    '"; touch x; "',
    "a\nEOF\ntouch x",
    "*",
    "\\",
]


@pytest.mark.parametrize(
    "code",
    [
        "printf %s {{args}}",
        'printf %s "{{args}}"',
        "printf %s '{{args}}'",
        '# it\'s a comment\nprintf %s "$(printf %s {{args}} >y; cat y)" >/dev/null; echo {{args}}',
        "cat <<EOF\n{{args}}\nEOF",
        "cat <<'EOF' | sed 1d\n$(touch x) \\\n{{args}}\nEOF",
    ],
)
def test_an_argument_reaches_a_command_as_text_whatever_the_quotes(code, tmp_path):
    for argument in HOSTILE:
        command = Command(Template(code, {}, argument, style="braces")).filled(code)
        printed = subprocess.check_output(["bash", "-c", command], cwd=tmp_path, text=True)
        assert printed.removesuffix("\n") == argument and not (tmp_path / "x").exists()


def test_plain_arguments_stay_where_a_deny_rule_sees_them():
    code = "git push $ARGUMENTS"
    command = Command(Template(code, {}, "--force 'a b'", style="from 0")).filled(code)
    assert command == "dsh_1='a b'; git push --force \"${dsh_1}\""
