"""`SKILL.md` files as people write and arrange them."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshgate import chat_agent
from meshgate.agents.definition import by_name
from meshgate.agents.llm.skill_files import read_skills
from meshgate.agents.llm.skills import Skills
from meshgate.errors import SetupError

PLAIN = "---\nname: tea\ndescription: Brews thé.\ntags: [hot, wet]\n---\nBoil.\n\n---\nPour.\n"


def write(root, path, text):
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).write_bytes(text if isinstance(text, bytes) else text.encode())


def listed(folder):
    return by_name([chat_agent("m", base_url="http://127.0.0.1:1/v1", skills=folder)])["m"].preset.skills


@pytest.mark.parametrize("file", ["SKILL.md", "skill.md", "Skill.MD"])
@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        "\n \n" + PLAIN.replace("\n", "  \n", 5).replace("tea", "tea\n"),
        PLAIN.replace("name", "Name").replace("description:", "DESCRIPTION :"),
        PLAIN.replace("[hot, wet]", "hot, wet"),
        PLAIN.replace(" [hot, wet]", "\n- hot\n- wet"),
        PLAIN.replace("tags", "argument-hint: [a] [b]\nmetadata:\n\tname: other\ntags"),
        PLAIN.replace(": ", ":\t"),
    ],
)
def test_the_form_of_a_file_changes_nothing(tmp_path, file, text):
    write(tmp_path, f"drinks/{file}", text)
    [(skill, instructions, _)] = read_skills(tmp_path)
    assert (skill.id, skill.description, skill.tags) == ("tea", "Brews thé.", ["hot", "wet"])
    assert instructions == "Boil.\n\n---\nPour."


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Brews tea: green or black.", "Brews tea: green or black."),
        ("Brews tea.\n  Use when: thirsty", "Brews tea. Use when: thirsty"),
        ("\n  Use when: thirsty", "Use when: thirsty"),
        ("'Brews Ann's tea'", "Brews Ann's tea"),
        ('"Brews "real" tea"', 'Brews "real" tea'),
        ('"Tea" or "coffee": either', '"Tea" or "coffee": either'),
        ("[Draft] Brews tea", "[Draft] Brews tea"),
        ("**Always** brews", "**Always** brews"),
        ("`brew` it", "`brew` it"),
        ("|\n  One: a\n  Two: b", "One: a\nTwo: b"),
        ('"Tea \\ud83c\\udf75"', "Tea 🍵"),
        ("yes", "yes"),
        ("", "Boil."),
    ],
)
def test_a_description_is_taken_as_it_was_meant(tmp_path, written, meant):
    write(tmp_path, "SKILL.md", f"---\ndescription: {written}\nname: 2048\n---\nBoil.")
    assert [(skill.id, skill.description) for skill in listed(tmp_path)] == [("2048", meant)]


def test_without_front_matter_the_folder_and_first_line_serve(tmp_path):
    write(tmp_path, "tea/SKILL.md", "# Brewing tea\n\nBoil.")
    assert [(skill.id, skill.description) for skill in listed(tmp_path)] == [("tea", "Brewing tea")]


def test_skills_are_found_at_any_depth_and_through_links(tmp_path, caplog):
    root = tmp_path / "collection"
    for path in (
        "skills/kitchen/a",
        "skills/.curated/b",
        "skills/kitchen/a/more/c",
        "node_modules/x/no",
        "../d",
    ):
        write(root, f"{path}/SKILL.md", "Do it.")
    write(root, ".editor/a/SKILL.md", "Do it.")
    (root / "linked").symlink_to(tmp_path / "d")
    (root / "skills/loop").symlink_to(root)
    assert [skill.id for skill in listed(root)] == ["a", "b", "c", "d"]
    assert not caplog.text


def test_a_bad_file_is_named_and_left_out(tmp_path, caplog):
    write(tmp_path, "tea/SKILL.md", PLAIN)
    write(tmp_path, ".old/SKILL.md", PLAIN.replace("Boil", "Freeze"))
    write(tmp_path, "empty/SKILL.md", "")
    write(tmp_path, "wide/SKILL.md", PLAIN.encode("utf-16"))
    for name in ("dangling", "pipe"):
        (tmp_path / name).mkdir()
    (tmp_path / "dangling/SKILL.md").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe/SKILL.md")
    [prompt] = Skills(tmp_path).prompt(None)
    assert "Boil." in prompt
    for name in (".old", "empty", "wide", "dangling", "pipe"):
        assert f"{name}/SKILL.md is left out" in caplog.text


def test_a_folder_with_no_skills_is_refused(tmp_path):
    with pytest.raises(SetupError, match="has no skills"):
        listed(tmp_path)


PIECES = [
    "name:",
    "description:",
    "tags:",
    "examples:",
    "\n",
    " ",
    "\t",
    "a",
    "\\ud83c",
    "\0",
    *"\"'[]{}:|>-#&*!%",
]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=15))
def test_no_front_matter_stops_an_agent(tmp_path_factory, pieces):
    folder = tmp_path_factory.getbasetemp() / "generated-skill"
    write(folder, "SKILL.md", f"---\ndescription: {''.join(pieces)}\n---\nBoil.")
    [skill] = listed(folder)
    assert skill.id and skill.description
