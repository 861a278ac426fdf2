"""A secret is known by where it lies, and redaction leaves every file readable and editable."""

import random

import pytest

from dsh import hide_secret, redact
from tests.builtin.sandbox.support import git, put, repository

A, B = "Xk29fjs83HqLm5Tt", "Zq81xK7Vw0pR4nYc"
HEX = "3f9c2a71b0de4c8e9a1f5b6d7e8c9a0b"
KEY_LINE = "b3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQAAAAAAAAABAAAAMwAAAAtzc2gtZW"
ARMOUR = "-----{} OPENSSH PRIVATE KEY-----\n"
KEY = f"{ARMOUR}{KEY_LINE}\n{ARMOUR}".format("BEGIN", "END")


def lines(machine, name):
    return machine.value("read", file_path=name)["lines"]


def commit(machine, files):
    for name, text in files.items():
        put(machine.workspace / name, text)
    repository(machine.workspace)


@pytest.mark.parametrize(
    ("name", "template", "value"),
    [
        ("config/master.key", "{}", HEX),
        (".env", "\ufeffA=1\r\nADMIN_PASSWORD='{}'\r\n", "$wordlike"),
        (".env", "JWT_SECRET={}\n", "4.9xKq7Lm2Zr"),
        (".env.bak", "ADMIN={}\n", "Summer2024!"),
        (".env", "# was {}\nA=1\n", A),
        ("secrets/db.txt", "{}\n", "swordfish"),
        ("secrets/db.txt", "{}\n", "a=b: correct horse"),
        ("terraform.tfstate", '{{"serial": 3, "attributes": {{"result": "{}"}}}}', A),
        ("big.tfstate", '{{"result": "{}"}}' + "\n" * 300_000, A),
        ("anything", KEY.replace(KEY_LINE, "{}"), KEY_LINE),
        (".git/config", '[remote "origin"]\n\turl = https://me:{}@example.invalid/a\n', "hunter2"),
        (".env", "X_PASSWORD='{}'\n", "$UPPER"),
        (".env", "X_PASSWORD={}\n", "/hunter/two"),
        (".env", "DOOR_PIN={}\n", "739"),
        (".env", "SIGNING_KEY={}\n", "changeme"),
        (".env", 'APP_SECRET="first line\n{}"\n', "second line"),
        (".env", 'APP_SECRET="{}\nsecond line"\n', "first line"),
        ("secrets.yml", "db:\n  password: |\n    {}\n  host: x\n", "block words"),
        ("secrets.yml", "api_keys:\n- {}\n", "alphabravo"),
        ("secrets.yml", "passwords:\n  alice: {} # hers\n", "wonderland"),
        ("secrets.json", '{{\n  "passwords": [\n    "{}",\n    "b"\n  ]\n}}', "wonderland"),
        ("anything", KEY.replace(KEY_LINE, f"{KEY_LINE}\n{{}}"), "Zq8/k1Q=="),
        (".git/config", '[remote "origin"]\n\turl = https://{}@example.invalid/a\n', HEX),
        ("secrets/app.conf", 'DB_PASSWORD: str = "{}"\n', "swordfish"),
    ],
    ids=range(24),
)
def test_a_file_of_secrets_shows_none_however_it_is_printed(machine, name, template, value):
    put(machine.workspace / name, template.format(value))
    machine.boot("full-access").call("glob", pattern="*")
    results = [
        machine.call("bash", command=f"grep -v -e ----- {name} | grep .", description="Print"),
        machine.call("grep", pattern=value[1:5].replace(".", "[.]"), path=name),
        machine.call("read", file_path=name),
    ]
    assert all("[redacted: " in x.text and value not in f"{x.text}{x.value}" for x in results)


def test_grep_knows_a_key_that_no_walk_has_met(machine):
    machine.boot().call("glob", pattern="*")
    put(machine.workspace / "late/deploy", KEY)
    assert machine.call("grep", pattern="b3Bl").text == "late/deploy:2:[redacted: private-key]"


def test_plain_settings_beside_secrets_are_shown(machine):
    plain = ["TOKEN_MODEL=text-embedding-3-small", "PASSWORD_RESET_ROUTE=/api/v1/users"]
    plain += ["REGION=us-east-1", "LOG_LEVEL=debug", "HOST=10.0.0.1", "API_TOKEN=${OTHER}"]
    put(machine.workspace / ".env", "\n".join(plain))
    assert lines(machine.boot(), ".env") == plain


