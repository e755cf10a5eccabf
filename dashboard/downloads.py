"""Downloads that are whole or else refused, and CSV in which no recorded text runs as a formula.

None keeps a read open while the client takes its time: tables and lists of calls are read a page at a time,
and a query is run to its end, within Datasette's time limit, before anything is sent.
"""

import csv
import io
import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from datasette.utils import InvalidSql, validate_sql_select
from datasette.utils.asgi import AsgiStream, Request, Response

from wiretape.core.errors import WiretapeError
from wiretape.core.recording import MB
from wiretape.dashboard.access import Datasette, time_limit, wiretape_databases
from wiretape.dashboard.auth import App, Message, Send
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.listing import page_of_calls
from wiretape.formats.html.messages import format_bytes

# Datasette sends each row as a message of its own, so no field is ever split between two.
_FIELD = re.compile(rb'"[^"]*(?:""[^"]*)*"|[^,\r\n]+')
_FORMULA = re.compile(rb'\A("?)(?=[\t\r]|\s*[-+=@])(?!-[\d.]+(?:e[-+]\d+)?\Z)')


def escape_csv_formulas(app: App, is_wanted: Callable[[], bool]) -> App:
    """Puts an apostrophe before each CSV cell that a spreadsheet would run."""

    async def wrapped(scope: Message, receive: Any, send: Send) -> None:
        is_csv = False

        async def send_escaped(message: Message) -> None:
            nonlocal is_csv
            if message["type"] == "http.response.start":
                is_csv = is_wanted() and _is_csv(scope, message)
            elif is_csv and message.get("body"):
                message = {**message, "body": _FIELD.sub(_escape_formula, message["body"])}
            await send(message)

        await app(scope, receive, send_escaped)

    return wrapped


def _is_csv(scope: Message, head: Message) -> bool:
    headers = {name.lower(): value for name, value in head.get("headers", ())}
    # A body of stated length is some other plugin's, and must not grow.
    if b"content-length" in headers:
        return False
    kind = headers.get(b"content-type", b"")
    # Unless it is a download, Datasette calls its CSV plain text.
    asked = scope["path"].endswith(".csv") or b"csv" in scope["query_string"]
    return bool(kind.startswith(b"text/csv") or (asked and kind.startswith(b"text/plain")))


def _escape_formula(field: re.Match[bytes]) -> bytes:
    return _FORMULA.sub(rb"\1'", field[0])


ROWS_PER_READ = 1000
MAX_QUERY_BYTES = 100 * MB
_INSTEAD = "Narrow the query, or download a table or a list of calls, which can be of any size."


def stream_whole_csv(app: App, datasette: Datasette) -> App:
    """Makes every CSV whole. Datasette stops at 1,000 rows unless it streams, and cannot stream a query."""

    async def wrapped(scope: Message, receive: Any, send: Send) -> None:
        if scope.get("path", "").endswith(".csv"):
            # Under a server that sends no lifespan events, the first request comes before the startup.
            await datasette.invoke_startup()
            for name in wiretape_databases(datasette)[:1]:
                scope = scope | _rerouted(datasette, name, scope)
        await app(scope, receive, send)

    return wrapped


def _rerouted(datasette: Datasette, database: str, scope: Message) -> Message:
    home = datasette.urls.database(database)
    path = Request(scope, None).path.removesuffix(".csv")
    pairs = parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True)
    arguments = dict(pairs)
    if path in (home, f"{home}/-/query") and "sql" in arguments:
        own = str(datasette.urls.path("/-/wiretape/query.csv"))
        return {"path": own, "raw_path": own.encode()}
    if not path.startswith(f"{home}/"):
        return {}
    # With a label among the columns, Datasette links each chunk's bytes to the wrong one.
    if path == f"{home}/chunks":
        pairs = [pair for pair in pairs if pair[0] not in ("_label", "_labels")]
    asks_for_one_page = "_next" in arguments or arguments.get("_size", "max") != "max"
    if datasette.setting("allow_csv_stream") and not asks_for_one_page:
        pairs.append(("_stream", "on"))
    return {"query_string": urlencode(pairs).encode()}


async def query_csv(datasette: Datasette, database: Any, request: Request) -> Any:
    values = {name: request.args[name] for name in request.args}
    try:
        validate_sql_select(values.get("sql", ""))
        pieces = await database.execute_fn(partial(_run_query, values, datasette.sql_time_limit_ms))
    except (InvalidSql, sqlite3.Error, WiretapeError) as error:
        return Response.text(f"Cannot make this CSV: {error}\n", 400)

    async def each_piece() -> AsyncIterator[str]:
        for piece in pieces:
            yield piece

    return _csv_response(each_piece(), database.name, as_file="_dl" in values)


def _run_query(values: dict[str, str], limit_ms: int, connection: sqlite3.Connection) -> list[str]:
    pieces, size = [], 0
    with time_limit(connection, limit_ms, WiretapeError(f"it takes over {limit_ms / 1000:g} s. {_INSTEAD}")):
        cursor = connection.execute(values["sql"], defaultdict(str, values))
        if values.get("_header") != "off":
            pieces.append(_as_csv([[column[0] for column in cursor.description]]))
        while rows := cursor.fetchmany(ROWS_PER_READ):
            pieces.append(_as_csv(rows))
            size += len(pieces[-1])
            if size > MAX_QUERY_BYTES:
                cursor.close()
                raise WiretapeError(f"it is over {MAX_QUERY_BYTES // MB} MB. {_INSTEAD}")
    return pieces


def calls_csv(database: Any, filters: Filters) -> Any:
    async def pieces() -> AsyncIterator[str]:
        yield _as_csv([await database.table_columns("calls")])
        async for calls in _pages_of_calls(database, filters):
            yield _as_csv(call.values() for call in calls)

    return _csv_response(pieces(), "calls", as_file=True)


def calls_json(database: Any, filters: Filters) -> Any:
    async def write(body: Any) -> None:
        separator = "["
        async for calls in _pages_of_calls(database, filters):
            await body.write(separator + ",\n".join(map(json.dumps, calls)))
            separator = ",\n"
        await body.write("[]\n" if separator == "[" else "]\n")

    return AsgiStream(write, content_type="application/json")


async def _pages_of_calls(database: Any, filters: Filters) -> AsyncIterator[list[dict[str, Any]]]:
    columns = await database.table_columns("calls")
    read = partial(page_of_calls, filters=filters, limit=ROWS_PER_READ)
    last = None
    while rows := await database.execute_fn(partial(read, after=last)):
        yield [dict(zip(columns, row, strict=False)) for row in rows]
        last = rows[-1]["id"]


def _as_csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cells, rows))
    return text.getvalue()


def _cells(row: Iterable[Any]) -> Iterator[Any]:
    for cell in row:
        yield format_bytes(cell, len(cell)) if isinstance(cell, bytes) else cell


def _csv_response(pieces: AsyncIterator[str], name: str, *, as_file: bool) -> Any:
    """Streams the pieces. Each is whole rows, which `escape_csv_formulas` relies on."""

    async def write(body: Any) -> None:
        async for piece in pieces:
            await body.write(piece)

    if not as_file:
        return AsgiStream(write, content_type="text/plain; charset=utf-8")
    headers = {"content-disposition": f'attachment; filename="{quote(name)}.csv"'}
    return AsgiStream(write, headers=headers, content_type="text/csv; charset=utf-8")
