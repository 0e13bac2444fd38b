"""The control API, for the commands that use it."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import click
import msgspec

from meshgate.cli import options
from meshgate.cli.context import hub_api, in_slash_line
from meshgate.cli.mesh.transcript import say, say_json
from meshgate.client.http.hub_api import ANSWER_SECONDS, HubApi
from meshgate.errors import BadRequest, HubUnreachable, MeshgateError, Refused
from meshgate.wire.text import quoted

PATH = "/a2a/api"
MAX_TOKEN_BYTES = 8192

View = dict[str, Any]


class Control:
    """A client of one hub's control API, which prints its answers as text or as JSON."""

    def __init__(self, api: HubApi, as_json: bool = False) -> None:
        self.api, self.as_json = api, as_json

    def read(self, name: str = "", /, **query: object) -> Any:
        with _naming_options():
            return self._decoded(self.api.get(f"{PATH}/{name}".rstrip("/"), **query))

    def agents(self) -> list[View]:
        """The inbounds that this token may call. It need not be the admin's."""
        rows: list[View] = self._decoded(self.api.get("/a2a"))["agents"]
        return rows

    def act(self, action: str, seconds: float = ANSWER_SECONDS, /, **fields: Any) -> View:
        """The hub takes a field that is None as not given."""
        with _naming_options():
            answer: View = self._decoded(self.api.post(PATH, {"action": action} | fields, seconds))
        return answer

    def do(self, action: str, /, **fields: Any) -> View:
        """Acts, and says what the hub answered."""
        answer = self.act(action, **fields)
        self.show(answer, lambda _: [answer["message"]])
        return answer

    def panel_link(self) -> str:
        answer = self._decoded(self.api.post("/panel/link", {}))
        if not answer["ok"]:
            raise MeshgateError(answer["message"])
        return f"{self.api.url}{answer['path']}"

    def show(self, value: Any, lines: Callable[[Any], Iterable[str]]) -> None:
        if self.as_json:
            say_json(value)
        else:
            say("\n".join(lines(value)))

    def _decoded(self, body: bytes) -> Any:
        try:
            return msgspec.json.decode(body)
        except ValueError:
            raise HubUnreachable(f"{self.api.url} did not answer with JSON. Is that a hub?") from None


@contextmanager
def _naming_options() -> Iterator[None]:
    """A refusal that begins with the API's name for a field gets the option's name instead."""
    try:
        yield
    except Refused as refusal:
        field, _, why = str(refusal).partition(": ")
        context = click.get_current_context(silent=True)
        for parameter in context.command.params if context else ():
            if field.lower().removesuffix("ms") in _spellings(parameter.name or ""):
                name = (
                    parameter.opts[0]
                    if isinstance(parameter, click.Option)
                    else parameter.human_readable_name
                )
                refusal.args = (f"{name}: {why}",)
        raise


def _spellings(name: str) -> tuple[str, ...]:
    """The API puts `task` or `session` before the filters of those lists, and `Ms` after a duration."""
    plain = name.replace("_", "").removesuffix("ms")
    return plain, f"task{plain}", f"session{plain}"


def controlling(command: Callable[..., object]) -> Callable[..., None]:
    """Adds --json, --hub and --home, and passes their `Control` first."""

    @options.as_json
    @options.hub
    @options.home
    @functools.wraps(command)
    def run(as_json: bool, hub_url: str | None, home: str | None, **arguments: Any) -> None:
        command(Control(hub_api(hub_url, home), as_json), **arguments)

    return run


def action_by_id(group: click.Group, verb: str, about: str, argument: Callable[..., Any]) -> None:
    """Adds the command for an action that takes nothing but an id."""

    @group.command(verb, help=about)
    @argument
    @controlling
    def run(control: Control, id: str) -> None:
        control.do(f"{group.name}.{verb}", id=id)


def id_named(name: str, rows: list[View]) -> str:
    """The id of the only row of that name. An id comes first, and the hub answers for anything else."""
    ids = [row["id"] for row in rows if name in (row["id"], row["name"])]
    if len(ids) > 1 and name not in ids:
        raise BadRequest(f"Several have the name {quoted(name)}. Give the id of one: {', '.join(ids)}.")
    return ids[0] if len(ids) == 1 else name


def names_in(read: str) -> Callable[..., Any]:
    """A callback that lets names stand for the ids of inbounds or outbounds."""

    def resolve(context: click.Context, parameter: click.Parameter, given: Any) -> Any:
        if not given or context.resilient_parsing:
            return given
        rows = Control(hub_api(context.params["hub_url"], context.params["home"])).read(read)
        return [id_named(one, rows) for one in given] if parameter.multiple else id_named(given, rows)

    return resolve


def id_of(read: str, key: str = "id", **settings: Any) -> Callable[..., Any]:
    """An argument that the shell completes from one of the hub's lists."""

    def complete(context: click.Context, _: click.Parameter, start: str) -> list[str]:
        try:
            rows = Control(HubApi(context.params.get("hub_url"), home=context.params.get("home"))).read(read)
        except MeshgateError:
            return []
        return [row[key] for row in rows if row[key].startswith(start)]

    return click.argument(key, shell_complete=complete, **settings)


def secret(context: click.Context, _parameter: click.Parameter, given: str | None) -> str | None:
    """A callback for a token. For `-`, it asks at a terminal, or else reads standard input."""
    if given == "-" and not context.resilient_parsing:
        if in_slash_line():
            raise BadRequest("An /a2a line cannot ask for a token. Use --token-env, or the command line.")
        if sys.stdin.isatty():
            given = click.prompt("Token", hide_input=True, err=True)
        else:
            given = sys.stdin.buffer.read(MAX_TOKEN_BYTES).decode("utf-8-sig", "replace")
    if given is not None and not given.strip():
        raise BadRequest("The token is empty. To do without one, use clear-token.")
    return given


token_option = click.option(
    "--token",
    metavar="TOKEN",
    callback=secret,
    help="A bearer token; - asks for it, or reads standard input.",
)


def token_commands(group: click.Group, argument: Callable[..., Any]) -> None:
    """Adds set-token and clear-token."""

    @group.command("set-token")
    @argument
    @click.argument("token", default="-", callback=secret)
    @controlling
    def set_token(control: Control, id: str, token: str) -> None:
        """Set its bearer token. With no TOKEN, ask for it, or read standard input."""
        control.do(f"{group.name}.setAuth", id=id, token=token)

    @group.command("clear-token")
    @argument
    @controlling
    def clear_token(control: Control, id: str) -> None:
        """Remove its bearer token."""
        control.do(f"{group.name}.setAuth", id=id, token="")


def stacked(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Several options as one decorator."""
    return lambda command: functools.reduce(lambda inner, add: add(inner), reversed(decorators), command)


def camel(fields: View) -> View:
    """Options under the names that the control API has for them."""
    return {
        first + "".join(map(str.title, rest)): value
        for name, value in fields.items()
        for first, *rest in [name.split("_")]
    }
