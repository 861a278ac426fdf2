"""Find the programs and toolchains outside the system's directories that commands need.

Only dsh's environment and files that no command can write decide what is found. No toolchain is
walked, so the cost does not depend on the size of the home.
"""

import itertools
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from dsh.builtin.shared.paths import holds_home, outside, route, stamp, within

# A path starts at the home directory, or at the variable that it names. A tool's directory is
# listed whole only if the tool keeps no login there.
_TOOLCHAINS = """
    .pyenv $PYENV_ROOT .python-version $XDG_DATA_HOME/uv/python $UV_PYTHON_INSTALL_DIR
    $XDG_DATA_HOME/uv/tools $UV_TOOL_DIR $XDG_DATA_HOME/pipx/venvs $XDG_DATA_HOME/pipx/shared
    .local/pipx/venvs .local/pipx/shared $PIPX_HOME/venvs $PIPX_HOME/shared
    $XDG_CACHE_HOME/pypoetry/virtualenvs $POETRY_VIRTUALENVS_PATH $XDG_DATA_HOME/virtualenvs
    $XDG_DATA_HOME/hatch/env $XDG_DATA_HOME/pdm/python
    miniconda3 miniforge3 anaconda3 mambaforge .conda/envs micromamba/envs $MAMBA_ROOT_PREFIX/envs
    .nvm $NVM_DIR .volta $VOLTA_HOME $XDG_DATA_HOME/fnm $FNM_DIR .nodenv .bun/install/global
    $XDG_CACHE_HOME/node/corepack $COREPACK_HOME $XDG_CACHE_HOME/ms-playwright
    $PLAYWRIGHT_BROWSERS_PATH .cache/puppeteer
    $RUSTUP_HOME $CARGO_HOME/bin $GOROOT $JAVA_HOME $MAVEN_HOME .sdkman/candidates .m2/wrapper
    .m2/toolchains.xml .rbenv $RBENV_ROOT $GEM_HOME $DOTNET_ROOT $ANDROID_HOME
    .asdf $ASDF_DATA_DIR .tool-versions $XDG_DATA_HOME/mise $MISE_DATA_DIR
    $LD_LIBRARY_PATH $LIBRARY_PATH $CPATH $PKG_CONFIG_PATH
"""
_DOWNLOADS = """
    $CARGO_HOME/registry $CARGO_HOME/git $GOPATH/pkg/mod $GOMODCACHE .m2/repository
    $PIP_FIND_LINKS $UV_FIND_LINKS
"""
_CERTIFICATES = """
    $SSL_CERT_FILE $SSL_CERT_DIR $REQUESTS_CA_BUNDLE $CURL_CA_BUNDLE $PIP_CERT $NODE_EXTRA_CA_CERTS
    $npm_config_cafile $NPM_CONFIG_CAFILE $GIT_SSL_CAINFO $GIT_SSL_CAPATH $CARGO_HTTP_CAINFO
    $AWS_CA_BUNDLE $NIX_SSL_CERT_FILE $CONDA_SSL_VERIFY
"""
_DEFAULTS = {
    "XDG_CONFIG_HOME": "~/.config",
    "XDG_DATA_HOME": "~/.local/share",
    "XDG_CACHE_HOME": "~/.cache",
    "CARGO_HOME": "~/.cargo",
    "RUSTUP_HOME": "~/.rustup",
    "GOPATH": "~/go",
}
# What a toolchain keeps beside its `bin`. The rest of that directory may be somebody's project.
_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "share", "pyvenv.cfg")
# With one of these, the whole directory is a toolchain: conda, Go, a JDK, Maven or Homebrew.
_MARKS = ("conda-meta", "pkg/tool", "lib/jrt-fs.jar", "jre/lib/rt.jar", "bin/m2.conf", "Cellar")
# These hold thousands of links, all within the system.
_SYSTEM_PROGRAMS = ("/usr/bin", "/usr/sbin", "/bin", "/sbin", "/nix", "/gnu")
_MOST_LINKS = 100  # each may cost a mount


def places(table: str) -> Iterator[Path]:
    """Expand a table of paths, each of which starts at the home directory or at a `$VARIABLE`."""
    home = Path.home()
    for place in table.split():
        if not place.startswith("$"):
            yield home / place
            continue
        variable, _, rest = place[1:].partition("/")
        named = os.environ.get(variable, "").split(os.pathsep)  # KUBECONFIG is a list
        for start in filter(None, [*named, _DEFAULTS.get(variable)]):
            yield Path(os.path.expanduser(start)).absolute() / rest


def is_fixed(path: Path, workspace: Path) -> bool:
    """Whether no command could have written a path, or a link on the way to it."""
    return holds_home(workspace) or not any(within(step, workspace) for step in route(path))


def toolchain_paths(workspace: Path) -> Iterator[Path]:
    """Yield paths to show to commands. They may be missing, and may be or pass through links."""
    yield from places(_TOOLCHAINS + _DOWNLOADS + _CERTIFICATES)
    on_path = filter(Path.is_absolute, map(Path, dict.fromkeys(os.get_exec_path())))
    directories = [x for x in on_path if os.path.isdir(x) and is_fixed(x, workspace)]
    yield from directories
    real = [Path(os.path.realpath(each)) for each in directories]
    own = outside(real, map(Path, _SYSTEM_PROGRAMS))
    links = (link for directory in own for link in _links_out(directory))
    linked: list[Path] = []
    for link in itertools.islice(links, _MOST_LINKS):
        if _is_program(link) and is_fixed(link, workspace):
            yield link
            linked.append(Path(os.path.realpath(link)).parent)
    for directory in dict.fromkeys([*own, *linked]):
        yield from _with_python(directory, workspace)


def program_paths(program: Path, workspace: Path) -> Iterator[Path]:
    """Yield what a program needs that is named by its path, and so may not be on PATH."""
    if program.is_absolute() and _is_program(program) and is_fixed(program, workspace):
        yield program
        yield from _with_python(Path(os.path.realpath(program.parent)), workspace)


def _with_python(directory: Path, workspace: Path) -> Iterator[Path]:
    yield from _toolchain(directory, workspace)
    # A virtual environment's Python is a link into another toolchain.
    if _is_program(python := directory / "python") and is_fixed(python, workspace):
        yield from _toolchain(Path(os.path.realpath(python)).parent, workspace)


def _toolchain(directory: Path, workspace: Path) -> Iterator[Path]:
    """Yield what the programs in a resolved directory need around them."""
    top = directory.parent
    if modules := [each for each in directory.parents if each.name == "node_modules"]:
        yield modules[-1]
    elif any(os.path.exists(top / x) and is_fixed(top / x, workspace) for x in _MARKS):
        yield top
    elif directory.name == "bin" and not holds_home(top):
        yield directory
        # ~/.local/share is where every application keeps its data.
        data = {os.path.realpath(each) for each in places("$XDG_DATA_HOME")}
        yield from (top / x for x in _BESIDE_BIN if os.path.realpath(top / x) not in data)


def _is_program(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _links_out(directory: Path) -> list[Path]:
    """Return the links that lead out of a directory. It is listed again only if it has changed."""
    return _listed_links(directory, stamp(directory) or object())


@lru_cache(64)
def _listed_links(directory: Path, stamp: object) -> list[Path]:
    with suppress(OSError), os.scandir(directory) as found:
        links = sorted(each.path for each in found if each.is_symlink())
        # Homebrew has a link into its Cellar for every program.
        targets = {link: os.readlink(link) for link in links}
        return [Path(x) for x, to in targets.items() if "/" in to and "../Cellar/" not in to]
    return []
