import contextlib
import itertools
import os
import signal
import socket
import ssl
import subprocess
import sys

import pytest

from tests.support.hubs import ROOT, clean_env, need

OURS = "meshgate.server.http.worker.HttptoolsWorker"


class Gunicorn:
    """Serves `echo` on a port of its own."""

    def __init__(self, log, kind, app, *flags):
        self.log, self.tls = log, None
        with socket.create_server(("127.0.0.1", 0)) as listener, log.open("w") as output:
            self.port = listener.getsockname()[1]
            self.process = subprocess.Popen(
                [
                    *(sys.executable, "-m", "gunicorn", "-c", "/dev/null", "--no-control-socket"),
                    *("-b", f"fd://{listener.fileno()}", "-k", kind, "--keep-alive", "2", *flags),
                    f"tests.server.echo:{app}",
                ],
                cwd=ROOT,
                env=clean_env(),
                stdout=output,
                stderr=output,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )

    def connect(self):
        sock = socket.create_connection(("127.0.0.1", self.port), 30)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self.tls.wrap_socket(sock, server_hostname="127.0.0.1") if self.tls else sock

    def close(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@pytest.fixture(scope="package")
def start_gunicorn(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("gunicorn"), itertools.count()
    with contextlib.ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(
            contextlib.closing(Gunicorn(folder / f"{next(numbers)}.log", *arguments))
        )


@pytest.fixture(scope="package")
def ours(start_gunicorn):
    return start_gunicorn(OURS, "app", "--access-logfile", "-")


@pytest.fixture(scope="package")
def theirs(start_gunicorn):
    """gunicorn's own gevent worker, as the hub runs under `-k gevent`."""
    return start_gunicorn("gevent", "guarded")


@pytest.fixture(scope="package")
def ours_with_tls(start_gunicorn, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run([need("openssl"), *request.split()], cwd=folder, check=True, capture_output=True)
    server = start_gunicorn(OURS, "app", "--certfile", folder / "cert.pem", "--keyfile", folder / "key.pem")
    server.tls = ssl.create_default_context(cafile=folder / "cert.pem")
    return server
