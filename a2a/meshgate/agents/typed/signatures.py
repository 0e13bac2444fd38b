"""Reads a function's signature: which parameters take the turn, files or JSON, and what it returns."""

import functools
import inspect
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from inspect import Parameter
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, NamedTuple, Never, NoReturn, Union, get_args, get_origin, get_type_hints

from meshgate.agents.results import Artifact, Reply
from meshgate.agents.typed.codecs import Codec, Mismatch, Schema, codec_for, to_builtins
from meshgate.client.files import File
from meshgate.errors import SetupError
from meshgate.wire.json import encode
from meshgate.wire.tools import INLINE_FILE, REQUIRED_FILE

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_SENT_AS_THEY_ARE = (str, File, Artifact, Reply, Any, object, NoReturn, Never)
_TYPES = (
    "Use str, int, float, bool, Decimal, datetime, UUID, an enum, a list or dict of them, a dataclass, "
    "a TypedDict, a msgspec or pydantic model, File or Turn."
)


class JsonParameter(NamedTuple):
    codec: Codec
    required: bool


class FileParameter(NamedTuple):
    many: bool
    required: bool


class TypedSignature:
    """What a typed function takes and gives. Making one raises `SetupError`, naming the parameter."""

    def __init__(self, function: Callable[..., Any], names: Mapping[str, Any]) -> None:
        """`names` are those in scope where the function is defined, for annotations that are strings."""
        self._function, self._names = function, names
        self._signature = _written_signature(function)
        self.turns: list[str] = []
        self.files: dict[str, FileParameter] = {}
        self.values: dict[str, JsonParameter] = {}
        self.text = ""  # the lone str parameter, which takes the message's text
        self.returns_nothing = False
        self.positional = [
            (one.name, one.default)
            for one in self._signature.parameters.values()
            if one.kind is Parameter.POSITIONAL_ONLY
        ]
        self._properties: Schema = {}
        self._named: Schema = {}
        for parameter in self._signature.parameters.values():
            with self._refusing(f"the parameter {parameter.name!r}"):
                self._add(parameter)
        if len(self.values) != 1:
            self.text = ""
        with self._refusing("the return type"):
            self.result = self._result()
            self.output_schema = _with_root_inline(self.result.schema("output")) if self.result else None

    @property
    def input_schema(self) -> Schema | None:
        """None for a function that takes just the text."""
        if self.text and not self.files:
            return None
        required = [name for name, one in self.values.items() if one.required]
        schema = {"type": "object", "properties": self._properties, "required": required}
        return schema | {"additionalProperties": False} | ({"$defs": self._named} if self._named else {})

    def _add(self, parameter: Parameter) -> None:
        name, required = parameter.name, parameter.default is Parameter.empty
        if parameter.kind in _VARIADIC:
            raise SetupError("it stands for any number of arguments. Name each, or take one list or dict.")
        if _is_turn(parameter, self._function, self._names):
            self.turns.append(name)
            return
        if parameter.annotation is Parameter.empty:
            raise SetupError(f"it has no annotation. Write its type, as in {name}: str, or {name}: Turn.")
        kind = _resolved(parameter.annotation, self._function, self._names)
        choices = [one for one in _alternatives(kind) if one is not NoneType]
        if choices in ([File], [list[File]]):
            many = choices != [File]
            self.files[name] = FileParameter(many, required)
            schema: Schema = {"type": "array", "items": INLINE_FILE} if many else INLINE_FILE
            about = {"description": "Over A2A, it may instead be sent as the message's file parts."}
            self._properties[name] = schema | about | ({REQUIRED_FILE: True} if required and not many else {})
            return
        self.values[name] = JsonParameter(codec_for(kind), required)
        self._describe(parameter, self.values[name].codec)
        if _alternatives(kind) == [str]:
            self.text = name

    def _describe(self, parameter: Parameter, codec: Codec) -> None:
        schema = codec.schema("input")
        if any(self._named.get(name, one) != one for name, one in schema.get("$defs", {}).items()):
            schema = codec.schema("input", f"{parameter.name}.")  # two types have one name
        self._named |= schema.pop("$defs", {})
        if parameter.default is not Parameter.empty:
            with suppress(Mismatch):
                default = to_builtins(parameter.default)
                if default is None or encode(default) != b"null":  # as NaN and infinity would be written
                    schema["default"] = default
        self._properties[parameter.name] = schema

    def _result(self) -> Codec | None:
        """None unless the function returns exactly one JSON value."""
        if self._signature.return_annotation is Parameter.empty:
            return None
        kind = _resolved(self._signature.return_annotation, self._function, self._names)
        self.returns_nothing = kind is NoneType
        for one in _alternatives(kind):
            origin = get_origin(one) or one
            if one in _SENT_AS_THEY_ARE or one == list[File] or _is_stream(origin):
                return None
        return None if self.returns_nothing else codec_for(kind)

    @contextmanager
    def _refusing(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # pydantic, and an annotation's own code, may raise anything
            cause = str(error).partition("\n")[0].partition(" - please define")[0].rstrip(".")[:300]
            if isinstance(error, NameError):
                cause += ". Define or import it above the function, and not under TYPE_CHECKING"
            advice = "" if isinstance(error, SetupError | NameError) else f" {_TYPES}"
            name = getattr(self._function, "__name__", "the function")
            raise SetupError(f"Cannot describe {what} of {name}: {cause}.{advice}") from None


def read_signature(function: Callable[..., Any], names: Mapping[str, Any]) -> TypedSignature | None:
    """None for a function that takes just the turn."""
    try:
        signature = _written_signature(function)
    except (TypeError, ValueError):
        raise SetupError(f"{function!r:.80} has no signature. Call it from a function of your own.") from None
    first = next(iter(signature.parameters.values()), None)
    if not first or not (
        first.annotation in (Parameter.empty, Any, "Any", "typing.Any") or _is_turn(first, function, names)
    ):
        return TypedSignature(function, names)
    if _takes_one(signature):
        return None
    try:
        return TypedSignature(function, names)
    except SetupError:
        if _takes_one(inspect.signature(function, follow_wrapped=False)):
            return None  # its decorator supplies the other arguments
        raise


def _written_signature(function: Callable[..., Any]) -> inspect.Signature:
    """That of the function under any decorators which pass all their arguments on."""

    def has_its_own(wrapper: Callable[..., Any]) -> bool:
        if not inspect.isfunction(wrapper):  # such as functools.cache makes
            return False
        parameters = inspect.signature(wrapper, follow_wrapped=False).parameters.values()
        return not parameters or any(one.kind not in _VARIADIC for one in parameters)

    if inspect.ismethod(function):
        return inspect.signature(function)
    return inspect.signature(inspect.unwrap(function, stop=has_its_own), follow_wrapped=False)


def _takes_one(signature: inspect.Signature) -> bool:
    try:
        signature.bind(None)
    except TypeError:
        return False
    return True


def _is_turn(parameter: Parameter, function: Callable[..., Any], names: Mapping[str, Any]) -> bool:
    from meshgate.agents.turn import Turn  # which imports the runtime, and so this module

    if parameter.annotation in (Parameter.empty, object):
        return parameter.name == "turn"
    try:
        return Turn in _alternatives(_resolved(parameter.annotation, function, names))
    except NameError as error:  # imported under TYPE_CHECKING
        return error.name == "Turn" or str(parameter.annotation).endswith(".Turn") or parameter.name == "turn"


def _resolved(annotation: Any, function: Any, names: Mapping[str, Any]) -> Any:
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    module = getattr(function, "__globals__", None) or getattr(type(function).__call__, "__globals__", {})
    holder = SimpleNamespace(__annotations__={"it": annotation})
    return get_type_hints(holder, module, {**names, **module}, include_extras=True)["it"]


def _alternatives(kind: Any) -> list[Any]:
    """The members of a union, or else the type itself; each without what `Annotated` adds."""
    if get_origin(kind) is Annotated:
        return _alternatives(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [one for member in get_args(kind) for one in _alternatives(member)]
    return [kind]


def _is_stream(origin: Any) -> bool:
    return origin is Iterable or (isinstance(origin, type) and issubclass(origin, Iterator | AsyncIterable))


def _with_root_inline(schema: Schema) -> Schema:
    """MCP before 2026 takes only a schema that says `"type": "object"` at its root."""
    if "$ref" not in schema:
        return schema
    reference, named = schema.pop("$ref"), schema.pop("$defs")
    name = reference.rpartition("/")[2]
    root: Schema = named[name]
    if encode(reference) not in encode(named):
        del named[name]
    return root | schema | ({"$defs": named} if named else {})
