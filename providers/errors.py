"""An API's error, in terms that are the same for every dialect."""

import re
from dataclasses import dataclass
from html.parser import HTMLParser
from typing import Any

from wiretape.core.jsontext import compact_json, shorten

MAX_MESSAGE_CHARACTERS = 500
_MAX_FORWARDED_CHARACTERS = 10_000
_MESSAGE_KEYS = ("message", "Message", "msg", "status_msg", "error_msg", "detail", "code", "type")
_HTML = re.compile(r"<(!doctype html|html|head|body|title|style|h1)\b", re.IGNORECASE)
_TRANSIENT = re.compile(r"rate_?limit|throttl|overloaded|server_?error|unavailable|time_?out", re.IGNORECASE)
# The request itself is at fault, or the account is.
_PERMANENT = re.compile(
    r"invalid_(request|argument|prompt|api_key|image)|bad_?request|authentication|unauthenticated|permission"
    r"|access_?denied|not_?found|too_large|context_length|content_(filter|policy)|insufficient_quota|billing"
    r"|failed_precondition|validation",
    re.IGNORECASE,
)
_TRANSIENT_STATUSES = (408, 409, 429)
_ENVELOPES = ("response", "data", "result", "body", "payload")
_MAX_ENVELOPES = 3
_SUCCESS_CODES = ("0", "200", "ok", "success")


@dataclass(frozen=True)
class ApiError:
    message: str
    code: str | int | None = None
    #: Google calls this the status, and AWS the exception's name.
    type: str | None = None
    #: The HTTP status that it came with, or that it names.
    status: int | None = None

    @property
    def text(self) -> str:
        """The message and the code, for a format that has no field for a code."""
        code = self.code or self.type
        return f"{self.message} ({code})" if code else self.message

    @property
    def is_permanent(self) -> bool:
        """Whether the same request would meet it again. The message plays no part."""
        for name in map(str, (self.code, self.type)):
            if _PERMANENT.search(name):
                return True
            if _TRANSIENT.search(name):
                return False
        return self.status is not None and self.status < 500 and self.status not in _TRANSIENT_STATUSES


def read_error(error: Any) -> ApiError:
    """Read the message and codes in any provider's error value."""
    error = _innermost(error)
    fields = error if isinstance(error, dict) else {}
    names = [fields.get(key) for key in ("type", "status")]
    numbers = [str(fields.get(key)) for key in ("code", "status", "status_code")]
    code = fields.get("code")
    return ApiError(
        shorten(_message(error), _MAX_FORWARDED_CHARACTERS),
        code if type(code) in (str, int) else None,
        # In a flat error event, "error" is the event's type.
        next((name for name in names if type(name) is str and name != "error"), None),
        next((int(number) for number in numbers if re.fullmatch("[45][0-9][0-9]", number)), None),
    )


def is_error(value: Any) -> bool:
    """Whether an `error` field says anything. Healthy answers carry null there, or an object of blanks."""
    return any(value.values()) if isinstance(value, dict) else bool(value)


def enveloped_error(payload: dict[str, Any], depth: int = 0) -> Any:
    """Find an error that a gateway reports in a shape of its own. None if the payload holds none."""
    for key, value in payload.items():
        name = key.lower()
        if (name in ("error", "errors") or name.endswith("exception")) and is_error(value):
            return value
        is_envelope = name in _ENVELOPES and type(value) is dict and depth < _MAX_ENVELOPES
        if is_envelope and (error := enveloped_error(value, depth + 1)):
            return error
    code = next((payload[key] for key in ("code", "error_code", "status_code") if key in payload), None)
    has_message = any(type(payload.get(key)) is str for key in ("message", "msg", "error_msg"))
    is_coded = has_message and code and str(code).lower() not in _SUCCESS_CODES
    return payload if is_coded or (payload.keys() == {"detail"} and payload["detail"]) else None


def describe_error(error: Any) -> str:
    """The message in any provider's error value, on one line."""
    text = _message(_innermost(error))
    return shorten(" ".join(text[: 4 * MAX_MESSAGE_CHARACTERS].split()), MAX_MESSAGE_CHARACTERS) or "error"


def visible_text(body: str) -> str:
    """Return the words of an HTML error page, without its tags, styles and scripts. Other text stays."""
    if not _HTML.search(body[:1000]):
        return body
    parser = _TextCollector()
    parser.feed(body)
    # A page's heading mostly repeats its title.
    return " ".join(dict.fromkeys(parser.texts)) or "an HTML page with no text"


class _TextCollector(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.texts: list[str] = []

    def handle_data(self, data: str) -> None:
        if self.cdata_elem not in ("script", "style") and data.strip():
            self.texts.append(" ".join(data.split()))

    def parse_marked_section(self, i: int, report: bool = True) -> int:
        # The base class raises on one that it does not know.
        return self.parse_bogus_comment(i)


def _innermost(error: Any) -> Any:
    if isinstance(error, dict) and error.get("errors"):
        error = error["errors"]
    if isinstance(error, list) and len(error) == 1:
        error = error[0]
    while isinstance(error, dict) and error.get("error") and isinstance(error["error"], dict):
        error = error["error"]
    return error


def _message(error: Any) -> str:
    if isinstance(error, dict):
        if error.get("error") and isinstance(error["error"], str):
            return error["error"]
        error = next((error[key] for key in _MESSAGE_KEYS if error.get(key)), error)
    return error if isinstance(error, str) else compact_json(error)
