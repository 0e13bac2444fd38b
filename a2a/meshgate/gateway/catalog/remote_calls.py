"""Talks to the outbounds: reads their cards, and calls them."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import gevent
from gevent.lock import Semaphore
from msgspec.structs import replace

from meshgate.client.a2a.result import Result
from meshgate.client.a2a.stream import ResultBuilder
from meshgate.client.files import File
from meshgate.client.http.request import NO_LIMIT
from meshgate.client.http.urls import origin_of, shown
from meshgate.errors import NotFound, RemoteError, RemoteTimeout, SetupError, TaskFailed, Unavailable
from meshgate.gateway.catalog import off_loop, outbound_secrets, outbounds, remote_files
from meshgate.gateway.stats import Stats
from meshgate.settings import Settings
from meshgate.storage.cluster.hubs import Cluster
from meshgate.storage.rows import Outbound, RemoteContext, Task
from meshgate.storage.store import Store
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, conversion, states
from meshgate.wire.files import FILES_EXTENSION
from meshgate.wire.text import did_you_mean, new_id, now_us, quoted
from meshgate.wire.tools import ToolRequest, ToolResult

if TYPE_CHECKING:
    from meshgate.client.a2a.remote import RemoteAgent

NO_OUTPUT = "(remote agent returned no output)"
CARD_SECONDS = 15.0
CANCEL_SECONDS = 15.0
CANCELS_AT_ONCE = 16
TOUCH_US = 60_000_000  # how often a context in use is marked as such, so that pruning leaves it
RETRY_SECONDS = 30.0  # a remote that has failed is tried again sooner than the refresh
# How a remote may refuse a context that it no longer knows. The next call then begins another.
_FORGOTTEN = ("invalid_params", "invalid_request", "task_not_found", "not_found")
# Failures of a call that show the outbound, and not that one message, to be at fault.
_UNREACHED = ("dns", "refused", "unreachable", "tls", "disconnected")
_BAD_CARD = ("not_a_card", "no_interface", "signature")
_BROKEN = (
    *_UNREACHED,
    *_BAD_CARD,
    "auth",
    "token",
    "unauthorized",
    "forbidden",
    "not_found",
    "redirect",
    "unavailable",
)


class RemoteSetup(NamedTuple):
    """All that an outbound's client is made from."""

    card_url: str
    token: str | None
    headers: dict[str, str]
    oauth: dict[str, str]  # with `client_secret`
    endpoint: str
    extensions: list[str]
    card_keys: str

    def client(self, timeout: float) -> "RemoteAgent":
        from meshgate.client.a2a.remote import RemoteAgent

        try:
            off_loop.preload("meshgate.client.a2a.transport")  # a hub with no outbounds never loads requests
            return RemoteAgent(
                self.card_url,
                self.token,
                timeout,
                headers=self.headers,
                auth=_oauth_client(self.oauth) if self.oauth else None,
                extensions=self.extensions or None,
                verify_card=self.card_keys or None,
                endpoint=self.endpoint,
                _parse=off_loop.parse,
            )
        except SetupError as error:
            raise RemoteError(str(error), "auth") from None


