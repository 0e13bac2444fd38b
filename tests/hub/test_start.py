"""Each way of starting and stopping the hub, and each reason for which it does not start."""

import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
import requests

from meshgate.home import Home
from tests.support.hubs import MESHGATE, ROOT, clean_env, free_port, gone, until
from tests.support.protocol3 import Socket

HELLO = ROOT / "examples/hello.py"
GUNICORN = [sys.executable, "-m", "gunicorn"]
BARE = [*GUNICORN, "--no-control-socket", "-b", "127.0.0.1:0", "meshgate.wsgi:app"]


def refusal(tmp_path, command, cwd=None, **env):
    env = clean_env(**{"MESHGATE_HOME": str(tmp_path / "home"), "MESHGATE_PORT": "0"} | env)
    done = subprocess.run(command, env=env, cwd=cwd or tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    return done.stderr


def family(hub):
    master = psutil.Process(hub.process.pid)
    return [master, *master.children(recursive=True)]


def alive(processes):
    return [process for process in processes if not gone(process)]


@pytest.mark.parametrize(
    ("command", "cwd"),
    [
        ([*MESHGATE, "serve"], None),
        ([sys.executable, "app.py"], ROOT),
        ([*GUNICORN, "wsgi:app"], ROOT),
        ([*BARE, "-k", "gevent"], None),
    ],
    ids=["serve", "app.py", "wsgi.py", "installed"],
)
def test_each_route_runs_the_same_hub(start_hub, command, cwd):
    hub = start_hub(HELLO, command=command, cwd=cwd)
    assert hub.send("shout", "hi")["artifacts"][0]["parts"] == [{"text": "HI"}]
    # A TLS call from inside the hub is where late patching would show.
    hub.act(
        "outbound.create", name="tls", agentCardUrl=f"https://127.0.0.1:{hub.port}/a2a/shout", timeoutMs=2000
    )
    everyone = family(hub)
    assert hub.stop() == 0
    until(lambda: not alive(everyone))
    assert not any(word in hub.log for word in ("Traceback", "MonkeyPatch", "Recursion"))


def test_the_lines_that_it_prints_work_as_pasted(start_hub):
    hub = start_hub(HELLO)
    tries = until(lambda: "curl" in hub.log and hub.log.partition("Try it:\n")[2].splitlines())
    assert len(tries) == 2
    for line in tries:
        assert (
            "HELLO"
            in subprocess.run(line, shell=True, env=clean_env(), capture_output=True, text=True).stdout
        )
    card = next(word for word in hub.log.split() if word.endswith("agent-card.json"))
    assert requests.get(card).json()["name"] == "shout"
    assert hub.token not in hub.log
    assert (hub.home / "admin.token").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("how", ["SIGTERM", "Ctrl-C", "SIGQUIT"])
def test_it_stops_with_sockets_open_and_leaves_no_process(start_hub, how):
    hub = start_hub(HELLO, drain_ms=600_000)
    everyone = family(hub)
    assert len(everyone) == 4
    with Socket(hub) as member, socket.create_connection(("127.0.0.1", hub.port)):
        member.hello("main", "alice")
        if how == "Ctrl-C":
            os.killpg(hub.process.pid, signal.SIGINT)
        else:
            hub.process.send_signal(getattr(signal, how))
        assert hub.process.wait(20) == 0  # gunicorn on its own would wait 30 s for those sockets
    until(lambda: not alive(everyone))
    assert "Traceback" not in hub.log


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_it_stops_cleanly_while_it_is_still_starting(tmp_path, how):
    (tmp_path / "slow.py").write_text("import time\nprint('loading', flush=True)\ntime.sleep(600)")
    command = [*MESHGATE, "serve", "slow.py", "--home", "home", "--port", "0"]
    options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
        "start_new_session": True,
    }
    with subprocess.Popen(command, cwd=tmp_path, env=clean_env(), **options) as server:
        assert server.stdout.readline() == "loading\n"
        os.killpg(server.pid, how)
        said, _ = server.communicate(timeout=25)  # the pipe closes once every process has gone
    assert (server.returncode, said) == (0, "")


def test_a_reload_replaces_the_hub_and_keeps_the_worker(start_hub):
    hub = start_hub(
        "import os\nfrom meshgate import agent\npid = agent(name='pid')(lambda turn: str(os.getpid()))"
    )
    before = hub.send("pid")["artifacts"]
    hub.process.send_signal(signal.SIGHUP)
    hub.wait_ready(not_pid=hub.pid)
    assert hub.send("pid")["artifacts"] == before


