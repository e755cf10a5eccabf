"""Reads HTTP Archives (HAR 1.2), as browsers, proxies and wiretape itself write them."""

import base64
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, TypeAlias

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from wiretape.core.headers import Headers, can_have_body, declared_length, header, without_headers
from wiretape.core.jsontext import compact_json, storable
from wiretape.core.recording import MB, End, Ending, GuardAction, Mark, Recording, Response, to_unix_us
from wiretape.formats import foreign
from wiretape.formats.checks import describe_invalid
from wiretape.formats.har.sockets import HarMessage, socket_calls

_HEX = re.compile(r"[0-9a-fA-F]*")
_AS_LATIN_1 = {
    ord(character): byte
    for byte in range(0x80, 0xA0)
    if (character := bytes([byte]).decode("cp1252", "ignore"))
}


class HarContent(Struct, rename="camel"):
    text: str | None = None
    encoding: str | None = None
    mime_type: str | None = None
    size: int | None = None
    #: How Polly.js marked hex, before it wrote base64.
    is_binary: bool | None = field(default=None, name="_isBinary")


def _body(content: HarContent | None, *, maybe_hex: bool = False) -> bytes:
    """Decodes a body. `maybe_hex` is for the oldest Polly.js, which marked no encoding. Raises ValueError."""
    if content is None or not content.text:
        return b""
    encoding = (content.encoding or "").lower()
    if encoding == "base64":
        try:
            return b"".join(
                base64.b64decode("".join(each.split()), validate=True) for each in _pieces(content.text)
            )
        except ValueError:
            raise ValueError("a body is marked base64, but is not") from None
    if content.is_binary or encoding == "hex" or (maybe_hex and content.text.startswith('["')):
        pieces = _pieces(content.text)
        if all(len(piece) % 2 == 0 and _HEX.fullmatch(piece) for piece in pieces):
            return bytes.fromhex("".join(pieces))
    return foreign.wire_bytes(content.text)


def _pieces(text: str) -> list[str]:
    """Polly.js writes an encoded body as a JSON array of its chunks."""
    try:
        return msgspec.json.decode(text, type=list[str])
    except ValueError:
        return [text]


def _undo_charset(body: bytes, content_type: str) -> bytes:
    """Without a charset, Chrome reads a stream as windows-1252 and mitmproxy as Latin-1. This undoes both."""
    kind = content_type.strip().lower()
    is_binary = "amazon.eventstream" in kind
    if body.isascii() or not (is_binary or kind == "text/event-stream"):
        return body
    try:
        restored = body.decode().translate(_AS_LATIN_1).encode("latin-1")
        return restored if is_binary else restored.decode().encode()
    except UnicodeError:
        return body


#: Browsers keep this much of a body, unless they are set to keep more.
_BROWSER_BODY_LIMIT = MB
_ABORTS = ("ERR_ABORTED", "NS_BINDING_ABORTED", "cancelled")

_Milliseconds: TypeAlias = Annotated[float, Meta(ge=-1e11, le=1e11)] | None


class WiretapeFields(Struct, omit_defaults=True):
    """What HAR has no field for. Wiretape writes it under an entry's `_wiretape`."""

    uid: str
    session: str
    ending: Ending
    detail: str | None = None
    machine: str | None = None
    marks: tuple[Mark, ...] = ()
    #: Of a WebSocket, whose `uid` above is its connection: each call's uid and marks.
    calls: list[tuple[str, tuple[Mark, ...]]] = []
    tags: dict[str, str] = {}
    #: What the guard did, by the call's uid.
    guard: dict[str, GuardAction] = {}
    #: The number and group of each call that the guard watched, by its uid.
    attempts: dict[str, tuple[Annotated[int, Meta(ge=1, le=1000)], str | None]] = {}

    def with_guard(self, end: End, uid: str) -> End:
        attempt, group = self.attempts.get(uid, (None, None))
        return replace(end, guard=self.guard.get(uid), attempt=attempt, attempt_group=group)


