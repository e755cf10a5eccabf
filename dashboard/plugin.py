"""The hooks by which any Datasette shows the dashboard, if it serves a wiretape database."""

from collections.abc import Awaitable, Callable
from typing import Any

from datasette import hookimpl

from wiretape.dashboard import routes, tables
from wiretape.dashboard.access import Datasette, find_databases, may_view, wiretape_databases
from wiretape.dashboard.assets import asset_url
from wiretape.dashboard.gate import App
from wiretape.dashboard.spreadsheets import without_formulas


@hookimpl  # type: ignore[untyped-decorator]
def startup(datasette: Datasette) -> Callable[[], Awaitable[None]]:
    return lambda: find_databases(datasette)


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
    return lambda app: without_formulas(app, lambda: bool(wiretape_databases(datasette)))


@hookimpl  # type: ignore[untyped-decorator]
def render_cell(value: Any, column: str, table: str | None, database: str, datasette: Datasette) -> Any:
    names = wiretape_databases(datasette)
    if database not in names:
        return None
    dashboard_path = routes.base_path(datasette) if database == names[0] else None
    return tables.render_cell(value, column, table, dashboard_path)


@hookimpl  # type: ignore[untyped-decorator]
def extra_css_urls(database: str | None, datasette: Datasette) -> list[str]:
    if database not in wiretape_databases(datasette):
        return []
    return [asset_url(routes.base_path(datasette), "tables.css")]


# Datasette 1.0 has no such hook. Its table pages then lack only descriptions and default facets.
@hookimpl(optionalhook=True)  # type: ignore[untyped-decorator]
def get_metadata(datasette: Datasette) -> dict[str, Any]:
    if not (names := wiretape_databases(datasette)):
        return {}
    return {"databases": {name: tables.metadata(routes.base_path(datasette)) for name in names}}
