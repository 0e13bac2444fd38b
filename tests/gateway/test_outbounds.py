"""Remote agents as tools."""

import gzip
import json
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from meshgate import Hub
from meshgate.gateway.catalog.remote_calls import Remotes
from meshgate.storage.rows import Outbound, Secret
from meshgate.wire.json import MAX_MARKS
from meshgate.wire.schemas import SCHEMAS_EXTENSION
from tests.gateway.caller import attempt, new_token, parts, publish, read, session, state, text
from tests.remote import fake as remote
from tests.remote.fake import CARD, WORKING, Fake, http, stream
from tests.remote.keys import new_key, signed
from tests.support.hubs import until

SEND = "SendStreamingMessage"


def offer(fake, *skills, **options):
    described = [{"id": skill, "name": skill.title(), "description": "Does it."} for skill in skills]
    fake.on(CARD, http(200, fake.card(**options) | {"skills": described, "version": "3"}))


def tools(hub, token=None):
    found = session(token=token or hub.token).get(f"{hub.url}/v1/tools").json()["tools"]
    return {tool["name"]: tool for tool in found}


def use(hub, name="a2a__far__sum", token=None, **request):
    http = session(token=token or hub.token)
    return http.post(f"{hub.url}/v1/tools/{name}", json={"prompt": "hi"} | request, timeout=30).json()


def row(hub, outbound):
    return next(one for one in read(hub, "")["outbounds"] if one["id"] == outbound)


def contexts(fake):
    return [seen.params["message"].get("contextId") for seen in fake.seen[SEND]]


@pytest.fixture
def fake():
    with Fake() as server:
        offer(server, "sum")
        server.on(SEND, stream({"task": remote.task(text="42")}))
        yield server


@pytest.fixture
def add(hub, fake):
    """Makes outbounds, of the fake unless told otherwise, that go with the test."""
    yield lambda **fields: hub.act("outbound.create", **{"name": "far", "agentCardUrl": fake.url} | fields)[
        "id"
    ]
    for outbound in read(hub, "")["outbounds"]:
        hub.act("outbound.remove", id=outbound["id"])


def test_discover_previews_and_stores_nothing(hub, fake):
    preview = hub.act("outbound.discover", agentCardUrl=fake.url, token="key")["preview"]
    assert (preview["name"], preview["version"], preview["endpoint"]) == ("fake", "3", f"{fake.url}/rpc")
    assert [skill["id"] for skill in preview["skills"]] == ["sum"]
    assert (fake.seen[CARD][0].headers["Authorization"], read(hub, "")["outbounds"]) == ("Bearer key", [])


@pytest.mark.parametrize(
    ("given", "served"), [("", CARD), ("/team/a", f"/team/a{CARD}"), ("/c.json", "/c.json")]
)
def test_a_card_is_found_at_an_origin_under_a_prefix_or_at_its_own_url(hub, fake, add, given, served):
    fake.answers[served] = fake.answers.pop(CARD)
    add(agentCardUrl=fake.url + given, token="key")
    assert (use(hub)["text"], fake.seen[served][0].headers["Authorization"]) == ("42", "Bearer key")


def test_a_skill_is_a_tool_whose_call_names_it(hub, fake, add, actor):
    outbound = add()
    assert (row(hub, outbound)["state"], row(hub, outbound)["toolCount"]) == ("connected", 1)
    assert tools(hub)["a2a__far__sum"]["parameters"]["properties"].keys() == {"prompt", "taskId"}
    assert use(hub)["text"] == text(actor.send("use a2a__far__sum hi")) == "42"
    for seen in fake.seen[SEND]:
        assert (seen.params["message"]["parts"], seen.headers["A2A-Version"]) == ([{"text": "hi"}], "1.0")
        assert seen.params["message"]["metadata"]["skill"] == "sum"
    assert "a2a__far__sum" in use(hub, "a2a__far__sun")["error"]["message"]


