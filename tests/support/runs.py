"""Agents' runs in OpenAI's chat format, scripted turn by turn."""

import itertools
import json

from tests.support import chat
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
