"""Actions on client tokens."""

import re
import secrets
from typing import Annotated

from msgspec import Meta, Struct

from meshgate.control.actions.base import Action, Answer, Context, Line, Name, blaming
from meshgate.errors import BadRequest, Conflict, NotFound
from meshgate.gateway.catalog import credentials, inbounds
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Presence, Project, Token
from meshgate.storage.transaction import Tx
from meshgate.wire import mesh
from meshgate.wire.text import did_you_mean, iso, new_id, quoted

_CENTURY_MS = 36_525 * 86_400_000


class Grant(Struct):
    """What a token may do. An action and a set-up file both say it with these fields."""

    name: Line
    inbounds: list[Line] = []
    projects: list[Line] = []
    worker: bool = False
    tools: bool = False
    metrics: bool = False
    answer: bool = False
    groups: list[Name] = []
    rpm: Annotated[int, Meta(ge=0, le=1_000_000)] = 0
    member: Line = ""

    def check(self, live: Memory) -> None:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9._-]{0,63}", self.name) or self.name == "admin":
            raise BadRequest(
                "name: use a letter, then up to 63 of A-Z a-z 0-9 . _ -; not admin.", field="name"
            )
        other_use = any((self.inbounds, self.projects, self.worker, self.tools, self.metrics))
        if not other_use and not self.answer:
            raise BadRequest(
                "Give the token a use: an inbound, a project, worker, tools, metrics or answer.",
                field="inbounds",
            )
        if other_use and self.answer:
            raise BadRequest(
                "answer: such a token can do nothing else. Leave it out; other tokens can answer too.",
                field="answer",
            )
        with blaming("inbounds"):
            for inbound_id in self.inbounds:
                inbounds.need(live, inbound_id)
        with blaming("projects"):
            for project in self.projects:
                mesh.check_name("project name", project)
        if self.member:
            with blaming("member"):
                self._check_member(live)

    def _check_member(self, live: Memory) -> None:
        mesh.check_name("member name", self.member)
        if not self.projects:
            raise BadRequest("A token with a mesh name needs a project too.")
        if holder := live.first(Token, "member", self.member):
            if holder.name != self.name:
                raise Conflict(
                    f"The name {self.member!r} is tied to the token {holder.name}. Revoke that first."
                )
            return
        for project in live.all(Project):
            if live.get(Presence, (project.name, self.member)):
                raise Conflict(
                    f"{self.member!r} is present in the project {project.name!r} now. "
                    "Tie the name once that member has left."
                )


def new_secret() -> str:
    return f"mg_{secrets.token_urlsafe(32)}"


class CreateToken(Grant, Action):
    expires_in_ms: Annotated[int, Meta(gt=0, le=_CENTURY_MS)] | None = None

    def run(self, context: Context) -> Answer:
        secret = new_secret()

        def write(tx: Tx) -> int:
            self.check(tx.live)
            if tx.get(Token, self.name):
                raise Conflict(
                    f"name: the token {self.name!r} exists already. Revoke it first.", field="name"
                )
            now, fields = tx.now(), self.given(name="", expires_in_ms="")
            expires = now + self.expires_in_ms * 1000 if self.expires_in_ms else 0
            tx.put(Token(self.name, new_id(), credentials.digest(secret), now, expires=expires, **fields))
            return expires

        expires = context.write(write, self.name)
        lasts = f", which expires at {iso(expires)}" if expires else ""
        message = f"Created the token {self.name}{lasts}. It is shown only now."
        existing = [one.name for one in context.core.store.live.all(Project)]
        to_come = [
            f" There is no project {project!r} yet.{did_you_mean(project, existing)}"
            for project in self.projects
            if project not in existing
        ]
        answer: Answer = {"message": message + "".join(to_come), "id": self.name, "token": secret}
        return answer | ({"warning": True} if to_come else {})


class RevokeToken(Action):
    name: Line

    def run(self, context: Context) -> Answer:
        def write(tx: Tx) -> None:
            token = tx.get(Token, self.name)
            if token is None:
                hint = did_you_mean(self.name, [one.name for one in tx.live.all(Token)])
                raise NotFound(f"There is no token {quoted(self.name)}.{hint}", field="name")
            tx.delete(token)

        context.write(write, self.name)
        return {"message": f"Revoked the token {self.name}.", "id": self.name}
