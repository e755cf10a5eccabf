"""Finds a failure notice at the end of an answer: text that a program on the way wrote, and not the model.

How the last text was delivered is the evidence, and its wording confirms it. Each piece of evidence has
points, and `_weigh` adds them up. docs/verdicts.md has the same points as a table.
"""

import re
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from wiretape.analysis.notice_wording import (
    MAX_PROSE_CHARACTERS,
    Wording,
    closing_failure_group,
    has_failure_word,
    is_phrase,
    is_reference,
    speaks_of_the_service,
    wording_of,
)
from wiretape.analysis.parsed import ParsedCall
from wiretape.analysis.reader import BodyReader
from wiretape.analysis.user_text import latest_message
from wiretape.core.parts import Role
from wiretape.core.rules import Rules
from wiretape.providers.answer import Choice
from wiretape.providers.stops import Stop

MAX_NOTICE_CHARACTERS = 2000
NOTICE_POINTS = 4
TOKEN_CHARACTERS = 12
OVERSIZE_BYTES = 15
#: How many deltas before the last show the size of a stream's deltas, and how few will do for plain prose.
_RECENT_DELTAS = 15
_MIN_RECENT_DELTAS = 3
# What a model goes on with after a line break: a list's item, a table's row or the end of its code.
_NEXT_LINE = re.compile(r"(?:[-*+•]|\d+[.)])\s|\||```\s")
# Commas, and the filler that scrubbing puts for letters of two and three bytes.
_MID_SENTENCE = (",", "，", "×", "■")


class Notice(NamedTuple):
    text: str
    #: Why it is a notice, completing "…, which …". None if it only might be one.
    evidence: str | None


class Evidence(NamedTuple):
    points: int
    #: Completes "The text ends with a notice, which …". Empty for evidence against.
    clause: str = ""


_WORDING = {
    Wording.BRACKETED_FAILURE: Evidence(6, "is bracketed and names a failure"),
    Wording.LABELLED_FAILURE: Evidence(3, "is labelled as a failure"),
    Wording.PROSE_FAILURE: Evidence(2, "names a failure"),
    Wording.WARNING_SIGN: Evidence(2, "opens with a warning sign"),
    Wording.APOLOGY: Evidence(1, "apologises"),
    Wording.BRACKETED_PHRASE: Evidence(1, "is a bracketed phrase"),
}
_AFTER_TOKENS = Evidence(3, "arrived in one piece after token-sized deltas")
_OVERSIZE = Evidence(1, "is far larger than the deltas before it")
_INTERRUPTS = Evidence(2, "cuts into a sentence")
_ALONE = Evidence(1, "is the whole answer")
_STARTS_ANEW = Evidence(0, "does not continue the text before it")
_OTHER_ID = Evidence(3, "came under another id or model than the rest")
_USAGE_OVERDUE = Evidence(2, "came without the usage that was due")
_NO_USAGE = Evidence(1, "came without usage")
#: The request holds the very words, as when it lists a classifier's labels.
_REQUESTED = Evidence(-4)


def find_notice(call: ParsedCall, rules: Rules) -> Notice | None:
    """Find the notice that ends any choice. A certain one comes before a possible one."""
    notices = [_notice_in(call, choice, rules) for _, choice in sorted(call.answer.choices.items())]
    return min(filter(None, notices), key=lambda notice: notice.evidence is None, default=None)


def could_be_notice(body: BodyReader, choice: Choice, rules: Rules) -> bool:
    """Whether the choice's latest text can turn out to be a notice, if no more follows."""
    if not choice.ends_in_text:
        return False
    last = _last_delta(choice)
    text = choice.deltas[last].strip()
    if _matches_a_pattern(text, rules):
        return True
    # This runs for each delta of a live stream, nearly all of which are one word.
    if len(text) < OVERSIZE_BYTES and text.isascii() and text.isalnum():
        return False
    text, wording = _read_wording(text, body)
    return wording is not None and (wording.is_bracketed or any(_delivery(body, choice, last, wording)))


