"""Typed skills on a hub: on the card, over A2A, on the mesh, and as a remote's tools."""

import json

import jsonschema
import pytest
from a2a.client import ClientConfig, create_client
from a2a.types import SendMessageRequest
from google.protobuf.json_format import MessageToDict, ParseDict

from meshgate import File, Hub, RemoteAgent, TaskFailed
from meshgate.wire import a2a, schemas
from meshgate.wire.presets import Preset, Skill
from tests.support.hubs import message, until
from tests.ways.common import unique

REFUND = {"order_id": 7, "amount": "5"}
SCHEMAS = "https://a2a-protocol.org/extensions/media-type-schemas/v1"
HINTS = "https://a2a-protocol.org/extensions/skill-invocation-hints/v1"


def test_a_caller_who_knows_only_the_drafts_reads_the_card_and_calls(hub):
    card = hub.http.get(f"{hub.url}/a2a/orders/agent-card.json").json()
    params = {one["uri"]: one.get("params") for one in card["capabilities"]["extensions"]}
    by_type = {one["mediaType"]: one["schema"] for one in params[SCHEMAS]["schemas"]}
    assert len(by_type) == len(params[SCHEMAS]["schemas"])
    for hint, skill in zip(params[HINTS]["skills"], card["skills"], strict=True):
        assert hint["skillId"] == skill["id"] and hint["canonicalInputMode"] in skill["inputModes"]
        jsonschema.Draft202012Validator.check_schema(by_type[hint["canonicalInputMode"]])
    _, takes, gives = params[HINTS]["skills"][0].values()
    jsonschema.validate(REFUND, by_type[takes])
    [part] = hub.send("orders", parts=[{"data": REFUND, "mediaType": takes.upper()}])["artifacts"][0]["parts"]
    assert part == {"data": REFUND, "mediaType": gives} and gives in card["skills"][0]["outputModes"]
    jsonschema.validate(part["data"], by_type[gives])
    assert SCHEMAS not in hub.http.get(f"{hub.url}/a2a/shout/agent-card.json").text


@pytest.mark.anyio
async def test_the_official_client_whose_numbers_are_all_floats(hub):
    sent = message(parts=[{"data": REFUND}], metadata={"skill": "refund"})
    async with await create_client(f"{hub.url}/a2a/orders", ClientConfig(streaming=False)) as client:
        [answer] = [
            one async for one in client.send_message(ParseDict({"message": sent}, SendMessageRequest()))
        ]
    assert MessageToDict(answer)["task"]["artifacts"][0]["parts"][0]["data"] == REFUND


@pytest.mark.parametrize("version", ["1.0", "0.3"])
def test_remote_agent_names_a_skill_and_answers_its_question(hub, version):
    with RemoteAgent(f"{hub.url}/a2a/orders", version=version) as remote:
        asked = remote.send(data=REFUND | {"amount": "500"}, skill="refund")
        assert asked.status_text == "Refund 500?"
        assert remote.send("yes", task_id=asked.task_id).data == [REFUND | {"amount": "500"}]
        assert remote.send(data={"order_ids": []}, skill="receipts").data == [[]]
        with pytest.raises(TaskFailed, match="amount: is required"):
            remote.send(data={"order_id": 7}, skill="refund")
        with pytest.raises(TaskFailed, match=r"several skills(.|\n)*size\(invoice: file\)"):
            remote.send(data=REFUND)


def test_a_durable_skill_has_its_arguments_and_files_after_a_question(hub):
    with RemoteAgent(f"{hub.url}/a2a/approve") as remote:
        asked = remote.send(data={"order_id": 7}, files=[File("invoice.txt", "tea")])
        assert asked.status_text == "Pay 9.50 for tea?"
        assert remote.send("yes", task_id=asked.task_id).data == [{"order_id": 7, "amount": "9.50"}]


@pytest.mark.parametrize(
    ("size", "inline"), [(3, False), (3, True), (2 << 20, False), (2 << 20, True), (9 << 20, False)]
)
def test_any_other_skill_has_its_files_after_each_question_too(hub, size, inline):
    old = "tea".rjust(size)
    sent = {"data": {"old": {"name": "a.txt", "text": old}}} if inline else {"files": [File("a.txt", old)]}
    with RemoteAgent(f"{hub.url}/a2a/compare") as remote:
        asked = remote.send(**sent)
        assert asked.status_text == "With what?"
        assert remote.send(files=[File("b.csv", "pie")], task_id=asked.task_id).status_text == "Sure?"
        assert remote.send("yes", task_id=asked.task_id).data == [
            [f"a.txt text/plain {size} tea", "b.csv text/csv 3 pie"]
        ]


