"""Writes tapes in JSON Lines, and saves tapes of either kind.

The same calls always give the same bytes, and `read_tape` accepts whatever is written.
"""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import msgspec
from msgspec.structs import asdict, replace

from wiretape.core.errors import WiretapeError
from wiretape.core.recording import Recording
from wiretape.core.rules import Rules
from wiretape.formats.checks import expansion_allowed, writable
from wiretape.formats.files import has_yaml_suffix, replacing
from wiretape.formats.tape import records
from wiretape.formats.tape.reading import read_tape
from wiretape.formats.tape.records import BodyPart, CallRecord, ChunkRecord, EndRecord, HeaderRecord, Record
from wiretape.privacy.redaction import redact
from wiretape.providers.requests import split_request

_ID_BYTES = 8
#: A shorter part takes no more room than its id would.
_MIN_NAMED_BYTES = 32
# Editors take these for line ends or drop them, and terminals act on them.
_FRAGILE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufeff]")


def save_tape(recordings: Iterable[Recording], path: Path, rules: Rules | None = None) -> None:
    """Masks the calls and writes them. If that fails, a tape that was there stays as it was.

    The name decides between JSON Lines and YAML, whose verdicts follow `rules`.
    """
    masked = [each if each.script else redact(each) for each in recordings]
    if has_yaml_suffix(path) or any(each.script for each in masked):
        from wiretape.formats.yaml_tape.writing import save_yaml_tape

        save_yaml_tape(masked, path, rules or Rules())
    else:
        with replacing(path) as file:
            write_tape(masked, file, has_sockets=any(each.connection for each in masked))


def check_is_tape(path: Path) -> None:
    """Refuses a file that calls cannot be added to, such as a HAR file. One that is not there may be made."""
    try:
        if path.is_file():
            next(read_tape(path), None)
    except WiretapeError as error:
        raise WiretapeError(f"calls can be recorded only into a tape: {error}") from error


def write_tape(recordings: Iterable[Recording], file: IO[bytes], *, has_sockets: bool = False) -> None:
    writer = _TapeWriter(file)
    version = records.VERSION if has_sockets else records.HTTP_VERSION
    # Held back until it is known whether a call follows.
    closing: HeaderRecord | EndRecord = HeaderRecord(version)
    for recording in recordings:
        writer.write(replace(closing, more=True))
        closing = writer.write_call(writable(recording))
    writer.write(closing)


class _TapeWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._digests: dict[str, bytes] = {}
        self._characters = 0
        self._expanded_bytes = 0

    def write(self, record: Record) -> None:
        line = msgspec.json.encode(record).decode() + "\n"
        self._characters += len(line)
        if not line.isascii() or "\x7f" in line:
            line = _FRAGILE.sub(lambda found: f"\\u{ord(found[0]):04x}", line)
        self._file.write(line.encode())

    def write_call(self, recording: Recording) -> EndRecord:
        """Writes a call's records, except the last, which is returned."""
        assert recording.end
        request, response = recording.request, recording.response
        parts = tuple(self._part(content) for content in split_request(request.body))
        call = CallRecord(
            uid=recording.uid,
            session=recording.session,
            machine=recording.machine,
            started_us=recording.started_us,
            utc_offset_minutes=recording.utc_offset_minutes,
            marks=tuple(sorted(recording.marks)),
            connection=recording.connection,
            tags=dict(recording.tags),
            tests=recording.tests,
            request=records.RequestRecord(request.method, request.url, request.headers, parts),
            response=records.ResponseRecord(**asdict(response)) if response else None,
        )
        self.write(call)
        for chunk in recording.chunks:
            self.write(ChunkRecord(chunk.at_us, **_content_fields(chunk.data)))
        for note in recording.notes:
            self.write(
                records.NoteRecord(
                    note.kind, note.after, note.at_us, note.binary, **_content_fields(note.data)
                )
            )
        return EndRecord(**asdict(recording.end))

    def _part(self, content: bytes) -> BodyPart | str:
        if len(content) < _MIN_NAMED_BYTES:
            return BodyPart(**_content_fields(content))
        digest = hashlib.sha256(content).digest()
        part_id = digest[:_ID_BYTES].hex()
        affordable = self._expanded_bytes + len(content) <= expansion_allowed(self._characters)
        if affordable and self._digests.get(part_id) == digest:
            self._expanded_bytes += len(content)
            return part_id
        self._digests[part_id] = digest
        return BodyPart(part_id, **_content_fields(content))


def _content_fields(content: bytes) -> dict[str, Any]:
    try:
        return {"text": content.decode()}
    except UnicodeDecodeError:
        return {"base64": content}
