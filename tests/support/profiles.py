"""Look at a profile from outside."""

import hashlib

STARTER = "dsh-llm-deepseek"


def directory(dsh, name="headless"):
    return dsh.home / "profiles" / name


def on_disk(dsh, name="headless"):
    """Every file of the profile, bytecode aside, with a digest of its content."""
    files = (path for path in directory(dsh, name).rglob("*") if "__pycache__" not in path.parts)
    regular = (path for path in files if path.is_file() and not path.is_symlink())
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in regular}


def whole_tree(root):
    """Each file's content and each link's target under `root`, but for a home's bytecode cache."""
    return {
        path: path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
        for path in root.rglob("*")
        if "/fallback/__pycache__" not in str(path)
    }


def refused(dsh, *args, **options):
    """Assert that a command is refused and leaves the profile as it was. Returns its message."""
    before = on_disk(dsh)
    result = dsh(*args, code=1, **options)
    assert "dsh: error: " in result.stderr and "\nhint: " in result.stderr, result.stderr
    assert on_disk(dsh) == before
    return result.stderr


def plugins(dsh, *args):
    """What was added, as {name: (version, enabled)}."""
    listed = dsh("plugin", "list", "--json", *args).json()
    return {x["name"]: (x["version"], x["enabled"]) for x in listed if x["name"] != STARTER}


def tools(dsh, *args):
    """The tools of a real boot."""
    return {schema["name"] for schema in dsh("tools", "--json", *args).json()}


def write_patch(dsh, text, name="headless"):
    return dsh.write(directory(dsh, name) / "patch.yml", text)
