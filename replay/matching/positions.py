"""A request's place in its conversation, split into what must be equal and what may drift."""

import hashlib
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import NamedTuple, TypeAlias

from wiretape.analysis.user_text import UserTurn, split_turn
from wiretape.core.jsontext import sorted_json
from wiretape.core.parts import Part, PartKind, Prompt, Reply, Role
from wiretape.providers.base import Payload
from wiretape.providers.prompts import read_prompt
from wiretape.providers.registry import find_route, protocol_of_path
from wiretape.providers.requests import holds_a_turn
from wiretape.providers.routes import Action
from wiretape.replay.matching.keys import Compared, even_masks
from wiretape.runs.changes import settings_as_text, spelled, tool_as_text

#: What a step is, in the words of a miss.
ASKED, ANSWERED = "what the user asked", "an earlier answer"

#: What it is, and its text.
Step: TypeAlias = tuple[str, str]
#: Its name in the drift report, the number of steps before it, and which call it is the result of.
Slot: TypeAlias = tuple[str, int, int]

# Each changes which question is answered, though it is no part of the history.
_DECISIVE_SETTINGS = ("generate", "conversation", "cachedContent", "agent_id", "agent", "assistant_id")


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
    details: tuple[tuple[Slot, str], ...]
    #: The id of each tool call among the steps, by its index there.
    call_ids: tuple[tuple[int, str], ...]
    previous_response_id: str | None
    streams: bool
    counts_tokens: bool


def is_conversation(parts: Compared) -> bool:
    return bool(_typed_turn(parts)) or (type(parts.body) is dict and holds_a_turn(*parts.route, parts.body))


def _typed_turn(parts: Compared) -> Payload | None:
    """A socket's turn as an HTTP request would put it, if the user has typed something in it.

    The server keeps a socket's history, so speech or a tool's result alone does not say which turn this is.
    """
    method, path = parts.route
    if method != "GET" or not (protocol := protocol_of_path(path)):
        return None
    messages = parts.body if type(parts.body) is list else [parts.body]
    fields = protocol.request_fields([message for message in messages if type(message) is dict])
    if any(part.kind is PartKind.USER_TEXT for part in read_prompt(fields).parts):
        return fields
    return None


class PositionReader:
    """Reads each user's turn of the recordings once, however often it is resent."""

    def __init__(self) -> None:
        self._turns: dict[tuple[str, ...], UserTurn] = {}

    def read(self, parts: Compared, histories: Mapping[str, History], *, remember: bool = False) -> Position:
        """`histories` holds what each response id stands for."""
        prompt = read_prompt(_typed_turn(parts) or parts.body)
        earlier = History()
        if previous := prompt.previous_response_id:
            earlier = histories.get(previous) or History(((ANSWERED, previous),))
        steps, tools = list(earlier.steps), earlier.tools
        details = _settings(prompt)
        call_ids: list[tuple[int, str]] = []
        for is_answer, turn in groupby(prompt.parts, lambda part: part.role is Role.ASSISTANT):
            if is_answer:
                tools = _add_answer(turn, steps, call_ids)
            else:
                self._add_turn(turn, tools, steps, details, remember)
        method, path = parts.route
        route = find_route(method, path)
        target = (
            ("the route", f"{method} {route.without_stream(path) if route else path}"),
            ("the query", spelled({name: each for name, each in parts.query.items() if name != "alt"})),
            ("the model", str(prompt.settings.get("model") or prompt.settings.get("model_id"))),
            *((name, spelled(prompt.settings.get(name))) for name in _DECISIVE_SETTINGS),
        )
        streams = (
            route.asks_for_stream(path, prompt.settings) if route else bool(prompt.settings.get("stream"))
        )
        counts = route is not None and route.action is Action.COUNT
        return Position(
            target, tuple(steps), tuple(details.items()), tuple(call_ids), previous, streams, counts
        )

    def _add_turn(
        self,
        turn: Iterable[Part],
        tools: Mapping[str | None, str | None],
        steps: list[Step],
        details: dict[Slot, str],
        remember: bool,
    ) -> None:
        """Add what came between two answers."""
        depth = len(steps)
        order = {call_id: number for number, call_id in enumerate(tools) if call_id}
        noted: dict[Slot, list[str]] = {}
        texts, attached = [], []
        has_results = False
        for part in turn:
            if part.role is Role.SYSTEM:
                # A chain of responses repeats its top-level instructions at every depth.
                slot = "instructions", depth if "[" in part.place else 0, 0
            elif part.kind is PartKind.USER_TEXT:
                texts.append(part.text)
                continue
            elif part.role is Role.USER and not has_results:
                attached.append((ASKED, _content(part)))
                continue
            else:
                # Some dialects can carry a tool's image only in a user's message after the result.
                has_results = True
                name = part.name or tools.get(part.call_id)
                if part.kind is not PartKind.TOOL_RESULT or not name:
                    name = "a tool"
                slot = f"result of {name}", depth, order.get(part.call_id or "", 0)
            noted.setdefault(slot, []).append(_content(part))
        steps += attached
        if texts:
            asked, context = self._split(tuple(texts), remember)
            # A user who says nothing else has asked whatever this is.
            if not (asked or attached or has_results):
                asked = [texts[-1].strip()]
            steps += [(ASKED, even_masks(text)) for text in asked]
            for tag, text in context:
                place = f"context in <{tag}>" if tag else "context in the user's text"
                noted.setdefault((place, depth, 0), []).append(text)
        for slot, pieces in noted.items():
            details[slot] = "\n".join(pieces)

    def _split(self, texts: tuple[str, ...], remember: bool) -> UserTurn:
        turn = self._turns.get(texts) or split_turn(texts)
        if remember:
            self._turns[texts] = turn
        return turn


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


def _settings(prompt: Prompt) -> dict[Slot, str]:
    details = {(name, 0, 0): value for name, value in settings_as_text(prompt).items()}
    return details | {
        (f"definition of {name}", 0, 0): tool_as_text(tool) for name, tool in prompt.tools.items()
    }


def _content(part: Part) -> str:
    if part.data:
        return f"{part.name} {hashlib.sha256(part.data.encode(errors='replace')).hexdigest()[:16]}"
    return part.text
