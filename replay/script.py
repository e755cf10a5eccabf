"""Turns a recording into timed writes that reproduce it on a connection, and makes each at its time.

All streams share one timer, which costs half of what a timer or a sleeping task for each chunk does.
"""

import asyncio
import heapq
import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import chain, count, groupby
from math import ceil
from typing import NamedTuple

from wiretape.analysis.faults.reshaping import decoded
from wiretape.analysis.parsed import ParsedCall
from wiretape.core.compression import codings
from wiretape.core.headers import CHUNKED, Headers, header, is_chunked, without_headers
from wiretape.core.recording import Chunk, Ending, Mark, Recording, Request, Response
from wiretape.core.rules import Rules
from wiretape.net.clock import monotonic
from wiretape.net.http1 import encode_chunk, json_response, keeps_alive, last_chunk, response_head
from wiretape.providers.json_rpc import is_json_rpc, json_rpc_error
from wiretape.providers.registry import dialect_of_errors
from wiretape.providers.requests import request_fields
from wiretape.replay.matching.misses import Miss

_REFUSED_CODING = re.compile(r";\s*q\s*=\s*0(\.0*)?\s*$")
_PARTIAL = {
    Mark.LOST: "part of it was lost while it was recorded",
    Mark.CAPPED: "it passed the capture limit",
}


class Afterwards(Enum):
    KEEP_ALIVE = auto()
    CLOSE = auto()
    #: A close would pass for the end of a body that has no framing.
    RESET = auto()
    #: Say nothing more until the client leaves.
    HOLD = auto()


class Script(NamedTuple):
    #: Microseconds from the request, and bytes, in order. The last time is that of the afterwards.
    writes: Iterable[tuple[int, bytes]]
    afterwards: Afterwards


def unfaithful(recording: Recording) -> str | None:
    """Why the replay will end in a cut that the server did not make."""
    if recording.end is None or recording.end.ending is Ending.RECORDER_STOPPED:
        return "the recorder stopped before it ended"
    return next((why for mark, why in _PARTIAL.items() if mark in recording.marks), None)


def write_script(recording: Recording, request: Request, rules: Rules, *, http_10: bool = False) -> Script:
    """`request` is the one being answered, which decides the coding and whether the connection stays open."""
    ending = _replayed_ending(recording, rules)
    if recording.response and not _accepts(request, codings(recording.response.headers)):
        recording = decoded(recording)
    # Chunks are framed as they fall due, so that a burst of requests delays no other stream.
    head: list[tuple[int, bytes]] = []
    body: Iterable[tuple[int, bytes]] = ()
    closing, afterwards = b"", Afterwards.CLOSE
    if response := recording.response:
        bodiless = request.method == "HEAD" or response.status in (204, 304)
        headers = response.headers if bodiless else _framed(recording, response, ending, http_10)
        chunked = is_chunked(headers) and not bodiless
        head.append((response.at_us or 0, response_head(response, headers)))
        if chunked:
            body = _chunked_writes(recording.chunks)
        elif not bodiless:
            body = [(chunk.at_us or 0, chunk.data) for chunk in recording.chunks if chunk.data]
        if ending is Ending.CLEAN and chunked:
            closing = last_chunk()
        delimited = bodiless or chunked or header(headers, "content-length") is not None
        if ending is Ending.CLEAN and delimited and not http_10 and keeps_alive(request.headers, response):
            afterwards = Afterwards.KEEP_ALIVE
        elif ending is not Ending.CLEAN and not delimited:
            afterwards = Afterwards.RESET
    # A held connection is watched from its last write, so that the client's leaving is seen at once.
    if ending is Ending.CLIENT_CLOSED:
        return Script(chain(head, body, [(0, b"")]), Afterwards.HOLD)
    return Script(chain(head, body, [((recording.end and recording.end.at_us) or 0, closing)]), afterwards)


