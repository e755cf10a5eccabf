"""Decides for each request of a fork whether it is replayed, goes live, or has left the recording."""

import dataclasses
from collections.abc import Callable

from wiretape.core.recording import Request
from wiretape.core.rules import Rules
from wiretape.providers.registry import find_route
from wiretape.providers.requests import is_worth_recording, request_fields, requested_model
from wiretape.providers.rewriting import with_model
from wiretape.providers.routes import Action
from wiretape.replay.fork.point import ForkPoint
from wiretape.replay.matching.library import Library
from wiretape.replay.matching.matcher import Matcher, MatchOptions, Selection
from wiretape.replay.matching.misses import Miss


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
        self._known_as_later: Request | None = None

    def select(self, request: Request) -> Selection | None:
        played_before = len(self.played)
        selection = None if self.left_at else super().select(request)
        if selection is None:
            return None
        number = selection.entry.number
        if call := self._earlier.get(number):
            self._due.pop(number, None)
            # An app that asks again has a new question, which the old answer must not pass for.
            is_new = len(self.played) > played_before
            return selection if is_new or call.analysis.side_call else None
        if number == self._point.call.id:
            self._due.clear()
        self._known_as_later = request
        return None

    def refusal(self, request: Request) -> Miss | None:
        """Says why a request that `select` has just turned down may not go live. None if it may."""
        if self.left_at or not self._due or request is self._known_as_later:
            return self.left_at
        if not _generates(request):
            return Miss(f"{request.method} {request.path} was not recorded, and the fork is not live yet")
        expected = next(iter(self._due.values()))
        if expected.model and requested_model(request, request_fields(request)) not in self._models:
            request = with_model(request, expected.model)
        self.left_at = dataclasses.replace(
            self.explain_miss(request),
            headline=f"The app left the recording before call {self._point.at}, where"
            f" {self._point.name_of(expected)} was due",
            remedies=(),
            status=400,
        )
        return self.left_at

    def _other_models(self, request: Request) -> list[str]:
        model = requested_model(request, request_fields(request))
        return [each for each in self._models if each != model]


def _generates(request: Request) -> bool:
    route = find_route(request.method, request.path)
    return route.action is Action.GENERATE if route else is_worth_recording(request)
