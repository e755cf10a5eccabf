"""Tells which distribution is installed: wiretape, or wiretape-slim, which lacks the heavy dependencies."""

from contextlib import suppress
from typing import NamedTuple

from wiretape.core.errors import Option, OptionError

_FULL, _SLIM = "wiretape", "wiretape-slim"


class Distribution(NamedTuple):
    name: str
    version: str


def installed() -> Distribution:
    # Imported here because it is slow to load, and few commands need it.
    from importlib.metadata import PackageNotFoundError, version

    with suppress(PackageNotFoundError):
        return Distribution(_FULL, version(_FULL))
    return Distribution(_SLIM, version(_SLIM))


def extra_install_command(extra: str) -> str:
    return f"pip install '{installed().name}[{extra}]'"


def require_full(feature: str, library: str, *, instead: Option | None = None) -> None:
    """Refuses a feature that wiretape-slim lacks. `instead` is an option that does without it."""
    if installed().name == _FULL:
        return
    lack = f"{feature} needs {library}, which {_SLIM} leaves out: "
    remedy = (
        f"install the full {_FULL} in its place, on Python 3.12 or later"
        f" (pip uninstall {_SLIM}, then pip install . in a clone)"
    )
    raise OptionError(lack, "use ", instead, ", or ", remedy) if instead else OptionError(lack, remedy)
