"""One streamed answer from a server that speaks the Chat Completions API."""

import json
from collections.abc import Generator, Mapping
from typing import Any, cast

import openai
from openai.types.chat.chat_completion_chunk import ChoiceDeltaToolCall

from meshgate.agents.llm.conversation import Chat
from meshgate.client.tools import Tool
from meshgate.errors import Failed
from meshgate.wire.text import new_id

MAX_TOOL_CALLS = 64  # in one answer
MAX_ARGUMENT_CHARACTERS = 1 << 20

_NEVER_PROXIED = ("all://localhost", "all://127.0.0.1", "all://[::1]")


class Model:
    def __init__(self, name: str, base_url: str | None, api_key: str, request: Mapping[str, Any]) -> None:
        self._name, self._request = name, dict(request)
        http = openai.DefaultHttpxClient(mounts=dict.fromkeys(_NEVER_PROXIED))
        self._client = openai.OpenAI(base_url=base_url, api_key=api_key, http_client=http)

    def answer(self, messages: list[Chat], tools: Mapping[str, Tool]) -> Generator[str, None, Chat]:
        """Yields its text, empty for a chunk that has none, and returns the whole message."""
        texts: list[str] = []
        calls: list[tuple[int | None, Chat]] = []  # each with its index
        finish = None
        try:
            with self._client.chat.completions.create(
                model=self._name,
                messages=cast(Any, messages),
                tools=cast(Any, [tool.for_openai() for tool in tools.values()]) or openai.omit,
                stream=True,
                extra_body=self._request,
            ) as stream:
                for chunk in stream:
                    if not chunk.choices:
                        continue
                    finish = chunk.choices[0].finish_reason or finish
                    if delta := chunk.choices[0].delta:
                        for piece in delta.tool_calls or ():
                            _extend(calls, piece)
                        texts.append(delta.content or delta.refusal or "")
                        yield texts[-1]
        except (openai.APIError, json.JSONDecodeError) as error:
            raise Failed(f"The model {_trouble(error)}.") from error
        _check_whole(finish)
        message: Chat = {"role": "assistant", "content": "".join(texts)}
        return message | {"tool_calls": [call for _, call in calls]} if calls else message


def _extend(calls: list[tuple[int | None, Chat]], piece: ChoiceDeltaToolCall) -> None:
    """The library does not check the index, which may be missing or the same for all calls."""
    call = next((call for index, call in reversed(calls) if index == piece.index), None)
    if not call or (piece.id and piece.id != call["id"] and piece.function and piece.function.name):
        call = {"id": piece.id or new_id(), "type": "function", "function": {"name": "", "arguments": ""}}
        calls.append((piece.index, call))
    function = call["function"]
    if piece.function:
        function["name"] = function["name"] or piece.function.name or ""
        function["arguments"] += piece.function.arguments or ""
    if len(calls) > MAX_TOOL_CALLS or len(function["arguments"]) > MAX_ARGUMENT_CHARACTERS:
        raise Failed("The model asked for too many tool calls at once, or for too long a one.")


def _check_whole(finish: str | None) -> None:
    """The library ends a stream quietly wherever the body ends, even if it held no event."""
    if not finish:
        raise Failed("The model's answer broke off, or base_url does not lead to the Chat Completions API.")
    if finish == "content_filter":
        raise Failed("The model's answer was stopped by its content filter.")


def _trouble(error: Exception) -> str:
    """The server's own words can hold a key or an address, so they go to the operator alone."""
    if isinstance(error, openai.APIStatusError):
        return f"refused the request with HTTP {error.status_code}"
    if isinstance(error, openai.APITimeoutError):
        return "did not answer in time"
    if isinstance(error, openai.APIConnectionError):
        return "could not be reached, or its answer broke off"
    return "reported an error" if isinstance(error, openai.APIError) else "sent an event that is not JSON"