class _Header(Struct):
    name: str
    #: Polly.js writes a value as the app gave it.
    value: str | int | float | bool | list[str] | None = ""

    @property
    def values(self) -> list[str]:
        if isinstance(self.value, list):
            return self.value
        if isinstance(self.value, str | None):
            # Browsers join a repeated header's values with line feeds.
            return (self.value or "").split("\n")
        return [compact_json(self.value)]


class _HarRequest(Struct, rename="camel"):
    method: str
    url: str
    headers: list[_Header] = []
    post_data: HarContent | None = None
    body_size: int | None = None


class _HarResponse(Struct, rename="camel"):
    status: int = 0
    status_text: str | None = None
    http_version: str | None = None
    headers: list[_Header] = []
    content: HarContent = field(default_factory=HarContent)
    #: Chrome's and Playwright's names for why a request failed.
    error: str | None = field(default=None, name="_error")
    failure: str | None = field(default=None, name="_failureText")


class _HarTimings(Struct):
    receive: _Milliseconds = None


class _HarEntry(Struct, rename="camel"):
    started_date_time: str
    request: _HarRequest
    response: _HarResponse = field(default_factory=_HarResponse)
    time: _Milliseconds = None
    timings: _HarTimings = field(default_factory=_HarTimings)
    own: WiretapeFields | None = field(default=None, name="_wiretape")
    messages: list[HarMessage] | None = field(default=None, name="_webSocketMessages")


def har_calls(document: dict[str, Any], session: str) -> Iterator[Recording | None]:
    """Reads the entries as calls, with None for one that is left out. Raises ValueError."""
    log = document["log"]
    if not isinstance(log, dict) or not isinstance(log.get("entries"), list):
        raise ValueError("this HAR file has no list at log.entries")
    completer, creator = foreign.CallCompleter(), str(log.get("creator")).lower()
    for number, value in enumerate(log["entries"], 1):
        try:
            entry = msgspec.convert(value, _HarEntry, strict=False)
            if entry.messages is not None and entry.response.status == 101:
                yield from _socket_calls(entry, session, completer)
            else:
                yield _call(entry, session, completer, creator)
        except ValueError as error:
            if not _is_other_traffic(value):
                raise ValueError(f"entry {number}: {describe_invalid(error)}") from error
            yield None


def _is_other_traffic(value: Any) -> bool:
    """Whether an entry that is not valid is a page or a script, whose oddities must not stop the import."""
    try:
        request, response = value["request"], value["response"]
        # A model is supposed here, since the body has not been read yet.
        head = foreign.make_request(request["method"], request["url"], (), b'{"model": ""}')
        types = [each["value"] for each in response["headers"] if each["name"].lower() == "content-type"]
        content_type = " ".join([*types, response["content"].get("mimeType") or ""])
        return not ("_wiretape" in value or "_webSocketMessages" in value) and not foreign.is_wanted(
            head, content_type
        )
    except (AttributeError, LookupError, TypeError):
        return False


def _call(entry: _HarEntry, session: str, completer: foreign.CallCompleter, creator: str) -> Recording | None:
    sent, received, own = entry.request, entry.response, entry.own
    request = foreign.make_request(sent.method, sent.url, _headers(sent.headers), _body(sent.post_data))
    response = _response(entry)
    content_type = (response and header(response.headers, "content-type")) or received.content.mime_type or ""
    if own is None and not foreign.is_wanted(request, content_type):
        return None
    is_compressed = bool(response and header(response.headers, "content-encoding"))
    body = _body(received.content, maybe_hex=own is None and (is_compressed or "polly" in creator))
    if own is None:
        marks = tuple(_losses(entry, response, body, creator))
        own = WiretapeFields("", session, *_ending(received), marks=marks)
        body = _undo_charset(body, content_type)
    detail = own.detail and storable(own.detail)
    draft = Recording(
        uid=own.uid,
        session=own.session,
        started_us=_started_us(entry.started_date_time),
        request=request,
        response=response,
        end=own.with_guard(End(own.ending, _microseconds(entry.time) or None, detail), own.uid),
        marks=frozenset(own.marks),
        machine=own.machine,
        tags=tuple(sorted(own.tags.items())),
    )
    return completer.complete(draft, body, str(draft.started_us))


