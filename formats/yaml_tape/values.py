"""Reads typed values from YAML nodes. An error gives the line, the key and what was expected.

The key decides a scalar's type, and its look does not: `reply: no` is the text "no".
"""

import base64
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple, TypeVar

import yaml

from wiretape.core.jsontext import shorten

T = TypeVar("T", bound=str)

#: In a chunk these stand for line ends, so that it fits on one line and its JSON needs no escapes.
LINE_END_SIGNS = {"\n": "↵", "\r": "␍"}
_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {f"{_TAG}{name}" for name in ("str", "seq", "map", "binary")}
_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {"true": True, "false": False}
# What both JSON and YAML 1.1 take for a number, so that any tool that rewrites a tape keeps its types.
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,4000})(\.[0-9]+(?:[eE][-+][0-9]{1,3})?)?")
_TIGHT_COMMENT = re.compile(r" #[^\s#]")
_MAX_DIGITS = 18
_MAX_MILLISECONDS = 10**11


class Value(NamedTuple):
    node: yaml.Node
    #: The key that it stands under.
    key: str
    #: The lines of the whole file.
    source: list[str]

    @property
    def line(self) -> int:
        return int(self.node.start_mark.line) + 1

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.node, yaml.ScalarNode)

    @property
    def is_null(self) -> bool:
        return self._is_unquoted and self.node.value in _NULLS

    @property
    def _is_unquoted(self) -> bool:
        return self.is_scalar and not getattr(self.node, "style", None)

    @property
    def _is_in_braces(self) -> bool:
        return bool(getattr(self.node, "flow_style", False))

    def error(self, cause: str) -> ValueError:
        return ValueError(f"line {self.line}: {shorten(self.key, 40)}: {cause}")

    def expected(self, what: str, advice: str = "") -> ValueError:
        if self.is_scalar:
            found = "nothing" if self.is_null else repr(shorten(self.node.value, 40))
        else:
            found = "a mapping" if self.is_mapping else "a list"
        return self.error(f"expected {what}, not {found}{advice}")

    def text(self) -> str:
        self._check_tag()
        if not self.is_scalar:
            raise self.expected("text", ". Put text in quotes if it starts with [ or {, or holds a colon")
        return str(self.node.value)

    def whole_text(self) -> str:
        """Reads text, but refuses such as `Order #5`, of which YAML keeps only the start."""
        end = self.node.end_mark
        line = "".join(self.source[end.line : end.line + 1])
        if self._is_unquoted and _TIGHT_COMMENT.match(line, end.column):
            raise self.error(
                "YAML takes the rest of this text for a comment. Quote it, or put a space after #"
            )
        return self.text()

    def integer(self, least: int, most: int, what: str = "a whole number") -> int:
        text = self.node.value if self.is_scalar else ""
        if text.isascii() and text.isdecimal() and len(text) <= _MAX_DIGITS and least <= int(text) <= most:
            return int(text)
        raise self.expected(f"{what} from {least:,} to {most:,}")

    def boolean(self) -> bool:
        return _BOOLEANS[self.choice(_BOOLEANS)]

    def microseconds(self) -> int | None:
        """Reads a time that is written in milliseconds."""
        return None if self.is_null else self.integer(0, _MAX_MILLISECONDS, "milliseconds") * 1000

    def choice(self, options: Iterable[T]) -> T:
        by_name = {str(option): option for option in options}
        text = self.node.value.strip().lower() if self.is_scalar else ""
        if text not in by_name:
            raise self.expected(f"one of {', '.join(by_name)}", _suggestion(text, by_name))
        return by_name[text]

    def items(self) -> list["Value"]:
        """Reads a list. Anything else counts as a list of one."""
        self._check_tag()
        if self.is_list:
            return [Value(item, self.key, self.source) for item in self.node.value]
        return [self]

    def entries(self) -> dict[str, "Value"]:
        """Reads a mapping whose keys can be anything."""
        self._check_tag()
        if not self.is_mapping:
            raise self.expected("keys with values")
        merged, entries = {}, {}
        for key_node, node in self.node.value:
            key = self._replace(node=key_node)
            if (name := key.text()) in entries:
                raise key.error(f"the key {shorten(name, 40)!r} is here twice. Is a - missing before it?")
            if name == "<<" and key._is_unquoted:
                merged = Value(node, name, self.source).entries()
            else:
                entries[name] = Value(node, name, self.source)
        return merged | entries

    def fields(self, keys: Iterable[str], advice: Mapping[str, str] | None = None) -> dict[str, "Value"]:
        """Reads a mapping that may have only these keys. `advice` is for wrong keys that people often try."""
        fields = {}
        for name, value in self.entries().items():
            key = name.lower()
            if key in fields:
                raise value.error("this key is here twice")
            if key not in keys:
                raise self._unknown(name, value, list(keys), (advice or {}).get(key))
            fields[key] = value
        return {key: value for key, value in fields.items() if not value.is_null}

    def data(self) -> Any:
        """Reads any JSON value."""
        if self.is_mapping:
            entries = self.entries()
            for value in entries.values() if self._is_in_braces else ():
                # YAML reads {city:Oslo}, and the end of {say: Hello, world}, as a key with no value.
                if value._is_unquoted and not value.node.value:
                    raise value.error("no value follows. Put a space after a colon, and a comma in quotes")
            return {key: value.data() for key, value in entries.items()}
        if self.is_list:
            return [item.data() for item in self.items()]
        text = self.text()
        if not self._is_unquoted:
            return text
        if number := _NUMBER.fullmatch(text):
            return float(text) if number[1] else int(text)
        if text.lower() in _BOOLEANS:
            return _BOOLEANS[text.lower()]
        return None if self.is_null else self.whole_text()

    def content(self) -> bytes:
        """Reads bytes: text, `!!binary`, or a list of both."""
        if self.is_list:
            return b"".join([item.content() for item in self.items()])
        if self.node.tag != f"{_TAG}binary":
            text = self.text()
            for character, sign in LINE_END_SIGNS.items():
                text = text.replace(sign, character)
            return text.encode()
        try:
            return base64.b64decode("".join(self.text().split()), validate=True)
        except ValueError:
            raise self.expected("base64") from None

    def _check_tag(self) -> None:
        if self.node.tag not in _PLAIN_TAGS:
            tag = shorten(self.node.tag.replace(_TAG, "!!"), 60)
            raise self.error(f"a tape is plain data, and takes no tag such as {tag}. If it is text, quote it")

    def _unknown(self, name: str, value: "Value", keys: list[str], advice: str | None) -> ValueError:
        hint = f". {advice}" if advice else _suggestion(name.lower(), keys)
        if not hint and value.is_null and self._is_in_braces:
            hint = ". Between { and }, put text that holds a comma in quotes"
        key_node = next((key for key, node in self.node.value if node is value.node), value.node)
        if self._is_in_braces and getattr(key_node, "style", None) == '"':
            hint = ". To send JSON as text, put it in single quotes"
        expected = hint or f": expected one of {', '.join(keys)}"
        return self._replace(node=key_node).error(f"unknown key {shorten(name, 40)!r}{expected}")


def _suggestion(word: str, known: Iterable[str]) -> str:
    close = get_close_matches(word[:40], list(known), n=1)
    return f". Did you mean {close[0]}?" if close else ""
