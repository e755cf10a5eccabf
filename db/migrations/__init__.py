"""The schema. Each SQL file is one migration, applied in order of name. A released one is never edited.

The descriptions in docs/schema.md and Datasette are the migrations' comments: one on the line above a CREATE,
and one at the end of a column's line.
"""

import re
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

#: "wtap", in the file's header, where it can be checked before anything is changed.
APPLICATION_ID = 0x77746170
_FILES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.sql"))}
#: Kept in the file's `user_version`.
SCHEMA_VERSION = len(_FILES)
_CREATE = re.compile(r"^-- (.+)\nCREATE (?:TABLE|VIEW) ([a-z]\w*)\b([^;]*);", re.MULTILINE)
_COLUMN = re.compile(r"^ +(\w+) [A-Z]+\b.* -- (.+)$", re.MULTILINE)
_ADDED_COLUMN = re.compile(r"^ALTER TABLE (\w+) ADD COLUMN (\w+) .*; -- (.+)$", re.MULTILINE)
_PUBLIC = """SELECT name, type FROM pragma_table_list
    WHERE schema = 'main' AND type IN ('table', 'view') AND name NOT GLOB '_*' AND name NOT GLOB 'sqlite_*'"""


def migration_scripts() -> dict[str, str]:
    return {name: path.read_text(encoding="utf-8") for name, path in _FILES.items()}


def migrate(connection: sqlite3.Connection) -> None:
    """Call inside a write transaction, so that two processes cannot both migrate."""
    # Imported here because it is slow to load, and most commands have nothing to migrate.
    from sqlite_utils import Database, Migrations

    migrations = Migrations("wiretape")
    for name, sql in migration_scripts().items():

        @migrations(name=name)
        def run(database: Database, sql: str = sql) -> None:
            database.executescript(sql)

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
    #: Empty for a view.
    columns: list[ColumnDescription]


def public_tables() -> list[TableDescription]:
    """The public tables and views, in the order of their creation."""
    sql = "\n".join(migration_scripts().values())
    comments = _comments(sql)
    tables = {}
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(sql)
        for table, kind in connection.execute(_PUBLIC).fetchall():
            tables[table, ""] = TableDescription(table, comments[table, ""], [])
            if kind == "table":
                columns = connection.execute("SELECT name, type FROM pragma_table_info(?)", [table])
                described = (ColumnDescription(name, type_, comments[table, name]) for name, type_ in columns)
                tables[table, ""].columns.extend(described)
    return [tables[key] for key in comments if key in tables]


def _comments(sql: str) -> dict[tuple[str, str], str]:
    """By table and column. A table's own is under the column ""."""
    comments = {}
    for about, table, body in _CREATE.findall(sql):
        comments[table, ""] = about
        comments |= {(table, column): comment for column, comment in _COLUMN.findall(body)}
    return comments | {(table, column): comment for table, column, comment in _ADDED_COLUMN.findall(sql)}
