import os

import pytest


@pytest.fixture
def system(harness):
    harness.mount("system-prompt")
    harness.mount("agents-md")
    return lambda: harness.turn().data("request/header")[0]["system"]


def test_agents_md_joins_a_prompt_that_is_otherwise_stable(harness, system):
    plain = system()
    assert str(harness.workspace) in plain and system() == plain
    (harness.workspace / "AGENTS.md").write_bytes("\ufeffUse {tabs}.\r\nBe brief.\r\n".encode())
    assert system().startswith(plain) and system().endswith("\n\nUse {tabs}.\nBe brief.")


def test_a_link_is_followed_only_inside_the_workspace(harness, system, tmp_path, capsys):
    link = harness.workspace / "AGENTS.md"
    (harness.workspace / "RULES.md").write_text("inside")
    link.symlink_to("RULES.md")
    assert system().endswith("inside")
    (tmp_path / "private").write_text("hush")
    link.unlink()
    link.symlink_to(tmp_path / "private")
    assert "hush" not in system() and "left out" in capsys.readouterr().err


def test_a_huge_file_is_cut_and_a_pipe_left_out(harness, system, capsys):
    path = harness.workspace / "AGENTS.md"
    path.write_text("x" * 10**6)
    assert len(system()) < 70_000 and "first 64 KiB" in capsys.readouterr().err
    path.unlink()
    os.mkfifo(path)
    assert "AGENTS.md" not in system() and "not a regular file" in capsys.readouterr().err
