"""CrewAI: its executor and card behind the SDK's server, and the delegation that `A2AClientConfig` runs."""

from functools import partial

from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore
from common import main
from crewai import Agent
from crewai.a2a import A2AClientConfig, A2AServerConfig
from crewai.a2a.updates import PollingConfig
from crewai.a2a.utils import task
from crewai.a2a.utils.delegation import aexecute_a2a_delegation


class Executor(AgentExecutor):
    def __init__(self, agent):
        self.agent = agent

    async def execute(self, context, event_queue):
        await task.execute(self.agent, context, event_queue)

    async def cancel(self, context, event_queue):
        await task.cancel(context, event_queue)


def app(port):
    agent = Agent(
        role="Greeter", goal="Greet.", backstory="Greets.", llm="gpt-4o-mini", a2a=A2AServerConfig()
    )
    handler = DefaultRequestHandler(Executor(agent), InMemoryTaskStore())
    return A2AStarletteApplication(agent.to_agent_card(f"http://127.0.0.1:{port}/"), handler).build()


async def call(url, updates=None):
    usual = A2AClientConfig(endpoint=f"{url}/.well-known/agent-card.json")
    options = {"updates": updates or usual.updates, "accepted_output_modes": usual.accepted_output_modes}
    result = await aexecute_a2a_delegation(usual.endpoint, None, 60, "hi", **options)
    return result.get("result") or result.get("error")


main(app, polled=partial(call, updates=PollingConfig(interval=0.1)), streamed=call)
