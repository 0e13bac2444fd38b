"""The gRPC process starts, dies and stops with its hub."""

import contextlib
import os
import signal
import socket
import subprocess

import grpc
import psutil
from a2a import types
from a2a.types.a2a_pb2_grpc import A2AServiceStub

from tests.grpc_binding.conftest import refused, saying, target
from tests.hub.test_start import GUNICORN, HELLO, refusal
from tests.support.hubs import MESHGATE, free_port, gone, need, until

SLOW = """
    import os, time
    from meshgate import agent

    @agent
    def slow(turn):
        while not os.path.exists(turn.text):
            time.sleep(0.02)
        return "finished"
"""


def process_of(hub):
    return next((one for one in psutil.Process(hub.pid).children() if "meshgate.grpc" in one.cmdline()), None)


def test_it_is_replaced_when_it_or_its_hub_dies_and_serves_until_the_drain_ends(start_hub, tmp_path):
    hub = start_hub(SLOW, grpc_port=free_port(), drain_ms=60_000)
    with grpc.insecure_channel(target(hub), [("grpc.initial_reconnect_backoff_ms", 100)]) as channel:
        stub = A2AServiceStub(channel)
        stream = stub.SendStreamingMessage(saying(str(tmp_path / "go"), tenant=""))  # the only agent
        again = types.SubscribeToTaskRequest(id=next(stream).task.id)
        for fault in (lambda: process_of(hub).kill(), hub.crash, lambda: reload(hub)):
            old = process_of(hub)
            fault()
            with refused("UNAVAILABLE"):
                list(stream)
            until(lambda: gone(old))  # noqa: B023
            stream = until(lambda: subscribed(stub, again))
        last = process_of(hub)
        os.killpg(hub.process.pid, signal.SIGINT)
        until(lambda: "Finishing 1 turn" in hub.log)
        (tmp_path / "go").touch()
        assert list(stream)[-1].status_update.status.state == types.TaskState.TASK_STATE_COMPLETED
    assert hub.process.wait(30) == 0
    until(lambda: gone(last))
    assert "Traceback" not in hub.log


def reload(hub):
    hub.process.send_signal(signal.SIGHUP)
    hub.wait_ready(not_pid=hub.pid)


def subscribed(stub, request):
    with contextlib.suppress(grpc.RpcError):
        next(stream := stub.SubscribeToTask(request))
        return stream


def test_a_port_that_is_taken_stops_the_start(tmp_path):
    with socket.create_server(("127.0.0.1", port := free_port())):
        said = refusal(tmp_path, [*MESHGATE, "serve"], MESHGATE_GRPC_PORT=str(port))
    assert all(words in said for words in ("in use", str(port), "grpc_port"))


def test_it_has_the_hubs_tls(start_hub, tmp_path, monkeypatch):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run([need("openssl"), *request.split()], cwd=tmp_path, check=True, capture_output=True)
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", cert)
    command = [*GUNICORN, "-c", "python:meshgate.server.config", "--certfile", cert, "--keyfile", key]
    hub = start_hub(HELLO, command=command, grpc_port=free_port())
    credentials = grpc.ssl_channel_credentials((tmp_path / "cert.pem").read_bytes())
    with grpc.secure_channel(target(hub), credentials) as channel:
        assert (
            A2AServiceStub(channel).SendMessage(saying("hi", "shout")).task.artifacts[0].parts[0].text == "HI"
        )
    with grpc.insecure_channel(target(hub)) as channel, refused("UNAVAILABLE"):
        A2AServiceStub(channel).SendMessage(saying("hi", "shout"))
