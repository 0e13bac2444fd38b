"""`POST /mcp`: the Streamable HTTP transport, for the revisions of 2026 and 2025. No hub keeps a session."""

import secrets
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import parse_qs

from meshgate.control.core import Core
from meshgate.errors import (
    A2AError,
    Forbidden,
    InternalError,
    InvalidParams,
    MeshgateError,
    MethodNotFound,
    RateLimited,
    Refused,
    Unauthorized,
    Unavailable,
)
from meshgate.gateway.access.principal import Principal
from meshgate.web.access.cors import as_sent
from meshgate.web.direct.endpoint import Answer, DirectEndpoint, json_answer, refused
from meshgate.web.mcp import catalog, rpc
from meshgate.web.mcp.open_calls import OpenCall, Relay, relay_key
from meshgate.web.mcp.rpc import McpMessage
from meshgate.web.mcp.skill_calls import InboundSkillCall, RemoteSkillCall
from meshgate.web.origins import Environ, Origins
from meshgate.wire import mcp
from meshgate.wire.mcp import Json
from meshgate.wire.text import did_you_mean, quoted

if TYPE_CHECKING:
    from meshgate.web.mcp.member import HttpMember

_CAPABILITIES: Json = {"tools": {}}
_CACHING = {"ttlMs": 5000, "cacheScope": "private"}
_ACCEPTED: Answer = "202 Accepted", [("Content-Length", "0")], b""


class _Scope:
    """The URL's query: `project` and `as` add the mesh tools, and `inbound` limits which are listed."""

    __slots__ = ("inbounds", "member")

    def __init__(self, core: Core, caller: Principal, environ: Environ) -> None:
        query = environ["QUERY_STRING"]
        fields = parse_qs(query, keep_blank_values=True) if query else {}
        self.inbounds = fields.get("inbound")
        self.member: HttpMember | None = None
        if "project" in fields or "as" in fields:
            from meshgate.web.mcp import member

            [project, *_], [name, *_] = fields.get("project", [""]), fields.get("as", [""])
            self.member = member.HttpMember(core, caller, project, name, environ.get("HTTP_TRACEPARENT", ""))

    def has(self, tool: catalog.InboundTool) -> bool:
        return self.inbounds is None or tool.inbound.id in self.inbounds


