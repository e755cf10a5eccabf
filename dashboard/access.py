"""Which of a Datasette's databases are wiretape's, who may see them, and for how long a page may read."""

from collections.abc import Iterator
from contextlib import contextmanager
from sqlite3 import SQLITE_INTERRUPT, Connection, OperationalError
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from datasette.utils import sqlite_timelimit

from wiretape.db.connection import is_wiretape
from wiretape.db.migrations import SCHEMA_VERSION

# Datasette loads its plugins before it has defined its own class, so they cannot import that.
Datasette: TypeAlias = Any

# The pages mix all of these, so they are for someone who may see every one.
_TABLES_SHOWN = (
    "sessions",
    "calls",
    "chunks",
    "answers",
    "_exchanges",
    "_part_data",
    "_packed_chunks",
    "_socket_notes",
)

_found: WeakKeyDictionary[Datasette, list[str]] = WeakKeyDictionary()


async def find_databases(datasette: Datasette) -> None:
    databases = datasette.databases.items()
    _found[datasette] = [name for name, each in databases if await each.execute_fn(is_readable)]


def wiretape_databases(datasette: Datasette) -> list[str]:
    """Returns the names of the wiretape databases. The dashboard shows the first."""
    return _found.get(datasette, [])


async def may_view(datasette: Datasette, actor: Any, database: str) -> bool:
    """Whether the actor may view every table shown. Datasette checks nothing on a plugin's routes."""
    return all([await _may_view_table(datasette, actor, database, table) for table in _TABLES_SHOWN])


async def may_run_sql(datasette: Datasette, actor: Any, database: str) -> bool:
    return bool(await datasette.permission_allowed(actor, "execute-sql", database, default=True))


async def _may_view_table(datasette: Datasette, actor: Any, database: str, table: str) -> bool:
    chain = [("view-table", (database, table)), ("view-database", database), "view-instance"]
    visible, _ = await datasette.check_visibility(actor, permissions=chain)
    return bool(visible)


def is_readable(connection: Connection) -> bool:
    return (
        is_wiretape(connection) and connection.execute("PRAGMA user_version").fetchone()[0] == SCHEMA_VERSION
    )


@contextmanager
def time_limit(connection: Connection, milliseconds: int, too_slow: Exception) -> Iterator[None]:
    try:
        with sqlite_timelimit(connection, milliseconds):
            yield
    except OperationalError as error:
        if error.sqlite_errorcode == SQLITE_INTERRUPT:
            raise too_slow from error
        raise
