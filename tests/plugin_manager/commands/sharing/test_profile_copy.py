import shutil
import subprocess

from tests.support.crashes import sabotaged
from tests.support.packages import REPORTER, wheel
from tests.support.profiles import directory


def test_a_copy_works_with_its_original_gone(dsh):
    code = REPORTER + "\ndef main():\n    import sys, pydantic; print(sys.prefix)\n"
    dsh("plugin", "add", wheel(dsh.root, "a", code=code, scripts=["a=a:main"]), "--set", "a.x=1")
    dsh.write(directory(dsh) / "plugin-data/a/notes", "kept")
    shared = dsh.write("shared.yml", "- {id: a, config: {y: 2}}")
    (directory(dsh) / "patch.yml").unlink()
    (directory(dsh) / "patch.yml").symlink_to(shared)

    sabotaged(dsh, "kill", r"os.rename .*/two$", "profile", "copy", "headless", "two", code=-9)
    assert not directory(dsh, "two").exists()
    assert "was not copied" in dsh("profile", "copy", "headless", "two").stderr
    assert not (directory(dsh, "two") / "plugin-data").exists()
    assert "exists already" in dsh("profile", "copy", "headless", "two", code=1).stderr
    dsh("profile", "copy", "headless", "three", "--with-data")
    assert (directory(dsh, "three") / "plugin-data/a/notes").read_text() == "kept"

    shutil.rmtree(directory(dsh))
    shared.unlink()
    assert dsh.value("a", args=["--profile", "two"])["config"] == {"x": 1, "y": 2}
    [script] = directory(dsh, "two").glob("generations/1/envs/*/bin/a")
    prefix = subprocess.run([script], capture_output=True, text=True, check=True).stdout
    assert prefix.strip() == str(script.parents[1])
    assert list(directory(dsh, "two").glob("wheels/*/a-1.0-*.whl"))
