"""Skills from signatures, with no hub: what goes in, what comes out, and what is refused."""

import asyncio
import enum
import functools
import json
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict
from uuid import UUID

import jsonschema
import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshgate import Agent, Artifact, File, InputRequired, Reply, Turn, agent
from meshgate.agents.definition import by_name
from meshgate.errors import SetupError
from meshgate.testing import run
from meshgate.testing.fake_files import FakeFiles

COMPLETED, REJECTED, FAILED = "TASK_STATE_COMPLETED", "TASK_STATE_REJECTED", "TASK_STATE_FAILED"
AN_ID = "0b0e4a52-6c3f-4d0a-9b63-1f2f4c1d9e77"


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


@dataclass
class Line:
    sku: str
    price: Decimal


@dataclass
class Tree:
    children: list["Tree"]


class Address(TypedDict):
    city: str


class Point(msgspec.Struct):
    x: int


class Customer(pydantic.BaseModel):
    full_name: str = pydantic.Field(alias="fullName")
    age: int = pydantic.Field(gt=0)


@dataclass
class Visit:
    customer: Customer


ADA = {"fullName": "Ada", "age": 36}


def skill_of(made):
    [loaded] = by_name([made]).values()
    [skill] = loaded.preset.skills
    return skill


def mirror(kind, seen=None):
    def same(value: kind, other: int = 0) -> kind:
        if seen is not None:
            seen.append(value)
        return value

    return agent(same)


@pytest.mark.parametrize(
    ("kind", "sent", "value"),
    [
        (int, 7, 7),
        (int, 2**70, 2**70),
        (float, 1.5, 1.5),
        (bool, False, False),
        (Decimal, "19.90", Decimal("19.90")),
        (datetime, "2027-01-02T03:04:05Z", datetime(2027, 1, 2, 3, 4, 5, tzinfo=UTC)),
        (date, "2027-01-02", date(2027, 1, 2)),
        (UUID, AN_ID, UUID(AN_ID)),
        (Size, "l", Size.LARGE),
        (Literal[1, 2], 2, 2),
        (dict[int, bool], {"1": True}, {1: True}),
        (tuple[int, str], [1, "a"], (1, "a")),
        (list[Line], [{"sku": "a", "price": "2"}], [Line("a", Decimal(2))]),
        (Tree, {"children": [{"children": []}]}, Tree([Tree([])])),
        (Address, {"city": "Oslo"}, {"city": "Oslo"}),
        (Point, {"x": 1}, Point(1)),
        (Customer, ADA, Customer(**ADA)),
        (list[Customer], [ADA], [Customer(**ADA)]),
        (Visit, {"customer": ADA}, Visit(Customer(**ADA))),
    ],
)
def test_each_type_goes_in_and_out_and_fits_its_schemas(kind, sent, value):
    seen = []
    same = mirror(kind, seen)
    assert run(same, data={"value": sent}).check().data == [sent]
    assert run(same, json.dumps({"value": sent})).check().data == [sent]
    assert seen == [value, value] and type(seen[0]) is type(value)
    skill = skill_of(same)
    jsonschema.validate({"value": sent}, skill.input_schema)
    jsonschema.validate(sent, skill.output_schema)
    for schema, wrong in ((skill.input_schema, {"value": None}), (skill.output_schema, None)):
        assert not jsonschema.Draft202012Validator(schema).is_valid(wrong)


