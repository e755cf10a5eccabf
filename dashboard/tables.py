"""Makes Datasette's own pages for a wiretape database pleasant."""

from functools import cache
from typing import Any
from urllib.parse import quote

from markupsafe import Markup

from wiretape.dashboard.formats import spell_bytes
from wiretape.db.schema import public_tables

MAX_CELL_BYTES = 600
# Datasette links calls.id to its own page for the row, and does not ask.
_CALL_COLUMNS = {("calls", "uid"), ("failures", "id"), ("retries", "retry_id")}
_PRIVATE_TABLES = ("_exchanges", "_parts", "_part_data", "_leases", "_rollups")
_BOOKKEEPING_TABLES = ("_sqlite_migrations", "sqlite_sequence")
_EXTRAS: dict[str, dict[str, Any]] = {
    "calls": {"facets": ["outcome", "request_model", "host"], "sort_desc": "id"},
    "answers": {"sort_desc": "call_id"},
    "failures": {"facets": ["outcome", "model", "host"]},
}

_descriptions = cache(public_tables)


def metadata(base_path: str) -> dict[str, Any]:
    """A new dictionary each time, because Datasette merges the user's own metadata into it."""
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
        "tables": described | {name: {"hidden": True} for name in _PRIVATE_TABLES + _BOOKKEEPING_TABLES},
    }


def render_cell(value: Any, column: str, table: str | None, base_path: str | None) -> Markup | None:
    """Shows a chunk as text, and links a call's id to its page if the dashboard shows this database."""
    if isinstance(value, bytes) and column == "data":
        text = spell_bytes(value, MAX_CELL_BYTES)
        return Markup('<code class="wiretape-bytes">{}</code>').format(text)
    # Datasette hands over a foreign key together with its label.
    call = value.get("value") if isinstance(value, dict) else value
    if base_path and call and ((table, column) in _CALL_COLUMNS or column == "call_id"):
        return Markup('<a href="{}calls/{}">{}</a>').format(base_path, quote(str(call), safe=""), call)
    return None
