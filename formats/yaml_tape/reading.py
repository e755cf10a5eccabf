"""Reads a YAML tape, which may be a stranger's. Raises ValueError, with the line to blame."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from wiretape.analysis.faults.apply import UnfitFaultError
from wiretape.analysis.parsed import ParsedCall
from wiretape.analysis.scripted import sample_of
from wiretape.core.headers import Headers, declared_length, with_length
from wiretape.core.parts import PartKind
from wiretape.core.recording import (
    Chunk,
    End,
    Ending,
    GuardAction,
    Mark,
    NoteKind,
    Recording,
    Request,
    Response,
    SocketNote,
    to_unix_us,
)
from wiretape.formats.checks import check_recording, expansion_allowed
from wiretape.formats.files import decode_document, default_session, modified_us, read_document
from wiretape.formats.foreign import wire_text
from wiretape.formats.inert_yaml import compose_yaml
from wiretape.formats.yaml_tape import scripted
from wiretape.formats.yaml_tape.deltas import extend
from wiretape.formats.yaml_tape.values import Value

VERSION = 3
_RECORDED_KEYS = (
    *("extends", "request", "request_bytes", "answer", "url", "method", "recorded", "marks", "connection"),
    *("request_headers", "status", "http_version", "headers", "chunks", "notes", "headers_ms", "duration_ms"),
    *("detail", "lagged", "guard", "attempt", "attempt_group", "ending"),
)
_SHARED_KEYS = ("tests", "session", "tags")
_TAPE_ADVICE = {
    **dict.fromkeys(scripted.CALL_KEYS, "It belongs in an item of calls"),
    "version": f"A tape starts with wiretape: {VERSION}",
}
_ANSWER_KEYS = {PartKind.REASONING: "reasoning", PartKind.ASSISTANT_TEXT: "text", PartKind.REFUSAL: "refusal"}
_JSON = (("Content-Type", "application/json"),)
_MAX_COUNT = 10**9


class TapeCall(NamedTuple):
    recording: Recording
    value: Value
    #: How many recorded calls back the request that it extends is, or 0.
    extends: int


class YamlTape:
    def __init__(self, text: str, default_session: str, saved_us: int) -> None:
        """`saved_us` is when the calls start if none of them was recorded."""
        self.text = text
        root = Value(compose_yaml(text), "the tape", text.split("\n"))
        if not root.is_mapping:
            raise ValueError(f"line {root.line}: a tape starts with wiretape: {VERSION}, and then calls:")
        _check_version(root)
        fields = root.fields(("wiretape", "session", "calls"), _TAPE_ADVICE)
        self.session = fields["session"].text() if "session" in fields else default_session
        #: None if the tape has no calls yet.
        self.call_list = fields.get("calls")
        if self.call_list and not self.call_list.is_list:
            raise self.call_list.expected("a list, with a - before each call")
        self._values = self.call_list.items() if self.call_list else []
        self._saved_us = saved_us
        self._bytes_left = expansion_allowed(len(text))
        self._requests: list[Any] = []
        self._seen: Counter[bytes] = Counter()

    def calls(self) -> Iterator[TapeCall]:
        """Yields each call once it has passed the checks. Call this once."""
        keys = (*scripted.CALL_KEYS, *_RECORDED_KEYS, *_SHARED_KEYS)
        calls = []
        for number, value in enumerate(self._values, 1):
            call = value._replace(key=f"call {number}")
            if not call.is_mapping:
                raise call.expected("keys with values, such as reply: Hello")
            calls.append((call, call.fields(keys, scripted.CALL_ADVICE)))
        times = (_started(fields["recorded"])[0] for _, fields in calls if "recorded" in fields)
        started_us = next(times, self._saved_us)
        for call, fields in calls:
            # A call without a time of its own keeps its place among the others.
            recording = self._blank(fields, started_us)
            if fields.keys().isdisjoint(_RECORDED_KEYS):
                recording = self._scripted(call, fields, recording)
            else:
                recording = self._recorded(call, fields, recording)
            try:
                check_recording(recording)
            except ValueError as error:
                raise call.error(str(error)) from None
            started_us = recording.started_us
            yield TapeCall(recording, call, _extends(fields))

    def _blank(self, fields: dict[str, Value], started_us: int) -> Recording:
        session = fields["session"].text() if "session" in fields else self.session
        tags = fields["tags"].entries() if "tags" in fields else {}
        return Recording(
            "",
            session,
            started_us,
            Request("", ""),
            tags=tuple(sorted((key, value.text()) for key, value in tags.items())),
            tests=tuple(each.text() for each in _items(fields, "tests")),
        )

    def _scripted(self, call: Value, fields: dict[str, Value], blank: Recording) -> Recording:
        script = scripted.read_script(call, fields)
        recording = replace(blank, uid=self._uid(blank.session, script), script=script)
        try:
            return sample_of(recording, script.when or f"Scripted {call.key}")
        except UnfitFaultError as error:
            raise fields["fault"].error(str(error)) from None

    def _recorded(self, call: Value, fields: dict[str, Value], blank: Recording) -> Recording:
        _check_recorded_keys(call, fields)
        if "recorded" in fields:
            started_us, offset = _started(fields["recorded"])
            blank = replace(blank, started_us=started_us, utc_offset_minutes=offset)
        request = self._request(fields)
        recording = replace(
            blank,
            request=request,
            response=_response(fields),
            chunks=tuple(map(_chunk, _items(fields, "chunks"))),
            notes=tuple(map(_note, _items(fields, "notes"))),
            end=_end(fields),
            marks=frozenset(each.choice(Mark) for each in _items(fields, "marks")),
            connection=_text(fields, "connection"),
        )
        parsed, asked = ParsedCall(recording), self._requests[-1]
        if isinstance(asked, dict):
            parsed.request_fields = asked
        if "answer" in fields and fields["answer"].data() != answer_of(parsed):
            raise fields["answer"].error(
                "this is not what the chunks say, and only the chunks are replayed. Change both, delete the"
                " answer, or script the call: rename answer to reply, and delete its other keys"
            )
        started_us = blank.started_us if "recorded" in fields else 0
        latest = _without_history(asked) or request.body
        uid = self._uid(started_us, request.url, len(request.body), latest, recording.body)
        return replace(_with_true_length(recording), uid=uid)

    def _request(self, fields: dict[str, Value]) -> Request:
        value = fields["request"].data() if "request" in fields else None
        if back := _extends(fields):
            if value is None or back > len(self._requests) or self._requests[-back] is None:
                raise fields["extends"].error("this needs a request here, and one in a recorded call above")
            try:
                value = extend(self._requests[-back], value)
            except ValueError as error:
                raise fields["request"].error(str(error)) from None
        self._requests.append(value)
        headers = _headers(fields, "request_headers")
        if value is None:
            body = fields["request_bytes"].content() if "request_bytes" in fields else b""
        else:
            body, headers = msgspec.json.encode(value), (*_JSON, *headers)
        self._bytes_left -= len(body)
        if self._bytes_left < 0:
            raise fields["url"].error("the requests expand to too much for a tape of this size")
        return Request((_text(fields, "method") or "POST").upper(), fields["url"].text(), headers, body)

    def _uid(self, *identity: object) -> str:
        """Derives a uid that stays the same however the call is laid out, and whatever is beside it."""
        digest = hashlib.sha256(msgspec.json.encode(identity, order="sorted")).digest()
        self._seen[digest] += 1
        return hashlib.sha256(digest + str(self._seen[digest]).encode()).hexdigest()[:32]


def open_yaml_tape(file: BufferedReader, path: Path) -> YamlTape:
    text = re.sub(r"\r\n?", "\n", decode_document(read_document(file, path)))
    return YamlTape(text, default_session(path), modified_us(path))


def answer_of(call: ParsedCall) -> str | dict[str, Any]:
    """Derives a recorded call's `answer`, which has the shape of a scripted `reply`."""
    answer: dict[str, Any] = {}
    for part in call.reply.parts:
        if part.kind is PartKind.TOOL_CALL:
            answer.setdefault("tool_calls", []).append({"name": part.name, "arguments": part.text})
        elif (key := _ANSWER_KEYS.get(part.kind)) and part.text:
            answer[key] = answer.get(key, "") + part.text
    return answer.get("text", "") if answer.keys() <= {"text"} else answer


