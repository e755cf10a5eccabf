"""Checks a call from a file before it is stored or served.

Replay writes a recording's status line and headers to a socket as they are, so nothing in them may end a
line, and nothing in the body may run past the response's end.
"""

import re
from urllib.parse import urlsplit

from msgspec.structs import replace

from wiretape.core.errors import WiretapeError
from wiretape.core.headers import Headers, can_have_body, declared_length, header, is_websocket, unfold
from wiretape.core.jsontext import shorten
from wiretape.core.recording import MAX_REQUEST_BYTES, MB, Ending, Recording, Response
from wiretape.core.tags import checked_tags

MAX_RESPONSE_BYTES = 1024 * MB
MAX_HEAD_BYTES = MB
MAX_EXPANSION = 256
MAX_NAME_CHARACTERS = 4096
MAX_AT_US = 366 * 86_400 * 10**6
#: The start of the year 9000.
MAX_STARTED_US = 221_845_392_000 * 10**6

_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_FIELD_TEXT = re.compile("[\x01-\x09\x0b\x0c\x0e-\xff]*")
_NOT_FIELD_TEXT = "a line break, a NUL or a character outside Latin-1"
_URL = re.compile("(?i:https?)://[\x21-\x7e\x80-\xff]+")
_UID = re.compile(r"[0-9A-Za-z_.:-]{1,128}")
_VERSION = re.compile(r"HTTP/[0-9](\.[0-9])?")
_NAME = re.compile(f"[^\0\ud800-\udfff]{{1,{MAX_NAME_CHARACTERS}}}")


def check_recording(recording: Recording) -> None:
    """Raises ValueError for an unsound call. No message quotes a URL or a header's value."""
    _require(_UID.fullmatch(recording.uid), "the uid should be 1 to 128 letters, digits or any of _.:-")
    _check_name(recording.session, "session")
    if recording.machine:
        _check_name(recording.machine, "machine")
    _require(0 <= recording.started_us < MAX_STARTED_US, "the start is not between the years 1970 and 9000")
    try:
        checked_tags(recording.tags)
    except WiretapeError as error:
        raise ValueError(str(error)) from None
    _check_request(recording)
    _check_times(recording)
    _check_socket(recording)
    if recording.response:
        _check_response(recording.response)
        _check_body(recording, recording.response)
    else:
        _require(not recording.chunks, "there are chunks but no response")


def writable(recording: Recording) -> Recording:
    """Prepares a call for a tape, and refuses one that could not be read back."""
    try:
        _require(recording.end, "it is still open")
        check_recording(recording := unfolded(recording))
    except ValueError as error:
        raise WiretapeError(f"the call {recording.uid} cannot go on a tape: {error}") from error
    return recording


def expansion_allowed(tape_characters: int) -> int:
    """Returns how many bytes the references in this much of a tape may stand for, so that none is a bomb."""
    return MAX_REQUEST_BYTES + MAX_EXPANSION * tape_characters


def unfolded(recording: Recording) -> Recording:
    """Puts each header on one line, so that it passes the checks."""
    request, response = recording.request, recording.response
    return replace(
        recording,
        request=replace(request, headers=_unfold(request.headers)),
        response=response and replace(response, headers=_unfold(response.headers)),
    )


def _unfold(headers: Headers) -> Headers:
    return tuple((name, unfold(value)) for name, value in headers)


def _check_name(name: str, what: str) -> None:
    _require(_NAME.fullmatch(name), f"the {what} name should be 1 to {MAX_NAME_CHARACTERS:,} characters")


def describe_invalid(error: Exception) -> str:
    """Describes a validation error, with the field first."""
    return shorten(re.sub(r"(?s)(.*) - at `\$\.(.*)`", r"\2: \1", str(error)), 200)


def _check_request(recording: Recording) -> None:
    request = recording.request
    _require(_TOKEN.fullmatch(request.method), f"{shorten(request.method, 40)!r} is not an HTTP method")
    if not _is_url(request.url):
        raise ValueError("the URL should be http:// or https://, a host, and no space or line break")
    _require(len(request.body) <= MAX_REQUEST_BYTES, f"the request is over {MAX_REQUEST_BYTES // MB} MB")
    _check_headers(request.headers, "request")


def _is_url(url: str) -> bool:
    try:
        if len(url) > MAX_HEAD_BYTES or not _URL.fullmatch(url):
            return False
        parts = urlsplit(url)
        return bool(parts.hostname) and (parts.port or 0) >= 0
    except ValueError:
        return False


def _check_response(response: Response) -> None:
    _require(100 <= response.status <= 999, "the status should be from 100 to 999")
    _require(_VERSION.fullmatch(response.http_version), "the HTTP version should be like HTTP/1.1")
    _require(
        len(response.reason) <= MAX_NAME_CHARACTERS and _FIELD_TEXT.fullmatch(response.reason),
        f"the status text is too long, or holds {_NOT_FIELD_TEXT}",
    )
    _check_headers(response.headers, "response")


def _check_headers(headers: Headers, side: str) -> None:
    size = sum([len(name) + len(value) + 4 for name, value in headers])
    _require(size <= MAX_HEAD_BYTES, f"the {side} headers are over {MAX_HEAD_BYTES // MB} MB")
    for name, value in headers:
        if not _TOKEN.fullmatch(name):
            raise ValueError(f"{shorten(name.partition(' ')[0], 40)!r} does not make a {side} header's name")
        if not _FIELD_TEXT.fullmatch(value):
            raise ValueError(f"the {side} header {shorten(name, 40)} holds {_NOT_FIELD_TEXT}")


def _check_times(recording: Recording) -> None:
    timed = (recording.response, *recording.chunks, *recording.notes, recording.end)
    times = [each.at_us for each in timed if each and each.at_us is not None]
    _require(not times or (min(times) >= 0 and max(times) <= MAX_AT_US), "a time is negative or over a year")


def _check_socket(recording: Recording) -> None:
    if recording.connection is None:
        _require(not recording.notes, "there are notes but no connection")
        return
    _require(_UID.fullmatch(recording.connection), "the connection should have the form of a uid")
    accepted = recording.response and recording.response.status == 101
    _require(accepted and is_websocket(recording.request.headers), "a connection needs a WebSocket handshake")
    _require(
        all(0 <= note.after < 2**53 for note in recording.notes), "a note's place is negative or too large"
    )


def _check_body(recording: Recording, response: Response) -> None:
    size = sum([len(chunk.data) for chunk in recording.chunks])
    _require(size <= MAX_RESPONSE_BYTES, f"the response is over {MAX_RESPONSE_BYTES // MB:,} MB")
    if recording.connection:
        return
    if not can_have_body(recording.request.method, response.status):
        _require(not size, f"a {response.status} response to {recording.request.method} cannot have a body")
        return
    chunked = (header(response.headers, "transfer-encoding") or "").strip().lower().endswith("chunked")
    if chunked or header(response.headers, "content-length") is None:
        return
    declared = declared_length(response.headers)
    if declared is None:
        raise ValueError("the response's Content-Length is not one number")
    whole = recording.end is not None and recording.end.ending is Ending.CLEAN and not recording.marks
    _require(
        size == declared or (size < declared and not whole),
        f"the response has {size:,} bytes, but its Content-Length says {declared:,}",
    )


def _require(condition: object, cause: str) -> None:
    if not condition:
        raise ValueError(cause)
