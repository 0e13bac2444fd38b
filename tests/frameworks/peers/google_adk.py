"""Google's Agent Development Kit: `to_a2a` and `RemoteA2aAgent`."""

from functools import partial

import httpx
from a2a.client import ClientConfig, ClientFactory
from common import main
from google.adk import Agent
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.runners import InMemoryRunner


def app(port):
    return to_a2a(Agent(name="greeter", model="gpt-4o-mini"), host="127.0.0.1", port=port)


async def call(url, **options):
    remote = RemoteA2aAgent("remote", f"{url}/.well-known/agent-card.json", **options)
    events = await InMemoryRunner(remote).run_debug("hi", quiet=True)
    final = [event for event in events if event.is_final_response() and event.content]
    return "".join(part.text for event in final for part in event.content.parts if not part.thought)


unstreamed = ClientFactory(ClientConfig(streaming=False, httpx_client=httpx.AsyncClient(timeout=60)))
main(app, blocking=partial(call, a2a_client_factory=unstreamed), streamed=call)
