"""The hooks by which any Datasette shows the dashboard, if it serves a wiretape database."""

from collections.abc import Awaitable, Callable
from sqlite3 import Connection
from typing import Any

from datasette import hookimpl

from wiretape.dashboard import routes, tables
from wiretape.dashboard.access import Datasette, find_databases, may_view, wiretape_databases
from wiretape.dashboard.auth import App
from wiretape.dashboard.downloads import escape_csv_formulas, stream_whole_csv
from wiretape.dashboard.rendering import asset_url
from wiretape.db.reports.failures import add_functions


@hookimpl  # type: ignore[untyped-decorator]
def startup(datasette: Datasette) -> Callable[[], Awaitable[None]]:
    return lambda: find_databases(datasette)


@hookimpl  # type: ignore[untyped-decorator]
def prepare_connection(conn: Connection) -> None:
    add_functions(conn)


@hookimpl  # type: ignore[untyped-decorator]
def register_routes() -> list[tuple[str, Any]]:
    return routes.ROUTES


@hookimpl  # type: ignore[untyped-decorator]
def menu_links(datasette: Datasette, actor: Any) -> Callable[[], Awaitable[list[dict[str, str]]]]:
    async def links() -> list[dict[str, str]]:
        names = wiretape_databases(datasette)
        if names and await may_view(datasette, actor, names[0]):
            return [{"href": routes.base_path(datasette), "label": "wiretape dashboard"}]
        return []

    return links


@hookimpl  # type: ignore[untyped-decorator]
def asgi_wrapper(datasette: Datasette) -> Callable[[App], App]:
    return lambda app: escape_csv_formulas(
        stream_whole_csv(app, datasette), lambda: bool(wiretape_databases(datasette))
    )


@hookimpl  # type: ignore[untyped-decorator]
def render_cell(value: Any, column: str, table: str | None, database: str, datasette: Datasette) -> Any:
    names = wiretape_databases(datasette)
    if database not in names:
        return None
    dashboard_path = routes.base_path(datasette) if database == names[0] else None
    return tables.render_cell(value, column, table, dashboard_path)


@hookimpl  # type: ignore[untyped-decorator]
def extra_template_vars(database: str | None, table: str | None, request: Any, datasette: Datasette) -> Any:
    if database is None or table is None or database not in wiretape_databases(datasette):
        return {}
    return tables.template_overrides(datasette, database, table, request.url_vars.get("pks"))


@hookimpl  # type: ignore[untyped-decorator]
def extra_css_urls(database: str | None, datasette: Datasette) -> list[str]:
    return _assets(datasette, database, "colours.css", "tables.css")


@hookimpl  # type: ignore[untyped-decorator]
def extra_js_urls(database: str | None, datasette: Datasette) -> list[str]:
    return _assets(datasette, database, "theme.js")


def _assets(datasette: Datasette, database: str | None, *names: str) -> list[str]:
    if database not in wiretape_databases(datasette):
        return []
    return [asset_url(routes.base_path(datasette), name) for name in names]


@hookimpl  # type: ignore[untyped-decorator]
def get_metadata(datasette: Datasette) -> dict[str, Any]:
    if not (names := wiretape_databases(datasette)):
        return {}
    return {"databases": {name: tables.metadata(routes.base_path(datasette)) for name in names}}
