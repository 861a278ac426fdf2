"""The reader of server.json, which lists the ways to run a server. dsh takes one of them."""

import re
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic.alias_generators import to_camel

from dsh.core.errors import DshError
from dsh.plugin_manager.fetch.formats import mcp_json
from dsh.plugin_manager.fetch.formats.description import Description, Omission, Option, as_name
from dsh.plugin_manager.fetch.formats.detect import SERVER_FILE
from dsh.plugin_manager.fetch.formats.files import one_line, read_object
from dsh.plugin_manager.fetch.formats.layouts import Layout
from dsh.plugin_manager.fetch.formats.mcp.mcpb import SERVER
from dsh.plugin_manager.fetch.formats.options import prefixed
from dsh.plugin_manager.fetch.formats.servers import Unsupported

_LAYOUT = Layout("", (), {}, options="variables")

# First what dsh can lock and confine, and last what needs the grant `all` or fetches as it runs.
_PREFERENCE = ("npm", "pypi", "mcpb", "streamable-http", "sse", "oci", "nuget")

# A package of these is taken from the user's own index, which may be a mirror.
_PUBLIC = r"(.*\.)?(npmjs\.(org|com)|pypi\.org|docker\.io|nuget\.org)"

_GENERIC = r"(mcp-?)?(server)?"


class _Model(BaseModel):
    """The first schemas had snake_case names. Unknown fields only describe the server."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, extra="ignore")


class _Input(_Model):
    """An argument, a variable, a header, or a `{name}` within one of those."""

    type: str = ""
    name: str = ""
    value_hint: str = ""
    value: str | None = None
    default: str | None = None
    description: str = ""
    is_required: bool = False
    is_secret: bool = False
    is_repeated: bool = False
    variables: dict[str, "_Input"] = {}

    @field_validator("value", "default", mode="before")
    @classmethod
    def _as_text(cls, value: object) -> object:
        return str(value).lower() if isinstance(value, int | float) else value


class _Transport(_Model):
    type: str = Field("stdio", validation_alias=AliasChoices("type", "transport_type"))
    url: str = ""
    headers: list[_Input] = []
    variables: dict[str, _Input] = {}


class _Package(_Model):
    registry_type: str
    identifier: Annotated[str, Field(pattern=r"^[\w@][^\s$]*$")]
    version: Annotated[str, Field(pattern=r"^[\w.+!:-]*$")] = ""
    registry_base_url: str = ""
    file_sha256: Annotated[str, Field(pattern=r"^([0-9a-fA-F]{64})?$")] = ""
    transport: _Transport = _Transport.model_validate({})
    runtime_arguments: list[_Input] = []
    package_arguments: list[_Input] = []
    environment_variables: list[_Input] = []


class _ServerJson(_Model):
    name: str
    version: str = ""
    description: str = ""
    packages: list[_Package] = []
    remotes: list[_Transport] = []


def read(root: Path) -> Description:
    try:
        document = _ServerJson.model_validate(_without_nulls(read_object(root, SERVER_FILE)))
    except ValidationError as error:
        first = error.errors()[0]
        message = f"{'.'.join(map(str, first['loc']))} of {SERVER_FILE}: {first['msg']}"
        raise DshError(one_line(message), "its author must correct that") from None
    name = names_for(document.name)[0]
    about = Description(name, one_line(document.version), one_line(document.description))
    about = about._replace(included=[SERVER_FILE], sources=[SERVER_FILE])
    taken, left_out = "", list[Omission]()
    ways: list[_Package | _Transport] = [*document.packages, *document.remotes]
    for way in sorted(ways, key=_rank):
        title = f"its {_kind(way)} {'package' if isinstance(way, _Package) else 'remote'}"
        try:
            if taken:
                raise Unsupported(f"dsh runs the same server from {taken}")
            about, taken = _with_server(about, root, way), title
        except DshError as error:
            left_out.append(Omission(title, error.message, not isinstance(error, Unsupported)))
    return about._replace(left_out=[*about.left_out, *left_out])


def names_for(server: str) -> list[str]:
    """Name a plugin after `com.example/weather`: `weather`, or with its owner if that is taken."""
    space, _, last = server.rpartition("/")
    labels = space.split(".")
    owner = labels[-1] if space.startswith("io.github.") else labels[:2][-1]
    if re.fullmatch(_GENERIC, as_name(last)):
        return [as_name(owner or last), as_name(server)]
    return [as_name(last), as_name(f"{owner}-{last}"), as_name(server)]


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _kind(way: _Package | _Transport) -> str:
    return way.registry_type if isinstance(way, _Package) else way.type


def _rank(way: _Package | _Transport) -> int:
    return (*_PREFERENCE, _kind(way)).index(_kind(way))


def _with_server(about: Description, root: Path, way: _Package | _Transport) -> Description:
    inputs = _Inputs(about.name)
    entry: dict[str, Any]
    if isinstance(way, _Transport):
        headers = {x.name: inputs.text(x, x.name) for x in way.headers}
        url = inputs.filled(way.url, way.variables)
        entry = {"type": way.type, "url": url, "headers": headers}
    elif way.transport.type != "stdio":
        raise Unsupported("it listens on a port, and dsh starts only servers that speak stdio")
    elif way.registry_type == "mcpb":  # its own manifest says how it runs
        digest = f"#sha256={way.file_sha256.lower()}" if way.file_sha256 else ""
        return about._replace(bundles=[way.identifier + digest])
    else:
        entry, about = _launcher(way, inputs), about._replace(sha256=way.file_sha256.lower())
    options = list(inputs.options.values())
    servers, left_out = mcp_json.read(root, [{"mcpServers": {SERVER: entry}}], _LAYOUT, {}, options)
    if not servers:
        raise DshError(left_out[0].why)
    variables = sorted(mcp_json.required_variables(servers.values()))
    return about._replace(servers=servers, options=options, variables=variables)


def _launcher(package: _Package, inputs: "_Inputs") -> dict[str, Any]:
    env = {x.name: inputs.text(x, x.name, is_variable=True) for x in package.environment_variables}
    # A launcher's own switches, such as `--rm`, are often marked as required.
    switches = [
        x.model_copy(update={"is_required": False}) if x.type == "named" else x
        for x in package.runtime_arguments
    ]
    before, after = inputs.words(switches), inputs.words(package.package_arguments)
    name, base = package.identifier, package.registry_base_url
    version = "" if package.version == "latest" else package.version
    versioned = f"{name}@{version}" if version else name
    # By its name alone, a private package would be taken from a stranger.
    base = "" if re.fullmatch(_PUBLIC, urlsplit(base).hostname or "") else base
    match package.registry_type:
        case "npm":
            options = [x for x in before if x not in ("-y", "--yes")]
            words = ["npx", "-y", *[f"--registry={base}"] * bool(base)]
            words += _with_package(options, name, versioned)
        case "pypi":
            words = ["uvx", *[f"--default-index={base}"] * bool(base)]
            words += _with_package(before, name, versioned)
        case "oci":
            has_tag = re.search(r"[:@][^/]*$", name) or not version
            host = f"{urlsplit(base).netloc}/" if base else ""
            image = host + name.removeprefix(host) + ("" if has_tag else f":{version}")
            options = [x for x in before if x not in ("run", "-i", "--rm")]
            passed = [word for variable in env for word in ("-e", variable)]
            words = ["docker", "run", "-i", "--rm", *options, *passed, image]
        case "nuget":
            words = ["dnx", *before, versioned, "--yes", *[f"--source={base}"] * bool(base), "--"]
        case _:
            raise Unsupported("dsh has no launcher for that kind of package")
    return {"command": words[0], "args": [*words[1:], *after], "env": env}


def _with_package(options: list[str], name: str, versioned: str) -> list[str]:
    """Add the package to a launcher's options, unless they name it, and perhaps its command too."""
    if not any(
        x in ("--from", "--package", "-p") and y.startswith(name) for x, y in pairwise(options)
    ):
        return [*(each for each in options if each not in (name, versioned)), versioned]
    has_command = len(options) > 2 and not any(each.startswith("-") for each in options[-2:])
    return options if has_command else [*options, name]


