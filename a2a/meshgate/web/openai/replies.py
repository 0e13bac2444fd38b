"""A task's output as the text of a chat message, whole or as it comes."""

import base64
import re
from urllib.parse import quote

from msgspec import UNSET

from meshgate.errors import Refused
from meshgate.wire import a2a, states
from meshgate.wire.json import encode


class TaskUnsuccessful(Refused):
    """The task was accepted and gave no answer. The same request must not be repeated by a library."""

    def __init__(self, message: str, code: str, status: int) -> None:
        super().__init__(message)
        self.code, self.status = code, status


def reply_text(task: a2a.Task) -> str:
    """Its output, then its closing message or question. Raises `TaskUnsuccessful`."""
    said = task.status.message.parts if task.status.message else []
    if (state := task.status.state) in states.UNSUCCESSFUL:
        why = a2a.text_of(said) or f"The task was {states.plain(state)}."
        raise TaskUnsuccessful(why, f"task_{states.plain(state)}", 400 if state == states.REJECTED else 500)
    made = [part for artifact in task.artifacts or () for part in artifact.parts]
    return "\n".join(filter(None, map(_as_text, made + said)))


class Deltas:
    """Text that is sent cannot be taken back, so only the first artifact goes out as it comes."""

    def __init__(self) -> None:
        self._sent: list[str] = []
        self._artifact: str | None = None
        self._live = True  # until a chunk replaces the artifact, as when its task starts again
        self._run: str | None = None  # the media type of the text that the next chunk may continue

    def add(self, chunk: a2a.ArtifactUpdate) -> str:
        """What can be sent of this chunk now. It is joined as `wire.fold` joins it."""
        if self._artifact is None:
            self._artifact = chunk.artifact.artifact_id
        elif self._artifact != chunk.artifact.artifact_id:
            return ""
        elif not chunk.append:
            self._live = False
        parts = chunk.artifact.parts
        run = parts[0].media_type if len(parts) == 1 and parts[0].text is not None else None
        if not self._live or not (text := "\n".join(filter(None, map(_as_text, parts)))):
            self._run = run if run == self._run else None
            return ""
        if self._sent and (run is None or run != self._run):
            text = "\n" + text
        self._run = run
        self._sent.append(text)
        return text

    def rest(self, whole: str) -> str:
        sent = "".join(self._sent)
        if not whole.startswith(sent):
            why = "The agent started again and gave another answer, so what was sent is void. Ask again."
            raise TaskUnsuccessful(why, "task_restarted", 500)
        return whole[len(sent) :]


def _as_text(part: a2a.Part) -> str:
    """Data is JSON, and a file is a Markdown link or image."""
    if part.text is not None:
        return part.text
    if part.data is not UNSET:
        return encode(part.data).decode()
    media_type = part.media_type or "application/octet-stream"
    label = re.sub(r"([\\`*_\[\]<>])", r"\\\1", " ".join(part.filename.split())) or "file"
    target = quote(f"data:{media_type};base64," if part.url is None else part.url, safe=":/?#@!$&*+,;=%[]")
    content = base64.b64encode(part.raw or b"").decode()
    return f"{'!' if media_type.startswith('image/') else ''}[{label}]({target}{content})"
