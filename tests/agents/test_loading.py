"""`@agent`, and finding agents in files."""

import functools
import inspect
import json
import subprocess
import sys
import textwrap

import pytest

from meshgate import agent
from meshgate.agents.definition import by_name
from meshgate.errors import SetupError
from meshgate.testing import run
from tests.support.hubs import MESHGATE, clean_env

HEAD = "from meshgate import agent\n"
SKILLED = "from meshgate import Agent\nshop = Agent('orders')\n@shop.skill\ndef find(number: int): ...\n"


def one(name):
    return f"@agent\ndef {name}(turn): return 'hi'\n"


def test_a_decorated_function_is_the_same_function():
    def greet(turn):
        """Greets.

        Warmly."""
        return turn

    assert agent(greet) is greet
    assert inspect.isfunction(greet)
    preset = by_name([greet])["greet"].preset
    assert (preset.description, preset.concurrency) == ("Greets.\n\nWarmly.", 32)


def test_one_function_or_any_callable_makes_several_agents():
    def greet(turn, word="hi"):
        return word

    first, second = (
        agent(name="a")(greet),
        agent(name="b", skills=["x", {"id": "y", "input_modes": ["a/b"]}])(greet),
    )
    third = agent(functools.partial(greet, word="ho"), name="c")
    agents = by_name([first, second, third])
    assert list(agents) == ["a", "b", "c"]
    assert [(skill.id, skill.input_modes) for skill in agents["b"].preset.skills] == [
        ("x", []),
        ("y", ["a/b"]),
    ]
    assert run(third).text == "ho"


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"projekt": "a"}, "Did you mean 'project'"),
        ({"name": "two words"}, "not a valid member name"),
        ({"name": "_private"}, "name="),
        ({"project": "a/b"}, "not a valid project name"),
        ({"timeout": "10"}, "timeout='10'"),
        ({"timeout": -1}, "timeout must be"),
        ({"timeout": float("nan")}, "timeout must be"),
        ({"retries": -1}, "retries must be"),
        ({"concurrency": 0}, "concurrency must be"),
        ({"concurrency": True}, "Expected `int`"),
        ({"description": "\ud800"}, "description="),
        ({"skills": "chat"}, "Expected `array`"),
        ({"skills": [{"name": "a"}]}, "`id`"),
        ({"skills": ["a", "a"]}, "id of its own"),
        ({"skills": [{"id": "a", "input_schema": {"type": "string"}}]}, '"type": "object"'),
        ({"input_modes": ["text"]}, "media types"),
        ({"versions": ["2.0"]}, '"1.0", "0.3"'),
        ({"versions": []}, '"1.0", "0.3"'),
        ({"durable": "yes"}, "Expected `bool`"),
        ({"schedule": "61 * * * *"}, "bad minute. Write a cron line"),
        ({"schedule": "@daily"}, "wrong number of fields. Write a cron line"),
        ({"schedule": "0 0 30 2 *"}, "bad day-of-month"),
        ({"schedule": "0 0 */31 * 1#2"}, "never due"),
        ({"schedule": "0 8 * * *", "timezone": "berlin"}, "Did you mean 'Europe/Berlin'"),
        ({"schedule": "0 8 * * *", "timezone": "Europe/Berlim"}, "Did you mean 'Europe/Berlin'"),
        ({"schedule": "0 8 * * *", "timezone": "Europe"}, "tz database"),
        ({"schedule": "0 8 * * *", "timezone": "../x"}, "tz database"),
        ({"timezone": "UTC"}, "Add one"),
        ({"extensions": "urn:a"}, "Expected `array`"),
        ({"extensions": ["units"]}, "URI of its own"),
        ({"extensions": ["urn:a,b"]}, "URI of its own"),
        ({"extensions": ["urn:a", {"uri": "urn:a"}]}, "URI of its own"),
        ({"extensions": [{"url": "urn:a"}]}, "unknown field `url`"),
    ],
)
def test_bad_options_are_named(options, said):
    with pytest.raises(SetupError, match=said):
        agent(**{"name": "fine"} | options)(lambda turn: "hi")


def test_the_options_reach_the_preset():
    options = {"durable": True, "schedule": "0 8 * * 1-5", "timezone": "Europe/Berlin", "broadcasts": False}
    extensions = ["urn:a", {"uri": "https://example.com/b", "required": True}]
    digest = agent(name="digest", extensions=extensions, **options)(lambda turn: "hi")
    preset = by_name([digest])["digest"].preset
    assert {name: getattr(preset, name) for name in options} == options
    assert [(one.uri, one.required) for one in preset.extensions] == [
        ("urn:a", False),
        ("https://example.com/b", True),
    ]


