"""A request's position in its conversation, split into what must be equal and what may drift."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

from wiretape.analysis.user_text import split_turn
from wiretape.core.jsontext import sorted_json
from wiretape.core.parts import Part, PartKind, Reply, Role
from wiretape.providers.base import Payload
from wiretape.providers.prompts import read_prompt
from wiretape.providers.registry import find_route, protocol_of_path
from wiretape.providers.requests import holds_a_turn
from wiretape.providers.routes import Action
from wiretape.replay.matching.keys import Compared, Piece, even_masks
from wiretape.runs.wording import settings_as_text, spelled, tool_as_text

#: What a step is, in the words of a miss.
ASKED, ANSWERED = "what the user asked", "an earlier answer"

#: What it is, and its text.
Step: TypeAlias = tuple[str, str]
#: Its name in the drift report, the number of steps before it, and which call it is the result of.
Slot: TypeAlias = tuple[str, int, int]

# Each changes which question is answered, though it is no part of the history.
_DECISIVE_SETTINGS = ("generate", "conversation", "cachedContent", "agent_id", "agent", "assistant_id")
#: The instructions beside the history, which a chain of responses repeats at every depth.
_INSTRUCTIONS = ("instructions", -1, 0)
#: How far from a history's end a checkpoint is kept and looked for.
_MAX_NEW_MESSAGES = 32
_MAX_CHECKPOINTS = 256
_split_turn = lru_cache(maxsize=256)(split_turn)


class History(NamedTuple):
    """A conversation up to the end of an answer."""

    steps: tuple[Step, ...] = ()
    #: The tools that this answer called, by the id of the call.
    tools: Mapping[str | None, str | None] = {}


class Position(NamedTuple):
    #: The route, the query and the model.
    target: tuple[Step, ...]
    #: What the user asked and the assistant answered, from the start of the conversation.
    steps: tuple[Step, ...]
    #: What may drift.
    details: dict[Slot, str]
    #: The id of each tool call among the steps, by its index there.
    call_ids: tuple[tuple[int, str], ...]
    previous_response_id: str | None
    streams: bool
    counts_tokens: bool


def is_conversation(request: Compared) -> bool:
    return bool(_typed_turn(request)) or (
        type(request.body) is dict and holds_a_turn(*request.route, request.body)
    )


def _typed_turn(request: Compared) -> Payload | None:
    """A socket's turn as an HTTP request would put it, if the user has typed something in it.

    The server keeps a socket's history, so speech or a tool's result alone does not say which turn this is.
    """
    method, path = request.route
    if method != "GET" or not (protocol := protocol_of_path(path)):
        return None
    messages = request.body if type(request.body) is list else [request.body]
    fields = protocol.request_fields([message for message in messages if type(message) is dict])
    if any(part.kind is PartKind.USER_TEXT for part in read_prompt(fields).parts):
        return fields
    return None


@dataclass
class _Draft:
    """A position as far as its history has been read."""

    steps: list[Step]
    #: The tools that the latest answer called, by the id of the call.
    called: Mapping[str | None, str | None]
    details: dict[Slot, str] = field(default_factory=dict)
    call_ids: list[tuple[int, str]] = field(default_factory=list)
    #: The tools that messages define, by name.
    tools: dict[str, Any] = field(default_factory=dict)

    def copy(self) -> "_Draft":
        return _Draft([*self.steps], self.called, {**self.details}, [*self.call_ids], {**self.tools})


class PositionReader:
    """Goes on from where an earlier request's history ended, so that each message is read about once."""

    def __init__(self) -> None:
        #: The drafts just before recent answers, by the digests of the messages until then.
        self._checkpoints: dict[tuple[bytes, ...], _Draft] = {}
        self._texts: dict[str, str] = {}

    def read(
        self, request: Compared, histories: Mapping[str, History], *, remember: bool = False
    ) -> Position:
        """`histories` holds what each response id stands for. `remember` shares the texts with later ones."""
        typed = _typed_turn(request)
        lists = [(name, field) for name, field in request.fields.items() if isinstance(field, list)]
        name, messages = lists[0] if lists and not typed else (None, [])
        prompt = read_prompt({key: value for key, value in (typed or request.body).items() if key != name})
        earlier = History()
        if previous := prompt.previous_response_id:
            earlier = histories.get(previous) or History(((ANSWERED, previous),))
        draft = self._read_history(messages, earlier, is_chained=bool(previous))
        self._add_parts(draft, prompt.parts)
        general = {(name, 0, 0): text for name, text in settings_as_text(prompt).items()}
        for tool_name, tool in (prompt.tools | draft.tools).items():
            general[f"definition of {tool_name}", 0, 0] = tool_as_text(tool)
        if _INSTRUCTIONS in draft.details:
            general[_INSTRUCTIONS] = draft.details.pop(_INSTRUCTIONS)
        if remember:
            general = {slot: self._texts.setdefault(text, text) for slot, text in general.items()}
        method, path = request.route
        route = find_route(method, path)
        target = (
            ("the route", f"{method} {route.without_stream(path) if route else path}"),
            ("the query", spelled({name: each for name, each in request.query.items() if name != "alt"})),
            ("the model", str(prompt.settings.get("model") or prompt.settings.get("model_id"))),
            *((name, spelled(prompt.settings.get(name))) for name in _DECISIVE_SETTINGS),
        )
        streams = (
            route.asks_for_stream(path, prompt.settings) if route else bool(prompt.settings.get("stream"))
        )
        counts = route is not None and route.action is Action.COUNT
        details = general | draft.details
        return Position(target, tuple(draft.steps), details, tuple(draft.call_ids), previous, streams, counts)

    def _read_history(self, messages: list[Piece], earlier: History, *, is_chained: bool) -> _Draft:
        digests = () if is_chained else tuple([message.digest for message in messages])
        start, draft = 0, _Draft(list(earlier.steps), earlier.tools)
        for count in range(len(digests), max(len(digests) - _MAX_NEW_MESSAGES, 0), -1):
            if checkpoint := self._checkpoints.get(digests[:count]):
                start, draft = count, checkpoint.copy()
                break
        pending: list[Part] = []
        for count in range(start, len(messages)):
            message = read_prompt({"messages": [messages[count].value]})
            begins_an_answer = _is_answer(message.parts[:1]) and pending and not _is_answer(pending[-1:])
            if begins_an_answer:
                self._add_parts(draft, pending)
                pending = []
                if count > len(digests) - _MAX_NEW_MESSAGES and not is_chained:
                    self._checkpoints[digests[:count]] = draft.copy()
            pending += message.parts
            draft.tools |= message.tools
        self._add_parts(draft, pending)
        while len(self._checkpoints) > _MAX_CHECKPOINTS:
            del self._checkpoints[next(iter(self._checkpoints))]
        return draft

    def _add_parts(self, draft: _Draft, parts: Iterable[Part]) -> None:
        for is_answer, turn in groupby(parts, lambda part: part.role is Role.ASSISTANT):
            if is_answer:
                draft.called = _add_answer(turn, draft.steps, draft.call_ids)
            else:
                _add_turn(turn, draft)


