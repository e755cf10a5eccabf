"""The digests by which a call finds the one that it continues, and the one that it sends again.

A call has an `AnswerDigest`, made of its request and its answer. The next call of its conversation gets the
same one from the history that it resends. Instructions and reasoning are no part of it, since clients change
the first and drop the second as they like.
"""

import hashlib
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from wiretape.analysis.parsed import ParsedCall
from wiretape.analysis.reader import BodyReader
from wiretape.analysis.user_text import last_answer, latest_message
from wiretape.core.jsontext import sorted_json, without_spaces
from wiretape.core.parts import Part, PartKind, Prompt, Role
from wiretape.core.recording import Ending, GuardAction, Recording
from wiretape.providers.answer import label
from wiretape.providers.base import Chaining
from wiretape.providers.requests import thread_in_path

#: A shorter answer, such as "Yes.", is given in many conversations.
MIN_TELLING_CHARACTERS = 40
#: An app can send its next request a moment before the recorder sees the one before it end.
MAX_EARLY_US = 50_000
_ANSWER_KINDS = (PartKind.ASSISTANT_TEXT, PartKind.REFUSAL)


class AnswerDigest(Struct, frozen=True, array_like=True):
    """A place just after an answer. Each field narrows down the one before."""

    #: Its text and tool calls.
    answer: int
    #: The ids of its tool calls or, without any, what came just before it.
    lead: int
    #: All that came before it.
    history: int
    #: Whether the answer alone is unlikely to be given twice.
    telling: bool


class LinkKeys(Struct, frozen=True, array_like=True):
    #: Equal for a request that is sent again, even if it no longer asks for a stream.
    request: int
    instructions: int = 0
    offers: AnswerDigest | None = None
    seeks: AnswerDigest | None = None
    #: Where the provider keeps the history: the id that a later call can give, and the one that this gave.
    name: int | None = None
    refers: int | None = None
    #: Where the guard made several attempts: their group, this one's number, and whether another followed.
    attempt_group: int | None = None
    attempt: int = 1
    is_retried: bool = False
    #: How long before its end the app could have given it up, and sent it again.
    early_us: int = 0
    #: If the request ends in the assistant's words: the answer before them, in case they are a prefill.
    seeks_before_prefill: AnswerDigest | None = None
    #: The finished background response that it brought. Only the first call to bring one is counted.
    background: int | None = None

    @property
    def in_thread(self) -> bool:
        """Whether it goes on from whichever turn came last under one id."""
        return self.refers is not None and self.refers == self.name


def link_keys(call: ParsedCall, *, side_call: bool) -> LinkKeys:
    recording, end, answer = call.recording, call.recording.end, call.answer
    keys = replace(_conversation_keys(call, side_call=side_call), early_us=_early_us(recording))
    is_final = answer.has_stopped and not (answer.generated_nothing or side_call)
    if is_final and answer.bill.background and answer.response_id:
        keys = replace(keys, background=_digest([recording.request.host, answer.response_id]))
    if recording.tags:
        # Other tags mean another caller.
        keys = replace(keys, request=_digest([str(keys.request), *map(ascii, sorted(recording.tags))]))
    if end and end.attempt and end.attempt_group:
        group, is_retried = _digest([end.attempt_group]), end.guard is GuardAction.RETRIED
        keys = replace(keys, attempt_group=group, attempt=end.attempt, is_retried=is_retried)
    return keys


def _early_us(recording: Recording) -> int:
    end = recording.end
    if end is None or end.ending not in (Ending.CLEAN, Ending.CLIENT_CLOSED):
        return 0
    if end.ending is Ending.CLIENT_CLOSED:
        return MAX_EARLY_US
    last = recording.chunks[-1] if recording.chunks else recording.response
    return min((end.at_us or 0) - ((last and last.at_us) or 0), MAX_EARLY_US)


