"""A task's webhooks: what may be registered, and where it may point."""

import ipaddress
import re
import socket
from collections.abc import Sequence
from urllib.parse import urlsplit

import gevent
from msgspec.structs import replace

from meshgate.errors import InvalidParams
from meshgate.networks import Network, address_of, within
from meshgate.storage.rows import Hook, Task
from meshgate.storage.transaction import Tx
from meshgate.wire import a2a
from meshgate.wire.text import new_id

MAX_PER_TASK = 20
LOOKUP_SECONDS = 5.0
_HEADER_VALUE = re.compile(r"[ -~]{0,4096}")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


def may_dial(text: str, caller: str, networks: Sequence[Network]) -> bool:
    address = address_of(text)
    if address is None:
        return False
    if address == address_of(caller) or within(address, networks):
        return True
    if isinstance(address, ipaddress.IPv6Address):
        if address.is_site_local:
            return False
        # These carry an IPv4 address, which is where they lead.
        address = address.sixtofour or (
            ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else address
        )
    return address.is_global and not address.is_multicast and not address.is_reserved


def addresses(host: str, caller: str, networks: Sequence[Network]) -> list[str]:
    """Those of a host's addresses that may be dialled. Raises `OSError` if it does not resolve."""
    with gevent.Timeout(LOOKUP_SECONDS, TimeoutError):
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [
        text
        for text in dict.fromkeys(str(entry[4][0]) for entry in found)
        if may_dial(text, caller, networks)
    ]


def checked(
    config: a2a.PushConfig, version: str, caller: str, networks: Sequence[Network], field: str = ""
) -> Hook:
    """`field` is where the configuration stands in a send. One without an id takes its task's there."""

    def refuse(name: str, why: str) -> InvalidParams:
        return InvalidParams(f"{field}{name}: {why}.", field=field + name)

    try:
        url = urlsplit(config.url)
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or "@" in url.netloc:
            raise ValueError
        url.hostname.encode("idna")
        if not re.fullmatch(r"[!-~]{1,2048}", config.url):
            raise ValueError
    except ValueError:
        raise refuse(
            "url", "give an http or https URL of up to 2,048 ASCII characters, with no user name"
        ) from None
    login = config.authentication or a2a.Authentication("")
    for name, value in (("token", config.token), ("authentication", login.scheme + login.credentials)):
        if not _HEADER_VALUE.fullmatch(value):
            raise refuse(name, "use up to 4,096 printable ASCII characters")
    try:
        allowed = bool(addresses(url.hostname, caller, networks))
    except OSError:
        allowed = True  # it may resolve later, and each delivery checks again
    if not allowed:
        raise refuse(
            "url", "point it at a public address, your own address, or one in the hub's webhook_networks"
        )
    return Hook(
        "",
        config.id or ("" if field else new_id()),
        config.url,
        version,
        caller,
        0,
        False,
        config.token,
        login.scheme,
        login.credentials,
    )


def add(tx: Tx, task: Task, hook: Hook) -> Task:
    """Returns the task's row, for the caller to put. A hook that replaces another takes over its outbox."""
    present = {one.id: one for one in tx.find(Hook, task=task.id)} if task.hooks else {}
    hook = replace(hook, task=task.id, id=hook.id or task.id)
    old = present.get(hook.id)
    if not old and len(present) >= MAX_PER_TASK:
        raise InvalidParams(
            f"id: a task may have {MAX_PER_TASK} push configurations. Delete one.", field="id"
        )
    tx.put(replace(hook, sent=old.sent if old else task.seq, due=bool(old and old.due)))
    return replace(task, hooks=True)


def shown(hook: Hook) -> a2a.PushConfig:
    """Without its secrets, which only ever go to the webhook."""
    login = a2a.Authentication(hook.scheme) if hook.scheme else None
    return a2a.PushConfig(hook.url, hook.id, hook.task, authentication=login)
