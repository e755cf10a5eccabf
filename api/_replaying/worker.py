"""Serves taped tests to the npm package, which sends a request on each line and gets a reply to each.

Requests name files to read and write, so they come over standard input, and never over a port.
"""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

import msgspec
from msgspec import Struct

from wiretape._replaying.taped_test import TapedTest
from wiretape.core.errors import Option, WiretapeError, format_error

MODE_VARIABLE = "WIRETAPE_MODE"


class _Open(Struct, tag="open"):
    tape: str
    test: str
    options: dict[str, Any]
    #: The test's process may have changed these since it started this one.
    env: dict[str, str]
    cwd: str


class _Calls(Struct, tag="calls"):
    id: int


class _Close(Struct, tag="close"):
    id: int
    passed: bool


class Worker:
    def __init__(self, say: Callable[[str], None]) -> None:
        """`say` gets the notes for the user, such as which tape was written."""
        self._say = say
        #: By id. Closed ones stay, because their calls can still be asked for.
        self._tests: list[TapedTest] = []
        self._open_ids: set[int] = set()

    def serve(self, requests: Iterable[bytes], replies: IO[bytes]) -> None:
        """Runs until the requests end. A tape that is still open then is not written."""
        try:
            for line in requests:
                # On a line of its own, whatever a `sitecustomize` has printed before.
                replies.write(b"\n" + msgspec.json.encode({"wiretape": self._reply_to(line)}) + b"\n")
                replies.flush()
        finally:
            for test_id in list(self._open_ids):
                self._close(test_id, passed=False)

    def _reply_to(self, line: bytes) -> dict[str, Any]:
        try:
            match msgspec.json.decode(line, type=_Open | _Calls | _Close):
                case _Open() as request:
                    return self._open(request)
                case _Calls(test_id) if test_id < len(self._tests):
                    return {"calls": [asdict(call) for call in self._tests[test_id].calls]}
                case _Close(test_id, passed) if test_id in self._open_ids:
                    return {"failures": self._close(test_id, passed=passed)}
                case _:
                    return {"error": "no such tape is open"}
        except msgspec.DecodeError as error:
            return {"error": f"cannot read the request ({error}): is the npm package of the same version?"}
        except WiretapeError as error:
            return {"error": format_error(error, _as_in_javascript)}

    def _open(self, request: _Open) -> dict[str, Any]:
        os.chdir(request.cwd)
        for name in os.environ.keys() - request.env.keys():
            del os.environ[name]
        os.environ.update(request.env)
        test = TapedTest(
            Path(request.tape),
            {_snake_case(name): value for name, value in request.options.items()},
            name=request.test,
            mode=request.env.get(MODE_VARIABLE, "").strip().lower() or "none",
            format_option=_as_in_javascript,
        )
        test_id = len(self._tests)
        self._tests.append(test.__enter__())
        self._open_ids.add(test_id)
        return {"id": test_id, "url": test.url, "baseURL": test.base_url, "variables": test.variables}

    def _close(self, test_id: int, *, passed: bool) -> str:
        """Returns what explains a failure that the test had anyway. Raises if it has to fail after all."""
        self._open_ids.remove(test_id)
        test = self._tests[test_id]
        test.passed = passed
        failures = "" if passed else test.new_failures(raised=True)
        try:
            test.__exit__(None, None, None)
        finally:
            for note in test.notes:
                self._say(note)
        return failures


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])[A-Z]", r"_\g<0>", name).lower()


def _as_in_javascript(option: Option) -> str:
    if option.name == "mode":
        return f"{MODE_VARIABLE}={option.value}"
    if option.value is None:
        return f"the option {option.name}"
    return f"{{ {option.name}: {msgspec.json.encode(option.value).decode()} }}"
