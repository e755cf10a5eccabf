"""The errors that wiretape raises on purpose.

A remedy often names an option. The layers below give it as an `Option`, and whoever is at the top spells
it: as a flag, as an argument, or as pytest takes it.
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
    if option.value is None:
        return f"{option.name}="
    if isinstance(option.value, str):
        return f'{option.name}="{option.value}"'
    return f"{option.name}={option.value}"


class OptionError(WiretapeError):
    """Its message is in pieces, among which are options. As text, it has them as Python arguments."""

    def __init__(self, *pieces: str | Option) -> None:
        self.pieces = pieces
        super().__init__(format_error(self, as_argument))


def format_error(error: WiretapeError, spell: OptionFormatter) -> str:
    if not isinstance(error, OptionError):
        return str(error)
    return "".join(spell(piece) if isinstance(piece, Option) else piece for piece in error.pieces)
