"""An agent on the OpenAI SDK that takes one turn for each argument, and a provider that keeps its answers.

Run as `python agent.py API MODEL QUESTION...`, where API is chat, responses or socket.
"""

import json
import os
import sys
import uuid


def chat(client, model, questions):
    messages = [{"role": "system", "content": os.environ.get("INSTRUCTIONS", "Be brief.")}]
    for question in questions:
        messages.append({"role": "user", "content": question})
        stream = client.chat.completions.create(model=model, messages=messages, stream=True)
        text = "".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices)
        messages.append({"role": "assistant", "content": text})
        yield text


def responses(client, model, questions):
    previous = {}
    for question in questions:
        *_, last = client.responses.create(model=model, input=question, stream=True, **previous)
        previous = {"previous_response_id": last.response.id}
        yield last.response.output_text


def socket(client, model, questions):
    previous = {}
    with client.responses.connect() as connection:
        for question in questions:
            connection.response.create(model=model, input=question, **previous)
            last = next(event for event in connection if event.type in ("response.completed", "error"))
            assert last.type != "error", last
            previous = {"previous_response_id": last.response.id}
            yield last.response.output_text


def command(api, model="small"):
    """The end of a wiretape command line that runs this agent for three turns."""
    from tests.support.clients import OPENAI_MODULES
    from tests.support.forking import warm_python

    return ["--", warm_python(*OPENAI_MODULES), __file__, api, model, "One?", "Two?", "Three?"]


class Model:
    """Answers "<name> <model> <number of messages so far>", and refuses an id that it did not issue."""

    def __init__(self, name):
        self.name = name
        self.asked = []
        self._lengths = {}

    def answer(self, request):
        from tests.support import chat, dialects
        from tests.support.provider import stream, whole

        asked = json.loads(request.body)
        if "messages" in asked:
            self.asked.append(asked)
            text = f"{self.name} {asked['model']} {len(asked['messages']) - 1}"
            return stream([chat.content(text), chat.finish(), chat.usage(), chat.DONE])
        events = self._events(asked)
        return whole(events[0], "400 Bad Request") if len(events) == 1 else stream(dialects.named(*events))

    def converse(self, connection):
        for message in connection:
            for event in self._events(json.loads(message)):
                connection.send(json.dumps(event))

    def _events(self, asked):
        from tests.support.sockets import responses_events

        self.asked.append(asked)
        items = asked["input"] if isinstance(asked["input"], list) else [{}]
        previous = asked.get("previous_response_id")
        if (previous and previous not in self._lengths) or any("id" in item for item in items):
            return [{"type": "error", "status": 400, "error": {"message": "That id is unknown."}}]
        length = self._lengths.get(previous, 0) + len(items)
        events = responses_events(uuid.uuid4().hex, [f"{self.name} {asked['model']} {length}"])
        events[-1]["response"]["output"] = [events[-2]["item"]]
        self._lengths[events[-1]["response"]["id"]] = length + 1
        return events


if __name__ == "__main__":
    import openai

    api, model, *questions = sys.argv[1:]
    for answer in globals()[api](openai.OpenAI(api_key="made-up-key-1234", max_retries=0), model, questions):
        print(answer, flush=True)
