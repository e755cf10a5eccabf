"""Lets `replay --fault` and `sweep` reach a pytest test, which serves its tape from a replay of its own."""

import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from wiretape._replaying.local import LocalReplay
from wiretape._replaying.options import ReplayOptions
from wiretape.replay.sweep import Seen

VARIABLE = "WIRETAPE_HANDOFF"


#: The options that a test takes over from the command that runs it.
_HANDED_OVER = ("match", "fail_on_drift", "guard", "guard_attempts", "fault", "fault_attempts", "or_next")


class Handoff(Struct, frozen=True, kw_only=True):
    options: dict[str, Any]
    #: The only call to break.
    uid: str | None
    #: A file to which each request is added as a line of JSON.
    log: str

    @property
    def variables(self) -> dict[str, str]:
        return {VARIABLE: msgspec.json.encode(self).decode()}

    def applied_to(self, own: ReplayOptions, uids: Collection[str]) -> ReplayOptions:
        """Returns a test's options with the command's on top. `uids` are those of the test's tape."""
        theirs = ReplayOptions.from_arguments(self.options)
        if own.match not in ("conversation", "order") and theirs.match in ("conversation", "order"):
            own = replace(own, match=theirs.match, fail_on_drift=bool(theirs.fail_on_drift))
        if theirs.guard:
            own = replace(own, guard=theirs.guard, guard_attempts=theirs.guard_attempts)
        if theirs.fault and (self.uid is None or self.uid in uids):
            own = replace(own, fault=theirs.fault, fault_attempts=theirs.fault_attempts)
            own = replace(own, fault_call=self.uid, or_next=theirs.or_next)
        return own

    def write(self, seen: Seen) -> None:
        # A test can outlive the run that started it.
        with suppress(FileNotFoundError), open(self.log, "ab") as file:
            file.write(msgspec.json.encode(seen) + b"\n")

    def read(self) -> list[Seen]:
        return msgspec.json.Decoder(Seen).decode_lines(Path(self.log).read_bytes())


@contextmanager
def handing_off(replay: LocalReplay) -> Iterator[Handoff]:
    options = {name: getattr(replay.options, name) for name in _HANDED_OVER}
    target = replay.player.faults.target
    with tempfile.NamedTemporaryFile(prefix="wiretape-") as log:
        yield Handoff(options=options, uid=target.load().uid if target else None, log=log.name)


def inherited_handoff() -> Handoff | None:
    return msgspec.json.decode(value, type=Handoff) if (value := os.environ.get(VARIABLE)) else None
