"""The client's end of a response that is being passed on."""

import asyncio

from wiretape.net.client import Client, RequestHead
from wiretape.net.http1 import in_chunk, last_chunk, response_head, stays_open
from wiretape.net.responses import ResponseBody
from wiretape.streams.headers import Headers, without_headers
from wiretape.streams.recording import Ending, GuardAction, Response


class Outlet:
    """A response that is never finished reaches the client as a cut."""

    def __init__(self, client: Client, asked: RequestHead) -> None:
        self.client = client
        #: Whether the response has ended, and the connection can take another request.
        self.reusable = False
        #: If it has one, this is set once nothing more of the response is wanted.
        self.dismissed: asyncio.Event | None = None
        self._asked = asked
        self._chunked = False
        self._stays_open = False

    def conclude(self, ending: Ending) -> GuardAction | None:
        """The exchange is over, however it ended."""
        return None

    def interim(self, response: Response) -> None:
        if not self._asked.http_10:
            self.client.write(response_head(response, response.headers))

    def begin(self, response: Response, body: ResponseBody) -> None:
        headers, old_client = response.headers, self._asked.http_10
        if body.chunked and old_client:
            headers = without_headers(headers, "transfer-encoding")
        self._chunked = body.chunked and not old_client
        delimited = not (old_client or body.ends_with_connection)
        self._stays_open = delimited and stays_open(self._asked.headers, response)
        self.client.answered = True
        self.client.write(response_head(response, headers))

    def send(self, pieces: list[bytes]) -> None:
        self.client.write(b"".join(map(in_chunk, pieces) if self._chunked else pieces))

    def finish(self, trailers: Headers) -> None:
        if self._chunked:
            self.client.write(last_chunk(trailers))
        self.reusable = self._stays_open and self.client.sent_at is not None
