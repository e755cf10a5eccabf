"""Turns what a page has found into HTML. Everything is escaped, and no template says otherwise."""

import shlex
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from wiretape.dashboard import formats
from wiretape.dashboard.assets import asset_url
from wiretape.dashboard.scope import Scope
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.statistics import format_rate
from wiretape.streams import units
from wiretape.streams.outcomes import Outcome
from wiretape.streams.rules import Rules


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
