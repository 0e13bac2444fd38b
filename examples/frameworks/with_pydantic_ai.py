"""A pydantic-ai agent. Needs pydantic-ai-slim[openai] and OPENAI_API_KEY."""

from pydantic import BaseModel
from pydantic_ai import Agent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta, ToolOutput

from meshgate import InputRequired, Turn, agent


class Question(BaseModel):
    """Asks the caller for what you need to know."""

    question: str


assistant = Agent("openai-chat:gpt-4o-mini", output_type=[str, ToolOutput(Question, name="ask_caller")])
histories = {}


@agent
async def pydantic_agent(turn: Turn):
    async with assistant.run_stream_events(turn.text, message_history=histories.get(turn.session_id)) as run:
        async for event in run:
            match event:
                case PartStartEvent(part=TextPart(content=text)):
                    yield text
                case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                    yield text
    histories[turn.session_id] = event.result.all_messages()  # the last event has the result
    if isinstance(event.result.output, Question):
        raise InputRequired(event.result.output.question)
