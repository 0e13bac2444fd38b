"""Strands Agents: `A2AServer` and `A2AAgent`, which always streams."""

from common import main
from strands import Agent
from strands.agent.a2a_agent import A2AAgent
from strands.models.openai import OpenAIModel
from strands.multiagent.a2a import A2AServer


def greeter(context_id):
    return Agent(
        OpenAIModel(model_id="gpt-4o-mini"), name="greeter", description="Greets.", callback_handler=None
    )


def app(port):
    return A2AServer(agent_factory=greeter, port=port).to_starlette_app()


async def streamed(url):
    result = await A2AAgent(url).invoke_async("hi")
    return str(result).removesuffix("\n")


main(app, streamed=streamed)
