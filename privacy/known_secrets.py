"""Masks known credentials, at equal length, wherever they are repeated.

None is given up on, however many there are or however long. A credential is sought in pieces that are short
and hold no line break, so a stream never has to be held back far, and never past the end of a line.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from wiretape.core.framing.base import Span
from wiretape.privacy.bodies import starred
from wiretape.privacy.names import REDACTED

#: Shorter values, such as "test" or "ollama", would also mask ordinary words, unless they mix in digits.
MIN_SECRET_BYTES = 8
_MIN_MIXED_BYTES = 6
_MIXED = re.compile(rb"(?=.*[A-Za-z])(?=.*\d)")
# What local servers and gateways tell their users to send in place of a key.
_PLACEHOLDERS = (b"anything", b"placeholder", b"not-needed", b"lm-studio")
MAX_PIECE_BYTES = 256
#: Past this, one slow pass over a text costs less than a quick search for each piece.
MAX_SEARCHES = 128


class KnownSecrets:
    def __init__(self) -> None:
        self._pieces: set[bytes] = set()
        #: For each way in which a piece opens, the lengths of those that do.
        self._lengths: dict[bytes, set[int]] = {}
        self._first_bytes: set[int] = set()
        self._sorted: list[bytes] = []

    def __bool__(self) -> bool:
        return bool(self._pieces)

    def learn(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            for spelling in _spellings(secret):
                for piece in _pieces(spelling):
                    self._pieces.add(piece)
                    self._lengths.setdefault(piece[:_MIN_MIXED_BYTES], set()).add(len(piece))
                    self._first_bytes.add(piece[0])

    def masked(self, data: bytes) -> bytes:
        if len(self._pieces) > MAX_SEARCHES:
            return starred(data, self._find_in_one_pass(data))
        found = [piece for piece in self._pieces if piece in data]
        # Longest first, so that a secret that holds another is masked whole.
        for piece in sorted(found, key=lambda piece: (-len(piece), piece)):
            data = data.replace(piece, b"*" * len(piece))
        return data

    def started_length(self, data: bytes) -> int:
        """The length of the longest ending of `data` that may prove to be the start of an echo."""
        ending = data[-MAX_PIECE_BYTES:].rpartition(b"\n")[2]
        for start, byte in enumerate(ending):
            if byte in self._first_bytes and self._starts_a_piece(ending[start:]):
                return len(ending) - start
        return 0

    def _find_in_one_pass(self, data: bytes) -> Iterator[Span]:
        for start in range(len(data)):
            for length in self._lengths.get(data[start : start + _MIN_MIXED_BYTES], ()):
                if data[start : start + length] in self._pieces:
                    yield start, start + length

    def _starts_a_piece(self, text: bytes) -> bool:
        if len(self._sorted) < len(self._pieces):
            self._sorted = sorted(self._pieces)
        place = bisect_left(self._sorted, text)
        return place < len(self._sorted) and self._sorted[place].startswith(text)


def _spellings(secret: str) -> set[bytes]:
    """An echo can be in a URL, or in a JSON string that escapes slashes."""
    if secret == REDACTED or not secret.strip("*\r\n"):
        return set()
    raw = secret.encode("latin-1", "replace")
    return {raw, quote(raw, safe="").encode(), raw.replace(b"/", b"\\/")}


def _pieces(spelling: bytes) -> Iterator[bytes]:
    """Those of a long line are of equal size, so that none is too short to be masked."""
    for line in filter(_is_maskable, map(bytes.strip, spelling.splitlines())):
        count = math.ceil(len(line) / MAX_PIECE_BYTES)
        for number in range(count):
            yield line[len(line) * number // count : len(line) * (number + 1) // count]


def _is_maskable(secret: bytes) -> bool:
    if len(secret) < MIN_SECRET_BYTES:
        return len(secret) >= _MIN_MIXED_BYTES and _MIXED.match(secret) is not None
    return secret.lower() not in _PLACEHOLDERS
