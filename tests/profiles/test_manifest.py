import json

import pytest

from dsh import DshError
from dsh.profiles.manifest import Manifest, Setting, read_manifest, write_manifest


@pytest.mark.parametrize(
    ("manifest", "version"),
    [
        (Manifest({}, "import", 1, 2, imported=2), 1),
        (Manifest({}, config=(Setting("a", ("b", "c.d"), "!key K"),)), 2),
    ],
)
def test_a_manifest_has_the_oldest_version_that_is_right(tmp_path, manifest, version):
    write_manifest(tmp_path / "m.json", manifest)
    assert json.loads((tmp_path / "m.json").read_text())["version"] == version
    assert read_manifest(tmp_path / "m.json") == manifest


@pytest.mark.parametrize("config", [3, [3], [{"row": "a"}], [{"row": "a", "key": [], "value": ""}]])
def test_damaged_config_is_named(tmp_path, config):
    document = {"version": 2, "requirements": [], "config": config}
    (tmp_path / "m.json").write_text(json.dumps(document))
    with pytest.raises(DshError, match="is damaged"):
        read_manifest(tmp_path / "m.json")
