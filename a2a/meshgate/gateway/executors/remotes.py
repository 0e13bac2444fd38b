"""Runs a turn by calling a remote A2A agent, from whichever hub started it."""

import logging
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import cast

import gevent

from meshgate.client.a2a.result import Result
from meshgate.errors import Canceled, MeshgateError, Unavailable
from meshgate.gateway.cancellation import run_cancellable
from meshgate.gateway.catalog import outbounds, presets
from meshgate.gateway.catalog.remote_calls import NO_OUTPUT, Remotes
from meshgate.gateway.tasks import chains, event_log
from meshgate.gateway.tasks.follow import Followers
from meshgate.gateway.tasks.lifecycle import Lifecycle, running
from meshgate.storage.cluster.hubs import Cluster
from meshgate.storage.rows import HubRow, Outbound, Saved, Task
from meshgate.storage.store import Store
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, states

CALLS_AT_ONCE = 32  # from one hub to one outbound
_REMOTE_TASK = "remoteTask"  # in a task's saved state

log = logging.getLogger("meshgate")


class RemoteExecutor:
    def __init__(
        self, store: Store, cluster: Cluster, lifecycle: Lifecycle, followers: Followers, remotes: Remotes
    ) -> None:
        self._store, self._hub, self._lifecycle = store, cluster.id, lifecycle
        self._followers, self._remotes = followers, remotes

    def dispatch(self, tx: Tx, preset: str) -> None:
        room = CALLS_AT_ONCE - len(tx.live.group(Task, "slot", (self._hub, preset)))
        for task in list(
            islice(tx.live.group(Task, "ready", preset), room if tx.get(HubRow, self._hub) else 0)
        ):
            parts, saved = event_log.message_of(tx, task).parts, tx.get(Saved, task.id)
            started = self._lifecycle.start(tx, task, self._hub)
            tx.after(
                partial(gevent.spawn, self._run, started, parts, saved.state[_REMOTE_TASK] if saved else "")
            )

    def stop(self, tx: Tx, task: Task) -> None:
        """A running call cancels the remote task as it is abandoned. Between turns, this does."""
        outbound, saved = tx.get(Outbound, presets.outbound_id(task.preset)), tx.get(Saved, task.id)
        if outbound and saved and task.phase != "running":
            tx.after(
                partial(gevent.spawn, self._remotes.cancel, outbound, saved.state[_REMOTE_TASK], task.id)
            )

    def clear_hub(self, tx: Tx, _hub: str, _reason: str) -> None:
        why = "The hub that was calling the remote agent stopped, and the task was not finished."
        for task in [task for task in tx.live.all(Task) if task.executor == "remote"]:
            if task.worker and not tx.get(HubRow, task.worker):
                self._lifecycle.fail(tx, task, "worker_lost", why)
            tx.later(self.dispatch, task.preset)

    def _run(self, task: Task, parts: list[a2a.Part], remote_task: str) -> None:
        def call() -> Result:
            outbound = outbounds.need(self._store.live, presets.outbound_id(task.preset))
            return self._remotes.call(
                outbound, parts, task.session, remote_task, {}, chains.extended(task), task.id
            )

        try:
            result = run_cancellable(call, partial(self._followers.wait_for_end, task.id, task.run))
        except Exception as error:
            if not isinstance(error, MeshgateError):
                log.exception("task=%s The call to a remote agent broke.", task.id)
            result = Result(states.FAILED, [], "", "", str(error))
        with suppress(Canceled, Unavailable):
            self._store.write_with_retries(
                lambda tx: self._end(tx, running(tx.live, task.id, task.run), result)
            )

    def _end(self, tx: Tx, task: Task, result: Result) -> None:
        state, parts = cast(a2a.State, result.state), result.parts
        if state in states.INTERRUPTED:
            tx.put(Saved(task.id, {_REMOTE_TASK: result.task_id}))
        else:
            parts = (
                (parts or [a2a.Part(NO_OUTPUT)])
                if state == states.COMPLETED
                else [a2a.Part(result.status_text)]
            )
        self._lifecycle.finish(tx, task, state, parts)
