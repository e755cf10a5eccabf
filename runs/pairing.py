"""Finds which of a gateway's calls upstream were made for each call that it was sent.

- An id pairs two calls if both sides have it and it is not reused.
- Otherwise the content must agree, and the upstream call must begin while the app's is open.
- Where several calls of the app still fit, what else they hold and what they were answered decides.
  If that leaves more than one, nothing is paired: a wrong pair would accuse the gateway.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from statistics import median_low
from typing import TypeAlias

from wiretape.core.headers import header
from wiretape.core.jsontext import without_spaces
from wiretape.core.parts import PartKind, Role
from wiretape.runs.calls import RunCall

#: Without ids, two recorders' clocks may differ by this much.
MAX_SKEW_US = 5_000_000
#: With more identical calls open at once than this, none is paired by content.
MAX_CANDIDATES = 256
_SLACK_US = 100_000

#: For each call upstream, the app's call that it was made for.
Owners: TypeAlias = dict[RunCall, RunCall]


def pair_calls(fronts: Sequence[RunCall], backs: Sequence[RunCall]) -> Owners:
    """Map each upstream call to the app's call that it was made for. Both lists are oldest first."""
    owners = _by_id(fronts, backs)
    content = _ContentKeys()
    alike_fronts = _grouped(fronts, lambda call: [content.key(call)])
    alike_backs = _grouped([back for back in backs if back not in owners], lambda call: [content.key(call)])
    skew_us = _skew_us([*owners.items(), *_unambiguous_pairs(alike_fronts, alike_backs)])
    answered = {front for back, front in owners.items() if back.analysis.failed is False}
    for key, rest in alike_backs.items():
        candidates = _Candidates(alike_fronts.get(key, []), skew_us, content)
        # A call that is paired is out of the running, which can settle those passed over before it.
        for back in (*rest, *reversed(rest)):
            if back not in owners and (front := candidates.owner_of(back, answered)):
                owners[back] = front
                if back.analysis.failed is False:
                    answered.add(front)
    return owners


def _by_id(fronts: Sequence[RunCall], backs: Sequence[RunCall]) -> Owners:
    front_ids, back_ids = _grouped(fronts, _ids), _grouped(backs, _ids)
    owners = {}
    for back in backs:
        # A gateway passes the app's own id on with each attempt. A provider's id is for one of them.
        unique = [each for each in _ids(back) if len(back_ids[each]) == 1 or each == _sent_id(back)]
        named = {front_ids[each][0] for each in unique if len(front_ids.get(each, ())) == 1}
        if len(named) == 1:
            owners[back] = named.pop()
    return owners


def _ids(call: RunCall) -> set[str]:
    response = call.recording.response
    # Gateways put the provider's headers under a prefix, as in llm_provider-x-request-id.
    headers = response.headers if response else ()
    given = [value for name, value in headers if name.lower().replace("-", "").endswith("requestid")]
    return set(filter(None, [*given, call.reply.response_id, _sent_id(call)]))


def _sent_id(call: RunCall) -> str | None:
    headers = call.recording.request.headers
    return header(headers, "x-request-id") or header(headers, "x-client-request-id")


def _grouped(
    calls: Iterable[RunCall], keys_of: Callable[[RunCall], Iterable[Hashable]]
) -> dict[Hashable, list[RunCall]]:
    groups = defaultdict(list)
    for call in calls:
        for key in keys_of(call):
            groups[key].append(call)
    return groups


def _unambiguous_pairs(
    fronts: dict[Hashable, list[RunCall]], backs: dict[Hashable, list[RunCall]]
) -> Iterator[tuple[RunCall, RunCall]]:
    for key, alike in backs.items():
        if (
            len(fronts.get(key, ())) == 1
            and abs(alike[0].started_us - fronts[key][0].started_us) <= MAX_SKEW_US
        ):
            yield alike[0], fronts[key][0]


def _skew_us(pairs: list[tuple[RunCall, RunCall]]) -> int:
    """Estimate how far the upstream recorder's clock is ahead. 0 if most calls fit as they are."""
    fitting = sum(front.started_us <= back.started_us <= front.ended_us for back, front in pairs)
    if 2 * fitting >= len(pairs):
        return 0
    return median_low(back.started_us - front.started_us for back, front in pairs)


class _ContentKeys:
    """What a request says, in terms that survive its translation into another dialect."""

    def __init__(self) -> None:
        self._squeezed: dict[str, str] = {}

    def key(self, call: RunCall) -> Hashable:
        parts, request = call.prompt.parts, call.recording.request
        if not parts:
            # A call whose request is not known is like no other.
            return (
                call if request.method == "POST" or call.recording.marks else request.path.rpartition("/")[2]
            )
        asked = self._joined(part.text for part in parts if part.kind is PartKind.USER_TEXT)
        return call.analysis.side_call, asked, sum(part.kind is PartKind.TOOL_RESULT for part in parts)

    def history(self, call: RunCall) -> int:
        kinds = PartKind.ASSISTANT_TEXT, PartKind.TOOL_RESULT
        return self._joined(part.text for part in call.prompt.parts if part.kind in kinds)

    def instructions(self, call: RunCall) -> int:
        return self._joined(part.text for part in call.prompt.parts if part.role is Role.SYSTEM)

    def _joined(self, texts: Iterable[str]) -> int:
        """Hash texts without white space, which gateways change as they split and join messages."""
        pieces = []
        for text in texts:
            if text not in self._squeezed:
                self._squeezed[text] = without_spaces(text)
            pieces.append(self._squeezed[text])
        return hash("".join(pieces))


class _Candidates:
    """Calls of the app that have the same content."""

    def __init__(self, fronts: list[RunCall], skew_us: int, content: _ContentKeys) -> None:
        self._fronts = fronts
        self._skew_us = skew_us
        self._starts = [front.started_us for front in fronts]
        self._longest_us = max((front.ended_us - front.started_us for front in fronts), default=0)
        self._details = (content.history, content.instructions, _model, _answer)

    def owner_of(self, back: RunCall, answered: set[RunCall]) -> RunCall | None:
        at_us = back.started_us - self._skew_us
        first = bisect_left(self._starts, at_us - self._longest_us - _SLACK_US)
        nearby = self._fronts[first : bisect_right(self._starts, at_us + _SLACK_US)]
        fitting = [front for front in nearby if at_us <= front.ended_us + _SLACK_US]
        if len(fitting) > MAX_CANDIDATES:
            return None
        for detail in self._details:
            if len(fitting) > 1 and (wanted := detail(back)):
                fitting = [front for front in fitting if detail(front) == wanted] or fitting
        fitting = [front for front in fitting if at_us <= front.ended_us] or fitting
        # A skew is only estimated, too roughly to say which of two calls began first.
        if not self._skew_us:
            fitting = [front for front in fitting if front.started_us <= at_us] or fitting
        if back.analysis.failed is False:
            fitting = [front for front in fitting if front not in answered] or fitting
        return fitting[0] if len(fitting) == 1 else None


def _model(call: RunCall) -> Hashable:
    return call.analysis.request_model


def _answer(call: RunCall) -> Hashable:
    call_ids = [part.call_id or part.text for part in call.reply.parts if part.kind is PartKind.TOOL_CALL]
    return "".join([call.analysis.text, *call_ids])
