"""What a fork changes in a request on its way to the real API."""

from urllib.parse import quote

from msgspec.structs import replace

from wiretape.core.headers import APP_MODEL_HEADER
from wiretape.core.recording import Recording, Request
from wiretape.providers.requests import request_fields, requested_model
from wiretape.providers.rewriting import ReplayedHistory, dialect_of_request, with_model
from wiretape.replay.converting import remember_answer
from wiretape.replay.fork.point import ForkPoint
from wiretape.replay.matching.library import origin_of


class LiveRequests:
    def __init__(self, point: ForkPoint, model: str | None) -> None:
        self._dialect = point.dialect
        self._model = model
        self._history = ReplayedHistory()
        origins = {origin_of(call.recording.request) for call in point.calls}
        self._other_origins = origins - {origin_of(point.call.recording.request)}
        self._origin: str | None = None

    def note_replayed(self, request: Request, answer: Recording) -> None:
        remember_answer(self._history, request, answer)

    def rewrite(self, request: Request) -> Request:
        """Returns the request with the fork's model, and with the history behind each replayed id."""
        request = self._history.spelled_out(request)
        return asking(self._model, request) if self._model and self._is_for_the_same_api(request) else request

    def _is_for_the_same_api(self, request: Request) -> bool:
        """Embeddings and other servers keep their model. The first live request says where the API is."""
        origin = origin_of(request)
        if dialect_of_request(request) is not self._dialect or origin in self._other_origins:
            return False
        self._origin = self._origin or origin
        return origin == self._origin


def asking(model: str, request: Request) -> Request:
    """Replaces a request's model, and notes the app's own in a header, by which a replay knows it."""
    own_model = requested_model(request, request_fields(request))
    if own_model is None or own_model == model:
        return request
    request = with_model(request, model)
    return replace(request, headers=(*request.headers, (APP_MODEL_HEADER, quote(own_model))))
