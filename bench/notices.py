"""Precision and recall of the notice rule on the model-labelled sets in tests/analysis/labelled.

python -m bench.notices [--mistakes]

A case has a `format`, the `text` that the model wrote, which is cut into deltas of that format's usual
size, and `then`, deltas that follow as they are. `usage` says that the response reports it. In OpenAI's
format, `stop` can be "with the text" or "none", and `other_id` gives the last delta an id of its own.
"""

import argparse
import json
import re
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

from tests.support import chat, dialects
from wiretape.analysis.analyze import analyze
from wiretape.core.recording import Recording
from wiretape.core.rules import Rules

FOLDER = Path(__file__).parents[1] / "tests" / "analysis" / "labelled"
BATCHES = ("shapes", "brackets")

# As tokenizers cut: a short word with its leading space, two ideographs, or a run of punctuation.
_TOKEN = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]{1,2}| ?[^\W\d_]{1,7}|\d{1,3}| ?[^\w\s]+\n*|\s+|.")
_TOKENS_PER_DELTA = {"tai": 1, "openai": 1, "anthropic": 5, "coarse": 12, "gemini": 16}


def as_recording(case: dict) -> Recording:
    kind = case["format"]
    tokens = _TOKEN.findall(case["text"])
    deltas = [*map("".join, batched(tokens, _TOKENS_PER_DELTA.get(kind, 10_000))), *case.get("then", ())]
    model = "tai-4.1" if kind == "tai" else "other"
    asked = chat.question(case.get("prompt", "Why?"), model=model)
    if kind == "whole":
        choice = {"message": {"content": "".join(deltas)}, "finish_reason": "stop"}
        usage = {"usage": {"prompt_tokens": 9, "completion_tokens": 9}} if case.get("usage") else {}
        return chat.recording([json.dumps({"choices": [choice], **usage}).encode()], body=asked, headers=())
    if kind == "anthropic":
        chunks = dialects.anthropic_events(dialects.text_block(deltas))
        if not case.get("usage"):
            chunks = [re.sub(rb'"output_tokens":\d+', b'"output_tokens":0', chunk) for chunk in chunks]
    elif kind == "gemini":
        chunks = [chat.sse(payload) for payload in dialects.gemini_payloads(deltas)]
    else:
        return chat.recording(_chat_chunks(deltas, model, case), body=asked)
    return chat.recording(chunks, url=dialects.STREAMS[kind].request.url, body=asked)


def _chat_chunks(deltas: list[str], model: str, case: dict) -> list[bytes]:
    chunks = [chat.event([{"delta": {"content": delta}}], model) for delta in deltas[:-1]]
    reason = "stop" if case.get("stop") == "with the text" else None
    identity = {"id": "other"} if case.get("other_id") else {}
    chunks.append(
        chat.event([{"delta": {"content": deltas[-1]}, "finish_reason": reason}], model, **identity)
    )
    if "stop" not in case:
        chunks.append(chat.event([{"delta": {}, "finish_reason": "stop"}], model))
    return [*chunks, *[chat.usage()] * case.get("usage", False), chat.DONE]


def judged(batch: str, label: str) -> Iterator[tuple[str | None, dict]]:
    """Each case, after the flag that it got."""
    for line in (FOLDER / f"{batch}-{label}.jsonl").read_bytes().splitlines():
        case = json.loads(line)
        result = analyze(as_recording(case), Rules())
        yield next((flag for flag in (result.outcome, *result.warnings) if "notice" in flag), None), case


def table_rows(batch: str) -> Iterator[str]:
    notices, honest = ([flag for flag, _ in judged(batch, label)] for label in ("notices", "honest"))
    for flags in (["notice"], ["notice", "possible_notice"]):
        found, false = (sum(flag in flags for flag in each) for each in (notices, honest))
        counted = " or ".join(f"`{flag}`" for flag in flags)
        yield (
            f"| {batch} | {counted} | {found} of {len(notices)} | {false} of {len(honest)} "
            f"| {found / (found + false):.0%} | {found / len(notices):.0%} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mistakes", action="store_true", help="also list the cases judged wrongly")
    mistakes = parser.parse_args().mistakes
    print("| set | counted as flagged | notices flagged | honest answers flagged | precision | recall |")
    print("|---|---|---|---|---|---|")
    for batch in BATCHES:
        print(*table_rows(batch), sep="\n")
    for batch in BATCHES if mistakes else ():
        for label, right in (("notices", "notice"), ("honest", None)):
            for flag, case in judged(batch, label):
                if flag != right:
                    ending = (case["text"][-40:], *case.get("then", ()))
                    print(f"{batch} {label}, judged {flag or 'complete'}: {case['format']} {ending}")


if __name__ == "__main__":
    main()
