"""Finds the echoes of a call's secrets, wherever they are repeated.

A value that could be an ordinary word is not sought. No other is given up on, however many there are or
however long. Each is sought in pieces that are short and hold no line break, so a stream never has to be held
back far, and never past the end of a line.
"""

import hashlib
import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import lru_cache
from urllib.parse import quote

from wiretape.core.framing.base import Span
from wiretape.privacy.text import unescape
from wiretape.privacy.urls import REDACTED
from wiretape.privacy.values import MIN_SECRET_BYTES, is_ordinary

MAX_PIECE_BYTES = 256
#: Past this, one slow pass over a text costs less than a quick search for each piece.
MAX_SEARCHES = 128
_OPENING_BYTES = 6
_DIGEST_BYTES = 5
_WORD = re.compile(rb'[^\s"]++')
#: A longer word is encoded data, which it would take too long to search for fingerprints.
_MAX_WORD_BYTES = 2048


class KnownSecrets:
    """The secrets that one call is known to hold."""

    def __init__(self, secrets: Iterable[bytes] = ()) -> None:
        self.pieces: set[bytes] = set()
        #: For each way in which a piece opens, the lengths of those that do.
        self._lengths: dict[bytes, set[int]] = {}
        self._first_bytes: set[int] = set()
        self._sorted: list[bytes] = []
        self.learn(secrets)

    def __bool__(self) -> bool:
        return bool(self.pieces)

    def learn(self, secrets: Iterable[bytes]) -> None:
        for secret in secrets:
            for piece in _pieces(secret):
                self.pieces.add(piece)
                self._lengths.setdefault(piece[:_OPENING_BYTES], set()).add(len(piece))
                self._first_bytes.add(piece[0])

    def find(self, data: bytes) -> Iterator[Span]:
        """Yield the span of each echo."""
        if len(self.pieces) > MAX_SEARCHES:
            yield from self._find_in_one_pass(data)
            return
        for piece in self.pieces:
            start = data.find(piece)
            while start >= 0:
                yield start, start + len(piece)
                start = data.find(piece, start + len(piece))

    def find_cut_off(self, data: bytes) -> Iterator[Span]:
        """Yield the span of an echo that the data ends in, if enough of it is there to tell."""
        length = self.unfinished_length(data)
        if length >= MIN_SECRET_BYTES and not data[-length:].isalpha():
            yield len(data) - length, len(data)

    def unfinished_length(self, data: bytes) -> int:
        """How many bytes at the end of the data may be the start of an echo."""
        ending = data[-MAX_PIECE_BYTES:].rpartition(b"\n")[2]
        for start, byte in enumerate(ending):
            if byte in self._first_bytes and self._starts_a_piece(ending[start:]):
                return len(ending) - start
        return 0

    def _find_in_one_pass(self, data: bytes) -> Iterator[Span]:
        for start in range(len(data)):
            for length in self._lengths.get(data[start : start + _OPENING_BYTES], ()):
                if data[start : start + length] in self.pieces:
                    yield start, start + length

    def _starts_a_piece(self, text: bytes) -> bool:
        if len(self._sorted) < len(self.pieces):
            self._sorted = sorted(self.pieces)
        place = bisect_left(self._sorted, text)
        return place < len(self._sorted) and self._sorted[place].startswith(text)


class FingerprintedSecrets(KnownSecrets):
    """The secrets of a call whose recorder died, of which only `fingerprints` were stored. It is slower."""

    def __init__(self, stored: bytes, salt: str) -> None:
        super().__init__()
        size = 1 + _DIGEST_BYTES
        self._fingerprints = {stored[start : start + size] for start in range(0, len(stored), size)}
        self._salt = salt

    def find(self, data: bytes) -> Iterator[Span]:
        lengths = {fingerprint[0] + 1 for fingerprint in self._fingerprints}
        for word in set(_WORD.findall(data)):
            for length in lengths if len(word) <= _MAX_WORD_BYTES else ():
                windows = (word[start : start + length] for start in range(len(word) - length + 1))
                self.learn(each for each in windows if fingerprints([each], self._salt) in self._fingerprints)
        return super().find(data)


def fingerprints(pieces: Iterable[bytes], salt: str) -> bytes:
    """The length and a short salted digest of each piece: enough to know an echo by, but not to use."""
    return b"".join(
        bytes([len(piece) - 1]) + hashlib.blake2s(salt.encode() + piece, digest_size=_DIGEST_BYTES).digest()
        for piece in pieces
    )


@lru_cache(maxsize=1024)
def _pieces(secret: bytes) -> set[bytes]:
    """Cut each encoding of a secret into pieces. Those of a line are equally long, so none is tiny."""
    plain = unescape(secret)
    if is_ordinary(plain) or secret == REDACTED.encode() or b"***" in secret:
        return set()
    in_json = secret.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    pieces = set()
    for encoded in {secret, plain, in_json, secret.replace(b"/", b"\\/"), quote(secret, safe="").encode()}:
        for line in map(bytes.strip, encoded.splitlines()):
            count = 0 if is_ordinary(line) else math.ceil(len(line) / MAX_PIECE_BYTES)
            pieces |= {line[len(line) * n // count : len(line) * (n + 1) // count] for n in range(count)}
    return pieces
