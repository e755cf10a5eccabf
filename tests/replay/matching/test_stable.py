"""Matching that passes over volatile values, and over nothing else."""

import json
import time
import uuid
from datetime import UTC, datetime, timedelta, timezone
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import chat
from tests.support.raw import PATH, fetch, said
from wiretape.analysis.volatile import Clock, find_volatile, follows_the_clock
from wiretape.core.recording import Request, to_datetime, to_unix_us
from wiretape.providers.requests import split_request
from wiretape.replay.matching.keys import Comparison

THEN = to_datetime(chat.STARTED_US)
A, B, C, D = (
    str(uuid.UUID(int=number * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128)) for number in range(1, 5)
)


@pytest.fixture
def serve(serve):
    return lambda *recordings, **options: serve(*recordings, **{"match": "stable", **options})


def answer(text, body, **options):
    body = chat.question(body) if isinstance(body, str) else body
    return chat.recording([chat.content(text), chat.finish(), chat.DONE], body=body, **options)


def follows(recorded, then, sent, now):
    clocks = [Clock(to_unix_us(at), int(at.utcoffset().total_seconds() // 60)) for at in (then, now)]
    old, new = find_volatile(recorded, ()), find_volatile(sent, ())
    pairs = zip(old.values, new.values, strict=False)
    return old.text == new.text and all(
        follows_the_clock(a, clocks[0], b, clocks[1]) for (_, a), (_, b) in pairs
    )


FORMATS = [
    *("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%B %d, %Y", "%A, %-d %B %Y", "%A, %B %-d", "%F (%A)"),
    *("%F %T.%f", "%FT%T%z", "%c", "%a %b %e %T UTC %Y", "%a, %d %b %Y %T %z", "%B %d, %Y at %I:%M %p"),
    *("%-m/%-d/%Y, %-I:%M:%S %p", "%Y%m%d_%H%M%S", '{"a":"b\\\\n%F"}'),
    *(
        "%D %T",
        "%d-%b-%Y",
        "%A %-d %B",
        "%F_%H-%M-%S",
        "%Y年%m月%d日",
        "datetime(%Y, %-m, %-d, %-H, %-M, %-S, 5)",
    ),
]
MOMENTS = st.builds(
    lambda at, hours: at.replace(tzinfo=timezone(timedelta(hours=hours))),
    st.datetimes(datetime(2024, 1, 1), datetime(2032, 1, 1)),
    st.sampled_from([0, -8, 5.5, 13]),
)


@settings(max_examples=300)
@given(st.sampled_from(FORMATS), MOMENTS, MOMENTS, st.integers(-2, 2))
def test_the_clock_is_followed_in_any_format_and_zone(form, then, now, days):
    if "UTC" in form:
        then, now = then.astimezone(UTC), now.astimezone(UTC)
    assert follows(f"{then + timedelta(days):{form}}", then, f"{now + timedelta(days):{form}}", now)


@settings(max_examples=300)
@given(st.sampled_from(FORMATS), MOMENTS, MOMENTS, st.sampled_from([(0, 1), (1, 0), (-1, 0), (3, 3)]))
def test_another_day_is_never_taken_for_the_clock(form, then, now, days):
    then, now = then.astimezone(UTC), now.astimezone(UTC)
    assert not follows(f"{then + timedelta(days[0]):{form}}", then, f"{now + timedelta(days[1]):{form}}", now)


@pytest.mark.parametrize(
    ("recorded", "sent", "is_served"),
    [
        (f"It is {THEN}.", "It is {now}.", True),
        (f"At {THEN.timestamp()}", "At {unix}", True),
        (f"At {THEN:%H:%M}", "At {now:%H:%M}", True),
        (f"Meet at {THEN + timedelta(hours=1)}", "Meet at {now}", False),
        ("What happened on 1969-07-20?", "What happened on 1969-07-21?", False),
        (f"{A} and {B}, {A}", f"{C} and {D}, {C}", True),
        (f"{A} and {B}", f"{C} and {C}", False),
        (f"{A} and {A}", f"{C} and {D}", False),
        ("req_8f3a91c2 cus_N9frFe2fNV2Hib", "req_0b77e1d4 cus_Q1xxT7abCD3efg", True),
        ("order_12345", "order_12346", False),
        ("get_currentWeatherForCity", "get_currentForecastForCity", False),
        (f"sha256 {'ab' * 32}", f"sha256 {'cd' * 32}", False),
        (
            "/tmp/pytest-of-ann/pytest-3/test_a0/x.py",
            "/ci/pytest-of-bo/pytest-0/popen-gw1/test_a0/x.py",
            True,
        ),
        ("/private/var/folders/a1/b_c/T/agent-k3j9x2ab/a.txt", "/tmp/agent-zzqqwwee/a.txt", True),
        ("/tmp/tmpab12cd34/a.txt", "/tmp/tmpab12cd35/b.txt", False),
        ("/tmp/january.csv", "/tmp/february.csv", False),
        ("1 passed in 0.31s", "1 passed in 12.07s", True),
        ("1 passed in 0.31s", "1 failed in 0.31s", False),
        ("Answer in 30 seconds", "Answer in 60 seconds", False),
        ("Reply in 30s", "Reply in 60s", False),
        ("Done in 3s", "Done in 12s", True),
        ("Order ID: 12345", "Order ID: 99999", False),
        ("<Tool object at 0x7f3a2c1b4d90>", "<Tool object at 0x7f11aa22bb30>", True),
        ("rm -r /tmp/build_cache", "rm -r /tmp/user_uploads", False),
        ("/tmp/output/a.txt", "/tmp/backup/a.txt", False),
        ("/tmp/agent-abcdefgh/a.txt", "/tmp/agent-zzqqwwee/a.txt", True),
        ("elapsed_days: 3", "elapsed_days: 45", False),
        ("duration_seconds: 60", "duration_seconds: 600", False),
        ("duration: 30", "duration: 60", False),
    ],
)
def test_what_counts_as_volatile(serve, recorded, sent, is_served):
    replay = serve(answer("a", recorded, utc_offset_minutes=0))
    sent = sent.format(now=datetime.now(UTC), unix=time.time())
    assert said(fetch(replay.url, sent)) == ("a" if is_served else 404)


def test_the_setting_names_more_volatile_values(serve):
    Path("wiretape.toml").write_text(r"volatile = ['T-\d+']")
    replay = serve(answer("a", "Close T-1"))
    assert [said(fetch(replay.url, prompt)) for prompt in ("Close T-22", "Open T-1")] == ["a", 404]


def test_exact_matching_passes_over_nothing(serve):
    assert fetch(serve(answer("a", A), match="exact").url, B).status == 404


def test_an_id_that_an_answer_supplied_must_be_equal_but_one_that_it_quoted_need_not(serve):
    replay = serve(answer(f"{A} gets ticket {B}", f"I am {A}"), answer("ok", f"I am {A}: {A} has {B}"))
    assert fetch(replay.url, f"I am {C}").status == 200
    assert [fetch(replay.url, f"I am {C}: {A} has {ticket}").status for ticket in (D, B)] == [404, 200]


def test_conversations_that_differ_only_in_an_id_keep_to_their_own_recordings(serve):
    replay = serve(
        answer("a1", f"1 {A}"), answer("b1", f"1 {B}"), answer("a2", f"2 {A}"), answer("b2", f"2 {B}")
    )
    prompts = f"1 {C}", f"1 {D}", f"2 {D}", f"2 {C}"
    assert [said(fetch(replay.url, prompt)) for prompt in prompts] == ["a1", "b1", "b2", "a2"]


def test_a_time_that_was_now_stays_so_however_long_the_recorded_run_took(serve):
    later = answer("two", f"Go on from {THEN}", started_us=chat.STARTED_US + 3 * 3600 * 10**6)
    replay, now = serve(answer("one", f"It is {THEN}"), later), datetime.now(UTC)
    assert [said(fetch(replay.url, f"{words} {now}")) for words in ("It is", "Go on from")] == ["one", "two"]


def test_volatile_values_are_no_drift(serve):
    def asking(instructions):
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": "Why?"}]
        return chat.question(messages=messages)

    replay = serve(answer("a", asking(f"It is {THEN}.\nBe brief.")), match="conversation")
    fetch(replay.url, asking(f"It is {datetime.now(UTC)}.\nBe brief."))
    assert replay.player.drift == []
    fetch(replay.url, asking(f"It is {datetime.now(UTC)}.\nBe kind."))
    assert [(each.recorded, each.sent) for each in replay.player.drift] == [(("Be brief.",), ("Be kind.",))]


@pytest.mark.parametrize("match", ["stable", "conversation", "order"])
def test_a_request_gets_the_recording_of_its_own_host_and_session(serve, match):
    hosts = [answer(name, "Why?", url=f"https://{name}.invalid{PATH}") for name in "ab"]
    replay = serve(*hosts, match=match, strict=True)
    answers = [fetch(replay.url, target=f"https://{name}.invalid{PATH}") for name in "bba"]
    assert [said(answers[0]), "is used up" in answers[1].error, said(answers[2])] == ["b", True, "a"]
    replay = serve(*(answer(name, "Why?", session=name) for name in "ab"), match=match)
    assert [said(fetch(replay.url, headers={"X-Wiretape-Session": name})) for name in "bbz"] == [
        "b",
        "b",
        "a",
    ]


JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["NaN", '{"a":1}', "x" * 300]), st.lists, max_leaves=4
)


@given(st.lists(st.dictionaries(st.sampled_from("ab"), JSON), max_size=4), JSON, st.data())
def test_a_request_has_one_key_however_its_body_is_cut(messages, tools, data):
    comparison, head = Comparison(["messages[*].b"]), Request("POST", chat.URL)
    body = json.dumps({"tools": tools, "messages": messages}).encode()
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(body)), max_size=6))), len(body)]
    key = comparison.read(head, [body]).key
    assert comparison.read(head, [body[start:stop] for start, stop in pairwise(cuts)]).key == key
    assert comparison.read(head, split_request(json.dumps(json.loads(body), indent=1).encode())).key == key
    assert comparison.read(head, [body.replace(b"tools", b"other")]).key != key
