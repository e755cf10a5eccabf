"""Renders a page as HTML with everything escaped, and serves the files that it loads."""

import hashlib
import shlex
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from jinja2 import Environment

from wiretape.core.recording import Ending
from wiretape.core.rules import Rules
from wiretape.core.units import UNKNOWN
from wiretape.dashboard.scope import Scope
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.guard import is_silent
from wiretape.db.reports.statistics import format_rate
from wiretape.formats.html.environment import STATIC_FOLDER, html_environment

ENDINGS = {
    Ending.CLEAN: "ended cleanly",
    Ending.UPSTREAM_CUT: "connection cut",
    Ending.TIMED_OUT: "idle limit reached",
    Ending.CLIENT_CLOSED: "client left",
    Ending.CONNECT_FAILED: "could not connect",
    Ending.RECORDER_STOPPED: "recorder stopped",
}
_SPAN_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))
_TYPES = {".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8", ".svg": "image/svg+xml"}
_PLOTLY = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))

#: Each file's path and media type, by name.
ASSETS = {
    path.name: (path, _TYPES[path.suffix])
    for path in [
        *sorted(Path(__file__).with_name("static").iterdir()),
        *sorted(STATIC_FOLDER.iterdir()),
        _PLOTLY,
    ]
    if path.suffix in _TYPES
}


def asset_url(base_path: str, name: str) -> str:
    return f"{base_path}static/{asset_version()}/{name}"


@cache
def asset_version() -> str:
    """Returns a digest of all static files. It is in their URLs, so that a browser can cache them."""
    return hashlib.sha256(b"".join(path.read_bytes() for path, _ in ASSETS.values())).hexdigest()[:12]


@dataclass(frozen=True)
class Site:
    """What every page knows of the server and its database."""

    base_path: str
    #: Datasette's own page for the database.
    tables_path: str
    file: Path
    rules: Rules
    #: Why the file cannot be read.
    problem: str | None
    #: The most rows that Datasette gives for a query.
    max_sql_rows: int

    @property
    def database_option(self) -> str:
        """The `--db` option by which a command finds this database from any folder."""
        return f" --db {shlex.quote(str(self.file.absolute()))}"

    def asset(self, name: str) -> str:
        return asset_url(self.base_path, name)


def render(template: str, site: Site, scope: Scope, **content: Any) -> str:
    return _environment().get_template(f"{template}.html").render(site=site, scope=scope, **content)


def render_problem(site: Site, status: int, message: str) -> str:
    scope = Scope(site.base_path, datetime.now(UTC), {}, Filters())
    return render("problem", site, scope, page=None, status=status, message=message)


def render_refusal(status: int, path: str, pairs: list[tuple[str, str]]) -> str:
    """Returns the sign-in page for a 401, or the page for a 403. Each leads on to the path and its query."""
    return _environment().get_template("refusal.html").render(status=status, path=path, pairs=pairs)


@cache
def _environment() -> Environment:
    # In a folder of their own, because Datasette lets a plugin's templates replace those of the same name.
    folder = Path(__file__).with_name("templates") / "wiretape"
    environment = html_environment(folder)
    environment.globals["endings"] = ENDINGS
    environment.tests["silent"] = is_silent
    environment.filters |= {
        "rate": format_rate,
        "compact": compact,
        "span": span,
        "moment": lambda timestamp: f"{datetime.fromisoformat(timestamp):%Y-%m-%d %H:%M:%S}",
        "sentence": lambda message: str(message)[:1].upper() + str(message)[1:],
        "age": lambda timestamp, now: span((now - datetime.fromisoformat(timestamp)).total_seconds()),
    }
    return environment


def compact(count: float | None) -> str:
    """Formats a count from 10,000 up to three digits, as in 12.3k."""
    if count is None:
        return UNKNOWN
    for suffix, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= max(size * 0.9995, 10_000):
            digits = ".3g" if count < 999.5 * size else ",.0f"
            return f"{count / size:{digits}}{suffix}"
    return f"{count:,.0f}"


def span(seconds: float) -> str:
    """Formats a duration in the largest unit of which it has at least two."""
    unit, size = next((each for each in _SPAN_UNITS if seconds >= 2 * each[1]), _SPAN_UNITS[-1])
    return f"{max(seconds, 0) / size:.0f} {unit}"