class McpEndpoint(DirectEndpoint):
    """Answers one JSON-RPC message of MCP for each request."""

    def __init__(self, core: Core, origins: Origins) -> None:
        super().__init__(core, origins)
        self._tools, self._relay = catalog.InboundTools(core.store.live), Relay(core.store)
        self._pages = set(map(as_sent, core.settings.cors_origins))

    def check_caller(self, environ: Environ, caller: Principal) -> None:
        if caller.origin.foreign and self._pages.isdisjoint(("*", environ["HTTP_ORIGIN"])):
            raise Forbidden("A page of another site may use MCP here only if it is in cors_origins.")
        super().check_caller(environ, caller)

    def refusal(self, environ: Environ, error: Refused, message: McpMessage | None = None) -> Answer:
        body = rpc.error_response(message.id if message else None, error)
        if isinstance(error, Unauthorized):
            return refused(body, error, ("WWW-Authenticate", self.door.challenge(environ)))
        if message and message.version and not message.stateless and isinstance(error, A2AError):
            return json_answer(body)  # to a client of 2025, any other status is a fault of the transport
        return refused(body, error)

    def answer(self, environ: Environ, caller: Principal) -> Answer:
        message = McpMessage(self.read_json(environ, caller))
        try:
            message.read(environ)
            if message.id is None or not message.method:
                self.core.access.count(caller)
                self._pass_on(caller, message)
                return _ACCEPTED
            if type(parent := message.meta.get("traceparent")) is str:
                environ["HTTP_TRACEPARENT"] = parent
            scope = _Scope(self.core, caller, environ)
            if message.method == "tools/call":
                return self._call(OpenCall(environ, caller, message, self._relay), scope)
            self.core.access.count(caller)
            return self._describe(caller, message, scope)
        except Refused as error:
            return self.refusal(environ, error, message)

    def _pass_on(self, caller: Principal, message: McpMessage) -> None:
        """Takes a notification or a response to the call that it is about."""
        if message.session and not message.method:
            self._relay.send(relay_key(caller, message.session, "response", message.id), message.body)
        elif message.session and message.method == "notifications/cancelled":
            self._relay.send(
                relay_key(caller, message.session, "cancel", message.params.get("requestId")), {}
            )

    def _describe(self, caller: Principal, message: McpMessage, scope: _Scope) -> Answer:
        about: Json = {"capabilities": _CAPABILITIES}
        if scope.member:
            about["instructions"] = scope.member.instructions
        match message.method, message.stateless:
            case "tools/list", stateless:
                result = {"tools": self._definitions(caller, scope)} | (_CACHING if stateless else {})
            case "server/discover", True:
                result = about | _CACHING | {"supportedVersions": rpc.VERSIONS}
            case "ping", False:
                result = {}
            case "initialize", False:
                asked = message.params.get("protocolVersion")
                version = asked if asked in mcp.HANDSHAKE_VERSIONS else mcp.HANDSHAKE_VERSIONS[0]
                session = secrets.token_urlsafe(16) + rpc.ELICITS * mcp.can_elicit(
                    message.params.get("capabilities")
                )
                result = about | {"protocolVersion": version, "serverInfo": rpc.SERVER}
                return json_answer(message.result(result), headers=[("Mcp-Session-Id", session)])
            case _:
                raise MethodNotFound(f"This server has tools alone, and no method {quoted(message.method)}.")
        return json_answer(message.result(result))

    def _definitions(self, caller: Principal, scope: _Scope) -> list[Json]:
        usable = [one.id for one in self.core.access.usable_inbounds(caller)]
        for named in set(scope.inbounds or ()).difference(usable, [""]):
            hint = did_you_mean(named, usable)
            raise InvalidParams(f"inbound: {quoted(named)} is not one that this caller may use.{hint}")
        allowed, own = set(usable), self._tools.all()
        remote = catalog.outbound_tools(self.core.store.live, caller)
        return [
            *(scope.member.definitions() if scope.member else ()),
            *(tool.definition() for tool in own.values() if tool.inbound.id in allowed and scope.has(tool)),
            *(mcp.tool_definition(tool.spec) for name, tool in remote.items() if name not in own),
        ]

    def _call(self, call: OpenCall, scope: _Scope) -> Answer:
        params, member = call.message.params, scope.member
        name, arguments = params.get("name"), params.get("arguments")
        if type(name) is not str or not (arguments is None or type(arguments) is dict):
            raise InvalidParams("tools/call takes the tool's name, and its arguments as an object.")
        if member and member.offers(name):
            self.core.access.count(call.caller)
            return call.answer(partial(_for_the_model, partial(member.call, call, name), arguments or {}))
        work = partial(_for_the_model, self._skill(call, scope, name), arguments or {})
        return call.answer((lambda: member.with_mail(call, work())) if member else work)

    def _skill(self, call: OpenCall, scope: _Scope, name: str) -> Callable[[Json], Json]:
        if (tool := self._tools.get(name)) and scope.has(tool):
            admitted = self.door.admit(call.environ, tool.inbound, call.caller)
            return InboundSkillCall(self.core, call, tool, admitted).run
        self.core.access.count(call.caller)
        if remote := catalog.outbound_tools(self.core.store.live, call.caller).get(name):
            return RemoteSkillCall(self.core, call, remote).run
        hint = did_you_mean(name, [one["name"] for one in self._definitions(call.caller, scope)])
        raise InvalidParams(f"There is no tool {quoted(name)}.{hint}")


def _for_the_model(run: Callable[[Json], Json], arguments: Json) -> Json:
    """Runs a tool. An error that a model can correct becomes a result; one for its client stays an error."""
    try:
        return run(arguments)
    except (Unauthorized, RateLimited, Unavailable, InternalError):
        raise
    except MeshgateError as error:
        return mcp.tool_result(str(error), failed=True)
