"""Builds a hub from its parts, starts it and stops it. No other file ties one part to another."""

import logging
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

import gevent

from meshgate import tracing
from meshgate.control.actions import operator
from meshgate.control.core import Core, Gateway
from meshgate.errors import Unavailable
from meshgate.gateway import agent_members, audit, traces
from meshgate.gateway.access.admission import Admission
from meshgate.gateway.access.principal import ADMIN
from meshgate.gateway.access.rules import Access
from meshgate.gateway.catalog import credentials
from meshgate.gateway.catalog.remote_calls import Remotes
from meshgate.gateway.executors.members import BRIDGE, MemberExecutor
from meshgate.gateway.executors.remotes import RemoteExecutor
from meshgate.gateway.executors.suspects import Suspects
from meshgate.gateway.executors.worker_calls import Calls
from meshgate.gateway.executors.worker_outputs import Outputs
from meshgate.gateway.executors.worker_slots import WorkerExecutor
from meshgate.gateway.executors.worker_sockets import WorkerLinks
from meshgate.gateway.executors.workers import WorkerRegistry
from meshgate.gateway.operations import Operations
from meshgate.gateway.stats import Stats
from meshgate.gateway.tasks.absences import Absences
from meshgate.gateway.tasks.deadlines import Deadlines
from meshgate.gateway.tasks.follow import Followers
from meshgate.gateway.tasks.lifecycle import Lifecycle
from meshgate.gateway.tasks.queues import Queues
from meshgate.gateway.webhooks.sender import WebhookSender
from meshgate.gateway.workflows import children, journal, project_tasks, schedules
from meshgate.home import Home
from meshgate.mesh.service import Mesh
from meshgate.networks import networks
from meshgate.settings import Settings
from meshgate.storage import files
from meshgate.storage.backends.base import open_backend
from meshgate.storage.chores import repeat
from meshgate.storage.cluster.bus import Bus
from meshgate.storage.cluster.hubs import Cluster
from meshgate.storage.notices import CallerClosed
from meshgate.storage.rows import Token
from meshgate.storage.store import Store
from meshgate.storage.upkeep import retention

log = logging.getLogger("meshgate")


def build(home: Home, settings: Settings) -> Core:
    """Opens the store, and writes nothing to it. The caller holds the home's lock."""
    store = Store(open_backend(home, settings), _bus(settings), _start_afresh)
    cluster, stats, admin_token = Cluster(store, home, _start_afresh), Stats(), home.admin_token() or ""
    mesh, followers = Mesh(store, cluster, settings), Followers(store)
    lifecycle = Lifecycle(stats, Queues(store.live, settings.max_queued_tasks))
    access, remotes = (
        Access(store.live, admin_token, settings, store.bus, stats),
        Remotes(store, cluster, stats, settings),
    )

    on_workers = WorkerExecutor(lifecycle, settings.max_concurrent_tasks)
    on_members = MemberExecutor(mesh.exchange, lifecycle)
    on_remotes = RemoteExecutor(store, cluster, lifecycle, followers, remotes)
    members = agent_members.AgentMembers(mesh.exchange, lifecycle, on_members)
    workers = WorkerRegistry(lifecycle, members.arrange)
    lifecycle.executors.update(worker=on_workers, member=on_members, remote=on_remotes)
    lifecycle.on_settled += [members.reply, partial(children.turn_settled, lifecycle)]
    lifecycle.on_ended += [journal.forget_waits, partial(children.task_ended, lifecycle)]
    traces.start(lifecycle)
    mesh.exchange.on_delete.append(partial(project_tasks.delete, lifecycle))
    mesh.exchange.answerers.update(
        {agent_members.KIND: members, BRIDGE: on_members, operator.KIND: operator.OperatorInbox()}
    )
    mesh.exchange.on_leave.append(lambda tx, _: tx.later(members.arrange))  # a name may have come free
    cluster.on_gone += [mesh.exchange.clear_hub, workers.clear_hub, on_remotes.clear_hub]
    cluster.report = stats.report
    store.listen(CallerClosed, lambda notice: stats.callers.pop(notice.caller, None))

    absences = Absences(store, lifecycle, settings.wait_for_worker_ms)
    operations = Operations(store, lifecycle, followers, absences, stats, settings)
    links = WorkerLinks(store, workers, Outputs(lifecycle, settings.max_output_bytes), cluster)
    calls = Calls(mesh, lifecycle, members, followers)
    gateway = Gateway(stats, lifecycle, followers, operations, links, members, remotes, calls, absences)
    admission = Admission(access, stats=stats)
    core = Core(home, settings, admin_token, store, cluster, mesh, gateway, access, admission)

    deadlines = Deadlines(store, lifecycle, workers, home, settings.inbound_timeout_ms)
    core.chores += [
        (WebhookSender(store, cluster, followers, networks(settings.webhook_networks)).look, 0),
        (deadlines.sweep, 0.2),
        (absences.sweep, 0.2),
        (Suspects(links, on_workers, lifecycle.queues).sweep, 0.2),
        (partial(journal.fire_timers, store, lifecycle), 0.2),
        (partial(schedules.start_those_due, store, lifecycle), 0.2),
        (deadlines.tidy, 60),
        (remotes.refresh_those_due, 0.25),
        (mesh.expire_mail, 1),
        (partial(files.remove_expired, store), 60),
        (partial(stats.audit.save, store), audit.SAVE_SECONDS),
        (partial(operator.drop_if_abandoned, core), operator.LEASE_SECONDS / 30),
    ]
    if keep_ms := settings.retention_ms:
        core.chores.append((partial(retention.enforce, store, cluster, keep_ms), retention.interval(keep_ms)))
    return core


def start(core: Core) -> None:
    core.cluster.join()
    if core.store.bus.shared:  # so that this home's worker and commands may use any hub
        name, digest = f"admin@{socket.gethostname()}:{core.home.path}", credentials.digest(core.admin_token)
        core.store.write(lambda tx: tx.put(Token(name, ADMIN, digest, tx.now(), admin=True)))
    core.store.write(core.gateway.members.arrange)
    for chore, seconds in core.chores:
        core.running.spawn(repeat, chore, seconds)


def stop(core: Core, finish_requests: Callable[[], None]) -> None:
    """Tells members and waiting callers, lets their requests end, and closes the store."""
    core.running.kill()
    with suppress(Unavailable), gevent.Timeout(1, False):
        core.cluster.leave()
    core.gateway.followers.stop()
    finish_requests()
    with suppress(Unavailable), gevent.Timeout(1, False):
        core.gateway.stats.audit.save(core.store)
    core.store.close()
    tracing.stop()


def _bus(settings: Settings) -> Bus:
    if not settings.redis_url:
        return Bus()
    from meshgate.storage.cluster.redisbus import RedisBus

    return RedisBus(settings.redis_url)


def _start_afresh(why: str) -> NoReturn:
    log.error("This hub process must start afresh, because %s.", why)
    os._exit(1)  # gunicorn replaces it
