"""The eleven operations of A2A (§3.1), whatever the binding or version."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from meshgate.errors import (
    InvalidParams,
    TaskNotFound,
    Unavailable,
    UnsupportedOperation,
    VersionNotSupported,
)
from meshgate.gateway.access.admission import Call
from meshgate.gateway.access.principal import STRANGERS
from meshgate.gateway.catalog import cards, inbounds
from meshgate.gateway.stats import Stats
from meshgate.gateway.tasks import event_log, listing
from meshgate.gateway.tasks.absences import Absences
from meshgate.gateway.tasks.closing import reshaped
from meshgate.gateway.tasks.follow import Follower, Followers
from meshgate.gateway.tasks.intake import Intake, owned
from meshgate.gateway.tasks.lifecycle import Lifecycle
from meshgate.gateway.webhooks import configs
from meshgate.networks import networks
from meshgate.settings import Settings
from meshgate.storage.rows import Hook, Task
from meshgate.storage.store import Store
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a, states
from meshgate.wire.fold import Fold
from meshgate.wire.json import encode
from meshgate.wire.text import quoted

KEEP_ALIVE_SECONDS = 15.0
MAX_PAGE_BYTES = 64 << 20

Item = tuple[int, Any, bool]  # an event's id, its StreamResponse in JSON, and whether it is the last
Stream = Generator[list[Item], None, None]
"""Gives what is ready, at once. An empty list is a quiet moment. Any refusal comes before the first."""

_STREAMS = ("SendStreamingMessage", "SubscribeToTask")
_DEFAULTS = a2a.SendConfiguration()


class Operations:
    def __init__(
        self,
        store: Store,
        lifecycle: Lifecycle,
        followers: Followers,
        absences: Absences,
        stats: Stats,
        settings: Settings,
    ) -> None:
        self._store, self._lifecycle, self._followers, self._stats = store, lifecycle, followers, stats
        self._absences = absences
        self._webhook_networks = networks(settings.webhook_networks)
        self._by_name: dict[str, Callable[[Call, Any], Any]] = {
            "SendMessage": self.send,
            "SendStreamingMessage": self.stream,
            "GetTask": self.get,
            "ListTasks": self.list_tasks,
            "CancelTask": self.cancel,
            "SubscribeToTask": self.subscribe,
            "CreateTaskPushNotificationConfig": self.create_hook,
            "GetTaskPushNotificationConfig": self.get_hook,
            "ListTaskPushNotificationConfigs": self.list_hooks,
            "DeleteTaskPushNotificationConfig": self.delete_hook,
            "GetExtendedAgentCard": lambda call, _: cards.card_for(
                store.live, settings, call.inbound, call.principal.origin
            ),
        }

    def perform(self, name: str, call: Call, request: Any) -> Any:
        """Counts the request, and runs the operation of that name."""
        who = call.principal
        task_id = "" if name.startswith("Send") else getattr(request, "task_id", getattr(request, "id", ""))
        self._stats.request(call.inbound.id, name, who.name, who.origin.source, who.credential, task_id)
        versions = inbounds.preset_of(self._store.live, call.inbound).versions
        if call.version not in versions:
            raise VersionNotSupported(f"This agent speaks A2A {' and '.join(versions)}, not {call.version}.")
        result = self._by_name[name](call, request)
        return reshaped(result, call.version, request) if name in _STREAMS else result

    def send(self, call: Call, request: a2a.SendMessageRequest) -> a2a.StreamResponse:
        answer = self.run_turn(call, request)
        if self._is_direct_reply(answer, request.message):
            assert answer.status.message
            answer.status.message.task_id = ""
            return a2a.StreamResponse(message=answer.status.message)
        return a2a.StreamResponse(answer)

    def run_turn(
        self, call: Call, request: a2a.SendMessageRequest, accepted: Callable[[str], object] | None = None
    ) -> a2a.Task:
        """`accepted` is given the task's id once it is stored, before the wait."""
        options = request.configuration or _DEFAULTS
        with self._submitted(call, request, eager=False) as (follower, task):
            if accepted:
                accepted(task.id)
            waits = task.state in states.ACTIVE and not options.return_immediately
            folded = self._until_settled(follower, task) if waits else event_log.load(self._store, task)
        return folded.task(options.history_length)

    def stream(self, call: Call, request: a2a.SendMessageRequest) -> Stream:
        history_length = (request.configuration or _DEFAULTS).history_length
        with self._submitted(call, request, eager=True) as (follower, task):
            yield from self._relay(follower, task, task.heard, history_length)

    def subscribe(self, call: Call, request: a2a.TaskRequest) -> Stream:
        with self._followers.follow(request.id) as follower:
            task = self._owned(call, request.id)
            seen = _event_id(call.last_event_id, task) if call.last_event_id else task.seq
            if task.state in states.TERMINAL and seen == task.seq:
                raise UnsupportedOperation(f"The task {task.id} has ended, as {task.state}. Use GetTask.")
            yield from self._relay(follower, task, seen, None, artifacts=not call.last_event_id)

    def get(self, call: Call, request: a2a.TaskRequest) -> a2a.Task:
        return event_log.load(self._store, self._owned(call, request.id)).task(request.history_length)

    def cancel(self, call: Call, request: a2a.TaskRequest) -> a2a.Task:
        _require(request.id, "id")
        task = self._store.write(
            lambda tx: self._lifecycle.cancel(tx, owned(call, tx.get(Task, request.id), request.id))
        )
        return event_log.load(self._store, task).task()

    def list_tasks(self, call: Call, request: a2a.ListTasksRequest) -> a2a.ListTasksResponse:
        where: dict[str, Any] = {"inbound": call.inbound.id, "owner": call.owner}
        if request.status != "TASK_STATE_UNSPECIFIED":
            where["state"] = request.status
        if request.context_id:
            where["context_id"] = request.context_id
        if request.status_timestamp_after:
            where["updated__ge"] = round(request.status_timestamp_after.timestamp() * 1_000_000)
        cursor: dict[str, Any] = (
            {"updated__lt": _page_token(request.page_token)} if request.page_token else {}
        )
        if call.owner == STRANGERS:
            return a2a.ListTasksResponse(page_size=request.page_size)
        rows = listing.newest(self._store, request.page_size + 1, **where, **cursor)
        tasks: list[a2a.Task] = []
        size = 0
        for row in rows[: request.page_size]:
            if size > MAX_PAGE_BYTES:
                break
            task = event_log.load(self._store, row, artifacts=request.include_artifacts).task(
                request.history_length
            )
            task.artifacts = task.artifacts or ([] if request.include_artifacts else None)
            tasks.append(task)
            size += len(encode(task))
        token = f"{rows[len(tasks) - 1].updated:x}" if len(rows) > len(tasks) else ""
        return a2a.ListTasksResponse(tasks, token, request.page_size, listing.total(self._store, **where))

    def create_hook(self, call: Call, config: a2a.PushConfig) -> a2a.PushConfig:
        self._owned(call, config.task_id, "taskId")
        hook = configs.checked(config, call.version, call.principal.origin.address, self._webhook_networks)

        def write(tx: Tx) -> Hook:
            tx.put(configs.add(tx, owned(call, tx.get(Task, config.task_id), config.task_id), hook))
            return tx.need(Hook, (config.task_id, hook.id))

        return configs.shown(self._store.write(write))

    def get_hook(self, call: Call, request: a2a.PushConfigRequest) -> a2a.PushConfig:
        self._owned(call, request.task_id, "taskId")
        _require(request.id, "id")
        hook = self._store.read(lambda db: db.get(Hook, (request.task_id, request.id)))
        if hook is None:
            raise TaskNotFound(f"The task has no push configuration {quoted(request.id)}.")
        return configs.shown(hook)

    def list_hooks(self, call: Call, request: a2a.ListPushConfigsRequest) -> a2a.ListPushConfigsResponse:
        self._owned(call, request.task_id, "taskId")
        rest = self._store.read(
            lambda db: db.find(Hook, task=request.task_id, id__gt=request.page_token, order="id")
        )
        page = rest[: request.page_size or None]
        return a2a.ListPushConfigsResponse(
            list(map(configs.shown, page)), page[-1].id if page != rest else ""
        )

    def delete_hook(self, call: Call, request: a2a.PushConfigRequest) -> a2a.Empty:
        self._owned(call, request.task_id, "taskId")
        _require(request.id, "id")

        def write(tx: Tx) -> None:
            if hook := tx.get(Hook, (request.task_id, request.id)):
                tx.delete(hook)

        self._store.write(write)
        return a2a.Empty()

    def _owned(self, call: Call, task_id: str, field: str = "id") -> Task:
        return owned(call, event_log.committed(self._store, _require(task_id, field)), task_id)

    def _intake(self, call: Call, request: a2a.SendMessageRequest) -> Intake:
        config = request.configuration and request.configuration.task_push_notification_config
        field = "configuration.taskPushNotificationConfig."
        hook = (
            configs.checked(
                config, call.version, call.principal.origin.address, self._webhook_networks, field
            )
            if config
            else None
        )
        return Intake(self._store.live, call, request, hook)

    @contextmanager
    def _submitted(
        self, call: Call, request: a2a.SendMessageRequest, *, eager: bool
    ) -> Iterator[tuple[Follower, Task]]:
        """The message's task, or for a repeat the first one's, followed from before its row was read."""
        intake = self._intake(call, request)
        waits = eager or not (request.configuration or _DEFAULTS).return_immediately
        absent = waits and self._absences.is_long(call.inbound.preset)
        with self._followers.follow(intake.task_id, eager=eager) as follower:
            task, fresh = self._store.write(partial(intake.write, self._lifecycle, absent), intake.needs)
            if fresh:
                try:
                    yield follower, task
                except Unavailable as error:
                    error.retry_after *= intake.may_be_repeated
                    raise
                return
        with self._followers.follow(task.id, eager=eager) as follower:
            yield follower, event_log.committed(self._store, task.id)

    def _until_settled(self, follower: Follower, task: Task) -> Fold:
        folded = Fold()
        follower.know(task.seq)  # so what is stored already is folded while the agent runs
        while True:
            for event in follower.take():
                if event.kind != "status":  # which the one that settles the task replaces
                    event_log.fold((event,), folded)
                if event.kind == "settled" and event.seq > task.heard:
                    return folded

    def _is_direct_reply(self, answer: a2a.Task, asked: a2a.Message) -> bool:
        """A caller who has not seen the task need not hear of it."""
        if (
            answer.artifacts
            or asked.task_id
            or not answer.status.message
            or answer.status.state != states.COMPLETED
        ):
            return False
        return event_log.committed(self._store, answer.id).reply

    def _relay(
        self, follower: Follower, task: Task, seen: int, history_length: int | None, artifacts: bool = True
    ) -> Stream:
        """The task as it stood at the event `seen`, then what followed, until it next settles."""
        first = event_log.load(self._store, task, through=seen, artifacts=artifacts).task(history_length)
        follower.after = seen
        follower.know(task.seq)
        streams = self._stats.streams
        streams[task.id] += 1
        try:
            yield [(seen, encode(a2a.StreamResponse(first)), False)]
            while True:
                items: list[Item] = []
                for event in follower.take(KEEP_ALIVE_SECONDS):
                    if event.kind != "message":
                        items.append((event.seq, event.body, event.kind == "settled"))
                    if event.kind == "settled":
                        yield items
                        return
                yield items
        finally:
            streams[task.id] -= 1
            if not streams[task.id]:
                del streams[task.id]


def _require(value: str, field: str) -> str:
    if not value:
        raise InvalidParams(f"{field}: is required.", field=field)
    return value


def _event_id(text: str, task: Task) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 12 and 1 <= int(text) <= task.seq):
        raise InvalidParams("Last-Event-ID: give the id of an event of this task.", field="Last-Event-ID")
    return int(text)


def _page_token(text: str) -> int:
    if len(text) != 13 or text.strip("0123456789abcdef"):
        raise InvalidParams("pageToken: give the nextPageToken of the page before.", field="pageToken")
    return int(text, 16)
