import shutil
import subprocess

import pytest

from tests.support.homes import start_with
from tests.support.packages import wheel
from tests.support.profiles import directory, plugins, refused, tools, write_patch


def history(dsh):
    return [(x["generation"], x["live"]) for x in dsh("profile", "history", "--json").json()]


@pytest.mark.no_home
def test_rollback_undoes_the_last_change_or_goes_to_a_number(dsh):
    assert "no earlier generation" in dsh("profile", "rollback", code=1).stderr
    dsh("plugin", "add", wheel(dsh.root, "a", "1.0"))
    dsh("plugin", "add", wheel(dsh.root, "a", "2.0"))
    assert dsh("profile", "rollback").stdout == "- a==2.0\n+ a==1.0\n"
    dsh("plugin", "add", wheel(dsh.root, "b"))
    dsh("profile", "rollback")
    assert history(dsh) == [(1, False), (2, True), (3, False), (4, False)]
    dsh("profile", "rollback", "--to", "3")
    assert dsh.value("a")["version"] == "2.0"
    assert "no generation 9" in refused(dsh, "profile", "rollback", "--to", "9")

    write_patch(dsh, "- {id: mine, name: a}\n- {id: a, disabled: true}")
    assert "row 'mine'" in refused(dsh, "profile", "rollback", "--to", "1")


def test_rollback_leaves_a_generation_that_is_damaged(dsh):
    start_with(dsh, "a")
    (directory(dsh) / "generations/2/manifest.json").write_text("{")
    assert "dsh profile rollback" in dsh("tools", code=1).stderr
    shutil.rmtree(directory(dsh) / "generations/2")
    assert "dsh profile rollback" in dsh("tools", code=1).stderr
    dsh("profile", "rollback")
    assert "bash" in tools(dsh)


def test_old_generations_are_pruned_but_never_the_live_one(dsh):
    for version in range(11):
        dsh("plugin", "add", wheel(dsh.root, "a", str(version)))
    assert [number for number, _ in history(dsh)] == list(range(3, 13))
    trash = directory(dsh) / "generations/trash"
    assert [each.name for each in trash.iterdir()] == ["2"]  # the last add deleted 1
    dsh("profile", "rollback", "--to", "3")
    dsh("plugin", "add", wheel(dsh.root, "b"))
    assert [number for number, _ in history(dsh)] == list(range(3, 14))  # 3 is what undoes it
    dsh("profile", "rollback", "--to", "4")
    dsh("profile", "gc", "--keep", "1")
    assert history(dsh) == [(4, True), (13, False)] and not trash.exists()
    assert len(list(directory(dsh).glob("wheels/*/a-*"))) == 2
    assert dsh.value("a")["version"] == "2"


@pytest.mark.no_home
def test_create_list_and_delete(dsh):
    dsh("profile", "create", "work")
    assert "exists already" in dsh("profile", "create", "work", code=1).stderr
    assert [x["name"] for x in dsh("profile", "list", "--json").json()] == ["work"]
    assert "did you mean 'work'" in dsh("--profile", "wrok", "tools", code=1).stderr
    precious = dsh.write("outside/precious", "x")
    (directory(dsh, "work") / "link").symlink_to(precious.parent)
    for answer in ("", "n\n"):
        dsh("profile", "delete", "work", input=answer, code=1)
    assert directory(dsh, "work").exists()
    dsh("profile", "delete", "work", input="y\n")
    assert list((dsh.home / "profiles").iterdir()) == [] and precious.exists()


def test_deleting_a_linked_profile_deletes_only_the_link(dsh):
    dsh("profile", "create", "work")
    outside = directory(dsh, "work").rename(dsh.root / "outside")
    directory(dsh, "work").symlink_to(outside)
    dsh("profile", "delete", "work", "--yes")
    assert not directory(dsh, "work").is_symlink() and (outside / "patch.yml").exists()


def test_doctor_gives_a_command_that_mends_the_environment(dsh):
    dsh("plugin", "add", "lab-repo-stat", wheel(dsh.root, "a"))
    assert "sandbox: " in dsh("doctor").stdout
    [site] = directory(dsh).glob("generations/2/envs/*/lib/*/site-packages")
    with open(site / "lab_repo_stat/__init__.py", "a") as file:
        file.write("# edited")
    shutil.rmtree(site / "a-1.0.dist-info")
    (site / "stray-1.0.dist-info").mkdir()
    findings = dsh("doctor", "--json", code=1).json()["findings"]
    assert len(findings) == 3 and {each["fix"] for each in findings} == {"dsh profile rebuild"}
    dsh("profile", "rebuild")
    dsh("doctor")
    assert plugins(dsh)["a"] == ("1.0", True)


def test_doctor_finds_dropped_keys_and_rows_that_do_not_mount(dsh):
    code = "import os\ndef apply(ctx): assert 'BREAK' not in os.environ"
    configured = wheel(dsh.root, "a", patch="- {id: a, name: a, config: {kept: 1, lost: 2}}")
    dsh("plugin", "add", configured, wheel(dsh.root, "moody", code=code))
    write_patch(dsh, "- {id: a, config: {kept: 3}}")
    said = dsh("doctor", env={"BREAK": "1"}, code=1).stdout
    assert "drops lost, which bundle a sets" in said and "dsh plugin disable moody" in said


def test_console_scripts_of_a_profile_run_on_its_interpreter(dsh):
    path = wheel(
        dsh.root, "a", plugin="a = a\n[console_scripts]\nsay = a:main\n[x]\ny", code=SCRIPT
    )
    dsh("plugin", "add", path)
    dsh("plugin", "add", wheel(dsh.root, "b"))
    [script] = directory(dsh).glob("generations/3/envs/*/bin/say")
    assert subprocess.check_output([script], text=True) == "1.0\n"


SCRIPT = "def apply(ctx): pass\ndef main():\n    import b\n    print(b.VERSION)"
