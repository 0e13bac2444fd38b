"""The mesh tools at `/mcp?project=...&as=...`, for a member that has a mailbox and no socket."""

import time
from collections.abc import Sequence
from contextlib import suppress

import gevent

from meshgate.client.files import File
from meshgate.client.mesh import mail_tool
from meshgate.client.mesh.received import Received
from meshgate.client.mesh.tools import mesh_tools
from meshgate.client.tools import checked
from meshgate.control.core import Core
from meshgate.errors import BadRequest, NameInUse, Unavailable
from meshgate.gateway.access.principal import Principal
from meshgate.gateway.catalog import profiles
from meshgate.mesh import history, mailboxes, projects
from meshgate.mesh.exchange import opened
from meshgate.storage.backends.connection import Connection
from meshgate.storage.rows import Mail, Member, Message, Presence
from meshgate.storage.transaction import Tx
from meshgate.web.mcp.open_calls import OpenCall
from meshgate.wire import content, mesh, traceparent
from meshgate.wire.mcp import Json, tool_definition, tool_result
from meshgate.wire.presets import Profile

_POLL_SECONDS = 0.2
_PAGE_BYTES = 1 << 20  # of mail that is read for one result, after its first message


class HttpMember:
    """The `ToolMember` of the mesh tools for one request. Making one checks all that a join does."""

    def __init__(self, core: Core, caller: Principal, project: str, name: str, parent: str) -> None:
        self._parent = traceparent.checked(parent)
        self._core, self._store, self._caller = core, core.store, caller
        if not project or not name:
            raise BadRequest("For the mesh tools, give both: /mcp?project=main&as=NAME.")
        self.project, self.name = (
            mesh.check_name("project name", project),
            mesh.check_name("member name", name),
        )
        core.access.mesh(caller, project)
        core.access.member(caller, name)
        projects.need(self._store.live, project)
        if self._store.live.get(Presence, (project, name)):
            raise NameInUse(f"{name!r} is present in the project {project!r} already. Choose another name.")
        if not ((known := self._row()) and known.mailbox):
            self._store.write(self._open_mailbox)
        self.instructions = mail_tool.instructions(project, name)
        self._tools = mesh_tools(self, (), inline_files=True)

    def definitions(self) -> list[Json]:
        return [mail_tool.INBOX_TOOL, *map(tool_definition, self._tools.values())]

    def offers(self, name: str) -> bool:
        return name in self._tools or name == mail_tool.INBOX_TOOL["name"]

    def call(self, call: OpenCall, name: str, arguments: Json) -> Json:
        if name in self._tools:
            return self.with_mail(call, tool_result(self._tools[name].run(arguments)))
        wanted = checked(arguments, mail_tool.InboxCall)
        deadline = time.monotonic() + wanted.wait
        while not self._waiting() and time.monotonic() < deadline and not (call.cancelled or call.hung_up):
            gevent.sleep(_POLL_SECONDS)
        oldest = self._oldest(wanted.limit)
        page = mail_tool.inbox_page(oldest, self._waiting(), wanted)
        return self._given(call, page, oldest, peek=wanted.peek)

    def with_mail(self, call: OpenCall, result: Json) -> Json:
        with suppress(Unavailable):  # the mail can wait, but the tool has run
            if "content" in result and (oldest := self._oldest(mail_tool.MESSAGES_PER_RESULT)):
                page = mail_tool.riding_page(oldest, self._waiting(), result)
                result["content"] += self._given(call, page, oldest, peek=False)["content"]
        return result

    def peers(self) -> list[str]:
        return [one.name for one in self._store.live.group(Presence, "project", self.project)]

    def profiles(self) -> list[Profile]:
        return profiles.of_project(self._store.live, self.project)

    def tell(
        self,
        to: str | None,
        text: str,
        files: Sequence[File],
        reply_to: str | None,
        message_id: str | None,
        skill: str = "",
    ) -> tuple[str, list[str]]:
        _, attachments = content.pack(text, [(file.name, file.content) for file in files])
        post = mesh.Post(
            self.project, self.name, text, to, attachments, reply_to, message_id, queue=bool(to), skill=skill
        )
        posted = self._core.mesh.post(post, self._caller.credential, self._parent)
        return posted.message.message_ref, posted.recipients

    def history(
        self, *, before: str | None, after: str | None, limit: int, sender: str | None
    ) -> list[Received]:
        page = history.page(self._store, self.project, before=before, after=after, limit=limit, sender=sender)
        return list(map(_received, page))

    def _given(self, call: OpenCall, page: mail_tool.MailPage, oldest: list[Received], *, peek: bool) -> Json:
        """Acknowledges the page's messages, unless nobody would get them. Their files follow the text."""
        given = oldest[: page.given]

        def acknowledge(tx: Tx) -> None:
            me = Presence(self.project, self.name, "")
            for message in given:
                self._core.mesh.exchange.outcomes.answer(tx, me, message.sequence, [0], None)

        if given and not (peek or call.cancelled or call.hung_up):
            self._store.write(acknowledge)
        return tool_result(page.text, [file.to_part() for message in given for file in message.files])

    def _oldest(self, limit: int) -> list[Received]:
        def query(db: Connection) -> list[Message]:
            count, size, found = min(max(limit, 1), history.MAX_PAGE), 0, []
            for mail in db.find(Mail, project=self.project, name=self.name, order="sequence", limit=count):
                if size < _PAGE_BYTES and (message := db.get(Message, (self.project, mail.sequence))):
                    size += message.size
                    found.append(message)
            return found

        return list(map(_received, self._store.read(query)))

    def _row(self) -> Member | None:
        return self._store.read(lambda db: db.get(Member, (self.project, self.name)))

    def _waiting(self) -> int:
        return row.waiting if (row := self._row()) else 0

    def _open_mailbox(self, tx: Tx) -> None:
        self._core.mesh.exchange.check_free(tx, self.project, self.name, self._caller.credential)
        mailboxes.remember(tx, self.project, self.name, True)


def _received(row: Message) -> Received:
    message = opened(row)
    text, files = content.unpack(message.payload, message.attachments)
    return Received(text, message, [File(*file) for file in files])
