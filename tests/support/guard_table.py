"""The table of clients against failures: each client meets each way in which its format can break."""

import json
import os
import re
import subprocess
import tempfile
from collections import Counter
from typing import NamedTuple

from tests.support import chat
from tests.support.dialects import PIECES, STREAMS, TEXT, aws_frames, compress_pieces, dumps, named
from tests.support.provider import CLOSE, Provider, stream, whole
from tests.support.rarer_dialects import RARER_STREAMS, interaction_event
from tests.support.servers import Running

MESSAGE = "The servers are melting"
CODE = "engine_melted"
ATTEMPTS = 2
_NOTICES = (chat.NOTICE_TEXT.encode(), rb"\n\nError: the upstream went away")
_ERROR = {"message": MESSAGE, "code": CODE, "type": "server_error"}
_GOOGLE_ERROR = {"error": {"code": 503, "message": MESSAGE, "status": "UNAVAILABLE"}}
_ANTHROPIC_ERROR = {"type": "error", "error": {"type": CODE, "message": MESSAGE}}
_FAILED = {"id": "resp_1", "status": "failed", "output": [], "error": {"code": CODE, "message": MESSAGE}}
_AWS_ERRORS = {"exception": aws_frames(("throttlingException", {"message": MESSAGE}))}
_OPENAI_ERRORS = {
    "error object": [chat.sse({"error": _ERROR})],
    "error line": [b"error: " + dumps(_ERROR) + b"\n\n", chat.DONE],
    "flat error": [chat.sse({"object": "error", **_ERROR}), chat.DONE],
    "bare JSON": [dumps({"error": _ERROR}) + b"\n"],
}
#: What follows the first words, in each of the ways that a format's servers report an error.
_ERRORS = {
    "openai-chat": _OPENAI_ERRORS
    | {
        "error in a choice": [
            chat.event([{"index": 0, "delta": {}, "finish_reason": "error", "error": _ERROR}]),
            chat.DONE,
        ],
        "error beside the choices": [chat.event([], error={"code": 502, "message": MESSAGE}), chat.DONE],
    },
    "openai-completions": _OPENAI_ERRORS,
    "openai-responses": {
        "response.failed": named({"type": "response.failed", "sequence_number": 9, "response": _FAILED}),
        "flat error": named({"type": "error", "sequence_number": 9, "code": CODE, "message": MESSAGE}),
        "error object": named({"type": "error", "sequence_number": 9, "error": _ERROR}),
    },
    "anthropic": {"error event": named(_ANTHROPIC_ERROR), "unnamed error": [chat.sse(_ANTHROPIC_ERROR)]},
    "gemini": {"error object": [chat.sse(_GOOGLE_ERROR)], "bare JSON": [dumps(_GOOGLE_ERROR, indent=2)]},
    "gemini-interactions": {
        "error event": [interaction_event("error", error=_ERROR), chat.DONE],
    },
    "cohere": {
        "ERROR": [
            *named({"type": "message-end", "delta": {"finish_reason": "ERROR", "error": MESSAGE}}),
            chat.DONE,
        ]
    },
    "cohere-v1": {
        "ERROR": [dumps({"event_type": "stream-error", "finish_reason": "ERROR", "err": MESSAGE}) + b"\n"]
    },
    "mistral-conversations": {
        "error event": named({"type": "conversation.response.error", "code": 500, "message": MESSAGE})
    },
    "ollama": {"error line": [dumps({"error": MESSAGE}) + b"\n"]},
    "bedrock": _AWS_ERRORS,
    "bedrock-text": _AWS_ERRORS,
}
#: Their SDKs raise on no event, so they get the error and then a broken connection.
_CUT = ("gemini-interactions", "cohere", "cohere-v1", "mistral-conversations")


class Case(NamedTuple):
    client: str
    mode: str
    name: str
    #: What the provider does at each attempt. The last is repeated.
    scripts: list
    #: What the client's error has to say, or None if the client is to get the whole text.
    says: tuple | None
    requests: int


