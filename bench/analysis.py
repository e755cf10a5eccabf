"""What analysing a chat stream costs beside `json.loads` alone, and how that grows with its size.

python -m bench.analysis

Times are CPU time, the median of several rounds. Exits with 1 if a target is missed.
"""

import json
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from statistics import median

from tests.support import chat, dialects
from wiretape.analysis.analyze import analyze
from wiretape.core.recording import MB, Recording
from wiretape.core.rules import Rules

ROUNDS = 7
MAX_TIMES_JSON = 3
MAX_GROWTH = 13
# A large event needs fresh pages from the kernel where a small one reuses the heap, which nearly doubles its
# cost per byte. Scanning its bytes again with each chunk would give a hundred.
MAX_GROWTH_OF_ONE_EVENT = 25
_WORDS = (" the", " quick", " brown", " föx", ",", " jumps", ".\n")


def chat_events(count: int) -> list[bytes]:
    """Events with the fields that OpenAI sends."""
    fields = {"id": "chatcmpl-" + "x" * 29, "service_tier": "default", "system_fingerprint": "fp_0123456789"}
    deltas = ({"content": _WORDS[number % len(_WORDS)]} for number in range(count))
    choices = ([{"index": 0, "delta": delta, "logprobs": None, "finish_reason": None}] for delta in deltas)
    events = [chat.event(each, "gpt-4.1-2025-04-14", **fields) for each in choices]
    return [*events, chat.finish(), chat.usage(9, count), chat.DONE]


def in_pieces(body: bytes, size: int) -> Recording:
    return chat.recording([body[start : start + size] for start in range(0, len(body), size)], gap_us=10)


def cpu_seconds(job: Callable[[], object]) -> float:
    return median(
        timeit.repeat(job, timer=time.process_time, number=1, repeat=ROUNDS, setup="import gc; gc.enable()")
    )


def analysis_of(recording: Recording) -> Callable[[], object]:
    job = partial(analyze, recording, Rules())
    if (outcome := job().outcome) != "complete":
        sys.exit(f"the benchmark's stream was judged {outcome}")
    return job


def parse_each(payloads: list[str]) -> None:
    for payload in payloads:
        json.loads(payload)


def against_json(label: str, events: list[bytes], recording: Recording) -> bool:
    payloads = [event.partition(b"data: ")[2].decode() for event in events[:-1]]
    ours, bare = cpu_seconds(analysis_of(recording)), cpu_seconds(partial(parse_each, payloads))
    print(f"{label:48} {ours / len(events) * 1e6:5.1f} µs an event, {ours / bare:.2f} times json.loads")
    return ours / bare <= MAX_TIMES_JSON


def growth(label: str, make: Callable[[int], Recording], size: int, limit: int) -> bool:
    small, large = (cpu_seconds(analysis_of(make(each))) for each in (size, 10 * size))
    print(f"{label:48} {small * 1e3:5.1f} ms to {large * 1e3:.1f} ms, {large / small:.1f} times")
    return large / small <= limit


def one_large_event(size: int) -> Recording:
    return in_pieces(chat.content("x" * size) + chat.finish() + chat.DONE, 1024)


def anthropic_stream(count: int) -> tuple[list[bytes], Recording]:
    """Its events are the smallest, so what each costs beyond parsing weighs the most."""
    events = dialects.anthropic_events(dialects.text_block(_WORDS[n % len(_WORDS)] for n in range(count)))
    return events, dialects.like("anthropic", events)


def hostile_text(size: int) -> Recording:
    """Markup, quotes and fences that never close, and a loop that fails at its very end."""
    line = "<think> tag " + "“a '`<|" * 200 + '\n"' + '\\" ' * 300 + "\n"
    return in_pieces(
        chat.content(line * (size // len(line)) + "ab" * 9000 + "c") + chat.finish() + chat.DONE, MB
    )


def main() -> None:
    short, long = chat_events(300), chat_events(20_000)
    met = [
        against_json("300 events, one a chunk", short, chat.recording(short)),
        against_json("20,000 events, one a chunk", long, chat.recording(long)),
        against_json("20,000 events in 4 KB chunks", long, in_pieces(b"".join(long), 4096)),
        against_json("20,000 of Anthropic's events", *anthropic_stream(20_000)),
        growth("hostile text of 100 KB to 1 MB", hostile_text, MB // 10, MAX_GROWTH),
        growth("5,000 to 50,000 events", lambda count: chat.recording(chat_events(count)), 5_000, MAX_GROWTH),
        growth("one event of 1 MB to 10 MB, in 1 KB chunks", one_large_event, MB, MAX_GROWTH_OF_ONE_EVENT),
    ]
    sys.exit(0 if all(met) else "a target was missed")


if __name__ == "__main__":
    main()
