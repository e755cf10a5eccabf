import gzip
import shlex

import pytest

from tests.support import chat
from wiretape.dashboard.conversation import Message, conversation
from wiretape.dashboard.timeline import MAX_POINTS
from wiretape.db.connection import open_database
from wiretape.db.store import drop_bodies
from wiretape.streams.recording import Chunk, Ending


@pytest.fixture
def page_of(database, visit):
    def page(*arguments, **options):
        (call_id,) = chat.store(database, chat.recording(*arguments, **options))
        return visit(f"calls/{call_id}")

    return page


def test_the_verdict_comes_first_and_the_notice_is_marked(page_of):
    page = page_of(chat.NOTICE)
    assert "Call 1 ✗ notice Failed silently, under HTTP 200 The text ends with" in page.text
    assert f">{chat.NOTICE_TEXT}</mark>" in page.html
    assert "wiretape replay --call 1 Copy" in page.text


def test_the_replay_command_names_any_other_database(tmp_path, visit):
    other = tmp_path / "it's here.db"
    chat.store(other, chat.recording())
    command = visit("calls/1", files=(other,)).text.partition("offline ")[2].partition(" Copy")[0]
    assert shlex.split(command) == ["wiretape", "replay", "--call", "1", "--db", str(other)]


def test_a_failure_links_to_its_retry(known, visit):
    assert "tried again in call 6 : ✓ complete" in visit("calls/5").text


def test_the_timeline_says_what_each_chunk_brought(page_of):
    tool = {"index": 0, "function": {"name": "look_up", "arguments": '{"q":1}'}}
    page = page_of(
        [chat.delta(reasoning_content="Hm"), chat.content("😀!"), chat.delta(tool_calls=[tool]), chat.DONE]
    )
    assert [[point[1], *point[4:]] for point in page.charts()[0]["points"]] == [
        [10, "reasoning", 0, 2, 0],
        [20, "text", 2, 2, 0],
        [30, "tool call", 2, 2, 7],
        [40, "other", 2, 2, 7],
    ]
    assert 'reasoning Hm 😀! look_up {"q":1}' in page.text


def test_a_stall_is_shaded_whole_even_with_keep_alives_in_it(page_of):
    pings = [Chunk(seconds * 10**6, b": ping\n\n") for seconds in (5, 10, 15)]
    (timeline,) = page_of([*chat.WORDS, *pings], ending=Ending.CLIENT_CLOSED, silence_us=30_000).charts()
    assert (timeline["gap"], timeline["ending"], timeline["end_ms"]) == ([30, 15_000], "client left", 15_030)


def test_an_open_call_shows_its_text_so_far_and_no_replay_command(page_of):
    page = page_of(chat.WORDS, ending=None)
    assert "The sky is" in page.text
    assert "data-live" in page.html
    assert "wiretape replay" not in page.text


def test_a_pruned_call_keeps_its_figures_and_says_what_is_gone(database, visit):
    chat.store(database, chat.recording())
    with open_database(database) as connection:
        drop_bodies(connection, 1)
    page = visit("calls/1")
    assert "chunks and text were deleted" in page.text
    assert "Input tokens 9" in page.text
    assert not any(word in page.text for word in ("wiretape replay", "Timeline", "No text came"))


def test_a_call_without_times_has_its_text_and_no_timeline(page_of):
    page = page_of([Chunk(None, each) for each in chat.HEALTHY])
    assert "imported without chunk times" in page.text
    assert "The sky is blue." in page.text
    assert "data-play" not in page.html


def test_a_compressed_body_is_decoded_as_events_and_kept_as_bytes(page_of, visit):
    body = gzip.compress(b"".join(chat.HEALTHY))
    page = page_of([body[:40], body[40:]], headers=(*chat.SSE, ("Content-Encoding", "gzip")))
    assert page.rows("events")[-1] == "7 1 20.0 [DONE]"
    assert page.rows("chunks")[0].startswith(r"0 10.0 40 \x1f\x8b")
    download = visit(page.link("Download the whole body")).response
    assert (download.content, download.headers["content-type"]) == (body, "application/octet-stream")


def test_binary_bodies_are_spelled_out(page_of):
    page = page_of([b"\xff\x00RIFF"], body=b"\x89PNG\r\n", headers=(("Content-Type", "audio/wav"),))
    assert r"\xff\x00RIFF" in page.text
    assert r"\x89PNG\r\n" in page.text


def test_a_huge_call_gives_a_bounded_page_that_keeps_its_end_and_its_stall(page_of, visit):
    piece = chat.content("x" * 60)
    chunks = [Chunk(1000 * n + 10**7 * (n > 3333), piece) for n in range(6000)]
    page = page_of([*chunks, Chunk(2 * 10**7, chat.content("THE END"))], body=chat.question("y" * 10**6))
    points = page.charts()[0]["points"]
    assert len(points) <= MAX_POINTS
    assert {3333, 3334, 6000} <= {point[0] for point in points}
    assert len(page.html) < 10**6
    assert "THE END" in page.text
    assert "THE END" in visit("calls/1" + page.link("Last")).rows("chunks")[-1]


@pytest.mark.parametrize(
    "fields",
    [
        {
            "messages": [
                {"role": "system", "content": "Be brief"},
                {"role": "user", "content": [{"type": "text", "text": "Hi"}, {"type": "image_url"}]},
                {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": '{"a": 1}'}}]},
            ]
        },
        {
            "system": [{"type": "text", "text": "Be brief"}],
            "messages": [
                {"role": "user", "content": [{"type": "text", "text": "Hi"}, {"type": "image"}]},
                {"role": "assistant", "content": [{"type": "tool_use", "name": "f", "input": {"a": 1}}]},
            ],
        },
        {
            "systemInstruction": {"parts": [{"text": "Be brief"}]},
            "contents": [
                {"parts": [{"text": "Hi"}, {"inlineData": {}}]},
                {"role": "model", "parts": [{"functionCall": {"name": "f", "args": {"a": 1}}}]},
            ],
        },
        {
            "instructions": "Be brief",
            "input": [
                {"role": "user", "content": [{"type": "input_text", "text": "Hi"}, {"type": "input_image"}]},
                {"type": "function_call", "name": "f", "arguments": '{"a": 1}'},
            ],
        },
    ],
)
def test_each_dialects_request_reads_as_the_same_conversation(fields):
    (system, user, assistant), left_out = conversation(fields)
    assert (system, left_out) == (Message("system", "Be brief", [], []), 0)
    assert (user.role, user.text, len(user.attachments)) == ("user", "Hi", 1)
    assert assistant.tool_calls == [("f", '{"a": 1}')]


def test_a_request_of_any_shape_is_shown(page_of):
    messages = [
        7,
        {"role": {}, "content": [{}, None], "tool_calls": [1, {"function": 2}]},
        "lone \ud83d half",
    ]
    assert "user lone ? half" in page_of(body={"messages": messages, "system": 3}).text
