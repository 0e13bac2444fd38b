"""Files that nobody sent, and everything older than `retention_ms`, go by themselves."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from meshgate.errors import InvalidParams
from meshgate.gateway.files import links, transfers
from meshgate.storage import files, rows
from meshgate.wire.a2a import Part
from tests.storage.conftest import Opener
from tests.storage.test_store import task
from tests.support.hubs import until


def test_an_unsent_file_goes_after_a_day_and_a_sent_one_stays(tmp_path, new_storage, monkeypatch):
    monkeypatch.setattr(files, "CHUNKS_A_WRITE", 2)
    with closing(Opener(tmp_path, new_storage())) as reopen:
        store = reopen()

        def upload(size):
            return transfers.Upload(store, "ann", "a", "text/plain", 0).receive([bytes(size)], 0)

        def send(file):
            parts = [Part(url=f"http://hub/v1/files/{file.id}")]
            store.write(lambda tx: links.attach(tx, task("t"), parts, None))

        old, fresh, sent = upload(4 * rows.CHUNK_BYTES + 1), upload(1), upload(2)
        assert old.expires - old.created == pytest.approx(86_400e6, abs=60e6)
        store.write(lambda tx: [tx.put(replace(one, expires=tx.now())) for one in (old, sent)])
        send(sent)
        files.remove_expired(store)
        assert {chunk.file for chunk in store.read(lambda db: db.find(rows.FileChunk))} == {fresh.id, sent.id}
        assert store.read(lambda db: db.find(rows.FileUsage)) == [
            rows.FileUsage("ann", 3 + 2 * files.ROW_BYTES)
        ]
        with pytest.raises(InvalidParams, match="Upload it again"):
            send(old)


def test_retention_removes_finished_tasks_and_leaves_a_question_open(start_hub):
    agents = """
        from meshgate import InputRequired, agent

        @agent
        def ask(turn):
            if turn.text == "ask":
                raise InputRequired("Well?")
            return "done"
    """
    hub = start_hub(agents, retention_ms=200)
    asking, done = hub.send("ask", "ask"), hub.send("ask")
    until(lambda: "error" in hub.rpc("ask", "GetTask", {"id": done["id"]}))
    assert hub.send("ask", taskId=asking["id"])["status"]["state"] == "TASK_STATE_COMPLETED"
    until(lambda: "older than retention_ms" in hub.log)
