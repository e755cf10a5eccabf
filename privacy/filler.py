"""Filler for text that lies in a body: as many bytes, and as many characters once parsed.

A *plan* has one letter for each parsed character, and says what becomes of it. An empty plan fills all.
"""

import json
import re

KEEP, FILL, DIGIT = "k", "x", "1"
_AS_DIGITS = str.maketrans("0123456789", DIGIT * 10)

_ESCAPE = rb"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\[ -~]?"
_WIDE = rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}"
#: By whether a backslash starts an escape.
_CHARACTER = {True: re.compile(b"|".join((_ESCAPE, _WIDE, b"(?s:.)"))), False: re.compile(_WIDE + b"|(?s:.)")}
_RUN = {
    True: re.compile(rb"(%b|%b)|[^\\\xc2-\xf4]++|(?s:.)" % (_ESCAPE, _WIDE)),
    False: re.compile(rb"(%b)|[^\xc2-\xf4]++|(?s:.)" % _WIDE),
}
_NARROW_FILLER = bytes(byte if byte in b"\t\r\n" else ord("x") for byte in range(256))
_WIDE_FILLER = {2: "×".encode(), 3: "■".encode(), 4: "🟦".encode()}
_HIGH_HALF, _LOW_HALF = rb"\ud83d", rb"\udfe6"

_JSON_TOKEN = re.compile(
    r'(?P<string>"(?:[^"\\]++|\\.?)*+"?)|(?P<number>-?[0-9][0-9.eE+-]*+)'
    r"|(?P<syntax>true\b|false\b|null\b|[\[\]{}:,\s]++)|[a-zA-Z]++|.",
    re.DOTALL,
)
_STRING_TOKEN = re.compile(r'(?P<hex>\\u[0-9a-fA-F]{4})|(?P<syntax>\\["\\/bfnrt]?|")|[^"\\]++')
_PATH_TOKEN = re.compile(r"""(?P<syntax>\[[0-9]+\]|[$.\[\]'"])|.""", re.DOTALL)


def parsed(raw: bytes, *, escaped: bool) -> str:
    text = raw.decode(errors="surrogateescape")
    if not escaped or "\\" not in text:
        return text
    try:
        return str(json.loads(f'"{text}"', strict=False))
    except ValueError:
        return "".join([_parsed_character(each) for each in _CHARACTER[True].findall(raw)])


def fill(raw: bytes, plan: str, *, escaped: bool) -> bytes:
    if not plan.strip(FILL):
        return _RUN[escaped].sub(_run_filler, raw)
    characters = _CHARACTER[escaped].findall(raw)
    steps = plan.ljust(len(characters), FILL)
    return b"".join([_step(step, character) for step, character in zip(steps, characters, strict=False)])


def json_plan(text: str) -> str:
    """Keeps the syntax and nothing else, so that valid JSON stays valid and broken JSON stays broken."""
    return _JSON_TOKEN.sub(_token_plan, text)


def path_plan(text: str) -> str:
    """Keeps the syntax of a JSON path, such as $.stops[0].city."""
    return _PATH_TOKEN.sub(_token_plan, text)


def _token_plan(token: re.Match[str]) -> str:
    match token.lastgroup:
        case "string":
            return _STRING_TOKEN.sub(_token_plan, token[0])
        case "hex":
            return KEEP * 2 + DIGIT * 4
        case "number":
            return re.sub("[^0-9]", KEEP, token[0]).translate(_AS_DIGITS)
        case "syntax":
            return KEEP * len(token[0])
    return FILL * len(token[0])


def _step(step: str, character: bytes) -> bytes:
    if step == KEEP:
        return character
    if step == DIGIT:
        return b"1" if len(character) == 1 else rb"\u0031"
    return _filler(character)


def _run_filler(run: re.Match[bytes]) -> bytes:
    return _filler(run[0]) if run[1] else run[0].translate(_NARROW_FILLER)


def _filler(character: bytes) -> bytes:
    if len(character) == 1:
        return character.translate(_NARROW_FILLER)
    if not character.startswith(b"\\"):
        return _WIDE_FILLER[len(character)]
    if len(character) == 2:
        return character if character[1] in b'"\\/bfnrt' else rb"\x"
    if len(character) == 12:
        return _HIGH_HALF + _LOW_HALF
    # A pair of surrogates can be split over two deltas.
    point = int(character[2:], 16)
    if 0xD800 <= point < 0xDC00:
        return _HIGH_HALF
    if 0xDC00 <= point < 0xE000:
        return _LOW_HALF
    return rb"\u0078"


def _parsed_character(character: bytes) -> str:
    try:
        return str(json.loads(b'"%b"' % character, strict=False))
    except ValueError:
        return "\ufffd"
