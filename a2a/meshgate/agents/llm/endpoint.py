"""Where a model's server is, and which key may go to it."""

import os
from typing import NamedTuple

from meshgate.client.http.urls import origin_of
from meshgate.errors import SetupError

_OPENAI = "https://api.openai.com/v1"


class ModelEndpoint(NamedTuple):
    """A model's server and its key."""

    url: str
    key: str  # empty for a server that needs none
    from_environment: bool  # it is the server that the OPENAI_* variables are for


def find_endpoint(base_url: str | None, api_key: str | None) -> ModelEndpoint:
    """`OPENAI_API_KEY` is for the server at `OPENAI_BASE_URL`, or else for OpenAI, and goes to no other."""
    usual = os.environ.get("OPENAI_BASE_URL") or _OPENAI
    url = usual if base_url is None else str(base_url)
    origin = _origin(url)
    if not origin:
        name = "OPENAI_BASE_URL" if base_url is None else "base_url"
        raise SetupError(f"In chat_agent, {name} looks like http://127.0.0.1:8080/v1.")
    from_environment = origin == _origin(usual)
    key = api_key or (os.environ.get("OPENAI_API_KEY", "") if from_environment else "")
    if not key and origin == _origin(_OPENAI):
        raise SetupError("chat_agent has no key. Set OPENAI_API_KEY, or give api_key= or a local base_url=.")
    return ModelEndpoint(url, key, from_environment)


def _origin(url: str) -> str | None:
    try:
        return origin_of(url) if url.startswith(("http://", "https://")) else None
    except ValueError:
        return None
