"""The one address at which a pytest process serves all its tapes, so that a client can outlive a test.

- Exactly one replay accepts connections at a time: the one opened last, or else one that has no recordings.
  So an LLM call never reaches its API except through a tape that is recording.
- A change of replay closes the open connections, and clients make new ones.
- `os.environ` holds the variables of the replay on top, and none of wiretape's while a replay starts.
"""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import pytest

from wiretape._config.environment import PROVIDERS, Variables, placeholder_keys, users_base
from wiretape._config.settings import load_configuration
from wiretape._replaying.local import LocalReplay
from wiretape._replaying.options import ReplayOptions
from wiretape.core.errors import Option, WiretapeError
from wiretape.net.listening import listen


class Layer(NamedTuple):
    replay: LocalReplay
    variables: Variables


class SharedAddress:
    def __init__(self, *, offline: bool) -> None:
        self._cleanup = ExitStack()
        self._layers: list[Layer] = []
        #: For each variable that is set, its value before and wiretape's.
        self._replaced: dict[str, tuple[str | None, str]] = {}
        options = ReplayOptions(rewrite=True, passes_other_traffic=True, spell=_as_without_a_tape)
        try:
            self._listener = self._cleanup.enter_context(listen("127.0.0.1", 0))
            idle = LocalReplay(options, lambda _: None, load_configuration(), self._listener)
            self._idle = self._serving = self._cleanup.enter_context(idle)
            self._idle_variables = _with_keys(idle.entrance.variables) if offline else _unguessed(idle)
        except WiretapeError as error:
            self.close()
            raise pytest.UsageError(f"wiretape: {error}") from None

    def close(self) -> None:
        self._cleanup.close()

    @contextmanager
    def variables(self) -> Iterator[None]:
        """Sets the variables for a while, unless a tape has."""
        if self._layers:
            yield
            return
        layer = Layer(self._idle, dict(self._idle_variables))
        self.bring_up(layer)
        try:
            yield
        finally:
            self.remove(layer)

    def open(self, start: Callable[[socket.socket], LocalReplay]) -> Layer:
        """`start` gets the listening socket, and returns a running replay."""
        self._set({})
        try:
            replay = start(self._listener)
            variables = replay.entrance.variables
            layer = Layer(replay, variables if replay.options.record_missing else _with_keys(variables))
            self._layers.append(layer)
        finally:
            self._update()
        return layer

    def bring_up(self, layer: Layer) -> None:
        if not self._layers or self._layers[-1] is not layer:
            self._layers = [*(each for each in self._layers if each is not layer), layer]
            self._update()

    def remove(self, layer: Layer) -> None:
        self._layers = [each for each in self._layers if each is not layer]
        self._update()

    def _update(self) -> None:
        # A tape with a port of its own takes no part.
        sharing = [layer.replay for layer in self._layers if not layer.replay.options.port]
        due = sharing[-1] if sharing else self._idle
        if due is not self._serving:
            self._serving.pause()
            due.resume()
            self._serving = due
        self._set(self._layers[-1].variables if self._layers else {})

    def _set(self, variables: Variables) -> None:
        for name, (before, ours) in self._replaced.items():
            # What a module or a fixture has set since is its own.
            if os.environ.get(name) == ours:
                del os.environ[name]
                if before is not None:
                    os.environ[name] = before
        self._replaced = {name: (os.environ.get(name), value) for name, value in variables.items()}
        os.environ.update(variables)


def _with_keys(variables: Variables) -> Variables:
    return variables | placeholder_keys(PROVIDERS, os.environ)


def _unguessed(idle: LocalReplay) -> Variables:
    """Where calls may be recorded, a base URL that the user never set could send a key to the wrong API."""
    guessed = {
        provider.base_url_variables[0] for provider in PROVIDERS if not users_base(provider, os.environ)
    }
    return {name: value for name, value in idle.entrance.variables.items() if name not in guessed}


def _as_without_a_tape(_: Option) -> str:
    return "no tape is in use here, and @pytest.mark.wiretape or the wiretape_tape fixture"
