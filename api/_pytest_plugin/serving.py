"""Serves all the tapes of a pytest process at one address, so that a client or a child can outlive a test.

- One replay accepts connections at a time: that of the tape opened last or, with none, a plain proxy.
- A change of replay closes the open connections, and clients make new ones.
- `os.environ` holds the variables of the tape on top, and none of wiretape's while a replay starts.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from wiretape._config.environment import Endpoint, Variables
from wiretape._config.settings import load_configuration
from wiretape._pytest_plugin.finding import fail
from wiretape._pytest_plugin.interception import Interception
from wiretape._replaying.local import LocalReplay
from wiretape._replaying.options import ReplayOptions
from wiretape._replaying.real_apis import missing_keys
from wiretape._replaying.taped_test import TapedTest
from wiretape.core.errors import Option, WiretapeError, as_argument, format_error
from wiretape.net.listening import listen
from wiretape.providers.registry import COMMON_PROVIDERS


class SharedAddress:
    def __init__(self, *, offline: bool) -> None:
        self._offline = offline
        self._cleanup = ExitStack()
        self._tapes: list[PytestTape] = []
        self._serving: LocalReplay | None = None
        self._interception: Interception | None = None
        #: For each variable that is set, its value before and wiretape's.
        self._replaced: dict[str, tuple[str | None, str]] = {}

    def close(self) -> None:
        self._cleanup.close()

    @cached_property
    def listener(self) -> socket.socket:
        return self._cleanup.enter_context(listen("127.0.0.1", 0))

    @contextmanager
    def environment(self, *, keys: bool = False, proxy: bool = False) -> Iterator[None]:
        """Sets the user's own environment for a while, with only the missing keys or the proxy added."""
        self._set({})
        variables = missing_keys(COMMON_PROVIDERS, os.environ) if keys and self._offline else {}
        if proxy:
            base_urls = self._proxy.apis.base_url_variables("")
            variables |= {k: v for k, v in self._proxy.endpoint.variables.items() if k not in base_urls}
            self._serve()
        self._set(variables)
        try:
            yield
        finally:
            self._set(self._tapes[-1].variables if self._tapes else {})

    def bring_up(self, tape: "PytestTape") -> None:
        if not self._tapes or self._tapes[-1] is not tape:
            self._switch_to([*(each for each in self._tapes if each is not tape), tape])

    def remove(self, tape: "PytestTape") -> None:
        self._switch_to([each for each in self._tapes if each is not tape])

    @cached_property
    def _proxy(self) -> LocalReplay:
        options = ReplayOptions(serves_nothing=True, allow_hosts=("*",), format_option=_without_a_tape)
        configuration = load_configuration()
        try:
            replay = LocalReplay(options, lambda _: None, configuration, self.listener).__enter__()
        except WiretapeError:
            # Offline tests must run even behind a proxy that wiretape cannot chain through.
            options = replace(options, allow_hosts=())
            replay = LocalReplay(options, lambda _: None, configuration, self.listener).__enter__()
        self._cleanup.push(replay)
        replay.pause()
        return replay

    def _switch_to(self, tapes: list["PytestTape"]) -> None:
        self._tapes = tapes
        if self._interception:
            self._interception.close()
        self._set({})
        self._serve()
        self._interception = Interception(tapes[-1].replay) if tapes else None
        self._set(tapes[-1].variables if tapes else {})

    def _serve(self) -> None:
        # A tape with a port of its own takes no part.
        sharing = [tape.replay for tape in self._tapes if not tape.replay.options.port]
        due = sharing[-1] if sharing else self._proxy
        if due is not self._serving:
            if self._serving:
                self._serving.pause()
            due.resume()
            self._serving = due

    def _set(self, variables: Variables) -> None:
        for name, (before, ours) in self._replaced.items():
            # What a module or a fixture has set since is its own.
            if os.environ.get(name) == ours:
                del os.environ[name]
                if before is not None:
                    os.environ[name] = before
        self._replaced = {name: (os.environ.get(name), value) for name, value in variables.items()}
        os.environ.update(variables)


class PytestTape(TapedTest):
    """A taped test or fixture at the shared address, whose errors are pytest's failures."""

    def __init__(
        self, tape: Path, arguments: dict[str, Any], address: SharedAddress, summary: list[str], **test: Any
    ) -> None:
        with _failing_the_test():
            super().__init__(tape, arguments, format_option=_as_in_pytest, **test)
        self._address = address
        self._summary = summary

    @property
    def replay(self) -> LocalReplay:
        return self._replay

    def _start(self, listener: socket.socket | None = None) -> Endpoint:
        with _failing_the_test(), self._address.environment():
            self._endpoint = super()._start(None if self._options.port else self._address.listener)
        self._address.bring_up(self)
        return self._endpoint

    def _stop(self, error: BaseException | None) -> None:
        try:
            with _failing_the_test():
                super()._stop(error)
        finally:
            self._summary += self.notes
            self._address.remove(self)


@contextmanager
def _failing_the_test() -> Iterator[None]:
    try:
        yield
    except WiretapeError as error:
        fail(format_error(error, _as_in_pytest))


def _as_in_pytest(option: Option) -> str:
    return f"--wiretape-mode={option.value}" if option.name == "mode" else as_argument(option)


def _without_a_tape(_: Option) -> str:
    return "The client was made for a tape, but none is in use now. A tape with --wiretape-mode=once"
