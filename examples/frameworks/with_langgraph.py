"""A LangGraph agent. Needs langchain, langchain-openai and OPENAI_API_KEY."""

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from meshgate import InputRequired, Turn, agent


def ask_caller(question: str) -> str:
    """Asks the caller for what you need to know."""
    return interrupt(question)


graph = create_agent("openai:gpt-4o-mini", tools=[ask_caller], checkpointer=InMemorySaver())


@agent
def langgraph_agent(turn: Turn):
    config = {"configurable": {"thread_id": turn.session_id}}
    asked = graph.get_state(config).interrupts
    given = Command(resume={asked[0].id: turn.text}) if asked else {"messages": [("user", turn.text)]}
    for chunk, about in graph.stream(given, config, stream_mode="messages"):
        if about["langgraph_node"] == "model":
            yield chunk.text
    if asked := graph.get_state(config).interrupts:
        raise InputRequired(asked[0].value)
