"""Generate plugin packages: wheels written with zipfile, and projects for uv to build."""

import io
import subprocess
import tarfile
import textwrap
import zipfile

# A tool, named like its module, that reports what its process can see.
REPORTER = """
import importlib, importlib.metadata
from dsh import define_tool

inject = ["tools"]

def execute(args, call):
    if "module" not in args:
        return {"version": VERSION, "config": CONFIG}
    try:
        return getattr(importlib.import_module(args["module"]), "VERSION", "found")
    except ImportError:
        return None

def apply(ctx, config):
    global CONFIG
    CONFIG = config
    parameters = {"module": {"type": "string"}}
    tool = define_tool(name=__name__, description="Report.", parameters=parameters, execute=execute)
    ctx.tools.register(tool)
"""


def _contents(name, version, code, patch, files):
    module = name.replace("-", "_")
    contents = {f"{module}/__init__.py": f"VERSION = {version!r}\n{textwrap.dedent(code)}"}
    if patch is not False:
        contents[f"{module}/patch.yml"] = patch or f"- insert: [{{id: {name}, name: {name}}}]\n"
    return module, contents | (files or {})


def wheel(
    directory,
    name,
    version="1.0",
    *,
    code=REPORTER,
    bundle=True,
    patch=None,
    plugin=None,
    requires=(),
    metadata=(),
    files=None,
    scripts=(),
    commands=(),
):
    """A bundle with one row, unless told otherwise. `patch=False` leaves patch.yml out."""
    module, contents = _contents(name, version, code, patch, files)
    info = f"{module}-{version}.dist-info"
    head = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *metadata]
    contents[f"{info}/METADATA"] = "\n".join(
        [*head, *(f"Requires-Dist: {x}" for x in requires), ""]
    )
    contents[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    points = "" if plugin is False else f"[dsh.plugins]\n{plugin or name} = {module}\n"
    points += "".join(["[console_scripts]\n" * bool(scripts), *(f"{x}\n" for x in scripts)])
    points += "".join(["[dsh.cli]\n" * bool(commands), *(f"{x}\n" for x in commands)])
    contents[f"{info}/entry_points.txt"] = points + f"[dsh.bundle]\n{name} = {module}\n" * bundle
    contents[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*contents, f"{info}/RECORD"])
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{module}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for file, text in contents.items():
            archive.writestr(zipfile.ZipInfo(file), text)
    return path


def library(directory, name, version="1.0", **options):
    """A package that is no plugin."""
    return wheel(
        directory, name, version, code="", bundle=False, patch=False, plugin=False, **options
    )


def sdist(directory, name, version="1.0", *, mark):
    """A library's source, with its own build backend, which makes the file `mark` when it runs."""
    built = library(directory.with_name(f"{directory.name}-built"), name, version)
    files = {
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\n'
        'backend-path = ["."]\n',
        "backend.py": f"import shutil\nopen({str(mark)!r}, 'w').close()\n"
        f"def build_wheel(out, *_, **__):\n    shutil.copy({str(built)!r}, out)\n"
        f"    return {built.name!r}\n",
    }
    directory.mkdir(parents=True, exist_ok=True)
    stem = f"{name.replace('-', '_')}-{version}"
    with tarfile.open(directory / f"{stem}.tar.gz", "w:gz") as archive:
        for file, text in files.items():
            member = tarfile.TarInfo(f"{stem}/{file}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return directory / f"{stem}.tar.gz"


def project(directory, name, version="1.0", *, code=REPORTER, patch=None, requires=()):
    """A bundle's source tree, which the bundled uv builds offline."""
    module, contents = _contents(name, version, code, patch, None)
    for file, text in contents.items():
        (directory / "src" / file).parent.mkdir(parents=True, exist_ok=True)
        (directory / "src" / file).write_text(text)
    (directory / "pyproject.toml").write_text(
        f'[project]\nname = "{name}"\nversion = "{version}"\ndependencies = {list(requires)}\n'
        f'[project.entry-points."dsh.plugins"]\n{name} = "{module}"\n'
        f'[project.entry-points."dsh.bundle"]\n{name} = "{module}"\n'
        '[build-system]\nrequires = ["uv_build>=0.14"]\nbuild-backend = "uv_build"\n'
    )
    return directory


def git(directory, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, "-c", "commit.gpgsign=false", *words]
    done = subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True)
    return done.stdout.strip()


def commit_all(directory):
    if not (directory / ".git").exists():
        git(directory, "init", "--initial-branch=main")
    git(directory, "add", "--all")
    git(directory, "commit", "--message=change")
    return git(directory, "rev-parse", "HEAD")
