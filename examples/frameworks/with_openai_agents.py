"""An agent of the OpenAI Agents SDK. Needs openai-agents and OPENAI_API_KEY."""

from agents import Agent, Runner, SQLiteSession, function_tool, set_default_openai_api

from meshgate import InputRequired, Turn, agent


@function_tool
def ask_caller(question: str) -> str:
    """Asks the caller for what you need to know."""
    return question


set_default_openai_api("chat_completions")  # which local servers have too
assistant = Agent("assistant", model="gpt-4o-mini", tools=[ask_caller])
assistant.tool_use_behavior = {"stop_at_tool_names": ["ask_caller"]}


@agent
async def openai_agent(turn: Turn):
    session = SQLiteSession(turn.session_id, "conversations.db")
    run = Runner.run_streamed(assistant, turn.text, session=session)
    try:
        async for event in run.stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                yield event.data.delta
    finally:
        run.cancel()  # or a cancelled task's run would go on
        session.close()
    if any(item.type == "tool_call_item" and item.raw_item.name == "ask_caller" for item in run.new_items):
        raise InputRequired(run.final_output)
