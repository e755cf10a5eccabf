"""Tags, which attribute a call to a team, a user or a feature."""

import re
from collections.abc import Iterable
from typing import TypeAlias
from urllib.parse import unquote

from wiretape.core.errors import WiretapeError
from wiretape.core.jsontext import shorten

#: Keys and values, in order of key.
Tags: TypeAlias = tuple[tuple[str, str], ...]

TAGS_HEADER = "x-wiretape-tags"
MAX_TAGS = 32
MAX_KEY_CHARACTERS = 64
MAX_VALUE_CHARACTERS = 256
_KEY = re.compile(f"[A-Za-z0-9_.:/-]{{1,{MAX_KEY_CHARACTERS}}}")
_VALUE = re.compile(f"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]{{1,{MAX_VALUE_CHARACTERS}}}")
_KEY_RULE = f"a tag's key needs 1 to {MAX_KEY_CHARACTERS} ASCII letters, digits or any of _.:/-"
_VALUE_RULE = f"a tag is KEY=VALUE, with a value of 1 to {MAX_VALUE_CHARACTERS} printable characters"
_COUNT_RULE = f"a call can have at most {MAX_TAGS} tags"


def checked_key(key: str) -> str:
    if not _KEY.fullmatch(key):
        raise WiretapeError(f"{shorten(key, 40)!r} will not do: {_KEY_RULE}")
    return key


def parse_tag(text: str) -> tuple[str, str]:
    """Parse and check KEY=VALUE."""
    key, value = _split(text)
    if rule := _broken_rule(key, value):
        raise WiretapeError(f"{shorten(text, 40)!r} will not do: {rule}")
    return key, value


def checked_tags(pairs: Iterable[tuple[str, str]]) -> Tags:
    """Check tags and sort them by key. Of two values for a key, the later holds."""
    tags, rule = _added((), pairs)
    if rule:
        raise WiretapeError(rule)
    return tags


def with_header_tags(tags: Tags, value: str) -> tuple[Tags, str | None]:
    """Add the tags of an app's header. An invalid one is left out, and the rule that it broke returned."""
    pairs = (_split(item) for item in value.split(",") if item.strip())
    return _added(tags, ((key, unquote(encoded)) for key, encoded in pairs))


def format_tags(tags: Iterable[tuple[str, str]]) -> str:
    return ", ".join(f"{key}={value}" for key, value in tags)


def _added(tags: Tags, pairs: Iterable[tuple[str, str]]) -> tuple[Tags, str | None]:
    kept, broken = dict(tags), None
    for key, value in pairs:
        if rule := _broken_rule(key, value):
            broken = rule
        elif key not in kept and len(kept) >= MAX_TAGS:
            broken = _COUNT_RULE
        else:
            kept[key] = value
    return tuple(sorted(kept.items())), broken


def _split(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    return key.strip(), value.strip()


def _broken_rule(key: str, value: str) -> str | None:
    if not _KEY.fullmatch(key):
        return _KEY_RULE
    return None if _VALUE.fullmatch(value) else _VALUE_RULE
