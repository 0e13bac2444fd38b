"""A bug report: versions, settings and states. It is built from named fields, so no message can enter it."""

import json
import platform
import re
from collections.abc import Iterable
from importlib import metadata

import msgspec

from meshgate import __version__, settings
from meshgate.cli.operate.control import View
from meshgate.cli.operate.doctor import Finding
from meshgate.errors import SetupError
from meshgate.home import Home

_PACKAGES = ("flask", "gevent", "gunicorn", "msgspec", "peewee", "requests", "simple-websocket")
_FIELDS = {
    "workers": "version state since presets abandoned",
    "queues": "preset waiting running oldestWaitMs workers",
    "inbounds": "id preset enabled public trace tokenState cardUrl",
    "outbounds": "id enabled state tokenState agentCardUrl agentVersion skillCount toolCount lastError",
}


def bug_report(home: Home, findings: Iterable[Finding], snapshot: View) -> str:
    sections = {
        "Checks": "\n".join(map(str, findings)),
        "Versions": _json(_versions()),
        "Settings that this command sees, where not the default": _json(_settings(home)),
        "Hub": _json(_hub(snapshot) if snapshot else "It did not answer."),
    }
    head = "# meshgate bug report\n\n## What I did, what happened, and what I expected\n\n"
    body = "".join(f"\n## {title}\n\n````\n{text}\n````\n" for title, text in sections.items())
    return _without_url_secrets(head + body)


def _versions() -> View:
    python = f"{platform.python_implementation()} {platform.python_version()}"
    ours = {"meshgate": __version__, "python": python, "platform": platform.platform()}
    return ours | {name: metadata.version(name) for name in _PACKAGES}


def _settings(home: Home) -> View | str:
    try:
        chosen = msgspec.structs.asdict(settings.load(home))
    except SetupError:
        return "They do not load."
    for key in ("storage", "redis_url"):
        chosen[key] = chosen[key].partition(":")[0]
    return {key: value for key, value in chosen.items() if value != getattr(settings.Settings(), key)}


def _hub(snapshot: View) -> View:
    return {
        "version": snapshot["version"],
        "storage": snapshot["storage"]["kind"],
        "hubs": len(snapshot["hubs"]),
        "metrics": {key: value for key, value in snapshot["metrics"].items() if key != "audit"},
        "failedTasks": snapshot["taskTotal"],
        "lastFailures": [
            [one["updatedAt"], one["serverId"], one.get("error", {}).get("code")] for one in snapshot["tasks"]
        ],
    } | {
        rows: [{key: row[key] for key in keys.split() if key in row} for row in snapshot[rows]]
        for rows, keys in _FIELDS.items()
    }


def _without_url_secrets(text: str) -> str:
    return re.sub(r"(://[^\s?\"]*)\?[^\s\"]*", r"\1?…", re.sub(r"://[^\s/\"]*@", "://…@", text))


def _json(value: object) -> str:
    return json.dumps(value, indent=2)