@pytest.mark.parametrize(
    ("kind", "message", "said"),
    [
        (int, {"value": "seven"}, "value: Expected `int`, got `str`."),
        (int, {"value": 7.5}, "value: Expected `int`, got `float`."),
        (int, {"value": True}, "value: Expected `int`, got `bool`."),
        (int, {"value": None}, "value: Expected `int`, got `null`."),
        (int, {}, "value: is required."),
        (int, {"valeu": 1}, "There is no argument 'valeu'. Did you mean 'value'?"),
        (int, [1], "must be a JSON object"),
        (int, "seven", "Send the arguments as a JSON object"),
        (int, '{"value": 7', "The text is not valid JSON"),
        (Size, {"value": "m"}, 'takes (value: "l" | "s", other?: integer).'),
        (Decimal, {"value": "NaN"}, "value: Expected a finite decimal."),
        (list[Line], {"value": [{"sku": "a", "price": "-Inf"}]}, "value[0].price: Expected a finite"),
        (list[Line], {"value": [{"sku": 1, "price": "1"}]}, "value[0].sku: Expected `str`"),
        (
            Line,
            {"value": {"sku": "a"}},
            "`price`. The skill same takes (value: {sku: string, price: decimal}",
        ),
        (Annotated[int, msgspec.Meta(gt=0)], {"value": 0}, "value: Expected `int` >= 1."),
        (Annotated[int, pydantic.Field(gt=0)], {"value": 0}, "value: Input should be greater than 0."),
        (pydantic.PositiveInt, {"value": 0}, "value: Input should be greater than 0."),
        (list[Customer], {"value": [ADA | {"age": 0}]}, "value[0].age: Input should be greater than 0."),
    ],
)
def test_wrong_arguments_reject_the_task_before_the_function_runs(kind, message, said):
    seen = []
    same = mirror(kind, seen)
    result = run(same, message) if isinstance(message, str) else run(same, data=message)
    assert (result.state, seen) == (REJECTED, [])
    assert said in result.status_text


def test_numbers_as_protobuf_sends_them_and_nulls_as_models_do():
    assert run(mirror(Point), data={"value": {"x": 7.0}, "other": None}).data == [{"x": 7}]
    assert repr(run(mirror(dict[str, Any]), data={"value": {"x": 7.0}}).data) == "[{'x': 7.0}]"
    assert run(mirror(Decimal), '\ufeff {"value": 19.99}\r\n').data == ["19.99"]


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["x", "city", "children"]), inner)
    ),
    max_leaves=4,
)
MIRRORS = [mirror(kind) for kind in (int, list[float], Point, Address, Tree, dict[str, bool | None])]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from(MIRRORS), JSON)
def test_a_skill_takes_just_what_its_schema_allows(same, value):
    fits = jsonschema.Draft202012Validator(skill_of(same).input_schema).is_valid({"value": value})
    inexact = any(abs(number) > 2**53 for number in _floats(value))  # no longer the integer that was meant
    state = run(same, data={"value": value}).state
    assert state == (COMPLETED if fits else REJECTED) or (inexact and state == REJECTED)


def _floats(value):
    found = []
    json.loads(json.dumps(value), parse_float=lambda text: found.append(float(text)))
    return found


def test_a_lone_str_takes_the_text_as_it_is():
    @agent
    def shout(text: str) -> str:
        return text.upper()

    assert shout("plain") == "PLAIN"
    assert by_name([shout])["shout"].preset.skills == []
    assert run(shout, '{"text": "a"}').text == '{"TEXT": "A"}'
    assert run(shout, data={"text": "a"}).text == "A"
    assert run(shout, data={"words": "a"}).state == REJECTED


def test_a_function_that_takes_the_turn_is_as_it_was():
    def bare(message, word="hi"): ...
    def loose(message: Any): ...
    def exact(message: Turn, count: int = 1): ...
    def quoted(message: "meshgate.Turn") -> "Unknown": ...  # noqa: F821

    def supplying(function):
        return functools.wraps(function)(lambda *args: function(*args, object()))

    for function in (bare, loose, exact, quoted, supplying(lambda turn, database: None)):
        [loaded] = by_name([agent(function, name="a")]).values()
        assert (loaded.function, loaded.preset.skills) == (function, [])