def _conversation_keys(call: ParsedCall, *, side_call: bool) -> LinkKeys:
    recording, body, prompt = call.recording, call.body, call.prompt
    request = recording.request
    thread = _thread(recording, body, prompt)
    refers = prompt.previous_response_id or thread
    if side_call or not (prompt.parts or refers):
        return LinkKeys(_number(hashlib.sha256(f"{request.method} {request.url}".encode() + request.body)))
    said = [part for part in prompt.parts if part.role is not Role.SYSTEM]
    instructions = _digest(part.text for part in prompt.parts if part.role is Role.SYSTEM)
    answered = last_answer(said)
    history = hashlib.sha256(_spelled(said[: answered.start]))
    seeks = _joint(said[answered], said[: answered.start], _number(history))
    # An answer to a request that ends in the assistant's words goes on from them.
    begun = answered.start if answered.stop == len(said) else len(said)
    history.update(_spelled(said[answered.start : begun]))
    offers = _joint([*said[begun:], *call.reply.parts], said[:begun], _number(history))
    if not any(_gist(call.reply.parts)):
        offers = None
    history.update(_spelled(said[begun:]))
    history.update(ascii([request.host, body.request_model, refers, instructions]).encode())
    if thread and not latest_message(said):
        # What was asked is speech, or was added to the thread apart. Nothing shows that it is asked again.
        history.update(recording.uid.encode())
    name = thread or body.answer.thread_id
    if body.dialect.chaining is Chaining.RESPONSE_ID:
        name = name or call.reply.response_id
    return LinkKeys(
        request=_number(history),
        instructions=instructions,
        offers=offers,
        seeks=seeks,
        seeks_before_prefill=_last_answer_digest(said[:begun]) if begun < len(said) else None,
        name=_digest([name]) if name else None,
        refers=_digest([refers]) if refers else None,
    )


def _last_answer_digest(parts: Sequence[Part]) -> AnswerDigest | None:
    answered = last_answer(parts)
    before = parts[: answered.start]
    return _joint(parts[answered], before, _number(hashlib.sha256(_spelled(before))))


def _thread(recording: Recording, body: BodyReader, prompt: Prompt) -> str | None:
    """What holds the history, if the provider keeps it under one id for all turns."""
    if body.dialect.chaining is Chaining.CONNECTION:
        is_out_of_band = prompt.settings.get("conversation") == "none"
        return None if is_out_of_band else recording.connection
    if in_path := thread_in_path(recording.request.path):
        return in_path
    named = prompt.settings.get("conversation") or prompt.settings.get("conversation_id")
    if type(named) is dict:
        named = named.get("id")
    return label(named)


def _joint(answer: Sequence[Part], before: Sequence[Part], history: int) -> AnswerDigest | None:
    text, calls = _gist(answer)
    if not (text or calls):
        return None
    call_ids = [part.call_id for part in answer if part.kind is PartKind.TOOL_CALL and part.call_id]
    lead = _digest(call_ids or [part.text + part.data for part in before[-1:]])
    return AnswerDigest(
        _digest([text, *calls]), lead, history, bool(calls) or len(text) >= MIN_TELLING_CHARACTERS
    )


def _gist(answer: Iterable[Part]) -> tuple[str, list[str]]:
    texts, calls = [], []
    for part in answer:
        if part.kind in _ANSWER_KINDS:
            texts.append(part.text)
        elif part.kind is PartKind.TOOL_CALL:
            calls.append(f"{part.name} {sorted_json(part.text)}")
    # Some servers put the reasoning in the text, and clients cut it out.
    spoken = "".join(texts).rpartition("</think>")[2]
    return without_spaces(spoken), calls


def _spelled(parts: Iterable[Part]) -> bytes:
    kept = [f"{part.text}{part.data}\0" for part in parts if part.kind is not PartKind.REASONING]
    return "".join(kept).encode(errors="replace")


def _digest(texts: Iterable[str]) -> int:
    return _number(hashlib.sha256("\0".join(texts).encode(errors="replace")))


def _number(digest: "hashlib._Hash") -> int:
    """As much of it as an integer of SQLite's holds."""
    return int.from_bytes(digest.digest()[:8], signed=True)
