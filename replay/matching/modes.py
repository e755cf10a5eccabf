"""The ways of matching, apart from the matcher so that reading the settings does not load it."""

from typing import Literal, get_args

Match = Literal["stable", "exact", "conversation", "order"]
MATCHES: tuple[Match, ...] = get_args(Match)
