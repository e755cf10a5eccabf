"""Precision and recall of the notice rule on the model-labelled sets in tests/analysis/labelled.

python -m bench.notices [--mistakes]

A case has a `format`, the `text` that the model wrote, which is cut into deltas of that format's usual
size, and `then`, deltas that follow as they are. `usage` says that an OpenAI-format stream reports it.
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
BATCHES = ("first", "second")

# As tokenizers cut: a short word with its leading space, two ideographs, or a run of punctuation.
_TOKEN = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]{1,2}| ?[^\W\d_]{1,7}|\d{1,3}| ?[^\w\s]+\n*|\s+|.")
_TOKENS_PER_DELTA = {"tai": 1, "openai": 1, "anthropic": 5, "coarse": 12, "gemini": 16}


def as_recording(case: dict) -> Recording:
    kind = case["format"]
    tokens = _TOKEN.findall(case["text"])
    deltas = [*map("".join, batched(tokens, _TOKENS_PER_DELTA[kind])), *case.get("then", ())]
    if kind in ("anthropic", "gemini"):
        chunks = dialects.anthropic_events(dialects.text_block(deltas))
        if kind == "gemini":
            chunks = [chat.sse(payload) for payload in dialects.gemini_payloads(deltas)]
        return chat.recording(chunks, url=dialects.STREAMS[kind].request.url, body={"model": kind})
    model = "tai-4.1" if kind == "tai" else "other"
    chunks = [chat.event([{"delta": {"content": delta}}], model) for delta in deltas]
    chunks.append(chat.event([{"delta": {}, "finish_reason": "stop"}], model))
    chunks += [*[chat.usage()] * case.get("usage", False), chat.DONE]
    return chat.recording(chunks, body=chat.question(model=model))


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
