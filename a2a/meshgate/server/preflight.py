"""Finds out whether a new hub process could start, before SIGHUP ends the one that serves.

gunicorn's master runs it as `python -m meshgate.server.preflight WORKERS`. It opens no store, since the
running hub holds that. If it fails, its standard error says why.
"""

import sys

from meshgate import settings
from meshgate.errors import MeshgateError
from meshgate.gateway.access import setup
from meshgate.home import Home
from meshgate.server import checks


def check(workers: int) -> None:
    chosen = settings.load(Home())
    checks.worker_count(workers, chosen)
    checks.extras(chosen)
    setup.check(chosen)
    if chosen.redis_url:
        from meshgate.storage.cluster.redisbus import RedisBus

        RedisBus(chosen.redis_url)
    if chosen.on_postgres:
        from meshgate.storage.backends.postgres_server import check_reachable

        check_reachable(chosen.storage)


if __name__ == "__main__":
    try:
        check(int(sys.argv[1]))
    except MeshgateError as error:
        sys.exit(str(error))
