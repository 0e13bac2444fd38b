"""For tests of your own agents: `run` needs no hub, and `temporary_hub` starts a real one."""

import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from meshgate.agents.definition import Function, by_name
from meshgate.agents.runtime.run import Run
from meshgate.agents.runtime.runner import perform
from meshgate.agents.runtime.sessions import Sessions
from meshgate.client.a2a.result import Result
from meshgate.client.files import File, FileLike
from meshgate.testing.fake_hub import FakeHub, Peer
from meshgate.testing.temporary import TemporaryHub, temporary_hub
from meshgate.wire import states
from meshgate.wire.a2a import Message, Part
from meshgate.wire.checks import check_message
from meshgate.wire.json import encode
from meshgate.wire.text import new_id
from meshgate.wire.worker import Start

__all__ = ["Outcome", "TemporaryHub", "run", "temporary_hub"]


class _Conversation:
    def __init__(self) -> None:
        self.id = new_id()
        self.history: list[Message] = []
        self.sessions = Sessions()
        weakref.finalize(self, self.sessions.close)


@dataclass(frozen=True, slots=True)
class Outcome(Result):
    """A `Result`, with what only the agent's operator would see."""

    progress: list[str] = field(default_factory=list)
    saved: dict[str, Any] = field(default_factory=dict)  # `turn.state`, as last stored
    traceback: str = ""
    _conversation: _Conversation = field(default_factory=_Conversation, repr=False, compare=False)


def run(
    agent: Function,
    text: str = "",
    *,
    data: Any = None,
    files: Iterable[FileLike] = (),
    skill: str = "",
    sender: str = "test",
    metadata: dict[str, Any] | None = None,
    state: dict[str, Any] | None = None,
    attempt: int = 1,
    after: Outcome | None = None,
    peers: Mapping[str, Function] | None = None,
    tools: Mapping[str, Callable[[str], str]] | None = None,
) -> Outcome:
    """Runs one turn in this thread, as a worker would. A failure is a result too; `.check()` raises it.

    `after` carries on the conversation of an earlier outcome, and answers its question if it asked one.
    `peers` are the agents that `turn.ask` reaches; `tools` are functions from a prompt to text.
    """
    [(function, preset)] = by_name([agent]).values()
    talk = after._conversation if after else _Conversation()
    asked = after if after and after.state in states.INTERRUPTED else None
    task_id = asked.task_id if asked else new_id()
    saved = (asked.saved if asked else {}) if state is None else state
    if skill:
        metadata = (metadata or {}) | {"skill": skill}
    message = Message(new_id(), "ROLE_USER", _parts(text, data, files), talk.id, task_id, metadata)
    session = "" if preset.isolated else talk.id
    skill = check_message(message, preset) or preset.skill_ids[0]
    start = Start(task_id, 1, preset.name, message, session, attempt, skill, sender, saved)
    start.conversation, start.caller_id, start.caller_name = talk.id, sender, sender
    start.reads_project = True
    others = {name: _peer(other, preset.name, peers) for name, other in (peers or {}).items()}
    hub = FakeHub(talk.sessions, list(talk.history), others, tools or {})
    perform(function, Run(msgspec.json.decode(encode(start), type=Start), preset, hub))
    assert hub.end
    result = Result.of(hub.task(start))
    talk.history += [message, Message(new_id(), "ROLE_AGENT", result.parts, talk.id, task_id)]
    return Outcome(
        *(result.state, result.parts, task_id, talk.id, result.status_text, result.task),
        *(hub.progress, saved if hub.saved is None else hub.saved, hub.end.detail, talk),
    )


def _parts(text: str, data: Any, files: Iterable[FileLike]) -> list[Part]:
    others = ([] if data is None else [Part(data=data)]) + [File.of(file).to_part() for file in files]
    return [Part(text), *others] if text or not others else others


def _peer(agent: Function, asker: str, peers: Mapping[str, Function] | None) -> Peer:
    return lambda text, files: run(
        agent, text, files=[File(*file) for file in files], sender=asker, peers=peers
    )
