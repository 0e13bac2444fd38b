"""The official Python client for A2A 1.0 tries every operation. Usage: client_10.py URL BINDING TOKEN"""

import asyncio
import json
import sys

import httpx
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.helpers import get_artifact_text, get_message_text, new_text_message
from a2a.utils.errors import TaskNotCancelableError, TaskNotFoundError

url, binding, token = sys.argv[1:]


def state(holder):
    return types.TaskState.Name(holder.status.state).removeprefix("TASK_STATE_").lower().replace("_", "-")


def summary(task):
    said = [get_artifact_text(artifact) for artifact in task.artifacts] or [
        get_message_text(task.status.message)
    ]
    return [state(task), *said]


async def send(client, text, *parts, wait=True, **ids):
    message = new_text_message(text, role=types.Role.ROLE_USER, **ids)
    message.parts.extend(parts)
    configuration = types.SendMessageConfiguration(return_immediately=not wait)
    request = types.SendMessageRequest(message=message, configuration=configuration)
    return [event async for event in client.send_message(request)]


async def refused(call, kind):
    try:
        await call
    except kind:
        return True
    return False


async def main():
    http = httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"} if token else {}, timeout=60)
    options = {"httpx_client": http, "supported_protocol_bindings": [binding]}
    plain = await create_client(url, ClientConfig(streaming=False, **options))
    streaming = await create_client(url, ClientConfig(streaming=True, **options))
    report = {}

    [sent] = await send(plain, "hello")
    report["send"] = summary(sent.task)
    report["get"] = summary(await plain.get_task(types.GetTaskRequest(id=sent.task.id)))
    [echo] = await send(plain, "file", types.Part(raw=b"\x00\xff", filename="a.bin"))
    file = echo.task.artifacts[-1].parts[-1]
    report["file"] = [file.filename, file.raw.hex()]
    [reply] = await send(plain, "reply")
    report["reply"] = get_message_text(reply.message)

    events = await send(streaming, "count")
    text = ""
    for chunk in (event.artifact_update for event in events if event.HasField("artifact_update")):
        text = (text if chunk.append else "") + get_artifact_text(chunk.artifact)
    report["stream"] = [state(events[-1].status_update), text]

    question = (await send(streaming, "ask"))[-1].status_update
    report["ask"] = [state(question), get_message_text(question.status.message)]
    [answered] = await send(plain, "blue", task_id=question.task_id)
    report["continue"] = [*summary(answered.task), answered.task.id == question.task_id]

    [hanging] = await send(plain, "hang", wait=False)
    watched = streaming.subscribe(types.SubscribeToTaskRequest(id=hanging.task.id))
    await anext(watched)
    cancel = types.CancelTaskRequest(id=hanging.task.id)
    report["cancel"] = state(await plain.cancel_task(cancel))
    report["subscribe"] = state([event async for event in watched][-1].status_update)
    report["cancelTwice"] = await refused(plain.cancel_task(cancel), TaskNotCancelableError)
    report["missing"] = await refused(plain.get_task(types.GetTaskRequest(id="none")), TaskNotFoundError)

    hook = types.TaskPushNotificationConfig(task_id=sent.task.id, id="hook", url=f"{url}/hook")
    await plain.create_task_push_notification_config(hook)
    key = types.GetTaskPushNotificationConfigRequest(task_id=sent.task.id, id="hook")
    report["webhook"] = (await plain.get_task_push_notification_config(key)).url == hook.url
    print(json.dumps(report))


asyncio.run(main())
