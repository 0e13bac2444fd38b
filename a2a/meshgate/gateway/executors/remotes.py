"""Runs a turn by calling a remote A2A agent, from whichever hub started it."""

import logging
from contextlib import suppress
from functools import partial
from typing import cast

import gevent
import msgspec

from meshgate.client.a2a.result import Result
from meshgate.errors import Canceled, MeshgateError, OutcomeUnknown, Unavailable
from meshgate.gateway import traces
from meshgate.gateway.cancellation import run_cancellable
from meshgate.gateway.catalog import outbounds, presets
from meshgate.gateway.catalog.remote_calls import NO_OUTPUT, Remotes
from meshgate.gateway.tasks import chains, event_log
from meshgate.gateway.tasks.follow import Followers
from meshgate.gateway.tasks.lifecycle import Lifecycle, running
from meshgate.gateway.tasks.queues import Lane
from meshgate.storage.cluster.hubs import Cluster
from meshgate.storage.rows import HubRow, Outbound, Saved, Task
from meshgate.storage.store import Store
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, states
from meshgate.wire.tools import ToolRequest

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
        def may_start(lane: Lane) -> bool:  # a child has a parent that waits, perhaps within such a call
            return bool(lane.depth) or len(tx.live.group(Task, "slot", (self._hub, preset))) < CALLS_AT_ONCE

        for task in self._lifecycle.queues.in_turn(preset, may_start) if tx.get(HubRow, self._hub) else ():
            message, saved = event_log.message_of(tx, task), tx.get(Saved, task.id)
            started = self._lifecycle.start(tx, task, self._hub)
            tx.after(
                partial(gevent.spawn, self._run, started, message, saved.state[_REMOTE_TASK] if saved else "")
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
        for hub, preset in list(tx.live.groups(Task, "slot")):
            for task in list(tx.live.group(Task, "slot", (hub, preset))):
                if task.executor == "remote" and not tx.get(HubRow, hub):
                    self._lifecycle.fail(tx, task, OutcomeUnknown.code if task.tool else "worker_lost", why)
        for preset in self._lifecycle.queues.ready:  # which no hub that was stopping could start
            if presets.resolve(tx.live, preset)[0] == "remote":
                tx.later(self.dispatch, preset)

    def _run(self, task: Task, message: a2a.Message, remote_task: str) -> None:
        code = "executor"
        try:
            call = partial(self._call, task, message, remote_task)
            result = run_cancellable(call, partial(self._followers.wait_for_end, task.id, task.run))
        except Exception as error:
            if not isinstance(error, MeshgateError):
                log.exception("task=%s The call to a remote agent broke.", task.id)
            elif task.tool:
                code = error.code
            result = Result(states.FAILED, [], "", "", str(error))
        with suppress(Canceled, Unavailable):
            self._store.write_with_retries(
                lambda tx: self._end(tx, running(tx.live, task.id, task.run), result, code)
            )

    def _call(self, task: Task, message: a2a.Message, remote_task: str) -> Result:
        conversation, chain = task.session or task.context_id, chains.extended(task)
        if task.tool:  # its task completes whatever the remote's does, which the tool's result tells
            request = msgspec.convert(message.parts[0].data, ToolRequest)
            told = self._remotes.call_tool(
                task.skill,
                request,
                conversation,
                preset=task.sender,
                chain=task.chain,
                task=task.parent,
                traceparent=traces.below(task),
            )
            return Result(states.COMPLETED, [a2a.Part(data=told)], "", "", "")
        outbound = outbounds.need(self._store.live, presets.outbound_id(task.preset))
        skill = {"skill": named} if (named := (message.metadata or {}).get("skill")) else {}
        return self._remotes.call(
            outbound,
            message.parts,
            conversation,
            remote_task,
            skill,
            chain,
            task.id,
            traceparent=traces.below(task),
        )

    def _end(self, tx: Tx, task: Task, result: Result, code: str) -> None:
        state, parts = cast(a2a.State, result.state), result.parts
        if state in states.INTERRUPTED:
            tx.put(Saved(task.id, {_REMOTE_TASK: result.task_id}))
        else:
            parts = (
                (parts or [a2a.Part(NO_OUTPUT)])
                if state == states.COMPLETED
                else [a2a.Part(result.status_text)]
            )
        self._lifecycle.finish(tx, task, state, parts, code)
