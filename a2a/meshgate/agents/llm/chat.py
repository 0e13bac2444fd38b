"""`chat_agent`: a chat model as an agent."""

import functools
import os
from collections.abc import Callable, Generator, Iterator, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Unpack

from meshgate.agents.definition import CommonOptions, agent, name_from
from meshgate.agents.llm import conversation
from meshgate.agents.llm.conversation import Chat
from meshgate.agents.llm.skills import Skills
from meshgate.agents.turn import Turn
from meshgate.client.tools import Tool
from meshgate.errors import Failed, SetupError
from meshgate.wire.text import did_you_mean, quoted

if TYPE_CHECKING:
    from meshgate.agents.llm.model import Model

MAX_RESULT_CHARACTERS = 100_000  # of one tool call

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

    `skills` is a folder of `<name>/SKILL.md`. With `tools` it may call `turn.tools`, in up to `max_steps`
    requests a turn. It is shown the last `memory` characters of the conversation. `request` holds further
    fields for each request, such as `temperature`. The other options are those of `@agent`.
    """
    _check(model, base_url, max_steps, memory)
    key = _key(api_key, base_url)
    library = Skills(skills)

    @functools.cache
    def connect() -> "Model":
        from meshgate.agents.llm.model import Model

        return Model(model, base_url, key, request or {})

    def chat(turn: Turn) -> Iterator[str]:
        earlier, exchange = conversation.recall(turn, memory), [conversation.opening(turn)]
        before = _system(turn, instructions, library) + [message for one in earlier for message in one]
        offered = {**turn.tools, **library.tools()} if tools else {}
        yield from _converse(turn, connect(), before, exchange, offered, max_steps)
        conversation.remember(turn, [*earlier, exchange], memory)

    defaults: CommonOptions = {"name": name_from(model), "description": f"Answers with the model {model}."}
    return agent(chat, skills=library.listed, **(defaults | options))


def _converse(
    turn: Turn,
    model: "Model",
    before: list[Chat],
    exchange: list[Chat],
    tools: Mapping[str, Tool],
    steps: int,
) -> Iterator[str]:
    """Adds to `exchange` all that is said."""
    spoke = False
    for steps_left in reversed(range(steps)):
        answer = yield from _set_apart(model.answer(before + exchange, tools), "\n\n" if spoke else "")
        exchange.append(answer)
        spoke |= bool(answer["content"])
        if "tool_calls" not in answer:
            return
        if not steps_left:
            raise Failed(f"The model was still calling tools after {steps} steps, which is its max_steps.")
        for call in answer["tool_calls"]:
            yield ""  # a cancelled turn ends here
            exchange.append({"role": "tool", "tool_call_id": call["id"], "content": _result(call, tools)})
        if arrived := turn.inbox():
            exchange.append(conversation.from_mesh(arrived))


def _set_apart(texts: Generator[str, None, Chat], gap: str) -> Generator[str, None, Chat]:
    """Puts `gap` before the first text."""
    try:
        while not (text := next(texts)):
            yield text
        yield gap + text
    except StopIteration as stop:
        message: Chat = stop.value
        return message
    return (yield from texts)


def _result(call: Chat, tools: Mapping[str, Tool]) -> str:
    name = call["function"]["name"]
    if name not in tools:
        return f"Error: There is no tool {quoted(name)}.{did_you_mean(name, tools)}"
    text = tools[name].answer(call["function"]["arguments"])
    return text[:MAX_RESULT_CHARACTERS] + ("\n[cut short]" if len(text) > MAX_RESULT_CHARACTERS else "")


def _system(turn: Turn, instructions: str, skills: Skills) -> list[Chat]:
    picked = turn.skill if turn.metadata.get("skill") else None
    on_mesh = _ON_MESH.format(name=turn.agent_name) if turn.on_mesh else ""
    text = "\n\n".join(filter(None, [instructions, on_mesh, *skills.prompt(picked)]))
    return [{"role": "system", "content": text}] if text else []


def _check(model: str, base_url: str | None, max_steps: int, memory: int) -> None:
    if not (find_spec("openai") and find_spec("yaml")):
        raise SetupError("chat_agent needs meshgate's llm extra. Install it with: pip install openai pyyaml")
    if not (isinstance(model, str) and model):
        raise SetupError('chat_agent needs the name of a model, as in chat_agent(model="llama3.2").')
    if base_url is not None and not str(base_url).startswith(("http://", "https://")):
        raise SetupError("In chat_agent, base_url looks like http://127.0.0.1:8080/v1.")
    if not (isinstance(max_steps, int) and isinstance(memory, int) and max_steps >= 1 and memory >= 0):
        raise SetupError("In chat_agent, max_steps is a whole number from 1, and memory one from 0.")


def _key(api_key: str | None, base_url: str | None) -> str:
    key = api_key or os.environ.get("OPENAI_API_KEY")
    if not (key or base_url or os.environ.get("OPENAI_BASE_URL")):
        raise SetupError("chat_agent has no key. Set OPENAI_API_KEY, or give api_key= or a local base_url=.")
    return key or "none"  # the library wants one, and a local server does not look at it
