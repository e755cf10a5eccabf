"""Turns a finished stream into the one JSON document that its provider would have sent instead."""

import json
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from wiretape.analysis.faults.reshaping import with_document
from wiretape.analysis.parsed import ParsedCall
from wiretape.core.compression import UndecodableError, decode_body
from wiretape.core.errors import WiretapeError
from wiretape.core.framing.base import Event
from wiretape.core.jsontext import parse_json
from wiretape.core.recording import Recording, Request
from wiretape.providers.answer import Answer
from wiretape.providers.base import Payload
from wiretape.providers.bedrock import unwrap_event
from wiretape.providers.rewriting import ReplayedHistory, dialect_of_request


def as_document(recording: Recording) -> Recording:
    """Convert a stream. A response that was not streamed, such as an HTTP error, comes back the same."""
    call = ParsedCall(recording)
    events, reader = call.events, call.body
    if not (recording.response and reader.streamed):
        return recording
    document = None
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        document = call.dialect.document(_payloads(events))
    if document is None:
        raise WiretapeError("the recording is a stream that cannot be converted to one document")
    response = replace(recording.response, at_us=recording.chunks[-1].at_us)
    return with_document(recording, response, json.dumps(document).encode())


def remember_answer(history: ReplayedHistory, request: Request, answer: Recording) -> None:
    """Add an answer to the history, if a later request can refer to it by id."""
    if not dialect_of_request(request).previous_field:
        return
    # An answer that makes no document broke off, and no request goes on from it.
    with suppress(WiretapeError, UndecodableError, ValueError):
        whole = as_document(answer)
        document = parse_json(decode_body(whole.response.headers if whole.response else (), whole.body))
        if isinstance(document, dict):
            history.add(request, document)


def _payloads(events: Sequence[Event]) -> list[Payload]:
    payloads = []
    for event in events:
        with suppress(ValueError):
            payload = parse_json(event.data)
            if type(payload) is dict:
                payloads.append(unwrap_event(event.name, payload, Answer())[1])
    return payloads