@pytest.mark.parametrize(
    ("task", "told"),
    [
        (remote.task(), "(remote agent returned no output)"),
        (remote.task(says="In passing."), "In passing."),
        (remote.task("FAILED", says="No fuel."), "Remote agent task failed: No fuel."),
        (remote.task("REJECTED", says="Not I."), "Remote agent task failed: Not I. (TASK_STATE_REJECTED)"),
        (remote.task("CANCELED"), "Remote agent task failed: no reason was given (TASK_STATE_CANCELED)"),
        (
            remote.task("INPUT_REQUIRED", says="Which?"),
            "[remote agent TASK_STATE_INPUT_REQUIRED task=t1] Which?",
        ),
        (
            remote.task("AUTH_REQUIRED", says="Sign in."),
            "[remote agent TASK_STATE_AUTH_REQUIRED task=t1] Sign in.",
        ),
    ],
)
def test_each_outcome_has_its_words(hub, fake, add, task, told):
    fake.on(SEND, stream({"task": task}))
    add()
    answer = use(hub)
    assert (answer["text"], answer["state"]) == (told, task["status"]["state"])


def test_a_question_is_answered_and_files_and_data_go_both_ways(hub, add):
    add(name="actor", agentCardUrl=publish(hub).url)
    asked = use(hub, "a2a__actor__chat", prompt="ask Which?")
    done = use(hub, "a2a__actor__chat", prompt="report", taskId=asked["taskId"])
    assert (done["taskId"], done["parts"][0]) == (asked["taskId"], {"data": {"ok": True}})
    assert "a.bin" in done["text"]
    add(name="mirror", agentCardUrl=publish(hub, "mirror").url)
    seen, file = use(hub, "a2a__mirror__glance", parts=done["parts"])["parts"]
    assert (seen["data"]["skill"], seen["data"]["data"], file) == ("glance", [{"ok": True}], done["parts"][1])


def test_a_direct_reply_and_a_remote_that_does_not_stream_both_work(hub, fake, add):
    fake.on(SEND, stream({"message": remote.said("Direct.")}))
    outbound = add()
    assert use(hub)["text"] == "Direct."
    offer(fake, "sum", streaming=False)
    fake.on("SendMessage", remote.result(WORKING))
    fake.on("GetTask", http(503), remote.result(remote.task(text="Polled.")))
    hub.act("outbound.refresh", id=outbound)
    assert use(hub)["text"] == "Polled."


def test_names_are_safe_distinct_and_do_not_move(hub, fake, add):
    offer(fake, "a b", "a.b", "算", "x" * 70 + "1", "x" * 70 + "2", "plain", "plain")
    outbound = add(name="my agent")
    names = set(tools(hub))
    assert (len(names), "a2a__my_agent__plain" in names) == (6, True)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
    overrides = {"plain": {"name": "Better", "description": "Ours."}}
    hub.act("outbound.update", id=outbound, disabledSkills=["a b"], skillOverrides=overrides)
    assert (len(tools(hub)), set(tools(hub)) < names) == (5, True)
    assert re.fullmatch(r"Better.*Ours\.", tools(hub)["a2a__my_agent__plain"]["description"])
    assert use(hub, (names - set(tools(hub))).pop())["error"]["code"] == "not_found"


def test_a_preset_keeps_the_tools_to_itself(hub, add, actor):
    add(preset="actor")
    token = new_token(hub, tools=True)
    assert parts(actor.send("tools"))[0]["data"] == ["a2a__far__sum"]
    assert parts(publish(hub, "loner").send("tools"))[0]["data"] == []
    assert (tools(hub, token), use(hub, token=token)["error"]["code"]) == ({}, "not_found")


def test_each_conversation_keeps_the_context_that_the_remote_gave(hub, fake, add, actor):
    outbound = add()
    for context in "aab":
        actor.send("use a2a__far__sum hi", contextId=context)
        hub.act("outbound.refresh", id=outbound)
    for token in (None, None, new_token(hub, tools=True)):
        use(hub, token=token, conversation="a")
    use(hub)
    assert contexts(fake) == [None, "c1", None, None, "c1", None, None]


