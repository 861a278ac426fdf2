"""An author, a lead and a teammate, around a real index server that asks for a password."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
from uv import find_uv_bin

from tests.support.cli import Dsh
from tests.support.packages import library, wheel
from tests.support.profiles import directory, write_patch

PASSWORD = "open-Zq81xK3p9"


@contextmanager
def pypiserver(root):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (root / "served").mkdir()
    (root / "passwords").write_text(f"team:{PASSWORD}\n")
    command = [sys.executable, "-m", "pypiserver", "run", "--host=127.0.0.1", f"--port={port}"]
    command += ["--disable-fallback", "-a", "list,download,update", "-P", "passwords", "served"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=root, **quiet) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def test_a_team_stays_in_step(tmp_path, dsh):
    def publish(*wheels):
        login = {"UV_PUBLISH_USERNAME": "team", "UV_PUBLISH_PASSWORD": PASSWORD}
        command = [find_uv_bin(), "publish", "--trusted-publishing=never", f"--publish-url={url}/"]
        subprocess.run([*command, *wheels], env=lead.env | login, cwd=tmp_path, check=True)

    def teammate_has():
        return mate.value("greeter"), (directory(mate) / "patch.yml").read_text()

    (tmp_path / "mate/cache").mkdir(parents=True)
    lead, mate = dsh, Dsh(tmp_path / "mate", tmp_path / "mate/cache")
    team, dist = lead.cwd / "team", tmp_path / "dist"
    with pypiserver(tmp_path) as url:
        published = wheel(dist, "greeter", "1.0", requires=["dep"])
        publish(published, library(dist, "dep"))
        assert httpx.get(f"{url}/simple/greeter/", trust_env=False).status_code == 401

        index = ["--index", f"{url}/simple".replace("//", f"//team:{PASSWORD}@")]
        lead("plugin", "add", "greeter", *index, "--set", "greeter.greeting=Ahoy")
        first = write_patch(lead, "- {id: greeter, config: {loud: false}}").read_text()
        lead("profile", "export", "--vendor", team, *index)
        assert (team / "wheels" / published.name).read_bytes() == published.read_bytes()

        # The teammate has no password, no network and an empty cache.
        mate("profile", "import", "--offline", team)
        old = {"version": "1.0", "config": {"loud": False, "greeting": "Ahoy"}}, first
        assert teammate_has() == old
        assert mate("profile", "import", "--check", team).stdout == ""
        assert "Nothing to change" in mate("plugin", "update", "--dry-run", *index).stderr

        publish(wheel(dist, "greeter", "2.0", requires=["dep"]))
        (lead.user / ".netrc").write_text(f"machine 127.0.0.1 login team password {PASSWORD}")
        lead("plugin", "update")
        lead("config", "set", "greeter", "greeting=Hello")
        second = write_patch(lead, "- {id: greeter, config: {loud: true}}").read_text()
        assert "warning" not in lead("profile", "export", "--vendor", team).stderr

    assert mate("profile", "import", "--check", team, code=1).stdout.splitlines() == [
        "package greeter: 1.0 here, 2.0 in the export",
        "set greeter.greeting: Ahoy here, Hello in the export",
        "file patch.yml: as imported here, changed in the export",
    ]
    mate("profile", "import", "--offline", team)
    new = {"version": "2.0", "config": {"loud": True, "greeting": "Hello"}}, second
    assert teammate_has() == new
    for root in (team, lead.home, mate.home):
        files = (each for each in root.rglob("*") if each.is_file() and not each.is_symlink())
        assert not [each for each in files if PASSWORD.encode() in each.read_bytes()]

    shutil.rmtree(team)
    mate("profile", "rollback")
    assert teammate_has() == old
