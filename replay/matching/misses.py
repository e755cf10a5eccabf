"""A request that no recording answers: the nearest recording, how it differs, and the ways out."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

from wiretape.core.errors import Option, OptionFormatter, WiretapeError, as_argument
from wiretape.core.jsontext import shorten
from wiretape.core.recording import MB, Mark, Request
from wiretape.core.textdiff import common_prefix_length
from wiretape.core.units import plural
from wiretape.providers.requests import has_llm_path
from wiretape.replay.matching.conversations import ConversationIndex, RecordedTurn
from wiretape.replay.matching.keys import MISSING, Compared, Difference, differences
from wiretape.replay.matching.library import Entry, Library, SplitRequest
from wiretape.replay.matching.positions import ASKED, Position

# The search for the nearest recording stops at either limit, since other streams wait while it runs.
MAX_CANDIDATES = 500
MAX_CANDIDATE_BYTES = 16 * MB
_MAX_DIFFERENCES = 200
_SHOWN_DIFFERENCES = 5
_PREVIEW_CHARACTERS = 60
_COMPARED_CHARACTERS = 50_000
_NO_STEP = ("", MISSING)
_PROMPT_PATH = re.compile(
    r"(messages|input|contents|prompt|system|instructions)(\[\d+\])?(\.(content|parts).*)?"
)


class Remedy(NamedTuple):
    option: Option
    #: What the option does, and what it gives up.
    effect: str


_RECORD = Remedy(Option("record_missing", True), "records the call from the real API")
_BY_ORDER = Remedy(Option("match", "order"), "no longer checks the request at all")


@dataclass(frozen=True)
class Miss:
    headline: str
    reason: str = ""
    nearest: Entry | None = None
    #: With each value as a short preview.
    differences: tuple[Difference, ...] = ()
    #: Those that give up the least come first.
    remedies: tuple[Remedy, ...] = ()
    #: Quotes the tape, so the client is not told.
    details: str = ""
    status: int = 404
    format_option: OptionFormatter = as_argument

    @property
    def message(self) -> str:
        """The text for the client, which quotes nothing from any recording."""
        return " ".join(filter(None, [f"{self.headline}.", self.reason, *self._remedy_lines()]))

    def __str__(self) -> str:
        values = [f"{place}: recorded {recorded}, sent {sent}" for place, recorded, sent in self.differences]
        lines = [f"{self.headline}. {self.reason}".rstrip(), *values, self.details, *self._remedy_lines()]
        return "\n  ".join(filter(None, lines))

    def _remedy_lines(self) -> list[str]:
        return [f"{self.format_option(option)} {effect}." for option, effect in self.remedies]


def used_up(request: Request, candidates: list[Entry]) -> Miss:
    """Explains a miss under strict matching, whose recordings have all been played."""
    last = candidates[-1]
    reason = f"Its {plural(len(candidates), 'recording')}, the last being {last.label}, had been played."
    strict = Remedy(Option("strict", True), "is what keeps the last from being served again")
    return Miss(f"{_name_of(request)} is used up", reason, last, remedies=(strict,))


def scripted_miss(request: Request, details: str, among_recordings: Miss) -> Miss:
    """Explains a miss on a tape with scripted calls, which no mode records again."""
    if among_recordings.nearest is None:
        reason = "Add a call to the tape, or change a when."
        return Miss(f"No scripted call fits {_name_of(request)}", reason, details=details)
    remedies = tuple(remedy for remedy in among_recordings.remedies if remedy is not _RECORD)
    return replace(among_recordings, details=details, remedies=remedies)


def in_another_session(request: Request, session: str, entry: Entry) -> Miss:
    """Explains the miss of a request that was recorded, but not in the session that it names."""
    reason = f"Its X-Wiretape-Session header confines it to {session}, and {entry.label} is of another."
    return Miss(_headline(request), reason, entry, remedies=(_RECORD,))


def request_miss(request: Request, library: Library, played: set[Entry]) -> Miss:
    """Explains a miss by the JSON paths at which the nearest request differs. `request` must be redacted."""
    sent = library.comparison.read(request)
    if not (same_route := library.by_route.get(sent.route)):
        return _route_miss(request, sent, library)
    entry, found = _nearest_request(sent, same_route, library, played)
    if Mark.SCRUBBED in entry.load().marks:
        reason = f"The nearest, {entry.label}, was scrubbed of its prompt."
        return Miss(_headline(request), reason, entry, remedies=(_BY_ORDER,))
    shown = tuple(map(_preview, found[:_SHOWN_DIFFERENCES]))
    places = ", ".join(each.place for each in shown) or "a masked value"
    if more := len(found) - len(shown):
        places += f" and {more} more"
    reason = f"The nearest is {entry.label}, which differs at {places}."
    return Miss(_headline(request), reason, entry, shown, (_RECORD, *_ignoring(found), _BY_ORDER))


def conversation_miss(
    request: Request, sent: Position, index: ConversationIndex, played: set[Entry]
) -> Miss | None:
    """Explains a miss by the first step that differs. Returns None if no conversation comes close."""
    if turns := index.at(sent):
        why = "was not streamed" if sent.streams else "is a stream that did not finish"
        reason = f"The nearest, {turns[0].entry.label}, {why}, so it cannot be converted."
        return Miss(_headline(request), reason, turns[0].entry, remedies=(_RECORD,))
    same_route = [turn for turn in index.turns.values() if turn.position.target[0] == sent.target[0]]
    nearest = max(same_route, key=lambda turn: _nearness(turn, sent, played), default=None)
    if nearest is None or Mark.SCRUBBED in nearest.entry.load().marks:
        return None
    recorded = nearest.position
    steps = zip_longest(recorded.target + recorded.steps, sent.target + sent.steps, fillvalue=_NO_STEP)
    old, new = next((old, new) for old, new in steps if old != new)
    step = new[0] or old[0]
    how = f"ends before {step} in this request" if old is _NO_STEP else f"differs in {step}"
    reason = f"The nearest is {nearest.entry.label}, which {how}."
    difference = _preview(Difference(step, old[1], new[1]))
    return Miss(_headline(request), reason, nearest.entry, (difference,), (_RECORD,))


def suggesting_conversation(miss: Miss, entry: Entry, *, fail_on_drift: bool) -> Miss:
    """Adds the remedy of matching by conversation, which would serve `entry`."""
    effect = f"would serve {entry.label}, but changed instructions, tools and tool results are then drift,"
    effect += " which still fails unless fail_on_drift is turned off" if fail_on_drift else " and pass"
    *milder, last = miss.remedies
    return replace(miss, remedies=(*milder, Remedy(Option("match", "conversation"), effect), last))


def requests_to_search(entries: list[Entry], played: set[Entry]) -> Iterator[tuple[Entry, SplitRequest]]:
    """Yields as many recorded requests as the limits allow, unplayed ones first."""
    size = 0
    for entry in sorted(entries, key=played.__contains__)[:MAX_CANDIDATES]:
        try:
            request = entry.load_request()
        except WiretapeError:
            continue  # pruned since the replay started
        yield entry, request
        if (size := size + sum(map(len, request.body_parts))) > MAX_CANDIDATE_BYTES:
            break


def _name_of(request: Request) -> str:
    return shorten(f"{request.method} {request.path}", 200)


def _headline(request: Request) -> str:
    return f"No recording matches {_name_of(request)}"


def _route_miss(request: Request, sent: Compared, library: Library) -> Miss:
    if not library.by_route:
        return Miss(_headline(request), "Nothing has been recorded.", remedies=(_RECORD,))
    routes = {" ".join(each): entries for each, entries in islice(library.by_route.items(), MAX_CANDIDATES)}
    (route,) = get_close_matches(shorten(" ".join(sent.route), 200), routes, n=1, cutoff=0)
    entry = routes[route][0]
    reason = f"None has that method and path: the nearest is {entry.label}, {shorten(route, 200)}."
    remedies = [_RECORD]
    if not has_llm_path(*sent.route):
        remedies.append(Remedy(Option("store_hosts"), "makes a forward proxy store such a request"))
    return Miss(_headline(request), f"{reason} Check the app's base URL.", entry, remedies=tuple(remedies))


def _nearest_request(
    sent: Compared, entries: list[Entry], library: Library, played: set[Entry]
) -> tuple[Entry, list[Difference]]:
    compared = []
    for entry, request in requests_to_search(entries, played):
        recorded = library.comparison.read(*request)
        in_query = (
            Difference(f"?{name}", recorded.query.get(name, MISSING), sent.query.get(name, MISSING))
            for name in {**recorded.query, **sent.query}
            if recorded.query.get(name) != sent.query.get(name)
        )
        found = chain(in_query, differences(recorded.body, sent.body))
        compared.append((entry, list(islice(found, _MAX_DIFFERENCES))))
    return min(compared, key=lambda each: _distance(each[1]), default=(entries[0], []))


def _distance(found: list[Difference]) -> float:
    """A changed prompt counts for more than a changed setting, and less the more of it is the same."""
    return sum(
        (3 if _PROMPT_PATH.fullmatch(path) else 1) - _shared_start(old, new) / (len(str(new)) + 1)
        for path, old, new in found
    )


def _nearness(turn: RecordedTurn, sent: Position, played: set[Entry]) -> tuple[int, bool, bool, int, bool]:
    """The longest common history first, and among equals the one that was due."""
    recorded = turn.position
    equal = alike = 0
    for old, new in zip(recorded.steps, sent.steps, strict=False):
        if old != new:
            if old[0] == ASKED:
                alike = _shared_start(old[1][:_COMPARED_CHARACTERS], new[1][:_COMPARED_CHARACTERS])
            break
        equal += 1
    as_long = len(recorded.steps) == len(sent.steps)
    return equal, as_long, recorded.target == sent.target, alike, turn.entry not in played


def _shared_start(old: Any, new: Any) -> int:
    return common_prefix_length(old, new) if isinstance(old, str) and isinstance(new, str) else 0


def _ignoring(found: list[Difference]) -> list[Remedy]:
    """The remedy of ignoring the paths that differ, if a few patterns cover them."""
    paths = [each.place for each in found]
    if len(paths) > _SHOWN_DIFFERENCES:
        paths = list(dict.fromkeys(re.sub(r"\[\d+\]", "[*]", path) for path in paths))
    if not (0 < len(paths) <= _SHOWN_DIFFERENCES and all(0 < len(path) <= 100 for path in paths)):
        return []
    what = "any prompt" if any(map(_PROMPT_PATH.fullmatch, paths)) else "any value"
    return [Remedy(Option("ignore", paths), f"accepts {what} there")]


def _preview(difference: Difference) -> Difference:
    place, old, new = difference
    start = max(_shared_start(old, new) - _PREVIEW_CHARACTERS // 3, 0)

    def show(value: Any) -> str:
        if value is MISSING:
            return "nothing"
        if isinstance(value, bytes):
            return plural(len(value), "byte") + " of no JSON"
        text = json.dumps("…" + value[start:] if start else value, ensure_ascii=False)
        return shorten(text, _PREVIEW_CHARACTERS)

    return Difference(shorten(place, 100) or "the body", show(old), show(new))
