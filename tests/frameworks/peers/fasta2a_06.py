"""fasta2a 0.6, with a worker that only writes to its storage."""

import uuid
from contextlib import asynccontextmanager

from common import ANSWER, main
from fasta2a import FastA2A, Worker
from fasta2a.broker import InMemoryBroker
from fasta2a.client import A2AClient
from fasta2a.storage import InMemoryStorage


class Greeter(Worker):
    async def run_task(self, params):
        await self.storage.update_task(params["id"], "completed", new_artifacts=self.build_artifacts(ANSWER))

    async def cancel_task(self, params):
        await self.storage.update_task(params["id"], "canceled")

    def build_message_history(self, history):
        return history

    def build_artifacts(self, result):
        return [{"artifact_id": "greeting", "parts": [{"kind": "text", "text": result}]}]


def app(port):
    parts = {"storage": InMemoryStorage(), "broker": InMemoryBroker()}

    @asynccontextmanager
    async def working(server):
        async with server.task_manager, Greeter(**parts).run():
            yield

    return FastA2A(**parts, url=f"http://127.0.0.1:{port}", lifespan=working)


async def blocking(url):
    parts = [{"kind": "text", "text": "hi"}]
    message = {"kind": "message", "role": "user", "parts": parts, "message_id": uuid.uuid4().hex}
    task = (await A2AClient(url).send_message(message))["result"]
    return "".join(part["text"] for artifact in task["artifacts"] for part in artifact["parts"])


main(app, blocking=blocking)