def test_bad_uses_are_named():
    with pytest.raises(SetupError, match="by keyword"):
        agent("shout")
    with pytest.raises(SetupError, match=r"the parameter 'one'.*no annotation"):
        agent(lambda one, two: "hi")
    with pytest.raises(SetupError, match="not an agent"):
        run(lambda turn: "hi")


def write(folder, files):
    for name, source in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(textwrap.dedent(source))


@pytest.mark.parametrize(
    ("files", "sources", "names"),
    [
        ({"a.py": HEAD + one("x") + one("y")}, ["a.py", "./a.py"], ["x", "y"]),
        ({"a.py": HEAD + one("x") + one("y")}, ["a.py:y"], ["y"]),
        ({"p/__init__.py": "", "p/m.py": HEAD + one("x") + one("y")}, ["p.m:x"], ["x"]),
        (
            {"d/a.py": HEAD + "from b import y\n" + one("x"), "d/b.py": HEAD + one("y")},
            ["d/b.py", "d/a.py"],
            ["y", "x"],
        ),
        ({"d/a.py": HEAD + one("x"), "e/a.py": HEAD + one("y")}, ["d/a.py", "e/a.py"], ["x", "y"]),
        ({"email.py": HEAD + "import requests\n" + one("x")}, ["email.py"], ["x"]),
        ({"my agents.v2.py": HEAD + one("x")}, ["my agents.v2.py"], ["x"]),
        ({"a.py": HEAD + "for n in 'xy': agent(name=n)(lambda turn: 'hi')"}, ["a.py"], ["x", "y"]),
        ({"a.py": "import meshgate\nmeshgate.command_agent(['cat'])"}, ["a.py"], ["cat"]),
        ({"a.py": HEAD + SKILLED + one("x")}, ["a.py"], ["orders", "x"]),
        ({"a.py": HEAD + SKILLED + one("x")}, ["a.py:orders"], ["orders"]),
    ],
)
def test_agents_are_found(tmp_path, files, sources, names):
    write(tmp_path, files)
    script = (
        "import sys, json; from meshgate.agents.loader import load; print(json.dumps([*load(sys.argv[1:])]))"
    )
    done = subprocess.run([sys.executable, "-P", "-c", script, *sources], cwd=tmp_path, capture_output=True)
    assert json.loads(done.stdout or "null") == names, done.stderr


@pytest.mark.parametrize(
    ("files", "source", "said"),
    [
        ({}, "a.py", ["no file or module 'a.py'"]),
        ({}, "no.such", ["no file or module 'no.such'"]),
        ({"a.py": "x = 1"}, "a.py", ["has no agent", "@agent"]),
        ({"a.py": HEAD + one("shout")}, "a.py:shuot", ["Did you mean 'shout'"]),
        ({"a.py": HEAD + one("x") + one("x")}, "a.py", ["Two agents are named 'x'", "a.py:2", "a.py:4"]),
        ({"a.py": "\ndef f(:"}, "a.py", ["a.py, line 2: SyntaxError"]),
        ({"a.py": "import nowhere"}, "a", ["a.py, line 1", "'nowhere'", "Install it"]),
        ({"a.py": "import b", "b.py": "\n\n1 / 0"}, "a.py", ["b.py, line 3: ZeroDivisionError"]),
        ({"a.py": "import meshgate\nmeshgate.Agent('bare')"}, "a.py", ["'bare'", "a.py:2", "has no skill"]),
        ({"a.py": HEAD + "@agent\ndef f(x: int, y): ..."}, "a.py", ["a.py, line 2", "parameter 'y'"]),
        ({"a.py": "raise SystemExit(0)"}, "a.py", ["a.py, line 1", "__main__"]),
        ({"a.py": HEAD + "@agent(timeot=1)\ndef f(turn): ..."}, "a.py", ["a.py, line 2", "'timeout'"]),
    ],
)
def test_a_bad_file_stops_the_worker_with_one_line(tmp_path, files, source, said):
    write(tmp_path, files)
    command = [*MESHGATE, "worker", source, "--home", "home"]
    done = subprocess.run(command, cwd=tmp_path, env=clean_env(), capture_output=True, text=True, timeout=60)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1), done.stderr
    assert all(text in done.stderr for text in said), done.stderr
