"""Adds descriptions, facets and links to Datasette's own pages of a wiretape database."""

import re
from functools import cache
from typing import Any
from urllib.parse import quote, urlencode

from markupsafe import Markup

from wiretape.core.units import plural
from wiretape.db.migrations import migration_scripts, public_tables
from wiretape.formats.html.messages import format_bytes

MAX_CELL_BYTES = 600
# Datasette links calls.id to its own page for the row, and does not ask.
_CALL_COLUMNS = {("calls", "uid"), ("failures", "id"), ("retries", "retry_id")}
_LINKING_COLUMNS = ("call_id", "previous", "retry_of")
_BOOKKEEPING_TABLES = ("_sqlite_migrations", "sqlite_sequence")
_PRIVATE = re.compile(r"^CREATE (?:VIRTUAL )?(TABLE|VIEW) (_\w+)", re.MULTILINE)
_EXTRAS: dict[str, dict[str, Any]] = {
    "calls": {"facets": ["outcome", "request_model", "host"], "sort_desc": "id"},
    "answers": {"sort_desc": "call_id"},
    "failures": {"facets": ["outcome", "silent", "model", "host"]},
}

_PACKED = (
    "`wiretape compact` packed the chunks of {}, so they are not in the table chunks."
    " A call's page in the dashboard still shows them, and `wiretape compact --undo` brings the rows back."
)

_descriptions = cache(public_tables)


def metadata(base_path: str) -> dict[str, Any]:
    """Returns Datasette's metadata for the database: a new dictionary, since Datasette changes it."""
    described = {
        table.name: {
            "description": table.description,
            "columns": {column.name: column.description for column in table.columns},
            **_EXTRAS.get(table.name, {}),
        }
        for table in _descriptions()
    }
    link = Markup('Recorded LLM calls. <a href="{}">Open the dashboard</a>.').format(base_path)
    return {
        "description_html": link,
        "tables": described | {name: dict(settings) for name, settings in _unlisted().items()},
    }


@cache
def _unlisted() -> dict[str, dict[str, bool]]:
    unlisted = {name: {"hidden": True} for name in _BOOKKEEPING_TABLES}
    for kind, name in _PRIVATE.findall("\n".join(migration_scripts().values())):
        # Datasette cannot hide a view, but lists none that is forbidden.
        unlisted[name] = {"allow": False} if kind == "VIEW" else {"hidden": True}
    return unlisted


async def template_overrides(datasette: Any, database: str, table: str, row_id: str | None) -> dict[str, Any]:
    """Returns what corrects Datasette's page of a table or, with `row_id`, of one of its rows."""
    execute = datasette.get_database(database).execute
    if table == "sessions" and row_id:
        # Datasette looks for the row's id in calls.session, which holds its name.
        query = "SELECT name, (SELECT count(*) FROM calls WHERE session = name) FROM sessions WHERE id = ?"
        name, count = (await execute(query, [row_id])).first()
        link = f"{datasette.urls.table(database, 'calls')}?{urlencode({'session': name})}"
        calls = {"other_table": "calls", "other_column": "session", "count": count, "link": link}
        return {"foreign_key_tables": [calls]}
    if table == "chunks":
        query, values = "SELECT count(*) FROM _packed_chunks", []
    elif table == "calls" and row_id:
        query, values = "SELECT count(*) FROM _packed_chunks WHERE call_id = ?", [row_id]
    else:
        return {}
    if not (packed := (await execute(query, values)).single_value()):
        return {}
    described = datasette.table_metadata(database, table)
    note = _PACKED.format("this call" if table == "calls" else plural(packed, "call"))
    return {"metadata": described | {"description": f"{described['description']} {note}"}}


def render_cell(value: Any, column: str, table: str | None, base_path: str | None) -> Markup | None:
    """Shows a chunk as text and, if the dashboard shows this database, links calls and sessions to it."""
    if isinstance(value, bytes) and column == "data":
        text = format_bytes(value, MAX_CELL_BYTES)
        return Markup('<code class="wiretape-bytes">{}</code>').format(text)
    # Datasette hands over a foreign key together with its label.
    key = value.get("value") if isinstance(value, dict) else value
    if not (base_path and key):
        return None
    if (table, column) in _CALL_COLUMNS or column in _LINKING_COLUMNS:
        return Markup('<a href="{}calls/{}">{}</a>').format(base_path, quote(str(key), safe=""), key)
    # Datasette would take the name for the session's id.
    if column == "session" or (table, column) == ("sessions", "name"):
        return Markup('<a href="{}sessions?{}">{}</a>').format(base_path, urlencode({"session": key}), key)
    return None
