"""The database's format and its migrations. A released migration is never edited: add another."""

import re
import sqlite3
from importlib.resources import files
from typing import NamedTuple

#: "wtap", in the file's header, where it can be checked before anything is changed.
APPLICATION_ID = 0x77746170
#: The number of migrations, kept in the file's `user_version`.
SCHEMA_VERSION = 1

_FIRST_MIGRATION = ("schema.sql", "reports.sql")
_DESCRIBED_TABLE = re.compile(r"^-- (.+)\nCREATE (?:TABLE|VIEW) ([a-z]\w*)\b([^;]*);", re.MULTILINE)
_DESCRIBED_COLUMN = re.compile(r"^ +(\w+) (INTEGER|REAL|TEXT|BLOB)\b.* -- (.+)$", re.MULTILINE)


def migrate(connection: sqlite3.Connection) -> None:
    """Call inside a write transaction, so that two processes cannot both migrate."""
    # Imported here because it is slow to load, and most commands have nothing to migrate.
    from sqlite_utils import Database, Migrations

    migrations = Migrations("wiretape")

    @migrations()
    def m001_first_release(database: Database) -> None:
        for name in _FIRST_MIGRATION:
            database.executescript(_sql(name))

    migrations.apply(Database(connection, execute_plugins=False))
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")


class ColumnDescription(NamedTuple):
    name: str
    type: str
    description: str


class TableDescription(NamedTuple):
    name: str
    description: str
    columns: list[ColumnDescription]


def public_tables() -> list[TableDescription]:
    """The public tables and views, as the comments in the SQL describe them."""
    return [
        TableDescription(name, about, [ColumnDescription(*each) for each in _DESCRIBED_COLUMN.findall(body)])
        for file in _FIRST_MIGRATION
        for about, name, body in _DESCRIBED_TABLE.findall(_sql(file))
    ]


def _sql(name: str) -> str:
    return files("wiretape.db").joinpath(name).read_text(encoding="utf-8")
