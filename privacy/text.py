"""Finds the secrets in any text: keys of known shapes, logins in URLs and commands, and named values.

A quoted string with escapes is decoded and searched as a text of its own. So a secret is found in the same
way in a file, in the JSON that carries that file, and in JSON inside that JSON.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache

from wiretape.core.framing.base import Span
from wiretape.privacy.assignments import NAME_END, find_assigned
from wiretape.privacy.urls import find_in_urls
from wiretape.privacy.values import is_password

MAX_NESTED_STRINGS = 8
#: A stream is held back no further than this for a secret that has begun.
MAX_UNFINISHED_BYTES = 8192

#: Prefixes, and what follows each.
SHAPES = {
    "sk- csk- nvapi- glpat- glrt- github_pat_ tvly- GOCSPX- pcsk_ lsv2_ tgp_v1_ ATATT": r"[\w-]{20,}+",
    "gsk_ xai- pplx- hf_ r8_ ghp_ gho_ ghu_ ghs_ ghr_ npm_ dop_v1_ shpat_ sbp_ lin_api_": r"[^\W_]{30,}+",
    "sk_live_ sk_test_ rk_live_ rk_test_ whsec_ ek_ fw_": r"(?=[a-z]*+[A-Z\d])[^\W_]{20,}+",
    "xoxa- xoxb- xoxp- xoxr- xoxs- xapp-": r"\d[\w-]{15,}+",
    "AIza pypi-AgE hvs. dckr_pat_ sb_secret_ AGE-SECRET-KEY-": r"[\w-]{24,}+",
    "ya29.": r"[\w.-]{30,}+",
    "SG.": r"[\w-]{16,32}+\.[\w-]{30,}+",
    "dapi sk_": r"[\da-f]{32,}+",
    "ABSK bedrock-api-key-": r"[A-Za-z\d+/]{60,}+=*+",
    "AKIA ASIA": r"[A-Z\d]{16}(?![^\W_])",
    "AA": r"(?<=\d:AA)[\w-]{32,}+",
    "eyJ": r"[\w-]{8,2000}+\.eyJ[\w-]{8,}+\.[\w-]*+",
}
_PREFIXES = tuple(prefix.encode() for prefixes in SHAPES for prefix in prefixes.split())
_SHAPE = re.compile(
    "|".join(re.escape(prefix) + rest for each, rest in SHAPES.items() for prefix in each.split()).encode()
)
# A key starts a word, or follows a percent escape or a short label, as in "key-sk-…".
_KEY = re.compile(rb"(?:(?<=%%)\w\w|[\w.-]{0,40}?[-_.])??(%b)" % _SHAPE.pattern)
_SLUG = re.compile(rb"[a-z]{1,15}+(?:[-_][a-z]{1,15}+){3,}+")
# Every shape is a long word. Finding those first is many times quicker than trying each prefix at each byte.
_WORD_BYTES = bytes(ord("w" if re.match(rb"[\w.-]", bytes([byte])) else " ") for byte in range(256))
_LONG_WORD = re.compile(b"w" * 20 + b"w*+")
#: Of a longer word, such as encoded data, only the start is searched.
_SEARCHED_BYTES = 4096

_PEM_HEADER = re.compile(rb"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
# Between two lines there may be quotes, line numbers or a header such as "Proc-Type: 4,ENCRYPTED".
_PEM_LINE = re.compile(
    rb"(?:[^A-Za-z]{1,32}+[A-Z][\w-]++: [^\n\"]*+){0,3}[^A-Za-z]{0,32}?"
    rb"([A-Za-z\d+/=*]{16,}+|(?!\d++\W)[A-Za-z\d+/=]++(?=[^A-Za-z]{0,32}?-----END)|[A-Za-z\d+/]*+=++(?!\w))"
)
_COMMAND_WORDS = b"curl |mysql|sshpass|docker login|redis-cli|IDENTIFIED BY|@tcp(|Auth(|auth=(|.login(".split(
    b"|"
)
_COMMAND = re.compile(
    rb"""(?: curl\b(?:[^"\n]|(?<=\ )"[^"\n]*+"|(?<=\\)\n){0,300}?\ (?:-u|--user)\ ?["']?[\w.@-]*+:
      | mysql\w*+\ [^"\n|;]{0,200}?(?<=\ )-p'? | (?:sshpass|docker\ login[^"\n|;]{0,200}?)\ -p\ ?'?
      | redis-cli\ [^"\n|;]{0,200}?(?<=\ )-a\ '? | IDENTIFIED\ BY\ ' | :(?=[^\s:"]{1,100}?@tcp\()
      | (?:Auth|auth=|\.login)\(["'][\w.@-]++["'],\ ?["']
    ) (?![,:}\]])((?:(?!@tcp\()[^\s"'\\])++)""",
    re.VERBOSE,
)

#: In lower case. A text with none of these, and no key, has nothing for `find_secrets`.
_CLUE = re.compile(b"|".join([NAME_END, rb":\\*+/", b"-----", *map(re.escape, _COMMAND_WORDS)]).lower())

_NEXT_ESCAPED_STRING = re.compile(rb'(?:[^"]*+"[^"\\\n]*+["\n])*+[^"]*+"((?:[^"\\\n]++|\\.)*+)["\\]?')
_ESCAPE = re.compile(rb'\\(?:u[\da-fA-F]{4}|["\\/bfnrt])')
_SHORT_ESCAPES = dict(zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t', strict=True))

_BEFORE_VALUE = rb"""%b[\\"']*+ ?[:=][ \\"']*+""" % NAME_END
_UNFINISHED_VALUE = re.compile(rb'(?:%b|://(?=[^\s/]*+\Z))([^"\n]*+)\Z' % _BEFORE_VALUE)
_LAST_WORD = re.compile(rb"[\w.-]*+")

STARS = bytes(byte if byte in b"\r\n" else ord("*") for byte in range(256))


def find_secrets(text: bytes, *, partial: bool = False, depth: int = 0) -> Iterator[Span]:
    """Yield the span of each secret. `partial` says that the text's strings may be a stream's deltas."""
    outline = text
    if b"\\" in text:
        blanked = bytearray(text)
        for start, stop in _escaped_strings(text) if depth < MAX_NESTED_STRINGS else ():
            inner = list(find_secrets(unescape(text[start:stop]), partial=partial, depth=depth + 1))
            yield from _before_unescaping(inner, text, start, stop)
            blanked[start:stop] = b"~" * (stop - start)
        # These are outside double quotes, as in Python's repr.
        outline = bytes(blanked).replace(b"\\n", b" \n").replace(b"\\r", b"  ").replace(b"\\t", b"  ")
    yield from _find_keys(outline)
    yield from find_assigned(text, outline, partial=partial)
    if b"://" in outline:
        yield from find_in_urls(outline)
    if b"-----BEGIN " in outline:
        yield from _find_private_keys(outline, partial)
    if any(word in outline for word in _COMMAND_WORDS):
        yield from (found.span(1) for found in _COMMAND.finditer(outline) if is_password(found[1]))


def mask_text(text: str) -> str:
    """Mask the secrets that a text shows by name or shape."""
    data = text.encode(errors="replace")
    return starred(data, list(find_secrets(data))).decode(errors="replace")


def has_clue(text: bytes) -> bool:
    """Whether a piece of text, without its context, could be part of what `find_secrets` finds."""
    return _CLUE.search(text.lower()) is not None or holds_key_anywhere(text)


def holds_key_anywhere(text: bytes) -> bool:
    """Whether a key's shape occurs, even in the middle of a word."""
    words = _LONG_WORD.finditer(text.translate(_WORD_BYTES))
    return any(
        _SHAPE.search(text, word.start(), min(word.end(), word.start() + _SEARCHED_BYTES)) for word in words
    )


def unfinished_length(text: bytes) -> int:
    """How many bytes at the end of a text may be the start of a secret."""
    line = text[-MAX_UNFINISHED_BYTES:].rpartition(b"\n")[2]
    if not line:
        return 0
    if value := _UNFINISHED_VALUE.search(line.lower()):
        return len(value[1])
    word = _LAST_WORD.findall(line[::-1])[0][::-1]
    # The first letter may belong to an escape such as \n.
    for start in (word, word[1:]):
        if start.startswith(_PREFIXES) or (start and any(prefix.startswith(start) for prefix in _PREFIXES)):
            return len(word)
    return 0


def starred(data: bytes, spans: list[Span]) -> bytes:
    """Overwrite each span with stars, or with ones if it is a number in JSON, which has to stay valid."""
    if not spans:
        return data
    edited = bytearray(data)
    for span in spans:
        start, stop = _escape_around(data, span[0])[0], _escape_around(data, span[1])[1]
        value = data[start:stop]
        is_number = value.isdigit() and data[max(start - 8, 0) : start].replace(b" ", b"").endswith(b'":')
        edited[start:stop] = b"1" * len(value) if is_number else value.translate(STARS)
    return bytes(edited)


def _escape_around(data: bytes, position: int) -> Span:
    """Find the JSON escape that a position splits, if any. An echo can begin or end in the middle of one."""
    start = data.rfind(b"\\", max(position - 5, 0), position)
    if start >= 0 and (escape := _ESCAPE.match(data, start)) and escape.end() > position:
        before = data[max(start - 2**MAX_NESTED_STRINGS, 0) : start]
        if (len(before) - len(before.rstrip(b"\\"))) % 2 == 0:
            return escape.span()
    return position, position


def unescape(string: bytes) -> bytes:
    """Replace each JSON escape with one byte. A character outside ASCII becomes the byte 0x80."""
    # The commonest go first, without a call for each. NUL stands for a backslash meanwhile.
    string = string.replace(b"\\\\", b"\0").replace(b"\\n", b"\n").replace(b'\\"', b'"')
    return _ESCAPE.sub(lambda escape: _escaped_byte(escape[0]), string).replace(b"\0", b"\\")


@lru_cache(maxsize=4096)
def _escaped_byte(escape: bytes) -> bytes:
    return bytes([_SHORT_ESCAPES.get(escape[1]) or min(int(escape[2:], 16), 0x80)])


def _escaped_strings(text: bytes) -> Iterator[Span]:
    position = 0
    while string := _NEXT_ESCAPED_STRING.match(text, position):
        position = string.end()
        if b"\\" in string[1]:
            yield string.span(1)


def _before_unescaping(spans: list[Span], text: bytes, start: int, stop: int) -> Iterator[Span]:
    """Turn spans in the unescaped `text[start:stop]` into spans in `text`."""
    places: list[int] = []
    offsets = [start]
    for escape in _ESCAPE.finditer(text, start, stop) if spans else ():
        places.append(escape.start() - offsets[-1])
        offsets.append(offsets[-1] + len(escape[0]) - 1)
    for first, last in spans:
        yield first + offsets[bisect_left(places, first)], last + offsets[bisect_left(places, last)]


def _find_keys(text: bytes) -> Iterator[Span]:
    for word in _LONG_WORD.finditer(text.translate(_WORD_BYTES)):
        if (key := _KEY.match(text, word.start())) and not _SLUG.fullmatch(key[1]):
            yield key.span(1)


def _find_private_keys(text: bytes, partial: bool) -> Iterator[Span]:
    for header in _PEM_HEADER.finditer(text):
        lines, position = [], header.end()
        while line := _PEM_LINE.match(text, position):
            lines.append(line.span(1))
            position = line.end()
        if any(stop - start >= 16 for start, stop in lines):
            yield from lines
            # In a stream the header has to stay until the end, to find the lines in later deltas by.
            if not partial:
                yield header.span()
