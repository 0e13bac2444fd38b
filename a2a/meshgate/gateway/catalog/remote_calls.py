"""Talks to the outbounds: reads their cards, and calls them."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import gevent
from gevent.lock import Semaphore
from msgspec.structs import replace

from meshgate.client.a2a.result import Result
from meshgate.client.a2a.stream import Outcome
from meshgate.errors import NotFound, RemoteError, TaskFailed, Unavailable
from meshgate.gateway.catalog import credentials, outbounds
from meshgate.gateway.stats import Stats
from meshgate.settings import Settings
from meshgate.storage.cluster.hubs import Cluster
from meshgate.storage.rows import Outbound, RemoteContext
from meshgate.storage.store import Store
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, conversion, states
from meshgate.wire.text import did_you_mean, new_id, now_us, quoted
from meshgate.wire.tools import ToolRequest, ToolResult

if TYPE_CHECKING:
    from meshgate.client.a2a.remote import RemoteAgent

NO_OUTPUT = "(remote agent returned no output)"
CARD_SECONDS = 15.0
CANCEL_SECONDS = 15.0
CANCELS_AT_ONCE = 16
RETRY_SECONDS = 30.0  # a remote that has failed is tried again sooner than the refresh
# How a remote may refuse a context that it no longer knows. The next call then begins another.
_FORGOTTEN = ("invalid_params", "invalid_request", "task_not_found", "not_found")


class Remotes:
    def __init__(self, store: Store, cluster: Cluster, stats: Stats, settings: Settings) -> None:
        self._store, self._cluster, self._stats, self._settings = store, cluster, stats, settings
        self._clients: dict[str, tuple[tuple[Any, ...], RemoteAgent]] = {}
        self._tried: dict[str, float] = {}
        self._cancels = Semaphore(CANCELS_AT_ONCE)

    def timeout(self, outbound: Outbound) -> float:
        return (outbound.timeout_ms or self._settings.default_timeout_ms) / 1000

    def discover(self, url: str, token: str | None) -> tuple[a2a.AgentCard, str]:
        """The card and the endpoint that would be used. Nothing is stored."""
        with closing(_client(outbounds.check_url(url), token, CARD_SECONDS)) as remote:
            return remote.card, remote.endpoint

    def refresh(self, outbound_id: str) -> Outbound:
        """Reads the card again. A failure is stored as `last_error`, and the last good card stays."""
        seen = outbounds.need(self._store.live, outbound_id)
        self._tried[seen.id] = time.monotonic()
        began, news = now_us(), dict[str, Any]()
        try:
            setup = seen.card_url, self._token(seen)
            remote = _client(*setup, min(self.timeout(seen), CARD_SECONDS))
            news.update(card=remote.card, card_at=began, last_error="")
            self._clients[seen.id] = (*setup, began), remote  # it has the card, should that go missing
        except RemoteError as error:
            news.update(last_error=str(error).replace("\0", " "))

        def write(tx: Tx) -> Outbound:
            outbound = outbounds.need(tx.live, outbound_id)
            overtaken = outbound.card_url != seen.card_url or outbound.card_at > began
            return outbound if overtaken else tx.put(replace(outbound, **news))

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
    ) -> ToolResult:
        tools = outbounds.tools(self._store.live, preset)
        if name not in tools:
            raise NotFound(f"There is no tool {quoted(name)}.{did_you_mean(name, tools)}")
        parts = [a2a.Part(request.prompt), *request.parts]
        tool = tools[name]
        result = self.call(
            tool.outbound, parts, conversation, request.task_id, {"skill": tool.skill}, chain, task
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
    ) -> Result:
        """Killing the greenlet that is in here cancels the remote task."""
        key = outbound.id, conversation
        known = self._store.read(lambda db: db.get(RemoteContext, key)) if conversation else None
        metadata = metadata | ({a2a.CHAIN_KEY: chain} if chain else {})
        context = known.context_id if known and not remote_task else ""
        message = a2a.Message(new_id(), "ROLE_USER", parts, context, remote_task, metadata or None)
        try:
            with self._counted(outbound, task):
                result = self._exchange(outbound, message)
        except RemoteError as error:
            if known and context and error.cause in _FORGOTTEN:
                self._store.write_with_retries(lambda tx: tx.delete(known))
            raise
        if (
            conversation
            and result.context_id.isprintable()
            and result.context_id not in ("", known and known.context_id)
        ):
            self._store.write_with_retries(
                lambda tx: tx.put(RemoteContext(*key, result.context_id, tx.now()))
            )
        return result

    def cancel(self, outbound: Outbound, remote_task: str, task: str) -> None:
        """Nobody waits for this, so a failure goes to the audit alone."""
        with self._cancels, suppress(RemoteError), self._counted(outbound, task):
            self._remote(outbound).cancel(remote_task, timeout=CANCEL_SECONDS)

    def _exchange(self, outbound: Outbound, message: a2a.Message) -> Result:
        with closing(self._remote(outbound).events(message, timeout=self.timeout(outbound))) as events:
            return Outcome(events).result()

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
        setup = outbound.card_url, self._token(outbound)
        cached = self._clients.get(outbound.id)
        if cached is None or cached[0] != (*setup, outbound.card_at):
            remote = _client(*setup, self.timeout(outbound))
            cached = self._clients[outbound.id] = (*setup, outbound.card_at), remote
        return cached[1]

    def _token(self, outbound: Outbound) -> str | None:
        name = credentials.name_in_force(outbound)
        token = credentials.presented(self._store.live, name) if name else None
        if name and not token:
            raise RemoteError(f"The token {name} is not set. Set it, or give the outbound a token.", "auth")
        return token

    def _refresh_quietly(self, outbound_id: str) -> None:
        with suppress(NotFound, Unavailable):
            self.refresh(outbound_id)


def _client(url: str, token: str | None, timeout: float) -> "RemoteAgent":
    from meshgate.client.a2a.remote import RemoteAgent  # a hub with no outbounds never loads requests

    return RemoteAgent(url, token=token, timeout=timeout)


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