def test_a_reload_that_would_not_start_leaves_the_hub_serving(start_hub):
    hub, port = start_hub(HELLO), free_port()
    away = f'storage = "postgresql://me:secret@127.0.0.1:{port}/db"\n'
    for written, said in [
        ("max_prot = 1", "Did you mean"),
        (away, "Cannot use PostgreSQL"),
        (away + f'redis_url = "redis://127.0.0.1:{port}"', "Cannot use Redis"),
    ]:
        (hub.home / "meshgate.toml").write_text(written)
        hub.process.send_signal(signal.SIGHUP)
        until(lambda: said in hub.log)  # noqa: B023
        assert hub.send("shout", "hi")["artifacts"][0]["parts"] == [{"text": "HI"}]
    assert (gone(psutil.Process(hub.pid)), hub.log.count("serves on as it was")) == (False, 3)
    assert "secret" not in hub.log


def test_agents_that_a_reload_cannot_load_are_tried_again_while_the_hub_serves(start_hub):
    hub = start_hub()
    (hub.home / "meshgate.toml").write_text('agents = ["late.py"]')
    hub.process.send_signal(signal.SIGHUP)
    hub.wait_ready(not_pid=hub.pid)
    assert "late.py" in hub.log
    (hub.home / "late.py").write_text(HELLO.read_text())
    until(lambda: requests.get(f"{hub.url}/a2a/shout/agent-card.json").ok)
    assert hub.send("shout", "hi")["artifacts"][0]["parts"] == [{"text": "HI"}]


def test_nothing_outlives_a_killed_master(start_hub):
    hub = start_hub(HELLO)
    everyone = family(hub)
    hub.stop(signal.SIGKILL)
    until(lambda: not alive(everyone))


def test_the_port_walk(start_hub, tmp_path):
    with socket.create_server(("127.0.0.1", port := free_port())):
        assert f"Port {port} is in use" in refusal(tmp_path, [*MESHGATE, "serve", "--port", str(port)])
        assert port < start_hub(port=port, max_port=port + 50).port <= port + 50


@pytest.mark.parametrize("command", [[*MESHGATE, "serve"], [*BARE, "-k", "gevent"]])
def test_a_home_has_one_hub(start_hub, tmp_path, command):
    hub = start_hub()
    for _ in ("with its lock file", "and without"):
        said = refusal(tmp_path, command, MESHGATE_HOME=str(hub.home))
        assert f"pid {hub.pid} at {hub.url}" in said
        assert "redis_url" in said
        (hub.home / "hub.lock").unlink()
        assert Home(hub.home).running_hub()["url"] == hub.url
    assert hub.cli("hub").returncode == 0


@pytest.mark.parametrize(
    ("command", "cwd", "said"),
    [
        ([*GUNICORN, "-k", "sync", "wsgi:app"], ROOT, "gevent worker class, not sync"),
        (BARE, None, "gevent worker class, not sync"),
        ([*GUNICORN, "-w", "2", "wsgi:app"], ROOT, "redis_url"),
        ([*BARE, "-k", "gevent", "-w", "2"], None, "redis_url"),
        ([*GUNICORN, "--preload", "wsgi:app"], ROOT, "--preload"),
    ],
)
def test_a_wrong_gunicorn_setup(tmp_path, command, cwd, said):
    assert said in refusal(tmp_path, command, cwd)


def test_a_home_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert "--home" in refusal(tmp_path, [*MESHGATE, "serve", "--home", "file/home"])


def test_a_misspelt_setting(tmp_path):
    assert "Did you mean" in refusal(tmp_path, [*MESHGATE, "serve"], MESHGATE_MAX_PROT="1")


def test_agents_that_do_not_load(tmp_path):
    (tmp_path / "broken.py").write_text("import no_such_module\n")
    said = refusal(tmp_path, [*MESHGATE, "serve", "broken.py"])
    assert "broken.py" in said
    assert "no_such_module" in said


def test_a_database_that_is_not_one(tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/meshgate.sqlite").write_text("not a database, " * 100)
    assert "meshgate.sqlite" in refusal(tmp_path, [*MESHGATE, "serve"])


def test_importing_the_public_names_loads_nothing_of_the_server():
    code = "import sys; from meshgate import *; print({'gevent', 'flask', 'peewee'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
