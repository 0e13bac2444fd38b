import re

import msgspec

from meshgate.control.actions.registry import ACTIONS
from meshgate.control.views.reads import READS
from meshgate.settings import Settings
from tests.control import reference
from tests.support.hubs import ROOT


def test_the_command_reference_is_current():
    assert reference.PAGE.read_text() == reference.page(), "Run: python -m tests.control.reference"


def test_every_command_takes_home():
    for context in reference.commands():
        assert any("--home" in one.opts for one in context.command.params), context.command_path


def test_every_setting_is_listed_with_its_default():
    listed = dict(re.findall(r"^\| `(\w+)` \| (.*?) \|", reference.PAGE.read_text(), re.MULTILINE))
    for field in msgspec.structs.fields(Settings):
        default = getattr(Settings(), field.name)
        expected = "unset" if default in (None, "", []) else f"`{msgspec.json.encode(default).decode()}`"
        assert listed.get(field.name) == expected, field.name


def test_every_read_action_and_field_is_in_the_page_on_the_control_api():
    page = (ROOT / "docs/control.md").read_text()
    for name in (*READS, *ACTIONS):
        assert re.search(rf"`{name}[`?]", page), name
    for action in ACTIONS.values():
        for field in msgspec.structs.fields(action):
            assert re.search(rf"[` ]{field.encode_name}[?,`]", page), (action, field.encode_name)
