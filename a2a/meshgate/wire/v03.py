"""A2A 0.3, as a translation to and from 1.0.

`*_in` turns decoded 0.3 JSON into 1.0 ProtoJSON, and leaves whatever is malformed for `protojson.parse`
to refuse. `*_out` turns our own 1.0 structs into 0.3 JSON. Neither changes its argument.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from meshgate.errors import InvalidParams
from meshgate.wire import a2a, states

Object = dict[str, Any]
Translate = Callable[[Any], Any]

METHODS = {
    "message/send": "SendMessage",
    "message/stream": "SendStreamingMessage",
    "tasks/get": "GetTask",
    "tasks/cancel": "CancelTask",
    "tasks/resubscribe": "SubscribeToTask",
    "tasks/pushNotificationConfig/set": "CreateTaskPushNotificationConfig",
    "tasks/pushNotificationConfig/get": "GetTaskPushNotificationConfig",
    "tasks/pushNotificationConfig/list": "ListTaskPushNotificationConfigs",
    "tasks/pushNotificationConfig/delete": "DeleteTaskPushNotificationConfig",
    "agent/getAuthenticatedExtendedCard": "GetExtendedAgentCard",
}

_SENDS = ("SendMessage", "SendStreamingMessage")
_ROLES = {"user": "ROLE_USER", "agent": "ROLE_AGENT"}
_FILE_FIELDS = {"bytes": "raw", "uri": "url", "name": "filename", "mimeType": "mediaType"}
_REST_FILE_FIELDS = {"bytes": "fileWithBytes", "uri": "fileWithUri"}
# Data must be an object in 0.3. Other values travel as {"value": …} under this mark, as in the official SDK.
_WRAPPED = "data_part_compat"


def request_in(operation: str, params: Any) -> Any:
    if type(params) is not dict:
        return params
    if operation in _SENDS:
        return _change(params, message=_message_in, configuration=_configuration_in)
    match operation:
        case "CreateTaskPushNotificationConfig":
            config = _push_config_in(_object(params, "pushNotificationConfig"))
            return config | {"taskId": params.get("taskId"), "id": config.get("id") or params.get("taskId")}
        case "GetTaskPushNotificationConfig":
            return {
                "taskId": _text(params, "id"),
                "id": params.get("pushNotificationConfigId") or params["id"],
            }
        case "DeleteTaskPushNotificationConfig":
            return {"taskId": _text(params, "id"), "id": _text(params, "pushNotificationConfigId")}
        case "ListTaskPushNotificationConfigs":
            return {"taskId": _text(params, "id")}
    return params


def result_out(operation: str, result: a2a.Proto | Object, final: bool = False) -> Any:
    """`final` marks the status update that ends a stream."""
    match result:
        case a2a.StreamResponse():
            return _event_out(msgspec.to_builtins(result), final)
        case a2a.Task():
            return _task_out(msgspec.to_builtins(result))
        case a2a.PushConfig():
            return _push_config_out(result)
        case a2a.ListPushConfigsResponse():
            return [_push_config_out(config) for config in result.configs]
    return None if operation == "DeleteTaskPushNotificationConfig" else result


def card_fields(url: str) -> Object:
    """What a 1.0 card needs besides, at its top level, to serve 0.3 clients too."""
    return {"protocolVersion": "0.3.0", "url": url, "preferredTransport": "JSONRPC"}


def request_out(request: a2a.Proto) -> Object:
    """The params of a send, or of a request about one task."""
    params: Object = msgspec.to_builtins(request)
    if isinstance(request, a2a.SendMessageRequest):
        configuration = params.setdefault("configuration", {})
        configuration["blocking"] = not configuration.pop("returnImmediately", False)
        configuration.setdefault("acceptedOutputModes", [])  # required in 0.2, where empty means any
        params["message"] = _message_out(params["message"])
    return params


def rest_request_out(request: a2a.SendMessageRequest) -> Object:
    """The body of a send over HTTP+JSON, which 0.3 defines by a `.proto` of its own."""
    params = request_out(request)
    content = [_rest_part_out(part) for part in params["message"]["parts"]]
    message = _without(params["message"], "kind", "parts", "referenceTaskIds")
    return params | {"message": message | {"role": request.message.role, "content": content}}


def _rest_part_out(part: Object) -> Any:
    def file_out(file: Object) -> Object:
        return {_REST_FILE_FIELDS.get(key, key): value for key, value in file.items()}

    return _change(_without(part, "kind"), data=lambda data: {"data": data}, file=file_out)


def _message_in(message: Any) -> Any:
    return _change(_without(message, "kind"), role=_word(_ROLES), parts=_each(part_in))


def part_in(part: Any) -> Any:
    if type(part) is not dict:
        return part
    file, data, metadata = part.get("file"), part.get("data"), part.get("metadata")
    result = _without(part, "kind", "file")
    if data is None:
        result.pop("data", None)
    if type(file) is dict:
        result |= {new: file[old] for old, new in _FILE_FIELDS.items() if old in file}
    if type(metadata) is dict and metadata.get(_WRAPPED) and type(data) is dict and "value" in data:
        result |= {"data": data["value"], "metadata": _without(metadata, _WRAPPED) or None}
    return result


def _configuration_in(configuration: Any) -> Any:
    if type(configuration) is not dict:
        return configuration
    blocking = configuration.get("blocking")
    if blocking is not None and type(blocking) is not bool:
        raise InvalidParams("configuration.blocking: must be true or false.", field="configuration.blocking")
    return _without(configuration, "blocking", "pushNotificationConfig") | {
        "returnImmediately": blocking is False,
        "taskPushNotificationConfig": _push_config_in(configuration.get("pushNotificationConfig")),
    }


def _push_config_in(config: Any) -> Any:
    return _change(config, authentication=_authentication_in)


def _authentication_in(authentication: Any) -> Any:
    if type(authentication) is not dict or type(schemes := authentication.get("schemes")) is not list:
        return authentication
    return _without(authentication, "schemes") | {"scheme": schemes[0]} if schemes else None


def _event_out(event: Object, final: bool) -> Object:
    [(member, body)] = event.items()
    match member:
        case "task":
            return _task_out(body)
        case "message":
            return _message_out(body)
        case "statusUpdate":
            return {"kind": "status-update", "final": final} | _body_out(body)
    return {"kind": "artifact-update"} | _body_out(body)


def _task_out(task: Object) -> Object:
    return {"kind": "task"} | _body_out(task)


def _body_out(body: Object) -> Object:
    changed: Object = _change(
        body,
        status=_status_out,
        artifact=_artifact_out,
        artifacts=_each(_artifact_out),
        history=_each(_message_out),
    )
    return {"contextId": ""} | changed


def _status_out(status: Object) -> Any:
    return {"state": "unknown"} | _change(status, state=states.plain, message=_message_out)


def _message_out(message: Object) -> Object:
    role = "user" if message["role"] == "ROLE_USER" else "agent"
    return message | {"kind": "message", "role": role, "parts": [_part_out(one) for one in message["parts"]]}


def _artifact_out(artifact: Object) -> Object:
    return artifact | {"parts": [_part_out(one) for one in artifact.get("parts", ())]}


def _part_out(part: Object) -> Object:
    common = {"metadata": part["metadata"]} if "metadata" in part else {}
    if "text" in part:
        return {"kind": "text", "text": part["text"]} | common
    if "data" not in part:
        file = {old: part[new] for old, new in _FILE_FIELDS.items() if new in part}
        return {"kind": "file", "file": file} | common
    if type(part["data"]) is dict:
        return {"kind": "data", "data": part["data"]} | common
    metadata = part.get("metadata", {}) | {_WRAPPED: True}
    return {"kind": "data", "data": {"value": part["data"]}, "metadata": metadata}


def _push_config_out(config: a2a.PushConfig) -> Object:
    nested = _change(
        _without(msgspec.to_builtins(config), "taskId"),
        authentication=lambda given: _without(given, "scheme") | {"schemes": [given["scheme"]]},
    )
    return {"taskId": config.task_id, "pushNotificationConfig": nested}


def _change(value: Any, **translations: Translate) -> Any:
    """A copy of an object, with those of the named members that it has translated."""
    if type(value) is not dict:
        return value
    return value | {key: translate(value[key]) for key, translate in translations.items() if key in value}


def _without(value: Any, *keys: str) -> Any:
    return {key: item for key, item in value.items() if key not in keys} if type(value) is dict else value


def _each(translate: Translate) -> Translate:
    return lambda value: [translate(item) for item in value] if type(value) is list else value


def _word(table: dict[str, Any]) -> Translate:
    return lambda value: table.get(value, value) if type(value) is str else value


def _text(params: Object, field: str) -> str:
    if type(value := params.get(field)) is not str:
        raise InvalidParams(f"{field}: is required, and must be a string.", field=field)
    return value


def _object(params: Object, field: str) -> Object:
    if type(value := params.get(field)) is not dict:
        raise InvalidParams(f"{field}: is required, and must be an object.", field=field)
    return value
