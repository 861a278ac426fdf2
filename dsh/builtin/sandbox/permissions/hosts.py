"""Decide which hosts a call may reach, and ask the user about the others."""

import json
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dsh import Ask, Context, Host, ToolCall, ToolError, Web
from dsh.builtin.sandbox.network.gateway import Denial, Gateway
from dsh.builtin.sandbox.permissions.command_rules import NETWORK, question
from dsh.builtin.sandbox.permissions.config import Config

if TYPE_CHECKING:
    from dsh.builtin.sandbox.permissions import Permissions


class HostRules:
    def __init__(self, ctx: Context, config: Config, permissions: "Permissions") -> None:
        self._ctx, self._permissions = ctx, permissions
        self._allowed, self._rules = [*map(Host.parse, config.allow_hosts)], config.rules()
        self._gateways: dict[int, Gateway] = {}

    def guard(self, call: ToolCall) -> str | Ask | None:
        if call.name != "bash" or not call.args.get("hosts") or not self._is_limited(call):
            return None
        try:
            asked = _asked(call)
        except ValueError as error:
            return f"hosts: {error}"
        if not (backend := self._ctx.require("sandbox").backend).grants_hosts:
            return f"{backend.name} cannot grant single hosts here; use network: true"
        # A rule that gives a command the whole network gives it any part.
        if not self._is_read_only(call) and not question(call.args, [NETWORK], self._rules, ""):
            return None
        new = [x for x in asked if not any(each.covers(x) for each in self._standing(call))]
        return self._question(call, new, "the command asks to reach") if new else None

    def gateway(self, call: ToolCall, may_ask: bool) -> Gateway:
        """Make the gateway of a confined call, whose `hosts` the guard has asked about."""

        async def ask(host: Host) -> None:
            asked = self._question(call, [host], "the command is connecting to")
            await self._ctx.approval.require(call, asked)

        if id(call) not in self._gateways:
            weakref.finalize(call, self._gateways.pop, id(call))
        hosts = [*self._standing(call), *_asked(call)]
        self._gateways[id(call)] = gateway = Gateway(hosts, ask if may_ask else None)
        return gateway

    @contextmanager
    def web(self, call: ToolCall) -> Iterator[Web]:
        from dsh.builtin.sandbox.permissions.web import OpenGateway, WebAccess

        async def ask(host: Host) -> None:
            asked = self._question(call, [host], f"{call.name} asks to reach")
            await self._ctx.approval.require(call, asked)

        async def check_rules(host: Host) -> None:
            if (rule := self._permissions.project.rule_for_host(host)) and rule not in approved:
                reason = f"fetching from {host.name} is restricted: {rule.reason}"
                if not rule.asks:
                    raise ToolError(reason, "DENIED")
                await self._ctx.approval.require(call, reason)
                approved.append(rule)

        approved: list[object] = []
        is_open = self._permissions.mode(call.session) == "full-access"
        with (OpenGateway if is_open else Gateway)(self._standing(call), ask) as gateway:
            yield WebAccess(gateway, check_rules)

    def swap_gateway(self, call: ToolCall, gateway: Gateway) -> None:
        """Give a call another, unused gateway to the same hosts."""
        gateway.ask, self._gateways[id(call)] = self._gateways[id(call)].ask, gateway

    def take_denials(self, call: ToolCall) -> list[Denial]:
        """Return what the call's process has been refused since the last time."""
        gateway = self._gateways.get(id(call))
        return gateway.take_denials() if gateway else []

    def _is_limited(self, call: ToolCall) -> bool:
        return self._permissions.confines(call) and not self._permissions.extra(call).network

    def _is_read_only(self, call: ToolCall) -> bool:
        return self._permissions.mode(call.session) == "read-only"

    def _standing(self, call: ToolCall) -> list[Host]:
        return [] if self._is_read_only(call) else self._allowed

    def _question(self, call: ToolCall, hosts: Sequence[Host], lead: str) -> Ask:
        mode = " in read-only mode" * self._is_read_only(call)
        named = ", ".join(f"{host}{' (a local address)' * host.is_local}" for host in hosts)
        always = tuple(f"commands may reach {host}{mode}" for host in hosts)
        return Ask(f"{lead} {named}{mode}", always)


def about_hosts(denials: Sequence[Denial], asked: Sequence[str]) -> str:
    """Return the note for the model on what a command was refused, given its `hosts`."""
    wanted = [str(each.host) for each in denials if not each.answer]
    parts = [f"The sandbox refused a connection: {each.answer}." for each in denials if each.answer]
    parts += [
        f"{x.name} leads to the local address {x.host}, which needs a grant of its own."
        for x in denials
        if x.name
    ]
    if wanted:
        parts.append(
            f"The sandbox refused connections to {', '.join(wanted)}. To ask the user, call again "
            f"with hosts: {json.dumps([*asked, *wanted])}."
        )
    return " ".join(parts)


def _asked(call: ToolCall) -> list[Host]:
    texts = call.args.get("hosts", ()) if call.name == "bash" else ()
    return list(dict.fromkeys(map(Host.parse, texts)))
