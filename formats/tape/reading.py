"""Reads tapes in JSON Lines, and tells them from those in YAML. A tape may be a stranger's.

No call is yielded before its end record is read and it passes `check_recording`. Lines, requests and repeated
parts are bounded. A tape that is cut off anywhere, even between two calls, is an error.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from io import BufferedReader, TextIOWrapper
from pathlib import Path
from typing import BinaryIO, TextIO

import msgspec

from wiretape.core.errors import WiretapeError
from wiretape.core.jsontext import shorten
from wiretape.core.recording import (
    MAX_REQUEST_BYTES,
    MB,
    Chunk,
    End,
    Recording,
    Request,
    Response,
    SocketNote,
)
from wiretape.formats.checks import MAX_EXPANSION, check_recording, describe_invalid, expansion_allowed
from wiretape.formats.files import (
    NOT_UTF_8,
    Spilled,
    SpilledCall,
    SpillFile,
    damage_in,
    has_yaml_suffix,
    naming_errors,
    path_label,
    reading,
)
from wiretape.formats.tape import records
from wiretape.formats.tape.records import BodyPart, CallRecord, ChunkRecord, EndRecord, HeaderRecord, Record

_HEADER = f'{{"type":"wiretape","version":{records.HTTP_VERSION}}}'
_MAX_HEADER_CHARACTERS = 65_536
_YAML_TAPE = re.compile(rb"""(?i)(?:[\s{]|---|[#%].*+)*+["']?(?:wiretape|calls)["']? *:""")
_OTHER_FILE = re.compile(rb"""(?m)\A\s*(?:[{\[]|data:|event:|HTTP/)|^["']?\w*interactions["']? *:""")
_decode_record = msgspec.json.Decoder(Record).decode


def read_tape(path: Path) -> Iterator[Recording]:
    """Yields a tape's calls. An error late in the file is raised after the calls before it."""
    with reading(path) as file:
        yield from parse_yaml_tape(file, path) if is_yaml_tape(file, path) else parse_tape(file, path)


def is_yaml_tape(file: BufferedReader, path: Path) -> bool:
    """Tells a YAML tape by its first key or, so that a typing error there is explained, by its name."""
    head = file.peek().removeprefix(BOM_UTF8)
    return bool(_YAML_TAPE.match(head) or (has_yaml_suffix(path) and not _OTHER_FILE.search(head)))


def parse_yaml_tape(file: BufferedReader, path: Path) -> Iterator[Recording]:
    # PyYAML is slow to load, and a tape in JSON Lines does not need it.
    from wiretape.formats.yaml_tape.reading import open_yaml_tape

    with naming_errors(path):
        yield from (call.recording for call in open_yaml_tape(file, path).calls())


def spill_tape(file: BinaryIO, path: Path) -> list[SpilledCall]:
    """Reads a tape without holding it in memory. A part that requests share is kept once."""
    reader = _TapeReader()
    return [SpilledCall(each, reader.spill, reader.body) for each in _read(reader, file, path)]


def parse_tape(file: BinaryIO, path: Path) -> Iterator[Recording]:
    return _read(_TapeReader(), file, path)


def _read(reader: "_TapeReader", file: BinaryIO, path: Path) -> Iterator[Recording]:
    try:
        # Bytes that are not UTF-8 get as far as their line, so that the error can name it.
        with TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape") as text:
            yield from reader.recordings(text)
    except ValueError as error:
        raise WiretapeError(f"{path_label(path)}, line {max(reader.line_number, 1)}: {error}") from error


class _TapeReader:
    """Turns records into recordings. Raises ValueError, with `line_number` at the line to blame."""

    def __init__(self) -> None:
        self.line_number = 0
        self._characters = 0
        self._expanded_bytes = 0
        self.spill = SpillFile()
        #: The parts of the latest call's request.
        self.body: list[Spilled] = []
        self._parts: dict[str, Spilled] = {}
        self._started = False

    def recordings(self, file: TextIO) -> Iterator[Recording]:
        lines = self._records(file)
        more = False
        for record in lines:
            if isinstance(record, CallRecord):
                recording, more = self._call(record, lines)
                yield recording
            elif isinstance(record, HeaderRecord) and not more:
                more = record.more
            elif isinstance(record, HeaderRecord):
                raise ValueError("a second tape starts here, but the first is cut off")
            else:
                raise ValueError("this record belongs to no call: a call record should come before it")
        if not self._started:
            raise ValueError(f"the file is empty, and a tape starts with {_HEADER}")
        if more:
            raise ValueError('the tape is cut off: its last record says "more", but no call follows')

    def _records(self, file: TextIO) -> Iterator[Record]:
        limit = _MAX_HEADER_CHARACTERS
        while line := file.readline(limit + 1):
            self.line_number += 1
            self._characters += len(line)
            if len(line) > records.MAX_LINE_CHARACTERS:
                raise ValueError(f"the line is longer than {records.MAX_LINE_CHARACTERS // MB} MB")
            if not line.isspace():
                record = _parse(line, self._started)
                self._started, limit = True, records.MAX_LINE_CHARACTERS
                yield record

    def _call(self, call: CallRecord, following: Iterator[Record]) -> tuple[Recording, bool]:
        first_line = self.line_number
        body = self._body(call.request.body)
        chunks, notes = [], []
        for record in following:
            if isinstance(record, ChunkRecord):
                chunks.append(Chunk(record.at_us, _content(record)))
            elif isinstance(record, records.NoteRecord):
                notes.append(
                    SocketNote(record.kind, record.after, record.at_us, _content(record), record.binary)
                )
            elif isinstance(record, EndRecord):
                recording = _recording(call, body, chunks, notes, record)
                last_line, self.line_number = self.line_number, first_line
                check_recording(recording)
                self.line_number = last_line
                return recording, record.more
            else:
                break
        raise ValueError(f"the tape is cut off: the call on line {first_line} has no end record")

    def _body(self, parts: tuple[BodyPart | str, ...]) -> bytes:
        self.body, pieces, size = [], [], 0
        for part in parts:
            self.body.append(spilled := self._spill_part(part))
            pieces.append(piece := spilled())
            size += len(piece)
            if isinstance(part, str):
                self._expanded_bytes += len(piece)
            if size > MAX_REQUEST_BYTES:
                raise ValueError(f"the request is over {MAX_REQUEST_BYTES // MB} MB")
        if self._expanded_bytes > expansion_allowed(self._characters):
            raise ValueError(f"repeated parts expand to over {MAX_EXPANSION} times the size of the tape")
        return b"".join(pieces)

    def _spill_part(self, part: BodyPart | str) -> Spilled:
        if isinstance(part, BodyPart):
            spilled = self.spill.put(_content(part))
            if part.id is not None:
                self._parts[part.id] = spilled
            return spilled
        if part not in self._parts:
            raise ValueError(f"the request uses the part {shorten(part, 40)!r}, which no earlier line holds")
        return self._parts[part]


def _parse(line: str, started: bool) -> Record:
    try:
        record: Record = _decode_record(line)
    except (ValueError, RecursionError) as error:
        raise ValueError(_cause(line, error, started)) from None
    if isinstance(record, HeaderRecord):
        version = record.version
        if version > records.VERSION:
            raise ValueError(f"this tape is version {version}, from a newer wiretape: upgrade wiretape")
        if version < 1:
            raise ValueError(f"there is no tape version {version}")
    elif not started:
        raise ValueError(f"the header is missing: a tape starts with {_HEADER}")
    return record


def _cause(line: str, error: Exception, started: bool) -> str:
    if damage := damage_in(line):
        return damage
    if isinstance(error, UnicodeError) and line.rstrip().endswith("}"):
        return NOT_UTF_8
    if not started and '"wiretape"' not in line[:100]:
        return f"this is not a tape, which has one JSON record a line and starts with {_HEADER}"
    if isinstance(error, RecursionError):
        return "the record is nested too deeply"
    if isinstance(error, msgspec.ValidationError):
        return describe_invalid(error)
    if "truncated" in str(error) or not line.rstrip().endswith("}"):
        return "the record is cut off"
    return str(error)


def _content(record: records.Bytes) -> bytes:
    if record.text is not None and record.base64 is None:
        return record.text.encode()
    if record.base64 is not None and record.text is None:
        return record.base64
    raise ValueError('a chunk or a part needs either "text" or "base64"')


def _recording(
    call: CallRecord, body: bytes, chunks: list[Chunk], notes: list[SocketNote], end: EndRecord
) -> Recording:
    request, response = call.request, call.response
    return Recording(
        uid=call.uid,
        session=call.session,
        started_us=call.started_us,
        utc_offset_minutes=call.utc_offset_minutes,
        request=Request(request.method, request.url, request.headers, body),
        response=Response(**msgspec.structs.asdict(response)) if response else None,
        chunks=tuple(chunks),
        end=End(end.ending, end.at_us, end.detail, end.lagged, end.guard, end.attempt, end.attempt_group),
        marks=frozenset(call.marks),
        machine=call.machine,
        connection=call.connection,
        tags=tuple(sorted(call.tags.items())),
        notes=tuple(notes),
        tests=call.tests,
    )
