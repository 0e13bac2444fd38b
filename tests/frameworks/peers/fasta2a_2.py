"""fasta2a 2, serving a pydantic-ai agent."""

import uuid

from common import main
from fasta2a.client import A2AClient
from fasta2a.pydantic_ai import agent_to_a2a
from pydantic_ai import Agent


def app(port):
    return agent_to_a2a(Agent("openai-chat:gpt-4o-mini"), url=f"http://127.0.0.1:{port}")


def hello():
    return {"role": "user", "parts": [{"text": "hi"}], "message_id": uuid.uuid4().hex}


async def blocking(url):
    response = await A2AClient(url).send_message(hello())
    return "".join(part["text"] for one in response["result"]["task"]["artifacts"] for part in one["parts"])


async def streamed(url):
    text = ""
    async for response in A2AClient(url).stream_message(hello()):
        if chunk := response["result"].get("artifact_update"):
            said = "".join(part["text"] for part in chunk["artifact"]["parts"])
            text = text + said if chunk.get("append") else said
    return text


main(app, blocking=blocking, streamed=streamed)
