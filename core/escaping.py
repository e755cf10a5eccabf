"""Makes recorded text safe and short enough to show in a terminal or on a page."""

import re

from wiretape.core.units import plural

# Control characters, those that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(text: str, keep: str = "") -> str:
    """Escape each character that could steer a terminal or mislead a reader, except those in `keep`."""

    def escape(found: re.Match[str]) -> str:
        return found[0] if found[0] in keep else ascii(found[0])[1:-1]

    return _UNSAFE.sub(escape, text)


def abridged(text: str, characters: int, lines: int | None = None) -> str:
    """Cut the middle out of a long text. The end stays, since that is where a stream breaks."""
    head, tail = text[: characters // 2], text[-characters // 2 :]
    if len(text) <= characters:
        head = tail = text
        if lines is None or text.count("\n") < lines:
            return text
    if lines is not None:
        head = "\n".join(head.split("\n")[: lines // 2])
        tail = "\n".join(tail.split("\n")[-(lines // 2) :])
    return f"{head}\n… {plural(len(text) - len(head) - len(tail), 'character')} left out …\n{tail}"
