"""`GET /v1/models` and `POST /v1/chat/completions`. Each request is a new task in a fresh conversation."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from msgspec.structs import replace

from meshgate.errors import NotFound, Refused
from meshgate.gateway.access.principal import Principal
from meshgate.gateway.catalog import cards, inbounds
from meshgate.storage.rows import Inbound
from meshgate.web.a2a.endpoints import STREAM_HEADERS, as_refusal
from meshgate.web.direct.endpoint import KEEP_ALIVE, Answer, DirectEndpoint, json_answer, refused
from meshgate.web.direct.hangups import HangupWatch
from meshgate.web.direct.held_task import HeldTask
from meshgate.web.openai.replies import Deltas, reply_text
from meshgate.web.openai.requests import ChatRequest
from meshgate.web.origins import Environ
from meshgate.wire import a2a, states
from meshgate.wire.json import encode
from meshgate.wire.text import did_you_mean, quoted
from meshgate.wire.worker import Details

_NO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}  # the hub counts no tokens
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ERROR_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}
_NO_RETRY = ("X-Should-Retry", "false")  # or OpenAI's libraries would run the task again after a 5xx


class UnknownModel(NotFound):
    code = "model_not_found"


class _OpenAiEndpoint(DirectEndpoint):
    def refusal(self, environ: Environ, error: Refused) -> Answer:
        return refused(_error(error), error)

    def inbound(self, model: str, caller: Principal) -> Inbound:
        inbound = self.core.store.live.get(Inbound, model)
        if inbound and inbound.enabled:
            return inbound
        self.core.access.count(caller)
        hint = did_you_mean(model, [one.id for one in self.core.access.usable_inbounds(caller)])
        raise UnknownModel(
            f"There is no model {quoted(model)}.{hint} GET /v1/models lists them.", field="model"
        )


class ModelsEndpoint(_OpenAiEndpoint):
    verbs = ("GET", "HEAD")

    def answer(self, environ: Environ, caller: Principal) -> Answer:
        if model := environ["PATH_INFO"].removeprefix("/v1/models").strip("/"):
            call = self.door.admit(environ, self.inbound(model, caller), caller)
            return json_answer(encode(self._model(call.inbound)))
        self.core.access.count(caller)
        usable = self.core.access.usable_inbounds(caller)
        return json_answer(encode({"object": "list", "data": list(map(self._model, usable))}))

    def _model(self, inbound: Inbound) -> dict[str, Any]:
        return {
            "id": inbound.id,
            "object": "model",
            "created": inbound.created // 1_000_000,
            "owned_by": "meshgate",
            "name": inbound.name,
            "description": cards.description(inbound, inbounds.preset_of(self.core.store.live, inbound)),
        }


class CompletionsEndpoint(_OpenAiEndpoint):
    def answer(self, environ: Environ, caller: Principal) -> Answer:
        request = ChatRequest.parse(self.read_json(environ, caller))
        call = self.door.admit(environ, self.inbound(request.model, caller), caller)
        message, history = request.turn()
        if len(request.messages) > 1:
            metadata = {"instructions": text} if (text := request.instructions()) else {}
            call = call._replace(
                details=replace(call.details or Details(), history=history, metadata=metadata)
            )
        held = HeldTask(self.core, call, "chat.completions")
        if request.stream:
            events = held.stream(message)
            next(events)  # any refusal comes before the first
            return "200 OK", [*STREAM_HEADERS], _streamed(environ, request, held, events)
        try:
            with HangupWatch(environ, held.cancel):
                text = _finished(held, held.run(message))
        except Exception as error:
            if not held.id:
                raise
            return refused(_error(refusal := as_refusal(error)), refusal, _NO_RETRY)
        said = {"role": "assistant", "content": text, "refusal": None}
        choice = {"index": 0, "message": said, "logprobs": None, "finish_reason": "stop"}
        whole = _head("chat.completion", request, held) | {"choices": [choice], "usage": _NO_USAGE}
        return json_answer(encode(whole))


def _finished(held: HeldTask, task: a2a.Task) -> str:
    """A question is the reply and ends its task, as the next request may be a front end's own."""
    if task.status.state in states.INTERRUPTED:
        held.cancel()
    return reply_text(task)


def _streamed(
    environ: Environ,
    request: ChatRequest,
    held: HeldTask,
    later: Generator[list[a2a.StreamResponse], None, None],
) -> Iterator[bytes]:
    head, deltas = _head("chat.completion.chunk", request, held), Deltas()

    def chunk(finish_reason: str | None = None, **delta: str) -> bytes:
        return _event(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

    try:
        with closing(later), HangupWatch(environ, held.cancel):
            yield chunk(role="assistant", content="")
            for events in later:
                text = "".join(deltas.add(one.artifact_update) for one in events if one.artifact_update)
                if text or not events:
                    yield chunk(content=text) if text else KEEP_ALIVE
        rest = deltas.rest(_finished(held, held.fold.task()))
    except Exception as error:
        yield b"data: %b\n\n" % _error(as_refusal(error))
        return
    except GeneratorExit:  # the caller has gone, or has stopped reading
        held.cancel()
        raise
    counted = request.stream_options and request.stream_options.include_usage
    usage = _event(head | {"choices": [], "usage": _NO_USAGE}) if counted else b""
    yield (chunk(content=rest) if rest else b"") + chunk("stop") + usage + b"data: [DONE]\n\n"


def _head(kind: str, request: ChatRequest, held: HeldTask) -> dict[str, Any]:
    return {"id": f"chatcmpl-{held.id}", "object": kind, "created": int(time.time()), "model": request.model}


def _event(value: dict[str, Any]) -> bytes:
    return b"data: %b\n\n" % encode(value)


def _error(error: Refused) -> bytes:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "server_error")
    code = _ERROR_CODES.get(error.status, error.code.lower())
    return encode(
        {"error": {"message": str(error), "type": kind, "param": error.field or None, "code": code}}
    )
