"""After a crash the suspects run apart, and only the culprit is charged."""

from tests.gateway.caller import Caller, Flag, state, text
from tests.support.hubs import until

AGENTS = """
import ctypes, os, time
from meshgate import agent

@agent(retries=1)
def leaf(turn):
    with open(turn.text + ".starts", "a") as starts:
        starts.write(".")
    if turn.text.endswith("poison"):
        ctypes.string_at(0)
    while not os.path.exists(turn.text):
        time.sleep(0.01)
    return "leaf"

@agent(retries=1)
def parent(turn):
    return turn.start("leaf", turn.text).result().text
"""


def test_more_parents_than_processes_wait_for_children_that_are_suspects_too(start_hub, tmp_path):
    hub, gate = start_hub(AGENTS), Flag(tmp_path / "gate")
    parents, starts = Caller(hub, "parent"), Flag(tmp_path / "gate.starts")
    tasks = [parents.send(str(gate), wait=False) for _ in range(10)]
    until(lambda: starts.marks == 10)
    poison = Caller(hub, "leaf").send(str(tmp_path / "poison"), wait=False)
    until(lambda: starts.marks > 10, 60)
    gate.set()
    until(lambda: all(state(parents.get(task)) == "COMPLETED" for task in tasks), 90)
    assert {text(parents.get(task)) for task in tasks} == {"leaf"}
    Caller(hub, "leaf").once(poison, "FAILED")
    assert (starts.marks, Flag(tmp_path / "poison.starts").marks) == (20, 2)
