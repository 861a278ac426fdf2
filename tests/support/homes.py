"""Homes that are made once, by the real command, and copied for each test that starts from one."""

import compileall
import os
import shutil
import subprocess

from dsh.profiles.host_scan import scan_host
from tests.support.cli import Dsh
from tests.support.packages import wheel


def make_default(dsh):
    """A home whose default profile is new, but whose host and caches have seen a change."""
    # dsh writes no bytecode into its host, so each test's home would compile what the host lacks.
    for place in filter(os.path.isdir, scan_host().links.values()):
        compileall.compile_dir(place, quiet=2)
    dsh("plugin", "add", wheel(dsh.root, "earlier"))
    shutil.rmtree(dsh.home / "profiles")
    dsh("tools")
    return dsh.home


def start_from(dsh, home):
    """Put a copy of `home` in the place of the test's own."""
    shutil.rmtree(dsh.home, ignore_errors=True)
    subprocess.run(["cp", "-a", home, dsh.home], check=True)


def start_with(dsh, *names):
    """As a test's first step: have added these plain bundles, in one generation each."""
    root = dsh.root.with_name("-".join(["with", *names]))
    if not (root / "made").exists():
        root.mkdir(exist_ok=True)
        start_from(maker := Dsh(root, dsh.cache), dsh.home)
        for name in names:
            maker("plugin", "add", wheel(root, name))
        maker.home.rename(root / "made")
    start_from(dsh, root / "made")
