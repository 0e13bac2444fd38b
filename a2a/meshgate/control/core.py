"""One hub: its store, its mesh and its gateway, from start to stop."""

import logging
import os
import socket
from contextlib import suppress
from typing import NoReturn

import gevent

from meshgate.errors import Unavailable
from meshgate.gateway.catalog import credentials
from meshgate.gateway.service import Gateway
from meshgate.home import Home
from meshgate.mesh.service import Mesh
from meshgate.settings import Settings
from meshgate.storage.backends.base import open_backend
from meshgate.storage.chores import repeat
from meshgate.storage.cluster.bus import Bus
from meshgate.storage.cluster.hubs import Cluster
from meshgate.storage.rows import Token
from meshgate.storage.store import Store

log = logging.getLogger("meshgate")


class Core:
    """The caller holds the home's lock."""

    def __init__(self, home: Home, settings: Settings) -> None:
        self.home, self.settings = home, settings
        self.admin_token = home.admin_token() or ""
        self.store = Store(open_backend(home, settings), _bus(settings), _start_afresh)
        self.cluster = Cluster(self.store, home, _start_afresh)
        self.mesh = Mesh(self.store, self.cluster, settings)
        self.gateway = Gateway(self.mesh, settings, home)
        self.cluster.join()
        if self.store.bus.shared:  # so that this home's worker and commands may use any hub
            name, digest = f"admin@{socket.gethostname()}:{home.path}", credentials.digest(self.admin_token)
            self.store.write(lambda tx: tx.put(Token(name, "admin", digest, tx.now(), admin=True)))
        chores = [(self.mesh.expire_mail, 1.0), *self.gateway.chores]
        self._chores = [gevent.spawn(repeat, *chore) for chore in chores]

    def withdraw(self) -> None:
        """The first half of a stop: tells members and waiting callers."""
        gevent.killall(self._chores)
        with suppress(Unavailable), gevent.Timeout(1, False):
            self.cluster.leave()
        self.gateway.followers.stop()


def _bus(settings: Settings) -> Bus:
    if not settings.redis_url:
        return Bus()
    from meshgate.storage.cluster.redisbus import RedisBus

    return RedisBus(settings.redis_url)


def _start_afresh(why: str) -> NoReturn:
    log.error("This hub process must start afresh, because %s.", why)
    os._exit(1)  # gunicorn replaces it
