"""`/v1/files` on each store: who may read a file, what it may cost, and when it goes."""

import random
import socket
import time
from contextlib import closing

import pytest
import requests

from meshgate.gateway.files import links, transfers
from meshgate.storage.backends import lines
from meshgate.storage.rows import CHUNK_BYTES
from meshgate.storage.upkeep import backup
from meshgate.wire.files import file_id
from tests.storage.conftest import Opener
from tests.support.hubs import RunningHub, message, until
from tests.support.servers import Redis

AGENTS = """
from meshgate import File, agent

@agent
def named(turn):
    '''Answers with the file whose URL is in the text.'''
    return File("named", url=turn.text)

@agent
def hold(turn):
    turn.cancelled.wait(60)
"""
MAX_BYTES, QUOTA = 3 << 20, 5 << 20
DATA = random.Random(1).randbytes(2 * CHUNK_BYTES + 5)
STRANGER = {"X-Forwarded-For": "192.0.2.1"}


@pytest.fixture(scope="module")
def hub(tmp_path_factory, new_storage):
    limits = {"max_file_bytes": MAX_BYTES, "file_quota_bytes": QUOTA}
    with RunningHub(tmp_path_factory.mktemp("files"), AGENTS, storage=new_storage(), **limits) as hub:
        yield hub


def new_token(hub, **grants):
    grants = grants or {"inbounds": ["named", "hold"]}
    token = hub.act("token.create", name=f"t{time.time_ns()}", **grants)["token"]
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture
def ann(hub):
    return new_token(hub)


@pytest.fixture
def ben(hub):
    return new_token(hub)


def post(hub, who, data=DATA, **query):
    return requests.post(f"{hub.url}/v1/files", data, params={"name": "a.pdf"} | query, headers=who)


def upload(hub, who, data=DATA, **query):
    response = post(hub, who, data, **query)
    assert response.status_code == 201, response.text
    return response.json()["url"]


def status(url, who, **query):
    return requests.head(url, headers=who, params=query).status_code


def carrying(url):
    return [{"text": url}, {"url": url}]


def stored(hub, table):
    backup = hub.http.get(f"{hub.url}/a2a/api/backup", headers=hub.admin).content
    return [row for one in lines.Dump(backup.splitlines(), "") if one.table == table for row in one.put]


def held(hub, who, parts, **fields):
    """The query with which the worker of a running task asks."""
    task = hub.send("hold", wait=False, headers=who, parts=parts, **fields)["id"]
    state = lambda: hub.rpc("hold", "GetTask", {"id": task}, headers=who)["result"]["status"]["state"]  # noqa: E731
    until(lambda: state() == "TASK_STATE_WORKING")
    return {"task": task, "run": 1}


@pytest.mark.parametrize("size", [0, 1, CHUNK_BYTES, CHUNK_BYTES + 1, len(DATA)])
def test_a_file_comes_back_as_it_went(hub, ann, size):
    chunked = iter([DATA[:size][:7], DATA[7:size]] if size > 7 else [DATA[:size]])
    for body in (DATA[:size], chunked):
        answer = post(hub, ann, body, name='Zürich "1".pdf').json()
        assert (answer["size"], answer["mediaType"]) == (size, "application/pdf")
        got = requests.get(answer["url"], headers=ann)
        assert got.content == DATA[:size]
        assert got.headers["Content-Disposition"] == "attachment; filename*=UTF-8''Z%C3%BCrich%20%221%22.pdf"
        assert "sandbox" in got.headers["Content-Security-Policy"]


def test_any_range_can_be_read(hub, ann):
    url, dice, size = upload(hub, ann), random.Random(2), len(DATA)
    edges = [0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1, size - 1]
    spans = [sorted(dice.choices(edges, k=2)) for _ in range(10)]
    wanted = {f"{first}-{last}": DATA[first : last + 1] for first, last in spans}
    wanted |= {"-3": DATA[-3:], f"{size - 2}-": DATA[-2:], f"5-{size * 9}": DATA[5:], f"-{size * 9}": DATA}
    for span, content in wanted.items():
        got = requests.get(url, headers=ann | {"Range": f"bytes={span}"})
        assert (got.status_code, got.content == content) == (206, True), span
    beyond = requests.get(url, headers=ann | {"Range": f"bytes={size}-"})
    assert (beyond.status_code, beyond.headers["Content-Range"]) == (416, f"bytes */{size}")


def test_only_its_owner_reads_sends_or_deletes_it(hub, ann, ben):
    url = upload(hub, ann)
    assert [status(url, who) for who in (ann, hub.admin, ben, {}, STRANGER)] == [200, 200, 404, 404, 404]
    assert requests.delete(url, headers=ben).status_code == 404
    missing = url[:-4] + "0000"
    refusals = [
        hub.rpc("named", "SendMessage", {"message": message(parts=carrying(one))}, headers=ben)["error"]
        for one in (url, missing, url.replace(hub.url, "https://elsewhere.example"))
    ]
    assert refusals[0]["code"] == -32602
    assert refusals[0] == refusals[1] == refusals[2]
    assert not hub.rpc("named", "ListTasks", headers=ben)["result"].get("tasks")


def test_an_agent_cannot_be_talked_into_handing_over_another_callers_file(hub, ann, ben):
    url = upload(hub, ann)
    assert hub.send("named", headers=ann, parts=carrying(url))["artifacts"]
    task = hub.send("named", url, headers=ben)
    assert task["status"]["state"] == "TASK_STATE_FAILED"
    assert status(url, ben) == 404


