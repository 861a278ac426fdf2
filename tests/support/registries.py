"""A registry on loopback for npm, cargo and Go, made of generated files."""

import hashlib
import io
import json
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class _Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.logins.append(self.headers.get("Authorization"))
        del self.headers["If-Modified-Since"]  # a file may change twice in one second
        super().do_GET()

    def log_message(self, *args):
        pass


class Registry(ThreadingHTTPServer):
    """Serves `directory`. `logins` has the Authorization header of each request."""

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), partial(_Handler, directory=str(directory)))
        self.directory, self.logins, self._node_versions = directory, [], {}
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"

    def add_node_package(self, name, version="1.0.0", files=None, **fields):
        """Publish the latest version. `fields` go into its package.json."""
        manifest = {"name": name, "version": version, **fields}
        own = {"package.json": json.dumps(manifest), "index.js": f"module.exports = '{name}'"}
        file = f"tarballs/{name}/-/{version}.tgz"
        data = self._put(file, _tarball("package", own | (files or {})))
        dist = {"tarball": f"{self.url}/{file}", "shasum": hashlib.sha1(data).hexdigest()}
        versions = self._node_versions.setdefault(name, {})
        versions[version] = {**manifest, "dist": dist, "hasInstallScript": "scripts" in fields}
        listing = {"name": name, "dist-tags": {"latest": version}, "versions": versions}
        self._put(name, json.dumps(listing))

    def add_crate(self, name):
        manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n'
        files = {"Cargo.toml": manifest, "src/lib.rs": f'pub const NAME: &str = "{name}";'}
        data = self._put(f"crates/{name}/1.0.0/download", _tarball(f"{name}-1.0.0", files))
        entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "yanked": False}
        entry["cksum"] = hashlib.sha256(data).hexdigest()
        self._put(f"{name[:2]}/{name[2:4]}/{name}", json.dumps(entry))
        self._put("config.json", json.dumps({"dl": f"{self.url}/crates"}))

    def add_go_module(self, name):
        module, archive = f"example.com/{name}", io.BytesIO()
        with zipfile.ZipFile(archive, "w") as files:
            files.writestr(f"{module}@v1.0.0/go.mod", f"module {module}\n")
            files.writestr(f"{module}@v1.0.0/a.go", f'package {name}\nconst Name = "{name}"\n')
        self._put(f"{module}/@v/list", "v1.0.0\n")
        self._put(f"{module}/@v/v1.0.0.info", '{"Version": "v1.0.0"}')
        self._put(f"{module}/@v/v1.0.0.mod", f"module {module}\n")
        self._put(f"{module}/@v/v1.0.0.zip", archive.getvalue())

    def _put(self, name, content):
        (file := self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return content

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def server_close(self):
        self.shutdown()
        super().server_close()


def _tarball(top, files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{top}/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()