def _socket_calls(entry: _HarEntry, session: str, completer: foreign.CallCompleter) -> Iterator[Recording]:
    sent, response, started_us = entry.request, _response(entry), _started_us(entry.started_date_time)
    assert response
    headers = (*without_headers(_headers(sent.headers), "upgrade"), ("Upgrade", "websocket"))
    request = foreign.make_request("GET", re.sub("(?i)^ws", "http", sent.url.strip()), headers, b"")
    draft = Recording("", session, started_us, request, replace(response, at_us=None))
    # A browser saves a socket that is still open, and does not say how one ended.
    own = entry.own or WiretapeFields(
        completer.complete(draft, b"", str(started_us)).uid, session, Ending.RECORDER_STOPPED
    )
    draft = replace(
        draft,
        session=own.session,
        machine=own.machine,
        connection=own.uid,
        tags=tuple(sorted(own.tags.items())),
    )
    calls = socket_calls(draft, entry.messages or [], own.ending)
    named = own.calls if len(own.calls) == len(calls) else [("", ())] * len(calls)
    for call, (uid, marks) in zip(calls, named, strict=True):
        end = call.end and own.with_guard(call.end, uid)
        yield completer.complete(
            replace(call, uid=uid, marks=call.marks.union(marks), end=end), b"", str(call.started_us)
        )


def _response(entry: _HarEntry) -> Response | None:
    received = entry.response
    if received.status <= 0:
        return None
    total, receive = _microseconds(entry.time), _microseconds(entry.timings.receive)
    at_us = max(total - receive, 0) if total and receive is not None else None
    reason = foreign.wire_text(received.status_text or "")
    version = foreign.http_version(received.http_version or "")
    return Response(received.status, reason, _headers(received.headers), at_us, version)


def _headers(fields: list[_Header]) -> Headers:
    return foreign.make_headers((each.name, value) for each in fields for value in each.values)


def _ending(response: _HarResponse) -> tuple[Ending, str | None]:
    error = response.error or response.failure
    if error and any(word in error for word in _ABORTS):
        return Ending.CLIENT_CLOSED, error
    if response.status <= 0:
        return Ending.CONNECT_FAILED, error
    if error:
        return Ending.UPSTREAM_CUT, error
    return Ending.CLEAN, error


def _losses(entry: _HarEntry, response: Response | None, body: bytes, creator: str) -> Iterator[Mark]:
    """Yields a mark for each body that the tool did not keep whole."""
    sent, content = entry.request, entry.response.content
    sent_size = max(sent.body_size or 0, declared_length(_headers(sent.headers)) or 0)
    if sent_size > 0 and not (sent.post_data and sent.post_data.text):
        yield Mark.REQUEST_DROPPED
    if response and can_have_body(sent.method, response.status) and declared_length(response.headers) != 0:
        # mitmproxy writes a body that it streamed, and so did not keep, as an empty one.
        had_more = (content.size or 0) > 0 or "mitmproxy" in creator
        if content.text is None or (had_more and not body):
            yield Mark.LOST
        elif (content.size or 0) > len(body) >= _BROWSER_BODY_LIMIT:
            yield Mark.CAPPED


def _started_us(text: str) -> int:
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise ValueError("startedDateTime should be a time such as 2026-01-31T14:00:00Z") from None
    return to_unix_us(moment.replace(tzinfo=moment.tzinfo or UTC))


def _microseconds(milliseconds: float | None) -> int | None:
    return None if milliseconds is None or milliseconds < 0 else round(milliseconds * 1000)
