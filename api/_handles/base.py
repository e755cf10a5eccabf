"""What `recording()` and `replaying()` have in common."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from types import TracebackType
from typing import Self

from wiretape._config.environment import Endpoint
from wiretape._handles.call import Call
from wiretape.streams.errors import WiretapeError

type PathLike = str | os.PathLike[str]


class Handle(ABC):
    """Runs for the length of a `with` or `async with` block, and changes nothing in `os.environ`."""

    _entrance: Endpoint | None = None

    @property
    def url(self) -> str:
        """The server's own address, such as http://127.0.0.1:50123."""
        return self._started().url

    @property
    def base_url(self) -> str:
        """What to give an OpenAI client as its `base_url`."""
        return self._started().base_url

    @property
    def env(self) -> dict[str, str]:
        """A whole environment for a child process whose calls should come here."""
        return {**os.environ, **self._started().variables}

    @property
    @abstractmethod
    def calls(self) -> list[Call]:
        """The calls made so far, oldest first. They can still be read after the block."""

    @abstractmethod
    def _start(self) -> Endpoint: ...

    @abstractmethod
    def _stop(self, error: BaseException | None) -> None: ...

    def __enter__(self) -> Self:
        if self._entrance:
            raise WiretapeError("this has been started before: make a new one for each `with` block")
        self._entrance = self._start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._stop(error)

    async def __aenter__(self) -> Self:
        return await asyncio.to_thread(self.__enter__)

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await asyncio.to_thread(self._stop, error)

    def _started(self) -> Endpoint:
        if self._entrance is None:
            raise WiretapeError("this has not been started: use it in a `with` block")
        return self._entrance


def as_tuple(values: str | Iterable[str]) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else tuple(values)
