"""What must hold for any bytes that reach the parsers which wiretape wrote itself, and where to start."""

import json
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tests.support import chat
from tests.support.dialects import STREAMS, anthropic_events, like, text_block
from wiretape.analysis.analyze import analyze
from wiretape.analysis.guard.plan import GUARDED_OUTCOMES, guard_plan
from wiretape.analysis.scripted import sample_of
from wiretape.core.errors import WiretapeError
from wiretape.core.rules import Rules
from wiretape.formats.detection import file_calls
from wiretape.formats.tape.writing import save_tape
from wiretape.privacy.redaction import Redactor, redact
from wiretape.privacy.text import find_secrets
from wiretape.replay.guarding import apply_guard

ROOT = Path(__file__).parents[2]
KEY = "sk-proj-Canary7Canary8Canary9Canary0"
_GUARD = guard_plan("error", None, GUARDED_OUTCOMES, Rules())
_TOKEN = re.compile(r"\s*\S{1,6}|\s+")


def read_file(data, name):
    """A file is refused with a clear error, or its calls can be judged, saved and read again."""
    with tempfile.TemporaryDirectory() as folder:
        path, copy = Path(folder, name), Path(folder, "copy.yaml")
        path.write_bytes(data)
        try:
            calls = list(file_calls(path))
            outcomes = list(map(_outcome, calls))
            save_tape(calls, copy)
        except WiretapeError:
            return
        assert list(map(_outcome, file_calls(copy))) == outcomes


def _outcome(call):
    return analyze(sample_of(call, "Why?") if call.script else call, Rules()).outcome


def hide_secrets(data):
    """A key is masked whatever stands before it, in a request and in a stream, and masking twice is safe."""
    assert all(0 <= start <= stop <= len(data) for start, stop in find_secrets(data))
    text = f"{data.decode(errors='replace')} {KEY} "
    call = chat.recording([chat.content(text), chat.finish(), chat.DONE], body=chat.question(text))
    masked = redact(call)
    assert KEY.encode() not in masked.request.body + masked.body
    assert len(masked.body) == len(call.body)
    assert json.loads(masked.request.body).keys() == json.loads(call.request.body).keys()
    assert redact(masked) == masked
    live = Redactor(call.request)
    live.response(call.response)
    stored = b"".join(chunk.data for chunk in [*live.chunks(list(call.chunks)), *live.flush(call.end)])
    assert KEY.encode() not in stored


def judge_notices(data):
    """The guard holds back whatever is judged a notice, and passes a healthy stream unchanged.

    The first byte chooses the format. Each NUL starts a delta, and the text before the first is in tokens.
    """
    choice, text = data[0] if data else 0, data[1:].decode(errors="replace")
    first, *others = text.split("\0")
    deltas = [*_TOKEN.findall(first), *others]
    if choice & 1:
        call = like("anthropic", anthropic_events(text_block(deltas)))
    else:
        usage = [chat.usage()] if choice & 2 else []
        call = chat.recording([*map(chat.content, deltas), chat.finish(), *usage, chat.DONE])
    result, guarded = analyze(call, Rules()), apply_guard(call.request, [call], _GUARD)
    assert (guarded.end.guard == "raised") == bool(result.failed)
    if result.outcome == "notice":
        assert len(analyze(guarded, Rules()).text) < len(result.text.rstrip())
    elif not result.failed:
        assert guarded.body.replace(b": keep-alive\n\n", b"") == call.body


def _yaml_tapes():
    return [(ROOT / name).read_bytes() for name in ("cli/demo/provider.yaml", "tests/released/3.yaml")]


def _pasted_streams():
    head = b"HTTP/2 200\r\ncontent-type: text/event-stream\r\ndate: Tue, 01 Sep 2026 10:00:00 GMT\r\n\r\n"
    cut = b"".join(chat.WORDS) + b"curl: (18) transfer closed with outstanding read data remaining\n"
    return [head + cut, *(call.body for call in STREAMS.values())]


def _secrets():
    return [
        b'export DB_PASSWORD="tr0ub4dor-and-3"\n{"api_key": "{\\"token\\": \\"c4nary12345678\\"}"}',
        b"postgres://app:c4nary1234@db.invalid/x?token=c4nary5678 curl -u app:c4nary9012 Bearer c4nary3456",
        b"-----BEGIN PRIVATE KEY-----\n" + b"MIIEvQIBADANBgkq" * 4 + b"\n-----END PRIVATE KEY-----",
    ]


def _notices():
    files = sorted((ROOT / "tests/analysis/labelled").glob("shapes-*.jsonl"))
    cases = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    texts = ["\0".join([case["text"], *case.get("then", ())]) for case in cases]
    return [bytes([number % 4]) + text.encode() for number, text in enumerate(texts)]


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]


TARGETS = {
    "yaml": Target(lambda data: read_file(data, "tape.yaml"), _yaml_tapes),
    "pasted": Target(lambda data: read_file(data, "response.txt"), _pasted_streams),
    "secrets": Target(hide_secrets, _secrets),
    "notices": Target(judge_notices, _notices),
}