def cases_of(client, dialect, mode):
    sample = (STREAMS | RARER_STREAMS)[dialect]
    events = [chunk.data for chunk in sample.chunks]
    if dialect == "mistral-conversations":
        events = [event.replace(b'"content"', b'"id":"msg_1","content"') for event in events]
    headers = (sample.response.headers[0], chat.SSE[1])
    attempts = ATTEMPTS if mode == "retry" and dialect != "mistral-conversations" else 1
    # No text of a binary stream can be found, and none is needed: they begin with theirs.
    begun = next((number for number, event in enumerate(events, 1) if PIECES[1].encode() in event), 2)
    words, own = events[:begun], ("wiretape: call",)

    def case(name, *scripts, says, requests=attempts):
        shows_message = says and dialect not in _CUT and client != "vercel_google"
        return Case(client, mode, name, list(scripts), says if shows_message else says and (), requests)

    def sent(steps, **options):
        return stream(steps, **{"headers": headers, **options})

    yield case("healthy", sent(events), says=None, requests=1)
    yield case("empty", sent([]), says=own)
    yield case("early end", sent(words), says=own)
    yield case("cut in an event", sent([*words, events[begun][:30]], end=CLOSE), says=own)
    gzipped = (*headers, ("Content-Encoding", "gzip"))
    yield case("gzip", sent(compress_pieces(words, "gzip"), headers=gzipped), says=own)
    if any(PIECES[-1].encode() in event for event in events):
        for notice in () if dialect.startswith("bedrock") else _NOTICES:
            noticed = [event.replace(PIECES[-1].encode(), notice) for event in events]
            yield case("notice", sent(noticed), says=own)
    for name, ending in _ERRORS[dialect].items():
        says = (MESSAGE, CODE) if CODE.encode() in ending[0] else (MESSAGE,)
        yield case(name, sent([*words, *ending]), says=says)
    yield case("unstreamed error", whole({"error": _ERROR}), says=(MESSAGE,))
    if attempts > 1:
        yield case("healed", sent(words), sent(events), says=None)
        if b"data: " in events[0]:
            garbled = [*words, b'data: {"te\n\n', *events[begun:]]
            yield case("garbled, then healed", sent(garbled), sent(events), says=None)
        refusal = whole({"error": _ERROR}, "503 Service Unavailable")
        yield case("503 after a break", sent(words), refusal, says=(MESSAGE,))
    # AWS's framing has no keep-alive.
    if attempts > 1 and not dialect.startswith("bedrock"):
        paced = [step for event in events for step in (3 / len(events), event)]
        yield case("slow and impatient", sent(paced), says=None, requests=1)


class GuardTable:
    """A provider, and a recorder in front of it for each of the guard's modes."""

    def __init__(self, folder):
        self._provider = Provider(self._answer)
        retry = ("retry", "--guard-attempts", ATTEMPTS)
        options = ("record", "--upstream", self._provider.url, "--engine", "relay")
        self._recorders = {
            guard[0]: Running(*options, "--db", f"{guard[0]}.db", "--guard", *guard, cwd=folder)
            for guard in (("error",), retry)
        }

    def check(self, program, clients):
        """Runs a program such as sdks.py once, on every case of these clients, each with its dialect."""
        self._cases = [
            case
            for client, dialect in clients.items()
            for mode in self._recorders
            for case in cases_of(client, dialect, mode)
        ]
        # The slow ones go first, and run beside the others.
        self._cases.sort(key=lambda case: "slow" not in case.name)
        self._requests = Counter()
        asked = [
            (case.client, self._recorders[case.mode].url, f"case {number}: {case.name}")
            for number, case in enumerate(self._cases)
        ]
        with tempfile.TemporaryDirectory() as home:
            bare = {"PATH": os.environ["PATH"], "HOME": home}
            ran = subprocess.run(program, input=json.dumps(asked), env=bare, text=True, capture_output=True)
        assert ran.returncode == 0, ran.stderr
        results = json.loads(ran.stdout)
        wrong = [
            f"{case.client}, {case.mode}, {case.name}: {self._requests[number]} requests gave {result}"
            for number, (case, result) in enumerate(zip(self._cases, results, strict=True))
            if self._requests[number] != case.requests or not _is_right(case, *result)
        ]
        if wrong:
            raise AssertionError("\n".join(wrong))

    def _answer(self, request):
        number = int(re.search(rb"case (\d+):", request.body)[1])
        self._requests[number] += 1
        scripts = self._cases[number].scripts
        return scripts[min(self._requests[number], len(scripts)) - 1]

    def close(self):
        for recorder in self._recorders.values():
            recorder.stop()
            recorder.close()
        self._provider.stop()


def _is_right(case, text, error):
    if case.says is None:
        return (text, error) == (TEXT, None)
    # Under retry the app gets no word of a broken answer.
    allowed = "" if case.requests > 1 else TEXT
    return allowed.startswith(text.strip()) and error is not None and all(each in error for each in case.says)
