"""What the credentials of well-known services look like."""

import re
from collections.abc import Iterator

from wiretape.streams.framings.base import Span

_URL_SAFE = "[A-Za-z0-9_-]"
_ALPHANUMERIC = "[A-Za-z0-9]"
#: Prefixes, and what follows each. docs/tapes.md lists them.
SHAPES = {
    ("sk-", "csk-", "nvapi-", "glpat-", "github_pat_"): f"{_URL_SAFE}{{20,}}+",
    ("gsk_", "xai-", "pplx-", "hf_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_"): f"{_ALPHANUMERIC}{{30,}}+",
    ("sk_live_", "sk_test_", "whsec_"): f"{_ALPHANUMERIC}{{20,}}+",
    ("xoxa-", "xoxb-", "xoxp-", "xoxs-"): f"[0-9]{_URL_SAFE}{{15,}}+",
    ("AIza", "ya29."): f"{_URL_SAFE}{{30,}}+",
    ("AKIA", "ASIA"): f"[A-Z0-9]{{16}}(?!{_ALPHANUMERIC})",
    ("eyJ",): rf"{_URL_SAFE}{{8,500}}+\.eyJ{_URL_SAFE}{{8,}}+\.{_URL_SAFE}*+",
    ("-----BEGIN ",): r"[A-Z ]{0,20}PRIVATE KEY-----(?:(?:\s|\\++[nr])*+(?:[A-Za-z0-9+/=]|\\++/)++(?!:))*+",
}


def _pattern(prefix: str, rest: str) -> str:
    # A key starts a word, or follows an escape such as \n. Looking back after the prefix keeps the scan fast.
    start = re.escape(prefix)
    boundary = rf"(?<!{_ALPHANUMERIC}{start})|(?<=\\[nrt]{start})|(?<=\\u....{start})|(?<=%..{start})"
    return f"{start}(?:{boundary}){rest}" if prefix[0].isalnum() else start + rest


_KEY = re.compile(
    "|".join(_pattern(prefix, rest) for prefixes, rest in SHAPES.items() for prefix in prefixes).encode()
)
_SLUG = re.compile(rb"[a-z]{1,15}+(?:-[a-z]{1,15}+){3,}+")


def find_keys(text: bytes) -> Iterator[Span]:
    return (found.span() for found in _KEY.finditer(text) if not _SLUG.fullmatch(found[0]))