def _without_history(request: Any) -> Any:
    """Keeps only the last item of each list, since an agent's tape would otherwise cost its square."""
    if not isinstance(request, dict):
        return request
    return {key: value[-1:] if isinstance(value, list) else value for key, value in request.items()}


def _check_version(root: Value) -> None:
    entries = {key.lower(): value for key, value in root.entries().items()}
    if "wiretape" not in entries:
        root.fields(("wiretape", "session", "calls"), _TAPE_ADVICE)
        raise ValueError(f"line {root.line}: the header is missing: a tape starts with wiretape: {VERSION}")
    version = entries["wiretape"]
    if version.is_scalar and version.text().isdecimal() and version.integer(0, _MAX_COUNT) > VERSION:
        raise version.error(f"this tape is version {version.text()}, from a newer wiretape: upgrade wiretape")
    if not version.is_scalar or version.text() != str(VERSION):
        raise version.expected(f"{VERSION}, the version of a tape in YAML")


def _check_recorded_keys(call: Value, fields: dict[str, Value]) -> None:
    recorded = next(key for key in fields if key in _RECORDED_KEYS)
    if not fields.keys().isdisjoint(scripted.CALL_KEYS):
        key = next(key for key in fields if key in scripted.CALL_KEYS)
        advice = "Give the fault to the test or the replay" if key == "fault" else "Is a - missing before it?"
        raise fields[max(key, recorded, key=list(fields).index)].error(
            f"a call is scripted ({key}) or recorded ({recorded}), not both. {advice}"
        )
    if "request" in fields and "request_bytes" in fields:
        raise fields["request_bytes"].error("a call has request or request_bytes, not both")
    if missing := [key for key in ("url", "ending") if key not in fields]:
        raise call.error(
            f"with {recorded} it is a recorded call, which needs {' and '.join(missing)}."
            " Is the file cut off? A scripted call has reply or error"
        )


