"""Turns a scripted call into a recording, in the format that a request speaks."""

import dataclasses
import re
from http.client import responses

from msgspec.structs import replace

from wiretape.analysis.faults.apply import NOTICE, apply_fault, last_boundary
from wiretape.analysis.faults.reshaping import at_speed, with_chunks, with_document
from wiretape.analysis.faults.specs import BREAKING_KINDS, Fault, parse_fault
from wiretape.analysis.parsed import ParsedCall
from wiretape.core.headers import CHUNKED
from wiretape.core.recording import Chunk, End, Ending, Recording, Response
from wiretape.core.script import ScriptedError, ScriptedReply
from wiretape.providers.answer import ScriptedAnswer, ScriptedToolCall
from wiretape.providers.registry import dialect_of_errors
from wiretape.providers.stops import Stop
from wiretape.providers.usage import Usage
from wiretape.providers.writing import event_data, sample_request, write_answer

CHUNK_INTERVAL_US = 10_000
_BYTES_PER_TOKEN = 4
#: Thai, Chinese and Japanese put no spaces between words, so each character counts as one.
_UNSPACED = "\u0e00-\u0eff\u2e80-\u9fff\uff00-\uffef"
_WORD = re.compile(rf"\s*(?:[{_UNSPACED}]|[^\s{_UNSPACED}]+)|\s+")


def sample_of(recording: Recording, question: str) -> Recording:
    """Plays a scripted call to a made-up request, so that it can be shown, compared and imported."""
    reply = recording.script and recording.script.reply
    tools = [call.name for call in reply.tool_calls] if reply else []
    return play_script(replace(recording, request=sample_request(question, tools)))


def play_script(recording: Recording, speed: float = 1) -> Recording:
    """Answers a scripted call's `request`, and applies the script's own faults."""
    script = recording.script
    assert script
    if script.error:
        played = _with_error(recording, script.error)
    else:
        played = _with_reply(recording, script.reply or ScriptedReply())
    # The speed comes first, so that a stall lasts as long at any speed.
    played = at_speed(played, speed)
    for fault in map(parse_fault, script.fault):
        played = break_scripted(played, fault, speed)
    return played


def _with_error(recording: Recording, error: ScriptedError) -> Recording:
    dialect, reason = dialect_of_errors(recording.request), responses.get(error.status, "Error")
    wait = () if error.retry_after is None else (("Retry-After", str(error.retry_after)),)
    response = Response(error.status, reason, wait + dialect.error_headers(error.status), CHUNK_INTERVAL_US)
    return with_document(
        recording, response, event_data(dialect.error_body(error.status, error.message or reason))
    )


def _with_reply(recording: Recording, reply: ScriptedReply) -> Recording:
    response = Response(200, "OK", at_us=CHUNK_INTERVAL_US)
    content_type, pieces, streamed = write_answer(recording.request, _answer(recording, reply))
    if not streamed:
        return with_document(recording, response, pieces[0])
    chunks = tuple(Chunk(number * CHUNK_INTERVAL_US, piece) for number, piece in enumerate(pieces, 1))
    response = replace(response, headers=(("Content-Type", content_type), CHUNKED))
    return replace(recording, response=response, chunks=chunks, end=End(Ending.CLEAN, chunks[-1].at_us))


def _answer(recording: Recording, reply: ScriptedReply) -> ScriptedAnswer:
    call = ParsedCall(replace(recording, response=Response(200), chunks=()))
    suffix = recording.uid[:16]
    return ScriptedAnswer(
        text=_WORD.findall(reply.text),
        reasoning=_WORD.findall(reply.reasoning),
        tool_calls=[
            ScriptedToolCall(each.name, each.arguments, each.id or f"call_{suffix}{number}")
            for number, each in enumerate(reply.tool_calls, 1)
        ],
        stop=Stop[reply.stop.upper()],
        usage=_usage(call, reply),
        model=call.body.request_model or "scripted",
        id_suffix=suffix,
    )


def _usage(call: ParsedCall, reply: ScriptedReply) -> Usage | None:
    request, route = call.recording.request, call.route
    assert route
    is_expected = route.dialect.always_reports_usage or call.dialect.promises_usage
    # An app that did not ask for usage may not cope with the event that carries it.
    if route.asks_for_stream(request.path, call.request_fields) and not (reply.usage or is_expected):
        return None
    said = [reply.reasoning, reply.text, *(each.name + each.arguments for each in reply.tool_calls)]
    written = sum(max(len(_WORD.findall(text)), len(text) // _BYTES_PER_TOKEN) for text in said)
    in_cache = reply.usage.get("cached_tokens", 0) + reply.usage.get("cache_write_tokens", 0)
    estimates = {
        "input_tokens": len(request.body) // _BYTES_PER_TOKEN + in_cache,
        "output_tokens": written + reply.usage.get("reasoning_tokens", 0),
    }
    return Usage(**estimates | reply.usage)


def break_scripted(played: Recording, fault: Fault, speed: float) -> Recording:
    """Applies a fault however the call was asked for, since the script's author cannot know that."""
    if fault.kind in ("http", "split"):
        return apply_fault(played, fault)
    call = ParsedCall(played)
    reply = played.script and played.script.reply
    if reply and fault.kind in BREAKING_KINDS and not call.body.streamed:
        return _broken_document(played, fault, speed)
    # Formats differ in how many events an answer takes.
    if fault.events is not None:
        fault = dataclasses.replace(fault, events=min(fault.events, last_boundary(call, fault.kind)))
    return apply_fault(played, fault)


def _broken_document(played: Recording, fault: Fault, speed: float) -> Recording:
    if fault.kind == "error":
        return apply_fault(played, parse_fault("http:500"))
    if fault.kind == "notice":
        # A document has no last delta to hold a notice, so the notice is all of its text.
        return at_speed(_with_reply(played, ScriptedReply(text=NOTICE)), speed)
    body, at_us = played.body, played.chunks[-1].at_us
    half = [] if fault.events == 0 else [Chunk(at_us, body[: len(body) // 2])]
    ending = Ending.UPSTREAM_CUT if fault.kind == "cut" else Ending.CLEAN
    return replace(with_chunks(played, half), end=End(ending, at_us))
