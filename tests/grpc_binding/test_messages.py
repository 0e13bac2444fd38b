"""Our quick conversion gives what protobuf's own gives, for every field that A2A's answers have."""

import json

import pytest
from a2a import types
from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from hypothesis import given, settings
from hypothesis import strategies as st

from meshgate.grpc import frames, messages

TEXT = st.text(max_size=4)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.just(0.5) | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)
WELL_KNOWN = {
    "Value": DATA,
    "Struct": st.dictionaries(TEXT, DATA, max_size=2),
    "Timestamp": st.datetimes().map(lambda at: at.isoformat(timespec="milliseconds") + "Z"),
}
SCALARS = {
    FieldDescriptor.TYPE_STRING: TEXT,
    FieldDescriptor.TYPE_BOOL: st.booleans(),
    FieldDescriptor.TYPE_INT32: st.integers(0, 2**31 - 1),
    FieldDescriptor.TYPE_BYTES: st.sampled_from(["", "+/8=", "YQ=="]),
}


def values_of(field):
    kind = field.message_type
    if kind and kind.GetOptions().map_entry:
        return st.dictionaries(TEXT, values_of(kind.fields_by_name["value"]), max_size=2)
    if field.enum_type:
        one = st.sampled_from(list(field.enum_type.values_by_name))
    else:
        one = SCALARS[field.type] if not kind else WELL_KNOWN.get(kind.name)
    one = protojson_of(kind) if one is None else one
    return st.lists(one, max_size=2) if field.is_repeated else one


def protojson_of(kind):
    def without_rivals(value):
        for choice in kind.oneofs:
            for name in [field.json_name for field in choice.fields if field.json_name in value][1:]:
                del value[name]
        return value

    fields = {field.json_name: values_of(field) for field in kind.fields} | {"unknown": st.just(1)}
    return st.fixed_dictionaries({}, optional=fields).map(without_rivals)


@pytest.mark.parametrize("kind", [types.StreamResponse, types.Part, types.ListTasksResponse, types.AgentCard])
def test_it_agrees_with_parse_dict(kind):
    @settings(max_examples=60)
    @given(protojson_of(kind.DESCRIPTOR))
    def check(value):
        expected = json_format.ParseDict(value, kind(), ignore_unknown_fields=True)
        assert kind.FromString(messages.result_out(kind, json.dumps(value).encode())) == expected

    check()


@given(st.lists(st.binary(max_size=9)), st.integers(1, 20))
def test_frames_are_read_however_they_are_cut(bodies, step):
    sent = [frames.GrpcAnswer(number, [body]) for number, body in enumerate(bodies)]
    data, reader = b"".join(map(frames.framed, sent)), frames.FrameReader(frames.GrpcAnswer)
    assert [one for at in range(0, len(data), step) for one in reader.feed(data[at : at + step])] == sent
