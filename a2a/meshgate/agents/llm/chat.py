"""`chat_agent`: a chat model as an agent."""

import functools
import os
from collections.abc import Callable, Generator, Iterator, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, cast

from meshgate.agents.definition import CommonOptions, agent, name_from
from meshgate.agents.llm import conversation
from meshgate.agents.llm.conversation import Chat
from meshgate.agents.llm.endpoint import find_endpoint
from meshgate.agents.llm.prompt import Prompt, shortened
from meshgate.agents.llm.skills import Skills
from meshgate.agents.turn import Turn
from meshgate.client.tools import Tool
from meshgate.errors import Failed, MeshgateError, SetupError
from meshgate.wire import json
from meshgate.wire.text import did_you_mean, quoted

if TYPE_CHECKING:
    from meshgate.agents.llm.model import Model

MAX_RESULT_CHARACTERS = 100_000  # of one tool call
CUT_NOTICE = "\n\n[The answer was cut short at the model's token limit.]"

T = TypeVar("T")

_ON_MESH = (
    "You are {name}, a member of a team. Each message reaches you as one line of JSON. "
    "Answer in plain text: it goes back to the sender by itself."
)


def chat_agent(
    model: str,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    instructions: str = "",
    skills: str | os.PathLike[str] | None = None,
    tools: bool = True,
    max_steps: int = 12,
    memory: int = 60_000,
    request: Mapping[str, Any] | None = None,
    **options: Unpack[CommonOptions],
) -> Callable[[Turn], Iterator[str]]:
    """Answers with `model`, on OpenAI or on any compatible server at `base_url`.

    `skills` is a folder with `SKILL.md` files. With `tools` it may call `turn.tools`, in up to `max_steps`
    requests a turn. It is shown the last `memory` characters of the conversation. `request` holds further
    fields for each request, such as `temperature`. The other options are those of `@agent`.
    """
    _check(model, max_steps, memory)
    endpoint = find_endpoint(base_url, api_key)
    library = Skills(skills)

    @functools.cache
    def connect() -> "Model":
        from meshgate.agents.llm.model import Model

        return Model(model, endpoint, request or {})

    def chat(turn: Turn) -> Iterator[str]:
        system, earlier = _system(turn, instructions, library), conversation.recall(turn, memory)
        prompt = Prompt(system, earlier, [conversation.opening(turn)])
        offered = {**turn.tools, **library.tools()} if tools else {}
        yield from _converse(turn, connect(), prompt, offered, max_steps)
        conversation.remember(turn, [*prompt.earlier, prompt.current], memory)

    defaults: CommonOptions = {"name": name_from(model), "description": f"Answers with the model {model}."}
    return agent(chat, skills=library.listed, **(defaults | options))


def _converse(
    turn: Turn, model: "Model", prompt: Prompt, tools: Mapping[str, Tool], steps: int
) -> Iterator[str]:
    """Adds to the prompt's current exchange all that is said."""
    spoke = False
    for steps_left in reversed(range(steps)):
        answer, has_text, cut = yield from _set_apart(model.answer(prompt, tools), "\n\n" if spoke else "")
        prompt.current.append(answer)
        spoke |= has_text
        if "tool_calls" not in answer:
            if cut and not spoke:
                raise Failed("The model reached its token limit before it had written any answer.")
            yield CUT_NOTICE if cut else ""
            return
        if not steps_left:
            raise Failed(f"The model was still calling tools after {steps} steps, which is its max_steps.")
        calls = answer["tool_calls"]
        for call in calls:
            yield ""  # a cancelled turn ends here
            result = _result(call["function"], tools, cut=cut and call is calls[-1])
            prompt.current.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        if arrived := turn.inbox():
            prompt.current.append(conversation.from_mesh(arrived))


def _set_apart(texts: Generator[str, None, T], gap: str) -> Generator[str, None, T]:
    """Puts `gap` before the first text."""
    try:
        while not (text := next(texts)):
            yield text
        yield gap + text
    except StopIteration as stop:
        return cast(T, stop.value)
    return (yield from texts)


def _result(function: Chat, tools: Mapping[str, Tool], *, cut: bool) -> str:
    """Runs a tool call. Arguments that are not a JSON object become `{}`, or servers refuse to see them."""
    name, given = function["name"], function["arguments"]
    if not _is_object(given):
        function["arguments"] = "{}"
        if cut:
            return "Error: The call was cut short at your token limit, and was not run. Make it shorter."
        if given.strip():
            return f"Error: The arguments are not valid JSON, or not an object: {quoted(given, 500)}"
    if name not in tools:
        return f"Error: There is no tool {quoted(name)}.{did_you_mean(name, tools)}"
    return shortened(tools[name].answer(function["arguments"]), MAX_RESULT_CHARACTERS)


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.decode(text.encode()), dict)
    except (MeshgateError, UnicodeEncodeError):
        return False


def _system(turn: Turn, instructions: str, skills: Skills) -> list[Chat]:
    picked = turn.skill if turn.metadata.get("skill") else None
    on_mesh = _ON_MESH.format(name=turn.agent_name) if turn.on_mesh else ""
    text = "\n\n".join(filter(None, [instructions, on_mesh, *skills.prompt(picked)]))
    return [{"role": "system", "content": text}] if text else []


def _check(model: str, max_steps: int, memory: int) -> None:
    if not (find_spec("openai") and find_spec("yaml")):
        raise SetupError("chat_agent needs meshgate's llm extra. Install it with: pip install openai pyyaml")
    if not (isinstance(model, str) and model):
        raise SetupError('chat_agent needs the name of a model, as in chat_agent(model="llama3.2").')
    if not (isinstance(max_steps, int) and isinstance(memory, int) and max_steps >= 1 and memory >= 0):
        raise SetupError("In chat_agent, max_steps is a whole number from 1, and memory one from 0.")
