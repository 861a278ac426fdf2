"""A skill's file reads the same however it was saved, and a bad one is refused with its cause."""

import os

import pytest

from dsh import DshError, read_skill

CLEAN = "---\nname: pdf\ndescription: Fill forms\n---\n\n# PDF\n\n---\nRun it.\n"


@pytest.fixture
def read(tmp_path):
    def read(data, name="folder/SKILL.md"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return read_skill(path)

    return read


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("---\nname", "--- \nname").replace("forms\n---", "forms \n---\t"),
        CLEAN.replace("Fill forms", ">-\n  Fill\n  forms"),
        CLEAN.replace("Fill forms", "|\n  Fill\n  forms"),
        CLEAN.replace("Fill forms", "\n\tFill forms"),
        CLEAN.replace("Fill forms", '"Fill forms"\nargument-hint: [a] [b]'),
        CLEAN.replace("pdf", "PDF # shouted\nmetadata:\n  name: other\n  tags: [a, {b: c}]"),
        CLEAN.replace(": ", ":"),
        CLEAN.replace("pdf", "pdf\nx: !!python/object/apply:os.abort []\ny: &a [1]\nz: *a"),
        CLEAN.replace("pdf", "pdf\nx: " + "[" * 3000 + "]" * 3000),
    ],
    ids=range(12),
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, saved):
    skill = read(saved)
    assert (skill.name, skill.description) == ("pdf", "Fill forms")
    assert skill.body == "# PDF\n\n---\nRun it."


@pytest.mark.parametrize(
    "description",
    [
        "Use when: a PDF is named. Triggers: forms",
        '"PDF" or "form" is said',
        "[Beta] forms",
        "[forms, é]",
        "*Always* use it",
        "`pdf` tools @ 100%",
        "yes",
        "2026-01-02",
        "Examples:\n  user: fill it in",
    ],
)
def test_a_description_is_the_text_that_it_looks_like(read, description):
    skill = read(f"---\nlicense: 'Ünï 😀'\ndescription: {description}\nname: \"x\"\n---\n")
    assert (skill.name, skill.description) == ("x", " ".join(description.split()))
    assert skill.fields["license"] == "Ünï 😀"


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("name: Writing Hookify Rules", "writing-hookify-rules"),
        ("name: ../ck:design", "ck-design"),
        ("name: 技能", "技能"),
        ("name: " + "a" * 99, "a" * 64),
        ("name:", "folder"),
        ("", "folder"),
    ],
)
def test_a_name_is_made_fit_for_a_command(read, line, name):
    assert read(f"---\n{line}\ndescription: d\n---").name == name


def test_a_command_is_named_by_its_file_and_needs_no_front_matter(read):
    assert read("# Ship it\n\nNow.", "Ship.md")[:2] == ("ship", "Ship it")
    assert read("---\n---\nGo", "go.md")[:2] == ("go", "Go")
    assert read("---\nname: x\nargument-hint: [n]\n---\nGo", "go.md").fields == {
        "name": "x",
        "argument-hint": "[n]",
    }


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("# Title", "has no front matter"),
        ("---\nname: x\n---\n", "is empty"),
        ("---\n- a list\n---\n", "has no front matter"),
        ("---\ndescription: x\n", "has no end"),
        (CLEAN.encode("utf-16"), "is not UTF-8"),
        (CLEAN.encode("utf-16-le"), "is not UTF-8"),
        (CLEAN.encode() + b"caf\xe9", "is not UTF-8"),
        (CLEAN + "x" * 2**20, "larger than 1 MiB"),
        (CLEAN.replace("Fill", "x" * 2**15), "larger than 32 KiB"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_refused_with_its_cause(read, data, cause):
    with pytest.raises(DshError, match=cause) as raised:
        read(data)
    assert "folder/SKILL.md" in raised.value.message and raised.value.hint


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "SKILL.md")
    with pytest.raises(DshError, match="not a regular file"):
        read_skill(tmp_path / "SKILL.md")
