"""The hub's settings: `MESHGATE_<KEY>` in the environment, then `meshgate.toml` in the home.

`meshgate serve` passes its flags on through the environment, so they come first.
"""

import ipaddress
import os
import re
import tomllib
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta

from meshgate.errors import SetupError
from meshgate.home import Home
from meshgate.wire.text import did_you_mean, quoted

Port = Annotated[int, Meta(ge=0, le=65535)]
Limit = Annotated[int, Meta(ge=0)]  # 0 is off
Positive = Annotated[int, Meta(gt=0)]

_PREFIX = "MESHGATE_"
_NOT_SETTINGS = ("home", "hub", "token")
# Kubernetes sets MESHGATE_PORT=tcp://… and more of the kind, for each service whose name begins as ours.
_SERVICE_LINK = re.compile(r"\w+_(PORT=(tcp|udp|sctp)://|SERVICE_(HOST|PORT)|PORT_\d+_(TCP|UDP|SCTP))")
_NETWORKS = ("trusted_networks", "trusted_proxies", "control_networks", "webhook_networks")


class Settings(msgspec.Struct, frozen=True):
    """Every setting, with its default. docs/reference.md says what each does."""

    host: str = "127.0.0.1"
    port: Port = 43123
    max_port: Port | None = None
    grpc_port: Port | None = None
    agents: list[str] = []
    reload: bool = False
    drain_ms: Limit = 600_000
    base_url: str = ""
    storage: str = "sqlite"
    redis_url: str = ""
    default_timeout_ms: Positive = 60_000
    inbound_timeout_ms: Limit = 600_000
    requests_per_minute: Limit | None = None
    max_concurrent_tasks: Limit = 0
    max_queued_tasks: Positive = 10_000
    wait_for_worker_ms: Positive = 86_400_000
    wedged_worker_ms: Limit = 45_000
    max_body_bytes: Positive = 8 << 20
    max_output_bytes: Positive = 64 << 20
    max_file_bytes: Positive = 2 << 30
    file_quota_bytes: Limit = 20 << 30
    retention_ms: Positive | None = None
    outbound_refresh_ms: Limit = 300_000
    mailbox_ttl_ms: Positive = 7 * 86_400_000
    trusted_networks: list[str] = []
    trusted_proxies: list[str] = []
    control_networks: list[str] = []
    webhook_networks: list[str] = []
    oidc_issuer: str = ""
    oidc_audience: str = ""
    oidc_groups_claim: str = "groups"
    card_signing_key: str = ""
    cors_origins: list[str] = []
    forward_headers: list[str] = []

    @property
    def on_postgres(self) -> bool:
        return self.storage.startswith(("postgresql://", "postgres://"))


_FIELDS = {field.name: field for field in msgspec.structs.fields(Settings)}


def load(home: Home) -> Settings:
    values = {
        key: _converted(key, value, source)
        for key, value, source in (*_from_file(home), *_from_environment())
    }
    settings = Settings(**values)
    _check(settings)
    return settings


def _from_file(home: Home) -> list[tuple[str, Any, str]]:
    path = home.settings_file
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8. Save it again as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise SetupError(f"Cannot read {path}: {error}. It holds TOML lines such as: port = 43123") from None
    found: dict[str, tuple[str, Any, str]] = {}
    for written, value in table.items():
        key = written.lower().replace("-", "_")
        if key not in _FIELDS:
            hint = did_you_mean(written, _FIELDS) or f" The settings are: {', '.join(_FIELDS)}."
            raise SetupError(f"{path} has an unknown setting {quoted(written)}.{hint}")
        if key in found:
            raise SetupError(f"{path} sets {key} twice. Keep one.")
        found[key] = key, value, f"{key} in {path}"
    return list(found.values())


def _from_environment() -> list[tuple[str, Any, str]]:
    found = []
    for name, value in os.environ.items():
        key = name.removeprefix(_PREFIX).lower()
        if not name.startswith(_PREFIX) or key in _NOT_SETTINGS or not value:
            continue
        if _SERVICE_LINK.match(f"{name}={value}"):
            continue
        if key in _FIELDS:
            found.append((key, value, name))
        # Agents inherit the environment, so a name that is nothing like ours may be theirs.
        elif hint := did_you_mean(key.upper(), [known.upper() for known in _FIELDS], cutoff=0.7):
            raise SetupError(f"{name} is not a setting.{hint}")
    return found


def _converted(key: str, value: Any, source: str) -> Any:
    field = _FIELDS[key]
    try:
        if isinstance(value, str):
            value = value.strip()
            if field.type == list[str]:
                items = [item.strip() for item in value.split(",") if item.strip()]
                value = msgspec.json.decode(value) if value.startswith("[") else items
            elif key == "storage" and "://" not in value:
                value = value.lower()
            elif key == "base_url":
                value = value.rstrip("/")
        return msgspec.convert(value, field.type, strict=False)
    except msgspec.DecodeError as error:
        raise SetupError(f"{source} has a wrong value: {error}.") from None


def _check(settings: Settings) -> None:
    if settings.storage not in ("sqlite", "json") and not settings.on_postgres:
        raise SetupError("storage must be sqlite, json or a postgresql:// URL.")
    if settings.redis_url and not settings.on_postgres:
        raise SetupError(
            "redis_url joins hubs that share PostgreSQL. Set storage to a postgresql:// URL too."
        )
    if settings.max_port is not None and settings.max_port < settings.port:
        raise SetupError(f"max_port ({settings.max_port}) is below port ({settings.port}). Raise it.")
    if settings.base_url and not _is_web_address(settings.base_url):
        raise SetupError(f"base_url must look like https://hub.example.com, not {quoted(settings.base_url)}.")
    for key in _NETWORKS:
        for network in getattr(settings, key):
            try:
                ipaddress.ip_network(network, strict=False)
            except ValueError:
                raise SetupError(
                    f"{key} has {quoted(network)}, which is not an address or a network such as 10.0.0.0/8."
                ) from None


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname) and not (parts.query or parts.fragment)
