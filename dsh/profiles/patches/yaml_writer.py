"""Write YAML that reads back the same under version 1.1 and 1.2."""

import math
import re
from typing import Any

import yaml

from dsh.profiles.patches.yaml_reader import FLOAT, INTEGER, Env, Map, Seq


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_env(dumper: _Dumper, env: Env) -> yaml.Node:
    if env.default:
        return dumper.represent_sequence("!env", [env.name, *env.default], flow_style=True)
    return dumper.represent_scalar(env.tag, env.name)


_Dumper.add_representer(Env, _represent_env)
_Dumper.add_representer(Map, _Dumper.represent_dict)
_Dumper.add_representer(Seq, _Dumper.represent_list)
# Text such as 1e3 or 09 is a number only in 1.2; knowing that, the dumper quotes it.
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(f"(?:{INTEGER}|{FLOAT})$"), list("0123456789+-.")
)


def to_yaml(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)


def to_yaml_value(value: object) -> str:
    """Write one value in flow style. It is dumped inside a list, or a scalar would get `...`."""
    text = yaml.dump(
        [value],
        Dumper=_Dumper,
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=True,
        width=math.inf,
    )
    return text.strip()[1:-1]
