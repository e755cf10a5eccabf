import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support import chat
from tests.support.dialects import STREAMS, WHOLE
from tests.support.servers import query
from wiretape.analysis.analyze import analyze
from wiretape.core.recording import Chunk, End, Ending, Mark
from wiretape.core.rules import Rules
from wiretape.db.bodies import load_body_parts, store_body
from wiretape.db.connection import open_database, transaction
from wiretape.db.load import load_analysis, load_recording
from wiretape.db.store import delete_call


def test_recordings_and_analyses_come_back_exactly(database):
    odd = [
        chat.recording([Chunk(None, b"\xff\0")], marks=frozenset([Mark.CAPPED]), machine="web-1"),
        chat.recording(
            [b'data: {"choices":[{"delta":{"content":"\\udc81\\u0000"}}]}\n\n'], body=b'"\\ud83e"'
        ),
        replace(chat.recording([], status=None, body=b""), end=End(Ending.CONNECT_FAILED, 5, "refused")),
    ]
    recordings = [
        replace(each, uid=str(n)) for n, each in enumerate([*STREAMS.values(), *WHOLE.values(), *odd])
    ]
    ids = chat.store(database, *recordings)
    with open_database(database) as connection:
        assert [load_recording(connection, each) for each in ids] == recordings
        assert [load_analysis(connection, each) for each in ids] == [analyze(r, Rules()) for r in recordings]


def test_any_request_body_is_restored_byte_for_byte(database):
    messages = st.lists(st.text(max_size=4) | st.dictionaries(st.just("content"), st.text(max_size=300)))
    documents = st.builds(
        lambda history, indent: json.dumps({"input": history, "messages": history}, indent=indent).encode(),
        messages,
        st.sampled_from([None, 1]),
    )

    @given(documents | st.binary())
    def check(body):
        assert b"".join(load_body_parts(connection, json.dumps(store_body(connection, body)), {})) == body

    with open_database(database, create=True) as connection:
        check()


@pytest.mark.slow
def test_an_agent_that_resends_its_history_takes_under_a_tenth_of_what_it_sent(database):
    words = random.Random(1)
    messages = [{"role": "user", "content": words.randbytes(1000).hex()} for _ in range(200)]
    turns = [chat.recording(body=chat.question(messages=messages[: 2 * turn + 1])) for turn in range(100)]
    chat.store(database, *turns)
    assert database.stat().st_size < sum(len(turn.request.body) for turn in turns) / 10


def test_ids_are_never_reused(database):
    (first,) = chat.store(database, chat.recording())
    with open_database(database) as connection, transaction(connection):
        delete_call(connection, first)
    assert query(database, "SELECT * FROM sessions") == query(database, "SELECT * FROM _parts") == []
    assert chat.store(database, chat.recording()) == [first + 1]


def test_several_can_create_one_database_at_once(database):
    with ThreadPoolExecutor(6) as pool:
        ids = pool.map(lambda _: chat.store(database, chat.recording())[0], range(6))
        assert sorted(ids) == [1, 2, 3, 4, 5, 6]