def test_any_callable_and_any_order_of_parameters():
    class Scaler:
        def __call__(self, number: "Decimal", /, turn: "Turn", *, by: int = 2) -> "Decimal":
            assert turn.task_id
            return number * by

    def passing(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    for function in (
        Scaler(),
        Scaler().__call__,
        functools.partial(Scaler(), by=2),
        passing(Scaler().__call__),
    ):
        made = agent(function, name="scale")
        assert run(made, data={"number": "1.5"}).check().data == ["3.0"]
        assert skill_of(made).input_schema["properties"]["by"] == {"type": "integer", "default": 2}


def test_two_types_of_one_name_keep_their_own_schemas():
    other_line = make_dataclass("Line", [("length", int)])

    @agent
    def both(first: Line, second: other_line) -> None: ...

    sent = {"first": {"sku": "a", "price": "1"}, "second": {"length": 1}}
    jsonschema.validate(sent, skill_of(both).input_schema)
    assert run(both, data=sent).check().text == "Done."


def test_none_is_a_result_where_the_type_allows_it():
    assert run(mirror(Point | None), data={"value": None}).check().data == [None]


def test_a_function_that_takes_the_turn_may_return_what_a_step_gives():
    def pay() -> Line:
        return Line("a", Decimal("1.50"))

    @agent(durable=True)
    def flow(turn):
        yield turn.step(pay)
        yield Customer(**ADA)
        yield [Point(1), Size.SMALL, date(2027, 1, 2)]

    assert run(flow).check().data == [{"sku": "a", "price": "1.50"}, ADA, [{"x": 1}, "s", "2027-01-02"]]


def test_generators_and_async_functions():
    def plain(count: int) -> Iterator[Decimal | str]:
        yield "from "
        yield from map(Decimal, range(count))

    async def awaited(count: int) -> Point:
        await asyncio.sleep(0)
        return Point(count)

    async def both(count: int) -> AsyncIterator[Any]:
        yield Artifact("points", Point(count), Customer(**ADA))
        yield Reply(Size.SMALL)

    result = run(agent(plain), data={"count": 2})
    assert (result.text, result.data, skill_of(plain).output_schema) == ("from ", ["0", "1"], None)
    assert run(agent(awaited), data={"count": 2}).data == [{"x": 2}]
    result = run(agent(both), data={"count": 2})
    [points], closing = result.task.artifacts, result.task.status.message
    assert [part.data for part in points.parts + closing.parts if part.text is None] == [{"x": 2}, ADA, "s"]


@pytest.mark.parametrize(
    ("kind", "value", "said"),
    [
        (Line, Line("a", "much"), "result.price: Invalid decimal"),
        (Point, None, "Expected `object`, got `null`"),
        (Customer, {"age": 1}, "result.fullName: Field required"),
        (float, float("nan"), "not JSON"),
        (Any, Path("a"), "of type PosixPath"),
    ],
)
def test_a_result_that_does_not_fit_fails_the_task(kind, value, said):
    def wrong() -> kind:
        return value

    result = run(agent(wrong))
    assert result.state == FAILED and said in result.status_text


def test_files_come_as_parts_or_within_the_arguments():
    paths = []

    @agent
    def join(first: File, others: list[File], between: str = "-") -> list[File]:
        paths.extend(file.path for file in (first, *others))
        return [File(first.name, between.encode().join(file.path.read_bytes() for file in (first, *others)))]

    [made] = run(join, "+", files=[File("a.txt", "1"), File("b.txt", "2"), File("c.txt", "3")]).files
    assert (made.name, made.content) == ("a.txt", b"1+2+3")
    inline = {"first": {"name": "../a.txt", "text": "1"}, "others": [{"name": "b", "base64": "Mg=="}]}
    jsonschema.validate(inline, skill_of(join).input_schema)
    [made] = run(join, data=inline).files
    assert "/" not in made.name and made.content == b"1-2"
    assert len(paths) == 5 and not any(path.exists() for path in paths)
    assert "first: is required. Attach a file." in run(join, "+").status_text
    for wrong in ("/etc/hostname", {"name": "a", "path": "/etc/hostname"}, {"name": "a"}):
        assert run(join, data={"first": wrong}).status_text.startswith("first: ")


def test_a_file_with_no_parameter_is_not_dropped_in_silence():
    @agent
    def size(file: File) -> int:
        return len(file.content)

    assert run(size, "how long?", files=[File("a", "123")]).data == [3]
    assert "'b'" in run(size, files=[File("a", "1"), File("b", "2")]).status_text


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        (Path, "Use str, int"),
        (Callable[[], int], "Use str, int"),
        (dict[str, File], "Use str, int"),
        (Line | Tree, "union"),
        ("Later", "Define or import it above"),
    ],
)
def test_a_type_that_json_cannot_carry_is_refused_at_load(kind, said):
    def takes(number: int, odd: kind): ...
    def gives(number: int) -> kind: ...

    with pytest.raises(SetupError, match=f"the parameter 'odd' of takes.*{said}"):
        agent(takes)
    with pytest.raises(SetupError, match=f"the return type of gives.*{said}"):
        agent(gives)


def test_other_signatures_that_are_refused_at_load():
    def starred(number: int, *rest: int): ...
    def open_ended(number: int, **rest: int): ...
    def untyped(number: int, rest=1): ...

    for function in (starred, open_ended, untyped):
        with pytest.raises(SetupError, match="the parameter 'rest'"):
            agent(function)


