"""The official Python SDK for A2A 0.2."""

import httpx
from a2a import types
from a2a.client import A2AClient, create_text_message_object
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.utils import get_text_parts, new_task
from common import ANSWER, main


class Greeter(AgentExecutor):
    async def execute(self, context, event_queue):
        await event_queue.enqueue_event(new_task(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.add_artifact([types.Part(types.TextPart(text=ANSWER))])
        await task.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).update_status("canceled")


def app(port):
    card = types.AgentCard(
        name="greeter",
        description="Greets.",
        version="1",
        url=f"http://127.0.0.1:{port}/",
        capabilities=types.AgentCapabilities(streaming=True),
        defaultInputModes=["text"],
        defaultOutputModes=["text"],
        skills=[types.AgentSkill(id="greet", name="Greet", description="Greets.", tags=[])],
    )
    return A2AStarletteApplication(card, DefaultRequestHandler(Greeter(), InMemoryTaskStore())).build()


def hello():
    return {"id": 1, "params": types.MessageSendParams(message=create_text_message_object(content="hi"))}


async def blocking(url):
    client = await A2AClient.get_client_from_agent_card_url(httpx.AsyncClient(timeout=60), url)
    task = (await client.send_message(types.SendMessageRequest(**hello()))).root.result
    return "".join(text for artifact in task.artifacts for text in get_text_parts(artifact.parts))


async def streamed(url):
    client = await A2AClient.get_client_from_agent_card_url(httpx.AsyncClient(timeout=60), url)
    text = ""
    async for response in client.send_message_streaming(types.SendStreamingMessageRequest(**hello())):
        if isinstance(chunk := response.root.result, types.TaskArtifactUpdateEvent):
            text = (text if chunk.append else "") + "".join(get_text_parts(chunk.artifact.parts))
    return text


main(app, blocking=blocking, streamed=streamed)
