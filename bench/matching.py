"""How long matching by conversation takes, for a request of 1 MB among 1,000 recordings.

python -m bench.matching

Each figure is CPU time in the matcher, from the request's bytes to its recording and its drift.
"""

import gc
import time

from bench.load import percentile
from tests.support import chat
from wiretape.core.rules import Rules
from wiretape.providers.requests import split_request
from wiretape.replay.matching.keys import Comparison
from wiretape.replay.matching.library import Entry, Library, SplitRequest
from wiretape.replay.matching.matcher import Matcher, MatchOptions

RECORDINGS = 1000
REQUESTS = 200


def lines(size, about):
    return "".join(f"{number:6} of {about}: the current line is plain\n" for number in range(size // 42))


def request(folder, task, turns=0, result_bytes=0, persona=""):
    messages = [
        {"role": "system", "content": f"{persona}\n{lines(20_000, 'rules')}Folder: {folder}"},
        {"role": "user", "content": f"<context>{folder}</context>\n{task}"},
    ]
    for turn in range(turns):
        call = {"id": f"call_{turn}", "function": {"name": "read", "arguments": f'{{"page": {turn}}}'}}
        result = lines(result_bytes, turn) + folder
        messages += [
            {"role": "assistant", "content": "Reading on.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": result},
        ]
    return chat.question(messages=messages)


#: The large request in a folder, and the others by their number.
SHAPES = {
    "200 turns": (lambda at: request(at, "Go", 200, 5000), lambda n: request("/a", f"Task {n}")),
    "1,000 turns": (lambda at: request(at, "Go", 1000, 850), lambda n: request("/a", f"Task {n}")),
    "one question": (lambda at: request(at, lines(10**6, "it")), lambda n: request("/a", f"Task {n}")),
    "one tool result": (lambda at: request(at, "Go", 1, 10**6), lambda n: request("/a", f"Task {n}")),
    "200 turns among rivals": (
        lambda at: request(at, "Go", 200, 5000),
        lambda n: request("/a", "Go", 200 if n < 3 else n % 5, 5000, persona=f"Be {n}"),
    ),
}


def entry_for(number, recording):
    request = SplitRequest(recording.request, split_request(recording.request.body))
    return Entry(number, f"call {number}", recording.session, lambda: recording, lambda: request)


def p99_ms(large, other):
    recordings = [chat.recording(body=other(n)) for n in range(RECORDINGS - 1)]
    recordings.append(chat.recording(body=large("/a")))
    entries = [entry_for(number, recording) for number, recording in enumerate(recordings)]
    library = Library(((entry, entry.load_request()) for entry in entries), Comparison())
    matcher = Matcher(library, MatchOptions(match="conversation"), Rules(), print)
    gc.freeze()
    sent = chat.recording(body=large("/elsewhere")).request
    times = []
    for _ in range(REQUESTS):
        started = time.process_time()
        assert matcher.select(sent).entry is entries[-1]
        times.append((time.process_time() - started) * 1000)
    return len(sent.body), times[0], percentile(times, 99)


def main():
    for name, shape in SHAPES.items():
        size, first, p99 = p99_ms(*shape)
        print(f"{name} ({size / 1e6:.2f} MB): p99 {p99:.1f} ms, and {first:.0f} ms when all its drift is new")


if __name__ == "__main__":
    main()
