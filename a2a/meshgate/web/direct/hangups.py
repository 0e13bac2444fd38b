"""Notices that a caller has hung up while its request waits."""

import socket
from collections.abc import Callable
from typing import Any

import gevent

from meshgate.web.origins import Environ

GRACE_SECONDS = 0.1  # most answers come sooner, and a timer is much cheaper than watching a socket
_READABLE = 1


class HangupWatch:
    """Within its `with` block, `callback` runs in a greenlet of its own if the connection closes."""

    __slots__ = ("_callback", "_environ", "_watcher")

    def __init__(self, environ: Environ, callback: Callable[[], object]) -> None:
        self._environ, self._callback = environ, callback

    def __enter__(self) -> None:
        self._watcher: Any = gevent.get_hub().loop.timer(GRACE_SECONDS)
        self._watcher.start(self._watch)

    def __exit__(self, *_: object) -> None:
        self._watcher.close()

    def _watch(self) -> None:
        if (descriptor := self._environ["gunicorn.socket"].fileno()) < 0:
            gevent.spawn(self._callback)
            return
        self._watcher.close()
        self._watcher = gevent.get_hub().loop.io(descriptor, _READABLE)
        self._watcher.start(self._look, descriptor)

    def _look(self, descriptor: int) -> None:
        """What comes now is the end, or a pipelined request. Under TLS the end begins with an alert."""
        self._watcher.stop()
        beneath_tls = socket.SocketType(fileno=descriptor)
        try:
            gone = self._environ["wsgi.url_scheme"] == "https" or not beneath_tls.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            self._watcher.start(self._look, descriptor)
            return
        except OSError:
            gone = True
        finally:
            beneath_tls.detach()
        if gone:
            gevent.spawn(self._callback)
