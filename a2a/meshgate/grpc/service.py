"""The methods of A2AService. Each hands its call to the hub, which checks and performs it."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import unquote

import grpc
from a2a.types import a2a_pb2
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from meshgate.errors import Refused
from meshgate.grpc import messages
from meshgate.grpc.frames import Continue, GrpcAnswer, GrpcCall
from meshgate.grpc.hub_line import HubLine
from meshgate.wire import rpc

T = TypeVar("T")
Context = grpc.aio.ServicerContext[bytes, bytes]

_QUICK_BYTES = 16 << 10  # a larger message is converted in a thread, so that other calls go on
_WRITE_SECONDS, _WRITE_BYTES = 30.0, 256 << 10  # what a slow reader is given, as over HTTP
_CODES = {code.value[0]: code for code in grpc.StatusCode}


def handlers(hub: HubLine) -> grpc.GenericRpcHandler:
    """They take and give bytes, so that a request which does not parse gets a clear refusal."""
    service = a2a_pb2.DESCRIPTOR.services_by_name["A2AService"]
    table: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        method.name: grpc.unary_stream_rpc_method_handler(_Method(hub, method).stream)
        if method.server_streaming
        else grpc.unary_unary_rpc_method_handler(_Method(hub, method).unary)
        for method in service.methods
        if method.name in rpc.OPERATIONS  # a later SDK may have more
    }
    return grpc.method_handlers_generic_handler(service.full_name, table)


class _Method:
    def __init__(self, hub: HubLine, method: MethodDescriptor) -> None:
        self._hub, self._name = hub, method.name
        self._takes, self._gives = GetMessageClass(method.input_type), GetMessageClass(method.output_type)

    async def unary(self, request: bytes, context: Context) -> bytes:
        answer = await self._ask(await self._call(request, context), context)
        return await _converted(messages.result_out, self._gives, answer.results[0], context)

    async def stream(self, request: bytes, context: Context) -> None:
        call = await self._call(request, context)
        try:
            answer = await self._ask(call, context)
            while not answer.last:
                for result in answer.results:
                    event = await _converted(messages.result_out, self._gives, result, context)
                    try:
                        async with asyncio.timeout(_WRITE_SECONDS * (1 + len(event) // _WRITE_BYTES)):
                            await context.write(event)
                    except TimeoutError:
                        await context.abort(grpc.StatusCode.UNAVAILABLE, "The stream was read too slowly.")
                answer = await self._ask(Continue(call.id, True), context)
        finally:
            self._hub.tell(Continue(call.id, False))

    async def _call(self, request: bytes, context: Context) -> GrpcCall:
        tenant, params = await _converted(messages.request_in, self._takes, request, context)
        host, _, port = unquote(context.peer()).partition(":")[2].rpartition(":")  # ipv6:[::1]:50000
        metadata = [(key, value) for key, value in context.invocation_metadata() or () if type(value) is str]
        return GrpcCall(
            next(self._hub.ids), self._name, tenant, (host.strip("[]"), int(port)), metadata, params
        )

    async def _ask(self, frame: GrpcCall | Continue, context: Context) -> GrpcAnswer:
        answer = await self._hub.ask(frame)
        if answer.headers:
            await context.send_initial_metadata([(name.lower(), value) for name, value in answer.headers])
        if answer.error:
            await _refuse(context, answer.error)
        return answer


async def _converted(
    convert: Callable[[type[Message], bytes], T], kind: type[Message], data: bytes, context: Context
) -> T:
    try:
        return (
            convert(kind, data) if len(data) <= _QUICK_BYTES else await asyncio.to_thread(convert, kind, data)
        )
    except Refused as error:
        await _refuse(context, rpc.http_error(error))
        raise


async def _refuse(context: Context, error: dict[str, Any]) -> None:
    """Ends the call with the status and details of §10.6. It raises."""
    status = messages.status_of(error)
    details = (("grpc-status-details-bin", status.SerializeToString()),)
    await context.abort(_CODES[status.code], status.message, details)
