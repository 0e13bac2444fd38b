"""The trials of one framework: we call it, it calls us, and its example runs. Each yields `Row`s."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
from pathlib import Path
from typing import NamedTuple

from meshgate import Hub, RemoteAgent
from meshgate.errors import MeshgateError
from tests.frameworks.agents import ANSWER
from tests.frameworks.environments import python_of
from tests.frameworks.model import QUESTION
from tests.support.hubs import ROOT, free_port, until

PEERS = Path(__file__).with_name("peers")
_KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM's proxy asks for one, and the others ignore it
_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "ANONYMIZED_TELEMETRY": "false",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}


class Row(NamedTuple):
    trial: str
    got: object
    wanted: object = ANSWER


class Trials:
    def __init__(self, name, hub, model):
        self.hub, self.python, self.folder = hub, python_of(name), hub.folder / name
        self.folder.mkdir()
        self.log = self.folder / "output.log"
        # None of the user's keys or proxies, and a home of its own.
        self.env = _NO_TELEMETRY | {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
        self.env |= {"OPENAI_API_KEY": "mock", "OPENAI_BASE_URL": model.url}
        self.env |= {"AGENT_URL": f"{hub.url}/a2a/yields", "LITELLM_MASTER_KEY": _KEY}

    def we_call(self, program, path=""):
        port = free_port()

        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        with self._running([PEERS / program, "serve", str(port)], listens):
            url = f"http://127.0.0.1:{port}{path}"
            with RemoteAgent(url, _KEY) as remote:
                yield Row("we call it", _attempt(lambda: remote.send("hi").text))
                yield Row("we stream from it", _attempt(lambda: "".join(remote.stream("hi"))))
            yield Row("it is an outbound's tool", _attempt(lambda: self._as_tool(url)))

    def it_calls(self, program):
        kinds = ("returns", "yields")
        command = [self.python, PEERS / program, "call", *(f"{self.hub.url}/a2a/{kind}" for kind in kinds)]
        with self.log.open("ab") as log:
            printed = subprocess.check_output(command, env=self.env, cwd=self.folder, stderr=log, timeout=300)
        for way, texts in json.loads(printed.splitlines()[-1]).items():
            for kind, text in zip(kinds, texts, strict=True):
                yield Row(f"it calls an agent that {kind}, {way}", text)

    def example(self, file, name):
        """Two callers choose the same context, and neither may be told what the other said."""
        self.env["MESHGATE_TOKEN"] = self.hub.token
        worker = ["-m", "meshgate", "worker", ROOT / "examples/frameworks" / file, "--hub", self.hub.url]
        url = f"{self.hub.url}/a2a/{name}"
        with self._running(worker, lambda: self.hub.http.get(f"{url}/agent-card.json").ok):
            tokens = [self.hub.act("token.create", name=f"{name}{n}", inbounds=[name])["token"] for n in "12"]
            with RemoteAgent(url, tokens[0]) as ann, RemoteAgent(url, tokens[1]) as bob:
                chunks = list(ann.stream("I am Ann", context_id="1"))
                yield Row("its example streams", ("".join(chunks), len(chunks) > 1), (ANSWER, True))
                asked = ann.send("book", context_id="1")
                answered = ann.send("Oslo", task_id=asked.task_id)
                got = (asked.state, asked.text, answered.text)
                yield Row("its example asks the caller", got, ("TASK_STATE_INPUT_REQUIRED", QUESTION, ANSWER))
                heard = [json.loads(one.send("recall", context_id="1").text) for one in (ann, bob)]
                got = ([text for text in heard[0] if text in ("I am Ann", "Oslo")], heard[1])
                yield Row("its example remembers each caller apart", got, (["I am Ann", "Oslo"], ["recall"]))

    def _as_tool(self, url):
        outbound = self.hub.act("outbound.create", name=self.folder.name, agentCardUrl=url, token=_KEY)
        try:
            with Hub(self.hub.url, self.hub.token) as hub:
                return "".join(tool(prompt="hi") for tool in list(hub.tools().values())[:1]) or "no tool"
        finally:
            self.hub.act("outbound.remove", id=outbound["id"])

    @contextlib.contextmanager
    def _running(self, arguments, ready):
        with self.log.open("ab") as log:
            command = [self.python, *arguments]
            process = subprocess.Popen(command, env=self.env, cwd=self.folder, stdout=log, stderr=log)
        try:
            until(lambda: process.poll() is not None or ready(), 300)
            assert process.poll() is None, "it did not start"
            yield
        finally:
            process.kill()
            process.wait()


def _attempt(call):
    try:
        return call().removesuffix("\n")  # Strands ends its answers with one
    except MeshgateError as error:
        return f"{type(error).__name__}: {error}"
