"""The workers whose sockets are on this hub."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import cast

import gevent
import msgspec

from meshgate.errors import BadRequest, Refused, Unavailable
from meshgate.gateway.executors.worker_outputs import Outputs, Unreadable
from meshgate.gateway.executors.workers import WorkerRegistry
from meshgate.storage import notices
from meshgate.storage.cluster.hubs import Cluster
from meshgate.storage.store import Store
from meshgate.storage.transaction import Tx
from meshgate.storage.window import Window
from meshgate.wire import mesh, worker
from meshgate.wire.json import encode
from meshgate.wire.text import new_id, quoted
from meshgate.ws import link

OFFER_SECONDS = 10.0
# A short turn that has ended waits for no receipt. Its receipt goes with the next frame, or after so long,
# which keeps it from delaying the caller's answer.
LATE_RECEIPT_SECONDS, LATE_RECEIPT_BYTES = 0.02, 4096

log = logging.getLogger("meshgate")

_decode = msgspec.json.Decoder(worker.WorkerFrame | list[worker.WorkerFrame]).decode


class _Numbered(msgspec.Struct):
    task: str
    run: int
    number: int


class WorkerLinks:
    def __init__(self, store: Store, registry: WorkerRegistry, outputs: Outputs, cluster: Cluster) -> None:
        self.outputs = outputs
        self.store, self.registry, self.cluster, self.hub = store, registry, cluster, cluster.id
        self.outlets: dict[str, link.Link] = {}
        self.touched: set[link.Link] = set()
        store.listen(notices.ForWorker, self._forward)
        store.after_each_commit(self._flush)

    def _forward(self, notice: notices.ForWorker) -> None:
        if outlet := self.outlets.get(notice.link):
            outlet.queue(bytes(notice.frame))
            self.touched.add(outlet)

    def _flush(self) -> None:
        while self.touched:
            self.touched.pop().flush()


class WorkerConversation:
    """One worker's socket, from its offer to its close."""

    def __init__(self, links: WorkerLinks, socket: link.Link, token_id: str = "") -> None:
        self._links, self._link, self._token_id = links, socket, token_id
        self._registry = links.registry
        self._window = Window(links.store)
        self._id = new_id()
        self._worker = ""
        self._late_flush: gevent.Greenlet[[], None] | None = None

    def run(self) -> None:
        hung_up = False
        self._links.outlets[self._id] = self._link
        try:
            while True:
                received = self._link.receive(None if self._worker else OFFER_SECONDS)
                if not received:
                    raise BadRequest("No offer came.")
                self._take(received)
        except link.LinkClosed as closed:
            hung_up = closed.code in (link.LOST, link.NORMAL)
        except Unavailable:
            self._link.abort(link.TRY_LATER, "storage is unavailable")
        except (Refused, msgspec.DecodeError, RecursionError) as error:
            log.warning("A worker was refused: %s", quoted(str(error), 300))
            self._link.send(encode(worker.Refusal(f"The hub refused this worker: {error}")))
            self._link.close(link.POLICY, "refused")
        finally:
            del self._links.outlets[self._id]
            with suppress(Unavailable):
                self._links.store.write_with_retries(
                    lambda tx: self._registry.detach(tx, self._worker, self._id, hung_up)
                )

    def _take(self, received: list[str | bytes]) -> None:
        outputs: list[worker.Output] = []
        others: list[worker.Frame] = []
        for data in received:
            for frame in _frames(data):
                if isinstance(frame, worker.Offer) or not self._worker:
                    self._attach(frame)
                elif isinstance(frame, worker.Output):
                    outputs.append(frame)
                else:
                    others.append(frame)
        if outputs:
            write = partial(self._links.outputs.record, worker_id=self._worker, outputs=outputs)
            size = sum(map(len, received))
            awaited = size > LATE_RECEIPT_BYTES or not isinstance(outputs[-1], worker.End | worker.Suspend)
            self._window.submit(write, len(outputs), 4 * size, partial(self._stored, len(outputs), awaited))
        for frame in others:
            self._window.submit(
                partial(self._registry.hear, worker_id=self._worker, frame=frame),
                1,
                0,
                partial(self._stored, 0, False),
            )

    def _attach(self, offer: worker.Frame) -> None:
        if self._worker or not isinstance(offer, worker.Offer):
            raise BadRequest("A socket begins with one offer.")
        _check(offer)
        self._worker = offer.worker

        def write(tx: Tx) -> None:
            self._links.cluster.check_member(tx)
            tx.after(self._welcome)
            self._registry.attach(tx, offer, self._links.hub, self._id, self._token_id)

        self._links.store.write(write)

    def _welcome(self) -> None:
        self._link.send(encode(worker.Welcome(self._links.outputs.max_output_bytes)))
        self._link.batch = True

    def _stored(self, count: int, awaited: bool, error: Exception | None) -> None:
        if error:  # it comes back, and sends again what was not stored
            if not isinstance(error, Unavailable):
                log.error("A worker's output could not be stored.", exc_info=error)
            self._link.abort(link.TRY_LATER, "storage is unavailable")
        elif count:
            self._link.queue(encode(worker.Stored(count)))
            if awaited:
                self._links.touched.add(self._link)
            elif self._late_flush is None or self._late_flush.ready():
                self._late_flush = gevent.spawn_later(LATE_RECEIPT_SECONDS, self._link.flush)


def _frames(data: str | bytes) -> Sequence[worker.Frame]:
    try:
        decoded = _decode(data)
    except (msgspec.DecodeError, RecursionError):
        many = data[:1] in ("[", b"[")
        return [
            _alone(one) for one in (msgspec.json.decode(data, type=list[msgspec.Raw]) if many else [data])
        ]
    return decoded if isinstance(decoded, list) else (decoded,)


def _alone(data: str | bytes | msgspec.Raw) -> worker.Frame:
    try:
        return cast(worker.Frame, _decode(data))
    except (msgspec.DecodeError, RecursionError) as error:
        whose = msgspec.json.decode(data, type=_Numbered)
        return Unreadable(whose.task, whose.run, whose.number, str(error)[:200])


def _check(offer: worker.Offer) -> None:
    if offer.protocol_version != worker.PROTOCOL_VERSION:
        raise BadRequest(
            f"It speaks another worker protocol than {worker.PROTOCOL_VERSION}. Match their versions."
        )
    if not re.fullmatch(r"[0-9a-f-]{36}", offer.worker) or not (offer.label + offer.version).isprintable():
        raise BadRequest("Its id must be a UUID, and its label plain text.")
    for preset in offer.presets:
        mesh.check_name("member name", preset.name)
        if preset.project:
            mesh.check_name("project name", preset.project)
