"""Links where the provider keeps the history: on a socket, in a stored conversation, or in a thread."""

import random

import pytest
from msgspec.structs import replace

from tests.db.test_links import stored_links
from tests.support import chat, dialects, sockets
from tests.support.rarer_dialects import rarer, run
from tests.support.turns import CREATE, LIVE, REALTIME, SETUP, split

INTERRUPTED = [*sockets.live_events()[:2], {"serverContent": {"interrupted": True, "turnComplete": True}}]


@pytest.fixture(params=["in order", "backwards", "shuffled"])
def links(request, tmp_path):
    """Each call's previous and retry_of, as places among the calls, which are made a second apart."""

    def stored(*calls):
        calls = [replace(call, uid=f"u{n}", started_us=n * 10**6) for n, call in enumerate(calls)]
        orders = {"backwards": calls[::-1], "shuffled": random.Random(1).sample(calls, len(calls))}
        chat.store(tmp_path / "links.db", *orders.get(request.param, calls))
        return stored_links(tmp_path / "links.db", calls)

    return stored


def realtime_typed(text, status="completed", **response):
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
    asked = {"type": "conversation.item.create", "item": item}, CREATE | {"response": response}
    return split(REALTIME, *asked, sockets.realtime_events(1, status))[0]


def realtime_spoken(audio, status="completed"):
    speech = {"type": "input_audio_buffer.append", "audio": audio}
    return split(REALTIME, speech, sockets.realtime_events(1, status))[0]


def live_typed(text, answer=None):
    return split(LIVE, SETUP, {"realtimeInput": {"text": text}}, answer or sockets.live_events())[0]


def live_spoken(audio, answer=None):
    speech = {"realtimeInput": {"audio": {"data": audio, "mimeType": "audio/pcm"}}}
    return split(LIVE, SETUP, speech, answer or sockets.live_events())[0]


def mistral(path, text, conversation="conv_1", *, cut=False):
    events = dialects.named(
        {"type": "conversation.response.started", "conversation_id": conversation},
        {"type": "message.output.delta", "content": "Yes."},
        {"type": "conversation.response.done", "usage": {"prompt_tokens": 9}},
    )
    url, body = f"{dialects.HOST}/v1/conversations{path}", {"inputs": text, "stream": True}
    return rarer("mistral-conversations", events[:-1] if cut else events, url=url, body=body)


def assistant(path, status="completed", thread="thread_1", **fields):
    events = [chat.sse(run(each, thread_id=thread), f"thread.run.{each}") for each in ("queued", status)]
    url, body = f"{dialects.HOST}/v1/threads{path}", {"assistant_id": "asst_1", "stream": True, **fields}
    return rarer("openai-assistants", events, url=url, body=body)


@pytest.mark.parametrize(("typed", "failure"), [(realtime_typed, "failed"), (live_typed, INTERRUPTED)])
def test_a_turn_goes_on_from_the_one_before_on_its_own_socket(links, typed, failure):
    elsewhere = replace(typed("Why?"), connection="another")
    calls = typed("Hello"), typed("Why?", failure), elsewhere, typed("Why?"), typed("Thanks")
    assert links(*calls) == [(None, None), (0, None), (None, None), (0, 1), (3, None)]


@pytest.mark.parametrize(("spoken", "cut_in"), [(realtime_spoken, "cancelled"), (live_spoken, INTERRUPTED)])
def test_to_speak_over_an_answer_is_no_retry(links, spoken, cut_in):
    calls = spoken("AAAA"), spoken("BBBB", cut_in), spoken("CCCC")
    assert links(*calls) == [(None, None), (0, None), (1, None)]


def test_a_realtime_response_outside_the_conversation_is_no_turn_of_it(links):
    calls = realtime_typed("Hello"), realtime_typed("Rate it", conversation="none"), realtime_typed("Why?")
    assert links(*calls) == [(None, None), (None, None), (0, None)]


def test_a_mistral_conversation_is_followed_from_the_answer_that_names_it(links):
    calls = mistral("", "Hello"), mistral("", "Hello", "conv_2"), mistral("/conv_1", "Why?", cut=True)
    calls += mistral("/conv_1", "Why?"), mistral("/conv_2", "Why?", "conv_2")
    assert links(*calls) == [(None, None), (None, None), (0, None), (0, 2), (1, None)]


def test_a_mistral_restart_begins_another_conversation(links):
    calls = mistral("", "Hello"), mistral("/conv_1/restart", "Hi", "conv_2")
    calls += mistral("/conv_1", "Why?"), mistral("/conv_2", "How?", "conv_2")
    assert links(*calls) == [(None, None), (None, None), (0, None), (1, None)]


def test_the_same_words_are_no_retry_once_the_conversation_has_moved_on(links):
    calls = mistral("/conv_1", "Go on", cut=True), mistral("/conv_1", "Why?"), mistral("/conv_1", "Go on")
    assert links(*calls) == [(None, None), (0, None), (1, None)]


def test_an_assistants_thread_is_followed_through_its_runs_and_tool_outputs(links):
    asked = {"messages": [{"role": "user", "content": "Why?"}]}
    outputs = {"tool_outputs": [{"tool_call_id": "call_1", "output": "sunny"}]}
    submit = "/thread_1/runs/run_1/submit_tool_outputs"
    calls = assistant("/runs", thread="thread_1", **asked), assistant("/thread_2/runs", thread="thread_2")
    calls += assistant(submit, "failed", **outputs), assistant(submit, **outputs), assistant("/thread_1/runs")
    assert links(*calls) == [(None, None), (None, None), (0, None), (0, 2), (3, None)]


def test_a_run_without_messages_is_no_retry_since_its_thread_may_have_new_ones(links):
    calls = assistant("/thread_1/runs", "failed"), assistant("/thread_1/runs")
    assert links(*calls) == [(None, None), (0, None)]