class _Inputs:
    """Turns what a server asks its user for into options, and into placeholders for those."""

    def __init__(self, plugin: str) -> None:
        self._plugin = plugin
        self.options: dict[str, Option] = {}

    def words(self, arguments: list[_Input]) -> list[str]:
        words: list[str] = []
        for number, each in enumerate(arguments, 1):
            key = (each.name.lstrip("-") if each.type == "named" else "") or each.value_hint
            is_asked = each.value or each.default or each.description or each.value_hint
            is_switch = each.type == "named" and not (
                is_asked or each.is_secret or each.is_required
            )
            text = "" if is_switch else self.text(each, key or each.name or f"argument_{number}")
            if each.type != "named":
                words.append(text)
            elif any(f"${{{x.variable}}}" in text for x in self.options.values() if x.is_list):
                words.append(f"{each.name}={text}")  # one word, to be repeated or left out whole
            else:
                words += [each.name, text] if text else [each.name]
        return words

    def text(self, each: _Input, key: str, *, is_variable: bool = False) -> str:
        """Return an input's fixed value, or else the placeholder of a new option."""
        if each.value is not None:
            return self.filled(each.value, each.variables)
        is_named = is_variable and re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII)
        variable = key if is_named else prefixed(key, {"name": self._plugin})
        default = each.default or (None if each.is_required else "")
        is_list = each.is_repeated or default == ""
        self.options[variable] = Option(variable, variable, default, each.is_secret, is_list)
        return f"${{{variable}}}"

    def filled(self, text: str, variables: Mapping[str, _Input]) -> str:
        def value(match: re.Match[str]) -> str:
            return self.text(variables[match[1]], match[1]) if match[1] in variables else match[0]

        return re.sub(r"\{([^{}]+)\}", value, text)
