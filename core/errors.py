"""The errors that wiretape raises on purpose.

Library errors name an option as `Option("db")`. The CLI prints that as `--db`, the Python API as `db=`, and
the pytest plugin as its own option.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias


class WiretapeError(Exception):
    """Something the user can put right. The message names the cause in one line."""

    exit_status = 1


class Option(NamedTuple):
    #: As the Python API has it.
    name: str
    #: None names the option alone.
    value: str | bool | list[str] | None = None


OptionFormatter: TypeAlias = Callable[[Option], str]


def as_argument(option: Option) -> str:
    """Format an option as a Python keyword argument."""
    if option.value is None:
        return f"{option.name}="
    if isinstance(option.value, str):
        return f'{option.name}="{option.value}"'
    return f"{option.name}={option.value}"


class OptionError(WiretapeError):
    """An error whose message names options. `str()` shows them as Python arguments."""

    def __init__(self, *pieces: str | Option) -> None:
        self.pieces = pieces
        super().__init__(format_error(self, as_argument))


def format_error(error: WiretapeError, format_option: OptionFormatter) -> str:
    """Return an error's message, with each option that it names formatted by `format_option`."""
    if not isinstance(error, OptionError):
        return str(error)
    return "".join(format_option(piece) if isinstance(piece, Option) else piece for piece in error.pieces)
