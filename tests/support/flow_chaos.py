"""Durable flows, made up at random and followed while hubs and workers die, and what must hold afterwards."""

import collections
import contextlib
import json
import random
import threading
import time
from pathlib import Path

import requests

from tests.support.hubs import message, until

AGENTS = Path(__file__).with_name("flow_agents.py")  # serve it with FLOW_NOTES set to the `notes` file
MOVES = {
    "step": 8,
    "fail": 2,
    "nap": 2,
    "sleep": 1,
    "ask": 2,
    "wait": 1,
    "pair": 2,
    "question": 2,
    "approve": 2,
}


class Again(Exception):
    """The hub is away, or has hung up."""


class Flow:
    """One task, as its caller's stream shows it. It is resumed after each break."""

    def __init__(self, chance):
        self.agent = chance.choice(["plain", "concurrent"])
        self.moves = chance.choices(list(MOVES), list(MOVES.values()), k=chance.randint(3, 10))
        self.message = message(" ".join(self.moves))
        self.id, self.last_event, self.status = "", 0, None
        self.chunks, self.reports, self.timeline = [], [], []

    def follow(self, http, url):
        """Reads until the task ends or asks its caller."""
        if self.id:
            request = {
                "url": f"{url}/tasks/{self.id}:subscribe",
                "headers": {"Last-Event-ID": str(self.last_event)},
            }
        else:
            request = {"url": f"{url}/message:stream", "json": {"message": self.message}}
        with _answered(http.post(**request, stream=True, timeout=120)) as response:
            for line in response.iter_lines(chunk_size=None):
                if line.startswith(b"id: "):
                    number = int(line[4:])
                elif line.startswith(b"data: ") and self._take(number, json.loads(line[6:])):
                    return
        raise Again

    def _take(self, number, event):
        if "task" in event:
            self.id, self.last_event = event["task"]["id"], number
            return False
        assert number > self.last_event
        self.last_event = number
        if chunk := event.get("artifactUpdate"):
            if not chunk.get("lastChunk"):
                self.chunks.append(chunk["artifact"]["parts"][0]["text"])
            return False
        self.status = event["statusUpdate"]["status"]
        self.timeline.append(f"{self.status['timestamp'][14:]} {self.status['state'][11:]} {self.said}")
        if self.said.startswith("at "):
            self.reports.append(self.said)
        return self.status["state"] not in ("TASK_STATE_SUBMITTED", "TASK_STATE_WORKING")

    @property
    def said(self):
        return self.status.get("message", {"parts": [{"text": ""}]})["parts"][0]["text"]


class FlowChaos:
    """Use it in a `with` around the kills, and leave that with a hub up; then call `check`."""

    def __init__(self, urls, notes, approver_token, *, seed=1, callers=8):
        self.urls, self.notes, self.flows, self.errors = urls, Path(notes), [], []
        self._approver = {"Authorization": f"Bearer {approver_token}"}
        self._stop, self._over = threading.Event(), threading.Event()
        self._callers = [self._thread(self._call, f"{seed} {number}") for number in range(callers)]
        self._approving = self._thread(self._approve, seed)

    def __enter__(self):
        self.notes.touch()
        for thread in (*self._callers, self._approving):
            thread.start()
        return self

    def __exit__(self, failure, *_):
        self._stop.set()
        deadline = time.monotonic() + (0 if failure else 120)
        for thread in self._callers:
            thread.join(max(0, deadline - time.monotonic()))
        hanging = [vars(flow) for flow in self.flows if "COMPLETED" not in str(flow.status)]
        self._over.set()
        assert failure or not hanging, (hanging[:3], self.errors[:3])

    def advance(self, chunks):
        """Waits until the flows have given so many more chunks."""
        goal = self._chunks() + chunks
        until(lambda: self._chunks() >= goal or self.errors, 90)
        assert not self.errors, self.errors[:3]

    def check(self):
        """Gives how many there were of each thing."""
        assert not self.errors, self.errors[:3]
        values, children, counts = {}, {}, collections.Counter(flows=len(self.flows))
        for kind, where, value in map(str.split, self.notes.read_text().splitlines()):
            counts[kind] += 1
            if kind == "child":
                assert children.setdefault(where, value) == value, f"the child of {where} started twice"
            elif kind == "got":
                assert values.setdefault(where, value) == value, f"the step {where} gave two results"
            else:
                assert where not in values, f"the step {where} ran again after it was stored"
        for flow in self.flows:
            expected = [f"{n}={_value(move, f'{flow.id}/{n}', values)};" for n, move in enumerate(flow.moves)]
            assert flow.chunks == expected, vars(flow)
            assert flow.reports == [f"at {n}" for n in range(len(flow.moves))], vars(flow)
            counts.update(flow.moves)
        return counts + collections.Counter(steps=len(values), children=len(children), chunks=self._chunks())

    def _chunks(self):
        return sum(len(flow.chunks) for flow in self.flows)

    def _thread(self, work, seed):
        def guarded():
            try:
                with requests.Session() as http:
                    work(http, random.Random(seed), random.Random())
            except Exception as error:
                self.errors.append(error)

        return threading.Thread(target=guarded, daemon=True)

    def _retried(self, request, luck):
        while not self._over.is_set():
            with contextlib.suppress(Again, requests.RequestException):
                return request(luck.choice(self.urls))
            time.sleep(0.05)
        return None

    def _call(self, http, chance, luck):
        """`chance` makes up the flows. `luck` chooses hubs, as often as they fail."""
        while not self._stop.is_set():
            self.flows.append(flow := Flow(chance))
            self._see_through(flow, http, luck)

    def _see_through(self, flow, http, luck):
        def send(url):
            body = {"message": answer, "configuration": {"returnImmediately": True}}
            _answered(http.post(f"{url}/a2a/{flow.agent}/message:send", json=body, timeout=120))

        while not self._over.is_set():
            self._retried(lambda url: flow.follow(http, f"{url}/a2a/{flow.agent}"), luck)
            if flow.status["state"] != "TASK_STATE_INPUT_REQUIRED":
                assert flow.status["state"] == "TASK_STATE_COMPLETED", vars(flow)
                return
            answer = message(f"yes to {flow.said}", taskId=flow.id)
            self._retried(send, luck)

    def _approve(self, http, _, luck):
        def answer_all(url):
            listed = _answered(http.get(f"{url}/v1/questions", headers=self._approver, timeout=120))
            for question in listed.json()["questions"]:
                body, where = {"text": f"yes to {question['text']}"}, f"{url}/v1/questions/{question['id']}"
                _answered(http.post(where, json=body, headers=self._approver, timeout=120), also=409)

        while not self._over.wait(0.1):
            self._retried(answer_all, luck)


def _value(move, where, values):
    if move in ("nap", "sleep"):
        return None
    if move in ("question", "approve"):
        return f"yes to {where}"
    return values[where if move in ("step", "fail") else f"{where}/child"]


def _answered(response, also=200):
    if response.status_code == 503:
        response.close()
        raise Again
    assert response.status_code in (200, also), response.text
    return response