def _notice_in(call: ParsedCall, choice: Choice, rules: Rules) -> Notice | None:
    if not choice.ends_in_text:
        return None
    body, last = call.body, _last_delta(choice)
    text = choice.deltas[last].strip()
    if _matches_a_pattern(text, rules):
        return Notice(text[-MAX_NOTICE_CHARACTERS:], "matches a pattern in the settings")
    text, wording = _read_wording(text, body)
    delivery = list(_delivery(body, choice, last, wording))
    ending = list(_ending(body, choice, last))
    is_bracketed = wording is not None and wording.is_bracketed
    # A filter's own message is no notice: the stop reason says who wrote it.
    is_announced = choice.stop is Stop.FILTERED or choice.refused
    if wording and (is_bracketed or (delivery and not is_announced)):
        evidence = _weigh(text, wording, delivery + ending, call)
        points = sum(each.points for each in evidence)
        if points >= NOTICE_POINTS:
            return Notice(text, _listed([each.clause for each in evidence if each.clause]))
        if _REQUESTED in evidence:
            return None
        if is_bracketed or points == NOTICE_POINTS - 1:
            return Notice(text, None)
    if _is_delivered_like_a_notice(text, delivery + ending, body) and not is_announced:
        return Notice(text, None)
    # A gateway may cut its notice into tokens, or join it to the model's last delta.
    tail = "".join(choice.deltas[-MAX_NOTICE_CHARACTERS:])[-MAX_NOTICE_CHARACTERS:]
    group = closing_failure_group(tail)
    return Notice(group, None) if group else None


def _weigh(text: str, wording: Wording, delivery: list[Evidence], call: ParsedCall) -> list[Evidence]:
    """List the evidence for and against a program having written the text."""
    # An earlier answer may hold an earlier notice, which proves nothing.
    given = [part.text for part in call.prompt.parts if part.role is not Role.ASSISTANT]
    against = [_REQUESTED] if any(text in each for each in given) else []
    is_one_word = wording.is_bracketed and not is_phrase(text)
    if wording is Wording.BRACKETED_WORD or (is_one_word and _ALONE in delivery):
        # A classifier's label, unless the server failed to end its stream as it should.
        return [Evidence(2, "is bracketed"), _USAGE_OVERDUE] if _USAGE_OVERDUE in delivery else against
    evidence = [_WORDING[wording], *delivery, *against]
    if speaks_of_the_service(text):
        evidence.append(Evidence(2, "speaks of the service"))
    if wording.is_bracketed and _AFTER_TOKENS in delivery and call.dialect.brackets_its_notices:
        evidence.append(Evidence(2, "has the form of this provider's notices"))
    asked = latest_message(call.prompt.parts)[-MAX_NOTICE_CHARACTERS:]
    if not against and (has_failure_word(asked) or speaks_of_the_service(asked)):
        evidence.append(Evidence(-1))
    return evidence


def _delivery(body: BodyReader, choice: Choice, last: int, wording: Wording | None) -> Iterator[Evidence]:
    """Yield what sets the last delta apart from a model's output, as far as is known when it arrives."""
    delta = choice.deltas[last]
    recent = choice.deltas[max(last - _RECENT_DELTAS, 0) : last]
    before = "".join(recent)
    is_set_off = wording is not None and wording.is_set_off
    earlier = recent or choice.reasoning[-_RECENT_DELTAS:]
    in_tokens = body.streamed and bool(earlier) and median(map(len, earlier)) <= TOKEN_CHARACTERS
    oversize_bytes = max(OVERSIZE_BYTES, 1.5 * max(map(_size, recent), default=0))
    is_oversize = in_tokens and len(recent) >= _MIN_RECENT_DELTAS and _size(delta) >= oversize_bytes
    is_spliced = (in_tokens and is_set_off) or (is_oversize and _starts_anew(delta, before))
    if is_spliced:
        yield _AFTER_TOKENS
    elif is_oversize:
        yield _OVERSIZE
    elif not before.strip():
        yield _ALONE
    elif wording and (is_set_off or delta[0] == "\n") and _starts_anew(delta, before):
        yield _STARTS_ANEW
    if (is_spliced or is_set_off) and _ends_mid_sentence(before):
        yield _INTERRUPTS
    if body.answer.identity_changed_at == choice.delta_events[last]:
        yield _OTHER_ID