def shop():
    orders = Agent("orders", description="Orders and refunds.")

    @orders.skill
    def refund(order_id: int, turn: Turn, amount: Decimal | None = None) -> Line:
        """Pays an order back."""
        if amount is None:
            raise InputRequired("How much?")
        if turn.text != "yes":
            raise InputRequired("Sure?")
        return Line(str(order_id), amount)

    @orders.skill(id="find", tags=["search"])
    async def find_order(order_id: int) -> bool:
        return order_id == 7

    @orders.skill
    def note(text: str) -> str:
        return f"Noted: {text}"

    assert note("this") == "Noted: this"
    return orders


def test_a_message_goes_to_the_skill_that_it_names():
    orders = shop()
    assert run(orders, data={"order_id": 7}, skill="find").data == [True]
    assert run(orders, "this", skill="note").text == "Noted: this"
    unnamed = run(orders, data={"order_id": 7})
    assert unnamed.state == REJECTED
    assert unnamed.status_text.splitlines()[1:] == [
        "refund(order_id: integer, amount?: decimal | null): Pays an order back.",
        "find(order_id: integer)",
        "note(text)",
    ]


def test_the_arguments_outlast_a_question_and_an_answer_may_add_to_them():
    orders = shop()
    asked = run(orders, data={"order_id": 7}, skill="refund")
    assert asked.status_text == "How much?"
    asked = run(orders, data={"amount": "2.50", "remark": "for the function"}, after=asked)
    assert asked.status_text == "Sure?"
    assert run(orders, "yes", after=asked).data == [{"sku": "7", "price": "2.50"}]


def test_an_answer_that_is_only_a_file_leaves_the_text_as_it_was():
    @agent
    def caption(text: str, picture: File | None = None) -> str:
        if not picture:
            raise InputRequired("For which picture?")
        return f"{picture.name}: {text}"

    asked = run(caption, "A cat")
    assert run(caption, files=[File("a.png", b"")], after=asked).text == "a.png: A cat"


def test_a_large_file_that_the_hub_no_longer_keeps_is_named(monkeypatch):
    @agent
    async def weigh(load: File, turn: Turn) -> int:
        if turn.text != "yes":
            raise InputRequired("Sure?")
        return len(load.content)

    early, late = (run(weigh, files=[File("big.bin", bytes(1 << 20))]) for _ in range(2))
    assert run(weigh, "yes", after=early).data == [1 << 20]
    monkeypatch.setattr(FakeFiles, "size", lambda *_: None)
    refused = run(weigh, "yes", after=late)
    assert (refused.state, "'big.bin' was kept for a day" in refused.status_text) == (REJECTED, True)


@pytest.mark.parametrize("kind", ["generator", "async", "async generator"])
def test_arguments_outlive_a_question_in_any_kind_of_function(kind):
    def confirmed(number, turn):
        if turn.text != "yes":
            raise InputRequired("Sure?")
        return number

    def generator(number: int, turn: Turn):
        yield confirmed(number, turn)

    async def awaited(number: int, turn: Turn):
        return confirmed(number, turn)

    async def both(number: int, turn: Turn):
        yield confirmed(number, turn)

    made = agent({"generator": generator, "async": awaited, "async generator": both}[kind])
    assert run(made, "yes", after=run(made, data={"number": 4})).data == [4]


def test_bad_uses_of_agent_and_skill_are_named():
    orders = shop()
    with pytest.raises(SetupError, match="two skills named 'note'"):
        orders.skill(id="note")(lambda turn: None)
    with pytest.raises(SetupError, match="Did you mean 'tags'"):
        orders.skill(tag=["a"])(lambda turn: None)
    with pytest.raises(SetupError, match="by keyword"):
        orders.skill("refund")
    with pytest.raises(SetupError, match="Did you mean 'project'"):
        Agent("a", projekt="b")
    with pytest.raises(SetupError, match="has no skill"):
        run(Agent("a"))


def test_pydantic_is_not_imported_for_those_who_do_not_use_it():
    script = (
        "import sys, decimal, meshgate, meshgate.testing\n"
        "@meshgate.agent\n"
        "def double(amount: decimal.Decimal) -> decimal.Decimal: return amount * 2\n"
        "print(meshgate.testing.run(double, data={'amount': '2'}).data, 'pydantic' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True)
    assert done.stdout == "['4'] False\n", done.stderr
