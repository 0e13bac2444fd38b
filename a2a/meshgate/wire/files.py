"""Files by reference: how the URL of a hub's file looks, and what an upload answers."""

import re

import msgspec

FILES_EXTENSION = "urn:meshgate:files:v1"
FILES_PATH = "/v1/files"

_URL = re.compile(rf"https?://[^?#]*{FILES_PATH}/([0-9a-f]{{40}})(?:[?#].*)?", re.DOTALL)


class Uploaded(msgspec.Struct, rename="camel"):
    """The answer to `POST /v1/files`."""

    url: str
    id: str
    name: str
    media_type: str
    size: int


def file_id(url: str | None) -> str:
    """The id in the URL of a hub's file, whichever host it names. Empty for any other URL."""
    found = _URL.fullmatch(url or "")
    return found[1] if found else ""
