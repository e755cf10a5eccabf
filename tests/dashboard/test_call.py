import base64
import gzip
import json
import shlex

import pytest

from tests.support import chat, corpus
from tests.support.command import invoke
from tests.support.pages import text_of
from wiretape.core.recording import Chunk, Ending, NoteKind, SocketNote
from wiretape.dashboard.pages.call import MAX_POINTS
from wiretape.db.connection import open_database
from wiretape.db.store import drop_bodies
from wiretape.runs.wording import argument_fields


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
    assert "wiretape replay --call 1 --db /" in page.text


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
    assert 'reasoning Hm 😀! tool call look_up {"q":1}' in page.text


def test_a_stall_is_shaded_whole_even_with_keep_alives_in_it(page_of):
    pings = [Chunk(seconds * 10**6, b": ping\n\n") for seconds in (5, 10, 15)]
    (timeline,) = page_of([*chat.WORDS, *pings], ending=Ending.CLIENT_CLOSED, silence_us=30_000).charts()
    assert (timeline["gap"], timeline["ending"], timeline["end_ms"]) == ([30, 15_000], "client left", 15_030)


def at(*seconds):
    return [Chunk(int(each * 10**6), chat.content("word")) for each in seconds]


def finished(chunks):
    return [*chunks, *(Chunk(chunks[-1].at_us, data) for data in (chat.finish(), chat.usage(), chat.DONE))]


LEFT, PING = {"ending": Ending.CLIENT_CLOSED}, Chunk(10**6, b": ping\n\n")


@pytest.mark.parametrize(
    ("chunks", "options", "seconds", "reason"),
    [
        (at(1, 50), {**LEFT, "silence_us": 20 * 10**6}, [50, 20], "after 20.0 s"),
        (at(40, 41), {"ending": Ending.TIMED_OUT, "silence_us": 500_000}, [41, 0.5], "after 0.5 s"),
        ([PING], {**LEFT, "silence_us": 19 * 10**6}, [0, 20], "after 20.0 s"),
        ([], {**LEFT, "silence_us": 19_990_000}, [0, 20], "after 20.0 s"),
        ([], {**LEFT, "status": None, "silence_us": 19_990_000}, [0, 20], "after 20.0 s"),
        (finished(at(60, 61, 91)), {}, [61, 30], "long_gap"),
        (finished(at(8, 9.5)), {}, [0, 8], "complete"),
        (finished(at(1, 2, 6)), {}, [2, 4], "complete"),
        (at(1, 2), {"ending": Ending.UPSTREAM_CUT, "silence_us": 5 * 10**6}, [2, 5], "was cut"),
        (finished(at(0.1, 0.2)), {}, None, "complete"),
    ],
)
def test_the_timeline_shades_the_silence_that_the_verdict_means(page_of, chunks, options, seconds, reason):
    page = page_of(chunks, **options)
    assert page.charts()[0]["gap"] == (seconds and [1000 * each for each in seconds])
    assert reason in page.text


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
    for side in ("body", "request"):
        assert "was pruned" in visit(f"calls/1/{side}", 410).text


def test_a_packed_call_has_the_same_pages(database, visit):
    chat.store(database, chat.recording(chat.NOTICE))
    paths = ("calls/1", "calls/1/body", "sessions?session=test")
    before = [visit(path).html.partition("<footer")[0] for path in paths]
    invoke("compact", "--older-than", "0s")
    assert visit("/wiretape/chunks.json?_shape=array").response.json() == []
    assert [visit(path).html.partition("<footer")[0] for path in paths] == before
    assert "packed the chunks of 1 call" in visit("/wiretape/chunks").text
    assert "packed the chunks of this call" in visit("/wiretape/calls/1").text


