"""`settings.yaml`: the saved model."""

from pathlib import Path

from dsh.core.errors import DshError, did_you_mean
from dsh.core.storage import check_version, write_atomic
from dsh.profiles.home import settings_file
from dsh.profiles.patches.compose import Operation
from dsh.profiles.patches.yaml_reader import Map, read_yaml
from dsh.profiles.patches.yaml_writer import to_yaml

VERSION = 1

MODEL_ROW = "agent-default-model"


def read_settings(path: Path) -> list[Operation]:
    document = read_yaml(path)
    if document is None:
        return []
    hint = f"it holds only `{MODEL_ROW}: {{provider: ..., model: ...}}`; rows go in patch.yml"
    if not isinstance(document, Map):
        raise DshError(f"{path}:1: the top level is not a mapping", hint)
    check_version({"version": VERSION} | document, VERSION, path)
    operations = []
    for key, value in document.items():
        where = f"{path}:{document.lines.get(key, 1)}"
        if key not in ("version", MODEL_ROW):
            raise DshError(
                f"{where}: unknown setting {key!r}{did_you_mean(key, [MODEL_ROW])}", hint
            )
        if key == MODEL_ROW:
            if not isinstance(value, dict):
                raise DshError(f"{where}: {MODEL_ROW} must be a mapping", hint)
            operations.append(Operation(MODEL_ROW, {"config": value}, where))
    return operations


def save_model(home: Path, provider: str, model: str) -> None:
    path = settings_file(home)
    if path.exists():
        read_settings(path)  # never write over what this dsh does not understand
    settings = {"version": VERSION, MODEL_ROW: {"provider": provider, "model": model}}
    write_atomic(path.resolve(), to_yaml(settings))
