"""Writes a request as what it changes in an earlier one, and puts it together again.

An agent resends its instructions, tools and history on every turn. In a request that `extends` another, a
field that is not listed stays as it was, and these markers stand for the rest:

    (as before)          the value in the same place
    (1 to 4 as before)   those items of the list in the same place
    (left out)           a field that is no longer sent
"""

import re
import sys
from collections.abc import Iterator
from itertools import groupby
from typing import Any, TypeAlias

import msgspec

_AS_BEFORE = "(as before)"
_LEFT_OUT = "(left out)"
_RANGE = re.compile(r"\(([0-9]{1,9})(?: to ([0-9]{1,9}))? as before\)")
#: A shorter value reads better than a marker does.
_MIN_SHARED_CHARACTERS = 20

#: A JSON value in which each scalar, and each item of a list, is its JSON text.
_Outline: TypeAlias = dict[str, "_Outline"] | list[str] | str


class DeltaWriter:
    """Remembers the requests of a tape. Their messages are interned, so each takes memory once."""

    def __init__(self) -> None:
        self._outlines: list[_Outline] = []
        self._latest_holder: dict[str, int] = {}

    def add(self, request: Any, *, may_extend: bool) -> tuple[int, Any]:
        """Returns how many requests back the one that it extends is, or 0, and what to write for it."""
        outline, number = _outline(request), len(self._outlines)
        shareable = {piece for piece in _pieces(outline) if _is_worth_sharing(piece)}
        candidates = {self._latest_holder[piece] for piece in shareable if piece in self._latest_holder}
        self._outlines.append(outline)
        self._latest_holder |= dict.fromkeys(shareable, number)
        if not (candidates and may_extend) or any(map(_looks_like_a_marker, _pieces(outline))):
            return 0, request

        def shared_size(candidate: int) -> tuple[int, int]:
            return sum(map(len, shareable.intersection(_pieces(self._outlines[candidate])))), candidate

        base = max(candidates, key=shared_size)
        self._outlines[number] = _in_order_of(self._outlines[base], outline)
        return number - base, _request_delta(self._outlines[number], self._outlines[base])


def extend(base: Any, delta: Any) -> Any:
    """Applies a delta to the request that it extends. Raises ValueError."""
    request = _applied(base, delta)
    if isinstance(base, dict) and isinstance(request, dict):
        return {key: value for key, value in (base | request).items() if value != _LEFT_OUT}
    return request


def _applied(base: Any, delta: Any) -> Any:
    if isinstance(delta, dict):
        fields = base if isinstance(base, dict) else {}
        return {key: _applied(fields.get(key), value) for key, value in delta.items()}
    if isinstance(delta, list):
        return list(_applied_items(base if isinstance(base, list) else [], delta))
    if delta == _AS_BEFORE and base is None:
        raise ValueError(f"{_AS_BEFORE} stands for nothing in the request that this one extends")
    return base if delta == _AS_BEFORE else delta


def _applied_items(base: list[Any], delta: list[Any]) -> Iterator[Any]:
    # Ranges must ascend, or a few lines could double a request again and again.
    taken = 0
    for item in delta:
        found = _RANGE.fullmatch(item) if isinstance(item, str) else None
        if found is None:
            yield item
            continue
        first, last = int(found[1]), int(found[2] or found[1])
        if not taken < first <= last <= len(base):
            raise ValueError(
                f"{item} is out of order, or past the {len(base)} items of the request that this one extends"
            )
        yield from base[first - 1 : last]
        taken = last


def _outline(value: Any) -> _Outline:
    if isinstance(value, dict):
        return {key: _outline(child) for key, child in value.items()}
    return list(map(_json, value)) if isinstance(value, list) else _json(value)


def _json(value: Any) -> str:
    return sys.intern(msgspec.json.encode(value).decode())


def _pieces(outline: _Outline) -> Iterator[str]:
    if isinstance(outline, dict):
        for child in outline.values():
            yield from _pieces(child)
    else:
        yield from outline if isinstance(outline, list) else [outline]


def _is_worth_sharing(piece: str) -> bool:
    """A message, a tool or instructions make one request extend another. A model's name does not."""
    is_name = piece.startswith('"') and piece.isascii() and " " not in piece
    return len(piece) >= _MIN_SHARED_CHARACTERS and not is_name


def _looks_like_a_marker(piece: str) -> bool:
    return piece.startswith('"(') and piece.endswith(('as before)"', f'{_LEFT_OUT}"'))


def _in_order_of(base: _Outline, new: _Outline) -> _Outline:
    """Orders a request's fields as `extend` will, so that a tape that is read and written stays the same."""
    if isinstance(new, dict) and isinstance(base, dict):
        return {key: new[key] for key in (*base, *new) if key in new}
    return new


def _request_delta(new: _Outline, base: _Outline) -> Any:
    if new == base or not (isinstance(new, dict) and isinstance(base, dict)):
        return _delta(new, base)
    changed = {key: _delta(value, base.get(key)) for key, value in new.items() if value != base.get(key)}
    return changed | {key: _LEFT_OUT for key in base if key not in new}


def _delta(new: _Outline, base: _Outline | None) -> Any:
    if new == base and sum(map(len, _pieces(new))) >= _MIN_SHARED_CHARACTERS:
        return _AS_BEFORE
    if isinstance(new, dict):
        fields = base if isinstance(base, dict) else {}
        return {key: _delta(value, fields.get(key)) for key, value in new.items()}
    if isinstance(new, list):
        return list(_items_delta(new, base if isinstance(base, list) else []))
    return msgspec.json.decode(new)


def _items_delta(new: list[str], base: list[str]) -> Iterator[Any]:
    places = _places_in(base, new)
    # Items that follow one another in both lists are at the same distance from their old places.
    shifts = [place - index if place else None for index, place in enumerate(places)]
    for _, run in groupby(range(len(new)), shifts.__getitem__):
        indexes = list(run)
        first, last = places[indexes[0]], places[indexes[-1]]
        if first and sum(len(new[index]) for index in indexes) >= _MIN_SHARED_CHARACTERS:
            yield f"({first} as before)" if first == last else f"({first} to {last} as before)"
        else:
            yield from (msgspec.json.decode(new[index]) for index in indexes)


def _places_in(base: list[str], new: list[str]) -> list[int]:
    """Finds each new item in `base`, at ascending places from 1. An item that is not there gets 0."""
    waiting: dict[str, list[int]] = {}
    for place in range(len(base), 0, -1):
        waiting.setdefault(base[place - 1], []).append(place)
    places, taken = [], 0
    for item in new:
        free = waiting.get(item, [])
        while free and free[-1] <= taken:
            free.pop()
        places.append(free[-1] if free else 0)
        taken = places[-1] or taken
    return places
