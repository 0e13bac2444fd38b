"""Follows one remote task until it settles, across broken streams."""

import contextlib
import time
from collections.abc import Callable, Generator, Iterator

from msgspec.structs import replace

from meshgate.client.a2a import failures
from meshgate.client.a2a.bindings import ClientBinding, Events
from meshgate.client.a2a.leniency import fallbacks, output
from meshgate.client.http.request import Deadline
from meshgate.client.http.urls import shown
from meshgate.errors import OutcomeUnknown, RemoteError, RemoteTimeout
from meshgate.wire import a2a, states
from meshgate.wire.a2a import StreamResponse
from meshgate.wire.text import quoted

CANCEL_SECONDS = 1.0
REPLY_SECONDS = 30.0  # how long a stream that has given one message may take to give more, or to end
_KEEPS_NO_TASKS = (*fallbacks.LACKING, "task_not_found", "invalid_request", "protocol")
FIRST_PAUSE, LONGEST_PAUSE = 0.005, 1.0

OnTask = Callable[[str, str], None]


class TaskWatcher:
    """Gives the events of one remote task, from streams or by polling."""

    def __init__(
        self,
        binding: ClientBinding,
        card: a2a.AgentCard,
        streams: bool,
        deadline: Deadline,
        on_task: OnTask | None,
    ) -> None:
        self.taken = False  # the remote has answered with an event, so it has the message
        self._binding, self._deadline, self._on_task = binding, deadline, on_task
        self._streams = streams and card.capabilities.streaming
        # In 0.3 a subscription need not open with the task, so nothing tells what was missed. And while
        # one is open, the official Python server stores each chunk twice.
        self._resumes = self._streams and not binding.is_03
        self._task_id = self._context_id = ""  # once the remote has named them
        self._status = a2a.TaskStatus()
        self._settled = False
        self._is_strict = fallbacks.is_meshgate(card)
        self._has_output = False
        self._notes: list[a2a.Message] = []  # what it said along the way, while it had no output
        self._last_event_id = ""
        self._last_snapshot: a2a.Task | None = None
        self._trouble: RemoteError | None = None

    def send(self, message: a2a.Message) -> Generator[StreamResponse, None, None]:
        """If we give up before the task settles, for whatever reason, it is cancelled."""
        try:
            yield from self._start(message)
            yield from self._catch_up()
            yield from self._look_for_output()
        except RemoteTimeout:
            self._cancel(self._task_id or message.task_id)
            if self._task_id and not self._settled:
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
        yield from self._look_for_output()

    def begin(self, message: a2a.Message) -> Generator[StreamResponse, None, None]:
        """Ends as soon as there is a task, and leaves it running."""
        yield self._send_once(message, return_immediately=True)
        yield from self._look_for_output()

    def _start(self, message: a2a.Message) -> Iterator[StreamResponse]:
        if self._streams:
            yield from self._stream(message)
            return
        # An answer to a question blocks: were it to return at once, the task might still show the question.
        yield self._send_once(message, return_immediately=not message.task_id)

    def _send_once(self, message: a2a.Message, return_immediately: bool) -> StreamResponse:
        request = self._request(message, return_immediately)
        return self._note(self._binding.call("SendMessage", request, StreamResponse, self._deadline))

    def _request(self, message: a2a.Message, return_immediately: bool = False) -> a2a.SendMessageRequest:
        """A 1.0 server infers a task's context (§3.4.3). The official 0.3 server would make up a new one."""
        if self._binding.is_03 and message.task_id and not message.context_id:
            message = replace(message, context_id=self._get(message.task_id, 0).context_id)
        configuration = a2a.SendConfiguration(history_length=0, return_immediately=return_immediately)
        return a2a.SendMessageRequest(message, configuration)

    def _stream(self, message: a2a.Message) -> Iterator[StreamResponse]:
        try:
            with self._binding.stream(
                "SendStreamingMessage", self._request(message), self._deadline
            ) as events:
                for event in self._with_one_reply(events, message.message_id):
                    opening = not self._task_id
                    event = self._note(event)
                    if (
                        opening
                        and message.task_id
                        and event.task
                        and self._status.state in states.INTERRUPTED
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

    def _with_one_reply(self, events: Events, own_id: str) -> Iterator[StreamResponse]:
        """Some agents stream a reply as many messages. Those that end the stream are given as one.

        With no task, a lone message is a whole reply (§3.1.2) even if its stream stays open or breaks.
        With a task it may be a progress note, so then the task decides.
        """
        pieces: list[a2a.Message] = []
        due = self._deadline.at
        try:
            for event, self._last_event_id in events:
                self.taken = True
                if not (piece := event.message):
                    if pieces:
                        self._notes.append(output.merged(pieces))
                        pieces, self._deadline.at = [], due
                    yield event
                elif piece.role != "ROLE_USER" or not (self._task_id or piece.message_id == own_id):
                    pieces.append(piece)
                    is_whole = _is_lone(pieces) and not self._task_id
                    self._deadline.at = min(due, time.monotonic() + REPLY_SECONDS) if is_whole else due
        except RemoteError as error:
            if _is_lone(pieces) and self._task_id:
                self._notes += pieces
            if self._task_id or not (_is_lone(pieces) and error.cause in ("timeout", "disconnected")):
                raise
        finally:
            self._deadline.at = due
        if pieces:
            yield StreamResponse(message=output.merged(pieces))

    def _look_for_output(self) -> Iterator[StreamResponse]:
        """A task that settled with nothing to show may have its answer in its history, or only stored."""
        status = self._status
        said = status.message and output.says_something(status.message.parts)
        wanted = status.state in states.INTERRUPTED or not self._has_output
        if self._is_strict or said or not (wanted and self._settled) or status.state == states.CANCELED:
            return
        task = a2a.Task(self._task_id, status, self._context_id)
        try:
            task = self._get(self._task_id, None) if self._task_id else task
        except RemoteError as error:
            if status.state == states.COMPLETED and error.cause not in _KEEPS_NO_TASKS:
                raise
        if task.status.state != status.state:  # the store lags behind the stream
            task.status = status
        if not output.from_history(task):
            task.history = [*task.history, *self._notes]
        if output.says_something(output.answer(task)):
            yield StreamResponse(task)

    def _catch_up(self) -> Iterator[StreamResponse]:
        """Each round ends with the whole task, so the outcome never rests on how well the remote resumes."""
        pause = 0.0
        while not self._settled:
            if not self._task_id:
                raise failures.not_a2a(self._binding.interface.url, "Its unfinished task has no id.")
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
                for event in self._with_one_reply(events, ""):
                    yield self._note(event)
                    if self._settled:
                        return
        except RemoteError as error:
            if error.cause in ("timeout", "too_large"):
                raise
            self._resumes = error.cause in failures.TRANSIENT

    def _poll(self, task_id: str) -> Iterator[StreamResponse]:
        task = self._get(task_id, 0)
        self._last_event_id = ""  # the events after it are in this task already
        event = self._note(StreamResponse(task))
        if task != self._last_snapshot:
            self._last_snapshot = task
            yield event

    def _get(self, task_id: str, history_length: int | None) -> a2a.Task:
        request = a2a.TaskRequest(task_id, history_length)
        return output.tidied(self._binding.call("GetTask", request, a2a.Task, self._deadline))

    def _note(self, event: StreamResponse) -> StreamResponse:
        self.taken = True
        if event.message and self._task_id:  # some agents end a task with a bare message
            status = a2a.TaskStatus(states.COMPLETED, event.message)
            event = StreamResponse(status_update=a2a.StatusUpdate(self._task_id, status, self._context_id))
        if task := event.task:
            self._name(task.id, task.context_id)
            self._enter(task.status, task.status.message != self._status.message)
            task.id, task.context_id = self._task_id, task.context_id or self._context_id
            self._has_output |= any(
                output.says_something(one.parts) for one in output.tidied(task).artifacts or ()
            )
            if self._settled and not self._has_output:
                self._has_output = bool(output.from_history(task))
        elif update := event.status_update:
            self._name(update.task_id, update.context_id)
            self._enter(update.status, True)
            update.task_id = self._task_id
        elif chunk := event.artifact_update:
            self._name(chunk.task_id, chunk.context_id)
            chunk.task_id, chunk.artifact.parts = self._task_id, output.joined(chunk.artifact.parts)
            self._has_output = self._has_output or output.says_something(chunk.artifact.parts)
        elif event.message:
            self._settled = self._has_output = True
        return event

    def _enter(self, status: a2a.TaskStatus, is_news: bool) -> None:
        self._status, self._settled = status, status.state in states.SETTLED
        if status.message and is_news and not (self._settled or self._has_output or self._is_strict):
            self._notes.append(status.message)

    def _name(self, task_id: str, context_id: str) -> None:
        if task_id and not self._task_id:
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


def _is_lone(messages: list[a2a.Message]) -> bool:
    return len(messages) == 1 and output.says_something(messages[0].parts)
