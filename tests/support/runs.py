"""Agents' runs in OpenAI's chat format, scripted turn by turn."""

import itertools
import json

from tests.support import chat, dialects
from wiretape.core.recording import Ending

_clock = itertools.count()


def said(role, text):
    return {"role": role, "content": text}


class Agent:
    """One conversation. Each call starts a second after the one before it, whichever agent made that."""

    def __init__(self, task, instructions="Be brief.", **fields):
        self.history = [said("system", instructions), said("user", task)]
        self.calls = []
        self.settings = {}
        self.fields = fields

    def ask(self, text):
        self.history.append(said("user", text))
        return self

    def answer(self, text, **usage):
        call = self.send([chat.content(text[:3]), chat.content(text[3:]), chat.finish()], **usage)
        self.history.append(said("assistant", text))
        return call

    def use(self, *tools, **usage):
        """Each tool is a name, its arguments and its result."""
        calls = [
            {"id": f"call_{next(_clock)}", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for name, arguments, _ in tools
        ]
        deltas = [chat.delta(tool_calls=[{"index": index, **call}]) for index, call in enumerate(calls)]
        call = self.send([*deltas, chat.finish("tool_calls")], **usage)
        self.history.append({"role": "assistant", "tool_calls": calls})
        for sent, (_, _, result) in zip(calls, tools, strict=True):
            self.history.append({"role": "tool", "tool_call_id": sent["id"], "content": result})
        return call

    def fail(self):
        return self._record(chat.WORDS, ending=Ending.UPSTREAM_CUT)

    def send(self, chunks, tokens=9, cached=None):
        usage = {"prompt_tokens": tokens, "completion_tokens": 3}
        if cached is not None:
            usage["prompt_tokens_details"] = {"cached_tokens": cached}
        return self._record([*chunks, chat.event([], usage=usage), chat.DONE])

    def _record(self, chunks, **more):
        body = {"model": "tai-4.1", "stream": True, "messages": self.history, **self.settings}
        started_us = chat.STARTED_US + next(_clock) * 1_000_000
        self.calls.append(chat.recording(chunks, body=body, started_us=started_us, **self.fields, **more))
        return self.calls[-1]


def anthropic_call(messages, *blocks, reason="end_turn", **fields):
    return chat.recording(
        dialects.anthropic_events(*blocks, reason=reason),
        url="https://llm.invalid/v1/messages",
        body=chat.question(messages=messages),
        started_us=chat.STARTED_US + next(_clock) * 1_000_000,
        **fields,
    )


def asking_about(image, **fields):
    """The same question and prefill, whatever the image."""
    source = {"type": "base64", "media_type": "image/png", "data": f"iVBORw0KGgo{image}"}
    asked = said("user", [{"type": "image", "source": source}, {"type": "text", "text": "What is it?"}])
    return anthropic_call([asked, said("assistant", "{")], dialects.text_block(['"a": 1}']), **fields)


#: What `interleaved` answers with, in order.
BLOCKS = (
    "Hm, first.",
    "Let me look.",
    "web_search",
    "Found it",
    "Hm, second.",
    "It is Oslo.",
    "os.remove(x)",
)


def interleaved(**fields):
    def thinking(text):
        return [{"type": "thinking", "thinking": ""}, {"type": "thinking_delta", "thinking": text}]

    def tool(kind, name, arguments):
        opening = {"type": kind, "id": f"id_{name}", "name": name, "input": {}}
        return [opening, {"type": "input_json_delta", "partial_json": json.dumps(arguments)}]

    found = [{"type": "web_search_result", "title": "Found it", "url": "https://a.invalid"}]
    return anthropic_call(
        [said("user", "Where?")],
        thinking("Hm, first."),
        dialects.text_block(["Let me", " look."]),
        tool("server_tool_use", "web_search", {"query": "capital"}),
        [{"type": "web_search_tool_result", "tool_use_id": "id_web_search", "content": found}],
        thinking("Hm, second."),
        dialects.text_block(["It is", " Oslo."]),
        tool("tool_use", "write", {"path": "a.py", "edits": [{"code": 'if x == "é":\n    os.remove(x)'}]}),
        reason="tool_use",
        **fields,
    )


def in_order(texts, page):
    places = [page.index(text) for text in texts]
    return places == sorted(places)
