"""WebSockets and the guard, with the features that were built beside them."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace
from websockets.sync.client import connect

from tests.support import chat, sockets
from tests.support.command import calls, invoke
from tests.support.raw import fetch
from tests.support.turns import ASK, CREATE, LIVE, REALTIME, RESPONSES, split
from wiretape.core.recording import GuardAction
from wiretape.db.connection import open_database
from wiretape.db.load import load_recording
from wiretape.replay.matching.misses import Miss


def asking(path, instructions, question="Why?"):
    if path == RESPONSES:
        return [{**CREATE, "model": "gpt-5", "instructions": instructions, "input": question}]
    if path == REALTIME:
        item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": question}]}
        setup = {"type": "session.update", "session": {"instructions": instructions}}
        return [setup, {"type": "conversation.item.create", "item": item}, CREATE]
    setup = {"model": "models/gemini-live", "systemInstruction": {"parts": [{"text": instructions}]}}
    return [{"setup": setup}, json.loads(json.dumps(ASK).replace("Why?", question))]


ANSWERS = {
    RESPONSES: sockets.responses_events(1),
    REALTIME: sockets.realtime_events(1),
    LIVE: sockets.live_events(),
}


def turn(path, sent=None, answer=None):
    (call,) = split(path, *(sent or asking(path, "It is Monday.")), answer or ANSWERS[path])
    return replace(call, uid="turn", started_us=chat.STARTED_US)


def guarded(call, action):
    return replace(call, end=replace(call.end, guard=action))


def answered(replay, path, sent, is_last):
    with connect(sockets.socket_url(replay.url, path)) as connection:
        for message in sent:
            connection.send(json.dumps(message))
        heard = []
        while not (heard and is_last(heard[-1])):
            heard.append(json.loads(connection.recv(30)))
        return heard


def is_error(message):
    return "error" in message


@pytest.mark.parametrize("path", ANSWERS)
def test_a_typed_turn_matches_by_conversation_and_another_question_does_not(serve, path):
    def is_last(message):
        return is_error(message) or message == ANSWERS[path][-1]

    replay = serve(turn(path), match="conversation")
    assert answered(replay, path, asking(path, "It is Friday."), is_last)[-1] == ANSWERS[path][-1]
    assert [(each.place, each.sent) for each in replay.player.drift] == [("instructions", ("It is Friday.",))]
    assert is_error(answered(replay, path, asking(path, "It is Monday.", "How?"), is_last)[-1])


def test_other_speech_does_not_match_by_conversation(serve):
    def speech(audio):
        return [{"type": "input_audio_buffer.append", "audio": audio}, CREATE]

    replay = serve(turn(REALTIME, speech("AAAA")), match="conversation")
    answered(replay, REALTIME, speech("BBBB"), is_error)
    assert [event for event in replay.events if isinstance(event, Miss)]


@pytest.mark.parametrize("path", [REALTIME, LIVE])
def test_the_guard_keeps_a_notice_in_a_spoken_answer_from_the_app(serve, path):
    answer = json.loads(json.dumps(ANSWERS[path]).replace(" blue.", chat.NOTICE_TEXT))
    replay = serve(turn(path, answer=answer), guard="retry")
    *text, error = map(json.dumps, answered(replay, path, asking(path, "It is Monday."), is_error))
    assert (" sky" in "".join(text), chat.NOTICE_TEXT in "".join(text)) == (True, False)
    assert "gave no whole answer" in error


def test_the_guard_refuses_an_unstreamed_notice(serve):
    message = {"role": "assistant", "content": chat.NOTICE_TEXT}
    noticed = {"object": "chat.completion", "choices": [{"message": message, "finish_reason": "stop"}]}
    asked, headers = chat.question(stream=False), [("Content-Type", "application/json")]
    replay = serve(chat.recording([json.dumps(noticed).encode()], body=asked, headers=headers), guard="error")
    wire = fetch(replay.url, asked)
    assert (wire.status, wire.error.endswith("a failure notice.")) == (502, True)


@pytest.mark.parametrize("path", ANSWERS)
def test_a_compacted_turn_is_unchanged_and_can_be_read_and_compared(database, path):
    recorded = turn(path)
    (call_id,) = chat.store(database, recorded)
    invoke("export", "-o", "before.jsonl")
    assert "Packed 1 call" in invoke("compact").stdout
    with open_database(database) as connection:
        assert load_recording(connection, call_id) == recorded
    assert "The runs are alike" in invoke("diff", "test", "before.jsonl").stdout
    assert sockets.TEXT in invoke("show", "--session", "test").stdout


@pytest.mark.parametrize("name", ["run.jsonl", "run.har"])
def test_what_the_guard_did_survives_an_export(database, name):
    broken = guarded(turn(RESPONSES, answer=ANSWERS[RESPONSES][:5]), GuardAction.RAISED)
    retried = guarded(chat.recording(chat.NOTICE), GuardAction.RETRIED)
    chat.store(database, retried, chat.recording(started_us=chat.STARTED_US + 10**6), broken)
    invoke("export", "-o", name)
    invoke("import", name, "--db", "other.db")
    assert {
        call["outcome"]: (call["guard"], bool(call["retry_of"])) for call in calls("--db", "other.db")
    } == {
        "notice": ("retried", False),
        "complete": (None, True),
        "client_aborted": ("raised", False),
    }


def test_a_transcript_and_a_page_say_what_the_guard_did(database):
    chat.store(database, guarded(chat.recording(chat.NOTICE), GuardAction.RAISED))
    invoke("export", "-o", "run.html")
    for told in (invoke("show", "--session", "test").stdout, Path("run.html").read_text()):
        assert "the guard raised" in " ".join(told.split())
