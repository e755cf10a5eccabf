"""Reads one response as `curl -N` or `curl -i` prints it, which is how a failure arrives in a bug report."""

import re
from codecs import BOM_UTF8

from wiretape.analysis.parsed import ParsedCall
from wiretape.core.headers import CHUNKED, header
from wiretape.core.recording import End, Ending, Mark, Recording, Request, Response
from wiretape.formats import foreign
from wiretape.formats.vcr import parse_http_date
from wiretape.providers.base import Dialect
from wiretape.providers.registry import DIALECTS
from wiretape.providers.sockets import payload_of

_ORIGIN = "https://unknown.invalid"
_HEAD = re.compile(rb"\s*(HTTP/[0-9.]+) ([0-9]{3}) ?([^\r\n]*+)((?:\r?\n[^\r\n]++)*+)(?:\r?\n){0,2}")
_EVENTS = re.compile(rb"\s*+(?:(?::|id:|retry:).*+\s*+)*+(?:data|event):")
_JSON = re.compile(rb"\s*[{\[]")
#: What curl adds on stderr, and so to whatever is copied from a terminal.
_CURL_ERROR = re.compile(rb"curl: \(([0-9]+)\) ([^\r\n]*)\s*\Z")
#: A Markdown fence or the shell's prompt, with the command after it, that was copied along.
_BEFORE = re.compile(rb"(?:\s*+(?:```|[$%] )(?:.*\\\r?\n)*+.*+\n)+")
_AFTER = re.compile(rb"^(?:```|[$%] ?\r?$)", re.MULTILINE)
_MARGIN = re.compile(rb"[\r\n]*+([ \t>]*)")
_TIMED_OUT, _HTTP_ERROR = b"28", b"22"


def response_call(data: bytes, session: str, saved_us: int) -> Recording | None:
    """Returns None if the bytes are no response. Raises ValueError."""
    data, end = _without_curl_error(_as_printed(data.removeprefix(BOM_UTF8)))
    response, body = _without_heads(data)
    is_certain = bool(response or _EVENTS.match(body))
    if not (is_certain or _JSON.match(body)):
        return None
    if response is None:
        response = Response(200, "OK", (("Content-Type", _content_type(body)), CHUNKED))
    date = header(response.headers, "date") or ""
    started_us = parse_http_date(date) or saved_us
    marks = frozenset([Mark.REQUEST_DROPPED])
    # Only its path tells a stream that is one JSON array from a document.
    array_paths = (each.array_path for each in DIALECTS if each.array_path)
    is_array = response.status == 200 and body.lstrip().startswith(b"[")
    request = Request("POST", _ORIGIN + (next(array_paths) if is_array else "/"))
    draft = Recording("", session, started_us, request, response, end=end, marks=marks)
    recording = foreign.CallCompleter().complete(draft, _with_blank_line(body), date)
    call = ParsedCall(recording)
    is_answer = bool(call.answer.outputs) if is_array else type(call.dialect) is not Dialect
    return recording if is_certain or is_answer or call.answer.error else None


def _as_printed(data: bytes) -> bytes:
    """Undoes what a bug report adds: indentation, quoting, a fence and the command."""
    if (margin := _MARGIN.match(data)) and margin[1]:
        data = re.sub(rb"(?m)^[ \t>]{1,%d}" % min(len(margin[1]), 100), b"", data)
    if before := _BEFORE.match(data):
        return _AFTER.split(data[before.end() :], maxsplit=1)[0]
    return data


def _without_curl_error(data: bytes) -> tuple[bytes, End]:
    found = _CURL_ERROR.match(data, max(data.rfind(b"curl: ("), 0))
    if found is None or b'"' in found[2]:
        return data, End(Ending.CLEAN)
    ending = {_TIMED_OUT: Ending.TIMED_OUT, _HTTP_ERROR: Ending.CLEAN}.get(found[1], Ending.UPSTREAM_CUT)
    return data[: found.start()], End(ending, detail=found[0].decode(errors="replace").strip()[:200])


def _without_heads(data: bytes) -> tuple[Response | None, bytes]:
    """Returns the last head, and the body. A proxy, a redirect and 100 Continue each print a head first."""
    response, position = None, 0
    while head := _HEAD.match(data, position):
        lines = (line.partition(b":") for line in head[4].splitlines() if line.strip())
        headers = foreign.make_headers((name.decode("latin-1"), value.strip()) for name, _, value in lines)
        version = foreign.http_version(head[1].decode())
        response = Response(int(head[2]), foreign.wire_text(head[3].strip()), headers, None, version)
        position = head.end()
    return response, data[position:]


def _content_type(body: bytes) -> str:
    if _EVENTS.match(body):
        return "text/event-stream"
    return "application/x-ndjson" if re.search(rb"\}\r?\n\{", body) else "application/json"


def _with_blank_line(body: bytes) -> bytes:
    """Restores the blank line that ends the last event, which an editor or a bug tracker strips."""
    if not _EVENTS.match(body) or body.endswith((b"\n\n", b"\n\r\n")):
        return body
    # An event that breaks off in its JSON was really cut, and stays so.
    last = body.rstrip().rpartition(b"\n")[2].removeprefix(b"data:").strip()
    return body.rstrip() + b"\n\n" if last == b"[DONE]" or payload_of(last) else body
