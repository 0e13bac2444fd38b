"""The agent of agents.py on the official SDK. Usage: sdk_server.py PORT memory|DATABASE_URL [cluster|grpc]"""

import asyncio
import collections
import contextlib
import sys
import time
from collections.abc import AsyncIterator
from typing import Any

import uvicorn
import uvloop
from a2a import types
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette

gates: dict[str, asyncio.Event] = collections.defaultdict(asyncio.Event)


async def act(text: str) -> AsyncIterator[str]:
    match text[:100].split():
        case ["chunks", count]:
            for number in range(int(count)):
                yield f"{number} "
            return
        case ["ticks", count, gap]:
            for _ in range(int(count)):
                await asyncio.sleep(float(gap))
                yield f"{time.monotonic()} "
            return
        case ["wait", key]:
            await gates[key].wait()
        case ["release", key]:
            gates[key].set()
    yield text


class Bench(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        append = False
        async for chunk in act(context.get_user_input()):
            await task.add_artifact([types.Part(text=chunk)], "result", append=append)
            append = True
        await task.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def in_database(url: str, cluster: bool) -> dict[str, Any]:
    from a2a.server.cluster import DatabaseTaskEventStream, VersionedDatabaseTaskStore
    from a2a.server.tasks import DatabaseTaskStore
    from sqlalchemy import event
    from sqlalchemy.ext.asyncio import create_async_engine

    sqlite = url.startswith("sqlite")
    engine = create_async_engine(url, **({"connect_args": {"timeout": 60}} if sqlite else {"pool_size": 16}))
    if sqlite:
        event.listen(engine.sync_engine, "connect", lambda db, _: db.execute("PRAGMA journal_mode = WAL"))
    if cluster:
        return {
            "task_store": VersionedDatabaseTaskStore(engine),
            "event_stream": DatabaseTaskEventStream(engine),
        }
    return {"task_store": DatabaseTaskStore(engine)}


@contextlib.asynccontextmanager
async def lifespan(_: Starlette) -> AsyncIterator[None]:
    for part in stored.values():
        await part.initialize()
    yield


port, store, *mode = sys.argv[1:]
card = types.AgentCard(
    name="bench",
    description="Repeats what it hears.",
    version="1",
    supported_interfaces=[
        types.AgentInterface(
            url=f"http://127.0.0.1:{port}/rpc", protocol_binding="JSONRPC", protocol_version="1.0"
        )
    ],
    capabilities=types.AgentCapabilities(streaming=True),
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[types.AgentSkill(id="echo", name="Echo", description="Repeats.", tags=["echo"])],
)
stored = {} if store == "memory" else in_database(store, mode == ["cluster"])
handler = DefaultRequestHandler(Bench(), agent_card=card, **(stored or {"task_store": InMemoryTaskStore()}))
app = Starlette(
    routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/rpc")], lifespan=lifespan
)


async def serve_grpc() -> None:
    import grpc
    from a2a.server.request_handlers.grpc_handler import GrpcHandler
    from a2a.types.a2a_pb2_grpc import add_A2AServiceServicer_to_server

    server = grpc.aio.server()
    add_A2AServiceServicer_to_server(GrpcHandler(handler), server)
    server.add_insecure_port(f"127.0.0.1:{port}")
    async with lifespan(app):
        await server.start()
        await server.wait_for_termination()


if mode == ["grpc"]:
    uvloop.run(serve_grpc())
else:
    uvicorn.run(app, port=int(port), loop="uvloop", http="httptools", log_level="error", access_log=False)
