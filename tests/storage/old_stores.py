"""The stores in `homes/`, which earlier releases wrote, set up for a test."""

import json
import shutil
import sqlite3
from contextlib import closing

import msgspec
import psycopg

from meshgate.home import Home
from meshgate.settings import Settings
from meshgate.storage.backends.base import open_backend
from meshgate.storage.migrations.sql import every_row
from tests.storage.write_homes import HOMES

FORMATS = sorted({int(path.name.partition("-")[0]) for path in HOMES.iterdir()})


class OldStore:
    """A copy of one, in the folder `home` or in a new database."""

    def __init__(self, home, kind, postgres=None, version=1):
        self.home, self.kind, self.storage = home, kind, "sqlite" if kind == "backup" else kind
        shutil.copytree(HOMES / f"{version}-{kind}", home)
        self.expected = json.loads((home / "expected.json").read_text())
        Home(home).prepare()
        if kind == "postgres":
            self.storage = postgres.new_database()
            self.sql((home / "database.sql").read_text())

    def sql(self, script):
        if self.kind == "postgres":
            with psycopg.connect(self.storage) as db:
                db.execute(script)
        else:
            with closing(sqlite3.connect(self.home / "meshgate.sqlite")) as db:
                db.executescript(script)

    def open(self, **options):
        return closing(open_backend(Home(self.home), Settings(storage=self.storage), **options))

    def rows(self, **options):
        """Every row, once it has been opened."""
        with self.open(**options) as backend, backend.snapshot() as db:
            return sorted(map(json_of, every_row(db)))

    def contents(self):
        """All that is stored, read without meshgate."""
        if self.kind == "json":
            return {path.name: data for path in self.home.glob("json/*") if (data := path.read_bytes())}
        if self.kind == "sqlite":
            with closing(sqlite3.connect(self.home / "meshgate.sqlite")) as db:
                return list(db.iterdump())
        with psycopg.connect(self.storage) as db:
            tables = db.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
            return {name: set(db.execute(f'SELECT t::text FROM "{name}" t')) for (name,) in tables}


def json_of(row):
    return type(row).__name__.encode() + msgspec.json.encode(row)
