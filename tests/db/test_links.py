import random

import pytest
from msgspec.structs import replace

from tests.support import chat, dialects
from tests.support.runs import Agent, said
from wiretape.core.recording import GuardAction
from wiretape.core.rules import Rules
from wiretape.db.connection import open_database, transaction
from wiretape.db.judging import reanalyze
from wiretape.db.runs import load_run, read_run
from wiretape.db.store import delete_call


@pytest.fixture
def path(tmp_path):
    return tmp_path / "links.db"


def stored_links(path, calls):
    """Each call's previous and retry_of, as places in `calls`."""
    with open_database(path) as connection:
        rows = {row["uid"]: row for row in connection.execute("SELECT * FROM calls")}
    places = {rows[call.uid]["id"]: place for place, call in enumerate(calls)}
    return [(places.get(rows[c.uid]["previous"]), places.get(rows[c.uid]["retry_of"])) for c in calls]


def links(path, *calls):
    chat.store(path, *calls)
    return stored_links(path, calls)


def tangled():
    """Two conversations that give the same answers, one of which has to try three times."""
    one, other = Agent("Is it red?"), Agent("Is it blue?")
    calls = [one.answer("Yes."), other.answer("Yes."), one.ask("Sure?").fail()]
    calls += [other.ask("Sure?").answer("Yes."), one.fail(), one.answer("Yes.")]
    calls += [other.ask("Why?").answer("So."), one.ask("Why?").answer("So.")]
    return calls, [(None, None), (None, None), (0, None), (1, None), (0, 2), (0, 4), (3, None), (5, None)]


@pytest.mark.parametrize("seed", range(8))
def test_calls_get_the_same_links_in_whatever_order_they_are_stored(path, seed):
    calls, expected = tangled()
    chat.store(path, *(random.Random(seed).sample(calls, len(calls)) if seed else calls))
    assert stored_links(path, calls) == expected


def test_calls_that_are_not_stored_get_the_same_links():
    calls, expected = tangled()
    assert [(call.previous, call.retry_of) for call in read_run(enumerate(calls), Rules())] == expected


def test_calls_from_before_there_were_links_are_linked_when_read_and_by_reanalysis(path):
    calls, expected = tangled()
    ids = chat.store(path, *calls)
    with open_database(path) as connection:
        connection.executescript("DELETE FROM _links; UPDATE calls SET previous = NULL, retry_of = NULL")
        assert [call.previous for call in load_run(connection, ids, Rules())][2:] == [1, 2, 1, 1, 4, 6]
        assert reanalyze(connection, ids, Rules()).changed == 0
    assert stored_links(path, calls) == expected


def test_identical_conversations_each_go_on_from_an_answer_of_their_own(path):
    twins = [Agent("Hello"), Agent("Hello")]
    calls = [twin.answer("Hi.") for twin in twins] + [twin.ask("More").answer("No.") for twin in twins]
    assert {previous for previous, _ in links(path, *calls)[2:]} == {0, 1}


def test_a_history_that_the_client_rewrites_is_still_continued(path):
    agent = Agent("Fix it")
    agent.use(("read", {"path": "a"}, "long"))
    agent.use(("read", {"path": "a"}, "longer"))
    agent.history[0] = said("system", "It is another day.")
    agent.history[3]["content"] = "[cleared]"
    agent.history[4]["tool_calls"][0]["function"]["arguments"] = '{"path":"a"}'
    agent.answer("Fixed.")
    del agent.history[1:4]
    agent.ask("Thanks").answer("Welcome.")
    assert [previous for previous, _ in links(path, *agent.calls)] == [None, 0, 1, 2]


def test_a_short_answer_among_examples_and_another_session_link_nothing(path):
    agent, taught, elsewhere = Agent("Is it red?"), Agent("Is it wet?"), Agent("Is it red?", session="other")
    for each in taught, elsewhere:
        each.history.append(said("assistant", "Yes."))
    calls = agent.answer("Yes."), taught.ask("And now?").answer("No."), elsewhere.ask("Sure?").answer("No.")
    assert links(path, *calls) == [(None, None)] * 3


