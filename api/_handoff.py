"""Lets `replay --fault` and `sweep` reach a pytest test, which serves its tape from a replay of its own."""

import os

import msgspec
from msgspec import Struct

from wiretape.replay.matching import Match
from wiretape.replay.misses import Miss
from wiretape.replay.player import Play

VARIABLE = "WIRETAPE_HANDOFF"


class Seen(Struct, frozen=True):
    """A request that reached a replay. A miss has no uid."""

    uid: str | None = None
    key: bytes = b""
    broken: bool = False

    @staticmethod
    def of(event: Play | Miss) -> "Seen":
        return Seen(event.recording.uid, event.key, bool(event.faults)) if isinstance(event, Play) else Seen()


class Handoff(Struct, frozen=True, kw_only=True):
    faults: tuple[str, ...]
    attempts: int
    #: The only call to break.
    uid: str | None
    match: Match
    #: A file to which each request is added as a line of JSON.
    log: str | None = None

    @property
    def variables(self) -> dict[str, str]:
        return {VARIABLE: msgspec.json.encode(self).decode()}

    def write(self, seen: Seen) -> None:
        if self.log:
            with open(self.log, "ab") as file:
                file.write(msgspec.json.encode(seen) + b"\n")


def inherited_handoff() -> Handoff | None:
    return msgspec.json.decode(value, type=Handoff) if (value := os.environ.get(VARIABLE)) else None
