"""Follows one remote task until it settles, across broken streams."""

import contextlib
import time
from collections.abc import Callable, Generator, Iterator

from msgspec.structs import replace

from meshgate.client.a2a import failures
from meshgate.client.a2a.bindings import ClientBinding
from meshgate.client.http.request import Deadline
from meshgate.client.http.urls import shown
from meshgate.errors import OutcomeUnknown, RemoteError, RemoteTimeout
from meshgate.wire import a2a, states
from meshgate.wire.a2a import StreamResponse
from meshgate.wire.fold import join_chunks
from meshgate.wire.text import quoted

CANCEL_SECONDS = 1.0
FIRST_PAUSE, LONGEST_PAUSE = 0.005, 1.0

OnTask = Callable[[str, str], None]


class TaskWatcher:
    """Gives the events of one remote task, from streams or by polling."""

    def __init__(
        self, binding: ClientBinding, streams: bool, deadline: Deadline, on_task: OnTask | None = None
    ) -> None:
        self._binding, self._streams, self._deadline, self._on_task = binding, streams, deadline, on_task
        # In 0.3 a subscription need not open with the task, so nothing tells what was missed. And while
        # one is open, the official Python server stores each chunk twice.
        self._resumes = streams and binding.interface.protocol_version != "0.3"
        self._task_id = self._context_id = ""  # once the remote has named them
        self._settled = False
        self._last_event_id = ""
        self._last_snapshot: a2a.Task | None = None
        self._trouble: RemoteError | None = None

    def send(self, message: a2a.Message) -> Generator[StreamResponse, None, None]:
        """If we give up before the task settles, for whatever reason, it is cancelled."""
        try:
            yield from self._start(message)
            yield from self._catch_up()
        except RemoteTimeout:
            self._cancel(self._task_id or message.task_id)
            if self._task_id:
                raise self._timeout("We asked the remote to cancel it.") from None
            raise
        except Exception:
            self._cancel(self._task_id)  # an answer that was not taken leaves its question open
            raise
        except BaseException:
            self._cancel(self._task_id or message.task_id)
            raise

    def watch(self, task_id: str) -> Generator[StreamResponse, None, None]:
        """Leaves the task running if we give up."""
        yield from self._poll(task_id)
        try:
            yield from self._catch_up()
        except RemoteTimeout:
            raise self._timeout("It is still running.") from None

    def _start(self, message: a2a.Message) -> Iterator[StreamResponse]:
        if self._streams:
            yield from self._stream(message)
            return
        # An answer to a question blocks: were it to return at once, the task might still show the question.
        configuration = a2a.SendConfiguration(history_length=0, return_immediately=not message.task_id)
        yield self._note(send_once(self._binding, message, configuration, self._deadline))

    def _stream(self, message: a2a.Message) -> Iterator[StreamResponse]:
        message = _in_context(self._binding, message, self._deadline)
        request = a2a.SendMessageRequest(message, a2a.SendConfiguration(history_length=0))
        try:
            with self._binding.stream("SendStreamingMessage", request, self._deadline) as events:
                for event, self._last_event_id in events:
                    opening = not self._task_id
                    event = self._note(event)
                    if (
                        opening
                        and message.task_id
                        and event.task
                        and event.task.status.state in states.INTERRUPTED
                    ):
                        self._settled = False  # this may be the question that we are answering
                    yield event
                    if self._settled:
                        return
        except RemoteError as error:
            if not self._task_id or error.cause in ("timeout", "too_large"):
                raise
            if error.cause not in failures.TRANSIENT:
                yield from self._poll(self._task_id)  # its own account of a failure is the better one
                if not self._settled:
                    raise
        if not self._task_id:
            text = f"{self._where} ended its stream before it named a task. The outcome is unknown."
            raise OutcomeUnknown(text, "disconnected")

    def _catch_up(self) -> Iterator[StreamResponse]:
        """Each round ends with the whole task, so the outcome never rests on how well the remote resumes."""
        pause = 0.0
        while not self._settled:
            time.sleep(max(min(pause, self._deadline.left()), 0))
            pause = min(pause * 1.5 or FIRST_PAUSE, LONGEST_PAUSE)
            try:
                if self._resumes:
                    yield from self._resubscribe()
                yield from self._poll(self._task_id)
                self._trouble = None
            except RemoteError as error:
                if error.cause not in failures.TRANSIENT:
                    raise
                self._trouble = error

    def _resubscribe(self) -> Iterator[StreamResponse]:
        request = a2a.TaskRequest(self._task_id)
        try:
            with self._binding.stream(
                "SubscribeToTask", request, self._deadline, self._last_event_id
            ) as events:
                opening, event_id = next(events, (StreamResponse(), ""))
                if not opening.task:
                    self._resumes = False
                    return
                if opening.task.status.state in states.SETTLED:
                    return
                self._last_event_id = event_id or self._last_event_id
                yield self._note(opening)
                for event, self._last_event_id in events:
                    yield self._note(event)
                    if self._settled:
                        return
        except RemoteError as error:
            if error.cause in ("timeout", "too_large"):
                raise
            self._resumes = error.cause in failures.TRANSIENT

    def _poll(self, task_id: str) -> Iterator[StreamResponse]:
        task = self._binding.call("GetTask", a2a.TaskRequest(task_id, 0), a2a.Task, self._deadline)
        self._last_event_id = ""  # the events after it are in this task already
        event = self._note(StreamResponse(task))
        if task != self._last_snapshot:
            self._last_snapshot = task
            yield event

    def _note(self, event: StreamResponse) -> StreamResponse:
        if event.message and self._task_id:  # some agents end a task with a bare message
            status = a2a.TaskStatus(states.COMPLETED, event.message)
            event = StreamResponse(status_update=a2a.StatusUpdate(self._task_id, status, self._context_id))
        if task := event.task:
            self._name(task.id, task.context_id)
            self._settled = task.status.state in states.SETTLED
            join_text(task)
        elif update := event.status_update:
            self._name(update.task_id, update.context_id)
            self._settled = update.status.state in states.SETTLED
        elif chunk := event.artifact_update:
            self._name(chunk.task_id, chunk.context_id)
            chunk.artifact = _joined(chunk.artifact)
        elif event.message:
            self._settled = True
        return event

    def _name(self, task_id: str, context_id: str) -> None:
        if not self._task_id:
            self._task_id, self._context_id = task_id, context_id
            if self._on_task:
                self._on_task(task_id, context_id)

    def _cancel(self, task_id: str) -> None:
        if task_id and not self._settled:
            with contextlib.suppress(RemoteError):
                self._binding.call("CancelTask", a2a.TaskRequest(task_id), a2a.Task, Deadline(CANCEL_SECONDS))

    def _timeout(self, fate: str) -> RemoteTimeout:
        task = f"Task {quoted(self._task_id)} of {self._where}"
        text = f"{task} did not finish within the timeout of {self._deadline.seconds:g} s. {fate}"
        return RemoteTimeout(f"{text} {self._trouble or 'Raise the timeout to wait longer.'}", "timeout")

    @property
    def _where(self) -> str:
        return shown(self._binding.interface.url)


