"""One streamed answer from a server that speaks the Chat Completions API."""

import json
import logging
import os
import re
from collections.abc import Generator, Mapping
from typing import Any, NamedTuple, cast

import openai

from meshgate.agents.llm.conversation import Chat
from meshgate.agents.llm.deltas import Deltas
from meshgate.agents.llm.endpoint import ModelEndpoint
from meshgate.agents.llm.prompt import Prompt
from meshgate.client.tools import Tool
from meshgate.errors import Failed
from meshgate.wire.text import quoted

_NEVER_PROXIED = ("all://localhost", "all://127.0.0.1", "all://[::1]")
_CUT = ("length", "model_length", "max_tokens")
_BROKEN = (None, "error", "abort", "insufficient_system_resource")
_BAD_REQUEST = (400, 413, 422)
_TOO_LONG = re.compile(r"context.(length|size|window|limit)|too (long|large)|too many tokens", re.IGNORECASE)
_UNWANTED = re.compile(r"unsupported|not (permitted|allowed)|unknown|unrecognized", re.IGNORECASE)

log = logging.getLogger("meshgate.worker")


class Completion(NamedTuple):
    """A model's whole message. It is `cut` if it reached the token limit."""

    message: Chat
    has_text: bool
    cut: bool


class Model:
    """A client for one model on one server."""

    def __init__(self, name: str, endpoint: ModelEndpoint, request: Mapping[str, Any]) -> None:
        self._name, self._request, self._has_key = name, dict(request), bool(endpoint.key)
        key = endpoint.key or "none"  # the library wants one, and a local server does not look at it
        self._client = openai.OpenAI(
            base_url=endpoint.url,
            api_key=key,
            http_client=openai.DefaultHttpxClient(mounts=dict.fromkeys(_NEVER_PROXIED)),
            default_headers=None if endpoint.from_environment else _own_headers(key),
        )

    def answer(self, prompt: Prompt, tools: Mapping[str, Tool]) -> Generator[str, None, Completion]:
        """Yields its text, empty for a chunk that has none. A refused prompt is cut down, and sent again."""
        while True:
            deltas, finish, spoke = Deltas(), None, False
            try:
                with self._client.chat.completions.create(
                    model=self._name,
                    messages=cast(Any, prompt.messages()),
                    tools=cast(Any, [tool.for_openai() for tool in tools.values()]) or openai.omit,
                    stream=True,
                    extra_body=self._request,
                ) as stream:
                    for choice in (chunk.choices[0] for chunk in stream if chunk.choices):
                        finish = choice.finish_reason or finish
                        text = deltas.add(choice.delta.to_dict(warnings=False)) if choice.delta else ""
                        spoke |= bool(text)
                        yield text
            except (openai.APIError, json.JSONDecodeError) as error:
                if spoke or not self._cut_down(prompt, error):
                    raise Failed(f"The model {self._trouble(error)}.") from error
                yield ""  # a cancelled turn ends here
            else:
                _check_whole(finish)
                return Completion(deltas.message(), spoke, finish in _CUT)

    def _cut_down(self, prompt: Prompt, error: Exception) -> bool:
        """Servers have no common way to say that the context is full, so any bad request may mean it."""
        words = str(error)
        refused = getattr(error, "status_code", None) in _BAD_REQUEST
        if refused and _UNWANTED.search(words) and prompt.drop_fields(set(re.findall(r"\w+", words))):
            return True
        if not ((refused or _TOO_LONG.search(words)) and prompt.shorten()):
            return False
        log.warning("%s is sent a shorter conversation, since it said %s", self._name, quoted(words, 300))
        return True

    def _trouble(self, error: Exception) -> str:
        """The server's own words can hold a key or an address, so they go to the operator alone."""
        if _TOO_LONG.search(str(error)):
            return "has no room for this in its context. Send less at a time"
        if isinstance(error, openai.AuthenticationError) and not self._has_key:
            return "refused the request with HTTP 401. Its operator must give chat_agent an api_key"
        if isinstance(error, openai.APIStatusError):
            return f"refused the request with HTTP {error.status_code}"
        if isinstance(error, openai.APITimeoutError):
            return "did not answer in time"
        if isinstance(error, openai.APIConnectionError):
            return "could not be reached, or its answer broke off"
        return "reported an error" if isinstance(error, openai.APIError) else "sent an event that is not JSON"


def _own_headers(key: str) -> Any:
    """Cancels the headers that the library takes from the environment, which are for another server."""
    lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
    names = ["OpenAI-Organization", "OpenAI-Project", *(line.partition(":")[0].strip() for line in lines)]
    omitted = {name: openai.omit for name in names if name and name.lower() != "authorization"}
    return omitted | {"Authorization": f"Bearer {key}"}


def _check_whole(finish: str | None) -> None:
    """The library ends a stream quietly wherever the body ends, even if it held no event."""
    if finish in _BROKEN:
        raise Failed("The model's answer broke off, or base_url does not lead to the Chat Completions API.")
    if finish == "content_filter":
        raise Failed("The model's answer was stopped by its content filter.")
