"""The gunicorn worker class: `-k meshgate.server.http.worker.HttptoolsWorker`."""

import os
from functools import cached_property
from importlib import metadata
from typing import Any

from gunicorn.config import Config
from gunicorn.workers.ggevent import GeventWorker

# Settings that only gunicorn's own connection loop heeds. If one of them is changed, that loop serves.
_GUNICORNS_OWN = (
    "protocol",
    "proxy_protocol",
    "http_protocols",
    "http2_cleartext",
    "max_requests",
    "pre_request",
    "post_request",
    "header_map",
    "permit_obsolete_folding",
    "strip_header_spaces",
    "permit_unconventional_http_method",
    "permit_unconventional_http_version",
    "casefold_http_method",
)


class HttptoolsWorker(GeventWorker):
    """gunicorn's gevent worker, with a faster loop for each connection, which also bounds slow peers."""

    @cached_property
    def uses_own_loop(self) -> bool:
        defaults, cfg = Config(), self.cfg
        plain = all(getattr(cfg, name) == getattr(defaults, name) for name in _GUNICORNS_OWN)
        return plain and bool(cfg.keepalive) and not os.environ.get("SCRIPT_NAME")

    @cached_property
    def _server(self) -> Any:
        # Not imported in the master, since gevent must patch the standard library first.
        from meshgate.server.http.connection import HttpServer

        return HttpServer(self)

    def patch(self) -> None:
        """gevent would read every installed package's plugins again for each module that it patches."""
        scan = metadata.entry_points
        metadata.entry_points = scan().select
        try:
            super().patch()
        finally:
            metadata.entry_points = scan

    def run(self) -> None:
        from meshgate.server.http.slow_peers import bound_handshakes

        bound_handshakes(self.cfg)
        super().run()

    def handle(self, listener: Any, client: Any, addr: Any) -> None:
        if self.uses_own_loop:
            self._server.serve(client, addr)
        else:
            super().handle(listener, client, addr)
