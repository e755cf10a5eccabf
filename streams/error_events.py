"""The ways in which a body reports an error, whatever its dialect."""

from contextlib import suppress

from wiretape.streams.answer import Answer, describe_error
from wiretape.streams.failure_words import has_failure_word
from wiretape.streams.jsontext import parse_json

_PLAIN_ERROR_BYTES = 200


def names_error(event_name: str) -> bool:
    return event_name == "error" or event_name.endswith("Exception")


def says_failure(data: bytes) -> bool:
    """`data` is an event that is not JSON."""
    return has_failure_word(data[:_PLAIN_ERROR_BYTES].decode(errors="replace"))


def read_stray_error(stray: bytes, answer: Answer) -> None:
    """`stray` is the lines of an event stream that belong to no event."""
    if stray.startswith(b"error:"):
        answer.fail(describe_error_bytes(stray.removeprefix(b"error:")))
    else:
        with suppress(ValueError):
            answer.fail_on(parse_json(stray).get("error"))


def describe_error_bytes(error: bytes) -> str:
    try:
        return describe_error(parse_json(error))
    except ValueError:
        return describe_error(error.decode(errors="replace"))
