"""Tells whether a run that was recorded again says anything that its tape does not."""

import re

from msgspec.structs import replace

from wiretape.analysis.parsed import ParsedCall
from wiretape.core.recording import Recording
from wiretape.core.rules import Rules
from wiretape.formats.sources import runs_alike
from wiretape.replay.matching.matcher import Matcher

#: A field that is new in every answer, and that clients send back.
_OPAQUE_FIELD = re.compile(rb'(?i)"(\w{0,40}(?:id|signature|encrypted_content))"\s*:\s*("[^"]{4,}")')


def unchanged_calls(matcher: Matcher, new_calls: list[Recording], rules: Rules) -> list[Recording] | None:
    """Returns the recordings that the new calls match, if all do and `diff` finds the two runs alike.

    A new request repeats the ids of the new answers before it, where a replay would have given it the
    recorded ones. So each request is matched with those put back.
    """
    old_calls = []
    old_values: dict[bytes, bytes] = {}
    for new in new_calls:
        body = new.request.body
        for new_value, old_value in old_values.items():
            body = body.replace(new_value, old_value)
        if (selection := matcher.select(replace(new.request, body=body))) is None:
            return None
        old_calls.append(old := selection.entry.load())
        recorded = _opaque_values(old)
        for name, values in _opaque_values(new).items():
            old_values.update(zip(values, recorded.get(name, ()), strict=False))
    return old_calls if runs_alike(old_calls, new_calls, rules) else None


def _opaque_values(recording: Recording) -> dict[bytes, dict[bytes, None]]:
    """An answer's ids and signatures as JSON text, by their field's name and in order."""
    values: dict[bytes, dict[bytes, None]] = {}
    for event in ParsedCall(recording).events:
        for name, value in _OPAQUE_FIELD.findall(event.data):
            values.setdefault(name, {})[value] = None
    return values
