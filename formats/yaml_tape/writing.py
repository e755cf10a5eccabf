"""Writes a YAML tape. The same calls always give the same text, and a call that stays keeps its lines."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta, timezone
from fnmatch import fnmatchcase
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import msgspec
from msgspec.structs import replace

from wiretape.analysis.parsed import ParsedCall
from wiretape.analysis.verdict import judge
from wiretape.core.compression import Decoder, UndecodableError, codings
from wiretape.core.headers import Headers, declared_length, with_length, without_headers
from wiretape.core.jsontext import parse_json
from wiretape.core.recording import Chunk, Recording, SocketNote, to_datetime
from wiretape.core.rules import Outcome, Rules
from wiretape.formats.checks import expansion_allowed, writable
from wiretape.formats.files import reading, replacing
from wiretape.formats.yaml_tape.deltas import DeltaWriter
from wiretape.formats.yaml_tape.emitter import Comment, Verbatim, bytes_as_yaml, emit
from wiretape.formats.yaml_tape.layout import Layout, is_same_call, layout_of
from wiretape.formats.yaml_tape.reading import VERSION, answer_of, open_yaml_tape

#: Response headers about the server and the way from it, which no client of an LLM API reads.
_NOISE = (
    *("date", "server", "server-timing", "via", "vary", "set-cookie", "alt-svc", "keep-alive", "cf-*", "nel"),
    *("report-to", "x-envoy-*", "strict-transport-security", "content-security-policy", "x-frame-options"),
    *("x-content-type-options", "x-xss-protection", "x-robots-tag", "referrer-policy", "permissions-policy"),
)
#: The request headers without which a body that is not JSON cannot be read.
_DESCRIBING = ("content-type", "content-encoding")


def save_yaml_tape(recordings: list[Recording], path: Path, rules: Rules) -> None:
    """Replaces a file's calls. It is not touched if they are the same."""
    layout, line_end = None, b"\n"
    if path.is_file():
        # A file that is not a sound YAML tape has no lines to keep.
        with suppress(ValueError, RecursionError), reading(path) as old_file:
            line_end = b"\r\n" if b"\r\n" in old_file.peek() else line_end
            tape = open_yaml_tape(old_file, path)
            calls = list(tape.calls())
            old = [call.recording for call in calls]
            if len(old) == len(recordings) and all(map(is_same_call, old, recordings)):
                return
            layout = layout_of(tape, calls)
    write_yaml_tape(recordings, written := BytesIO(), rules, layout)
    with replacing(path) as file:
        file.write(written.getvalue().replace(b"\n", line_end))


def write_yaml_tape(
    recordings: Iterable[Recording], file: IO[bytes], rules: Rules, old: Layout | None = None
) -> None:
    """`old` is the layout of the tape that this one replaces."""
    writer = None
    for recording in recordings:
        if writer is None:
            writer = _CallWriter(old.session if old else recording.session, rules, old)
            head = [f"wiretape: {VERSION}", *emit(writer.session, "session:"), "calls:"]
            file.write((old.head if old else _text(head)).encode())
        file.write(writer.text_of(writable(recording)).encode())
    if writer is None:
        file.write(_text([f"wiretape: {VERSION}", "calls: []"]).encode())
    elif old:
        file.write(old.tail.encode())


class _CallWriter:
    def __init__(self, session: str, rules: Rules, old: Layout | None) -> None:
        self.session = session
        self._rules = rules
        self._old = old
        self._deltas = DeltaWriter()
        self._recorded_uids: list[str] = []
        self._characters = 0
        self._request_bytes = 0

    def text_of(self, recording: Recording) -> str:
        old = self._old and self._old.calls.get(recording.uid)
        keeps_lines = old and old.still_describes(recording, self._recorded_uids)
        entry = {
            "tests": recording.tests[0] if len(recording.tests) == 1 else recording.tests,
            **(msgspec.to_builtins(recording.script) if recording.script else self._recorded(recording)),
        }
        if old and keeps_lines:
            text = old.comments + old.text
        else:
            entry |= self._labels(recording) if recording.script else {}
            written = {key: value for key, value in entry.items() if value not in (None, [], ())}
            above = old.comments if old else "\n" if self._characters else ""
            text = above + _text(emit(written, (self._old.indent if self._old else "  ") + "-"))
        self._characters += len(text)
        return text

    def _labels(self, recording: Recording) -> dict[str, Any]:
        session = None if recording.session == self.session else recording.session
        return {"session": session, "tags": dict(recording.tags) or None}

    def _recorded(self, recording: Recording) -> dict[str, Any]:
        self._recorded_uids.append(recording.uid)
        recording = _decoded(recording)
        call = ParsedCall(recording)
        request, response, end = recording.request, recording.response, recording.end
        assert end
        asked = self._request(request.body)
        kept = ("upgrade",) if "request" in asked else ("upgrade", *_DESCRIBING)
        entry = {
            **asked,
            "answer": answer_of(call) or None,
            "verdict": self._verdict(call),
            "url": request.url,
            "method": None if request.method == "POST" else request.method,
            "recorded": _timestamp(recording),
            **self._labels(recording),
            "marks": sorted(map(str, recording.marks)),
            "connection": recording.connection,
            "request_headers": _headers(each for each in request.headers if each[0].lower() in kept),
        }
        if response:
            entry |= {
                "status": f"{response.status} {response.reason}" if response.reason else response.status,
                "http_version": None if response.http_version == "HTTP/1.1" else response.http_version,
                "headers": _headers(each for each in response.headers if not _is_noise(each[0])),
                "chunks": list(map(_chunk, recording.chunks)),
                "notes": list(map(_note, recording.notes)),
                "headers_ms": _milliseconds(response.at_us),
            }
        # The ending comes last, so that a file that is cut off within a call is noticed.
        return entry | {
            "duration_ms": _milliseconds(end.at_us),
            "detail": end.detail,
            "lagged": end.lagged or None,
            "guard": end.guard and str(end.guard),
            "attempt": end.attempt,
            "attempt_group": end.attempt_group,
            "ending": str(end.ending),
        }

    def _request(self, body: bytes) -> dict[str, Any]:
        value = _json_value(body)
        self._request_bytes += len(body)
        is_affordable = self._request_bytes <= expansion_allowed(self._characters)
        back, delta = self._deltas.add(value, may_extend=is_affordable)
        if value is None:
            return {"request_bytes": Verbatim(f"[{bytes_as_yaml(body)}]") if body else None}
        return {"extends": {0: None, 1: "previous"}.get(back, f"{back} back"), "request": delta}

    def _verdict(self, call: ParsedCall) -> Comment:
        """A verdict follows the reader's rules, so it is a comment: editing it could change nothing."""
        outcome, reason, warnings, _ = judge(call, self._rules)
        verdict = f"{outcome} ({', '.join(warnings)})" if warnings else str(outcome)
        return Comment(verdict if outcome is Outcome.COMPLETE else f"{verdict}. {reason}")


