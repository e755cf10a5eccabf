"""Shorthand for the analyzer's tests."""

from itertools import pairwise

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


def bytewise(data):
    return cut_at(data, range(len(data)))


def calls_of(result):
    return [(call.name, call.arguments) for call in result.tool_calls]
