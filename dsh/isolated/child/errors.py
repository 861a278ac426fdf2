"""Turn a plugin's exception into JSON for the pipe."""

import os
import re
import traceback

import dsh
from dsh.core.errors import DshError, describe
from dsh.core.kernel.config_keys import ConfigError
from dsh.core.tools.calls import ToolError
from dsh.isolated.wire import Message

_OURS = (os.path.dirname(dsh.__file__) + "/", "<")


def error_data(error: BaseException) -> Message:
    data: Message = {"message": explain(error), "trace": "".join(traceback.format_exception(error))}
    if isinstance(error, DshError):
        data["hint"] = error.hint
    if isinstance(error, ToolError):
        data["code"] = error.code
    if isinstance(error, ConfigError):
        data["missing"] = error.missing
    if isinstance(error, ImportError) and error.name == "pydantic" and _is_ours(error):
        data["message"] = "@tool and PluginConfig need pydantic 2, and the plugin pins an older one"
        data["hint"] = "use define_tool, and for Config a model of its own pydantic or a dataclass"
    return data


def explain(error: BaseException) -> str:
    """Describe an error, with the last line of the plugin's own code in its traceback."""
    frames = traceback.extract_tb(error.__traceback__)
    places = [f"{x.filename}:{x.lineno}" for x in frames if not _is_library(x.filename)]
    if isinstance(error, DshError) or not places:
        return describe(error)
    return f"{describe(error)} (at {re.sub(r'.*/(site-packages|fallback)/', '', places[-1])})"


def _is_library(file: str) -> bool:
    is_standard = file.startswith(os.path.dirname(os.__file__)) and "-packages/" not in file
    return is_standard or file.startswith(_OURS)


def _is_ours(error: BaseException) -> bool:
    return traceback.extract_tb(error.__traceback__)[-1].filename.startswith(_OURS)
