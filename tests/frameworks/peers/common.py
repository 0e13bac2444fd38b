"""The command line of every program here: `serve PORT`, or `call URL...`.

`call` prints one line of JSON: for each way of calling, the text that each URL gave, or the error.
"""

import asyncio
import json
import sys

ANSWER = "Hello, world."


def main(app, **ways):
    command, *arguments = sys.argv[1:]
    if command == "serve":
        import uvicorn

        port = int(arguments[0])
        uvicorn.run(app(port), host="127.0.0.1", port=port, log_level="warning")
    else:
        print("\n" + json.dumps(asyncio.run(_report(ways, arguments))))


async def _report(ways, urls):
    return {name: [await _attempt(call, url) for url in urls] for name, call in ways.items()}


async def _attempt(call, url):
    try:
        return await call(url)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
