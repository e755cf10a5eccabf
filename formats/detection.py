"""Reads the calls in a tape, a HAR file or a VCR.py cassette. The content tells which it is, not the name."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from io import BufferedReader
from pathlib import Path
from typing import Any

from wiretape.core.errors import WiretapeError
from wiretape.core.recording import MB, Recording
from wiretape.core.sessions import session_from_header
from wiretape.formats.files import Spilled, SpilledCall, SpillFile, reading
from wiretape.formats.har.reading import har_calls
from wiretape.formats.tape.reading import NOT_UTF_8, damage_in, parse_tape, spill_tape
from wiretape.formats.vcr import cassette_calls
from wiretape.privacy.redaction import redact
from wiretape.providers.requests import split_request

#: A HAR file or a cassette is one document, which has to be in memory whole.
MAX_DOCUMENT_BYTES = 512 * MB
_TAPE = re.compile(rb'"type"\s*:\s*"wiretape"|\A\W*type"\s*:\s*"(?:call|chunk|end)"')
_CASSETTE = re.compile(r"""^["']?interactions["']? *:""", re.MULTILINE)
_CONFLICT = re.compile(r"^<{7} ", re.MULTILINE)
_UNKNOWN = "this is not a tape, a wiretape database, a HAR file or a VCR.py cassette"
_SIGNATURES = {
    b"\x1f\x8b": "this file is compressed: unpack it first",
    b"PK\x03\x04": "this file is a zip archive: unpack it first",
    b"PAR1": "a Parquet file holds no bodies, so it cannot be imported: import the database or a tape",
    b"SQLite format": "this database comes through a pipe, or its header is damaged",
}


def read_calls(path: Path) -> Iterator[Recording | None]:
    """Yields a file's calls, and None for traffic that is neither an LLM call nor a stream."""
    with reading(path) as file:
        yield from parse_tape(file, path) if _is_json_lines(file) else _read_document(file, path)


def file_calls(path: Path) -> Iterator[Recording]:
    return filter(None, read_calls(path))


def spill_calls(path: Path) -> list[SpilledCall]:
    """Reads and checks a whole file once, so that it may be a pipe, or be replaced afterwards."""
    with reading(path) as file:
        if _is_json_lines(file):
            return spill_tape(file, path)
        return _spilled(filter(None, _read_document(file, path)))


def _spilled(recordings: Iterable[Recording]) -> list[SpilledCall]:
    spill, calls = SpillFile(), []
    shared: dict[bytes, Spilled] = {}
    for recording in recordings:
        parts = split_request(recording.request.body)
        shared |= {part: spill.put(part) for part in parts if part not in shared}
        calls.append(SpilledCall(recording, spill, [shared[part] for part in parts]))
    return calls


def _is_json_lines(file: BufferedReader) -> bool:
    return _TAPE.search(file.peek()[:4096]) is not None


def _read_document(file: BufferedReader, path: Path) -> Iterator[Recording | None]:
    try:
        for call in _foreign_calls(file, session_from_header(path.stem) or "imported"):
            # Another program's file can hold credentials, which must be neither stored nor printed.
            yield call and redact(call)
    except RecursionError:
        raise WiretapeError(f"{path}: it is nested too deeply") from None
    except ValueError as error:
        if re.match(r"(line|entry|interaction) \d", str(error)):
            raise WiretapeError(f"{path}, {error}") from error
        raise WiretapeError(f"{path}: {error}") from error


def _foreign_calls(file: BufferedReader, session: str) -> Iterable[Recording | None]:
    saved_us = os.fstat(file.fileno()).st_mtime_ns // 1000
    document = _parse(_text(file))
    if isinstance(document, dict) and "log" in document:
        return har_calls(document, session)
    if isinstance(document, dict) and "interactions" in document:
        return cassette_calls(document, session, saved_us)
    raise ValueError(_UNKNOWN)


def _text(file: BufferedReader) -> str:
    for signature, cause in _SIGNATURES.items():
        if file.peek().startswith(signature):
            raise ValueError(cause)
    too_large = os.fstat(file.fileno()).st_size > MAX_DOCUMENT_BYTES
    if too_large or len(data := file.read(MAX_DOCUMENT_BYTES + 1)) > MAX_DOCUMENT_BYTES:
        raise ValueError(f"only a tape or a database can be larger than {MAX_DOCUMENT_BYTES // MB} MB")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line}: {NOT_UTF_8}") from None


def _parse(text: str) -> Any:
    if conflict := _CONFLICT.search(text):
        line = text.count("\n", 0, conflict.start()) + 1
        raise ValueError(f"line {line}: {damage_in(conflict[0])}")
    if not text or text.isspace():
        raise ValueError("the file is empty")
    if damage := damage_in(text[:100]):
        raise ValueError(f"line 1: {damage}")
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
