"""A blocking client for any A2A agent."""

import builtins
import contextlib
import os
from collections.abc import Generator, Iterable, Mapping
from typing import Any, Self, TypedDict, Unpack

from msgspec.structs import replace

from meshgate.client.a2a import cards, large_files
from meshgate.client.a2a.batch import CallBatch
from meshgate.client.a2a.credentials import RemoteCredentials
from meshgate.client.a2a.follow import CANCEL_SECONDS, OnTask
from meshgate.client.a2a.known import KnownAgent, TaskEvents, is_uri
from meshgate.client.a2a.leniency import output
from meshgate.client.a2a.parsing import Parser, parse_here
from meshgate.client.a2a.result import Result
from meshgate.client.a2a.signatures import CardKeys, CardVerifier
from meshgate.client.a2a.stream import ResultBuilder, Stream
from meshgate.client.files import File, FileLike
from meshgate.client.http import urls
from meshgate.client.http.request import Deadline
from meshgate.wire import a2a, json
from meshgate.wire.text import new_id

MAX_PAGE_SIZE = 100


class MessageContent(TypedDict, total=False):
    """What a message can hold beside its text."""

    data: Any  # one JSON value
    files: Iterable[FileLike]
    skill: str | None
    metadata: dict[str, Any] | None
    task_id: str | None  # to answer that task's question
    context_id: str | None  # to go on with a conversation
    message_id: str | None


class RemoteAgent:
    """An A2A agent, by the URL of its card or its own. Safe to share between threads.

    `token` goes where the card says. It, `headers` and `auth` (any auth object of requests) go only to the
    origins of `card_url` and `endpoint`. `timeout` is the seconds that one call may take, all told.
    `binding` (`JSONRPC` or `HTTP+JSON`) and `version` narrow the choice among the card's interfaces, and
    `endpoint` replaces its URL. `extensions` are the URIs to activate; by default, those that the card
    requires. With `verify_card`, the card must be signed by one of those public keys.
    Nothing is fetched until it is needed.
    """

    def __init__(
        self,
        card_url: str,
        token: str | None = None,
        timeout: float = 60,
        *,
        headers: Mapping[str, str] | None = None,
        auth: Any = None,
        extensions: Iterable[str] | None = None,
        verify_card: CardKeys | None = None,
        binding: str | None = None,
        version: str | None = None,
        endpoint: str | None = None,
        _parse: Parser = parse_here,
    ) -> None:
        from meshgate.client.a2a.transport import Transport  # requests loads with the first client

        self.url = urls.checked(card_url)
        self.timeout = timeout
        self._wanted = cards.spoken(binding, version)
        self._endpoint = endpoint and urls.checked(endpoint)
        self._extensions = _checked_extensions(extensions)
        self._verifier = None if verify_card is None else CardVerifier(verify_card)
        given_urls = [self.url, self._endpoint or self.url]
        self._transport = Transport(RemoteCredentials(given_urls, token, headers or {}, auth), _parse)
        self._known: KnownAgent | None = None

    def __repr__(self) -> str:
        return f"RemoteAgent({urls.shown(self.url)!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Drops idle connections. Calls under way go on."""
        self._transport.connections.close()

    @property
    def card(self) -> a2a.AgentCard:
        """With the skills of its extended card, if it has one that we may read and no signature is wanted."""
        deadline = self._deadline()
        known = self._connect(deadline)
        return known.card if self._verifier else known.whole_card(deadline)

    @property
    def endpoint(self) -> str:
        """The URL that calls go to."""
        return self._connect(self._deadline()).interface.url

    def send(
        self,
        text: str = "",
        *,
        wait: bool = True,
        timeout: float | None = None,
        **content: Unpack[MessageContent],
    ) -> Result:
        """Waits until the task ends or asks a question. Raises `TaskFailed` if it ends badly."""
        deadline = self._deadline(timeout)
        return self._result(self._send(*_message(text, **content), deadline, wait=wait)).check()

    def stream(
        self, text: str = "", *, timeout: float | None = None, **content: Unpack[MessageContent]
    ) -> Stream:
        """Sends when first read. Closing it early cancels the task."""
        message, files = _message(text, **content)

        def events() -> TaskEvents:
            yield from self._send(message, files, self._deadline(timeout))

        return Stream(events(), bool(message.task_id), self.file_of)

    def map(
        self,
        texts: Iterable[str],
        *,
        concurrency: int = 32,
        timeout: float | None = None,
        **content: Unpack[MessageContent],
    ) -> Generator[Result, None, None]:
        """Sends each text as a task of its own, and gives the results in order. Leaving early cancels.

        A task or a call that fails gives a `Result` too. `timeout` and `content` apply to each text.
        """
        if isinstance(texts, str):
            raise TypeError("map takes many texts, such as a list. For one, use send.")
        if concurrency < 1 or content.get("task_id") or content.get("message_id"):
            raise ValueError("map needs a concurrency of 1 or more, and takes no task_id or message_id.")
        content["files"] = _message("", **content)[1]

        def send(text: str, deadline: Deadline, on_task: OnTask) -> Result:
            return self._result(self._send(*_message(text, **content), deadline, on_task))

        deadline = self._deadline(timeout)
        self._connect(deadline)
        batch = CallBatch(
            send, lambda task_id: self.cancel(task_id, timeout=CANCEL_SECONDS), deadline.seconds
        )
        return batch.results(texts, concurrency)

    def events(
        self,
        message: a2a.Message,
        *,
        timeout: float | None = None,
        on_task: OnTask | None = None,
        files: Iterable[File] = (),
        traceparent: str = "",
    ) -> TaskEvents:
        """The protocol's own events, until the task settles. Leaving before that cancels it.

        `on_task` is told the task's id and context as soon as they are known. `files` are added to the
        message, by reference if need be. `traceparent` is by default that of the current turn or
        OpenTelemetry span.
        """
        yield from self._send(message, [*files], self._deadline(timeout), on_task, traceparent=traceparent)

    def subscribe(self, task_id: str, *, timeout: float | None = None) -> Stream:
        """The task's text so far, then the rest as it comes. Closing it leaves the task running."""
        deadline = self._deadline(timeout)
        return Stream(self._connect(deadline).watch(_checked_id(task_id), deadline), False, self.file_of)

    def get(self, task_id: str, *, timeout: float | None = None) -> Result:
        """The task as it is now, in whatever state."""
        return self._task_call("GetTask", task_id, timeout)

    def cancel(self, task_id: str, *, timeout: float | None = None) -> Result:
        return self._task_call("CancelTask", task_id, timeout)

    def list(
        self,
        *,
        context_id: str = "",
        state: a2a.State = "TASK_STATE_UNSPECIFIED",
        limit: int = 50,
        artifacts: bool = False,
        timeout: float | None = None,
    ) -> builtins.list[Result]:
        """Up to `limit` tasks, the latest changed first, with their output only if `artifacts` is set."""
        deadline = self._deadline(timeout)
        binding = self._connect(deadline).binding()
        request = a2a.ListTasksRequest(
            context_id, state, min(limit, MAX_PAGE_SIZE), history_length=0, include_artifacts=artifacts
        )
        tasks: builtins.list[a2a.Task] = []
        while len(tasks) < limit:
            page = binding.call("ListTasks", request, a2a.ListTasksResponse, deadline)
            tasks += page.tasks
            request.page_token = page.next_page_token
            if not (page.tasks and page.next_page_token):
                break
        return [Result.of(output.tidied(task), self.file_of) for task in tasks[:limit]]

    def _task_call(self, operation: str, task_id: str, timeout: float | None) -> Result:
        deadline = self._deadline(timeout)
        request = a2a.TaskRequest(_checked_id(task_id))
        task = self._connect(deadline).binding().call(operation, request, a2a.Task, deadline)
        return Result.of(output.tidied(task), self.file_of)

    def _send(
        self,
        message: a2a.Message,
        files: builtins.list[File],
        deadline: Deadline,
        on_task: OnTask | None = None,
        wait: bool = True,
        traceparent: str = "",
    ) -> TaskEvents:
        known = self._connect(deadline)
        if files:
            room = large_files.MAX_INLINE_BYTES - len(json.encode(message))
            attached = large_files.parts_of(files, room, known.files, deadline)
            message = replace(message, parts=message.parts + attached)
        return known.send(message, deadline, on_task, wait=wait, traceparent=traceparent)

    def _result(self, events: TaskEvents) -> Result:
        with contextlib.closing(events):
            return ResultBuilder(events, self.file_of).result()

    def file_of(self, part: a2a.Part) -> File:
        """The file in a part of its answer. One that its hub holds is fetched when it is read."""
        return self._known.files.file_of(part) if self._known and self._known.files else File.from_part(part)

    def _deadline(self, timeout: float | None = None) -> Deadline:
        return Deadline(self.timeout if timeout is None else timeout)

    def _connect(self, deadline: Deadline) -> KnownAgent:
        if not self._known:
            card, served = cards.find(self._transport, self.url, deadline)
            if self._verifier:
                card = self._verifier.signed_part(served, self.url)
            interface = cards.choose(card, self.url, self._wanted, self._endpoint)
            versions = [version for binding, version in self._wanted if binding == interface.protocol_binding]
            self._known = KnownAgent(
                self._transport, card, interface, versions, self._extensions, self.timeout
            )
        return self._known


