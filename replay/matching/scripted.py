"""Chooses among a tape's scripted calls, and between them and a recording that matches."""

import hashlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from wiretape.analysis.user_text import latest_message
from wiretape.core.jsontext import shorten
from wiretape.core.parts import Role
from wiretape.core.recording import Request
from wiretape.providers.prompts import read_prompt
from wiretape.providers.requests import request_fields
from wiretape.providers.writing import can_answer
from wiretape.replay.matching.library import Entry, Library

_SHOWN_CALLS = 3


class Question(NamedTuple):
    """All that a scripted call knows of a request."""

    message: str
    #: The same for a request and its retry, even if that no longer streams or has another clock in it.
    key: bytes


class ScriptedCalls:
    def __init__(self, library: Library, played: set[Entry], *, strict: bool, or_next: bool) -> None:
        """With `or_next`, a request that no call fits gets the next one, whatever its `when`."""
        self._entries = library.scripted
        self._place = {entry: place for place, entry in enumerate(library.entries)} if self._entries else {}
        self._played = played
        self._strict = strict
        self._or_next = or_next
        self._last_served: dict[bytes, Entry | None] = {}

    def question_in(self, request: Request) -> Question | None:
        """Returns None if no scripted call could answer the request."""
        if not (self._entries and can_answer(request)):
            return None
        parts = read_prompt(request_fields(request)).parts
        message = latest_message(parts)
        identity = [len(parts), message, *(part.text for part in parts if part.role is Role.ASSISTANT)]
        return Question(message, hashlib.sha256(repr(identity).encode()).digest())

    def choose(self, question: Question, recorded: Entry | None, *, by_order: bool) -> Entry | None:
        """Returns the call to serve, which may be `recorded`.

        That is the recording which the request matches or, with `by_order`, merely the next one.
        """
        entry = next(filter(None, self._by_preference(question, recorded, by_order)), None)
        if entry:
            self._last_served[question.key] = entry if entry.script else None
        return entry

    def explain(self, question: Question) -> str:
        """Says why no scripted call fits. It quotes the tape, so it is not for the client."""
        waiting = [entry for entry in self._entries if entry not in self._played][:_SHOWN_CALLS]
        wanted = [f"{entry.label} waits for {shorten(_when(entry), 60)!r}" for entry in waiting]
        why = ", ".join(wanted) or "every scripted call has been served"
        return f"Its latest message is {shorten(question.message, 100)!r}, and {why}."

    def _by_preference(
        self, question: Question, recorded: Entry | None, by_order: bool
    ) -> Iterator[Entry | None]:
        message = _folded(question.message)
        named = [entry for entry in self._entries if _when(entry) and _folded(_when(entry)) in message]
        unplayed = [entry for entry in self._entries if entry not in self._played]
        in_turn = next((entry for entry in unplayed if not _when(entry)), None)
        meant = [entry for entry in (*named, recorded) if entry and entry not in self._played]
        # A failure that stands above a call is meant for the first attempt at it.
        if in_turn and in_turn.script and (by_order or in_turn.script.error or in_turn.script.fault):
            meant.append(in_turn)
        yield min(meant, key=self._place.__getitem__, default=None)
        yield in_turn
        if not self._strict:
            yield self._last_served.get(question.key)
        if not by_order:
            yield recorded
        if not self._strict:
            yield from reversed(named)
        if self._or_next:
            yield from unplayed
        yield recorded


def _folded(text: str) -> str:
    """Drops letter case and line breaks, such as the one that ends a YAML block."""
    return re.sub(r"\s+", " ", text.strip("\n")).casefold()


def _when(entry: Entry) -> str:
    return (entry.script and entry.script.when) or ""
