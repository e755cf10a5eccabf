"""The dashboard's URLs. Each checks permission, reads one snapshot of the database, and renders it."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from datasette.utils.asgi import Forbidden, NotFound, Request, Response

from wiretape.dashboard.access import Datasette, may_view, wiretape_databases
from wiretape.dashboard.assets import ASSETS, asset_version
from wiretape.dashboard.pages import call, calls, failures, latency, overview, sessions, usage
from wiretape.dashboard.rendering import Site, render, render_problem
from wiretape.dashboard.scope import BadRequestError, Scope, read_scope
from wiretape.db.connection import snapshot
from wiretape.db.load import find_call, load_recording
from wiretape.db.reports.advice import hosts_without_done, outdated_verdicts, settings_line
from wiretape.db.reports.browsing import extent, recent_session_names
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.totals import counts_by
from wiretape.streams.errors import WiretapeError

MAX_MENU_ENTRIES = 200
_PAGES: dict[str, Callable[[Connection, Scope], dict[str, Any]]] = {
    "": overview.build,
    "failures": failures.build,
    "usage": usage.build,
    "latency": latency.build,
    "sessions": sessions.build,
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

type View = Callable[[Connection, Site, Request], Response]


def base_path(datasette: Datasette) -> str:
    return str(datasette.urls.path("/-/wiretape/"))


def _page(connection: Connection, site: Site, request: Request) -> Response:
    name = request.url_vars["page"] or ""
    if name not in _PAGES:
        raise WiretapeError(f"there is no page {name!r}")
    scope = read_scope(connection, site.base_path, request.query_string, datetime.now(UTC))
    if extent(connection) is None:
        return _html(render("empty", site, scope, page=name))
    content = _PAGES[name](connection, scope) | _advice(connection, scope, name)
    return _html(render(name or "overview", site, scope, page=name, menus=_menus(connection), **content))


def _advice(connection: Connection, scope: Scope, page: str) -> dict[str, Any]:
    hosts = hosts_without_done(connection, scope.filters) if page in ("", "failures") else []
    return {
        "outdated": outdated_verdicts(connection),
        "hosts_without_done": hosts,
        "settings_line": settings_line(hosts),
    }


def _menus(connection: Connection) -> dict[str, list[str]]:
    used = counts_by(connection, Filters(), "host", "model", "response_model")
    hosts = dict.fromkeys(host for host, *_ in used)
    models = dict.fromkeys(model for _, *names in used for model in names if model)
    return {
        "session": recent_session_names(connection, MAX_MENU_ENTRIES),
        "model": sorted(list(models)[:MAX_MENU_ENTRIES]),
        "host": sorted(list(hosts)[:MAX_MENU_ENTRIES]),
    }


def _call(connection: Connection, site: Site, request: Request) -> Response:
    scope = read_scope(connection, site.base_path, request.query_string, datetime.now(UTC))
    scope = replace(scope, arguments={})
    content = call.build(connection, scope, find_call(connection, request.url_vars["call"]))
    return _html(render("call", site, scope, page="calls", **content))


def _body(connection: Connection, site: Site, request: Request) -> Response:
    call_id = find_call(connection, request.url_vars["call"])
    headers = _HEADERS | {"Content-Disposition": f'attachment; filename="call-{call_id}.bin"'}
    return Response(load_recording(connection, call_id).body, 200, headers, "application/octet-stream")


def _html(page: str, status: int = 200) -> Response:
    # A recorded request can hold lone surrogates.
    return Response.html(page.encode(errors="replace"), status, _HEADERS)


def _guarded(view: View) -> Any:
    async def respond(datasette: Datasette, request: Request) -> Response:
        if not (names := wiretape_databases(datasette)):
            return Response.text("This Datasette serves no database of this version of wiretape.\n", 404)
        if not await may_view(datasette, request.actor, names[0]):
            raise Forbidden("You may not view the recorded calls.")
        database = datasette.get_database(names[0])
        site = Site(base_path(datasette), datasette.urls.database(names[0]), Path(database.path))
        return await database.execute_fn(lambda connection: _answer(view, connection, site, request))

    return respond


def _answer(view: View, connection: Connection, site: Site, request: Request) -> Response:
    try:
        with snapshot(connection):
            return view(connection, site, request)
    except WiretapeError as error:
        status = 400 if isinstance(error, BadRequestError) else 404
        return _html(render_problem(site, status, str(error)), status)


async def _asset(request: Request) -> Response:
    if (name := request.url_vars["name"]) not in ASSETS:
        raise NotFound("There is no such file.")
    path, kind = ASSETS[name]
    current = request.url_vars["version"] == asset_version()
    headers = {"Cache-Control": "max-age=31536000, immutable" if current else "no-store"}
    return Response(path.read_bytes(), 200, headers, kind)


ROUTES = [
    (r"^/-/wiretape/static/(?P<version>\w+)/(?P<name>[^/]+)$", _asset),
    (r"^/-/wiretape/calls/(?P<call>[^/]+)$", _guarded(_call)),
    (r"^/-/wiretape/calls/(?P<call>[^/]+)/body$", _guarded(_body)),
    (r"^/-/wiretape(?:/(?P<page>[^/]*))?$", _guarded(_page)),
]
