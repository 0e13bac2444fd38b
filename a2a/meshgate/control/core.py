"""The parts of one running hub, as `meshgate.hub` has built them."""

from collections.abc import Callable
from dataclasses import dataclass, field

from gevent.pool import Group

from meshgate.gateway.access.admission import Admission
from meshgate.gateway.access.rules import Access
from meshgate.gateway.agent_members import AgentMembers
from meshgate.gateway.catalog.remote_calls import Remotes
from meshgate.gateway.executors.worker_calls import Calls
from meshgate.gateway.executors.worker_sockets import WorkerLinks
from meshgate.gateway.operations import Operations
from meshgate.gateway.stats import Stats
from meshgate.gateway.tasks.absences import Absences
from meshgate.gateway.tasks.follow import Followers
from meshgate.gateway.tasks.lifecycle import Lifecycle
from meshgate.home import Home
from meshgate.mesh.service import Mesh
from meshgate.settings import Settings
from meshgate.storage.cluster.hubs import Cluster
from meshgate.storage.store import Store


@dataclass
class Gateway:
    """The parts that take tasks and run them."""

    stats: Stats
    lifecycle: Lifecycle
    followers: Followers
    operations: Operations
    links: WorkerLinks
    members: AgentMembers
    remotes: Remotes
    calls: Calls
    absences: Absences


@dataclass
class Core:
    """All of a hub, as its routes, actions and views are given it."""

    home: Home
    settings: Settings
    admin_token: str
    store: Store
    cluster: Cluster
    mesh: Mesh
    gateway: Gateway
    access: Access
    admission: Admission
    # Each with the seconds between its runs.
    chores: list[tuple[Callable[[], object], float]] = field(default_factory=list)
    running: Group = field(default_factory=Group)