def _is_answer(parts: Sequence[Part]) -> bool:
    return any(part.role is Role.ASSISTANT for part in parts)


def _add_turn(turn: Iterable[Part], draft: _Draft) -> None:
    """Adds what came between two answers."""
    depth = len(draft.steps)
    order = {call_id: number for number, call_id in enumerate(draft.called) if call_id}
    noted: dict[Slot, list[str]] = {}
    texts, attached = [], []
    has_results = False
    for part in turn:
        if part.role is Role.SYSTEM:
            slot = ("instructions", depth, 0) if "[" in part.place else _INSTRUCTIONS
        elif part.kind is PartKind.USER_TEXT:
            texts.append(part.text)
            continue
        elif part.role is Role.USER and not has_results:
            attached.append((ASKED, _content(part)))
            continue
        else:
            # Some dialects can carry a tool's image only in a user's message after the result.
            has_results = True
            name = part.name or draft.called.get(part.call_id)
            if part.kind is not PartKind.TOOL_RESULT or not name:
                name = "a tool"
            slot = f"result of {name}", depth, order.get(part.call_id or "", 0)
        noted.setdefault(slot, []).append(f"(error) {part.text}" if part.failed else _content(part))
    draft.steps += attached
    if texts:
        asked, context = _split_turn(tuple(texts))
        # A user who says nothing else has asked whatever this is.
        if not (asked or attached or has_results):
            asked = [texts[-1].strip()]
        draft.steps += [(ASKED, even_masks(text)) for text in asked]
        for tag, text in context:
            place = f"context in <{tag}>" if tag else "context in the user's text"
            noted.setdefault((place, depth, 0), []).append(text)
    for slot, pieces in noted.items():
        draft.details[slot] = "\n".join(pieces)


def continued(position: Position, reply: Reply) -> History:
    steps = list(position.steps)
    tools = _add_answer(reply.parts, steps, [])
    return History(tuple(steps), tools)


def call_step(call: Part) -> Step:
    return ANSWERED, even_masks(f"{call.name} {sorted_json(call.text)}")


def _add_answer(
    parts: Iterable[Part], steps: list[Step], call_ids: list[tuple[int, str]]
) -> dict[str | None, str | None]:
    """Returns the tools that it called. Reasoning does not count: clients keep or drop it as they like."""
    text = ""
    calls = []
    for part in parts:
        if part.kind is PartKind.TOOL_CALL:
            calls.append(part)
        elif part.kind is not PartKind.REASONING and part.kind is not PartKind.TOOL_RESULT:
            text += _content(part).strip()
    if text:
        steps.append((ANSWERED, even_masks(text)))
    for call in calls:
        if call.call_id:
            call_ids.append((len(steps), call.call_id))
        steps.append(call_step(call))
    return {call.call_id: call.name for call in calls}


def _content(part: Part) -> str:
    if part.data:
        return f"{part.name} {hashlib.sha256(part.data.encode(errors='replace')).hexdigest()[:16]}"
    return part.text