def test_a_retry_follows_a_failure_closely_and_need_not_stream(path):
    def at(seconds, chunks, prompt="Why?", **fields):
        started_us = chat.STARTED_US + round(seconds * 1e6)
        return chat.recording(chunks, body=chat.question(prompt, **fields), started_us=started_us)

    calls = [at(0, chat.WORDS), at(1, chat.HEALTHY, "How?"), at(2, chat.HEALTHY, stream=False)]
    calls += [at(3, chat.HEALTHY), at(4, chat.WORDS), at(700, chat.HEALTHY)]
    assert [retry_of for _, retry_of in links(path, *calls)] == [None, None, 0, None, None, None]


def test_responses_are_chained_by_their_ids(path):
    def response(number, **fields):
        done = {"type": "response.completed", "response": {"id": f"resp_{number}", "output": []}}
        body = {"model": "m", "input": "Go on", **fields}
        url = "https://llm.invalid/v1/responses"
        return chat.recording(dialects.named(done), url=url, body=body, started_us=chat.STARTED_US + number)

    calls = response(0), response(1), response(2, previous_response_id="resp_0")
    calls += response(3, conversation="conv_1"), response(4, conversation={"id": "conv_1"})
    assert [previous for previous, _ in links(path, *calls)] == [None, None, 0, None, 3]


def test_a_deleted_call_leaves_no_link_to_it(path):
    calls, _ = tangled()
    ids = chat.store(path, *calls)
    with open_database(path) as connection, transaction(connection):
        delete_call(connection, ids[0])
        delete_call(connection, ids[2])
        assert connection.execute("PRAGMA foreign_key_check").fetchall() == []
    assert stored_links(path, calls[4:6]) == [(None, None), (None, 0)]


@pytest.mark.parametrize("task", ["Task {}", "The same task"])
@pytest.mark.slow
def test_the_work_for_a_call_does_not_grow_with_its_session(path, task):
    def steps_for(count):
        calls = []
        for number in range(count):
            agent = Agent(task.format(len(done) + number))
            calls += agent.fail(), agent.answer("Yes."), agent.ask("Sure?").answer("Yes.")
        done.extend(range(count))
        steps = []
        with open_database(path, create=True) as connection, transaction(connection):
            connection.set_progress_handler(lambda: steps.append(1), 100)
            for call in calls:
                chat.add_call(connection, call, chat.analyze(call, Rules()))
        return len(steps)

    done = []
    steps_for(70)
    early = steps_for(20)
    steps_for(140)
    assert steps_for(20) < 1.3 * early


def sent(at_ms, chunks, tags=(), **guarded):
    """A call of half a second, always with the same request."""
    call = chat.recording(chunks, started_us=chat.STARTED_US + at_ms * 1000, tags=tags)
    return replace(call, end=replace(call.end, at_us=500_000, **guarded))


def test_the_guards_attempts_are_not_healed_by_another_callers_answer(path):
    first = sent(0, chat.WORDS, guard=GuardAction.RETRIED, attempt=1, attempt_group="a")
    again = sent(800, chat.WORDS, guard=GuardAction.RAISED, attempt=2, attempt_group="a")
    others = [sent(at_ms, chat.HEALTHY, attempt=1) for at_ms in (100, 600)]
    assert [retry_of for _, retry_of in links(path, first, *others, again)] == [None, None, None, 0]


@pytest.mark.parametrize(
    ("at_ms", "tags", "retry_of"), [(600, (), 0), (100, (), None), (600, (("user", "b"),), None)]
)
def test_no_retry_is_guessed_between_calls_that_overlap_or_differ_in_their_tags(path, at_ms, tags, retry_of):
    assert links(path, sent(0, chat.WORDS), sent(at_ms, chat.HEALTHY, tags))[1][1] == retry_of
