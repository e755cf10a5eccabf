"""Small made-up calls with their right values, kept outside the repository like the corpus."""

import json

from msgspec.structs import replace

from tests.support.chat import recording
from tests.support.corpus import FOLDER, Case
from wiretape.core.recording import Ending

# Late enough for every price that the cases name.
STARTED_US = 1_798_000_000_000_000


def _load(case):
    call = recording(
        [chunk.encode() for chunk in case["chunks"]],
        url=case["url"],
        body=case.get("request") or b"",
        status=case.get("status", 200),
        headers=[("Content-Type", case.get("content_type", "text/event-stream"))],
        ending=Ending.UPSTREAM_CUT if case.get("cut") else Ending.CLEAN,
        started_us=STARTED_US,
    )
    request = replace(call.request, method=case.get("method", "POST"))
    return Case(replace(call, request=request), case["expect"])


def _load_file(name):
    path = FOLDER.with_name("cases") / name
    return {case["name"]: _load(case) for case in json.loads(path.read_bytes())} if path.exists() else {}


VERDICTS = _load_file("verdicts.json")
NOTICES = _load_file("notices.json")
