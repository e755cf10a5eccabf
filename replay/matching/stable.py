"""Finds the recordings whose requests differ from a request only in volatile values.

- A date has to follow the clock. Once a replay has taken one date for another it goes on doing so, since an
  agent resends them long after.
- Ids have to be renamed one to one, and none that a recorded answer supplied can be.
"""

import hashlib
import re
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from wiretape.analysis.faults.reshaping import decoded
from wiretape.analysis.parsed import ParsedCall
from wiretape.analysis.volatile import Clock, Kind, are_different_folders, find_volatile, follows_the_clock
from wiretape.core.errors import WiretapeError
from wiretape.replay.matching.keys import Compared, Piece
from wiretape.replay.matching.library import Entry, Library

_Values: TypeAlias = tuple[tuple[Kind, str], ...]
#: A value of a recording, and the one that a request has in its place.
_Pairs: TypeAlias = set[tuple[tuple[Kind, str], tuple[Kind, str]]]

_LONG_WORD = re.compile(r"[\w-]{9,200}")


class _Template(NamedTuple):
    key: bytes
    values: _Values


class StableIndex:
    """Reads a recording only when a request of its outline has no equal."""

    def __init__(self, library: Library, patterns: tuple[str, ...]) -> None:
        self._library = library
        self._patterns = patterns
        self._by_outline: dict[str, dict[bytes, list[Entry]]] = {}
        self._values: dict[Entry, _Values] = {}
        self._clocks: dict[Entry, Clock] = {}
        self._templates: WeakKeyDictionary[Piece, _Template] = WeakKeyDictionary()
        #: By session: each id in an answer, and the first recording whose answer holds it.
        self._answered_ids: dict[str, dict[str, Entry]] = {}
        self._accepted: _Pairs = set()

    def candidates(self, sent: Compared, now: Clock) -> dict[Entry, int]:
        """Returns the recordings that fit, in order, each with how many ids it would newly rename."""
        if sent.outline not in self._library.by_outline:
            return {}
        key, values = self._template(sent)
        found = {}
        for entry in self._index(sent.outline).get(key, []) if values else []:
            pairs = set(zip(self._values[entry], values, strict=True))
            if self._are_volatile(pairs, entry, now):
                found[entry] = sum(old != new and old[0] is Kind.ID for old, new in pairs - self._accepted)
        return found

    def note_served(self, entry: Entry, sent: Compared) -> None:
        """`entry` has to be one of the request's candidates."""
        self._accepted.update(zip(self._values[entry], self._template(sent).values, strict=True))

    def are_alike(self, recorded: str, sent: str, entry: Entry, now: Clock) -> bool:
        """Whether a text of a recording and one of a request differ only in volatile values."""
        old, new = find_volatile(recorded, self._patterns), find_volatile(sent, self._patterns)
        pairs = set(zip(old.values, new.values, strict=False))
        if old.text != new.text or not self._are_volatile(pairs, entry, now):
            return False
        self._accepted |= pairs
        return True

    def _are_volatile(self, pairs: _Pairs, entry: Entry, now: Clock) -> bool:
        for (kind, old), (_, new) in pairs - self._accepted:
            if old == new:
                continue
            if kind is Kind.DIGEST or (kind is Kind.OTHER and are_different_folders(old, new)):
                return False
            if kind is Kind.DATE and not follows_the_clock(old, self._clock(entry), new, now):
                return False
            if kind is Kind.ID and (self._is_supplied(old, entry) or self._is_supplied(new, entry)):
                return False
        ids = [(old, new) for (kind, old), (_, new) in pairs if kind is Kind.ID]
        # An answer that quotes one of the app's ids brings the recorded one back, beside the new.
        return _is_one_to_one(ids) or _is_one_to_one(
            [(old, new) for old, new in ids if old != new or old not in self._ids_in_answers(entry.session)]
        )

    def _is_supplied(self, identifier: str, entry: Entry) -> bool:
        """Whether an id comes from an answer, and was not merely quoted by it."""
        first = self._ids_in_answers(entry.session).get(identifier)
        return first is not None and identifier.encode() not in first.load_request().joined().body

    def _ids_in_answers(self, session: str) -> dict[str, Entry]:
        if session not in self._answered_ids:
            ids = self._answered_ids[session] = {}
            for entry in self._library.by_session[session]:
                with suppress(WiretapeError):  # pruned since the replay started
                    call = ParsedCall(decoded(entry.load()))
                    texts = [call.recording.body.decode("latin-1"), *(part.text for part in call.reply.parts)]
                    words = " ".join(set(_LONG_WORD.findall(" ".join(texts))))
                    for _, value in find_volatile(words, ()).values:
                        ids.setdefault(value, entry)
        return self._answered_ids[session]

    def _clock(self, entry: Entry) -> Clock:
        if entry not in self._clocks:
            self._clocks[entry] = Clock.of(entry.load())
        return self._clocks[entry]

    def _index(self, outline: str) -> dict[bytes, list[Entry]]:
        if outline not in self._by_outline:
            index = self._by_outline[outline] = {}
            for entry in self._library.by_outline[outline]:
                with suppress(WiretapeError):  # pruned since the replay started
                    key, self._values[entry] = self._template(self._library.read(entry))
                    index.setdefault(key, []).append(entry)
        return self._by_outline[outline]

    def _template(self, request: Compared) -> _Template:
        templates = [self._templates.get(piece) or self._read_piece(piece) for piece in request.pieces]
        key = hashlib.sha256(b"".join([template.key for template in templates])).digest()
        return _Template(key, tuple(chain.from_iterable(template.values for template in templates)))

    def _read_piece(self, piece: Piece) -> _Template:
        values: list[tuple[Kind, str]] = []
        try:
            template = _Template(Piece(self._fixed_part(piece.value, "", values)).digest, tuple(values))
        except RecursionError:
            template = _Template(piece.digest, ())
        self._templates[piece] = template
        return template

    def _fixed_part(self, value: Any, name: str, values: list[tuple[Kind, str]]) -> Any:
        """Copies a JSON value with markers in place of its volatile values, which it adds to `values`."""
        if type(value) is dict:
            return {key: self._fixed_part(value[key], key, values) for key in sorted(value)}
        if type(value) is list:
            return [self._fixed_part(item, name, values) for item in value]
        if type(value) not in (str, int, float):
            return value
        # Its name may say that a number is a duration.
        text, found = find_volatile(value if type(value) is str else f"{name}: {value}", self._patterns)
        values += found
        return [text, len(found)] if found else value


def _is_one_to_one(pairs: list[tuple[str, str]]) -> bool:
    return len(pairs) == len({old for old, _ in pairs}) == len({new for _, new in pairs})
