"""LiteLLM: its `a2a/` provider, and its proxy as a gateway to the agent at `AGENT_URL`."""

import json
import os
from pathlib import Path

import litellm
from common import main


def app(port):
    card = {"name": "greeter", "description": "Greets.", "url": os.environ["AGENT_URL"], "version": "1"}
    card["capabilities"] = {"streaming": True}
    card["skills"] = [{"id": "chat", "name": "Chat", "description": "Greets.", "tags": []}]
    config = Path("litellm.yaml").absolute()
    config.write_text(json.dumps({"agents": [{"agent_name": "greeter", "agent_card_params": card}]}))
    os.environ["CONFIG_FILE_PATH"] = str(config)
    from litellm.proxy.proxy_server import app

    return app


def ask(url, **options):
    return litellm.acompletion("a2a/greeter", [{"role": "user", "content": "hi"}], api_base=url, **options)


async def blocking(url):
    return (await ask(url)).choices[0].message.content


async def streamed(url):
    return "".join([chunk.choices[0].delta.content or "" async for chunk in await ask(url, stream=True)])


main(app, blocking=blocking, streamed=streamed)