def test_a_turn_shows_what_else_passed_on_its_socket(page_of):
    notes = (
        SocketNote(NoteKind.SENT, 0, data=b"hello"),
        SocketNote(NoteKind.SERVER_CLOSE, 1, data=b"\x03\xf3busy"),
    )
    page = page_of([b"hi"], status=101, headers=(), body=b"", connection="one", notes=notes)
    assert page.rows("socket") == ["client hello", "the server closed code 1011 busy"]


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
    assert "THE END" in visit(page.link("Last")).rows("chunks")[-1]


PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(30_000)).decode()
HISTORIES = {
    "messages": [
        {"role": "user", "content": "Hi"},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm"},
                {"type": "tool_use", "id": "c1", "name": "shell", "input": {"a": 1}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "c1", "content": "Done"},
                {"type": "image", "source": {"media_type": "image/png", "data": PNG}},
            ],
        },
    ],
    "input": [
        {"role": "user", "content": "Hi"},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
        {"type": "custom_tool_call", "call_id": "c1", "name": "shell", "input": '{"a":1}'},
        {"type": "custom_tool_call_output", "call_id": "c1", "output": "Done"},
        {"role": "user", "content": [{"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"}]},
    ],
    "contents": [
        {"role": "user", "parts": [{"text": "Hi"}]},
        {
            "role": "model",
            "parts": [
                {"text": "Hm", "thought": True},
                {"functionCall": {"id": "c1", "name": "shell", "args": {"a": 1}}},
            ],
        },
        {
            "role": "user",
            "parts": [
                {"functionResponse": {"id": "c1", "name": "shell", "response": {"output": "Done"}}},
                {"inlineData": {"mimeType": "image/png", "data": PNG}},
            ],
        },
    ],
}


@pytest.mark.parametrize("key", HISTORIES)
def test_in_each_dialect_the_history_is_told_from_what_is_new(page_of, visit, key):
    page = page_of(body={key: HISTORIES[key]})
    assert (
        "3 earlier parts, sent again user Hi reasoning Hm tool call shell c1 a 1"
        " New since the last answer"
        ' result of shell {"a":1} c1 Done user image/png 29.3 KB answer'
    ) in page.text
    assert f'<img src="data:image/png;base64,{PNG}"' in page.html
    assert PNG[:100] not in page.text
    assert json.loads(visit(page.link("Download the whole request")).html) == {key: HISTORIES[key]}


def test_a_request_that_begins_its_answer_still_shows_its_question(page_of):
    messages = [
        {"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, "abcd", strict=True)
    ]
    assert "New since the last answer user c assistant d" in page_of(body={"messages": messages}).text


def test_a_refusal_and_every_choice_are_shown(page_of):
    pieces = [chat.delta(refusal="I cannot help."), chat.content("Second", 1), chat.content("Third", 2)]
    page = page_of([*pieces, *(chat.finish(index=n) for n in range(3)), chat.DONE])
    assert "refusal I cannot help. choice 2 of 3 Second choice 3 of 3 Third" in page.text


@pytest.mark.skipif(not corpus.CASES, reason="the corpus is absent")
def test_every_part_of_a_real_call_is_on_its_page(database, visit):
    recordings = [case.recording for case in corpus.CASES.values()]
    for call_id, recording in zip(chat.store(database, *recordings), recordings, strict=True):
        html = visit(f"calls/{call_id}").html
        said = text_of(html.partition('id="conversation"')[2].partition("</section>")[0])
        for part in chat.exchange_of(recording).parts:
            fields = argument_fields(part.text) if part.kind == "tool_call" else []
            for text in [text for _, text in fields] or [part.text]:
                assert " ".join(text[:20].split()) in said, recording.uid
            assert (part.name or "") in said, recording.uid
    told = visit("sessions?session=test").text
    for case in corpus.CASES.values():
        assert all(name in told for name in case.expect["tool_calls"] or ())


def test_a_request_of_any_shape_is_shown(page_of):
    messages = [
        {"role": {}, "content": [{}, None], "tool_calls": [1, {"function": 2}]},
        7,
        "lone \ud83d half",
    ]
    assert r"user lone \ud83d half" in page_of(body={"messages": messages, "system": 3}).text
