"""Explains why a request has no recording, and what would fix it."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import chain, islice
from typing import Any, TypeAlias

from wiretape.core.errors import Option, OptionFormatter, WiretapeError
from wiretape.core.jsontext import shorten
from wiretape.core.recording import MB, Mark, Request
from wiretape.core.units import plural
from wiretape.providers.requests import has_llm_path
from wiretape.replay.matching.keys import MISSING, Compared, Route, differences
from wiretape.replay.matching.library import Entry, Library

# The search for the nearest recording stops at either limit, since other streams wait while it runs.
MAX_CANDIDATES = 500
MAX_CANDIDATE_BYTES = 16 * MB
_MAX_DIFFERENCES = 200
_SHOWN_DIFFERENCES = 5
_PREVIEW_CHARACTERS = 60
_PROMPT_PATH = re.compile(
    r"(messages|input|contents|prompt|system|instructions)(\[\d+\])?(\.(content|parts).*)?"
)
_BY_ORDER = Option("match", "order")
RECORD_MISSING = Option("record_missing", True)

_Difference: TypeAlias = tuple[str, Any, Any]


@dataclass(frozen=True)
class Miss:
    #: Sent to the client, so it quotes nothing from any recording.
    message: str
    #: The values that differ, one line each.
    values: tuple[str, ...] = ()
    status: int = 404

    def __str__(self) -> str:
        return "\n  ".join([self.message, *self.values])


def used_up(request: Request, candidates: list[Entry], spell: OptionFormatter) -> Miss:
    return Miss(
        f"{name_of(request)} is used up: its {plural(len(candidates), 'recording')}, the last being"
        f" {candidates[-1].label}, had been played."
        f" Without {spell(Option('strict', True))} the last is served again."
    )


def no_match(request: Request, library: Library, played: set[Entry], spell: OptionFormatter) -> Miss:
    """`request` must have been redacted."""
    opening = f"No recording matches {name_of(request)}."
    sent = library.comparison.parts(request)
    if not (same_route := library.by_route.get(sent.route)):
        return Miss(f"{opening} {_other_routes(sent.route, library, spell)}")
    entry, found = _nearest(sent, same_route, library, played)
    if Mark.SCRUBBED in entry.load().marks:
        why = f"The nearest, {entry.label}, was scrubbed of its prompt."
        return Miss(f"{opening} {why} Try {spell(_BY_ORDER)}.")
    paths = [shorten(path, 100) or "the body" for path, _, _ in found]
    more = len(paths) - _SHOWN_DIFFERENCES
    listed = ", ".join(paths[:_SHOWN_DIFFERENCES]) + (f" and {more} more" if more > 0 else "")
    return Miss(
        f"{opening} The nearest is {entry.label}, which differs at {listed or 'a masked value'}."
        f" {_remedy([path for path, _, _ in found], spell)}",
        tuple(preview(*difference) for difference in found[:_SHOWN_DIFFERENCES]),
    )


def name_of(request: Request) -> str:
    return shorten(f"{request.method} {request.path}", 200)


def _other_routes(route: Route, library: Library, spell: OptionFormatter) -> str:
    if not library.by_route:
        return f"Nothing has been recorded: {spell(RECORD_MISSING)} would record it."
    names = {" ".join(each): entries for each, entries in islice(library.by_route.items(), MAX_CANDIDATES)}
    (nearest,) = get_close_matches(shorten(" ".join(route), 200), names, n=1, cutoff=0)
    hint = ""
    if not has_llm_path(*route):
        hint = f" A forward proxy stores such a request only under {spell(Option('store_hosts'))}."
    return (
        f"None has that method and path: the nearest is {names[nearest][0].label}, {shorten(nearest, 200)}."
        f" Check the app's base URL, or add the call with {spell(RECORD_MISSING)}.{hint}"
    )


def requests_to_search(entries: list[Entry], played: set[Entry]) -> Iterator[tuple[Entry, Request]]:
    """As many as the limits allow, unplayed ones first."""
    size = 0
    for entry in sorted(entries, key=played.__contains__)[:MAX_CANDIDATES]:
        try:
            request = entry.load_request()
        except WiretapeError:
            continue  # pruned since the replay started
        yield entry, request
        if (size := size + len(request.body)) > MAX_CANDIDATE_BYTES:
            break


def _nearest(
    sent: Compared, entries: list[Entry], library: Library, played: set[Entry]
) -> tuple[Entry, list[_Difference]]:
    compared = []
    for entry, request in requests_to_search(entries, played):
        recorded = library.comparison.parts(request)
        in_query = (
            (f"?{name}", recorded.query.get(name, MISSING), sent.query.get(name, MISSING))
            for name in {**recorded.query, **sent.query}
            if recorded.query.get(name) != sent.query.get(name)
        )
        found = chain(in_query, differences(recorded.body, sent.body))
        compared.append((entry, list(islice(found, _MAX_DIFFERENCES))))
    return min(compared, key=lambda each: _distance(each[1]), default=(entries[0], []))


def _distance(found: list[_Difference]) -> float:
    """A changed prompt counts for more than a changed setting, and less the more of it is the same."""
    return sum(
        (3 if _PROMPT_PATH.fullmatch(path) else 1) - shared_start(old, new) / (len(str(new)) + 1)
        for path, old, new in found
    )


def shared_start(old: Any, new: Any) -> int:
    if not (isinstance(old, str) and isinstance(new, str)):
        return 0
    # By halving, since a loop over characters is slow on a prompt of megabytes.
    return bisect_left(range(len(new)), True, key=lambda index: not old.startswith(new[: index + 1]))


def _remedy(paths: list[str], spell: OptionFormatter) -> str:
    others = f"{spell(_BY_ORDER)}, or add the call with {spell(RECORD_MISSING)}"
    if len(paths) > _SHOWN_DIFFERENCES:
        paths = list(dict.fromkeys(re.sub(r"\[\d+\]", "[*]", path) for path in paths))
    if not (0 < len(paths) <= _SHOWN_DIFFERENCES and all(0 < len(path) <= 100 for path in paths)):
        return f"Try {others}."
    ignoring = spell(Option("ignore", paths))
    # Ignoring a prompt makes every prompt match, so it is the last resort.
    if any(map(_PROMPT_PATH.fullmatch, paths)):
        return f"Try {others}, or {ignoring}."
    return f"Try {ignoring}, or {others}."


def preview(path: str, old: Any, new: Any) -> str:
    start = max(shared_start(old, new) - _PREVIEW_CHARACTERS // 3, 0)

    def show(value: Any) -> str:
        if value is MISSING:
            return "nothing"
        if isinstance(value, bytes):
            return plural(len(value), "byte") + " of no JSON"
        return shorten(
            json.dumps("…" + value[start:] if start else value, ensure_ascii=False), _PREVIEW_CHARACTERS
        )

    return f"{shorten(path, 100) or 'the body'}: recorded {show(old)}, sent {show(new)}"