class Remotes:
    """A hub's clients for its outbounds, one each."""

    def __init__(self, store: Store, cluster: Cluster, stats: Stats, settings: Settings) -> None:
        self._store, self._cluster, self._stats, self._settings = store, cluster, stats, settings
        self._clients: dict[str, tuple[tuple[RemoteSetup, int], RemoteAgent]] = {}
        self._tried: dict[str, float] = {}
        self._cancels = Semaphore(CANCELS_AT_ONCE)

    def timeout(self, outbound: Outbound) -> float:
        return (outbound.timeout_ms or self._settings.default_timeout_ms) / 1000

    def discover(self, setup: RemoteSetup) -> tuple[a2a.AgentCard, str]:
        """The card and the endpoint that would be used. Nothing is stored."""
        with closing(setup.client(CARD_SECONDS)) as remote:
            return _card_of(remote), remote.endpoint

    def refresh(self, outbound_id: str) -> Outbound:
        """Reads the card again. A failure is stored as `last_error`, and the last good card stays."""
        seen = outbounds.need(self._store.live, outbound_id)
        self._tried[seen.id] = time.monotonic()
        began, news = now_us(), dict[str, Any]()
        mended = set[str]()  # the causes of a failed call that a good card clears
        try:
            setup = self._setup(seen)
            remote = setup.client(min(self.timeout(seen), CARD_SECONDS))
            news.update(card=_card_of(remote), card_at=began)
            same_server = origin_of(remote.endpoint) == origin_of(remote.url)
            mended.update(("", "auth", *_BAD_CARD), _UNREACHED if same_server else ())
        except RemoteError as error:
            news.update(last_error=_storable(error))

        def write(tx: Tx) -> Outbound:
            outbound = outbounds.need(tx.live, outbound_id)
            if _target(outbound) != _target(seen) or outbound.card_at > began:
                return outbound
            if "card" in news:  # this client has the card, so calls go on if it is later unreadable
                tx.after(lambda: self._clients.update({seen.id: ((setup, began), remote)}))
            if outbound.call_error in mended:  # a good card says nothing of the other causes
                outbound = replace(outbound, last_error="", call_error="")
            return tx.put(replace(outbound, **news, call_error=outbound.call_error if mended else ""))

        return self._store.write(write)

    def refresh_those_due(self) -> None:
        every = self._settings.outbound_refresh_ms / 1000
        for outbound in self._store.live.all(Outbound) if self._cluster.leads else ():
            tried = self._tried.get(outbound.id)
            pause = min(every, RETRY_SECONDS) if outbound.last_error else every
            if outbound.enabled and (tried is None or 0 < pause < time.monotonic() - tried):
                self._tried[outbound.id] = time.monotonic()
                gevent.spawn(self._refresh_quietly, outbound.id)
        for gone in [key for key in self._tried | self._clients if not self._store.live.get(Outbound, key)]:
            self._tried.pop(gone, None)
            self._clients.pop(gone, None)

    def call_tool(
        self,
        name: str,
        request: ToolRequest,
        conversation: str,
        *,
        preset: str | None = None,
        chain: str = "",
        task: str = "",
        traceparent: str = "",
    ) -> ToolResult:
        tools = outbounds.tools(self._store.live, preset)
        if name not in tools:
            raise NotFound(f"There is no tool {quoted(name)}.{did_you_mean(name, tools)}")
        parts = request.message_parts
        tool = tools[name]
        skill = {"skill": tool.skill} if tool.outbound.card and tool.outbound.card.skills else {}
        result = self.call(
            tool.outbound, parts, conversation, request.task_id, skill, chain, task, traceparent
        )
        kept = [part for part in result.parts if part.text is None]
        return ToolResult(_told(result), result.state, result.task_id, kept)

    def call(
        self,
        outbound: Outbound,
        parts: list[a2a.Part],
        conversation: str,
        remote_task: str,
        metadata: dict[str, Any],
        chain: str,
        task: str,
        traceparent: str = "",
    ) -> Result:
        """Sends a message, and waits for its result. Killing the calling greenlet cancels the remote task."""
        key = outbound.id, conversation
        known = self._store.read(lambda db: db.get(RemoteContext, key)) if conversation else None
        metadata = metadata | ({a2a.CHAIN_KEY: chain} if chain else {})
        context = known.context_id if known and not remote_task else ""
        message = a2a.Message(new_id(), "ROLE_USER", parts, context, remote_task, metadata or None)
        try:
            with self._counted(outbound, task):
                result = self._exchange(outbound, message, self._store.live.get(Task, task), traceparent)
        except RemoteError as error:
            if error.cause in _BROKEN:
                self._record(outbound, error)
            if known and context and error.cause in _FORGOTTEN:
                self._write(lambda tx: tx.delete(known))
            raise
        self._record(outbound, None)
        is_stored = known and known.context_id == result.context_id and now_us() - known.updated < TOUCH_US
        if conversation and result.context_id and result.context_id.isprintable() and not is_stored:
            self._write(lambda tx: tx.put(RemoteContext(*key, result.context_id, tx.now())))
        return result

    def cancel(self, outbound: Outbound, remote_task: str, task: str) -> None:
        """Nobody waits for this, so a failure goes to the audit alone."""
        with self._cancels, suppress(RemoteError), self._counted(outbound, task):
            self._remote(outbound).cancel(remote_task, timeout=CANCEL_SECONDS)

    def _exchange(
        self, outbound: Outbound, message: a2a.Message, task: Task | None, traceparent: str
    ) -> Result:
        """Large files cross with a task that is the outbound's own. A tool call has only inline ones."""
        remote, files = self._remote(outbound), list[File]()
        own = task if task and task.executor == "remote" else None
        if own and any(part.url for part in message.parts):
            by_reference = any(one.uri == FILES_EXTENSION for one in remote.card.capabilities.extensions)
            limit = NO_LIMIT if by_reference else self._settings.max_body_bytes
            parts, files = remote_files.outgoing(self._store, own, message.parts, limit)
            message = replace(message, parts=parts)
        events = remote.events(message, timeout=self.timeout(outbound), files=files, traceparent=traceparent)
        with closing(events):
            result = ResultBuilder(events, remote.file_of).result()
        return remote_files.stored_here(self._store, self._settings, own, result) if own else result

    def _record(self, called: Outbound, error: RemoteError | None) -> None:
        """The outbound's state follows its last call. Only a change is written."""
        cause = error.cause if error else ""

        def write(tx: Tx) -> None:
            if (outbound := tx.get(Outbound, called.id)) and _target(outbound) == _target(called):
                tx.put(replace(outbound, call_error=cause, last_error=_storable(error) if error else ""))

        if (now := self._store.live.get(Outbound, called.id)) and now.call_error != cause:
            with suppress(Unavailable):
                self._store.write(write)

    def _write(self, change: Callable[[Tx], object]) -> None:
        """The remote has run the call, so a hub that is stopping must not ask for it again."""
        with suppress(Unavailable):
            self._store.write_with_retries(change)

    @contextmanager
    def _counted(self, outbound: Outbound, task: str) -> Iterator[None]:
        began, fault = time.monotonic(), ""
        try:
            yield
        except (RemoteError, TaskFailed) as error:
            fault = str(error)
            raise
        finally:
            self._stats.outbound_call(outbound.id, task, int((time.monotonic() - began) * 1e6), fault)

    def _remote(self, outbound: Outbound) -> "RemoteAgent":
        """The row is read again: if it has moved, its new secrets must not go to its old address."""
        outbound = self._store.live.get(Outbound, outbound.id) or outbound
        key = self._setup(outbound), outbound.card_at
        cached = self._clients.get(outbound.id)
        if cached is None or cached[0] != key:
            cached = self._clients[outbound.id] = key, key[0].client(self.timeout(outbound))
        return cached[1]

    def _setup(self, outbound: Outbound) -> RemoteSetup:
        live = self._store.live
        return RemoteSetup(
            outbound.card_url,
            outbound_secrets.token(live, outbound),
            outbound_secrets.headers(live, outbound),
            outbound.oauth
            and outbound.oauth | {"client_secret": outbound_secrets.client_secret(live, outbound)},
            outbound.endpoint,
            outbound.extensions,
            outbound.card_keys,
        )

    def _refresh_quietly(self, outbound_id: str) -> None:
        with suppress(NotFound, Unavailable):
            self.refresh(outbound_id)


