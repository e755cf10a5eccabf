"""Reads VCR.py cassettes, which keep no times and no chunk boundaries."""

import json
from collections.abc import Iterator
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from wiretape.core.headers import Headers, header
from wiretape.core.recording import End, Ending, Recording, Response, to_unix_us
from wiretape.formats import foreign
from wiretape.formats.checks import describe_invalid


class _VcrMessage(Struct, kw_only=True):
    headers: dict[str, Any] | None = None
    body: Any = None
    #: Some projects' serializers keep a JSON body as YAML, for easier reading.
    parsed_body: Any = None


class _VcrRequest(_VcrMessage):
    method: str
    uri: str


class _Status(Struct):
    code: int | None = None
    message: str | None = None


class _VcrResponse(_VcrMessage):
    status: _Status = field(default_factory=_Status)
    # As older releases of VCR.py recorded httpx.
    status_code: int | None = None
    content: Any = None
    http_version: str = ""


class _Interaction(Struct):
    request: _VcrRequest
    response: _VcrResponse


def cassette_calls(document: dict[str, Any], session: str, saved_us: int) -> list[Recording | None]:
    """Reads a cassette's calls, with None for an interaction that is left out. Raises ValueError.

    A call starts at its response's Date, or at `saved_us` if the cassette has no date at all.
    """
    if not isinstance(document["interactions"], list):
        raise ValueError("this cassette's interactions are not a list")
    completer = foreign.CallCompleter()
    calls = []
    for number, value in enumerate(document["interactions"], 1):
        try:
            calls.append(_call(msgspec.convert(value, _Interaction, strict=False), session, completer))
        except ValueError as error:
            raise ValueError(f"interaction {number}: {describe_invalid(error)}") from error
    return list(_in_order(calls, saved_us))


def _call(interaction: _Interaction, session: str, completer: foreign.CallCompleter) -> Recording | None:
    sent, received = interaction.request, interaction.response
    request = foreign.make_request(sent.method, sent.uri, _headers(sent), _body(sent))
    headers = _headers(received)
    if not foreign.is_wanted(request, header(headers, "content-type") or ""):
        return None
    if (status := received.status.code or received.status_code) is None:
        raise ValueError("the response has no status code, so the file may be cut off")
    reason = foreign.wire_text(received.status.message or "")
    response = Response(status, reason, headers, None, foreign.http_version(received.http_version))
    date = header(headers, "date") or ""
    draft = Recording("", session, parse_http_date(date), request, response, end=End(Ending.CLEAN))
    return completer.complete(draft, _body(received) or _bytes(received.content), date)


def _in_order(calls: list[Recording | None], saved_us: int) -> Iterator[Recording | None]:
    """Starts no call before the one above it, so that equal requests replay in the cassette's order."""
    started_us = next((call.started_us for call in calls if call and call.started_us), saved_us)
    for call in calls:
        if call:
            started_us = max(started_us, call.started_us)
            call = replace(call, started_us=started_us)
        yield call


def _headers(message: _VcrMessage) -> Headers:
    fields: list[tuple[str, str | bytes]] = []
    for name, values in (message.headers or {}).items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, bytes):
                fields.append((name, value))
            elif value is not None:
                fields.append((name, str(value)))
    return foreign.make_headers(fields)


def _body(message: _VcrMessage) -> bytes:
    body = message.body
    if isinstance(message, _VcrResponse) and isinstance(body, dict):
        if "string" not in body:
            raise ValueError("the response's body has no string")
        body = body["string"]
    return _bytes(message.parsed_body if body is None else body)


def _bytes(body: Any) -> bytes:
    if body is None or isinstance(body, str | bytes):
        return foreign.wire_bytes(body)
    if body and isinstance(body, list) and all(isinstance(piece, bytes) for piece in body):
        return b"".join(body)
    try:
        return foreign.wire_bytes(json.dumps(body, ensure_ascii=False))
    except TypeError:
        raise ValueError("a body is neither text, bytes nor JSON") from None


def parse_http_date(date: str) -> int:
    """Parses an HTTP date, or returns 0 if it is none."""
    try:
        moment = parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return 0
    return max(to_unix_us(moment.replace(tzinfo=moment.tzinfo or UTC)), 0)
