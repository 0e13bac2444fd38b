"""A Google ADK agent. Needs google-adk[openai] and OPENAI_API_KEY, or the name and key of a Gemini model."""

from google.adk import Agent, Runner
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.sessions import InMemorySessionService
from google.adk.tools import ToolContext
from google.genai.types import UserContent

from meshgate import Failed, InputRequired, Turn, agent


def ask_caller(question: str, tool_context: ToolContext) -> dict:
    """Asks the caller for what you need to know."""
    tool_context.actions.skip_summarization = True  # ends the run
    return {"question": question}


assistant = Agent(name="assistant", model="gpt-4o-mini", tools=[ask_caller])
sessions = InMemorySessionService()
runner = Runner(app_name="assistant", agent=assistant, session_service=sessions, auto_create_session=True)


@agent
async def adk_agent(turn: Turn):
    config, questions = RunConfig(streaming_mode=StreamingMode.SSE), []
    key, message = turn.session_id, UserContent(turn.text)
    async for event in runner.run_async(user_id=key, session_id=key, new_message=message, run_config=config):
        if event.error_code:
            raise Failed(f"The model stopped with {event.error_code}.")
        if event.partial and event.content:
            yield "".join(part.text for part in event.content.parts if part.text and not part.thought)
        questions += [one.response for one in event.get_function_responses() if one.name == "ask_caller"]
    if questions:
        raise InputRequired(questions[0]["question"])
