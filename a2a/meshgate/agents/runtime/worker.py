"""Offers agents to a hub over one socket, and runs the turns that come."""

import logging
import os
import random
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import msgspec

from meshgate import __version__
from meshgate.agents.definition import Function, LoadedAgent
from meshgate.agents.runtime import logs
from meshgate.agents.runtime.calls import call_hub
from meshgate.agents.runtime.outbox import Outbox
from meshgate.agents.runtime.reader import Reader
from meshgate.agents.runtime.run import HOLD_SECONDS, Run, Transfers
from meshgate.agents.runtime.runner import perform
from meshgate.agents.runtime.sessions import Session, Sessions
from meshgate.agents.runtime.transfers import HubTransfers
from meshgate.client.http.hub_api import HubApi
from meshgate.client.pool import Job, Pool
from meshgate.errors import Forbidden, MeshgateError, SetupError, Unauthorized
from meshgate.wire import calls
from meshgate.wire import worker as wire
from meshgate.wire.json import encode
from meshgate.wire.text import new_id, printable
from meshgate.worker_lock import WorkerLock
from meshgate.ws.link import Link, LinkClosed

_MAX_FRAME_BYTES = 1 << 30
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0
_QUIET_SECONDS = 3.0  # a shorter outage is not worth a line in the log
_SWEEP_SECONDS = 10.0
_DRAINED_SECONDS = 3.0
_FAREWELL_SECONDS = 0.5

log = logging.getLogger("meshgate.worker")
_decode = msgspec.json.Decoder(wire.HubFrame | list[wire.HubFrame]).decode


