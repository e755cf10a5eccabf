"""What a fork changes in a request on its way to the real API."""

from urllib.parse import quote

from msgspec.structs import replace

from wiretape.core.headers import APP_MODEL_HEADER
from wiretape.core.recording import Recording, Request
from wiretape.providers.base import Dialect
from wiretape.providers.requests import request_fields, requested_model
from wiretape.providers.rewriting import ReplayedHistory, dialect_of_request, with_model
from wiretape.replay.converting import remember_answer


class LiveRequests:
    def __init__(self, dialect: type[Dialect], model: str | None) -> None:
        """`model` goes into the requests of `dialect`. Others, such as embeddings, keep theirs."""
        self._dialect = dialect
        self._model = model
        self._history = ReplayedHistory()

    def note_replayed(self, request: Request, answer: Recording) -> None:
        remember_answer(self._history, request, answer)

    def rewrite(self, request: Request) -> Request:
        """Returns the request with the fork's model, and with the history behind each replayed id."""
        request = self._history.spelled_out(request)
        if self._model is None or dialect_of_request(request) is not self._dialect:
            return request
        asked_for = requested_model(request, request_fields(request))
        if asked_for in (None, self._model):
            return request
        request = with_model(request, self._model)
        return replace(request, headers=(*request.headers, (APP_MODEL_HEADER, quote(asked_for or ""))))
