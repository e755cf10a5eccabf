"""Reads HTTP Archives (HAR 1.2), as browsers, proxies and wiretape itself write them."""

import base64
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from wiretape.formats import foreign
from wiretape.formats.checks import describe_invalid
from wiretape.streams.headers import Headers, can_have_body, declared_length, header
from wiretape.streams.jsontext import storable
from wiretape.streams.recording import MB, End, Ending, Mark, Recording, Response, to_unix_us

#: Browsers keep this much of a body, unless they are set to keep more.
_BROWSER_BODY_LIMIT = MB
_ABORTS = ("ERR_ABORTED", "NS_BINDING_ABORTED", "cancelled")
_AS_LATIN_1 = {
    ord(character): byte
    for byte in range(0x80, 0xA0)
    if (character := bytes([byte]).decode("cp1252", "ignore"))
}

type _Milliseconds = Annotated[float, Meta(ge=-1e11, le=1e11)] | None


class WiretapeFields(Struct, omit_defaults=True):
    """What HAR has no field for. Wiretape writes it under an entry's `_wiretape`."""

    uid: str
    session: str
    ending: Ending
    detail: str | None = None
    machine: str | None = None
    marks: tuple[Mark, ...] = ()


class _Header(Struct):
    name: str
    value: str = ""


class _Content(Struct, rename="camel"):
    text: str | None = None
    encoding: str | None = None
    mime_type: str | None = None
    size: int | None = None


class _HarRequest(Struct, rename="camel"):
    method: str
    url: str
    headers: list[_Header] = []
    post_data: _Content | None = None
    body_size: int | None = None


class _HarResponse(Struct, rename="camel"):
    status: int = 0
    status_text: str | None = None
    http_version: str | None = None
    headers: list[_Header] = []
    content: _Content = field(default_factory=_Content)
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


def har_calls(document: dict[str, Any], session: str) -> Iterator[Recording | None]:
    """None stands for an entry that is left out. Raises ValueError."""
    log = document["log"]
    if not isinstance(log, dict) or not isinstance(log.get("entries"), list):
        raise ValueError("this HAR file has no list at log.entries")
    completer = foreign.CallCompleter()
    for number, value in enumerate(log["entries"], 1):
        try:
            if _is_other_traffic(value):
                yield None
            else:
                yield _call(msgspec.convert(value, _HarEntry, strict=False), session, completer)
        except ValueError as error:
            raise ValueError(f"entry {number}: {describe_invalid(error)}") from error


def _is_other_traffic(value: Any) -> bool:
    """Whether that is plain before it is validated, so that no oddity in it stops the import."""
    try:
        request, response = value["request"], value["response"]
        # A model is supposed here, since the body has not been read yet.
        head = foreign.make_request(request["method"], request["url"], (), b'{"model": ""}')
        types = [each["value"] for each in response["headers"] if each["name"].lower() == "content-type"]
        content_type = " ".join([*types, response["content"].get("mimeType") or ""])
        return "_wiretape" not in value and not foreign.is_wanted(head, content_type)
    except (AttributeError, LookupError, TypeError):
        return False


def _call(entry: _HarEntry, session: str, completer: foreign.CallCompleter) -> Recording | None:
    sent, received, own = entry.request, entry.response, entry.own
    request = foreign.make_request(sent.method, sent.url, _headers(sent.headers), _body(sent.post_data))
    response, body = _response(entry), _body(received.content)
    if own is None:
        declared_type = response and header(response.headers, "content-type")
        content_type = declared_type or received.content.mime_type or ""
        if not foreign.is_wanted(request, content_type):
            return None
        own = WiretapeFields("", session, *_ending(received), marks=tuple(_losses(entry, response, body)))
        body = _as_sent(body, content_type)
    draft = Recording(
        uid=own.uid,
        session=own.session,
        started_us=_started_us(entry.started_date_time),
        request=request,
        response=response,
        end=End(own.ending, _microseconds(entry.time) or None, own.detail and storable(own.detail)),
        marks=frozenset(own.marks),
        machine=own.machine,
    )
    return completer.complete(draft, body, str(draft.started_us))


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
    # Browsers join a repeated header's values with line feeds.
    return foreign.make_headers((each.name, value) for each in fields for value in each.value.split("\n"))


def _body(content: _Content | None) -> bytes:
    if content is None or not content.text:
        return b""
    if (content.encoding or "").lower() == "base64":
        try:
            return base64.b64decode("".join(content.text.split()), validate=True)
        except ValueError:
            raise ValueError("a body is marked base64, but is not") from None
    return foreign.wire_bytes(content.text)


def _as_sent(body: bytes, content_type: str) -> bytes:
    """Without a charset, Chrome reads a stream as windows-1252 and mitmproxy as Latin-1. This undoes both."""
    if content_type.strip().lower() != "text/event-stream" or body.isascii():
        return body
    try:
        return body.decode().translate(_AS_LATIN_1).encode("latin-1").decode().encode()
    except UnicodeError:
        return body


def _ending(response: _HarResponse) -> tuple[Ending, str | None]:
    error = response.error or response.failure
    if error and any(word in error for word in _ABORTS):
        return Ending.CLIENT_CLOSED, error
    if response.status <= 0:
        return Ending.CONNECT_FAILED, error
    if error:
        return Ending.UPSTREAM_CUT, error
    return Ending.CLEAN, error


def _losses(entry: _HarEntry, response: Response | None, body: bytes) -> Iterator[Mark]:
    """A body that the browser did not keep says nothing about the one that the server sent."""
    sent, content = entry.request, entry.response.content
    if (sent.body_size or 0) > 0 and not (sent.post_data and sent.post_data.text):
        yield Mark.REQUEST_DROPPED
    if response and can_have_body(sent.method, response.status) and declared_length(response.headers) != 0:
        if content.text is None or (not body and (content.size or 0) > 0):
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