def _ending(body: BodyReader, choice: Choice, last: int) -> Iterator[Evidence]:
    """Yield what the usage and the stop reason show. A program that writes the text has counted no tokens."""
    if (body.answer.usage.output_tokens or 0) > 1:
        yield Evidence(-2)
    # Usage comes last, so a stream that broke off earlier does not owe it yet.
    elif body.terminal or body.whole_json or choice.stop:
        if body.dialect.promises_usage and body.answer.usage.is_missing:
            yield _USAGE_OVERDUE
        elif body.dialect.always_reports_usage or body.dialect.reports_usage_on_request:
            yield _NO_USAGE
        if (
            body.streamed
            and body.dialect.reports_stop_reason
            and choice.stop_event <= choice.delta_events[last]
        ):
            yield Evidence(1, "has no stop event after it")


def _read_wording(text: str, body: BodyReader) -> tuple[str, Wording | None]:
    """Return the part of the last delta that may be a notice, and how it is worded."""
    wording = wording_of(text) if len(text) <= MAX_NOTICE_CHARACTERS else None
    if wording and wording.is_set_off:
        return text, wording
    # A whole answer is one delta, with any notice as its last paragraph. After a colon, that is a quotation.
    before, _, paragraph = text[-MAX_NOTICE_CHARACTERS:].rpartition("\n\n")
    is_appended = before and not before.endswith(":")
    if is_appended and wording_of(paragraph) in (Wording.BRACKETED_FAILURE, Wording.LABELLED_FAILURE):
        return paragraph, Wording.PROSE_FAILURE
    if wording is None and len(text) <= MAX_PROSE_CHARACTERS and "error" in (body.answer.response_id or ""):
        return text, Wording.PROSE_FAILURE
    return text, wording


def _is_delivered_like_a_notice(text: str, delivery: list[Evidence], body: BodyReader) -> bool:
    if not (_size(text) >= OVERSIZE_BYTES and len(text) <= MAX_PROSE_CHARACTERS and is_phrase(text)):
        return False
    if is_reference(text):
        return False
    lacks_usage = _NO_USAGE in delivery or _USAGE_OVERDUE in delivery
    is_lone_delta = _ALONE in delivery and body.streamed and lacks_usage
    return is_lone_delta or _AFTER_TOKENS in delivery or _OTHER_ID in delivery


def _starts_anew(delta: str, before: str) -> bool:
    """Whether a delta begins a text of its own, and does not go on with the model's sentence or list."""
    text = delta.lstrip()
    if "\n" in delta[: len(delta) - len(text)]:
        return not _NEXT_LINE.match(text)
    # A script without capitals or spaces gives no sign of a new sentence.
    goes_on = (delta[0].isalpha() and not delta[0].isupper()) or delta[0] in " \t.,;:!?'’)。，"
    return not (goes_on or before[-1:].isspace() or delta.startswith(before))


def _ends_mid_sentence(text: str) -> bool:
    last = text.rstrip(" ")[-1:]
    return last.isalpha() or last in _MID_SENTENCE


def _matches_a_pattern(text: str, rules: Rules) -> bool:
    return any(re.search(pattern, text[-MAX_NOTICE_CHARACTERS:]) for pattern in rules.notice_patterns)


def _last_delta(choice: Choice) -> int:
    """Return the index of the last delta that is not white space."""
    last = len(choice.deltas) - 1
    while last and choice.deltas[last].isspace():
        last -= 1
    return last


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _listed(clauses: list[str]) -> str:
    return clauses[0] if len(clauses) == 1 else f"{', '.join(clauses[:-1])} and {clauses[-1]}"
