"""The messages of one request, and the ways to cut them down when the server refuses them."""

from dataclasses import dataclass

from meshgate.agents.llm.conversation import Chat, Exchange, text_size

MIN_RESULT_CHARACTERS = 400  # a tool's result is never shortened below this

_ESSENTIAL = {"role", "content", "tool_calls", "tool_call_id"}
_CUT = "\n[cut short]"


@dataclass
class Prompt:
    """What a model is shown: the system prompt, earlier exchanges, and this turn's."""

    system: list[Chat]
    earlier: list[Exchange]
    current: Exchange

    def messages(self) -> list[Chat]:
        return [*self.system, *self._earlier_messages(), *self.current]

    def shorten(self) -> bool:
        """Halves the earlier exchanges or this turn's tool results, whichever are longer, if any are left."""
        results = [
            message
            for message in self.current
            if message["role"] == "tool" and len(message["content"]) > 2 * MIN_RESULT_CHARACTERS
        ]
        if text_size(results) > text_size(self._earlier_messages()):
            limit = max(len(message["content"]) for message in results) // 2
            for message in results:
                message["content"] = shortened(message["content"], limit)
        elif self.earlier:
            self.earlier = self.earlier[(len(self.earlier) + 1) // 2 :]
        else:
            return False
        return True

    def drop_fields(self, names: set[str]) -> bool:
        """Takes these of the server's own fields off its messages. False if none had any."""
        found = [(one, name) for one in self.messages() for name in one.keys() & names - _ESSENTIAL]
        for message, name in found:
            del message[name]
        return bool(found)

    def _earlier_messages(self) -> list[Chat]:
        return [message for exchange in self.earlier for message in exchange]


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + _CUT
