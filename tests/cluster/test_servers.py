"""PostgreSQL and Redis as they are deployed: with standbys, behind poolers, in old encodings, and frozen."""

import contextlib
import re
import shutil
import signal
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import psycopg
import pytest

from meshgate.errors import SetupError
from meshgate.storage.backends.postgres_server import check_reachable
from meshgate.storage.rows import Project
from tests.storage.conftest import Opener
from tests.support.hubs import free_port, message, need, until
from tests.support.servers import Postgres, Redis, Server

AGENTS = "from meshgate import agent\necho = agent(name='echo')(lambda turn: turn.text)"


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement)


def projects(hub):
    found = hub.http.post(f"{hub.url}/api/projects.list").json()["result"]["projects"]
    return {one["name"] for one in found}


def ready(hub):
    with contextlib.suppress(OSError):
        return hub.http.get(f"{hub.url}/readyz", timeout=20).ok


@contextlib.contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    children = psutil.Process(server.process.pid).children()
    try:
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.suspend()
        yield
    finally:
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.resume()
        server.process.send_signal(signal.SIGCONT)


class Standby(Postgres):
    """A copy of `primary` as it is now. It follows nothing, so it lags by all that comes later."""

    def __init__(self, primary):
        self.folder, self.options, self.port = f"{primary.folder}-standby", primary.options, free_port()
        self.url = f"postgresql://meshgate@127.0.0.1:{self.port}"
        copy = [primary.command[0].with_name("pg_basebackup"), "-d", primary.url, "-D", self.folder]
        subprocess.run([*copy, "--checkpoint=fast", "--no-sync"], check=True, **self.options)
        Path(self.folder, "standby.signal").touch()
        other = {primary.folder: self.folder, str(primary.port): str(self.port)}
        self.command = [other.get(word, word) for word in primary.command]


class PgBouncer(Server):
    def __init__(self, folder, postgres, mode):
        self.port, self.options = free_port(), {"stderr": subprocess.DEVNULL}
        self.url = f"postgresql://meshgate@127.0.0.1:{self.port}"
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=meshgate\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\nauth_type = any\n"
            f"pool_mode = {mode}\n" + ("user = nobody\n" if "user" in postgres.options else "")
        )
        self.command = [
            shutil.which("pgbouncer", path="/usr/sbin") or need("pgbouncer"),
            folder / "pgbouncer.ini",
        ]

    answers = Postgres.answers


def test_a_hub_keeps_to_the_writable_server_and_refuses_one_that_lagged(start_hub):
    with Postgres() as primary:
        name = primary.new_database().rpartition("/")[2]
        hub = start_hub(AGENTS, storage=f"{primary.url}/{name}")
        hub.create_project("early")
        hub.stop()
        with Standby(primary) as standby:
            hosts = ",".join(f"127.0.0.1:{port}" for port in (standby.port, primary.port))
            hub.settings["storage"] = f"postgresql://meshgate@{hosts}/{name}"
            hub.start().create_project("late")
            primary.kill()
            assert not ready(hub)
            primary.start()
            until(lambda: ready(hub))
            hub.create_project("later")

            primary.kill()
            sql(f"{standby.url}/postgres", "SELECT pg_promote()")
            assert hub.http.get(f"{hub.url}/a2a/echo/tasks", timeout=20).status_code == 503
            assert not ready(hub)
            until(lambda: "The PostgreSQL database has been rolled back" in hub.log)
            Path(re.search(r"delete (\S+\.watermark)", hub.log)[1]).unlink()
            until(lambda: ready(hub))
            assert projects(hub) & {"early", "late", "later"} == {"early"}


def test_a_frozen_database_gets_a_prompt_503_and_a_frozen_redis_holds_up_nothing(start_hub):
    with Postgres() as postgres, Redis() as redis, ThreadPoolExecutor() as threads:
        hub = start_hub(AGENTS, storage=postgres.new_database(), redis_url=redis.url, requests_per_minute=999)
        body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message("kept")}}
        with frozen(redis):  # each timeout is shorter than those of the hub's sockets
            for _ in range(5):
                fresh = body | {"params": {"message": message()}}
                assert "result" in hub.http.post(f"{hub.url}/a2a/echo", json=fresh, timeout=3.9).json()
        with frozen(postgres):
            send = threads.submit(hub.http.post, f"{hub.url}/a2a/echo", json=body, timeout=15)
            assert hub.http.get(f"{hub.url}/readyz", timeout=15).status_code == 503
            assert send.result().status_code == 503
            assert hub.http.get(f"{hub.url}/a2a/echo/tasks", timeout=2.9).status_code == 503
        until(lambda: ready(hub))
        task = hub.http.post(f"{hub.url}/a2a/echo", json=body).json()["result"]["task"]
        assert task["artifacts"][0]["parts"] == [{"text": "kept"}]
        assert "Traceback" not in hub.log


def database_in(postgres, encoding):
    name = f"test_{uuid.uuid4().hex}"
    sql(
        f"{postgres.url}/postgres",
        f"CREATE DATABASE {name} ENCODING {encoding} LOCALE 'C' TEMPLATE template0",
    )
    return f"{postgres.url}/{name}"


def holds_any_text(folder, url):
    with contextlib.closing(Opener(folder, url)) as reopen:
        reopen().write(lambda tx: tx.put(Project("Zürich ☃", 1)))
        store = reopen()
        found = store.read(lambda db: db.find(Project, name__has="h ☃"))
        return found == [store.live.get(Project, "Zürich ☃")]


def test_a_database_in_sql_ascii_holds_any_text(postgres, tmp_path):
    assert holds_any_text(tmp_path, database_in(postgres, "SQL_ASCII"))


def test_a_database_in_latin1_is_refused(postgres, tmp_path):
    url = database_in(postgres, "LATIN1")
    for start in (Opener(tmp_path, url), lambda: check_reachable(url)):
        with pytest.raises(SetupError, match=r"encoding LATIN1.*createdb -E UTF8"):
            start()


def test_a_pooler_works_in_session_mode_and_is_refused_in_transaction_mode(postgres, tmp_path):
    name = postgres.new_database().rpartition("/")[2]
    with (
        PgBouncer(tmp_path, postgres, "transaction") as pooler,
        pytest.raises(SetupError, match="session mode"),
    ):
        Opener(tmp_path, f"{pooler.url}/{name}")()
    with PgBouncer(tmp_path, postgres, "session") as pooler:
        assert holds_any_text(tmp_path, f"{pooler.url}/{name}")


def test_a_read_only_database_is_refused(postgres, tmp_path):
    url = postgres.new_database()
    sql(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_read_only = on")
    with pytest.raises(SetupError, match="read-only"):
        Opener(tmp_path, url)()


def test_a_database_that_was_emptied_is_refused(postgres, tmp_path):
    url = postgres.new_database()
    assert holds_any_text(tmp_path, url)
    sql(url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    with pytest.raises(SetupError, match=r"is gone, empty or an old copy.*begin anew"):
        Opener(tmp_path, url)()
