"""Takes a typed function's arguments from a message. Wrong ones reject the task, naming the field."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from meshgate.agents.typed.codecs import Mismatch
from meshgate.agents.typed.signatures import TypedSignature
from meshgate.client.files import File
from meshgate.errors import Refused, Rejected
from meshgate.wire import json
from meshgate.wire.content import distinct_names
from meshgate.wire.schemas import outline
from meshgate.wire.text import did_you_mean, printable, quoted
from meshgate.wire.tools import InlineFile

if TYPE_CHECKING:
    from meshgate.agents.turn import Turn

KEPT = "meshgate.arguments"  # in `turn.state`: those of a call that has asked a question


class Arguments:
    """Those of one call. `given` is their JSON, and `values` is what the function gets."""

    def __init__(self, signature: TypedSignature, turn: "Turn") -> None:
        self._signature, self._turn = signature, turn
        self.given = self._given()
        self.values: dict[str, Any] = dict.fromkeys(signature.turns, turn)
        for name in self.given:
            if name not in signature.values and name not in signature.files:
                hint = did_you_mean(name, [*signature.values, *signature.files])
                raise self._rejected(f"There is no argument {quoted(name)}.{hint}")
        for name in signature.values:
            self._take_value(name)
        if signature.files:
            self._take_files()

    def _given(self) -> dict[str, Any]:
        signature, turn = self._signature, self._turn
        kept: dict[str, Any] | None = turn.state.get(KEPT)
        if signature.text and (turn.text or not turn.data):
            absent = not turn.text and not signature.values[signature.text].required
            return (kept or {}) | ({} if absent else {signature.text: turn.text})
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
        if name not in self.given:
            if required:
                raise self._rejected(f"{name}: is required.")
            return
        try:
            self.values[name] = codec.load(self.given[name])
        except Mismatch as error:
            if required or self.given[name] is not None:  # models write null for what they leave out
                raise self._rejected(f"{name}{error.path[:200]}: {str(error)[:300].rstrip('.')}.") from None

    def _take_files(self) -> None:
        """A file is in the arguments, or else it is the next file of the message."""
        sent = list(self._turn.files)
        for name, (many, required) in self._signature.files.items():
            if (inline := self.given.get(name)) is not None:
                files = self._written(name, inline, many)
            else:
                files, sent = (sent, []) if many else (sent[:1], sent[1:])
            if files or (many and required):
                self.values[name] = files if many else files[0]
            elif required:
                raise self._rejected(f"{name}: is required. Attach a file.")
        if sent and not self._signature.turns:
            raise self._rejected(f"There is no parameter for the file {quoted(sent[0].name)}.")

    def _written(self, name: str, inline: Any, many: bool) -> list[File]:
        """On disk until the turn ends, as the files of a message are."""
        try:
            files = (
                msgspec.convert(inline, list[InlineFile]) if many else [msgspec.convert(inline, InlineFile)]
            )
        except msgspec.ValidationError as error:
            raise self._rejected(
                f"{name}: {str(error)[:300]}. A file is a name, with text or base64."
            ) from None
        folder = tempfile.TemporaryDirectory(prefix="meshgate-", ignore_cleanup_errors=True)
        self._turn._run.cleanups.append(folder.cleanup)
        written = []
        for file, safe_name in zip(files, distinct_names([file.name for file in files]), strict=True):
            (path := Path(folder.name, safe_name)).write_bytes(file.content)
            written.append(File(safe_name, path=path, media_type=file.media_type))
        return written

    def _rejected(self, fault: str) -> Rejected:
        schema = self._signature.input_schema
        takes = "text" if schema is None else f"({outline(schema)})"
        return Rejected(printable(f"{fault} The skill {self._turn.skill} takes {takes}."))
