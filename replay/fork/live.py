"""What a fork changes in a request on its way to the real API."""

from contextlib import suppress
from urllib.parse import quote

from msgspec.structs import replace

from wiretape.core.compression import UndecodableError, decode_body
from wiretape.core.errors import WiretapeError
from wiretape.core.headers import APP_MODEL_HEADER
from wiretape.core.jsontext import parse_json
from wiretape.core.recording import Recording, Request
from wiretape.providers.base import Dialect
from wiretape.providers.requests import request_fields, requested_model
from wiretape.providers.rewriting import ReplayedHistory, dialect_of_request, with_model
from wiretape.replay.converting import as_document


class LiveRequests:
    def __init__(self, dialect: type[Dialect], model: str | None) -> None:
        """`model` goes into the requests of `dialect`. Others, such as embeddings, keep theirs."""
        self._dialect = dialect
        self._model = model
        self._history = ReplayedHistory()

    def note_replayed(self, request: Request, answer: Recording) -> None:
        if not (answer.response and dialect_of_request(request).previous_field):
            return
        # An answer that makes no document broke off, and no request goes on from it.
        with suppress(WiretapeError, UndecodableError, ValueError):
            whole = as_document(answer)
            document = parse_json(decode_body(whole.response.headers if whole.response else (), whole.body))
            if isinstance(document, dict):
                self._history.add(request, document)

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
