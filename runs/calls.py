"""Reads the calls of a run, and each message once, however often it is resent."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import msgspec
from msgspec.structs import replace

from wiretape.analysis.analyze import Analysis, analyze_call
from wiretape.analysis.parsed import ParsedCall
from wiretape.core.jsontext import check_size, parse_json
from wiretape.core.parts import Part, Role
from wiretape.core.recording import Mark, Recording
from wiretape.core.rules import Rules
from wiretape.providers.base import Payload
from wiretape.providers.messages import MessageReader
from wiretape.providers.prompts import read_prompt, read_reply
from wiretape.providers.requests import RESENT_KEYS

_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


class RunCall(ParsedCall):
    """A parsed call with its verdict and its place in a run. Its recording lacks the request's body."""

    #: Its id in the database, or its number in a file, from 1.
    id: int
    analysis: Analysis
    #: Its place in the whole run, from 1, as `fork --at` counts. None if only part of the run was loaded.
    place: int | None = None
    previous: int | None = None
    retry_of: int | None = None

    @property
    def model(self) -> str | None:
        return self.analysis.request_model or self.analysis.response_model

    @property
    def started_us(self) -> int:
        return self.recording.started_us

    @property
    def ended_us(self) -> int:
        return self.started_us + round((self.analysis.duration_ms or 0) * 1000)

    @property
    def is_chained(self) -> bool:
        """Whether the provider holds the history, and whatever else the request leaves out."""
        keys = self.analysis.link_keys
        return keys is not None and keys.refers is not None

    @property
    def opening(self) -> list[Part]:
        """The instructions that come before the first message."""
        return list(takewhile(lambda part: part.role is Role.SYSTEM, self.prompt.parts))

    @property
    def instructions(self) -> str:
        return "\n".join(part.text for part in self.opening)


@dataclass(frozen=True, slots=True)
class RunTotals:
    """The sums over a run's calls. A sum is None if no call reported it."""

    calls: int
    failed: int
    retries: int
    tool_calls: int
    input_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    calls_without_usage: int
    calls_without_cost: int
    #: A fork replayed these, so the tokens and the cost leave them out.
    replayed_calls: int
    #: From the first call's start to the last one's end.
    duration_ms: float


def sum_up(calls: Iterable[RunCall]) -> RunTotals:
    calls = list(calls)
    analyses = [call.analysis for call in calls]
    live = [call.analysis for call in calls if Mark.REPLAYED not in call.recording.marks]

    def total(name: str) -> Any:
        known = [value for each in live if (value := getattr(each, name)) is not None]
        return round(sum(known), 9) if known else None

    first_us = min((call.started_us for call in calls), default=0)
    return RunTotals(
        calls=len(calls),
        failed=sum(bool(each.failed) for each in analyses),
        retries=sum(call.retry_of is not None for call in calls),
        tool_calls=sum(len(each.tool_calls) for each in analyses),
        input_tokens=total("input_tokens"),
        cached_tokens=total("cached_tokens"),
        output_tokens=total("output_tokens"),
        cost_usd=total("cost_usd"),
        calls_without_usage=sum((each.input_tokens, each.output_tokens) == (None, None) for each in live),
        calls_without_cost=sum(each.cost_usd is None for each in live),
        replayed_calls=len(calls) - len(live),
        duration_ms=(max((call.ended_us for call in calls), default=0) - first_us) / 1000,
    )


class RunReader:
    """Parses a run's calls. They share resent messages, so a run takes the memory of its last request."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._values: dict[bytes, Any] = {}
        self._parts: dict[tuple[str, int], tuple[Payload, list[Part]]] = {}

    def read(self, call_id: int, recording: Recording, analysis: Analysis | None = None) -> RunCall:
        """Parse one call of the run, and judge it unless `analysis` is given."""
        call = RunCall(recording)
        call.id = call_id
        call.request_fields = self._fields(recording) or call.request_fields
        call.prompt = read_prompt(call.request_fields, _CachingMessageReader(self._parts))
        call.reply = read_reply(call.answer)
        call.analysis = analysis or analyze_call(call, self._rules)
        # The prompt and the reply hold what a run needs of these, in far less memory.
        call.recording = replace(recording, request=replace(recording.request, body=b""))
        del call.body
        return call

    def _fields(self, recording: Recording) -> Payload | None:
        """Parse a request, reusing the messages seen before. Returns None if it is not plain JSON."""
        if recording.connection:
            return None
        fields = {}
        try:
            check_size(recording.request.body)
            for key, raw in _split_object(recording.request.body).items():
                if key in RESENT_KEYS and memoryview(raw)[0] == ord("["):
                    fields[key] = [self._value(message) for message in _split_array(raw)]
                else:
                    fields[key] = self._value(raw)
        except (ValueError, RecursionError):
            return None
        return fields

    def _value(self, raw: msgspec.Raw) -> Any:
        text = bytes(raw)
        if (value := self._values.get(text)) is None:
            value = self._values[text] = parse_json(text)
        return value


class _CachingMessageReader(MessageReader):
    """Reads each message once. It knows a message by its identity, and keeps it alive for that."""

    def __init__(self, known: dict[tuple[str, int], tuple[Payload, list[Part]]]) -> None:
        super().__init__()
        self._known = known

    def read(self, value: Any, role: Role, place: str) -> None:
        if known := self._known.get((place, id(value))):
            self.parts += known[1]
            return
        start = len(self.parts)
        super().read(value, role, place)
        self._known[place, id(value)] = value, self.parts[start:]
