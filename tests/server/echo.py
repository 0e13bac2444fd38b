"""A WSGI application that says what it was sent, for comparing our worker class with gunicorn's."""

import hashlib
import json
import os
from urllib.parse import parse_qsl

from meshgate.server.http import channel, slow_peers

channel.PIECE_SECONDS, channel.LINGER_SECONDS = 2.0, 1.0
SHOWN = ("REQUEST_METHOD", "PATH_INFO", "QUERY_STRING", "RAW_URI", "SERVER_PROTOCOL", "SCRIPT_NAME")
MIB = bytes(range(256)) * 4096
abandoned = []


def app(environ, start):
    query = dict(parse_qsl(environ["QUERY_STRING"]))
    match environ["PATH_INFO"]:
        case "/answer":
            start(query.get("status", "200 OK"), json.loads(query.get("headers", "[]")))
            return pieces(json.loads(query.get("pieces", "[]")))
        case "/large":
            start("200 OK", [])
            return large(int(query["mib"]), query.get("name"))
        case "/state":
            return as_json(start, {"pid": os.getpid(), "abandoned": abandoned})
        case "/unread":
            return as_json(start, {})
    seen = {
        key: value for key, value in environ.items() if key in SHOWN or key.startswith(("HTTP_", "CONTENT_"))
    }
    seen |= {key: environ[key] for key in ("REMOTE_ADDR", "wsgi.url_scheme")}
    digest, size = hashlib.md5(), 0
    try:
        while piece := environ["wsgi.input"].read(100_000):
            digest.update(piece)
            size += len(piece)
    except OSError:
        return as_json(start, {}, "400 Bad Request")
    if size < int(environ.get("CONTENT_LENGTH", 0)):
        return as_json(start, {}, "400 Bad Request")
    return as_json(start, seen | {"size": size, "md5": digest.hexdigest()})


def as_json(start, value, status="200 OK"):
    body = json.dumps(value, sort_keys=True).encode()
    start(status, [("Content-Length", str(len(body)))])
    return [body]


def pieces(texts):
    for text in texts:
        if text is None:
            raise RuntimeError("the application failed")
        yield text.encode()


def large(mib, name):
    try:
        for _ in range(mib):
            yield MIB
    except GeneratorExit:
        abandoned.append(name)
        raise


guarded = slow_peers.guarded(app)
