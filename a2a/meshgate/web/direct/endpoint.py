"""A route whose request names its inbound in the body, so that it can be admitted only after it is read."""

from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from meshgate.control.core import Core
from meshgate.errors import Refused, Unauthorized, WrongVerb
from meshgate.gateway.access.principal import Principal
from meshgate.web import bodies
from meshgate.web.a2a.endpoints import Headers, as_refusal, refusal_headers
from meshgate.web.access.door import Door
from meshgate.web.origins import Environ, Origins

Answer = tuple[str, Headers, bytes | Iterator[bytes]]  # the status line, the headers and the body

KEEP_ALIVE = b": keep-alive\n\n"
_SMALL_BODY_BYTES = 64 << 10
_STATUS_LINES = {status.value: f"{status.value} {status.phrase}" for status in HTTPStatus}


class DirectEndpoint:
    """A subclass answers, and says how its protocol writes a refusal."""

    verbs: tuple[str, ...] = ("POST",)

    def __init__(self, core: Core, origins: Origins) -> None:
        self.core, self.door = core, Door(core, origins)

    def serve(self, environ: Environ) -> Answer:
        try:
            caller = self.door.caller(environ)
            self.check_caller(environ, caller)
            if environ["REQUEST_METHOD"] not in self.verbs:
                raise WrongVerb(f"This route takes {self.verbs[0]}.", allow=", ".join(self.verbs))
            return self.answer(environ, caller)
        except Exception as error:
            return self.refusal(environ, as_refusal(error))

    def answer(self, environ: Environ, caller: Principal) -> Answer:
        raise NotImplementedError

    def refusal(self, environ: Environ, error: Refused) -> Answer:
        raise NotImplementedError

    def check_caller(self, environ: Environ, caller: Principal) -> None:
        """Refuses an unknown caller who may use no inbound, before any of its body is read."""
        access = self.core.access
        if access.is_unknown(caller) and not access.usable_inbounds(caller):
            why = (
                f"The caller is not trusted, because {caller.origin.distrust}. "
                "Send a token: make one with `meshgate token create NAME --inbound ID`."
            )
            raise access.refuse(caller, Unauthorized(why))

    def read_json(self, environ: Environ, caller: Principal) -> Any:
        """A stranger's large body counts as one more request, so that past the rate it is not read."""
        access = self.core.access
        if not 0 < int(environ.get("CONTENT_LENGTH") or 0) <= _SMALL_BODY_BYTES and access.is_unknown(caller):
            access.rates.count_unknown(caller)
        return bodies.read_json(environ, self.core.settings.max_body_bytes)


def json_answer(body: bytes, status: int = 200, headers: Headers | None = None) -> Answer:
    described = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
    return _STATUS_LINES[status], described + headers if headers else described, body


def refused(body: bytes, error: Refused, *headers: tuple[str, str]) -> Answer:
    """`headers` replace those of the same name that the error has."""
    return json_answer(body, error.status, list((dict(refusal_headers(error)) | dict(headers)).items()))
