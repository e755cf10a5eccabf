"""How a dialect declares where it is spoken: its routes, and the providers that serve them."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wiretape.providers.base import Dialect


class Action(Enum):
    """What a request to a route does."""

    GENERATE = auto()
    COUNT = auto()
    LIST = auto()
    #: It fetches an answer that another call asked for.
    FETCH = auto()
    OTHER = auto()


@dataclass(eq=False)
class Route:
    """A path of an API.

    `path` is a regular expression for its end. A group named `stream` is the part that asks for a stream.
    """

    path: str
    action: Action = Action.GENERATE
    method: str = "POST"
    #: Apps have such paths too, so only the body shows whether a request is an LLM's.
    ambiguous: bool = False
    #: A request changes what the provider stores, so sending it twice is not harmless.
    changes_state: bool = False
    #: False where the answer has a format of its own, which the dialect does not read.
    answers_in_dialect: bool = True
    streams_by_default: bool = False
    #: A healthy stream ends without the dialect's terminal marker.
    omits_terminal_marker: bool = False
    dialect: "type[Dialect]" = field(init=False)

    def __post_init__(self) -> None:
        self.pattern = re.compile(f"(?:{self.path})/*$")

    def without_stream(self, path: str) -> str:
        """The path that asks for the same answer as one document."""
        found = self.pattern.search(path)
        if not (found and found.groupdict().get("stream")):
            return path
        start, end = found.span("stream")
        # As from streamGenerateContent to generateContent.
        return path[:start] + path[end : end + 1].lower() + path[end + 1 :]

    def asks_for_stream(self, path: str, fields: dict[str, Any]) -> bool:
        by_default = self.streams_by_default or self.without_stream(path) != path
        return bool(fields.get("stream", by_default))


@dataclass(frozen=True)
class Provider:
    """A service, and the environment variables through which its SDKs find it and log in."""

    name: str
    #: Patterns with `*` wildcards.
    hosts: tuple[str, ...]
    #: The variable that holds its key, then those that hold it under another name, or another login.
    key_variables: tuple[str, ...] = ()
    #: The variable that its official SDKs read, then those that other libraries read in its place.
    base_url_variables: tuple[str, ...] = ()
    #: The base URL when no variable is set. Its path is the part that the SDKs do not add themselves.
    base_url: str | None = None
    #: A regular expression for the paths that its SDKs add to the base URL.
    sdk_paths: str | None = None
    #: The header that carries the key, and what comes before the key in it.
    key_header: tuple[str, str] = ("Authorization", "Bearer ")
    #: OpenTelemetry's `gen_ai.provider.name`, if it has one.
    span_name: str | None = None

    def base_path(self, path: str) -> str | None:
        """Find the base URL's part of a path, if the rest is what its SDKs add."""
        found = re.search(self.sdk_paths, path) if self.sdk_paths else None
        return path[: found.start()] if found else None
