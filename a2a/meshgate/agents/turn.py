"""What an agent's function is given. Nothing is worked out before it is read."""

import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import msgspec

from meshgate.agents.files import HubFile, local_files
from meshgate.agents.parts import data_of, file_parts
from meshgate.agents.runtime.run import Misuse, Run
from meshgate.agents.runtime.sessions import Session
from meshgate.client.files import File
from meshgate.wire.a2a import Message, text_of
from meshgate.wire.calls import GetHistory
from meshgate.wire.json import encode
from meshgate.wire.worker import Caller, Details

if TYPE_CHECKING:
    from meshgate.agents.child_results import ChildReply
    from meshgate.agents.children import Child, Files, Seconds
    from meshgate.agents.durable.questions import QuestionAnswer
    from meshgate.agents.durable.replay import Replay
    from meshgate.agents.neighbours import Neighbours
    from meshgate.client.mesh.received import Received
    from meshgate.client.tools import Tool

T = TypeVar("T")


class _lazy(Generic[T]):
    """`functools.cached_property` before Python 3.12 has one lock for all instances. This has none."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make
        self.__doc__ = make.__doc__

    def __get__(self, turn: object, owner: object = None) -> T:
        if turn is None:
            return self  # type: ignore[return-value]
        value: T = vars(turn).setdefault(self._make.__name__, self._make(turn))
        return value


class Said(msgspec.Struct, frozen=True):
    """An earlier message of the conversation."""

    role: Literal["user", "agent"]
    text: str
    data: list[Any] = []
    file_names: list[str] = []

    @classmethod
    def of(cls, message: Message) -> "Said":
        parts = message.parts
        names = [part.filename for part in file_parts(parts)]
        return cls("user" if message.role == "ROLE_USER" else "agent", text_of(parts), data_of(parts), names)


class Turn:
    """One call of an agent: the message, its conversation, and the way to other agents."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.state: dict[str, Any] = run.start.state
        """JSON kept with the task: stored by `save()`, and when the agent asks a question."""

    def __repr__(self) -> str:
        return f"Turn(task_id={self.task_id!r}, text={self.text!r:.80})"

    @property
    def text(self) -> str:
        """The message's text parts, joined by newlines."""
        return text_of(self._run.start.message.parts)

    @_lazy
    def data(self) -> list[Any]:
        """The message's JSON parts."""
        return data_of(self._run.start.message.parts)

    @_lazy
    def files(self) -> list[File]:
        """Each has a `path` until the turn ends, or else a `url`, which is not fetched."""
        return local_files(self._run.start.message.parts, self._run)

    @property
    def agent_name(self) -> str:
        return self._run.start.preset

    @property
    def message_id(self) -> str:
        return self._run.start.message.message_id

    @property
    def task_id(self) -> str:
        return self._run.start.task

    @property
    def context_id(self) -> str:
        return self._run.start.message.context_id

    @property
    def session_id(self) -> str:
        """Names this caller's conversation, and no other's: the key to give a framework's memory.

        `context_id` will not do for that, since two callers may choose the same one.
        """
        return self._run.start.session or self._run.start.conversation

    @_lazy
    def caller(self) -> Caller:
        """Whom the task is for: `id`, `name`, `groups` and `claims`. A child task has its parent's."""
        start = self._run.start
        return Caller(start.caller_id, start.caller_name, self._details.groups, self._details.claims)

    @property
    def request_metadata(self) -> dict[str, Any]:
        """That of the request itself. `metadata` is that of its message."""
        return self._details.metadata

    @property
    def reference_task_ids(self) -> list[str]:
        return self._run.start.message.reference_task_ids

    @property
    def extensions(self) -> list[str]:
        """The URIs of the extensions that the request activated."""
        return self._details.extensions

    @_lazy
    def headers(self) -> Mapping[str, str]:
        """The request's headers that the setting `forward_headers` names. Letter case does not matter."""
        from requests.structures import CaseInsensitiveDict

        return CaseInsensitiveDict(self._details.headers)

    @property
    def skill(self) -> str:
        return self._run.start.skill

    @property
    def sender(self) -> str:
        return self._run.start.sender

    @_lazy
    def metadata(self) -> dict[str, Any]:
        return self._run.start.message.metadata or {}

    @property
    def on_mesh(self) -> bool:
        """Whether a mesh message began this turn."""
        return self._run.start.on_mesh

    @property
    def attempt(self) -> int:
        """1, or more if the task was started again after its worker died."""
        return self._run.start.attempt

    @_lazy
    def history(self) -> list[Said]:
        """The conversation before this turn, oldest first."""
        messages = self._details.history
        if messages is None:
            messages = self._run.call(GetHistory(*self._run.ids), list[Message])
        return [Said.of(message) for message in messages]

    @property
    def session(self) -> dict[str, Any]:
        """Lives in this worker until the session closes. An isolated agent's lasts one turn."""
        return self._session.values

    @property
    def workdir(self) -> Path:
        """The session's own folder, removed when it closes."""
        return self._session.folder

    @_lazy
    def cancelled(self) -> threading.Event:
        """Set when the task is cancelled or runs out of time."""
        event = threading.Event()
        self._run.when_stopped(event.set)
        return event

    @_lazy
    def tools(self) -> "Mapping[str, Tool]":
        """The imported remote skills; and the mesh tools, if this agent is in a project."""
        return self._neighbours.tools(lambda: [self.workdir, *self._received_folders()])

    def save(self) -> None:
        """Returns once `state` is on the hub's disk."""
        run = self._run
        run.send(run.saved(self.state))
        run.host.wait(run, 0)

    def progress(self, text: str) -> None:
        """Tells the caller how it is going, as a `WORKING` status."""
        self._run.progress(text)

    def ask(
        self,
        name: str,
        text: str = "",
        files: "Files" = (),
        timeout: "Seconds" = None,
        *,
        data: Any = None,
        skill: str = "",
        reply_to: "Received | str | None" = None,
        key: str | None = None,
    ) -> "ChildReply":
        """Asks another agent, in this conversation's own conversation with it, and waits for the answer.

        Raises `TaskFailed` if that agent fails, `Timeout`, or `Canceled` if this task ends first.
        If the answer `is_question`, ask again with it as `reply_to`. Safe from several threads.
        """
        from meshgate.agents.children import Content, ask

        return ask(self._replay, name, Content("ask", text, data, files), skill, reply_to, timeout, key)

    def start(
        self,
        name: str,
        text: str = "",
        *,
        data: Any = None,
        files: "Files" = (),
        skill: str = "",
        key: str | None = None,
    ) -> "Child":
        """Starts a child task in a conversation of its own. It is cancelled if this task ends first."""
        from meshgate.agents.children import Content, start

        return start(self._replay, name, Content("start", text, data, files), skill, key)

    def step(
        self,
        function: Callable[..., Any],
        /,
        *args: Any,
        retries: int = 0,
        key: str | None = None,
        **kwargs: Any,
    ) -> Any:
        """Calls the function, and stores its result or its last error. A replay gets that, with no call.

        The result goes through JSON, and back to the type that the function declares.
        """
        from meshgate.agents.durable.steps import step

        module = sys._getframe(1).f_globals.get("__name__", "")
        return step(self._replay, function, args, kwargs, retries, key, module)

    @property
    def step_id(self) -> str:
        """Inside a step, the same each time it runs: an idempotency key for the service that it calls."""
        if step := self._replay.step:
            return step.id
        raise Misuse("turn.step_id exists only inside a step. Pass the turn to the step, and read it there.")

    def sleep(self, length: float | timedelta | datetime, *, key: str | None = None) -> Any:
        """Waits so many seconds, or until that time. Beyond 5 s the task holds no thread meanwhile."""
        from meshgate.agents.durable.sleeps import sleep

        return sleep(self._replay, length, key, sys._getframe(1))

    def question(
        self,
        text: str,
        to: str | Iterable[str] | None = None,
        timeout: "Seconds" = None,
        *,
        key: str | None = None,
    ) -> "QuestionAnswer":
        """Asks the task's caller, or else those in `to`, and suspends until the answer. Raises `Timeout`.

        `to` takes names of tokens, `user:<sub>` and `group:<name>`.
        """
        from meshgate.agents.durable.questions import question

        return question(self._replay, text, to, timeout, key)

    def inbox(self) -> "list[Received]":
        """The mesh messages that have arrived since this turn began, each given once.

        The turn's result answers them too.
        """
        return self._neighbours.inbox() if self.on_mesh else []

    @_lazy
    def _details(self) -> Details:
        return self._run.start.details or Details()

    @_lazy
    def _session(self) -> Session:
        run = self._run
        if run.start.session and not run.stopped:
            return run.host.sessions.open(run.start.session)
        return run.temporary()

    @property
    def _replay(self) -> "Replay":
        if self._run.replay:
            return self._run.replay
        from meshgate.agents.durable.replay import Replay

        replay: Replay = vars(self._run).setdefault("replay", Replay(self._run))
        return replay

    def _journal_identity(self) -> object:
        """Stands for the turn among a step's arguments."""
        return "turn"

    @_lazy
    def _neighbours(self) -> "Neighbours":
        from meshgate.agents.neighbours import Neighbours

        return Neighbours(self._replay)

    def _received_folders(self) -> list[Path]:
        return [file.path.parent for file in self.files if not isinstance(file, HubFile) and file.path][:1]


def as_text(text: str, data: list[Any]) -> str:
    """For a reader of text alone: the text, then a line of JSON for each data part."""
    return "\n".join([text] * bool(text) + [encode(value).decode() for value in data])
