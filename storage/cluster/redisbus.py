"""The bus between several hubs, on Redis or Valkey. While that is down, hubs poll and count alone."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gevent
from gevent.event import Event
from gevent.pool import Group

from meshgate.errors import SetupError
from meshgate.storage.backends.urls import without_password
from meshgate.storage.chores import repeat
from meshgate.storage.cluster.bus import WINDOW_SECONDS, Bus
from meshgate.wire.text import new_id

try:
    import redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry
except ImportError:
    raise SetupError("redis_url needs the extra `postgres`, or: pip install redis") from None

POLL_SECONDS = 0.25
ANSWER_SECONDS = 0.25
_CHANNEL = "meshgate:commits"
_ADMIT = """
local clock = redis.call('TIME')
local now, window = clock[1] * 1000 + math.floor(clock[2] / 1000), tonumber(ARGV[2])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - window)
if redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[1]) then
    return redis.call('ZRANGE', KEYS[1], 0, 0, 'WITHSCORES')[2] + window - now
end
redis.call('ZADD', KEYS[1], now, ARGV[3])
redis.call('PEXPIRE', KEYS[1], window)
return 0
"""

log = logging.getLogger("meshgate")


class RedisBus(Bus):
    """Wakes the other hubs after a commit, and counts the requests of all hubs together."""

    shared = True

    def __init__(self, url: str) -> None:
        super().__init__()
        self._name = new_id().encode()
        self._committed = Event()
        self._up = True
        self._overdue = Group()
        try:
            pool = redis.BlockingConnectionPool.from_url(
                url,
                socket_timeout=2,
                socket_connect_timeout=2,
                health_check_interval=5,  # or a subscription would never notice a dead peer
                max_connections=16,
                retry=Retry(NoBackoff(), 1),
            )
            self._redis: Any = redis.Redis(connection_pool=pool)
            self._redis.ping()
        except (redis.RedisError, ValueError) as error:
            cause = without_password(f"{url}: {error}", url).rstrip(".")
            raise SetupError(f"Cannot use Redis at {cause}. Check the setting `redis_url`.") from None
        self._admit = self._redis.register_script(_ADMIT)
        gevent.spawn(self._publish)

    def listen(self, wake: Callable[[], None]) -> None:
        gevent.spawn(self._subscribe, wake)
        gevent.spawn(repeat, wake, POLL_SECONDS)

    def announce(self) -> None:
        self._committed.set()

    def admit(self, caller: str, limit: int) -> float:
        """Redis has a moment to answer. While a call to it is overdue, this hub counts alone."""
        if self._up and not self._overdue:
            call = gevent.spawn(self._count, caller, limit)
            call.join(ANSWER_SECONDS)
            if not call.ready():
                self._overdue.add(call)
            elif call.value is not None:
                return float(call.value) / 1000
        return super().admit(caller, limit)

    def _count(self, caller: str, limit: int) -> Any:
        with suppress(redis.RedisError):
            return self._admit([f"meshgate:rate:{caller}"], [limit, int(WINDOW_SECONDS * 1000), new_id()])
        return None

    def _publish(self) -> None:
        while self._committed.wait():
            self._committed.clear()
            with suppress(redis.RedisError):
                self._redis.publish(_CHANNEL, self._name)

    def _subscribe(self, wake: Callable[[], None]) -> None:
        while True:
            try:
                with self._redis.pubsub(ignore_subscribe_messages=True) as subscription:
                    subscription.subscribe(_CHANNEL)
                    self._up = True
                    while True:
                        message = subscription.get_message(timeout=5)
                        if message and message["data"] != self._name:
                            wake()
            except redis.RedisError as error:
                if self._up:
                    log.warning("Redis is unreachable, so this hub polls the database: %s", error)
                self._up = False
                time.sleep(POLL_SECONDS)
