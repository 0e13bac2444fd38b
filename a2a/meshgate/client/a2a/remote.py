"""A blocking client for any A2A agent."""

import builtins
import os
from collections.abc import Generator, Iterable
from typing import Any, Self, TypedDict, Unpack

from meshgate.client.a2a import cards
from meshgate.client.a2a.bindings import ClientBinding, bind
from meshgate.client.a2a.follow import OnTask, TaskWatcher, join_text, send_once
from meshgate.client.a2a.result import Result
from meshgate.client.a2a.stream import Outcome, Stream
from meshgate.client.files import File, FileLike
from meshgate.client.http import urls
from meshgate.client.http.request import Deadline
from meshgate.wire import a2a
from meshgate.wire.text import new_id

MAX_PAGE_SIZE = 100


class Content(TypedDict, total=False):
    """What a message can hold beside its text."""

    data: Any  # one JSON value
    files: Iterable[FileLike]
    skill: str | None
    metadata: dict[str, Any] | None
    task_id: str | None  # to answer that task's question
    context_id: str | None  # to go on with a conversation
    message_id: str | None


class RemoteAgent:
    """An A2A 1.0 or 0.3 agent, by the URL of its card or its own. Safe to share between threads.

    `timeout` is the seconds that one call may take, all told. `binding` (`JSONRPC` or `HTTP+JSON`) and
    `version` narrow the choice among the card's interfaces, and `endpoint` replaces its URL.
    Nothing is fetched until it is needed.
    """

    def __init__(
        self,
        card_url: str,
        token: str | None = None,
        timeout: float = 60,
        *,
        binding: str | None = None,
        version: str | None = None,
        endpoint: str | None = None,
    ) -> None:
        from meshgate.client.a2a.transport import Transport  # requests loads with the first client

        self.url = urls.checked(card_url)
        self.timeout = timeout
        self._wanted = cards.spoken(binding, version)
        self._endpoint = endpoint and urls.checked(endpoint)
        self._transport = Transport(self.url, token)
        self._found: tuple[a2a.AgentCard, ClientBinding] | None = None

    def __repr__(self) -> str:
        return f"RemoteAgent({urls.shown(self.url)!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Drops idle connections. Calls under way go on."""
        self._transport.close()

    @property
    def card(self) -> a2a.AgentCard:
        return self._connect(self._deadline())[0]

    @property
    def endpoint(self) -> str:
        """The URL that calls go to."""
        return self._connect(self._deadline())[1].interface.url

    def send(
        self, text: str = "", *, wait: bool = True, timeout: float | None = None, **content: Unpack[Content]
    ) -> Result:
        """Waits until the task ends or asks a question. Raises `TaskFailed` if it ends badly."""
        message = _message(text, **content)
        if wait:
            return Outcome(self.events(message, timeout=timeout)).result().check()
        deadline = self._deadline(timeout)
        configuration = a2a.SendConfiguration(history_length=0, return_immediately=True)
        answer = send_once(self._connect(deadline)[1], message, configuration, deadline)
        if answer.task:
            join_text(answer.task)
        return Outcome([answer]).result().check()

    def stream(self, text: str = "", *, timeout: float | None = None, **content: Unpack[Content]) -> Stream:
        """Sends when first read. Closing it early cancels the task."""
        message = _message(text, **content)
        return Stream(self.events(message, timeout=timeout), continued=bool(message.task_id))

    def events(
        self, message: a2a.Message, *, timeout: float | None = None, on_task: OnTask | None = None
    ) -> Generator[a2a.StreamResponse, None, None]:
        """The protocol's own events, until the task settles. Leaving before that cancels it.

        `on_task` is told the task's id and context as soon as they are known.
        """
        yield from self._watcher(timeout, on_task).send(message)

    def subscribe(self, task_id: str, *, timeout: float | None = None) -> Stream:
        """The task's text so far, then the rest as it comes. Closing it leaves the task running."""
        return Stream(self._watcher(timeout).watch(_checked_id(task_id)))

    def get(self, task_id: str, *, timeout: float | None = None) -> Result:
        """The task as it is now, in whatever state."""
        return self._about("GetTask", task_id, timeout)

    def cancel(self, task_id: str, *, timeout: float | None = None) -> Result:
        return self._about("CancelTask", task_id, timeout)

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
        binding = self._connect(deadline)[1]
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
        return [Result.of(join_text(task)) for task in tasks[:limit]]

    def _about(self, operation: str, task_id: str, timeout: float | None) -> Result:
        deadline = self._deadline(timeout)
        request = a2a.TaskRequest(_checked_id(task_id))
        task = self._connect(deadline)[1].call(operation, request, a2a.Task, deadline)
        return Result.of(join_text(task))

    def _watcher(self, timeout: float | None, on_task: OnTask | None = None) -> TaskWatcher:
        deadline = self._deadline(timeout)
        card, binding = self._connect(deadline)
        return TaskWatcher(binding, card.capabilities.streaming, deadline, on_task)

    def _deadline(self, timeout: float | None = None) -> Deadline:
        return Deadline(self.timeout if timeout is None else timeout)

    def _connect(self, deadline: Deadline) -> tuple[a2a.AgentCard, ClientBinding]:
        if not self._found:
            card = cards.find(self._transport, self.url, deadline)
            interface = cards.choose(card, self.url, self._wanted, self._endpoint)
            self._found = card, bind(self._transport, interface)
        return self._found


def _checked_id(task_id: str) -> str:
    if not (task_id and isinstance(task_id, str)):
        raise ValueError("Give a task's id, as in result.task_id. A direct reply has no task.")
    return task_id


def _message(text: str, **content: Unpack[Content]) -> a2a.Message:
    if unknown := content.keys() - Content.__optional_keys__:
        raise TypeError(f"A message has no {min(unknown)}=. It takes {', '.join(Content.__annotations__)}.")
    if not isinstance(text, str):
        raise TypeError(f"The text must be a str, not {type(text).__name__}. Send JSON values as data=.")
    if isinstance(files := content.get("files") or (), str | os.PathLike | File):
        files = [files]
    parts = [] if content.get("data") is None else [a2a.Part(data=content["data"])]
    parts += [File.of(file).to_part() for file in files]
    skill, metadata = content.get("skill"), content.get("metadata")
    return a2a.Message(
        content.get("message_id") or new_id(),
        "ROLE_USER",
        [a2a.Part(text), *parts] if text or not parts else parts,
        content.get("context_id") or "",
        content.get("task_id") or "",
        (metadata or {}) | {"skill": skill} if skill else metadata,
    )
