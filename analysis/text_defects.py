"""Finds leaked model markup, and loops, in an answer's text. No input makes either search slow."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_TAGS = (
    "think|tool_calls?|tool_response|tool_code|TOOLCALL|function_calls|arg_key|arg_value"
    "|(?:start|end)_of_turn|(?:start|end)_function_call|eos|pad|unused\\d+|ctrl\\d+"
)
_MARKUP = "|".join(
    (
        # Control tokens, such as <|im_end|>. DeepSeek's have wide bars, and Gemma's only one.
        r"<\|[A-Za-z][\w.]{1,40}\|?>|<[a-z_]{3,20}\|>|</?｜[^<>\n]{2,80}>",
        rf"</?(?:[a-z]{{1,12}}:)?(?:{_TAGS})>",
        r"<function=[\w.-]{1,80}>?|<(?:[a-z]{1,12}:)?invoke name=",
        r"\[(?:TOOL_CALLS|/?INST|/?THINK)\]|◁/?think▷",
        # What is left of a channel's header in gpt-oss once its tokens are stripped.
        r"to=functions\.|assistant(?:final|commentary)",
    )
)
_ANY_MARKUP = re.compile(_MARKUP)
# Each either ends at its next delimiter or takes all that it has scanned, so a search is linear.
_CODE_OR_QUOTATION = "|".join(
    (
        r"(?s:```.*?(?:```|\Z)|~~~.*?(?:~~~|\Z)|<code>.*?(?:</code>|\Z))",
        r"^(?: {4}|\t| {0,3}>).*",
        r"`{1,2}[^`\n]*+`{1,2}",
        r'(?<![\\\w])"(?:[^"\\\n]|\\.)*+"|“[^“”\n]*+”|«[^«»\n]*+»|「[^「」\n]*+」',
        r"(?<!\w)['‘][^'‘’\n]*+['’](?!\w)",
    )
)
_SCAN = re.compile(f"{_CODE_OR_QUOTATION}|(?P<markup>{_MARKUP})", re.MULTILINE)
# "the <think> tag" speaks of markup.
_SPOKEN_OF = re.compile(r"\**,? (?:tags?|tokens?|blocks?|elements?|markers?|and|or|is)\b")
# Llama's template has no tags: a call is this object alone.
_BARE_CALL = re.compile(
    r'[\s\[]*+\{\s*(?:"type":\s*"function",\s*)?"name":\s*"([\w.-]+)",\s*"(?:arguments|parameters)":'
)


def leaks_in(text: str, start: int = 0) -> Iterator[tuple[str, int]]:
    """Yield each piece of markup outside code and quotation, with the offset of its last character."""
    if _ANY_MARKUP.search(text, start):
        for found in _SCAN.finditer(text, start):
            if found["markup"] and not _SPOKEN_OF.match(text, found.end()):
                yield found["markup"], found.end() - 1
    # In HTML this closes struck text.
    if text.rstrip().endswith("</s>") and "<s>" not in text:
        yield "</s>", len(text.rstrip()) - 1


def inline_reasoning_end(text: str, *, cut_short: bool) -> int:
    """Return the end of a <think> block that opens the text, or 0 if there is none."""
    if not text.lstrip().startswith("<think>"):
        return 0
    reasoning, closing, _ = text.partition("</think>")
    if closing or cut_short:
        return len(reasoning) + len(closing)
    return 0


def markup_names(text: str) -> set[str]:
    return {markup_name(markup) for markup in _ANY_MARKUP.findall(text)}


def markup_name(markup: str) -> str:
    """Return a name that a tag and its closing tag share."""
    return markup.replace("/", "").partition("=")[0]


def bare_call_name(text: str) -> str | None:
    """Return the tool's name, if the text opens with a tool call written as JSON."""
    found = _BARE_CALL.match(text)
    return found[1] if found else None


MAX_LOOP_CHARACTERS = 4096
# A probe finds the period of any loop whose unit is no longer than itself.
_PROBE_CHARACTERS = (128, MAX_LOOP_CHARACTERS)
_MAX_CALLS_IN_A_ROUND = 4


class Threshold(NamedTuple):
    rounds: int
    characters: int
    #: Rounds of tool calls.
    call_rounds: int


#: A model that stops by itself may have meant it: a chorus, a ruler, a row of zeros.
AT_A_STOP = Threshold(rounds=6, characters=300, call_rounds=6)
AT_A_LIMIT = Threshold(rounds=4, characters=200, call_rounds=4)


def looped_text(text: str, threshold: Threshold) -> str | None:
    """Return the unit that the text ends by repeating, if it does."""
    tail = text[-MAX_LOOP_CHARACTERS * (threshold.rounds + 1) :]
    # White space can be the loop, or can follow it.
    return _period(tail, threshold) or _period(tail.rstrip(), threshold)


def _period(tail: str, threshold: Threshold) -> str | None:
    if len(tail) < threshold.characters:
        return None
    backwards = tail[::-1]
    for size in _PROBE_CHARACTERS:
        size = min(size, len(tail) // threshold.rounds)
        period = backwards.find(backwards[:size], 1, MAX_LOOP_CHARACTERS + size)
        span = max(period * threshold.rounds, threshold.characters)
        if period > 0 and span <= len(tail) and backwards[: span - period] == backwards[period:span]:
            return tail[-period:]
    return None


def ends_in_looped_calls(calls: Sequence[tuple[str, str]], threshold: Threshold) -> bool:
    for period in range(1, _MAX_CALLS_IN_A_ROUND + 1):
        span = period * threshold.call_rounds
        if len(calls) >= span and calls[-span:-period] == calls[period - span :]:
            return True
    return False
