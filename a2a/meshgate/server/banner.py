"""What a hub prints when it is ready. Each command works as pasted."""

import shlex
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from meshgate import __version__
from meshgate.control import signins
from meshgate.control.core import Core
from meshgate.errors import Unavailable
from meshgate.gateway.catalog import cards, credentials
from meshgate.storage.rows import Inbound

_CURL = (
    "curl -s {url} -H 'Content-Type: application/json' -d "
    """'{{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{{"message":"""
    """{{"messageId":"'"$(date +%s)-$$"'","role":"ROLE_USER","parts":[{{"text":"hello"}}]}}}}}}'"""
)


def banner(core: Core, url: str, agents: list[str]) -> str:
    base, home = core.settings.base_url or url, shlex.quote(str(core.home.path))
    served = [one for one in core.store.live.all(Inbound) if one.enabled and one.preset in agents]
    lines = [f"meshgate {__version__} is listening on {url}, with its data in {core.home.path}", ""]
    lines += [f"  Card   {base}{one.path}{cards.CARD_PATHS[0]}" for one in served]
    if core.settings.grpc_port:
        lines += [f"  gRPC   {url.partition('//')[2].rpartition(':')[0]}:{core.settings.grpc_port}"]
    lines += [f"  Panel  {url}{_panel(core)}", ""]
    if served:
        lines += ["Try it:", f"  {_command()} call {served[0].id} hello --home {home}"]
        if base == url and "//127." in url and not credentials.name_in_force(served[0]):
            lines += ["  " + _CURL.format(url=url + served[0].path)]
    elif not agents:
        lines += [f"To add agents: {_command()} worker AGENTS.py --home {home}"]
    return "\n".join(lines)


def _panel(core: Core) -> str:
    """A link that signs in is for the person at the terminal, not for a log."""
    if sys.stdout.isatty():
        with suppress(Unavailable):
            return signins.link(core, credentials.digest(core.admin_token))
    return "/panel"


def _command() -> str:
    installed = Path(sys.executable).with_name("meshgate")
    if shutil.which("meshgate") == str(installed):
        return "meshgate"
    return shlex.join([str(installed)] if installed.exists() else [sys.executable, "-m", "meshgate"])
