"""From an incident to a regression test.

tapes/incident.jsonl is a made-up call that ended in a notice, and its healthy retry. It was recorded with
`wiretape record` and saved with `wiretape export`.
"""

import pytest
from openai import OpenAI

from examples import careful, careless

QUESTION = "How do I get a refund?"
ANSWER = "Choose Return item."


@pytest.mark.wiretape("tapes/incident.jsonl")
def test_the_careless_client_reproduces_the_incident(wiretape):
    assert careless.ask(OpenAI(), QUESTION) == "Choose[Generation timed out]"
    assert [call.outcome for call in wiretape.calls] == ["notice"]


@pytest.mark.wiretape("tapes/incident.jsonl", strict=True)
def test_the_careful_client_retries(wiretape):
    assert careful.ask(OpenAI(), QUESTION) == ANSWER
    assert [call.outcome for call in wiretape.calls] == ["notice", "complete"]


@pytest.mark.wiretape("tapes/healthy.jsonl", fault="end@2")
def test_the_careful_client_also_retries_a_stream_without_done():
    assert careful.ask(OpenAI(), QUESTION) == ANSWER