def test_a_mesh_message_names_a_skill_and_a_broadcast_runs_none(hub):
    with Hub(hub.url).join("main", unique()[:12]) as me:
        asked = me.ask("orders", '{"order_id": 7, "amount": 500}', skill="refund")
        assert json.loads(me.ask("orders", "yes", reply_to=asked.ref).text) == REFUND | {"amount": "500"}
        with pytest.raises(TaskFailed, match="several skills"):
            me.ask("orders", json.dumps(REFUND))
        me.broadcast(json.dumps(REFUND))
        assert me.receive().sender == "shout"
        assert me.ask("orders", '{"order_ids": []}', skill="receipts").text == "[]"
        assert me.ask("quiet", "and you?").text == "Only to you."
        assert me.peek() == []  # their answers to the broadcast would have come before those

        tools = me.tools()
        assert "  skill receipts(order_ids: [integer])" in tools["a2a_peers"]().splitlines()
        call = {"target": {"type": "agent", "name": "orders"}, "text": json.dumps(REFUND), "skill": "refund"}
        tools["a2a_message"](**call, replyTo=None, messageId=(key := unique()))
        assert json.loads(me.receive().text) == REFUND
        assert me.history(sender=me.name)[-1].message_id == key


def test_a_remotes_schemas_make_its_tools_typed(hub):
    name = unique()[:12]
    project = hub.create_project()
    made = hub.act("outbound.create", name=name, agentCardUrl=f"{hub.url}/a2a/orders", project=project)
    with Hub(hub.url, hub.token) as client, client.join(project, "me") as me:
        refund = client.tools()[f"a2a__{name}__refund"]
        assert refund.for_openai()["function"]["parameters"]["required"] == ["order_id", "amount"]
        assert refund(**REFUND).data == [REFUND]
        assert "order_id: Expected `int`" in refund.answer('{"order_id": "x", "amount": "1"}')
        asked = refund(order_id=7, amount="500")
        assert refund(task_id=asked.task_id, taskAnswer="yes").data == [REFUND | {"amount": "500"}]
        until(me.peers)
        assert "  skill refund(order_id: integer, amount: decimal)" in me.tools()["a2a_peers"]()
    hub.act("outbound.remove", id=made["id"])


OBJECT = {"type": "object", "properties": {"a": {"type": "string"}}}


@pytest.mark.parametrize(
    ("entries", "typed"),
    [
        ([{"mediaType": "Application/X+json", "schema": OBJECT}], True),
        ([{"mediaType": "application/x+json", "url": "https://example.com/never-fetched.json"}], False),
        ([{"mediaType": "application/x+json", "schema": True}], False),
        ([{"mediaType": "application/x+json", "schema": {"type": "array"}}], False),
        ([{"mediaType": "application/x+json", "schema": OBJECT | {"properties": []}}], False),
        ([{"mediaType": "application/x+json", "schema": OBJECT | {"description": "x" * 70_000}}], False),
        ("nonsense", False),
    ],
)
def test_a_skill_whose_schema_cannot_be_used_takes_a_prompt(entries, typed):
    abilities = a2a.Capabilities(extensions=[a2a.Extension(SCHEMAS, params={"schemas": entries})])
    skills = [a2a.Skill("s", input_modes=["text/plain", "application/x+json"])]
    found = schemas.typed_inputs(a2a.AgentCard("a", capabilities=abilities, skills=skills))
    assert found == ({"s": ("application/x+json", OBJECT)} if typed else {})


def test_an_outline_is_short_whatever_a_remotes_schema_refers_to():
    wide = {"properties": {f"f{number}": {"anyOf": [{"$ref": "#/$defs/wide"}] * 5} for number in range(20)}}
    for named in (
        {"wide": wide},
        {"wide": {"$ref": "#/$defs/wide"}},
        {"wide": {"items": {"$ref": "#/$defs/wide"}}},
        5,
    ):
        assert len(schemas.summary(Skill("s", input_schema=wide | {"$defs": named}))) < 1100


def test_skills_whose_ids_differ_have_different_media_types():
    labels = {Preset("a").media_type(skill_id, "input").lower() for skill_id in ("b", "B", "ü", "ä", "-")}
    assert len(labels) == 5 and all(label.isascii() for label in labels)
