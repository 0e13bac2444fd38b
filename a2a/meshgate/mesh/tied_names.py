"""Member names that are tied to a token, by `meshgate token create --as NAME`."""

from meshgate.errors import ClaimRejected
from meshgate.storage.memory import Memory
from meshgate.storage.rows import Token

TOKEN = "token:"  # begins a credential that is a client token; its name follows


class NameNotYours(ClaimRejected):
    status = 403


def check(live: Memory, name: str, credential: str) -> None:
    """Only that token may use such a name, and it may use no other."""
    holder = live.first(Token, "member", name)
    if holder and credential != TOKEN + holder.name:
        raise NameNotYours(f"The name {name!r} is tied to a token. Send that token, or choose another name.")
    used = live.get(Token, credential.removeprefix(TOKEN)) if credential.startswith(TOKEN) else None
    if used and used.member not in ("", name):
        raise NameNotYours(f"This token may use the mesh only as {used.member!r}.")
