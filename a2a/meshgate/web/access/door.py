"""From a WSGI environ to a caller, and to an admitted call. Every way in over HTTP begins here."""

from meshgate.control.core import Core
from meshgate.gateway.access.admission import Call
from meshgate.gateway.access.principal import Principal
from meshgate.storage.rows import Inbound
from meshgate.web.origins import Environ, Origins, bearer
from meshgate.wire import traceparent

RESOURCE_METADATA_PATH = "/.well-known/oauth-protected-resource"


class Door:
    """Reads what a request's headers say of its caller, and asks for admission."""

    def __init__(self, core: Core, origins: Origins) -> None:
        self._access, self._admission, self._origins = core.access, core.admission, origins
        self._forwarded = {
            name.lower(): f"HTTP_{name.upper().replace('-', '_')}" for name in core.settings.forward_headers
        }

    def caller(self, environ: Environ) -> Principal:
        return self._access.identify(self._origins.of(environ), bearer(environ))

    def admit(self, environ: Environ, inbound: Inbound, caller: Principal | None = None) -> Call:
        """Checks the credential and the rate, and notes the headers that go with a task. It reads no body.

        A route that has identified the `caller` already passes it.
        """
        asked = environ.get("HTTP_A2A_EXTENSIONS") or environ.get("HTTP_X_A2A_EXTENSIONS")
        parent = environ.get("HTTP_TRACEPARENT")
        return self._admission.admit(
            caller or self.caller(environ),
            inbound,
            {uri.strip() for uri in asked.split(",")} if asked else (),
            {name: environ[key] for name, key in self._forwarded.items() if key in environ},
            traceparent.checked(parent) if parent else "",
        )

    def challenge(self, environ: Environ) -> str:
        """The `WWW-Authenticate` for a 401 at an MCP endpoint. It leads to the issuer, if there is one."""
        if not self._access.settings.oidc_issuer:
            return "Bearer"
        url = self._origins.of(environ).base_url + RESOURCE_METADATA_PATH + environ["PATH_INFO"].rstrip("/")
        return f'Bearer resource_metadata="{url}"'


def echoed_extensions(call: Call) -> list[tuple[str, str]]:
    """The header by which an answer names the extensions that were activated, if any were."""
    if not (call.trace or call.details) or not call.extensions:
        return []
    return [("A2A-Extensions" if call.version == "1.0" else "X-A2A-Extensions", ", ".join(call.extensions))]
