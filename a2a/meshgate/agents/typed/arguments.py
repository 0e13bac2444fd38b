"""Takes a typed function's arguments from a message. Wrong ones reject the task, naming the field."""

from typing import TYPE_CHECKING, Any

import msgspec

from meshgate.agents.parts import file_parts
from meshgate.agents.typed import kept_files
from meshgate.agents.typed.codecs import Mismatch
from meshgate.agents.typed.signatures import TypedSignature
from meshgate.errors import Refused, Rejected
from meshgate.wire import json
from meshgate.wire.a2a import Part
from meshgate.wire.schemas import outline
from meshgate.wire.text import did_you_mean, printable, quoted
from meshgate.wire.tools import InlineFile

if TYPE_CHECKING:
    from meshgate.agents.turn import Turn

KEPT = "meshgate.arguments"  # in `turn.state`: those of a call that has asked a question


class Arguments:
    """The arguments of one call. `values` is what the function gets."""

    def __init__(self, signature: TypedSignature, turn: "Turn") -> None:
        self._signature, self._turn = signature, turn
        self._given = self._as_json()
        self._file_parts: dict[str, list[Part]] = {}
        self.values: dict[str, Any] = dict.fromkeys(signature.turns, turn)
        for name in self._given:
            if name not in signature.values and name not in signature.files:
                hint = did_you_mean(name, [*signature.values, *signature.files])
                raise self._rejected(f"There is no argument {quoted(name)}.{hint}")
        for name in signature.values:
            self._take_value(name)
        if signature.files:
            self._take_files()

    def keep(self) -> None:
        """Stores them in the task's state, for the call that the answer to a question makes."""
        files = self._signature.files
        self._turn.state[KEPT] = {name: value for name, value in self._given.items() if name not in files}
        kept_files.keep(self._file_parts, self._turn)

    def _as_json(self) -> dict[str, Any]:
        signature, turn = self._signature, self._turn
        kept: dict[str, Any] | None = turn.state.get(KEPT)
        if signature.text and (turn.text or not turn.data):
            needed = signature.values[signature.text].required and signature.text not in (kept or {})
            return (kept or {}) | ({signature.text: turn.text} if turn.text or needed else {})
        if kept is None:
            return self._sent()
        try:  # an answer may add to the arguments or change them, or be for the function to read
            known = [*signature.values, *signature.files]
            return kept | {name: value for name, value in self._sent().items() if name in known}
        except Rejected:
            return kept

    def _sent(self) -> dict[str, Any]:
        turn, fault = self._turn, ""
        if turn.data:
            if not isinstance(sent := turn.data[0], dict):
                raise self._rejected("The first data part must be a JSON object of the arguments.")
            return sent
        text = turn.text.removeprefix("\ufeff").strip()
        if not text or not self._signature.values:
            return {}
        if text.startswith("{"):
            try:
                decoded: dict[str, Any] = json.decode(text.encode())
                return decoded
            except Refused as error:
                fault = " " + str(error).replace("The body", "The text")
        raise self._rejected(f"Send the arguments as a JSON object, in a data part or as the text.{fault}")

    def _take_value(self, name: str) -> None:
        codec, required = self._signature.values[name]
        if name not in self._given:
            if required:
                raise self._rejected(f"{name}: is required.")
            return
        try:
            self.values[name] = codec.load(self._given[name])
        except Mismatch as error:
            if required or self._given[name] is not None:  # models write null for what they leave out
                raise self._rejected(f"{name}{error.path[:200]}: {str(error)[:300].rstrip('.')}.") from None

    def _take_files(self) -> None:
        """A file is in the arguments; or else it is the message's next, or was kept from before a question.

        The files of an answer go first to the parameters that have none yet.
        """
        turn, wanted = self._turn, self._signature.files
        kept = kept_files.of(turn)
        sent = list(zip(file_parts(turn._run.start.message.parts), turn.files, strict=True))
        for name in sorted(wanted, key=kept.__contains__):
            many, required = wanted[name]
            if (inline := self._given.get(name)) is not None:
                parts = self._inline(name, inline, many)
                files = kept_files.opened(parts, turn)
            elif sent:
                taken, sent = (sent, []) if many else (sent[:1], sent[1:])
                parts, files = [part for part, _ in taken], [file for _, file in taken]
            else:
                parts = kept.get(name, [])
                files = kept_files.opened(parts, turn)
            if files:
                self._file_parts[name] = parts
            if files or (many and required):
                self.values[name] = files if many else files[0]
            elif required:
                raise self._rejected(f"{name}: is required. Attach a file.")
        if sent and not self._signature.turns:
            raise self._rejected(f"There is no parameter for the file {quoted(sent[0][1].name)}.")

    def _inline(self, name: str, inline: Any, many: bool) -> list[Part]:
        try:
            files = (
                msgspec.convert(inline, list[InlineFile]) if many else [msgspec.convert(inline, InlineFile)]
            )
        except msgspec.ValidationError as error:
            raise self._rejected(
                f"{name}: {str(error)[:300]}. A file is a name, with text or base64."
            ) from None
        return [Part(raw=file.content, filename=file.name, media_type=file.media_type) for file in files]

    def _rejected(self, fault: str) -> Rejected:
        schema = self._signature.input_schema
        takes = "text" if schema is None else f"({outline(schema)})"
        return Rejected(printable(f"{fault} The skill {self._turn.skill} takes {takes}."))
