import pytest

from tests.support.chat import (
    DONE,
    NOTICE,
    NOTICE_TEXT,
    WORDS,
    content,
    delta,
    event,
    finish,
    question,
    usage,
)
from tests.support.dialects import WHOLE, anthropic_events, text_block
from tests.support.judging import bytewise, judge
from wiretape.analysis.notice_wording import has_failure_word
from wiretape.analysis.notices import MAX_NOTICE_CHARACTERS
from wiretape.core.rules import Rules

TOKENS = ["The", " sky", " is"]
SENTENCES = ["The sky looks blue because air", " scatters short waves the most."]


def flag(result):
    return (
        "notice"
        if result.outcome == "notice"
        else "possible"
        if "possible_notice" in result.warnings
        else None
    )


def ending_in(*deltas, **options):
    """A stream with its usage, so that only shape and wording count."""
    return judge([*map(content, deltas), finish(), usage(), DONE], **options)


@pytest.mark.parametrize(
    "last",
    [
        "\n\n[Error: upstream closed]",
        "\n\n[⚠️ Stream interrupted]",
        "⚠️ [Timeout]\n",
        "*[failed]*",
        "__[Error: [Errno 104] reset]__",
        "[httpx.ConnectError]",
        "[连接中断，请重试]",
        "【エラー】",
        "[BAŞARISIZ]",
        "[ZAMAN AŞIMI]",
        "[basarisiz]",
        "[XƏTA]",
        "[Generazione interrotta]",
    ],
)
def test_a_bracketed_failure_word_is_a_notice_at_any_delta_size(last):
    result = ending_in(*SENTENCES, last)
    assert (result.outcome, result.notice) == ("notice", last.strip())
    assert result.text.endswith(last)


@pytest.mark.parametrize("last", ["[Jotain meni pieleen]", "[请明天再来]", "[ลองอีกครั้ง]"])
def test_a_phrase_of_any_wording_is_a_notice_only_among_single_tokens(last):
    assert flag(ending_in(*TOKENS, last)) == "notice"
    assert (
        flag(judge([*(delta(reasoning=token) for token in TOKENS), content(last), usage(), DONE])) == "notice"
    )
    assert flag(ending_in(*SENTENCES, last)) == "possible"
    assert flag(ending_in(last)) == "possible"
    assert flag(judge(anthropic_events(text_block([*TOKENS, last])), "anthropic")) == "notice"


def test_token_sized_means_a_median_of_twelve_characters():
    assert flag(ending_in("a", "b" * 12, "c" * 99, "[Two words]")) == "notice"
    assert flag(ending_in("a", "b" * 13, "c" * 99, "[Two words]")) == "possible"


@pytest.mark.parametrize(
    ("asked", "answering", "expected"),
    [
        (question(model="tai-4.1"), "other", "notice"),
        (question(model="alias"), "tai-4.0.6P", "notice"),
        (question(model="other", stream_options={"include_usage": True}), "other", "notice"),
        (question(model="other"), "other", "possible"),
    ],
)
def test_any_bracketed_ending_is_a_notice_if_usage_was_due_and_never_came(asked, answering, expected):
    last = event([{"delta": {"content": "[Hups]"}, "finish_reason": "stop"}], answering)
    assert flag(judge([last, DONE], body=asked)) == expected


def test_a_stream_cut_before_its_finish_owes_no_usage_yet():
    result = judge([*WORDS, content("[i]")])
    assert (result.outcome, result.notice) == ("incomplete", None)


def test_a_pattern_from_the_settings_needs_no_brackets():
    rules = Rules(notice_patterns=(r"^Oops, code \d+",))
    assert ending_in(*TOKENS, "\nOops, code 7", rules=rules).notice == "Oops, code 7"
    assert flag(ending_in("Oops, code 7", " is what it says.", rules=rules)) is None


@pytest.mark.parametrize(
    "deltas",
    [
        ["[Applause]"],
        ["\n\nPalvelu ei juuri nyt vastaa."],
        ["\n\n[", "Stream", " interrupted", "]"],
        [" blue\n\n[Stream interrupted]"],
        [" bl[Stream interrupted]"],
    ],
)
def test_a_doubtful_ending_is_only_a_warning(deltas):
    result = ending_in(*TOKENS, *deltas)
    assert (result.outcome, result.warnings, result.notice) == ("complete", ("possible_notice",), None)


@pytest.mark.parametrize(
    "deltas",
    [
        *(["[1]"], ["[1, 2]"], ["[^note]"], ["[Source 2]"], ["[citation needed]"], ["[Lee et al., 2019]"]),
        *(["【4:0†errors.pdf】"], ["[x]"], ["[ ]"], ["[...]"], ["[https://example.com/error]"]),
        *(["[Error handling](https://example.com)"], ["[[Daily notes]]"], ["[a] or [b]"]),
        *(['["error", "two words"]'], ["['error', 'ok']"], ["[{'level': 'error'}]"], ["[true, null]"]),
        *([" [", "Your", " Name", "]"], [" Optional", "[", "Error", "]"], [NOTICE_TEXT, " is a message."]),
    ],
    ids="".join,
)
def test_ordinary_brackets_raise_nothing_even_without_usage(deltas):
    assert flag(judge([*WORDS, *map(content, deltas), finish(), DONE])) is None


@pytest.mark.parametrize("text", ["terror", "Hatay", "felt", "erroneously", "The End", "foutain"])
def test_a_word_that_only_contains_a_failure_word_is_none(text):
    assert not has_failure_word(text)


@pytest.mark.parametrize(
    ("following", "expected"),
    [
        (delta(tool_calls=[{"index": 0, "function": {"name": "f"}}]), None),
        (delta(reasoning="Hm"), None),
        (content(""), "notice"),
        (content("\n"), "notice"),
    ],
)
def test_only_a_tool_call_or_reasoning_takes_a_notice_back(following, expected):
    assert flag(judge([*WORDS, content(NOTICE_TEXT), following, finish(), DONE])) == expected


def test_a_notice_in_any_choice_counts_and_a_certain_one_comes_first():
    result = judge([content("[Applause]"), content(NOTICE_TEXT, 1), finish(), finish(index=1), usage(), DONE])
    assert (result.outcome, result.notice, result.text) == ("notice", NOTICE_TEXT, "[Applause]")


def test_the_notice_is_kept_when_another_outcome_wins():
    result = judge(NOTICE[:-1])
    assert (result.outcome, result.notice) == ("incomplete", NOTICE_TEXT)


def test_deltas_are_judged_and_not_chunks():
    assert flag(judge(bytewise(b"".join(NOTICE)))) == flag(judge([b"".join(NOTICE)])) == "notice"


def test_a_whole_answer_is_one_delta():
    def answering(text):
        return flag(judge([WHOLE["openai-chat"].body.replace("The sky is blue 🦉.".encode(), text)]))

    assert answering(b"[Generation failed]") == "notice"
    assert answering(b"The sky is [Generation failed]") == "possible"


def test_a_group_past_the_length_limit_is_no_notice():
    longest = "[Error " + "a" * (MAX_NOTICE_CHARACTERS - 8) + "]"
    assert flag(ending_in(longest)) == "notice"
    assert flag(ending_in(longest.replace(" ", "  "))) is None
