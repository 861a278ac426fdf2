"""The layer of `dsh config set`, whose values merge key by key into the rows' configs."""

import shlex
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from dsh.core.errors import DshError
from dsh.profiles.generation import Snapshot
from dsh.profiles.manifest import Setting
from dsh.profiles.patches.compose import Layer, Operation, Row
from dsh.profiles.patches.values import dotted, with_value
from dsh.profiles.patches.yaml_reader import parse_value

SET_LAYER = "config set"


def value_of(setting: Setting) -> Any:
    return parse_value(setting.value, f"the set value {dotted((setting.row, *setting.key))}")


def set_layers(
    snapshot: Snapshot, beneath: Mapping[str, Row], left_out: Collection[str]
) -> Iterator[Layer]:
    """Yield a layer for each row with set values, except the rows in `left_out`.

    Each row needs its own layer, so that its relative paths still start from the same directory.
    """
    settings = snapshot.manifest.config
    for name in dict.fromkeys(each.row for each in settings if each.row not in left_out):
        row = beneath.get(name)
        if row is None and name in snapshot.row_suppliers:
            continue  # its bundle is disabled, and the values wait for it
        own = [each for each in settings if each.row == name]
        unset = shlex.join(["config", "unset", name, *(dotted(each.key) for each in own)])
        fix = f"to take back what was set: {snapshot.profile.command(unset)}"
        config = row.config if row else {}
        try:
            for each in own:
                config = with_value(config, each.key, value_of(each))
        except DshError as error:
            yield Layer(SET_LAYER, [], error=DshError(error.message, fix))
            continue
        where = ", ".join(dotted((name, *each.key)) for each in own)
        operation = Operation(name, {"config": config}, where)
        directory = row.setter("config").layer.directory if row else None
        yield Layer(SET_LAYER, [operation], directory, shared=True, merges=True, fix=fix)