class Worker:
    """`start` it; to end it, `drain` and then `close`.

    `on_ready` is called each time the hub takes the offer. `on_failure` is called if it never will.
    `on_isolate` is told how many `apart` workers the hub wants. Those take only turns that were running
    when a worker died, one at a time.
    """

    def __init__(
        self,
        agents: Mapping[str, LoadedAgent],
        hub: HubApi,
        *,
        on_ready: Callable[[], object],
        on_failure: Callable[[Exception], object],
        on_isolate: Callable[[int], object] | None = None,
        apart: bool = False,
    ) -> None:
        self.sessions = Sessions()
        self.max_output_bytes, self.hold_seconds = 0, HOLD_SECONDS
        self._agents, self._hub = agents, hub
        self._on_ready, self._on_failure = on_ready, on_failure
        self._on_isolate, self.apart = on_isolate, apart
        self._id = new_id()
        self._outbox = Outbox()
        self.transfers: Transfers = HubTransfers(hub, self._outbox, self._free_the_socket)
        self.put = self._outbox.put
        self._reader: Reader | None = None
        self._pool = Pool("meshgate-turn", self._outbox.flush)
        self.draining = self._drained = False
        self._closed = threading.Event()
        self._quiet_until: float | None = time.monotonic() + _QUIET_SECONDS
        self._pause = _FIRST_PAUSE
        self._next_sweep = time.monotonic() + _SWEEP_SECONDS
        self._lock = WorkerLock(hub.home.worker_lock(self._id))
        self._thread = threading.Thread(target=self._stay_connected, name="meshgate-worker", daemon=True)

    @property
    def turns(self) -> int:
        """How many are running, or have output that is not yet stored."""
        return len(self._outbox.runs)

    @property
    def abandoned(self) -> int:
        """How many turns were stopped, and still hold a thread."""
        return len(self._outbox.abandoned)

    @property
    def descriptors(self) -> list[int]:
        """Its socket and its lock: the hub knows that the process has died when these close.

        It takes no lock, so a forked child may read it.
        """
        link = self._outbox.link
        return [one for one in (link.fileno() if link else None, self._lock.descriptor) if one is not None]

    def start(self) -> None:
        logs.install()
        self._thread.start()

    def drain(self, seconds: float) -> None:
        """Takes no new turns, and waits so long for its own to end and be stored."""
        outbox, deadline = self._outbox, time.monotonic() + seconds
        with outbox.changed:
            self.draining = True
            if outbox.link:
                outbox.link.send(encode(wire.Drain()))
            outbox.changed.wait_for(lambda: self._drained or not outbox.link, min(seconds, _DRAINED_SECONDS))
            outbox.changed.wait_for(lambda: not outbox.runs, deadline - time.monotonic())

    def close(self) -> None:
        """Gives up any turn that is left."""
        self._closed.set()
        for ids in self._outbox.runs.copy():
            self._outbox.stop(ids)
        if link := self._outbox.link:
            _leave(link)
            self._thread.join(_FAREWELL_SECONDS)
        self.sessions.close()
        self._pool.close()
        self._hub.close()
        self._lock.release()

    def store(self, run: Run, output: wire.Output) -> None:
        self._free_the_socket()
        self._outbox.put(run, output, final=True)
        self._outbox.flush()
        self._outbox.await_receipt(run, output.number)

    def wait(self, run: Run, unstored: int) -> None:
        self._free_the_socket()
        self._outbox.wait(run, unstored)

    def call(self, run: Run, call: calls.Call, kind: Any, deadline: float) -> Any:
        self._free_the_socket()
        return msgspec.json.decode(call_hub(self._hub, self._outbox, run, call, deadline), type=kind)

    def _free_the_socket(self) -> None:
        """What a turn waits for may come over it: a receipt, or the start of the agent that it calls."""
        if self._reader:
            self._reader.relieve()

    def _stay_connected(self) -> None:
        try:
            while not self._closed.is_set():
                self._connect_once()
                self._closed.wait(self._pause * random.uniform(0.7, 1))
                self._pause = min(self._pause * 1.5, _LONGEST_PAUSE)
        except Exception as error:
            self._on_failure(error)

    def _connect_once(self) -> None:
        try:
            if self._lock.descriptor is None and self._hub.home.running_hub():
                self._lock.acquire()
            with self._hub.dial("/v1/worker", max_frame=_MAX_FRAME_BYTES, max_backlog=sys.maxsize) as link:
                try:
                    self._serve(link)
                finally:
                    self._outbox.detach()
        except (SetupError, Unauthorized, Forbidden):
            raise
        except (MeshgateError, LinkClosed) as error:
            if self._quiet_until and time.monotonic() > self._quiet_until and not self._closed.is_set():
                self._quiet_until = None
                said = f"The hub hung up: {error}." if isinstance(error, LinkClosed) else str(error)
                log.warning("%s The worker keeps trying.", printable(said))

    def _serve(self, link: Link) -> None:
        link.send(encode(self._offer()))
        link.batch = True
        self._reader = Reader(self._pool, partial(self._read, link), self._outbox.flush)
        try:
            self._reader.run()
        except msgspec.DecodeError as error:
            raise SetupError(
                f"The hub sent what this worker cannot read: {error}. Upgrade the worker."
            ) from None
        finally:
            if self._outbox.link:
                self._quiet_until = time.monotonic() + _QUIET_SECONDS

    def _read(self, link: Link) -> Job | None:
        """Starts what comes, but gives back a turn that is the only one."""
        jobs: list[Job] = []
        for message in link.receive(_SWEEP_SECONDS):
            frames = _decode(message)
            for frame in frames if type(frames) is list else (frames,):
                self._handle(frame, link, jobs)
        if time.monotonic() > self._next_sweep:
            self._next_sweep = time.monotonic() + _SWEEP_SECONDS
            busy = {run.start.session for run in self._outbox.runs.copy().values()}
            jobs += _closing(self.sessions.take_idle(busy))
        if len(jobs) == len(self._outbox.runs) == 1:
            return jobs[0]
        self._pool.run(jobs)
        return None

    def _offer(self) -> wire.Offer:
        presets = [agent.preset for agent in self._agents.values()]
        label = f"{socket.gethostname()}:{os.getpid()}"
        holding = list(self._outbox.runs.copy())
        offer = wire.Offer(wire.PROTOCOL_VERSION, self._id, label, __version__, presets, holding)
        offer.draining, offer.isolates, offer.apart = self.draining, bool(self._on_isolate), self.apart
        return offer

    def _perform(self, function: Function, run: Run) -> None:
        try:
            perform(function, run)
        finally:
            self._outbox.returned(run)

    def _handle(self, frame: wire.HubFrame, link: Link, jobs: list[Job]) -> None:
        outbox = self._outbox
        match frame:
            case wire.Start():
                self._lock.note_start(frame.started)
                function, preset = self._agents[frame.preset]
                run = Run(frame, preset, self)
                if outbox.runs.setdefault(run.ids, run) is run:
                    jobs.append(partial(self._perform, function, run))
            case wire.Stored():
                outbox.stored(frame.count)
            case wire.Stop():
                outbox.stop((frame.task, frame.run))
            case wire.CloseSession():
                jobs += _closing(self.sessions.take(frame.session))
            case wire.Drained():
                with outbox.changed:
                    self._drained = True
                    outbox.changed.notify_all()
            case wire.Isolate() if self._on_isolate:
                self._on_isolate(frame.count)
            case wire.Welcome():
                self._welcome(frame, link)
            case wire.Refusal():
                raise SetupError(frame.message)

    def _welcome(self, welcome: wire.Welcome, link: Link) -> None:
        self.max_output_bytes = welcome.max_output_bytes
        self._pause = _FIRST_PAUSE
        self._outbox.attach(link, welcome.max_output_bytes)
        if self._closed.is_set():
            _leave(link)
        elif self.draining:
            link.send(encode(wire.Drain()))
        if self._quiet_until is None:
            log.info("The worker has reached the hub.")
        self._on_ready()


def _leave(link: Link) -> None:
    link.queue(encode(wire.Leave()))
    link.close()


def _closing(sessions: Iterable[Session]) -> list[Job]:
    return [session.close for session in sessions]
