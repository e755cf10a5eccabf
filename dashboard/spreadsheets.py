"""Keeps recorded text from running as a formula when Datasette's CSV is opened in a spreadsheet."""

import re
from collections.abc import Callable
from typing import Any

from wiretape.dashboard.gate import App, Message, Send

# Datasette sends each row as a message of its own, so no field is ever split between two.
_FIELD = re.compile(rb'"[^"]*(?:""[^"]*)*"|[^,\r\n]+')
_FORMULA = re.compile(rb'\A("?)(?=[\t\r]|\s*[-+=@])(?!-[\d.]+(?:e[-+]\d+)?\Z)')


def without_formulas(app: App, is_wanted: Callable[[], bool]) -> App:
    async def wrapped(scope: Message, receive: Any, send: Send) -> None:
        is_csv = False

        async def send_defused(message: Message) -> None:
            nonlocal is_csv
            if message["type"] == "http.response.start":
                is_csv = is_wanted() and _is_csv(scope, message)
            elif is_csv and message.get("body"):
                message = {**message, "body": _FIELD.sub(_defuse, message["body"])}
            await send(message)

        await app(scope, receive, send_defused)

    return wrapped


def _is_csv(scope: Message, head: Message) -> bool:
    headers = {name.lower(): value for name, value in head.get("headers", ())}
    # A body of stated length is some other plugin's, and must not grow.
    if b"content-length" in headers:
        return False
    kind = headers.get(b"content-type", b"")
    # Unless it is a download, Datasette calls its CSV plain text.
    asked = scope["path"].endswith(".csv") or b"csv" in scope["query_string"]
    return bool(kind.startswith(b"text/csv") or (asked and kind.startswith(b"text/plain")))


def _defuse(field: re.Match[bytes]) -> bytes:
    return _FORMULA.sub(rb"\1'", field[0])