def miss_script(miss: Miss, request: Request) -> Script:
    """Writes the answer to a miss, as an error whose message the caller's SDK shows to its user."""
    dialect = dialect_of_errors(request)
    message = f"wiretape: {miss.message}"
    body = dialect.error_body(miss.status, message)
    if is_json_rpc(call := request_fields(request)):
        body = json_rpc_error(call, message)
    elif type(body.get("error")) is dict and not body["error"].get("code"):
        body["error"]["code"] = "wiretape_miss"
    response = json_response(miss.status, body, dialect.error_headers(miss.status))
    if request.method == "HEAD":
        response = response[: response.index(b"\r\n\r\n") + 4]
    return Script([(0, response)], Afterwards.CLOSE)


def _chunked_writes(chunks: Iterable[Chunk]) -> Iterator[tuple[int, bytes]]:
    """The framing keeps chunks apart, so those that are due together, as at speed 0, can share a write."""
    for at_us, together in groupby(chunks, lambda chunk: chunk.at_us or 0):
        yield at_us, b"".join([encode_chunk(chunk.data) for chunk in together if chunk.data])


def _replayed_ending(recording: Recording, rules: Rules) -> Ending:
    if recording.end is None or unfaithful(recording):
        return Ending.UPSTREAM_CUT
    if recording.end.ending is Ending.CLIENT_CLOSED and ParsedCall(recording).finished(rules):
        return Ending.CLEAN
    return recording.end.ending


def _accepts(request: Request, used: list[str]) -> bool:
    offers = (header(request.headers, "accept-encoding") or "").lower().split(",")
    accepted = {offer.partition(";")[0].strip(): not _REFUSED_CODING.search(offer) for offer in offers}
    return all(accepted.get(coding.removeprefix("x-"), accepted.get("*")) for coding in used)


def _framed(recording: Recording, response: Response, ending: Ending, http_10: bool) -> Headers:
    """The recorded headers, changed only where they would not fit the body or the connection."""
    headers = response.headers
    length = header(headers, "content-length")
    if http_10 and is_chunked(headers):
        return without_headers(headers, "transfer-encoding", "content-length")
    if is_chunked(headers):
        return headers if length is None else without_headers(headers, "content-length")
    if length is None:
        # HTTP/2 marks a body's end by other means.
        return headers if http_10 or response.http_version.startswith("HTTP/1") else (*headers, CHUNKED)
    size = sum([len(chunk.data) for chunk in recording.chunks])
    promised = int(length) if re.fullmatch(r"\s*[0-9]{1,18}\s*", length) else -1
    if promised == size or (promised > size and ending is not Ending.CLEAN):
        return headers
    return (*without_headers(headers, "content-length"), ("Content-Length", str(size)))


# So that a long stream at full speed does not keep new requests waiting.
_WRITES_PER_TURN = 256


class _Stream(NamedTuple):
    transport: asyncio.WriteTransport
    start: float
    writes: Iterator[tuple[int, bytes]]
    done: asyncio.Future[None]


class Pacer:
    def __init__(self) -> None:
        # Each stream's next write, soonest first. The counter settles ties.
        self._due: list[tuple[float, int, bytes, _Stream]] = []
        self._order = count()
        self._timer: asyncio.TimerHandle | None = None

    async def perform(
        self, transport: asyncio.WriteTransport, writes: Iterable[tuple[int, bytes]], start: float
    ) -> None:
        """Times are microseconds from `start`, on the monotonic clock, so lateness does not build up."""
        stream = _Stream(transport, start, iter(writes), asyncio.get_running_loop().create_future())
        heapq.heappush(self._due, (start, next(self._order), b"", stream))
        self._write_due()
        await stream.done

    def _write_due(self) -> None:
        loop, due = asyncio.get_running_loop(), self._due
        now = monotonic()
        for _ in range(_WRITES_PER_TURN):
            if not due or due[0][0] > now:
                break
            _, order, data, stream = due[0]
            transport, start, writes, done = stream
            write = None
            if not transport.is_closing():
                if data:
                    transport.write(data)
                write = next(writes, None)
            if write:
                heapq.heapreplace(due, (start + write[0] / 1e6, order, write[1], stream))
            else:
                heapq.heappop(due)
                if not done.done():
                    done.set_result(None)
        if self._timer:
            self._timer.cancel()
        self._timer = None
        if due:
            # The loop counts whole milliseconds, and would spin through the last half of one.
            wait = due[0][0] - monotonic()
            self._timer = loop.call_later(ceil(wait * 1000) / 1000, self._write_due)
