"""Actions on client tokens."""

import re
import secrets

from meshgate.control.actions.base import Action, Answer, Context, Line, Name
from meshgate.errors import BadRequest, Conflict, NotFound
from meshgate.gateway.catalog import credentials, inbounds
from meshgate.storage.rows import Token
from meshgate.storage.transaction import Tx
from meshgate.wire import mesh
from meshgate.wire.text import did_you_mean, new_id, quoted


class CreateToken(Action):
    name: Line
    inbounds: list[Line] = []
    projects: list[Line] = []
    worker: bool = False
    tools: bool = False
    metrics: bool = False
    answer: bool = False
    groups: list[Name] = []

    def run(self, context: Context) -> Answer:
        scopes = self.given(name="")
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
        for project in self.projects:
            mesh.check_name("project name", project)
        secret = f"mg_{secrets.token_urlsafe(32)}"

        def write(tx: Tx) -> None:
            if tx.get(Token, self.name):
                raise Conflict(
                    f"name: the token {self.name!r} exists already. Revoke it first.", field="name"
                )
            for inbound_id in self.inbounds:
                inbounds.need(tx.live, inbound_id)
            tx.put(Token(self.name, new_id(), credentials.digest(secret), tx.now(), **scopes))

        context.write(write, self.name)
        return {
            "message": f"Created the token {self.name}. It is shown only now.",
            "id": self.name,
            "token": secret,
        }


class RevokeToken(Action):
    name: Line

    def run(self, context: Context) -> Answer:
        def write(tx: Tx) -> None:
            token = tx.get(Token, self.name)
            if token is None:
                hint = did_you_mean(self.name, [one.name for one in tx.live.all(Token)])
                raise NotFound(f"There is no token {quoted(self.name)}.{hint}")
            tx.delete(token)

        context.write(write, self.name)
        return {"message": f"Revoked the token {self.name}.", "id": self.name}
