"""Lets `replay --fault` and `sweep` reach a pytest test, which serves its tape from a replay of its own."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from wiretape._replaying.local import LocalReplay
from wiretape.replay.matching.modes import Match
from wiretape.replay.sweep import Seen

VARIABLE = "WIRETAPE_HANDOFF"


class Handoff(Struct, frozen=True, kw_only=True):
    faults: tuple[str, ...]
    attempts: int
    #: The only call to break.
    uid: str | None
    match: Match | None
    or_next: bool
    guard: str | None
    guard_attempts: int | None
    #: A file to which each request is added as a line of JSON.
    log: str

    @property
    def variables(self) -> dict[str, str]:
        return {VARIABLE: msgspec.json.encode(self).decode()}

    def write(self, seen: Seen) -> None:
        # A test can outlive the run that started it.
        with suppress(FileNotFoundError), open(self.log, "ab") as file:
            file.write(msgspec.json.encode(seen) + b"\n")

    def read(self) -> list[Seen]:
        return msgspec.json.Decoder(Seen).decode_lines(Path(self.log).read_bytes())


@contextmanager
def handing_off(replay: LocalReplay) -> Iterator[Handoff]:
    options, target = replay.options, replay.player.faults.target
    with tempfile.NamedTemporaryFile(prefix="wiretape-") as log:
        yield Handoff(
            faults=options.faults,
            attempts=options.fault_attempts,
            uid=target.load().uid if target else None,
            match=options.match,
            or_next=options.or_next,
            guard=options.guard,
            guard_attempts=options.guard_attempts,
            log=log.name,
        )


def inherited_handoff() -> Handoff | None:
    return msgspec.json.decode(value, type=Handoff) if (value := os.environ.get(VARIABLE)) else None