def test_another_hubs_file_is_a_plain_url(hub, ann):
    upload(hub, ann, b"")
    url = f"https://elsewhere.example/v1/files/{'0' * 40}"
    assert hub.send("named", headers=ann, parts=carrying(url))["artifacts"][0]["parts"][0]["url"] == url


def test_a_worker_reads_what_its_conversation_was_sent_and_only_while_it_runs(hub, ann, ben):
    url, worker = upload(hub, ann), new_token(hub, worker=True)
    first, other = (
        held(hub, ann, carrying(url), contextId="c"),
        held(hub, ben, [{"text": url}], contextId="c"),
    )
    assert [status(url, worker, **query) for query in (first, other, {})] == [200, 404, 404]
    assert status(url, ben, **first) == 403
    assert requests.delete(url, headers=ann).status_code == 409
    hub.act("task.cancel", id=first["task"])
    assert status(url, worker, **first) == 409
    later = held(hub, ann, [{"text": "again"}], contextId="c")
    assert status(url, worker, **later) == 200

    made = upload(hub, worker, **later)
    assert [status(made, worker, **later), status(made, worker, **other), status(made, ann)] == [
        200,
        404,
        404,
    ]
    for query in (later, other):
        hub.act("task.cancel", id=query["task"])


def test_strangers_and_unknown_tokens_cannot_upload(hub):
    hub.act("inbound.update", id="named", public=True)
    for who in (STRANGER, {"Authorization": "Bearer wrong"}, {"Origin": "https://elsewhere.example"}):
        assert post(hub, who, b"x").status_code == 401
    hub.act("inbound.update", id="named", public=False)
    assert status(upload(hub, {}, b"x"), {}) == 200


@pytest.mark.parametrize(
    ("name", "media_type"),
    [("a\nb", "text/plain"), ("a" * 256, "text/plain"), ("a", "no type"), ("a", "multipart/form-data")],
)
def test_a_bad_name_or_type_is_refused(hub, name, media_type):
    assert post(hub, {"Content-Type": media_type}, b"x", name=name).status_code == 400


def test_the_limits_hold_and_a_refused_upload_costs_nothing(hub, ann, ben):
    large = bytes(MAX_BYTES)
    for body in (large + b"x", iter([large, b"x"])):
        refused = post(hub, ann, body)
        assert (refused.status_code, "max_file_bytes" in refused.text) == (413, True)
    url = upload(hub, ann, large)
    for body in (large, iter([large])):
        refused = post(hub, ann, body)
        assert (refused.status_code, "file_quota_bytes" in refused.text) == (507, True)
    assert requests.delete(upload(hub, ben, large), headers=ben).status_code == 204
    assert requests.delete(url, headers=ann).status_code == 204
    assert status(url, ann) == 404
    assert requests.delete(upload(hub, ann, large), headers=ann).ok


def test_an_upload_that_is_cut_off_leaves_nothing(hub):
    def everything():
        return stored(hub, "file"), stored(hub, "file_usage"), len(stored(hub, "file_chunk"))

    before = everything()
    with socket.create_connection(("127.0.0.1", hub.port)) as connection:
        head = f"POST /v1/files HTTP/1.1\r\nHost: localhost\r\nContent-Length: {MAX_BYTES}\r\n\r\n"
        connection.sendall(head.encode() + DATA)
        until(lambda: stored(hub, "file") != before[0])
    until(lambda: everything() == before)


def test_a_file_is_in_a_backup_and_goes_with_its_last_task(hub, ann, tmp_path, new_storage):
    url, unsent = upload(hub, ann), upload(hub, ann, b"x")
    hub.send("named", headers=ann, parts=carrying(url))
    counted = hub.act("data.prune", olderThanMs=0, dryRun=True)
    hub.send("named", headers=ann, parts=carrying(url))
    hub.act("data.prune", before=counted["before"])
    assert status(url, ann) == 200

    saved = hub.http.get(f"{hub.url}/a2a/api/backup", headers=hub.admin).content.splitlines()
    with closing(Opener(tmp_path, new_storage())) as reopen:
        backup.restore(reopen.home, reopen.settings, lines.Dump(saved, ""), over_data=False)
        store, owner = reopen(), {one.id: one.owner for one in stored(hub, "file")}[file_id(url)]
        file = store.read(lambda db: links.readable(db, file_id(url), {owner}))
        assert b"".join(transfers.read(store, file, 0, file.size)) == DATA

    until(lambda: "resume" not in hub.act("data.prune", olderThanMs=0))
    assert (status(url, ann), status(unsent, ann)) == (404, 200)
    assert {chunk.file for chunk in stored(hub, "file_chunk")} <= {one.id for one in stored(hub, "file")}
    assert not stored(hub, "file_link")


def test_a_file_goes_in_through_one_hub_and_out_through_another(start_hub, postgres):
    with Redis() as redis:
        shared = {"storage": postgres.new_database(), "redis_url": redis.url}
        one, other = start_hub(AGENTS, **shared), start_hub(**shared)
        url = upload(other, {})
        assert one.send("named", parts=carrying(url))["artifacts"][0]["parts"][0]["url"] == url
        assert requests.get(url.replace(other.url, one.url)).content == DATA


def test_an_upload_reaches_sqlite_s_database_in_small_steps(start_hub):
    """All writes wait while the WAL is copied there, so a file must not let it grow long."""
    hub = start_hub()
    assert requests.post(f"{hub.url}/v1/files", bytes(20 << 20), headers=hub.admin).status_code == 201
    assert (hub.home / "meshgate.sqlite-wal").stat().st_size < 4 << 20
