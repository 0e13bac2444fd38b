"""The gateway on one hub: its parts, wired together."""

from collections.abc import Callable

from meshgate.gateway.agent_members import AgentMembers
from meshgate.gateway.catalog.remote_calls import Remotes
from meshgate.gateway.executors.members import MemberBridge
from meshgate.gateway.executors.remotes import RemoteBridge
from meshgate.gateway.executors.worker_calls import Calls
from meshgate.gateway.executors.worker_sockets import WorkerLinks
from meshgate.gateway.executors.workers import WorkerRegistry
from meshgate.gateway.operations import Operations
from meshgate.gateway.stats import Stats
from meshgate.gateway.tasks.deadlines import Deadlines
from meshgate.gateway.tasks.follow import Followers
from meshgate.gateway.tasks.lifecycle import Lifecycle
from meshgate.gateway.webhooks.sender import WebhookSender
from meshgate.home import Home
from meshgate.mesh.service import Mesh
from meshgate.networks import networks
from meshgate.settings import Settings
from meshgate.storage.notices import CallerClosed


class Gateway:
    def __init__(self, mesh: Mesh, settings: Settings, home: Home) -> None:
        store, cluster = mesh.store, mesh.cluster
        self.stats = Stats()
        self.lifecycle = Lifecycle(self.stats)
        self.followers = Followers(store)
        self.operations = Operations(store, self.lifecycle, self.followers, self.stats, settings)
        self.registry = WorkerRegistry(self.lifecycle, settings.max_output_bytes)
        self.links = WorkerLinks(store, self.registry, cluster)
        self.seats = AgentMembers(mesh.exchange, self.lifecycle)
        self.remotes = Remotes(store, cluster, self.stats, settings)
        self.bridge = RemoteBridge(self.links, self.remotes)
        self.calls = Calls(mesh, self.seats, self.followers, self.remotes)
        MemberBridge(mesh.exchange, self.lifecycle)
        WebhookSender(store, cluster, self.followers, networks(settings.webhook_networks))
        deadlines = Deadlines(store, self.lifecycle, self.registry, home, settings.inbound_timeout_ms)
        self.registry.on_change.append(self.seats.arrange)
        self.lifecycle.on_cancel.append(self.bridge.pass_cancel_on)
        cluster.on_gone.append(self.registry.clear_hub)
        store.listen(CallerClosed, lambda notice: self.stats.callers.pop(notice.caller, None))
        cluster.report = self.stats.report
        self.chores: list[tuple[Callable[[], None], float]] = [  # and the seconds between runs
            (deadlines.sweep, 0.2),
            (deadlines.tidy, 60),
            (self.remotes.refresh_those_due, 0.25),
            (self.bridge.offer, 0.25),
        ]