def _oauth_client(fields: dict[str, str]) -> object:
    off_loop.preload("meshgate.client.http.oauth")
    from meshgate.client.http.oauth import ClientCredentials

    return ClientCredentials(**fields)


def _card_of(remote: "RemoteAgent") -> a2a.AgentCard:
    try:
        return remote.card
    except RemoteTimeout:
        text = f"{shown(remote.url)} did not give its card before the timeout of {remote.timeout:g} s."
        raise RemoteTimeout(f"{text} Check that it is running.", "timeout") from None


def _target(outbound: Outbound) -> tuple[str, ...]:
    """If this has changed, what a request found out is about another remote."""
    return outbound.card_url, outbound.endpoint, outbound.card_keys


def _storable(error: RemoteError) -> str:
    return str(error).replace("\0", " ")


def _told(result: Result) -> str:
    """The result as a model reads it."""
    if result.state in states.UNSUCCESSFUL:
        ending = "" if result.state == states.FAILED else f" ({result.state})"
        return f"Remote agent task failed: {result.status_text or 'no reason was given'}{ending}"
    if result.state in states.INTERRUPTED:
        return f"[remote agent {result.state} task={result.task_id}] {result.status_text}"
    lines = [
        f"[file {quoted(part.filename)}, {part.media_type or 'unknown type'}, {len(part.raw)} bytes]"
        if part.raw is not None
        else conversion.to_mesh([part])[0]
        for part in result.parts
    ]
    text = "\n".join(lines)
    return text if text.strip() else NO_OUTPUT
