"""Renders a page as HTML with everything escaped, and serves the files that it loads."""

import hashlib
import shlex
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from wiretape.core import units
from wiretape.core.rules import Outcome, Rules
from wiretape.dashboard import formats
from wiretape.dashboard.scope import Scope
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.statistics import format_rate

_TYPES = {".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8", ".svg": "image/svg+xml"}
_PLOTLY = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))

#: Each file's path and media type, by name.
ASSETS = {
    path.name: (path, _TYPES[path.suffix])
    for path in [*sorted(Path(__file__).with_name("static").iterdir()), _PLOTLY]
    if path.suffix in _TYPES
}


def asset_url(base_path: str, name: str) -> str:
    return f"{base_path}static/{asset_version()}/{name}"


@cache
def asset_version() -> str:
    """Part of each file's URL, so that a browser can keep them until any of them changes."""
    return hashlib.sha256(b"".join(path.read_bytes() for path, _ in ASSETS.values())).hexdigest()[:12]


@dataclass(frozen=True)
class Site:
    base_path: str
    #: Datasette's own page for the database.
    tables_path: str
    file: Path
    rules: Rules
    #: Why the file cannot be read.
    problem: str | None = None

    @property
    def database_option(self) -> str:
        """What a command needs after it to find this database, from any folder."""
        return f" --db {shlex.quote(str(self.file.absolute()))}"

    def asset(self, name: str) -> str:
        return asset_url(self.base_path, name)


def render(template: str, site: Site, scope: Scope, **content: Any) -> str:
    return _environment().get_template(f"{template}.html").render(site=site, scope=scope, **content)


def render_problem(site: Site, status: int, message: str) -> str:
    scope = Scope(site.base_path, datetime.now(UTC), {}, Filters())
    return render("problem", site, scope, page=None, status=status, message=message)


@cache
def _environment() -> Environment:
    # In a folder of their own, because Datasette lets a plugin's templates replace those of the same name.
    folder = Path(__file__).with_name("templates") / "wiretape"
    environment = Environment(
        loader=FileSystemLoader(folder),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    signs = {True: "✗", False: "✓", None: "○"}
    environment.globals["outcome_signs"] = {each: signs[each.failed] for each in Outcome}
    environment.globals["endings"] = formats.ENDINGS
    environment.filters |= {
        "number": units.format_count,
        "cost": units.format_cost,
        "ms": units.format_ms,
        "size": units.format_size,
        "plural": units.plural,
        "rate": format_rate,
        "compact": formats.compact,
        "span": formats.span,
        "moment": formats.moment,
        "sentence": formats.sentence,
        "age": lambda timestamp, now: formats.span((now - datetime.fromisoformat(timestamp)).total_seconds()),
    }
    return environment