def _checked_extensions(given: Iterable[str] | None) -> list[str] | None:
    uris = None if given is None else [given] if isinstance(given, str) else list(given)
    if not all(map(is_uri, uris or ())):
        raise ValueError("extensions takes URIs, as in the card's capabilities.")
    return uris


def _checked_id(task_id: str) -> str:
    if not (task_id and isinstance(task_id, str)):
        raise ValueError("Give a task's id, as in result.task_id. A direct reply has no task.")
    return task_id


def _message(text: str, **content: Unpack[MessageContent]) -> tuple[a2a.Message, list[File]]:
    """The message, and the files to add once it is known how they can travel."""
    if unknown := content.keys() - MessageContent.__optional_keys__:
        raise TypeError(
            f"A message has no {min(unknown)}=. It takes {', '.join(MessageContent.__annotations__)}."
        )
    if not isinstance(text, str):
        raise TypeError(f"The text must be a str, not {type(text).__name__}. Send JSON values as data=.")
    if isinstance(files := content.get("files") or (), str | os.PathLike | File):
        files = [files]
    parts = [] if content.get("data") is None else [a2a.Part(data=content["data"])]
    attached = [File.of(file) for file in files]
    skill, metadata = content.get("skill"), content.get("metadata")
    message = a2a.Message(
        content.get("message_id") or new_id(),
        "ROLE_USER",
        [a2a.Part(text), *parts] if text or not (parts or attached) else parts,
        content.get("context_id") or "",
        content.get("task_id") or "",
        (metadata or {}) | {"skill": skill} if skill else metadata,
    )
    return message, attached
