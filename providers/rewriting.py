"""Rewrites a request for a fork: with another model, or with the history that an id stands for."""

from urllib.parse import quote

from msgspec.structs import replace

from wiretape.core.headers import with_length, without_headers
from wiretape.core.jsontext import compact_json
from wiretape.core.recording import Request
from wiretape.providers.base import Dialect, Payload
from wiretape.providers.registry import find_route, protocol_of_path
from wiretape.providers.requests import model_in_url, request_json


def dialect_of_request(request: Request) -> type[Dialect]:
    """Find the dialect whose API a request is for, whether it generates, counts or opens a socket."""
    found = find_route(request.method, request.path) or protocol_of_path(request.path)
    return found.dialect if found else Dialect


def with_model(request: Request, model: str) -> Request:
    """Replace the model wherever a request names one: in its URL, in its body, or both."""
    if found := model_in_url(request.url):
        start, end = found.span(1)
        request = replace(request, url=request.url[:start] + quote(model, safe="") + request.url[end:])
    fields = request_json(request)
    if isinstance(fields, dict) and (keys := fields.keys() & {"model", "model_id"}):
        request = _with_fields(request, fields | dict.fromkeys(keys, model))
    return request


def _with_fields(request: Request, fields: Payload) -> Request:
    # In JSON text, this writes a lone surrogate as its own escape.
    body = compact_json(fields).encode(errors="backslashreplace")
    headers = with_length(without_headers(request.headers, "content-encoding"), len(body))
    return replace(request, headers=headers, body=body)


class ReplayedHistory:
    """Holds the answers that a provider does not know of, and sends them in place of their ids."""

    def __init__(self) -> None:
        #: For each answer's id, the fields of a request that has the conversation up to its end as input.
        self._histories: dict[str, Payload] = {}
        self._items: dict[str, Payload] = {}

    def add(self, request: Request, document: Payload) -> None:
        """Remember an answer, given as one document, to a request whose dialect chains by response id."""
        dialect, fields = dialect_of_request(request), request_json(request)
        if not (isinstance(fields, dict) and isinstance(answer_id := document.get("id"), str)):
            return
        fields = self._resolved(dialect, fields)
        output = [item for item in dialect.output_items(document) if isinstance(item, dict)]
        self._items |= {item["id"]: item for item in output if isinstance(item.get("id"), str)}
        older = {key: value for key, value in fields.items() if key == dialect.previous_field}
        self._histories[answer_id] = older | {"input": dialect.input_items(fields) + output}

    def spelled_out(self, request: Request) -> Request:
        """Rewrite a request so that it refers to no remembered answer. Any other is returned as it is."""
        dialect = dialect_of_request(request)
        fields = request_json(request) if self._histories and dialect.previous_field else None
        if not isinstance(fields, dict):
            return request
        resolved = self._resolved(dialect, fields)
        return request if resolved is fields else _with_fields(request, resolved)

    def _resolved(self, dialect: type[Dialect], fields: Payload) -> Payload:
        history = self._histories.get(str(fields.get(dialect.previous_field)))
        items = dialect.input_items(fields)
        if history:
            fields = {key: value for key, value in fields.items() if key != dialect.previous_field} | history
            items = history["input"] + items
        elif not any(map(self._remembered, items)):
            return fields
        detached = (self._detached(dialect, item) for item in items)
        return fields | {"input": [item for item in detached if item is not None]}

    def _remembered(self, item: object) -> Payload | None:
        return self._items.get(str(item.get("id"))) if isinstance(item, dict) else None

    def _detached(self, dialect: type[Dialect], item: Payload) -> Payload | None:
        remembered = self._remembered(item)
        if remembered is None:
            return item
        is_reference = item.keys() <= {"type", "id"}
        return dialect.detached_item(remembered if is_reference else item)
