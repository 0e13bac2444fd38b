"""Agents for these tests, and two ways to operate a hub."""

import json

from click.testing import CliRunner

from meshgate.cli.main import meshgate
from tests.support.hubs import until

AGENTS = """
    from meshgate import File, InputRequired, agent

    @agent(project="main")
    def echo(turn):
        "Says it back."
        return turn.text

    @agent(project="main")
    def hang(turn):
        yield "begun"
        turn.cancelled.wait(100)

    @agent(project="main")
    def ask(turn):
        if not turn.state:
            turn.state["first"] = turn.text
            raise InputRequired("And?")
        return turn.state["first"] + turn.text

    @agent
    def crash(turn):
        raise ValueError("only for the operator")

    @agent
    def chunks(turn):
        yield from "x" * int(turn.text)
        yield File("a.bin", content=b"\\0\\1")
"""


def get(hub, name="", status=200, **query):
    answer = hub.http.get(f"{hub.url}/a2a/api/{name}".rstrip("/"), params=query, headers=hub.admin)
    assert answer.status_code == status, answer.text
    return answer.json()


def post(hub, action, **fields):
    return hub.http.post(f"{hub.url}/a2a/api", json={"action": action} | fields, headers=hub.admin)


def reaches(hub, task_id, state):
    return until(lambda: (row := get(hub, "task", id=task_id))["state"] == f"TASK_STATE_{state}" and row, 30)


def hanging(hub, inbound="hang", **fields):
    task = hub.send(inbound, wait=False, **fields)
    reaches(hub, task["id"], "WORKING")
    return task


def invoke(hub, *words, input=None):
    """A command, in this process. What `meshgate` would print as its error is raised."""
    environment = {"MESHGATE_HOME": str(hub.home), "MESHGATE_HUB": None, "MESHGATE_TOKEN": None}
    if "storage" in hub.settings:
        environment["MESHGATE_STORAGE"] = hub.settings["storage"]
    return CliRunner().invoke(meshgate, list(map(str, words)), input, environment, catch_exceptions=False)


def text(hub, *words, **options):
    result = invoke(hub, *words, **options)
    assert result.exit_code == 0, result.output
    return result.stdout


def value(hub, *words, **options):
    return json.loads(text(hub, *words, "--json", **options))


def by_id(rows, wanted, key="id"):
    (row,) = [one for one in rows if one[key] == wanted]
    return row
