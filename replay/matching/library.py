"""The recordings that a replay can serve, indexed for matching."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from wiretape.core.recording import Recording, Request
from wiretape.privacy.redaction import Redactor
from wiretape.replay.matching.keys import Comparison, Route, route_of


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    """A recording that is read only when it is needed."""

    #: Its id in the database, or its place in a tape from 1.
    number: int
    #: How messages name it, such as "call 3".
    label: str
    load: Callable[[], Recording]
    load_request: Callable[[], Request]
    #: The tests that use it, if its tape names them.
    tests: tuple[str, ...] = ()

    def belongs_to(self, test: str | None) -> bool:
        return test is None or test in self.tests or not self.tests


class Library:
    """Never changed once built, so several replays can share one."""

    def __init__(self, entries: Iterable[tuple[Entry, Request]], comparison: Comparison) -> None:
        self.comparison = comparison
        self.entries: list[Entry] = []
        self.by_key: dict[bytes, list[Entry]] = {}
        self.by_route: dict[Route, list[Entry]] = {}
        #: Each recorded origin and path, in order of first use.
        self.urls: dict[tuple[str, str], None] = {}
        self.origins: set[str] = set()
        for entry, request in entries:
            route = route_of(request)
            self.entries.append(entry)
            self.by_key.setdefault(comparison.parts(request).key, []).append(entry)
            # An earlier release may have stored what this one masks.
            if (masked := Redactor(request).request).body != request.body:
                self.by_key.setdefault(comparison.parts(masked).key, []).append(entry)
            self.by_route.setdefault(route, []).append(entry)
            origin = f"{request.url.partition(':')[0]}://{request.host}"
            self.urls[origin, route[1]] = None
            self.origins.add(origin)
