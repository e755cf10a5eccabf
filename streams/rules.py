"""The settings that a verdict or a cost depends on."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated

from msgspec import Meta, Struct

from wiretape.streams.outcomes import CallWarning

_Dollars = Annotated[float, Meta(ge=0, le=1e6)]
_HOSTS_WITHOUT_DONE = (
    "api.perplexity.ai",
    "api.minimax.io",
    "api.minimaxi.com",
    "router.huggingface.co",
    "api.writer.com",
)
Seconds = Annotated[float, Meta(gt=0, le=86_400)]


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """US dollars per million tokens. Cached tokens cost the same as other input unless priced."""

    input: _Dollars
    output: _Dollars
    cached: _Dollars | None = None
    cache_write: _Dollars | None = None


class Rules(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    stall_seconds: Seconds = 10.0
    notice_patterns: tuple[str, ...] = ()
    hosts_without_done: tuple[str, ...] = ()
    fail_on: tuple[CallWarning, ...] = (CallWarning.BROKEN_TOOL_ARGUMENTS, CallWarning.MISSING_TOOL_CALL)
    prices: dict[str, Price] = {}

    def omits_done(self, host: str) -> bool:
        return host_matches(host, (*_HOSTS_WITHOUT_DONE, *self.hosts_without_done))


def host_matches(host: str, patterns: Iterable[str]) -> bool:
    """Match `name` or `name:port` against patterns with `*` wildcards. One without a port fits any port."""
    host = host.lower()
    name = host if host.endswith("]") else host.rsplit(":", 1)[0]
    # Brackets belong to IPv6 addresses here, not to character classes.
    globs = [pattern.lower().replace("[", "[[]") for pattern in patterns]
    return any(fnmatchcase(host, glob) or fnmatchcase(name, glob) for glob in globs)