def test_a_context_that_the_remote_has_forgotten_does_not_fail_every_later_call(hub, fake, add):
    done = stream({"task": remote.task(text="42")})
    fake.on(SEND, done, remote.error(-32602, "unknown context"), done)
    add()
    assert ["error" in use(hub, conversation="a") for _ in range(3)] == [False, True, False]
    assert contexts(fake) == [None, "c1", None]


def test_a_send_is_repeated_only_after_a_429(hub, fake, add):
    fake.on(SEND, http(429, Retry_After="0"), stream({"task": remote.task(text="42")}), remote.hang_up)
    add()
    assert use(hub)["text"] == "42"
    assert use(hub)["error"]["code"] == "outcome_unknown"
    assert len(fake.seen[SEND]) == 3


def test_a_timeout_says_so_and_cancels_the_remote_task(hub, fake, add):
    fake.on(SEND, stream(WORKING, then=remote.silence))
    hub.act("outbound.update", id=add(), timeoutMs=3000)
    assert use(hub)["error"]["code"] == "timeout"
    assert [seen.params for seen in until(lambda: fake.seen["CancelTask"])] == [{"id": "t1"}]


def test_a_long_silence_is_waited_out_and_the_callers_stream_is_kept_alive(hub, add, actor, gate):
    add(agentCardUrl=publish(hub).url)
    lines = actor.stream(f"use a2a__far__chat wait {gate}").response.iter_lines(None)
    assert any(line.startswith(b":") for line in lines)
    gate.set()
    assert b"agent produced no reply" in b"".join(lines), "the remote's own ending, not a timeout"


def test_canceling_a_task_cancels_the_remote_call_that_it_made(hub, add, actor, gate):
    far = publish(hub)
    add(agentCardUrl=far.url)
    task = actor.send(f"use a2a__far__chat wait {gate}", wait=False)
    [called] = until(lambda: far.list(status="TASK_STATE_WORKING")["tasks"])
    actor.cancel(task)
    far.once(called, "CANCELED")


def test_a_program_that_hangs_up_cancels_its_call(hub, add, gate):
    far = publish(hub)
    add(agentCardUrl=far.url)
    headers = hub.admin | {"Content-Type": "application/json"}
    with closing(HTTPConnection("127.0.0.1", hub.port)) as program:
        program.request("POST", "/v1/tools/a2a__far__chat", json.dumps({"prompt": f"wait {gate}"}), headers)
        [called] = until(lambda: far.list(status="TASK_STATE_WORKING")["tasks"])
    far.once(called, "CANCELED")


