"""The Jinja environment of every page. It escapes all recorded text."""

from pathlib import Path
from typing import TYPE_CHECKING

from wiretape.core import units
from wiretape.core.escaping import escaped
from wiretape.core.rules import Outcome
from wiretape.runs import wording

if TYPE_CHECKING:
    from jinja2 import Environment

STATIC_FOLDER = Path(__file__).with_name("static")
_SIGNS = {True: "✗", False: "✓", None: "○"}


def html_environment(*folders: Path) -> "Environment":
    """Returns an environment with the transcript's templates, and those in `folders`."""
    # Imported here, since the other formats have no use for it.
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader([*folders, Path(__file__).with_name("templates"), STATIC_FOLDER]),
        autoescape=True,
        finalize=_escape_controls,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "words": wording,
        "outcome_signs": {each: _SIGNS[each.failed] for each in Outcome},
    }
    environment.filters |= {
        "number": units.format_count,
        "cost": units.format_cost,
        "ms": units.format_ms,
        "size": units.format_size,
        "plural": units.plural,
    }
    return environment


def _escape_controls(value: object) -> object:
    """Spells out characters such as U+202E, which would reverse the text after it. `|e` keeps them."""
    return escaped(value, keep="\t\r\n") if type(value) is str else value
