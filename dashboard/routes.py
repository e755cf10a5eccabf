"""The dashboard's URLs. Each checks permission, reads one snapshot of the database, and then renders it."""

import sqlite3
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from sqlite3 import Connection
from typing import Any, TypeAlias

from datasette.utils.asgi import Forbidden, NotFound, Request, Response

from wiretape.core.errors import WiretapeError
from wiretape.core.recording import Mark
from wiretape.core.rules import Rules
from wiretape.dashboard.access import Datasette, may_run_sql, may_view, time_limit, wiretape_databases
from wiretape.dashboard.downloads import calls_csv, calls_json, query_csv
from wiretape.dashboard.filters import menus
from wiretape.dashboard.pages import call, calls, diff, failures, latency, overview, session, usage
from wiretape.dashboard.rendering import ASSETS, Site, asset_version, render, render_problem
from wiretape.dashboard.scope import FilterError, Scope, parse_scope, unparsed_scope
from wiretape.db.connection import snapshot
from wiretape.db.load import find_call, load_recording
from wiretape.db.reports.failures import hosts_without_done, outdated_verdicts, settings_line
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.listing import extent

#: While a page reads, a recorder cannot empty its WAL.
MAX_READ_SECONDS = 15
_PAGES: dict[str, Callable[[Connection, Scope], dict[str, Any]]] = {
    "": overview.build,
    "failures": failures.build,
    "usage": usage.build,
    "latency": latency.build,
    "sessions": session.build_list,
    "calls": calls.build,
}
_HEADERS = {
    # plotly.js writes inline styles. Nothing may run but the dashboard's own files.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

View: TypeAlias = Callable[[Connection, Site, Request], Response]


def base_path(datasette: Datasette) -> str:
    return str(datasette.urls.path("/-/wiretape/"))


def _page(connection: Connection, site: Site, request: Request) -> Response:
    name = request.url_vars["page"] or ""
    if name not in _PAGES:
        raise WiretapeError(f"there is no page {name!r}")
    typed = unparsed_scope(site.base_path, request.query_string, datetime.now(UTC))
    with snapshot(connection):
        if extent(connection) is None:
            return _html(render("empty", site, typed, page=name))
        frame = {"page": name, "menus": menus(connection)}
        try:
            scope = _scope(connection, site, request)
            template, build = name or "overview", _PAGES[name]
            if name == "sessions" and scope.filters.session is not None:
                template, build = "session", session.build
            slow = f"These filters take over {MAX_READ_SECONDS} s to read. Choose a shorter range."
            with time_limit(connection, MAX_READ_SECONDS * 1000, FilterError("since", slow, 503)):
                content = build(connection, scope) | _advice(connection, scope, name)
        except FilterError as error:
            return _html(render("unusable", site, typed, error=error, **frame), error.status)
    return _html(render(template, site, scope, **frame, **content))


def _scope(connection: Connection, site: Site, request: Request) -> Scope:
    scope = parse_scope(connection, site.base_path, request.query_string, datetime.now(UTC))
    return replace(scope, rules=site.rules)


def _advice(connection: Connection, scope: Scope, page: str) -> dict[str, Any]:
    hosts = hosts_without_done(connection, scope.filters) if page in ("", "failures") else []
    return {
        "outdated": outdated_verdicts(connection),
        "hosts_without_done": hosts,
        "settings_line": settings_line(hosts),
    }


def _call(connection: Connection, site: Site, request: Request) -> Response:
    scope = _scope(connection, site, request)
    content = call.build(connection, scope, find_call(connection, request.url_vars["call"]))
    return _html(render("call", site, scope, page="calls", **content))


def _diff(connection: Connection, site: Site, request: Request) -> Response:
    scope = Scope(site.base_path, datetime.now(UTC), {}, Filters(), range_is_given=False, rules=site.rules)
    content = diff.build(connection, scope, request.args)
    return _html(render("diff", site, scope, page="sessions", **content))


def _body(connection: Connection, site: Site, request: Request) -> Response:
    call_id = find_call(connection, request.url_vars["call"])
    recording = load_recording(connection, call_id)
    if Mark.PRUNED in recording.marks:
        return _problem(site, 410, f"Call {call_id} was pruned: its request and response were deleted.")
    if request.url_vars["side"] == "request":
        if Mark.REQUEST_DROPPED in recording.marks and not recording.request.body:
            return _problem(site, 410, f"The request of call {call_id} was not kept.")
        body, name = recording.request.body, f"call-{call_id}-request.bin"
    elif recording.response is None:
        return _problem(site, 404, f"Call {call_id} has no response.")
    else:
        body, name = recording.body, f"call-{call_id}.bin"
    headers = _HEADERS | {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(body, 200, headers, "application/octet-stream")


async def _download_calls(datasette: Datasette, database: Any, request: Request) -> Any:
    def read(connection: Connection) -> Scope:
        return parse_scope(connection, base_path(datasette), request.query_string, datetime.now(UTC))

    try:
        download = calls_csv if request.url_vars["format"] == "csv" else calls_json
        return download(database, (await database.execute_fn(read)).filters)
    except FilterError as error:
        return Response.text(f"{error}\n", error.status)


async def _query_csv(datasette: Datasette, database: Any, request: Request) -> Any:
    if not await may_run_sql(datasette, request.actor, database.name):
        raise Forbidden("You may not run SQL.")
    return await query_csv(datasette, database, request)


def _problem(site: Site, status: int, message: str) -> Response:
    return _html(render_problem(site, status, message), status)


def _html(page: str, status: int = 200) -> Response:
    # A recorded request can hold lone surrogates.
    return Response.html(page.encode(errors="replace"), status, _HEADERS)


def _permitted(handle: Callable[[Datasette, Any, Request], Awaitable[Any]]) -> Any:
    async def respond(datasette: Datasette, request: Request) -> Any:
        if not (names := wiretape_databases(datasette)):
            return Response.text("This Datasette serves no database of this version of wiretape.\n", 404)
        if not await may_view(datasette, request.actor, names[0]):
            raise Forbidden("You may not view the recorded calls.")
        return await handle(datasette, datasette.get_database(names[0]), request)

    return respond


def _reading(view: View) -> Any:
    async def handle(datasette: Datasette, database: Any, request: Request) -> Any:
        def answer(connection: Connection) -> Response:
            # A plain Datasette's databases have neither.
            rules, problem = getattr(database, "rules", Rules()), getattr(database, "problem", None)
            tables_path = datasette.urls.database(database.name)
            site = Site(
                base_path(datasette),
                tables_path,
                Path(database.path),
                rules,
                problem,
                datasette.max_returned_rows,
            )
            try:
                return view(connection, site, request)
            except FilterError as error:
                return _problem(site, error.status, str(error))
            except WiretapeError as error:
                return _problem(site, 404, str(error))
            except sqlite3.DatabaseError as error:
                return _problem(site, 503, f"Cannot read {site.file}: {error}.")

        return await database.execute_fn(answer)

    return _permitted(handle)


async def _asset(request: Request) -> Response:
    if (name := request.url_vars["name"]) not in ASSETS:
        raise NotFound("There is no such file.")
    path, kind = ASSETS[name]
    current = request.url_vars["version"] == asset_version()
    headers = {"Cache-Control": "max-age=31536000, immutable" if current else "no-store"}
    return Response(path.read_bytes(), 200, headers, kind)


ROUTES = [
    (r"^/-/wiretape/static/(?P<version>\w+)/(?P<name>[^/]+)$", _asset),
    (r"^/-/wiretape/calls\.(?P<format>csv|json)$", _permitted(_download_calls)),
    (r"^/-/wiretape/query\.csv$", _permitted(_query_csv)),
    (r"^/-/wiretape/calls/(?P<call>[^/]+)$", _reading(_call)),
    (r"^/-/wiretape/calls/(?P<call>[^/]+)/(?P<side>body|request)$", _reading(_body)),
    (r"^/-/wiretape/diff$", _reading(_diff)),
    (r"^/-/wiretape(?:/(?P<page>[^/]*))?$", _reading(_page)),
]
