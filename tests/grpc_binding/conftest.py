import contextlib

import grpc
import pytest
from a2a import types
from a2a.types.a2a_pb2_grpc import A2AServiceStub
from google.protobuf import json_format
from google.rpc import error_details_pb2, status_pb2  # noqa: F401

from tests.gateway.caller import AGENTS
from tests.support.hubs import RunningHub, free_port, message


def target(hub):
    return f"127.0.0.1:{hub.settings['grpc_port']}"


def saying(text, tenant="actor", wait=True, **fields):
    params = {
        "tenant": tenant,
        "message": message(text, **fields),
        "configuration": {"returnImmediately": not wait},
    }
    return json_format.ParseDict(params, types.SendMessageRequest())


@contextlib.contextmanager
def refused(code, reason=None):
    """Gives the details of the status, by the short names of their types, once the block has ended."""
    details = {}
    with pytest.raises(grpc.RpcError) as caught:
        yield details
    assert caught.value.code().name == code, caught.value
    details["message"] = caught.value.details()
    if reason:
        status = status_pb2.Status.FromString(
            dict(caught.value.trailing_metadata())["grpc-status-details-bin"]
        )
        details |= {
            one["@type"].rpartition(".")[2]: one for one in json_format.MessageToDict(status)["details"]
        }
        assert (details["ErrorInfo"]["reason"], details["ErrorInfo"]["domain"]) == (
            reason,
            "a2a-protocol.org",
        )


@pytest.fixture(scope="package")
def hub(tmp_path_factory):
    with RunningHub(tmp_path_factory.mktemp("grpc"), AGENTS, grpc_port=free_port()) as running:
        yield running


@pytest.fixture
def stub(hub):
    with grpc.insecure_channel(target(hub), [("grpc.max_receive_message_length", -1)]) as channel:
        yield A2AServiceStub(channel)
