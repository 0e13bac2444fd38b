"""An exception as JSON, and back again, so that a replay meets the error that the first run met."""

import traceback
from contextlib import suppress
from typing import Any

import msgspec

from meshgate.agents.results import Unsendable, to_json
from meshgate.agents.runtime.run import read_back
from meshgate.wire.text import printable

_MAX_CHARACTERS = 8000
_MAX_ATTRIBUTES = 32


class StoredError(msgspec.Struct):
    """An exception in a journal. What it held that is not JSON is None."""

    types: list[tuple[str, str]]  # the module and name of its class, then those of its bases
    text: str
    args: list[Any]
    attributes: dict[str, Any]
    traceback: str

    @classmethod
    def of(cls, error: Exception) -> "StoredError":
        attributes = list(vars(error).items())[:_MAX_ATTRIBUTES]
        return cls(
            [_name(kind) for kind in type(error).__mro__ if issubclass(kind, Exception)],
            str(error)[:_MAX_CHARACTERS].encode(errors="backslashreplace").decode(),
            [_kept(value) for value in error.args[:_MAX_ATTRIBUTES]],
            {name: _kept(value) for name, value in attributes if not name.startswith("__")},
            printable("".join(traceback.format_exception(error))[-_MAX_CHARACTERS:]),
        )

    def rebuilt(self, original: Exception | None = None) -> Exception:
        """Of the nearest class that is loaded and can be made. No module is imported for it."""
        classes = {_name(kind): kind for kind in type(original).__mro__} if original else _loaded_classes()
        for name in self.types:
            with suppress(Exception):
                return self._as(classes[name])
        return Exception(self.text)

    def _as(self, kind: Any) -> Exception:
        error = self._filled(kind)
        with suppress(Exception):
            if str(error) == self.text:
                return error
        names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__, "_stands_in": True}
        return self._filled(type(kind.__name__, (kind,), names | {"__str__": lambda _: self.text}))

    def _filled(self, kind: Any) -> Exception:
        """`__init__` is passed over, since it need not take what it leaves in `args`."""
        error: Exception = kind.__new__(kind, *self.args)
        error.args = tuple(self.args)
        vars(error).update(self.attributes)
        return error


def _name(kind: type) -> tuple[str, str]:
    return kind.__module__, kind.__qualname__


def _loaded_classes() -> dict[tuple[str, str], type]:
    """Of two with one name, as a function makes on each call, the newer."""
    kinds: list[type] = [Exception]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    return {_name(kind): kind for kind in kinds if "_stands_in" not in vars(kind)}


def _kept(value: object) -> object:
    try:
        data = to_json(value)
        return read_back(data) if len(data) <= _MAX_CHARACTERS else None
    except Unsendable:
        return None