def test_so_is_a_certificate_that_also_lies_beside_its_key(machine):
    certificate = f"-----BEGIN CERTIFICATE-----\nMIID{A}{B}\n-----END CERTIFICATE-----\n"
    put(machine.workspace / "server.pem", KEY + certificate)
    put(machine.workspace / "server.crt", certificate)
    assert lines(machine.boot(), "server.pem")[1] == "[redacted: private-key]"
    assert lines(machine, "server.crt") == certificate.splitlines()


def test_what_the_project_shows_is_hidden_only_in_the_file_of_secrets(machine):
    source = ["import shop2024", "POSTGRES_PASSWORD: shop2024"]
    commit(machine, {"shop2024/app.py": "\n".join(source)})
    put(machine.workspace / ".env", "POSTGRES_DB=shop2024\nPOSTGRES_PASSWORD=shop2024\n")
    put(machine.workspace / "secrets/db", "shop2024\n")
    machine.boot("full-access")
    assert machine.succeeds("ls") == "secrets\nshop2024\nsrc\n"
    assert lines(machine, "shop2024/app.py") == source
    assert "PASSWORD=[redacted: " in machine.succeeds("cat .env")
    assert lines(machine, "secrets/db")[0].startswith("[redacted: ")


def test_so_is_what_the_workspaces_path_shows(machine):
    machine.workspace /= "shop2024"
    put(machine.workspace / ".env", "DB_PASSWORD=shop2024\n")
    shown = machine.boot("full-access").succeeds("pwd; cat .env")
    assert shown == f"{machine.workspace}\nDB_PASSWORD=[redacted: DB_PASSWORD]\n"


def test_a_committed_fixture_is_shown_but_no_committed_secret(machine):
    fixture, real = f'login(password="{A}")', f'API_TOKEN = "{B}"'
    files = {"tests/test_login.py": fixture, "settings.py": real, "tests/key.txt": HEX}
    commit(machine, files | {".env": "DB_PASSWORD=shop2024", "app.py": "import os"})
    hide_secret("KEY", HEX)
    machine.boot("full-access")
    assert lines(machine, "tests/test_login.py") == [fixture]
    assert lines(machine, "settings.py") == ['API_TOKEN = "[redacted: API_TOKEN]"']
    assert lines(machine, "tests/key.txt") == ["[redacted: KEY]"]
    assert machine.succeeds("cut -d= -f2 .env") == "[redacted: DB_PASSWORD]\n"


@pytest.mark.parametrize("has_repository", [True, False])
def test_no_path_or_commit_that_a_model_makes_unmasks_a_secret(dsh, has_repository):
    if has_repository:
        repository(dsh.cwd)
    put(dsh.cwd / ".env", f"DB_PASSWORD=Summer2024\nAPI_TOKEN={A}\n")
    copy = ". ./.env; mkdir tests $DB_PASSWORD; cp .env tests/copy; cp .env $DB_PASSWORD/a"
    save = "git init -q; git add -A; git -c user.name=t -c user.email=t@t commit -qm x"
    show = ("bash", {"command": "ls; cut -d= -f2 tests/copy", "description": "Show"})
    options = ["--permission", "full-access"]
    first = dsh.turn(
        ("bash", {"command": f"{copy}; {save}", "description": "Do"}), show, args=options
    )
    git(dsh.cwd, "commit", "--allow-empty", "-qm", "the user's own")
    assert "tests/copy" in git(dsh.cwd, "ls-files")
    for run in (first, dsh.turn(show, args=options)):
        shown = run.results[-1]["value"]["stdout"]
        assert shown.count("[redacted: ") == 3 and "Summer2024" not in shown and A not in shown


def test_a_path_with_a_mark_is_read_and_written_but_not_made(machine):
    put(machine.workspace / ".env", "DB_PASSWORD=shop2024\n")
    file = put(machine.workspace / "src/shop2024/app.py", "a = 1\n")
    [path] = machine.boot().value("glob", pattern="*.py")["paths"]
    assert path == "src/[redacted: DB_PASSWORD]/app.py" and lines(machine, path) == ["a = 1"]
    machine.value("edit", file_path=path, old_string="1", new_string="2")
    assert file.read_text() == "a = 2\n"
    made = machine.call("write", file_path="[redacted: DB_PASSWORD]/a", content="")
    assert made.error.code == "INVALID_ARGS"


