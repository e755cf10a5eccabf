"""Checks session names, and makes the default one."""

import re
from collections.abc import Sequence
from datetime import datetime

from wiretape.core.errors import WiretapeError

SESSION_HEADER = "x-wiretape-session"
MAX_NAME_CHARACTERS = 200
_INVALID_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_LAUNCHERS = re.compile(r"(python|node|ruby|bash|sh|env|uv|uvx|npx|npm|bun|deno|poetry|run)[\d.]*|-.*")


def checked_session(name: str) -> str:
    """Return the name without surrounding white space, or raise if it is not valid."""
    name = name.strip()
    if not name or len(name) > MAX_NAME_CHARACTERS or _INVALID_CHARACTER.search(name):
        raise WiretapeError(
            f"a session's name needs 1 to {MAX_NAME_CHARACTERS} characters, none of them a control character"
        )
    return name


def session_from_header(value: str | None) -> str:
    """Return the session that an app named. An invalid name is repaired, because the call has to go on."""
    return _INVALID_CHARACTER.sub("\ufffd", (value or "").strip()[:MAX_NAME_CHARACTERS])


def default_session(command: Sequence[str], now: datetime) -> str:
    """Name a session after its program and start, such as "app-20260131-140000" for `python app.py`.

    Later arguments may be secret, and are not used.
    """
    names = [re.split(r"[/\\]", word)[-1] for word in command if "=" not in word]
    program = next((name for name in names if not _LAUNCHERS.fullmatch(name)), "")
    if "-c" in command or "-e" in command or not re.fullmatch(r"[\w.-]{1,40}", program):
        program = re.sub(r"[^\w.-]", "", names[0])[:40] if names else ""
    return f"{program.split('.')[0] or 'session'}-{now:%Y%m%d-%H%M%S}"