def send_once(
    binding: ClientBinding, message: a2a.Message, configuration: a2a.SendConfiguration, deadline: Deadline
) -> StreamResponse:
    request = a2a.SendMessageRequest(_in_context(binding, message, deadline), configuration)
    answer = binding.call("SendMessage", request, StreamResponse, deadline)
    if not (answer.task or answer.message):
        raise failures.not_a2a(binding.interface.url, "It holds neither a task nor a message.")
    return answer


def _in_context(binding: ClientBinding, message: a2a.Message, deadline: Deadline) -> a2a.Message:
    """A 1.0 server infers a task's context (§3.4.3). The official 0.3 server would make up a new one."""
    if message.context_id or not message.task_id or binding.interface.protocol_version != "0.3":
        return message
    task = binding.call("GetTask", a2a.TaskRequest(message.task_id, 0), a2a.Task, deadline)
    return replace(message, context_id=task.context_id)


def join_text(task: a2a.Task) -> a2a.Task:
    """Most servers store each streamed chunk as a part. Joined, a task reads the same fetched as streamed."""
    task.artifacts = task.artifacts and [_joined(artifact) for artifact in task.artifacts]
    return task


def _joined(artifact: a2a.Artifact) -> a2a.Artifact:
    parts = artifact.parts
    return artifact if len(parts) < 2 else replace(artifact, parts=join_chunks([[part] for part in parts]))