def test_a_failure_to_connect_keeps_the_record_and_names_its_cause(hub, fake, add):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        outbound = add(agentCardUrl=f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert (row(hub, outbound)["state"], "refused" in row(hub, outbound)["lastError"]) == ("failed", True)
    for answer, cause in [
        (http(401), "401"),
        (http(404), "404"),
        (http(200, b"<html>"), "card"),
        (http(200, fake.card(protocolBinding="GRPC")), "interface"),
        (remote.silence, "timeout"),
    ]:
        fake.on(CARD, answer)
        limit = 200 if cause == "timeout" else 0
        hub.act("outbound.update", id=outbound, agentCardUrl=fake.url + CARD, timeoutMs=limit)
        assert cause in row(hub, outbound)["lastError"]
    offer(fake, "sum")
    hub.act("outbound.update", id=outbound, timeoutMs=0)
    assert (row(hub, outbound)["state"], "lastError" in row(hub, outbound)) == ("connected", False)


def test_a_failed_refresh_keeps_the_last_good_tools_working(hub, fake, add):
    outbound = add()
    fake.on(CARD, http(404))
    assert attempt(hub, "outbound.refresh", id=outbound).status_code == 409
    assert use(hub)["text"] == "42"


def test_an_overtaken_refresh_does_not_cost_the_last_good_card(hub, fake, add):
    outbound, good = add(), http(200, fake.card() | {"skills": [{"id": "sum"}]})
    asked, overtaken = threading.Event(), threading.Event()

    def late(*request):
        asked.set()
        overtaken.wait(20)
        return good(*request)

    fake.on(CARD, late)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(attempt, hub, "outbound.refresh", id=outbound)
        assert asked.wait(20)
        fake.on(CARD, good)
        hub.act("outbound.refresh", id=outbound)
        overtaken.set()
        assert first.result().ok
    fake.on(CARD, http(404))
    assert use(hub)["text"] == "42"


def test_disabling_hides_the_tools_and_enabling_connects(hub, fake, add):
    outbound = add(enabled=False)
    assert (row(hub, outbound)["state"], fake.seen) == ("disconnected", {})
    hub.act("outbound.enable", id=outbound)
    assert list(tools(hub)) == ["a2a__far__sum"]
    hub.act("outbound.disable", id=outbound)
    assert (tools(hub), use(hub)["error"]["code"]) == ({}, "not_found")


def test_cards_are_read_again_on_a_timer_and_a_silent_remote_does_not_stall_the_start(start_hub, fake):
    hub = start_hub(outbound_refresh_ms=100, env={"FAR_KEY": "key"})
    outbound = hub.act("outbound.create", name="far", agentCardUrl=fake.url, bearerTokenEnv="FAR_KEY")["id"]
    offer(fake, "product")
    until(lambda: list(tools(hub)) == ["a2a__far__product"])
    assert {seen.headers["Authorization"] for seen in fake.seen[CARD]} == {"Bearer key"}
    hub.act("outbound.update", id=outbound, timeoutMs=500)
    hub.kill()
    fake.on(CARD, remote.silence)
    hub.start()
    until(lambda: row(hub, outbound)["state"] == "failed")


def test_the_token_goes_with_every_call_and_appears_nowhere_else(hub, fake, add):
    outbound = add(token="first")
    hub.act("outbound.setAuth", id=outbound, token="far-s3cret")
    fake.on(SEND, http(401))
    shown = json.dumps([use(hub), read(hub, ""), tools(hub)]) + hub.log
    assert (fake.seen[SEND][0].headers["Authorization"], "s3cret" in shown) == ("Bearer far-s3cret", False)
    hub.act("outbound.update", id=outbound, bearerTokenEnv="NOT_SET")
    assert "NOT_SET" in use(hub)["error"]["message"]
    assert len(fake.seen[SEND]) == 1


@pytest.mark.parametrize("way", ["card", "redirect"])
def test_the_token_goes_to_no_other_origin(hub, fake, add, way):
    with Fake() as other:
        if way == "card":
            offer(fake, "sum", url=f"{other.url}/rpc")
        else:
            fake.on(SEND, http(307, Location=f"{other.url}/rpc"))
        add(token="key")
        assert "error" in use(hub)
        assert not [seen for each in other.seen.values() for seen in each if "Authorization" in seen.headers]


def test_agents_that_use_each_other_in_a_circle_are_stopped(hub, add):
    boomerang = publish(hub, "boomerang")
    add(agentCardUrl=boomerang.url)
    task = boomerang.send("a2a__far__chat")
    assert (state(task), "circle" in json.dumps(task["status"])) == ("FAILED", True)
    assert boomerang.list(status="TASK_STATE_FAILED")["totalSize"] == boomerang.list()["totalSize"] == 10


def test_a_second_outbound_of_one_name_renames_nothing(hub, add):
    first, _ = add(), add()
    assert list(tools(hub)) == ["a2a__far__sum", "a2a__far_2__sum"]
    hub.act("outbound.remove", id=first)
    assert list(tools(hub)) == ["a2a__far_2__sum"]


def test_names_in_any_script_give_readable_tools(hub, fake, add):
    skills = [{"id": "検索", "name": "Search", "description": "長" * 2000}, {"id": "résumé"}]
    fake.on(CARD, http(200, fake.card() | {"skills": skills}))
    outbound, _ = add(name="調査"), add(name="Café 調査")
    names = [f"a2a__{prefix}__{skill}" for prefix in (outbound, "Cafe") for skill in ("Search", "resume")]
    assert list(tools(hub)) == names
    assert tools(hub)[names[0]]["description"].endswith("長…")


def test_a_card_with_no_skills_gives_one_tool_that_names_none(hub, fake, add):
    offer(fake)
    add()
    assert use(hub, "a2a__far__chat")["text"] == "42"
    assert "metadata" not in fake.seen[SEND][0].params["message"]


def test_a_remotes_schemas_make_its_tools_typed(hub, fake, add):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    params = {"schemas": [{"mediaType": "application/x-n", "schema": schema}]}
    card = fake.card() | {"skills": [{"id": "sum", "inputModes": ["application/x-n"]}]}
    card["capabilities"]["extensions"] = [{"uri": SCHEMAS_EXTENSION, "params": params}]
    fake.on(CARD, http(200, card))
    add()
    assert Hub(hub.url, hub.token).tools()["a2a__far__sum"](n=3) == "42"
    assert fake.seen[SEND][0].params["message"]["parts"] == [
        {"data": {"n": 3}, "mediaType": "application/x-n"}
    ]


def test_the_state_follows_the_calls_and_a_good_card_does_not_mend_a_401(hub, fake, add):
    outbound = add()
    fake.on(SEND, remote.error(-32602), http(401), stream({"task": remote.task("FAILED", says="No.")}))
    use(hub)
    assert row(hub, outbound)["state"] == "connected", "one bad message says nothing of the remote"
    use(hub)
    assert hub.act("outbound.refresh", id=outbound)["warning"]
    assert (row(hub, outbound)["state"], "401" in row(hub, outbound)["lastError"]) == ("failed", True)
    use(hub)
    assert row(hub, outbound)["state"] == "connected"


def test_a_good_card_shows_that_a_server_that_was_away_is_back(hub, fake, add):
    outbound = add()
    fake.on(SEND, remote.hang_up)
    use(hub)
    assert row(hub, outbound)["state"] == "failed"
    hub.act("outbound.refresh", id=outbound)
    assert row(hub, outbound)["state"] == "connected"


def test_a_long_answer_is_read_and_one_that_is_too_costly_to_decode_is_refused(hub, fake, add):
    def with_data(values):
        return stream({"task": remote.task() | {"artifacts": [{"parts": [{"data": [0] * values}]}]}})

    add()
    fake.on(SEND, with_data(20_000), with_data(MAX_MARKS), stream({"task": {"status": [0] * 20_000}}))
    assert use(hub)["parts"] == [{"data": [0] * 20_000}]
    assert "too large for a hub" in json.dumps(use(hub))
    assert "is not A2A" in json.dumps(use(hub))
    assert "Traceback" not in hub.log


def test_a_call_that_began_before_a_move_takes_no_new_secret_to_the_old_address(fake):
    with Fake() as other:
        before = Outbound("far", "far", fake.url, 0)
        rows = {Outbound: replace(before, card_url=other.url, header_names=["X-Key"])}
        rows[Secret] = Secret("outbound:far:header:x-key", "new", hashed=False)
        store = SimpleNamespace(live=SimpleNamespace(get=lambda kind, _: rows.get(kind)))
        remotes = Remotes(store, None, Mock(), SimpleNamespace(default_timeout_ms=20_000))
        remotes.cancel(replace(before, header_names=["X-Key"]), "t1", "")
        assert (other.seen["CancelTask"][0].headers["X-Key"], fake.seen) == ("new", {})


def test_headers_and_oauth_are_used_and_are_in_no_view_or_backup(hub, fake, add, tmp_path):
    fake.on("/token", http(200, {"access_token": "s3cret-3"}))
    oauth = ["--oauth-token-url", f"{fake.url}/token", "--oauth-client-id", "me"]
    given = ["--header", "X-Key: s3cret-1", *oauth, "--oauth-client-secret", "s3cret-2"]
    assert hub.cli("outbound", "create", fake.url, *given).returncode == 0
    outbound = read(hub, "")["outbounds"][0]["id"]
    assert hub.cli("outbound", "update", outbound, *oauth, "--oauth-scope", "a").returncode == 0
    assert use(hub, "a2a__fake__sum")["text"] == "42"
    sent = fake.seen[SEND][0].headers
    assert (sent["X-Key"], sent["Authorization"]) == ("s3cret-1", "Bearer s3cret-3")
    assert hub.cli("backup", tmp_path / "backup").returncode == 0
    backup = (tmp_path / "backup").read_bytes()
    backup = (gzip.decompress(backup) if backup.startswith(b"\x1f\x8b") else backup).decode()
    assert "X-Key" in backup and "s3cret" not in backup + json.dumps(read(hub, "")) + hub.log
    elsewhere = {"tokenUrl": "http://127.0.0.1:1/token", "clientId": "me"}
    assert attempt(hub, "outbound.update", id=outbound, oauth=elsewhere).status_code == 400
    hub.act("outbound.update", id=outbound, headers={"x-key": None}, oauth={})
    use(hub, "a2a__fake__sum")
    assert not {"X-Key", "Authorization"} & {*fake.seen[SEND][1].headers}


@pytest.mark.parametrize("field", ["agentCardUrl", "endpoint"])
def test_an_outbound_that_moves_to_another_origin_leaves_its_secrets_behind(hub, fake, add, field):
    outbound = add(token="old", headers={"X-Key": "old"})
    hub.act("outbound.update", id=outbound, agentCardUrl=fake.url + CARD)
    assert fake.seen[CARD][-1].headers["Authorization"] == "Bearer old"
    with Fake() as other:
        offer(other, "sum")
        other.on(SEND, stream({"task": remote.task(text="moved")}))
        as_a_form_would = {field: f"{other.url}/rpc", "bearerTokenEnv": row(hub, outbound)["bearerTokenEnv"]}
        assert (
            "credentials were removed"
            in hub.act("outbound.update", id=outbound, **as_a_form_would)["message"]
        )
        assert use(hub)["text"] == "moved"
        assert "old" not in "".join(str(seen.headers) for each in other.seen.values() for seen in each)
        hub.act("outbound.setAuth", id=outbound, token="new")
        use(hub)
        assert other.seen[SEND][-1].headers["Authorization"] == "Bearer new"


def test_the_variable_that_is_named_after_an_outbound_stays_behind_too(start_hub, fake):
    hub = start_hub()
    outbound = hub.act("outbound.create", name="far", agentCardUrl=fake.url)["id"]
    hub.kill()
    hub.extra_env[f"A2A_OUTBOUND_{outbound.upper().replace('-', '_')}"] = "old"
    hub.start()
    assert "is now the token" in hub.act("outbound.setAuth", id=outbound, token="")["message"]
    assert fake.seen[CARD][-1].headers["Authorization"] == "Bearer old"
    with Fake() as other:
        hub.act("outbound.update", id=outbound, agentCardUrl=other.url)
        assert {seen.headers["Authorization"] for seen in other.seen[CARD]} == {None}


def test_an_outbound_takes_only_a_card_that_its_key_has_signed(hub, fake, add):
    key, public = new_key()
    outbound = add()
    assert "not signed" in hub.act("outbound.update", id=outbound, verifyCard=public)["message"]
    assert tools(hub) == {}
    fake.on(CARD, http(200, signed(fake.card() | {"skills": [{"id": "sum"}]}, key, fake.url)))
    hub.act("outbound.refresh", id=outbound)
    assert use(hub)["text"] == "42"


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"preset": "actr"}, "Did you mean 'actor'"),
        ({"project": "gardn"}, "Did you mean 'garden'"),
        ({"endpoint": "ftp://a"}, "endpoint"),
        ({"headers": {"Host": "a"}}, "headers"),
        ({"verifyCard": "key.pem"}, "no public key"),
        ({"oauth": {"tokenUrl": "http://127.0.0.1:1", "clientId": "me"}}, "clientSecret"),
        ({"bearerTokenEnv": ""}, "clear the token"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(hub, add, fields, said):
    if "project" in fields:
        hub.create_project("garden")
    outbound = add(token="key")
    before, answer = row(hub, outbound), attempt(hub, "outbound.update", id=outbound, **fields)
    assert (answer.status_code, said in answer.text, row(hub, outbound)) == (400, True, before), answer.text
