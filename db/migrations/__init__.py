"""Each SQL file here is one migration, applied in order of name. A released one is never edited."""

import sqlite3
from pathlib import Path

#: "wtap", in the file's header, where it can be checked before anything is changed.
APPLICATION_ID = 0x77746170
_FILES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.sql"))}
#: Kept in the file's `user_version`.
SCHEMA_VERSION = len(_FILES)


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
