"""Real responses from other projects' test suites, kept outside the repository.

`CASES` is empty where the folder is absent, and pytest skips a test that has no parameters.
"""

import json
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from tests.support.chat import recording
from wiretape.core.recording import Recording

FOLDER = Path(__file__).parents[3] / "shared" / "corpus"


class Case(NamedTuple):
    #: The whole body is one chunk: the sources kept neither boundaries nor times.
    recording: Recording
    #: outcome, dialect, streamed, text, tool_calls (their names), input_tokens and output_tokens.
    expect: dict


def _load(folder):
    case = json.loads((folder / "case.json").read_bytes())
    request = json.loads((folder / "request.json").read_bytes())
    call = recording(
        [(folder / "response.body").read_bytes()],
        url=request["url"],
        body=b"" if request["body"] is None else request["body"],
        request_headers=request["headers"].items(),
        status=case["status"],
        headers=case["headers"].items(),
        uid=folder.name,
    )
    return Case(
        replace(call, request=replace(call.request, method=request["method"])),
        {**case["expect"], "dialect": case["dialect"], "streamed": case["streamed"]},
    )


CASES: dict[str, Case] = {
    path.parent.name: _load(path.parent) for path in sorted(FOLDER.glob("streams/*/case.json"))
}
