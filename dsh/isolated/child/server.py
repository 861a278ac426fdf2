"""Mount one row on a kernel of its own, and answer dsh's requests, each in a task."""

import asyncio
import os
import re
import sys
import traceback
from functools import partial
from pathlib import Path
from typing import Any, Literal, NoReturn

import dsh
from dsh.core.errors import DshError, describe
from dsh.core.kernel.config import schema_of
from dsh.core.kernel.config_keys import ConfigError
from dsh.core.kernel.importing import load_target, never_cache
from dsh.core.kernel.mounting import Kernel
from dsh.core.kernel.scope import Scope
from dsh.core.kernel.state import Entry, Surroundings
from dsh.core.redaction import REDACTOR
from dsh.core.tools.calls import ToolError
from dsh.core.tools.schema import Schema
from dsh.isolated.child.denials import DenialReporter
from dsh.isolated.child.pipe import Pipe, TooLarge
from dsh.isolated.child.proxies import Unavailable
from dsh.isolated.child.requests import Requests
from dsh.isolated.child.services import IsolatedContext, Services
from dsh.isolated.wire import Message

_OURS = (os.path.dirname(dsh.__file__) + "/", "<")


class Server:
    def __init__(self, pipe: Pipe) -> None:
        self._pipe, self._loop = pipe, asyncio.get_running_loop()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._sent: list[list[Any]] | None = None
        self._requests: Requests | None = None

    def hear(self, message: Message) -> None:
        """Take a message from dsh. This runs on the pipe's thread."""
        if self._requests and (flag := self._requests.cancels.get(message.get("cancel", -1))):
            flag.set()
        self._loop.call_soon_threadsafe(self._begin, message)

    def _begin(self, message: Message) -> None:
        if "cancel" not in message:
            self._tasks[message["id"]] = self._loop.create_task(self._answer(message))
        elif task := self._tasks.get(message["cancel"]):
            self._loop.call_soon(task.cancel)  # let the task start first, so that it replies

    async def _answer(self, request: Message) -> None:
        number = request["id"]
        try:
            if self._requests:
                self._denials.forget()
            ours = {"mount": self._mount, "unload": self._unload}
            answer = ours.get(request["ask"]) or getattr(self._requests, request["ask"])
            value = await answer(request)
            self._send_registrations()
            self._pipe.send(id=number, value=value)
        except BaseException as error:
            data = error_data(error)
            self._denials.failed(error, data["message"])
            try:
                self._pipe.send(id=number, error=data)
            except TooLarge as excess:
                self._pipe.send(id=number, error=error_data(excess))
        finally:
            del self._tasks[number]

    async def _mount(self, request: Message) -> Literal["lazy", "eager", "trial"]:
        """Mount the row, and return whether dsh may cache its registrations.

        A `lazy` row may be cached. An `eager` row must start with every boot. A `trial` row knew
        that it was in a trial, so its registrations say nothing about a real boot.
        """
        os.environ.update(request["keys"])
        sys.path[:0] = request["path"]
        never_cache(request["edited"])
        Schema.is_checked_elsewhere = True  # the plugin's pins may have broken jsonschema here
        REDACTOR.tell = lambda name, value: self._pipe.send(secret=[name, value])
        grants, data = request["grants"], request["data"]
        code = [*request["code"], sys.prefix, *filter(None, sys.path)]
        self._denials = denials = DenialReporter(
            grants,
            code,
            [data, request["temp"]],
            request["workspace"],
            request["hidden"],
            lambda grant: self._pipe.send(denied=grant),
        )
        used: set[str] = set()
        home, workspace, directory = (Path(request[x]) for x in ("home", "workspace", "directory"))
        self._kernel = kernel = Kernel(
            Surroundings(home, workspace, trial=request["trial"], explain=explain),
            partial(IsolatedContext, data=Path(data), used=used, changed=self._changed),
            request["row"],
        )
        REDACTOR.sources.clear()  # the stored keys are out of reach
        self._failures: list[str] = []
        kernel.report = self._failures.append
        root = Entry(request["row"], "dsh", object, {})
        self._services = Services(kernel, Scope(kernel, root), denials)
        self._target, self._describes = request["target"], request["describes"]
        entry = root._replace(owner=request["owner"], load=self._load, config=request["config"])
        entry = entry._replace(layer=request["layer"], directory=directory)
        if not request["mounts"]:
            self._load()
        await kernel.mount([entry] if request["mounts"] else [], _raise)
        self._requests = Requests(self._pipe, self._services, kernel.events, workspace)
        if request["trial"] and "trial" in used:
            return "trial"
        is_eager = any(getattr(x.plugin, "eager", False) is True for x in kernel.mounted.values())
        return "eager" if is_eager or used - {"trial"} else "lazy"

    def _load(self) -> object:
        plugin = load_target(self._target)
        if self._describes:  # send it now: a bad config may fail the mount
            self._pipe.send(schema=schema_of(plugin))
        inject = getattr(plugin, "inject", ())
        for name in inject if isinstance(inject, list | tuple | set | frozenset) else ():
            if name not in self._kernel.services:
                raise Unavailable(f"the service {name!r}")
        return plugin

    async def _unload(self, request: Message) -> list[str]:
        self._requests = None  # dsh undoes its own registrations
        await self._kernel.dispose()
        return self._failures

    def _changed(self) -> None:
        self._loop.call_soon_threadsafe(self._send_registrations)

    def _send_registrations(self) -> None:
        if self._requests and (entries := list(self._services.registrations())) != self._sent:
            self._sent = entries
            self._pipe.send(registrations=entries)


def _raise(entry: Entry, error: BaseException) -> NoReturn:
    raise error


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
