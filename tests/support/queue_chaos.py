"""Batches of tasks among deploys, worker crashes, poison tasks and hub restarts."""

import contextlib
import os
import random
import signal
from collections import Counter

from tests.gateway.caller import Caller, new_token, read, state, text
from tests.support.hubs import until

AGENTS = """
import ctypes, time
from meshgate import agent

@agent(retries=2)
def work(turn):
    time.sleep(0.05)
    if turn.text == "poison":
        ctypes.string_at(0)
    return turn.text.upper()
"""
TROUBLES = ("deploy", "worker crash", "poison", "hub crash")


class QueueChaos:
    def __init__(self, hub, seed):
        self.hub, self.dice = hub, random.Random(seed)
        self.tokens = [new_token(hub, inbounds=["work"]) for _ in range(3)]
        self.accepted = []  # each token, task and text

    def round(self, trouble, batch):
        words = [f"w{self.dice.randrange(10**6)}" for _ in range(batch)]
        if trouble == "poison":
            words.insert(self.dice.randrange(batch // 2), "poison")
        callers = {token: Caller(self.hub, "work", token=token) for token in self.tokens}
        for word in words:
            token = self.dice.choice(self.tokens)
            self.accepted.append((token, callers[token].send(word, wait=False), word))
        if trouble == "deploy":
            self.hub.stop()
            self.hub.start()
        elif trouble == "hub crash":
            self.hub.crash()
        elif trouble == "worker crash":
            with contextlib.suppress(ProcessLookupError):  # a poison task may have been quicker
                os.kill(until(self._worker_pid, 60), signal.SIGKILL)

    def _worker_pid(self):
        regular = [
            one for one in read(self.hub, "workers") if one["state"] == "connected" and not one.get("apart")
        ]
        return regular and int(regular[0]["label"].rpartition(":")[2])

    def check(self):
        """Returns how many ended in each state."""
        callers = {token: Caller(self.hub, "work", token=token) for token in self.tokens}
        ends = Counter()
        for token, task, word in self.accepted:
            until(lambda: state(callers[token].get(task)) not in ("SUBMITTED", "WORKING"), 120)  # noqa: B023
            ended = callers[token].get(task)
            ends[state(ended)] += 1
            assert state(ended) == ("FAILED" if word == "poison" else "COMPLETED"), ended
            assert word == "poison" or text(ended) == word.upper()
        return ends
