"""Reads the calls in a tape, a HAR file, a VCR.py cassette or curl's output, told apart by content."""

import json
import re
from collections.abc import Iterable, Iterator
from io import BufferedReader
from pathlib import Path
from typing import Any

from wiretape.core.recording import Recording
from wiretape.formats.curl import response_call
from wiretape.formats.files import (
    Spilled,
    SpilledCall,
    SpillFile,
    decode_document,
    default_session,
    modified_us,
    naming_errors,
    read_document,
    reading,
)
from wiretape.formats.har.reading import har_calls
from wiretape.formats.tape.reading import is_yaml_tape, parse_tape, parse_yaml_tape, spill_tape
from wiretape.formats.vcr import cassette_calls
from wiretape.privacy.redaction import redact
from wiretape.providers.requests import split_request

_TAPE = re.compile(rb'"type"\s*:\s*"wiretape"|\A\W*type"\s*:\s*"(?:call|chunk|end)"')
_CASSETTE = re.compile(r"""^["']?interactions["']? *:""", re.MULTILINE)
_UNKNOWN = "this is not a tape, a wiretape database, a HAR file, a VCR.py cassette or an LLM's response"
_UNREAD = (
    ", which wiretape does not read: save a response's body from it as a file and import that, or run the"
    " tests under `wiretape record`"
)
_SIGNATURE_BYTES = 4096
#: By a pattern for the start of the file.
_OTHER_TOOLS = {
    rb'(?m)^http_interactions:|\{\s*"http_interactions"': f"this is a Ruby VCR or Betamax cassette{_UNREAD}",
    rb"(?m)^\[\[interactions\]\]": f"this is a cassetter cassette{_UNREAD}",
    rb"""(?m)\A\W*scope"\s*:\s*"http|^\s*nock\(['"]http""": f"this is a nock recording{_UNREAD}",
    rb"\A[0-9]+:[0-9]+:\w+[;,]": "this is a mitmproxy flow file: convert it with"
    " `mitmdump -nr FILE --set hardump=flows.har`, and import that",
    rb"\A\s*% Total +% Received|(?m:^\* +Trying \S+\.\.\.)": "curl's progress or log is mixed into this"
    " response: run it with -sSNi and without -v, and import that",
}


def read_calls(path: Path) -> Iterator[Recording | None]:
    """Yields a file's calls, and None for traffic that is neither an LLM call nor a stream."""
    with reading(path) as file:
        yield from parse_tape(file, path) if _is_json_lines(file, path) else _read_document(file, path)


def file_calls(path: Path) -> Iterator[Recording]:
    return filter(None, read_calls(path))


def spill_calls(path: Path) -> list[SpilledCall]:
    """Reads and checks a whole file once, so that it may be a pipe, or be replaced afterwards."""
    with reading(path) as file:
        if _is_json_lines(file, path):
            return spill_tape(file, path)
        return _spilled(filter(None, _read_document(file, path)))


def _spilled(recordings: Iterable[Recording]) -> list[SpilledCall]:
    spill, calls = SpillFile(), []
    shared: dict[bytes, Spilled] = {}
    parts: list[bytes] = []
    for recording in recordings:
        parts = _split_like(recording.request.body, parts)
        shared |= {part: spill.put(part) for part in parts if part not in shared}
        calls.append(SpilledCall(recording, spill, [shared[part] for part in parts]))
    return calls


def _split_like(body: bytes, earlier: list[bytes]) -> list[bytes]:
    """Splits a request without parsing the messages that it shares with the one before it."""
    known, position = [], 0
    for part in earlier:
        if not body.startswith(part, position):
            break
        known.append(part)
        position += len(part)
    # Without the messages that follow another, it is still JSON.
    opening = [part for part in known if not part.startswith(b",{")]
    parts = split_request(b"".join(opening) + body[position:])
    return known + parts[len(opening) :] if parts[: len(opening)] == opening else split_request(body)


def _is_json_lines(file: BufferedReader, path: Path) -> bool:
    return _TAPE.search(file.peek()[:4096]) is not None and not is_yaml_tape(file, path)


def _read_document(file: BufferedReader, path: Path) -> Iterator[Recording | None]:
    if is_yaml_tape(file, path):
        yield from parse_yaml_tape(file, path)
        return
    with naming_errors(path):
        for call in _foreign_calls(read_document(file, path), default_session(path), modified_us(path)):
            # Another program's file can hold credentials, which must be neither stored nor printed.
            yield call and redact(call)


def _foreign_calls(data: bytes, session: str, saved_us: int) -> Iterable[Recording | None]:
    for signature, cause in _OTHER_TOOLS.items():
        if re.search(signature, data[:_SIGNATURE_BYTES]):
            raise ValueError(cause)
    try:
        document = _parse(decode_document(data))
        if isinstance(document, dict) and "log" in document:
            return har_calls(document, session)
        if not (isinstance(document, dict) and "interactions" in document):
            raise ValueError(_UNKNOWN)
    except ValueError:
        # A response can be any bytes, and be cut off anywhere.
        if call := response_call(data, session, saved_us):
            return [call]
        raise
    if tool := _cassette_tool(document["interactions"]):
        raise ValueError(f"this is a {tool} cassette{_UNREAD}")
    return cassette_calls(document, session, saved_us)


def _cassette_tool(interactions: Any) -> str | None:
    """Names the tool, if it is one whose cassettes only look like VCR.py's."""
    match interactions:
        case [{"request": {"url": _}, "response": {"code": _}}, *_]:
            return "go-vcr"
        case [{"request": {"uri": _}, "response": {"status": int()}}, *_]:
            return "cassetter"
    return None


def _parse(text: str) -> Any:
    if re.match(r"\s*\{", text):
        return _parse_json(text)
    if _CASSETTE.search(text):
        # PyYAML is slow to load, and a tape in JSON Lines does not need it.
        from wiretape.formats.inert_yaml import load_yaml

        return load_yaml(text)
    raise ValueError(_UNKNOWN)


def _parse_json(text: str) -> Any:
    try:
        # Not msgspec: browsers write binary bodies with lone surrogates, which it refuses.
        return json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            raise ValueError(f"line {error.lineno}: {_UNKNOWN}: more follows its first JSON value") from None
        if error.msg.startswith("Unterminated") or error.pos >= len(text.rstrip()):
            raise ValueError(f"line {error.lineno}: the file is cut off") from None
        raise ValueError(f"line {error.lineno}: not valid JSON: {error.msg.removesuffix(' at')}") from None
