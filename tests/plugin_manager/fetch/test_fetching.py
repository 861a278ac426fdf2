"""URLs are fetched as uv fetches them, and leave no secret behind."""

import hashlib
import os
import shutil
import zipfile

from tests.support.packages import library, project, wheel
from tests.support.profiles import directory, refused, tools


def url_of(index, file):
    return f"http://{index.address}/files/{file.name}"


def files_holding(secret, *roots):
    files = (path for root in roots for path in root.rglob("*") if not path.is_symlink())
    return [path for path in files if path.is_file() and secret.encode() in path.read_bytes()]


def test_every_hash_in_a_url_is_checked(dsh, index):
    file = wheel(index.directory, "a")
    url, right = url_of(index, file), hashlib.sha512(file.read_bytes()).hexdigest()
    for wrong in (
        f"{url}#sha512={'0' * 128}",
        f"{url}#egg=a&md5={'0' * 32}",
        f"{url}#sha512={right}&sha256={'0' * 64}",
        f"{url}#sha1={'0' * 40}",
        f"{file.as_uri()}#sha512={'0' * 128}",
    ):
        assert "hash" in refused(dsh, "plugin", "add", wrong)
    dsh("plugin", "add", f"{url}#sha512={right}")
    assert "Nothing to change" in dsh("plugin", "update", env={"UV_NO_CACHE": "1"}).stderr


def test_netrc_and_a_subdirectory_of_an_archive(dsh, index):
    source = project(dsh.root / "source", "a")
    with zipfile.ZipFile(index.directory / "archive.zip", "w") as archive:
        for file in filter(os.path.isfile, source.rglob("*")):
            archive.write(file, f"repository-main/x/{file.relative_to(source)}")
    index.login = "user:s3cr3t"
    url = url_of(index, index.directory / "archive.zip") + "#subdirectory=x"
    assert "401" in dsh("plugin", "add", url, code=1).stderr
    dsh.write("user/.netrc", "machine 127.0.0.1 login user password s3cr3t")
    dsh("plugin", "add", url, env={"HOME": str(dsh.root / "user")})
    assert "a" in tools(dsh)


def test_a_fetched_wheel_keeps_its_data_and_programs(dsh, index):
    file = wheel(index.directory, "a", files={"a-1.0.data/data/share/a.txt": "text"})
    with zipfile.ZipFile(file, "a") as archive:
        program = zipfile.ZipInfo("a/program")
        program.external_attr = 0o100755 << 16
        archive.writestr(program, "#!/bin/sh\n")
    dsh("plugin", "add", url_of(index, file))
    [root] = directory(dsh).glob("generations/2/envs/*")
    assert (root / "share/a.txt").read_text() == "text"
    assert os.access(next(root.glob("lib/*/site-packages/a/program")), os.X_OK)


def test_an_index_whose_links_are_signed(dsh, index):
    index.signature = "token=s3cr3t1"
    library(index.directory, "dep")
    wheel(index.directory, "a", requires=["dep"])
    said = [
        dsh("plugin", "add", "a", url_of(index, wheel(index.directory, "b")) + "?token=s3cr3t1")
    ]
    said.append(dsh("plugin", "add", url_of(index, index.directory / "c.zip?token=s3cr3t"), code=1))
    dsh("profile", "export", "team")
    index.signature = "token=s3cr3t2"
    dsh.env["UV_CACHE_DIR"] = str(dsh.root / "empty")
    said.append(dsh("profile", "rebuild"))
    shutil.rmtree(dsh.root / "empty")
    said.append(dsh("--profile", "other", "profile", "import", "team"))
    assert {"a", "b"} <= tools(dsh, "--profile", "other")
    assert not any("s3cr3t" in each.stdout + each.stderr for each in said)
    assert files_holding("s3cr3t", dsh.home, dsh.cwd) == []


def test_a_dependency_that_is_named_by_a_url_holds_up_no_later_change(dsh, index):
    plain = url_of(index, library(index.directory, "plain"))
    dsh("plugin", "add", wheel(dsh.root, "a", requires=[f"plain @ {plain}"]))
    index.signature = "token=t"
    signed = url_of(index, library(index.directory, "signed")) + "?token=t"
    dsh("plugin", "add", wheel(dsh.root, "b", requires=[f"signed @ {signed}"]))
    index.requests.clear()
    dsh("plugin", "add", wheel(dsh.root, "c"))
    assert index.requests == []
    assert dsh.value("c", {"module": "signed"}) == "1.0"
    assert dsh("plugin", "show", "plain", "--json").json()["source"] == plain
