"""What `recording()` and `replaying()` have in common: the handle, and a call as it shows it."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, Self, TypeAlias

from wiretape._config.environment import Endpoint
from wiretape.analysis.analyze import Analysis
from wiretape.core.errors import WiretapeError
from wiretape.core.recording import Recording
from wiretape.db.links import link_in_memory
from wiretape.providers.requests import request_json


@dataclass(frozen=True, kw_only=True)
class Call:
    """One request and its response. Fields mean what they do in `wiretape calls --json --full`."""

    #: Its id in the database or, in a replay, its place among the calls from 1.
    id: int
    uid: str
    #: The `id` of the call that it continues.
    previous: int | None
    transport: str
    method: str
    url: str
    status: int | None
    ending: str | None
    guard: str | None = None
    outcome: str
    failed: bool | None
    reason: str
    warnings: list[str]
    notice: str | None
    finish_reason: str | None
    request_model: str | None
    response_model: str | None
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    text: str
    reasoning: str = field(repr=False)
    #: Each has a `name` and `arguments`.
    tool_calls: list[dict[str, str]] = field(repr=False)
    #: The request's body, or None if it is not JSON.
    request: Any = field(repr=False)
    tags: dict[str, str] = field(default_factory=dict, repr=False)


def describe_calls(calls: list[tuple[int, Recording, Analysis]]) -> list[Call]:
    """Describes calls, each given with its id, oldest first."""
    links = link_in_memory(calls) if len(calls) > 1 else {}
    previous = {call_id: link.previous for call_id, link in links.items()}
    return [_describe(number, previous.get(number), call, analysis) for number, call, analysis in calls]


def _describe(call_id: int, previous: int | None, recording: Recording, analysis: Analysis) -> Call:
    request, response, end = recording.request, recording.response, recording.end
    values: dict[str, Any] = {
        "id": call_id,
        "uid": recording.uid,
        "previous": previous,
        "transport": recording.transport,
        "method": request.method,
        "url": request.url,
        "status": response.status if response else None,
        "ending": end.ending.value if end else None,
        "guard": end.guard.value if end and end.guard else None,
        "outcome": analysis.outcome.value,
        "warnings": [warning.value for warning in analysis.warnings],
        "tool_calls": [{"name": call.name, "arguments": call.arguments} for call in analysis.tool_calls],
        "request": request_json(request),
        "tags": dict(recording.tags),
    }
    return Call(
        **values,
        **{each.name: getattr(analysis, each.name) for each in fields(Call) if each.name not in values},
    )


PathLike: TypeAlias = str | os.PathLike[str]


class Handle(ABC):
    """Runs for the length of a `with` or `async with` block, and changes nothing in `os.environ`."""

    _endpoint: Endpoint | None = None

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
        if self._endpoint:
            raise WiretapeError("this has been started before: make a new one for each `with` block")
        self._endpoint = self._start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._stop(error)

    async def __aenter__(self) -> Self:
        return await asyncio.to_thread(self.__enter__)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await asyncio.to_thread(self._stop, error)

    def _started(self) -> Endpoint:
        if self._endpoint is None:
            raise WiretapeError("this has not been started: use it in a `with` block")
        return self._endpoint


def as_tuple(values: str | Iterable[str]) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else tuple(values)
