"""A fork without a command: sends one recorded request again, through a recorder."""

import http.client
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from urllib.parse import urlsplit

from msgspec.structs import replace
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from wiretape._forking.destination import Destination
from wiretape._forking.local import Fork
from wiretape.core.errors import WiretapeError
from wiretape.core.headers import without_headers
from wiretape.core.recording import Mark, Recording, Request
from wiretape.core.tags import TAGS_HEADER
from wiretape.net.routing import split_target
from wiretape.privacy.names import is_secret_name
from wiretape.privacy.urls import REDACTED
from wiretape.providers.demands import has_effects
from wiretape.providers.registry import protocol_of_turn
from wiretape.providers.requests import request_fields
from wiretape.providers.sockets import payload_of
from wiretape.replay.fork.live import LiveRequests
from wiretape.replay.fork.point import is_turn
from wiretape.replay.fork.server import socket_options
from wiretape.replay.matching.keys import has_mask
from wiretape.runs.calls import RunCall

#: How many requests are open at once.
CONCURRENCY = 4
_POLL_SECONDS = 0.1
# The client library writes the first three anew. With the last, a server would repeat its first answer.
_NOT_RESENT = ("host", "content-length", "transfer-encoding", "expect", "idempotency-key")
_WITHOUT_REQUEST = {
    Mark.PRUNED: "its bytes were pruned",
    Mark.REQUEST_DROPPED: "its request was not stored",
    Mark.SCRUBBED: "it was scrubbed of its prompt",
}


def request_to_resend(fork: Fork, load: Callable[[RunCall], Recording]) -> Request:
    """Returns the request at the fork, with the fork's model and with any history that it refers to."""
    point = fork.point
    for mark in point.call.recording.marks & _WITHOUT_REQUEST.keys():
        raise WiretapeError(f"{point.name_of(point.call)} cannot be sent again: {_WITHOUT_REQUEST[mark]}")
    if point.call.recording.connection and not is_turn(point.call):
        raise WiretapeError(f"{point.name_of(point.call)} cannot be sent apart from the rest of its socket")
    live = LiveRequests(point, fork.model)
    if point.call.prompt.previous_response_id:
        for call in point.earlier:
            if Mark.PRUNED not in call.recording.marks:
                recording = load(call)
                live.note_replayed(recording.request, recording)
    return live.rewrite(load(point.call).request)


def cautions(call: RunCall, request: Request) -> list[str]:
    """Returns what the user should know before the request is sent."""
    found = []
    if Mark.REDACTED in call.recording.marks and has_mask(str(request_fields(request))):
        found.append("secrets in this request were masked, so the model gets asterisks in their place")
    if has_effects(call.request_fields) or (call.route and call.route.changes_state):
        found.append(
            "this request changes state at the provider, or runs its tools, each time that it is sent"
        )
    return found


def addressed(request: Request, destination: Destination, recorder_url: str) -> Request:
    """Points a request at a recorder that stands in for `destination`, with the user's key in it."""
    path, _, query = destination.target.partition("?")
    query = "&".join(each for each in query.split("&") if REDACTED not in each)
    headers = [
        (name, value)
        for name, value in without_headers(request.headers, *_NOT_RESENT)
        if not (is_secret_name(name) or REDACTED in value or name.startswith(":"))
    ]
    url = recorder_url + path + (f"?{query}" if query else "")
    return replace(request, url=url, headers=(*headers, *destination.login))


def send_samples(request: Request, times: int, is_stopped: Callable[[], bool]) -> None:
    """Sends a request `times` times, each with its number as the tag `sample`, and reads the answers."""

    def send(number: int) -> None:
        sample = replace(request, headers=(*request.headers, (TAGS_HEADER, f"sample={number}")))
        # However the call fails, the recorder has seen it.
        with suppress(OSError, http.client.HTTPException, WebSocketException):
            (_send_turn if protocol_of_turn(request) else _send_request)(sample)

    pool = ThreadPoolExecutor(CONCURRENCY)
    samples = [pool.submit(send, number) for number in range(1, times + 1)]
    try:
        for sample in samples:
            while not (is_stopped() or sample.done()):
                wait([sample], _POLL_SECONDS)
            if sample.done():
                sample.result()
    finally:
        # The calls that are still open end when the recorder stops.
        pool.shutdown(wait=False, cancel_futures=True)


def _send_request(request: Request) -> None:
    with closing(http.client.HTTPConnection(request.host)) as connection:
        try:
            connection.request(
                request.method, split_target(request.url)[1], request.body, dict(request.headers)
            )
        except (ValueError, http.client.InvalidURL):
            raise WiretapeError(
                "the request cannot be sent: its URL, a header or the key is not valid HTTP"
            ) from None
        connection.getresponse().read()


def _send_turn(request: Request) -> None:
    protocol, url = protocol_of_turn(request), urlsplit(request.url)
    assert protocol
    turn = protocol.turn_for(payload_of(request.body))
    # Given a socket, the library looks for no proxy in the environment.
    direct = socket.create_connection((url.hostname, url.port))
    with connect(url._replace(scheme="ws").geturl(), sock=direct, **socket_options(request)) as connection:
        connection.send(request.body.decode(errors="replace"))
        for message in connection:
            if protocol.ends(payload_of(message.encode() if isinstance(message, str) else message), turn):
                return
