"""Unfinished work of every kind outlives a prune of everything, and then a move to another store."""

import time

from meshgate import Hub
from tests.control.common import reaches, text, value
from tests.support.hubs import RunningHub, until

AGENTS = """
    import pathlib, time
    from meshgate import agent

    def note(what):
        with open("../notes", "a") as notes:
            print(what, file=notes)
        return what

    @agent
    def size(turn):
        return note(f"{len(turn.files[0].content)} bytes")

    @agent(durable=True, project="main")
    def review(turn):
        size = turn.start("size", files=turn.files).result().text
        opinion = turn.ask("carol", "Well?")
        turn.step(note, f"carol said {opinion.text} in {opinion.ref}")
        answer = turn.question("Go on?", to=["boss"])
        return f"{size}, {turn.files[0].content.decode()}, {opinion.text}, {answer.text}"

    @agent(durable=True)
    def nap(turn):
        turn.sleep(8)
        return "rested"

    @agent(retries=1)
    def gate(turn):
        while not pathlib.Path("../open").exists():
            time.sleep(0.02)
        return turn.text

    @agent(durable=True)
    def parent(turn):
        return turn.start("gate", "child").result().text

    @agent(schedule="0 8 1 1 *")
    def yearly(turn):
        return "again"
"""


def stored(hub, table):
    lines = hub.http.get(f"{hub.url}/a2a/api/backup", headers=hub.admin).content.splitlines(keepends=True)
    return b"".join(line for line in lines if f'"table":"{table}"'.encode() in line)


def test_unfinished_work_carries_on_after_a_prune_and_a_restore(tmp_path):
    file = tmp_path / "backup.jsonl"
    with RunningHub(tmp_path / "old", AGENTS) as hub, Hub(hub.url).join("main", "carol") as carol:
        boss = {"Authorization": f"Bearer {hub.act('token.create', name='boss', answer=True)['token']}"}
        url = hub.http.post(f"{hub.url}/v1/files?name=a.txt", data=b"a file").json()["url"]
        review = hub.send("review", wait=False, parts=[{"url": url}])
        opinion = carol.reply(carol.receive(), "fine")
        (question,) = until(lambda: hub.http.get(f"{hub.url}/v1/questions", headers=boss).json()["questions"])
        expected = {review["id"]: "6 bytes, a file, fine, yes"}
        for inbound, said in [
            ("gate", "running"),
            ("gate", "queued"),
            ("parent", "child"),
            ("nap", "rested"),
        ]:
            expected[nap := hub.send(inbound, said, wait=False, contextId=inbound)["id"]] = said
        until(lambda: "Sleeping" in str(hub.rpc("nap", "GetTask", {"id": nap})))
        until(lambda: stored(hub, "child_call").count(b"\n") == 3)
        schedule = stored(hub, "schedule")
        time.sleep(0.002)  # messages are dated to the millisecond
        assert value(hub, "prune", "--older-than", "0s")["tasks"] == 0
        text(hub, "backup", file)

    new = RunningHub(tmp_path / "new", AGENTS, storage="json")
    text(new, "restore", file)
    (tmp_path / "open").touch()
    with new:
        assert new.http.post(
            f"{new.url}/v1/questions/{question['id']}", json={"text": "yes"}, headers=boss
        ).ok
        for task, said in expected.items():
            inbound = reaches(new, task, "COMPLETED")["serverId"]
            assert new.rpc(inbound, "GetTask", {"id": task})["result"]["artifacts"][0]["parts"] == [
                {"text": said}
            ]
        assert stored(new, "schedule") == schedule != b""
    assert (tmp_path / "notes").read_text().splitlines() == ["6 bytes", f"carol said fine in {opinion.ref}"]
