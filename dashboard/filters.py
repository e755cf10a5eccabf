"""The filters that a URL can hold: how each is parsed, labelled and combined, and what its menu offers."""

import math
from collections.abc import Callable
from sqlite3 import Connection
from typing import Any, NamedTuple

from wiretape.core.errors import WiretapeError
from wiretape.core.rules import CallWarning, Outcome
from wiretape.core.tags import checked_key, parse_tag
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.listing import recent_session_names
from wiretape.db.reports.totals import counts_by, known_tags

MAX_ENTRIES = 200
MAX_TAG_KEYS, MAX_TAG_VALUES = 20, 50


def _one_of(choices: dict[str, Any]) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        if (name := text.strip().lower()) not in choices:
            raise WiretapeError(f"{text!r} is not one of {', '.join(choices)}")
        return choices[name]

    return parse


def _word(*words: str) -> Callable[[str], Any]:
    return _one_of({word: word for word in words})


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < 1e15:
        raise WiretapeError(f"{text!r} is not a number from 0 up")
    return number


def whole_number(text: str) -> int:
    if not _number(text).is_integer():
        raise WiretapeError(f"{text!r} is not a whole number")
    return int(float(text))


_only = _one_of({"1": True})
_outcome = _one_of({each.value: each for each in Outcome})


def _outcomes(text: str) -> tuple[Outcome, ...]:
    return tuple(map(_outcome, text.split(",")))


def _tag(text: str) -> tuple[str, str]:
    """KEY= stands for the calls that lack the key."""
    key, sign, value = text.strip().partition("=")
    return (checked_key(key), "") if sign and not value else parse_tag(text)


def _common_outcomes(old: str, new: str) -> str | None:
    return ",".join(each for each in _outcomes(new) if each in _outcomes(old)) or None


def _higher(old: str, new: str) -> str:
    return max(old, new, key=float)


def _lower(old: str, new: str) -> str:
    return min(old, new, key=float)


def _if_equal(old: str, new: str) -> str | None:
    return new if old.strip().lower() == new.lower() else None


def _within(whole: str, part: str) -> Callable[[str, str], str | None]:
    """For words that exclude one another, except that the calls of `part` are among those of `whole`."""

    def both(old: str, new: str) -> str | None:
        return part if {old.strip().lower(), new} == {whole, part} else _if_equal(old, new)

    return both


class Parameter(NamedTuple):
    parse: Callable[[str], Any]
    #: How the page describes the filter. One that a menu shows needs none.
    label: str = ""
    #: Its name in `Filters`, if that is another.
    field: str | None = None
    #: The value that keeps just the calls which both values keep, or None if no call can have both.
    both: Callable[[str, str], str | None] = _if_equal
    #: It can be given many times, and each must hold.
    repeats: bool = False
    #: A form sends its empty fields, which mean nothing. Only links send this one, and empty is "none".
    can_be_empty: bool = False


PARAMETERS = {
    "session": Parameter(str),
    "model": Parameter(str),
    "host": Parameter(str.strip),
    "outcome": Parameter(_outcomes, field="outcomes", both=_common_outcomes),
    "tag": Parameter(_tag, "tag: {}", "tags", repeats=True),
    "q": Parameter(str.strip, "text has “{}”", "grep"),
    "failed": Parameter(_only, "failed"),
    "silent": Parameter(_only, "failed silently"),
    "broken": Parameter(_only, "broken answer"),
    "unguarded": Parameter(_only, "not under the guard"),
    "guard_retry": Parameter(_only, "a retry by the guard"),
    "side_call": Parameter(_one_of({"1": True, "0": False}), "side call: {}"),
    "warning": Parameter(_one_of({each.value: each for each in CallWarning}), "warning: {}"),
    "connection": Parameter(str.strip, "WebSocket {}"),
    "status": Parameter(whole_number, "HTTP {}"),
    "counted_model": Parameter(str, "model: {}", can_be_empty=True),
    "response_model": Parameter(str, "answered by: {}", can_be_empty=True),
    "not_model": Parameter(str, "model is not {}", "not_models", repeats=True, can_be_empty=True),
    "not_host": Parameter(str, "host is not {}", "not_hosts", repeats=True, can_be_empty=True),
    # A cause is named by the latest of its texts, which may be another than when the filter was set.
    "cause": Parameter(str, "cause: {}", both=lambda old, new: new, can_be_empty=True),
    "retry": Parameter(_word("none", "any", "worked"), "retry: {}", both=_within("any", "worked")),
    "guard": Parameter(_word("raised", "retried", "healed"), "guard: {}", both=_within("retried", "healed")),
    "lacking": Parameter(_word("usage", "price"), "no {}"),
    "replayed": Parameter(_only, "replayed by a fork"),
    "tokenless": Parameter(_only, "never gave a token"),
    "min_events": Parameter(whole_number, "events ≥ {}", both=_higher),
    "max_events": Parameter(whole_number, "events ≤ {}", both=_lower),
    "min_first_token_ms": Parameter(_number, "first token ≥ {} ms", both=_higher),
    "min_gap_ms": Parameter(_number, "longest gap ≥ {} ms", both=_higher),
}


class Menu(NamedTuple):
    #: The label of each value.
    choices: dict[str, str]
    #: What the menu holds, if that is not everything.
    note: str | None = None


def menus(connection: Connection) -> dict[str, Menu]:
    used = counts_by(connection, Filters(), "host", "model", "response_model")
    hosts = list(dict.fromkeys(host for host, *_ in used))
    models = list(dict.fromkeys(model for _, *names in used for model in names if model))
    failures = ",".join(each for each in Outcome if each.failed)
    found = {
        "session": _menu(recent_session_names(connection, MAX_ENTRIES + 1), "latest"),
        "model": _menu(models, "busiest"),
        "host": _menu(hosts, "busiest"),
        "outcome": Menu({failures: "any failure"} | {each: each for each in sorted(Outcome)}),
    }
    tags, are_all = known_tags(connection, MAX_TAG_KEYS, MAX_TAG_VALUES)
    if tags:
        found["tag"] = Menu({tag: tag for tag in tags}, None if are_all else "there are more than are listed")
    return found


def _menu(names: list[str], which: str) -> Menu:
    shown = names[:MAX_ENTRIES]
    if which != "latest":
        shown.sort()
    note = f"only the {MAX_ENTRIES} {which} are listed" if len(names) > MAX_ENTRIES else None
    return Menu({name: name for name in shown}, note)
