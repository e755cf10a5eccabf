"""The recordings that a replay can serve, indexed for matching."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import unquote

from msgspec.structs import replace

from wiretape.core.headers import APP_MODEL_HEADER, header
from wiretape.core.recording import Recording, Request
from wiretape.core.script import ScriptedCall
from wiretape.providers.requests import request_fields, requested_model
from wiretape.replay.matching.keys import Compared, Comparison, Route


class SplitRequest(NamedTuple):
    """A request whose body is still in the parts that it shares with other requests."""

    head: Request
    body_parts: list[bytes]

    def joined(self) -> Request:
        return replace(self.head, body=b"".join(self.body_parts))


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    """A recording that is read only when it is needed."""

    #: Its id in the database, or its place in a tape from 1.
    number: int
    #: How messages name it, such as "call 3".
    label: str
    session: str
    load: Callable[[], Recording]
    load_request: Callable[[], SplitRequest]
    #: The tests that use it, if its tape names them.
    tests: tuple[str, ...] = ()
    script: ScriptedCall | None = None

    def belongs_to(self, test: str | None) -> bool:
        return test is None or test in self.tests or not self.tests


class Library:
    def __init__(self, entries: Iterable[tuple[Entry, SplitRequest]], comparison: Comparison) -> None:
        self.comparison = comparison
        self.entries: list[Entry] = []
        #: Those written by hand, which have no request, and so are in none of the indexes.
        self.scripted: list[Entry] = []
        self.by_key: dict[bytes, list[Entry]] = {}
        self.by_route: dict[Route, list[Entry]] = {}
        self.by_outline: dict[str, list[Entry]] = {}
        self.by_session: dict[str, list[Entry]] = {}
        self.origin_of: dict[Entry, str] = {}
        #: Each recorded origin and path, in order of first use.
        self.urls: dict[tuple[str, str], None] = {}
        #: For a model that an app asked for, those that a fork sent in its place, and the other way round.
        self.other_models: dict[str, set[str]] = {}
        for entry, request in entries:
            self.entries.append(entry)
            if entry.script:
                self.scripted.append(entry)
                continue
            compared = comparison.read(*request)
            self.by_key.setdefault(compared.key, []).append(entry)
            self.by_route.setdefault(compared.route, []).append(entry)
            self.by_outline.setdefault(compared.outline, []).append(entry)
            self.by_session.setdefault(entry.session, []).append(entry)
            self.origin_of[entry] = origin_of(request.head)
            self.urls[self.origin_of[entry], compared.route[1]] = None
            if app_model := header(request.head.headers, APP_MODEL_HEADER):
                self._note_other_model(unquote(app_model), request.joined())
        self.origins = {origin for origin, _ in self.urls}

    def _note_other_model(self, app_model: str, request: Request) -> None:
        if sent_model := requested_model(request, request_fields(request)):
            self.other_models.setdefault(app_model, set()).add(sent_model)
            self.other_models.setdefault(sent_model, set()).add(app_model)

    def read(self, entry: Entry) -> Compared:
        """Reads a recording's request for comparing."""
        return self.comparison.read(*entry.load_request())


def origin_of(request: Request) -> str:
    return f"{request.url.partition(':')[0]}://{request.host}"