def _json_value(body: bytes) -> Any:
    """Parses a request that is a JSON object or array and loses nothing by it. Any other gives None."""
    with suppress(ValueError):
        # The first has wiretape's limits, and the second refuses what the first would repair.
        if isinstance(parse_json(body), dict | list):
            return msgspec.json.decode(body)
    return None


def _decoded(recording: Recording) -> Recording:
    """Undoes the Content-Encoding of each body. One that cannot be decoded stays as it is."""
    request, response = recording.request, recording.response
    headers, chunks = _decoded_body(request.headers, (Chunk(None, request.body),))
    request = replace(request, headers=headers, body=b"".join([chunk.data for chunk in chunks]))
    if response is None:
        return replace(recording, request=request)
    headers, chunks = _decoded_body(response.headers, recording.chunks)
    return replace(recording, request=request, response=replace(response, headers=headers), chunks=chunks)


def _decoded_body(headers: Headers, chunks: tuple[Chunk, ...]) -> tuple[Headers, tuple[Chunk, ...]]:
    if not codings(headers):
        return headers, chunks
    decoder = Decoder(headers)
    try:
        plain = [Chunk(chunk.at_us, b"".join(decoder.feed(chunk.data))) for chunk in chunks]
    except UndecodableError:
        return headers, chunks
    # A body that was cut short still promises as many more bytes as it did.
    missing = max((declared_length(headers) or 0) - sum(len(chunk.data) for chunk in chunks), 0)
    length = sum(len(chunk.data) for chunk in plain) + missing
    return with_length(without_headers(headers, "content-encoding"), length), tuple(
        c for c in plain if c.data
    )


def _timestamp(recording: Recording) -> Verbatim:
    moment, minutes = to_datetime(recording.started_us), recording.utc_offset_minutes
    text = moment.astimezone(timezone(timedelta(minutes=minutes or 0))).isoformat(timespec="milliseconds")
    return Verbatim(text.replace("+00:00", "Z") if minutes is None else text)


def _headers(headers: Iterable[tuple[str, str]]) -> dict[str, Any] | None:
    grouped: dict[str, list[Any]] = {}
    for name, value in headers:
        # A header is read as text whatever it looks like, so a number needs no quotes.
        is_number = value.isascii() and value.isdecimal() and len(value) < 19 and str(int(value)) == value
        grouped.setdefault(name, []).append(int(value) if is_number else value)
    return {name: values if values[1:] else values[0] for name, values in grouped.items()} or None


def _is_noise(name: str) -> bool:
    return any(fnmatchcase(name.lower(), pattern) for pattern in _NOISE)


def _chunk(chunk: Chunk) -> Verbatim:
    at = "null" if chunk.at_us is None else _milliseconds(chunk.at_us)
    return Verbatim(f"[{at}, {bytes_as_yaml(chunk.data)}]")


def _note(note: SocketNote) -> Verbatim:
    at = "" if note.at_us is None else f", ms: {_milliseconds(note.at_us)}"
    binary = ", binary: true" if note.binary else ""
    return Verbatim(
        f"{{kind: {note.kind}, after: {note.after}{at}{binary}, data: [{bytes_as_yaml(note.data)}]}}"
    )


def _milliseconds(microseconds: int | None) -> int | None:
    # Rounding down keeps each call's end before the start of the call that follows from it.
    return None if microseconds is None else microseconds // 1000


def _text(lines: Iterable[str]) -> str:
    return "\n".join(lines) + "\n"
