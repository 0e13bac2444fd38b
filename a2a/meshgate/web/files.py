"""`/v1/files`: files that are too large for a message, which then carries their URLs."""

import re
from urllib.parse import quote

from flask import Blueprint, Response, request

from meshgate.errors import BadRequest, Canceled, TooLarge, Unauthorized
from meshgate.gateway.access.principal import STRANGERS, Principal
from meshgate.gateway.files import links, transfers
from meshgate.gateway.tasks.lifecycle import running
from meshgate.storage.rows import Inbound, Task
from meshgate.web import bodies
from meshgate.web.context import access, caller, core, json, number
from meshgate.wire.files import FILES_PATH, Uploaded

blueprint = Blueprint("files", __name__, url_prefix=FILES_PATH)

_NAME = re.compile(r"[^\x00-\x1f\x7f]{1,255}")
_MEDIA_TYPE = re.compile(r"[\w!#$&^.+-]{1,127}/[\w!#$&^.+-]{1,127}( *;[ -~]{0,255})?", re.ASCII)
_NO_TYPE = ("", "application/x-www-form-urlencoded")  # the second is what curl sends when it is told none
# Whatever a file holds, a browser must not run it as a page of the hub.
_INERT = {"X-Content-Type-Options": "nosniff", "Content-Security-Policy": "sandbox; default-src 'none'"}


@blueprint.post("")
def upload() -> Response:
    who, settings = caller(), core().settings
    task = _running_task(who)
    owner = links.owner_of(task or who)
    if task is None and owner not in _readers(who):
        raise access().refuse(
            who, Unauthorized("Uploads need a token that may call one of the hub's agents.")
        )
    name, media_type = _name_and_type()
    upload = transfers.Upload(core().store, owner, name, media_type, settings.file_quota_bytes)
    try:
        bodies.check_size(request.environ, settings.max_file_bytes)
        pieces = bodies.pieces(request.environ, settings.max_file_bytes)
        file = upload.receive(pieces, request.content_length or 0)
    except TooLarge:
        raise TooLarge(f"A file may have {settings.max_file_bytes:,} bytes (max_file_bytes).") from None
    url = f"{(task and task.base_url) or who.origin.base_url}{FILES_PATH}/{file.id}"
    response = json(Uploaded(url, file.id, file.name, file.media_type, file.size), 201)
    response.headers["Location"] = url
    return response


@blueprint.get("/<file_id>")
def download(file_id: str) -> Response:
    store, who = core().store, caller()
    task = _running_task(who)
    readers = links.readers_for(task) if task else _readers(who)
    file = store.read(lambda db: links.readable(db, file_id, readers))
    if file is None:
        raise transfers.missing()
    response = Response(content_type=file.media_type, headers=_INERT)
    response.set_etag(file.id)  # a file never changes
    response.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quote(file.name, safe='')}"
    response.headers.update({"Cache-Control": "private, no-cache", "Accept-Ranges": "bytes"})
    start, stop, asked = 0, file.size, request.range
    if (
        asked
        and asked.units == "bytes"
        and len(asked.ranges) == 1
        and request.if_range.etag in (None, file.id)
    ):
        begin, end = asked.ranges[0]
        start, stop = max(stop + begin, 0) if begin < 0 else begin, min(end or stop, stop)
        response.status_code = 206 if start < stop else 416
        span = f"{start}-{stop - 1}" if start < stop else "*"
        response.headers["Content-Range"] = f"bytes {span}/{file.size}"
    response.response = bodies.whole_or_cut_off(transfers.read(store, file, start, stop))
    response.content_length = max(stop - start, 0)
    return response


@blueprint.delete("/<file_id>")
def delete(file_id: str) -> Response:
    transfers.delete(core().store, file_id, _readers(caller()))
    return Response(status=204)


def _running_task(who: Principal) -> Task | None:
    """The task for which a worker asks, if the query names one."""
    if "task" not in request.args:
        return None
    access().scoped(who, "worker")
    store, task, run = core().store, request.args["task"], number("run", 0)
    try:
        return running(store.live, task, run)
    except Canceled:  # another hub may have started it a moment ago, and a write catches up first
        return store.write(lambda tx: running(tx.live, task, run))


def _readers(who: Principal) -> set[str]:
    """Those that a caller counts as, at any inbound. It also counts the request against the caller's rate."""
    owners = {one.id: access().inbound_owner(who, one) for one in core().store.live.all(Inbound)}
    admitted = {inbound: owner for inbound, owner in owners.items() if isinstance(owner, str)}
    readers = {links.caller_of(owner, inbound) for inbound, owner in admitted.items()}
    projects = [one for one in (links.ANY_PROJECT, *who.projects) if access().may_use_project(who, one)]
    readers |= set(map(links.members_of, projects if who.id or not who.digest else ()))
    if who.is_admin or set(admitted.values()) - {STRANGERS} or not (who.digest or who.origin.distrust):
        access().rates.count(who)
        return readers | {links.owner_of(who)}
    access().check_credential(who)
    access().rates.count_unknown(who)
    return readers


def _name_and_type() -> tuple[str, str]:
    name, media_type = request.args.get("name") or "file", (request.content_type or "").strip()
    if not _NAME.fullmatch(name):
        raise BadRequest("name: give at most 255 characters, and no control characters.", field="name")
    if request.mimetype == "multipart/form-data":
        raise BadRequest("Send the file's own bytes as the body, not a form: curl -X POST -T FILE.")
    if media_type in _NO_TYPE:
        import mimetypes

        return name, mimetypes.guess_type(name)[0] or "application/octet-stream"
    if not _MEDIA_TYPE.fullmatch(media_type):
        raise BadRequest("Content-Type: give the file's media type, such as application/pdf.")
    return name, media_type
