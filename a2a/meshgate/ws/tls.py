"""The certificate authorities that every client trusts, over HTTP and WebSockets alike."""

import functools
import os
import ssl

import certifi

_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def tls_context() -> ssl.SSLContext:
    """Trusts what those variables name; or, if none is set, the system's authorities and certifi's."""
    return _load(tuple(filter(None, map(os.environ.get, _VARIABLES))))


@functools.cache  # reading a bundle takes many times as long as a handshake
def _load(paths: tuple[str, ...]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not paths:
        context.load_default_certs()
    for path in paths or [certifi.where()]:
        context.load_verify_locations(*((path, None) if os.path.isfile(path) else (None, path)))
    return context
