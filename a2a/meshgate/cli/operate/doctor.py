"""The chain from a caller to an agent, link by link. Each check says what it found, or raises the cure."""

from collections.abc import Iterator
from contextlib import closing

import msgspec

from meshgate import __version__, settings
from meshgate.cli.operate.control import Control, View
from meshgate.cli.operate.inbounds import TEST_SECONDS
from meshgate.cli.operate.tables import cell, span
from meshgate.client.a2a.remote import RemoteAgent
from meshgate.client.hub import Hub
from meshgate.errors import MeshgateError, RemoteError
from meshgate.wire import states
from meshgate.wire.presets import MEMBER_PREFIX
from meshgate.wire.text import did_you_mean, new_id, quoted

CHECK_SECONDS = 10.0
STORE_SECONDS = 3600.0  # the check of a local store reads all of it


class Finding(msgspec.Struct):
    """The outcome of one check."""

    check: str
    ok: bool
    message: str

    def __str__(self) -> str:
        return f"{'ok    ' if self.ok else 'BROKEN'}  {self.check:9}  {cell(self.message)}"


class Broken(MeshgateError):
    """A check failed. The text has the cure."""


class Doctor:
    """Runs the checks. `inbound` narrows them to one, and with `text` a task is run too."""

    def __init__(self, control: Control, inbound: str | None, text: str | None) -> None:
        self.snapshot: View = {}
        self._control, self._api, self._only, self._text = control, control.api, inbound, text

    def findings(self) -> Iterator[Finding]:
        checks = {
            "settings": None if self._api.given_url else self._settings,
            "hub": self._hub,
            "storage": self._storage,
            "worker": self._worker,
            "queues": self._queues,
            "inbound": self._inbound,
            "card": self._card,
            "ping": self._ping,
            "task": None if self._text is None else self._task,
            "outbounds": self._outbounds,
            "versions": self._versions,
        }
        for name, check in checks.items():
            try:
                if check:
                    yield Finding(name, True, check())
            except MeshgateError as error:
                yield Finding(name, False, str(error))
                return

    @property
    def _chosen(self) -> list[View]:
        return [one for one in self.snapshot["inbounds"] if self._only in (None, one["id"])]

    @property
    def _served(self) -> list[View]:
        return [one for one in self._chosen if one["enabled"]]

    def _settings(self) -> str:
        settings.load(self._api.home)
        file = self._api.home.settings_file
        return f"{file} is valid." if file.exists() else f"There is no {file}, and none is needed."

    def _hub(self) -> str:
        self._control.read("storage")  # from memory
        return f"It answers at {self._api.url}."

    def _storage(self) -> str:
        try:
            self._api.get("/readyz")
            self.snapshot = self._control.read(taskState="failed", taskLimit=10)
        except MeshgateError as error:
            storage = self._control.read("storage")
            cause = storage.get("fault", error)
            if "damage" in storage:
                raise Broken(storage["damage"]) from None
            raise Broken(f"It takes no writes ({cause}). Free its disk, or start its database.") from None
        if problems := self._control.act("data.check", STORE_SECONDS)["problems"]:
            raise Broken(" ".join(problems))
        return f"{self.snapshot['storage']['kind']} takes writes."

    def _worker(self) -> str:
        workers = [one for one in self.snapshot["workers"] if one["state"] == "connected"]
        offered = {preset["id"] for one in workers for preset in one["presets"]}
        for inbound in self._served:
            preset = inbound["preset"]
            if preset.startswith(MEMBER_PREFIX):
                self._member(inbound["id"], *preset.removeprefix(MEMBER_PREFIX).split("/"))
            elif preset not in offered:
                raise Broken(
                    f"No worker offers {preset}, the agent of the inbound {inbound['id']}. Start one with "
                    f"`meshgate worker AGENTS.py`, or run `meshgate inbound disable {inbound['id']}`."
                )
        return f"{len(workers)} connected, offering {', '.join(sorted(offered)) or 'nothing'}."

    def _queues(self) -> str:
        """A queue is no fault, however long; but turns that never let go of their threads are told of."""
        queues, workers = self.snapshot["queues"], self.snapshot["workers"]
        told = "No task is waiting."
        if waiting := sum(one["waiting"] for one in queues):
            worst = max(queues, key=lambda one: one["oldestWaitMs"])
            told = (
                f"{waiting:,} waiting; the oldest for {span(worst['oldestWaitMs'])}, for {worst['preset']}."
            )
        if abandoned := sum(one["abandoned"] for one in workers):
            told += f" Stopped turns that still run: {abandoned:,}. Have their agent check turn.cancelled."
        return told

    def _member(self, inbound: str, project: str, name: str) -> None:
        if name not in [peer.name for peer in Hub.over(self._api).roster(project).peers]:
            raise Broken(f"The inbound {inbound} stands for {name}, who is not in {project}. Have them join.")

    def _inbound(self) -> str:
        if self._only and not self._chosen:
            hint = did_you_mean(self._only, [one["id"] for one in self.snapshot["inbounds"]])
            raise Broken(f"There is no inbound {quoted(self._only)}.{hint} See `meshgate inbound list`.")
        if self._chosen and not self._served:
            raise Broken(f"None is enabled. Run `meshgate inbound enable {self._chosen[0]['id']}`.")
        for one in self._served:
            if one["tokenState"] == "missing":
                raise Broken(
                    f"{one['id']} is closed, because its token {one['authTokenEnv']} is not set. Set that in "
                    f"the hub's environment, or run `meshgate inbound set-token {one['id']}`."
                )
        return f"{len(self._served)} of {len(self._chosen)} enabled."

    def _card(self) -> str:
        for one in self._served:
            try:
                with closing(RemoteAgent(one["cardUrl"], timeout=CHECK_SECONDS)) as remote:
                    endpoint = remote.endpoint
            except RemoteError as error:
                raise Broken(f"{error} Check the setting base_url, and any proxy.") from None
            if not one["cardUrl"].startswith(f"{endpoint}/"):
                raise Broken(f"The card at {one['cardUrl']} leads to {endpoint}. Check the setting base_url.")
        return f"{len(self._served)} read where advertised."

    def _ping(self) -> str:
        """Asks for a task that is not there, which runs nothing. The token goes to the hub alone."""
        url, token = self._api.locate()
        for one in self._served:
            direct = RemoteAgent(
                url + one["cardPath"], token, CHECK_SECONDS, endpoint=url + one["endpointPath"]
            )
            _ask_for_nothing(direct, "task_not_found")
            if not one["cardUrl"].startswith(f"{url}/"):
                _ask_for_nothing(
                    RemoteAgent(one["cardUrl"], timeout=CHECK_SECONDS), "task_not_found", "unauthorized"
                )
        return f"{len(self._served)} answered in A2A."

    def _task(self) -> str:
        inbound = max(self._served, key=lambda one: one["default"], default=None)
        if inbound is None:
            raise Broken(
                "There is no inbound to send to. Start the hub with agents: meshgate serve AGENTS.py"
            )
        task = self._control.act("inbound.sendTest", TEST_SECONDS, id=inbound["id"], text=self._text)["task"]
        state = task["status"]["state"]
        told = f"{inbound['id']} ran the task {task['id']}, which is {states.plain(state)}."
        if state in states.UNSUCCESSFUL:
            raise Broken(f"{told} For the cause, run `meshgate task get {task['id']}`.")
        return told

    def _outbounds(self) -> str:
        enabled = [one for one in self.snapshot["outbounds"] if one["enabled"]]
        for one in enabled:
            try:
                self._control.act("outbound.refresh", id=one["id"])
            except MeshgateError as error:
                raise Broken(f"{one['id']}: {error}") from None
        return f"{len(enabled)} connected."

    def _versions(self) -> str:
        version = self.snapshot["version"]
        workers = [one for one in self.snapshot["workers"] if one["state"] == "connected"]
        others = {"This command": __version__} | {
            f"The worker {one['label']}": one["version"] for one in workers
        }
        for who, theirs in others.items():
            if theirs != version:
                raise Broken(f"{who} is {theirs}, and the hub {version}. Upgrade the older, and restart it.")
        return f"All are {version}."


def _ask_for_nothing(remote: RemoteAgent, *expected: str) -> None:
    try:
        with closing(remote):
            remote.get(new_id())
    except RemoteError as error:
        if error.cause not in (*expected, "rate_limited"):
            raise Broken(f"{error} A proxy must pass POST requests on, with their headers.") from None