def _extends(fields: dict[str, Value]) -> int:
    if "extends" not in fields:
        return 0
    text = fields["extends"].text().lower()
    count = "1" if text == "previous" else text.removesuffix(" back")
    if not (count != text and count.isdecimal() and 0 < len(count) < 10 and int(count)):
        raise fields["extends"].expected("previous, or a count of recorded calls such as 3 back")
    return int(count)


def _started(value: Value) -> tuple[int, int | None]:
    """Reads the Unix time, and the recorder's offset from UTC in minutes. A Z says that it is unknown."""
    text = value.text().upper()
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise value.expected("a time such as 2026-01-31T14:00:00Z") from None
    offset = None if text.endswith("Z") else moment.utcoffset()
    minutes = None if offset is None else offset // timedelta(minutes=1)
    return to_unix_us(moment.replace(tzinfo=moment.tzinfo or UTC)), minutes


def _response(fields: dict[str, Value]) -> Response | None:
    if "status" not in fields:
        if "chunks" in fields:
            raise fields["chunks"].error("a response needs a status, such as 200 OK")
        return None
    status, _, reason = fields["status"].text().partition(" ")
    if not (len(status) == 3 and status.isdecimal()):
        raise fields["status"].expected("a status such as 200 OK")
    at_us = fields["headers_ms"].microseconds() if "headers_ms" in fields else None
    version = _text(fields, "http_version") or "HTTP/1.1"
    return Response(int(status), reason, _headers(fields, "headers"), at_us, version)


def _headers(fields: dict[str, Value], key: str) -> Headers:
    entries = fields[key].entries() if key in fields else {}
    return tuple((name, wire_text(each.text())) for name, value in entries.items() for each in value.items())


def _chunk(value: Value) -> Chunk:
    if len(items := value.items()) < 2:
        raise value.expected("[milliseconds, 'text']")
    at, *pieces = items
    return Chunk(at.microseconds(), b"".join([piece.content() for piece in pieces]))


def _note(value: Value) -> SocketNote:
    fields = value.fields(("kind", "after", "ms", "binary", "data"))
    if not fields.keys() >= {"kind", "after"}:
        raise value.error("a note needs kind and after")
    return SocketNote(
        fields["kind"].choice(NoteKind),
        fields["after"].integer(0, _MAX_COUNT),
        fields["ms"].microseconds() if "ms" in fields else None,
        fields["data"].content() if "data" in fields else b"",
        "binary" in fields and fields["binary"].boolean(),
    )


def _end(fields: dict[str, Value]) -> End:
    return End(
        fields["ending"].choice(Ending),
        at_us=fields["duration_ms"].microseconds() if "duration_ms" in fields else None,
        detail=_text(fields, "detail"),
        lagged="lagged" in fields and fields["lagged"].boolean(),
        guard=fields["guard"].choice(GuardAction) if "guard" in fields else None,
        attempt=fields["attempt"].integer(1, _MAX_COUNT) if "attempt" in fields else None,
        attempt_group=_text(fields, "attempt_group"),
    )


def _with_true_length(recording: Recording) -> Recording:
    """Corrects the Content-Length of a body that was edited. One that was cut short keeps its promise."""
    response, size = recording.response, sum(len(chunk.data) for chunk in recording.chunks)
    if response is None or not size:
        return recording
    is_whole = recording.end and recording.end.ending is Ending.CLEAN and not recording.marks
    if not is_whole and (declared_length(response.headers) or 0) > size:
        return recording
    return replace(recording, response=replace(response, headers=with_length(response.headers, size)))


def _items(fields: dict[str, Value], key: str) -> list[Value]:
    return fields[key].items() if key in fields else []


def _text(fields: dict[str, Value], key: str) -> str | None:
    return fields[key].text() if key in fields else None
