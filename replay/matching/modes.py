"""The ways of matching, apart from the matcher so that reading the settings does not load it."""

from typing import Literal, get_args

Match = Literal["exact", "order", "conversation"]
MATCHES: tuple[Match, ...] = get_args(Match)
