"""Shorthand for the analyzer's tests."""

from itertools import accumulate, pairwise

from tests.support.chat import recording
from tests.support.dialects import like
from wiretape.analysis.analyze import analyze
from wiretape.core.rules import Rules


def judge(chunks, dialect=None, *, rules=None, **options):
    """Analyse an OpenAI-format call, or one with the request and head of another dialect's sample."""
    call = like(dialect, chunks, **options) if dialect else recording(chunks, **options)
    return analyze(call, rules or Rules())


def cut_at(data, offsets):
    """The non-empty pieces between these offsets."""
    edges = sorted({0, len(data), *(min(offset, len(data)) for offset in offsets)})
    return [data[start:stop] for start, stop in pairwise(edges)]


def telling_lengths(call, stride):
    """Where to cut a body short: at each byte near the end of a chunk, and at every few bytes between."""
    ends = accumulate((len(chunk.data) for chunk in call.chunks), initial=0)
    near_ends = {end + step for end in ends for step in range(-4, 3)}
    return [length for length in range(len(call.body)) if length in near_ends or length % stride == 0]


def bytewise(data):
    return cut_at(data, range(len(data)))


def calls_of(result):
    return [(call.name, call.arguments) for call in result.tool_calls]
