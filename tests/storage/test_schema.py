"""What is stored changes only with its format.

`python -m tests.storage.test_schema` writes the listing for a format that has not been released yet.
"""

from pathlib import Path

from meshgate.storage.rows import FORMAT
from meshgate.storage.tables import BY_NAME

PINNED = Path(__file__).with_name(f"schema-{FORMAT}.txt")


def listing():
    lines = []
    for name, table in sorted(BY_NAME.items()):
        lines.append(f"{name} ({table.primary_key})")
        lines += sorted(f"    {column} {field.field_type.lower()}" for column, field in table.columns.items())
        flag = [f"{table.resident}, where it is set"] if isinstance(table.resident, str) else []
        lines += sorted(f"    index: {index}" for index in (*table.indexes, *flag))
    return lines


def test_the_tables_are_those_of_this_format():
    assert listing() == PINNED.read_text().splitlines(), (
        "Raise FORMAT, and add a step in storage/migrations/."
    )


if __name__ == "__main__":
    PINNED.write_text("\n".join(listing()) + "\n")
