"""The limit on running tasks, the rate limit and the other limits that settings give."""

import pytest

from tests.gateway.caller import AGENTS, Caller, Refusal, new_token, publish, read, said, state, text
from tests.support.hubs import RunningHub, until

RATE = 12


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    limits = {"max_concurrent_tasks": 2, "max_body_bytes": 2000, "max_output_bytes": 150_000}
    with RunningHub(tmp_path_factory.mktemp("limits"), AGENTS, requests_per_minute=RATE, **limits) as running:
        yield running


@pytest.fixture
def client(hub, binding):
    """Has a rate of its own."""
    inbound = publish(hub).id
    return Caller(hub, inbound, binding, token=new_token(hub, inbounds=[inbound]))


def test_a_task_over_the_inbounds_limit_waits_for_a_running_one_to_end(hub, client, gate, runs):
    client.send("ask Well?")
    first, _ = (client.send(f"wait {gate}", wait=False) for _ in range(2))
    over = client.send(f"mark {runs}; say hi", wait=False)
    assert text(hub.act("inbound.sendTest", id="actor", text="say hi")["task"]) == "hi"
    assert (read(hub, "task", id=over["id"])["state"], runs.marks) == ("TASK_STATE_SUBMITTED", 0)
    client.cancel(first)
    until(lambda: read(hub, "task", id=over["id"])["state"] == "TASK_STATE_COMPLETED")


def test_the_rate_is_per_token_and_says_when_to_come_back(hub, client):
    for _ in range(RATE):
        client.list()
    for too_many in (client.list, client.stream):
        with pytest.raises(Refusal) as caught:
            too_many()
        assert caught.value.status == 429
        assert 1 <= int(caught.value.response.headers["Retry-After"]) <= 60
    assert client.card()["name"] == "Test"
    assert client.other(token=new_token(hub, inbounds=[client.id])).list()["totalSize"] == 0


def test_size_comes_before_rate_then_token_then_version(hub):
    inbound = publish(hub, token="right").id
    guesser = Caller(hub, inbound, source="127.0.0.8", token="wrong", headers={"A2A-Version": "7.3"})
    statuses = [guesser.request("Nothing").status_code for _ in range(RATE + 1)]
    assert statuses == [401] * RATE + [429]
    assert guesser.request("Nothing", {"pad": "x" * 2000}).status_code == 413
    assert guesser.other(source="127.0.0.9").request("Nothing").status_code == 401


def test_a_header_does_not_buy_a_fresh_rate(hub):
    caller = Caller(hub, publish(hub, public=True).id, source="127.0.0.10")
    hops = [{"X-Forwarded-For": f"127.0.9.{number}"} for number in range(RATE + 1)]
    assert [caller.request("ListTasks", None, hop).status_code for hop in hops] == [200] * RATE + [429]


def test_output_over_the_limit_fails_its_own_task(client):
    assert state(client.send("bulk 1")) == "COMPLETED"
    task = client.send("bulk 1000")
    assert (state(task), "max_output_bytes" in said(task)) == ("FAILED", True)


def test_the_hub_gives_a_turn_its_budget(start_hub, gate):
    task = Caller(start_hub(AGENTS, inbound_timeout_ms=200), "actor").send(f"wait {gate}")
    assert (state(task), "0.2 s" in said(task)) == ("FAILED", True)
