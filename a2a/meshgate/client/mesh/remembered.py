"""Where an agent was last, so that its next start can go back there."""

import hashlib
from pathlib import Path

import msgspec

from meshgate.client.http.hub_api import HubApi
from meshgate.errors import SetupError
from meshgate.home import write_private
from meshgate.wire.json import encode


class LastJoin(msgspec.Struct):
    project: str = ""
    name: str = ""


class Remembered:
    """One small file in the home for each hub and agent id, so that no two processes share one."""

    def __init__(self, api: HubApi, agent_id: str) -> None:
        key = hashlib.sha256(encode([api.given_url, agent_id])).hexdigest()[:24]
        self._path: Path = api.home.path / "connections" / f"{key}.json"

    def load(self) -> LastJoin:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=LastJoin)
        except FileNotFoundError:
            return LastJoin()
        except (OSError, ValueError) as error:
            raise SetupError(
                f"Cannot read the remembered connection {self._path}: {error}. Delete it."
            ) from None

    def save(self, place: LastJoin) -> None:
        try:
            self._path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.parent.mkdir(exist_ok=True)
            write_private(self._path, encode(place))
        except OSError as error:
            raise SetupError(
                f"Cannot write in {self._path.parent}: {error.strerror}. Choose another home."
            ) from None

    def forget(self) -> None:
        self._path.unlink(missing_ok=True)
