"""Decides for each request of a fork whether it is replayed, goes live, or has left the recording."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable
from contextlib import suppress

from wiretape.core.recording import Request
from wiretape.core.rules import Rules
from wiretape.core.units import plural
from wiretape.providers.registry import find_route
from wiretape.providers.requests import is_worth_recording, request_fields, requested_model
from wiretape.providers.rewriting import with_model
from wiretape.providers.routes import Action
from wiretape.replay.fork.point import ForkPoint
from wiretape.replay.matching.library import Library
from wiretape.replay.matching.matcher import Matcher, MatchOptions, Selection
from wiretape.replay.matching.misses import Miss

_MIN_WAIT_SECONDS, _MAX_WAIT_SECONDS = 3, 60


class ForkMatcher(Matcher):
    """Its library has the calls after the fork too, so as to know them again, but they are never served."""

    def __init__(
        self,
        library: Library,
        options: MatchOptions,
        rules: Rules,
        warn: Callable[[str], None],
        point: ForkPoint,
    ) -> None:
        super().__init__(library, options, rules, warn)
        #: Where the app left the recording, if it did. Nothing is served or sent after that.
        self.left_at: Miss | None = None
        self._point = point
        self._earlier = {call.id: call for call in point.earlier}
        self._due = {call.id: call for call in point.due}
        self._models = list(dict.fromkeys(filter(None, (call.model for call in point.calls))))
        self._none_due = asyncio.Event()
        #: The latest request that was known for a call from the fork on, and that call's id.
        self._known: tuple[Request | None, int] = None, 0

    def select(self, request: Request) -> Selection | None:
        played_before = len(self.played)
        selection = None if self.left_at else super().select(request)
        if selection is None:
            return None
        number = selection.entry.number
        if call := self._earlier.get(number):
            self._settle([number])
            # An app that asks again has a new question, which the old answer must not pass for.
            is_new = len(self.played) > played_before
            return selection if is_new or call.analysis.side_call else None
        self._known = request, number
        return None

    def refusal(self, request: Request) -> Awaitable[Miss | None]:
        """Says why a request that `select` has just turned down may not go live. None if it may."""
        known, call_id = self._known
        return self._refusal(request, call_id if known is request else None)

    async def _refusal(self, request: Request, call_id: int | None) -> Miss | None:
        if call_id is not None and self._due and not self.left_at:
            await self._wait_for_due_calls()
            if call_id == self._point.call.id and self._due and not self.left_at:
                self._warn(f"the app came to the fork without {plural(len(self._due), 'earlier call')}")
                self._settle(list(self._due))
        if self.left_at or not self._due:
            return self.left_at
        if not _generates(request):
            return Miss(f"{request.method} {request.path} was not recorded, and the fork is not live yet")
        expected = next(iter(self._due.values()))
        headline = (
            f"The app left the recording before the fork, where {self._point.name_of(expected)} was due"
        )
        if call_id is not None:
            miss = Miss(headline, "It made a call from after the fork instead.")
        elif expected.model and requested_model(request, request_fields(request)) not in self._models:
            miss = self.explain_miss(with_model(request, expected.model))
        else:
            miss = self.explain_miss(request)
        self.left_at = dataclasses.replace(miss, headline=headline, remedies=(), status=400)
        self._settle(list(self._due))
        return self.left_at

    async def _wait_for_due_calls(self) -> None:
        """Holds a sub-agent that has run ahead, for about as long as the source took to come this far."""
        took_seconds = (self._point.call.started_us - self._point.calls[0].started_us) / 1e6
        seconds = min(_MIN_WAIT_SECONDS + max(took_seconds, 0), _MAX_WAIT_SECONDS)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._none_due.wait(), seconds)

    def _settle(self, call_ids: list[int]) -> None:
        for call_id in call_ids:
            self._due.pop(call_id, None)
        if not self._due:
            self._none_due.set()

    def _other_models(self, request: Request) -> list[str]:
        model = requested_model(request, request_fields(request))
        return [each for each in self._models if each != model]


def _generates(request: Request) -> bool:
    route = find_route(request.method, request.path)
    return route.action is Action.GENERATE if route else is_worth_recording(request)
