"""One server for a team's AI agents.

The public names load on first use, so importing this package costs nothing and patches nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from meshgate.agents.command import command_agent as command_agent
    from meshgate.agents.definition import agent as agent
    from meshgate.agents.llm.chat import chat_agent as chat_agent
    from meshgate.agents.results import Artifact as Artifact
    from meshgate.agents.results import Reply as Reply
    from meshgate.agents.turn import Turn as Turn
    from meshgate.agents.typed.skills import Agent as Agent
    from meshgate.client.a2a.remote import RemoteAgent as RemoteAgent
    from meshgate.client.a2a.result import Result as Result
    from meshgate.client.files import File as File
    from meshgate.client.hub import Hub as Hub
    from meshgate.client.mesh.member import Member as Member
    from meshgate.errors import AuthRequired as AuthRequired
    from meshgate.errors import Failed as Failed
    from meshgate.errors import InputRequired as InputRequired
    from meshgate.errors import MeshgateError as MeshgateError
    from meshgate.errors import Rejected as Rejected
    from meshgate.errors import TaskFailed as TaskFailed

_HOMES = {
    "Agent": "agents.typed.skills",
    "Artifact": "agents.results",
    "AuthRequired": "errors",
    "Failed": "errors",
    "File": "client.files",
    "Hub": "client.hub",
    "InputRequired": "errors",
    "Member": "client.mesh.member",
    "MeshgateError": "errors",
    "Rejected": "errors",
    "RemoteAgent": "client.a2a.remote",
    "Reply": "agents.results",
    "Result": "client.a2a.result",
    "TaskFailed": "errors",
    "Turn": "agents.turn",
    "agent": "agents.definition",
    "chat_agent": "agents.llm.chat",
    "command_agent": "agents.command",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'meshgate' has no attribute {name!r}")
        return getattr(import_module(f"meshgate.{_HOMES[name]}"), name)
