"""What any released version stored opens whole."""

import json
import shutil

import pytest

from meshgate import Hub
from meshgate.storage.rows import FORMAT
from tests.storage.write_homes import AGENTS, HOMES, readings
from tests.support.hubs import RunningHub


@pytest.mark.parametrize("storage", ["sqlite", "json"])
@pytest.mark.parametrize("version", range(1, FORMAT))
def test_a_stored_home_opens_whole_and_carries_on(tmp_path, version, storage):
    shutil.copytree(HOMES / f"{version}-{storage}", tmp_path / "home")
    stored = json.loads((tmp_path / "home/expected.json").read_text())
    with RunningHub(tmp_path, AGENTS, storage=storage) as hub:
        assert readings(hub, stored["secrets"]) == stored["readings"]

        waiting = stored["readings"]["tasks"]["tasks"][0]
        assert hub.send("clerk", "3", taskId=waiting["id"])["artifacts"][0]["parts"] == [
            {"text": "Zürich: 3"}
        ]
        assert hub.send("clerk", "book", messageId="booking")["id"] == waiting["id"]
        with Hub(hub.url) as client, client.join("team", "bob") as bob, client.join("team", "alice") as alice:
            mail = bob.receive(15)
            assert (mail.text, mail.files[0].content.decode()) == ("für später", "☃")
            answer = alice.ask("clerk", "2", reply_to="team:2")
            assert (answer.text, answer.ref) == ("Zürich: 2", "team:5")
