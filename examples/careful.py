"""Asks a question, checks that the whole answer arrived, and tries again if it did not."""

import json
import re

from openai import OpenAI

ATTEMPTS = 3
# A model spells a bracketed phrase over many deltas. One that arrives whole was put there by the server.
NOTICE = re.compile(r"\s*\[\S+ .*\]\s*")


class BrokenAnswerError(Exception):
    pass


def ask_once(client: OpenAI, question: str) -> str:
    messages = [{"role": "user", "content": question}]
    deltas = []
    # The SDK's own iterator hides [DONE], so read the lines instead.
    with client.chat.completions.with_streaming_response.create(
        model="tai-4.1", messages=messages, stream=True
    ) as response:
        for line in response.iter_lines():
            if not line.startswith("data:"):
                continue
            if (data := line.removeprefix("data:").strip()) == "[DONE]":
                break
            event = json.loads(data)
            if event.get("error"):
                raise BrokenAnswerError(event["error"])
            deltas += filter(None, (choice["delta"].get("content") for choice in event["choices"]))
        else:
            raise BrokenAnswerError("the stream stopped before [DONE]")
    if deltas and NOTICE.fullmatch(deltas[-1]):
        raise BrokenAnswerError(deltas[-1])
    return "".join(deltas)


def ask(client: OpenAI, question: str) -> str:
    for _ in range(ATTEMPTS - 1):
        try:
            return ask_once(client, question)
        except BrokenAnswerError:
            continue
    return ask_once(client, question)


if __name__ == "__main__":
    print(ask(OpenAI(), "How do I get a refund?"))