def test_each_secret_has_its_own_mark_which_goes_back_to_its_own_file_only(machine):
    file = put(machine.workspace / "a.py", f'f(password="{A}")\r\ng(password="{B}")\r\n')
    first, second = lines(machine.boot(), "a.py")
    assert first[1:] != second[1:]
    machine.value("write", file_path="a.py", content=f"{second}\n{first}\n")
    machine.value("edit", file_path="a.py", old_string=first, new_string=f"{first}\nh{first[1:]}")
    written = f'g(password="{B}")\r\nf(password="{A}")\r\nh(password="{A}")\r\n'
    assert file.read_bytes().decode() == written
    assert machine.call("write", file_path="b.py", content=first).error.code == "INVALID_ARGS"
    assert not (machine.workspace / "b.py").exists()
    machine.value("edit", file_path="a.py", old_string=f"{second}\n", new_string="")
    assert B not in file.read_text()


@pytest.mark.parametrize(
    ("name", "text", "old", "new", "why"),
    [
        ("a.py", f'token = "{A}"', "token =", "note =", "would reveal"),
        (".env", "DB_PASSWORD=postgres", "DB_PASSWORD=", "NOTE=", "would reveal"),
        (".env", "DB_PASSWORD=postgres", "DB_", "A=[redacted: DB_PASSWORD]\nDB_", "a part of"),
        (".env", "DB_PASSWORD=postgres\nA=1", "A=1", "A=[redacted: DB_PASSWORD]", "would reveal"),
        (".env", "DB_PASSWORD=Summer2024", "DB_PASSWORD=", "NOTE=", "would reveal"),
        ("anything", KEY, "-----BEGIN", "", "would reveal"),
        (".env", f"TOKEN={A}", A[:4], f"{A[:4]} ", "not in the file"),
        (".env", f"TOKEN={A}", "=[redacted", "= [redacted", "a part of"),
    ],
    ids=range(8),  # pytest puts the id in a variable, where a secret would count as a key
)
def test_no_edit_reveals_parts_or_probes_a_secret(machine, name, text, old, new, why):
    file = put(machine.workspace / name, text)
    lines(machine.boot(), name)
    edit = {"old_string": old, "new_string": new, "replace_all": True}
    result = machine.call("edit", file_path=name, **edit)
    assert why in result.error.message and file.read_text() == text


def test_a_secret_can_be_renamed_and_a_marks_own_text_stays_text(machine):
    file = put(machine.workspace / ".env", "# [redacted: DB_PASSWORD]\nDB_PASSWORD=postgres\n")
    lines(machine.boot(), ".env")
    machine.value("edit", file_path=".env", old_string="DB_PASSWORD=", new_string="PG_PASSWORD=")
    assert file.read_text() == "# [redacted: DB_PASSWORD]\nPG_PASSWORD=postgres\n"
    assert lines(machine, ".env")[1] == "PG_PASSWORD=[redacted: DB_PASSWORD]"


def test_a_resumed_model_reads_again_before_its_marks_are_restored(dsh):
    file = put(dsh.cwd / "a.yml", f"password: {A}\n")
    read = ("read", {"file_path": "a.yml"})
    write = ("write", {"file_path": "a.yml", "content": "b:\n  password: [redacted: password]\n"})
    dsh.turn(read)
    refused, _, written = dsh.turn(write, read, write, args=["--continue"]).results
    assert "read the file again" in refused["error"]["message"] and not written["is_error"]
    assert file.read_text() == f"b:\n  password: {A}\n"


def test_a_line_with_no_spaces_is_cut_after_it_is_redacted(machine):
    hide_secret("KEY", HEX)
    put(machine.workspace / "a", f"{'x' * 1990}{HEX}\n{'x' * 900}needle{'x' * 184}{HEX}")
    shown = (
        machine.boot().call("read", file_path="a").text
        + machine.call("grep", pattern="needle").text
    )
    assert shown.count("cut") == 2 and HEX[:6] not in shown


def test_thousands_of_secrets_are_each_found_even_where_they_overlap(machine):
    chance = random.Random(0)
    values = [chance.randbytes(chance.randint(8, 20)).hex() for _ in range(2000)]
    machine.boot()
    for value in values:
        hide_secret("K", value)
    hide_secret("K", values[0][-6:] + "-overlap9")
    shown = redact(" ".join([f"{values[0]}-overlap9", *values[1:]])).replace("[redacted: K", "")
    assert shown.split() == ["]", *(f".{number}]" for number in range(2, 2001))]
