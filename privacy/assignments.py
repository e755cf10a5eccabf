"""Finds the values that a text gives to credentials' names: in JSON, YAML, .env files, headers and code.

A word after `DB_PASSWORD=` is a secret, and the one in `connect(password=value)` is not. So three things are
weighed: how surely the name is a credential's, whether the value stands where a literal does, and its look.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from wiretape.core.framing.base import Span
from wiretape.privacy.names import Secrecy, is_named_id, secrecy, words_of
from wiretape.privacy.values import (
    MIN_SECRET_BYTES,
    is_hex,
    is_mixed,
    is_ordinary,
    is_placeholder,
    is_random,
    is_scrambled,
    is_sentence,
)

#: How far from a name its line is read.
_CONTEXT_BYTES = 120
#: A value is judged by its start.
_JUDGED_BYTES = 300

#: The end of a name that may be a credential's, in lower case. The search starts from these.
NAME_END = rb"(?:key|token|secret|pass|pw|auth|cred|cookie|bearer|jwt)[\w-]{0,24}+"
_COLOURS = rb"(?:\x1b\[[\d;]*+[mk])*+"
_ASSIGNMENT = re.compile(
    rb"""(?P<name>%b) [\\"'`*\]]{0,4}+ %b (?:
        (?P<field> [^a-z]{1,60}+ (?:(?:type|sensitive)\W++\w++[^a-z]++){0,2} value [\\"']*+\ ?[:=])
      | (?P<tag> >)
      | [\ \t]*+ (?P<equals> :=|=>|=(?!=) | :\ ?[\w.\[\]|&\ ]{1,30}+(?<=\ )=(?=\ \w?["']) )
      | [\ \t]*+ (?P<loose> (?<=["']), | :- | ={2,3} | \|\| | \?\? )
      | [\ \t]*+ (?P<colon> : (?:\*\*(?!\*) | \ [|>]-?\s++)? )
      | (?P<space> [\ \t]++ (?:(?:is:?|or)\ )? )
    ) %b [\ \t]*+ %b (?P<list> \[\s*+(?=[\\"']) | \r?\n\ *+-\ )?"""
    % (NAME_END, _COLOURS, _COLOURS, _COLOURS),
    re.VERBOSE,
)
_NAME_START = re.compile(rb"(?: (?i:ipa|ssecca|terces)|[\w-])*+")  # Matched backwards: "API key" is one name.

# What follows a closing quote in JSON. No value crosses such a quote, so masking leaves JSON valid.
_AFTER_STRING = rb"(?:[\s,:}\]]|\Z)"
_QUOTED = re.compile(
    rb"""(?:[bfru$@]|Secret\w*+\()? (?:
        " ((?:[^"\\\n]|\\.)*+)
      | \\++" ((?:[^"\\\n]|\\[^"\\\n])*+)
      | \\*+' ((?:[^'"\\\n]|"(?!%b)|\\[^'\n])*+)
      | ` ([^`"\\\n]*+) )"""
    % _AFTER_STRING,
    re.VERBOSE,
)
_CLOSING_QUOTE = re.compile(rb'"%b' % _AFTER_STRING)
_CODE_AFTER_QUOTE = re.compile(rb"""["'`][\s,)+;.]""")
_ELEMENT = re.compile(rb'[^<>"\\\n]++(?=</)')
_CHARACTER = rb"""[^\x00- "'`\\&;,<]|\\[^nrtu"'\\\s]"""
_BARE = re.compile(rb"(?:%b|[&;,](?![\w. ]{1,30}=|\s))++" % _CHARACTER)
#: In a .env file the whole word is the value.
_BARE_WORD = re.compile(rb"""(?:%b|[&;,<]|["'`](?=\w))++""" % _CHARACTER)
_SCHEME = re.compile(rb"(?i:bearer|basic|token|api-?key|key|bot) ++(?=[^\s\"'])")
_COOKIE = re.compile(rb'(?:^|[ ;"\'])[\w.-]++=([^\s;"\'\\]++)')
_NEXT_ITEM = re.compile(rb"""\\*+["']?(?:\s*+,\s*+(?=[\\"'])|\r?\n *+- )""")

# Indentation, or what cat -n, grep, diff or a string's opening quote puts before a line.
_LINE_START = re.compile(rb"""(?:^|["'`]|[:-]\d++[:-])[^A-Za-z"'`=(,]*+(?:[\w-]++\.)*+\Z""")
_COLUMN_ZERO = re.compile(rb"""(?:^[+-]?|["']|\d(?:\t|:|\xe2\x86\x92))\Z""")
_LINE_END = re.compile(rb"""["'`]|[ \t]*+(?:[\r\n]|\\[nr"']|(?<=\s)[#-]|\Z)""")
_DIRECTIVE = re.compile(rb"(?:\blogin \S++|\bENV)\s++\Z")
_IDENTIFIER = rb"_*+(?:[A-Za-z]++\d{0,3}+_*+)++"
_NAMES = re.compile(rb"[$@:&*!?#]{0,2}%b(?:(?:\??\.|->|::|[|+])%b)*+[?!]?" % (_IDENTIFIER, _IDENTIFIER))
_CAMEL_CASE = re.compile(
    rb"[A-Z]{0,4}+[a-z]{2,}+(?:[A-Z][a-z]++|\d++)*+[A-Z]{0,4}|[A-Z\d]++|\w++(?:\.\w++)++"
)
_CALL = re.compile(
    rb"""[(\[{]|[.^\\][*+\w]\W|(?:[\w$]++\.)++\w++\(|%b[(\[<{](?:.*[)\]>}]|[\s"'\\(\[{]*+$)"""
    % _NAMES.pattern
)
_ALSO_A_STATUS = re.compile(r"(?i:authorization|credentials?)$")
_SYMBOL = re.compile(rb"\w[!@#$%^&*]|\w-\w+-\w")
#: The start of a value was masked in an earlier delta.
_PARTLY_MASKED = re.compile(rb"\*{6,}+[^\s*]")


@dataclass(slots=True)
class _Value:
    name: str
    #: The name of the group in _ASSIGNMENT.
    separator: str
    #: Whether white space stands next to the separator.
    spaced: bool
    text: bytes
    #: It is in quotes or tags, or follows a scheme such as Bearer, and so is no variable.
    delimited: bool
    has_scheme: bool
    #: The line before the name, and the text after the value.
    before: bytes
    after: bytes

    @property
    def is_variable_name(self) -> bool:
        return self.name.isupper() and self.separator in ("equals", "colon", "field")

    def is_secret(self, level: Secrecy) -> bool:
        text = self.text
        if _PARTLY_MASKED.match(text):
            return True
        if level is Secrecy.CERTAIN and self._is_literal() and is_scrambled(text):
            return True
        if is_placeholder(text) or self._repeats_a_name() or (not self.delimited and self._is_code()):
            return False
        may_be_words = "phrase" in self.name.lower() or (self.is_variable_name and not self.spaced)
        if is_sentence(text) and not may_be_words:
            return False
        if level is Secrecy.POSSIBLE:
            return self._looks_the_part() and not is_named_id(self.name)
        if level is Secrecy.LIKELY:
            return self._is_token()
        if self.separator == "loose" and self.after[1:2] == b",":
            return is_random(text)  # the next in a list of names
        if is_mixed(text) and not is_ordinary(text):
            return True
        if self.separator in ("loose", "list", "space"):
            return is_random(text) or (self.separator == "space" and self._is_argument())
        are_words = all(map(_NAMES.fullmatch, text.split(b", ")))
        if are_words and _ALSO_A_STATUS.search(self.name) and not self.has_scheme:
            return False  # a type, a degree or a decision
        return self.delimited or self._is_setting() or _SYMBOL.search(text) is not None

    def _is_literal(self) -> bool:
        if self.delimited:
            return self.separator in ("equals", "colon", "field", "tag")
        if self.separator == "colon":
            return bool(_LINE_START.search(self.before) and _LINE_END.match(self.after))
        return self.separator == "equals" and self.name.isupper() and not self.spaced

    def _looks_the_part(self) -> bool:
        """A name such as `PASSWORD_ADMIN` may as well be a setting's, so the value has to look generated."""
        name, text = words_of(self.name), self.text
        if "password" in name and (self.delimited or self.is_variable_name) and is_scrambled(text):
            return True
        return is_random(text) and (self.is_variable_name or "api-key" in name)

    def _is_token(self) -> bool:
        """Under a name such as `key` or `token`, which much else has too, the value's look decides."""
        name, text = words_of(self.name), self.text
        if self.name == "PASS" and self.separator == "colon":
            return False  # a test runner's line
        if name == "pwd" and self.before.endswith(b";") and self.after.startswith(b";"):
            return True  # a connection string
        if self.is_variable_name and self.name not in ("KEY", "PWD"):
            # With spaces it is a constant in code, where a key is more often a dictionary's.
            is_constant = self.spaced and self.separator == "equals"
            return is_random(text) or not (is_constant or is_ordinary(text) or b" " in text)
        if name == "key":
            return is_random(text) and not is_hex(text) and b"." not in text and text.count(b"/") < 2
        if name.endswith(("key", "oauth")) or self.separator in ("loose", "list", "space"):
            return is_random(text)
        return is_random(text) or (len(text) > MIN_SECRET_BYTES and is_mixed(text) and text.isascii())

    def _repeats_a_name(self) -> bool:
        """As in `API_KEY = "x-api-key"`, or `api_key: OPENAI_API_KEY`."""
        text = self.text.decode("latin-1")
        if text.isupper() and text.isidentifier() and secrecy(text) >= Secrecy.LIKELY:
            return "_" in text or text.isalpha()
        words = words_of(text)
        return secrecy(text) >= Secrecy.LIKELY and (words.startswith("x-") or words in words_of(self.name))

    def _is_code(self) -> bool:
        text = self.text
        if _CALL.match(text + self.after.partition(b"\n")[0]):
            return True
        if not _NAMES.fullmatch(text) or is_random(text) or (self.is_variable_name and self._is_setting()):
            return False
        if not text.isalnum():
            is_one_name = text.rstrip(b"!").replace(b"_", b"").isalnum()
            return not (is_one_name and self._is_setting()) or self._names_secret()
        # `password1` is a variable, and `password123` a password.
        return self._names_secret() and not text[-2:].isdigit()

    def _names_secret(self) -> bool:
        is_snake_case = b"_" in self.text
        return secrecy(self.text.decode("latin-1")) >= (Secrecy.POSSIBLE if is_snake_case else Secrecy.LIKELY)

    def _is_setting(self) -> bool:
        """Whether a bare word stands as it does in a configuration file or a command line."""
        ends_line = _LINE_END.match(self.after) is not None
        starts_line = _LINE_START.search(self.before) is not None
        if self.separator == "colon":
            may_be_a_type = self.text[1:] != self.text[1:].lower() and _CAMEL_CASE.fullmatch(self.text)
            return starts_line and ends_line and (self.name.isupper() or not may_be_a_type)
        if self.separator == "field":
            return ends_line and not self.text.isupper()
        if self.spaced:
            at_margin = _COLUMN_ZERO.search(self.before) is not None
            return at_margin and ends_line and not (self.text.isupper() or b"_" in self.text)
        if self.after.startswith((b",", b")")) or len(self.text) < 3:
            return False
        if self.name.isupper():
            return True
        # An indented one is a keyword argument, and `e.password=t;` is minified code.
        return not self.before.isspace() and (ends_line or not self.before.endswith(b"."))

    def _is_argument(self) -> bool:
        """Whether a word after a space is the name's value, as after a flag, in .netrc or in SQL."""
        if self.delimited:
            return self.name.lower().endswith("password") and self.after.startswith(b"'")
        is_directive = self.name.startswith(("--", "require")) or _DIRECTIVE.search(self.before)
        return bool(is_directive and _LINE_END.match(self.after) and not self.text.isupper())


def find_assigned(text: bytes, outline: bytes, *, partial: bool) -> Iterator[Span]:
    """Yield the span of each secret that `text` gives to a name.

    Names are sought in `outline`, which is the text with its nested strings blanked. With `partial`, a value
    at the end of a string may go on in the next delta, and counts only if it looks like a secret already.
    """
    done = 0
    for found in _ASSIGNMENT.finditer(outline.lower()):
        if found.start() < done:
            continue
        line = outline[max(found.start() - _CONTEXT_BYTES, 0) : found.end("name")].rpartition(b"\n")[2]
        length = _NAME_START.match(line[::-1]).end()  # type: ignore[union-attr]
        name = line[-length:].decode()
        if name.lower() in ("cookie", "set-cookie"):
            spans = _cookies(text, found)
        elif level := secrecy(name):
            spans = _values(text, found, name, level, line[:-length], partial)
        else:
            continue
        for span in spans:
            done = span[1]
            yield span


def _values(
    text: bytes, found: re.Match[bytes], name: str, level: Secrecy, before: bytes, partial: bool
) -> Iterator[Span]:
    """The one value after a name, or each item of a list."""
    separator = next(
        each for each in ("list", "field", "tag", "equals", "loose", "colon", "space") if found[each]
    )
    signs = text[found.end("name") : found.end()].rstrip()
    is_json_key = signs.endswith(b":") and signs[:-1].rstrip().endswith(b'"')
    position = found.end()
    if b'"' not in signs and _CLOSING_QUOTE.match(text, position):
        return
    if _CODE_AFTER_QUOTE.match(text, position) and (before + signs).count(text[position]) % 2:
        return
    is_yaml = separator == "colon" and found[0].endswith(b" ") and _LINE_START.search(before) is not None
    whole_word = is_yaml or (name.isupper() and not before.endswith(b";"))
    while place := _locate(text, position, separator, whole_word=whole_word):
        start, stop, delimited = place
        value = _Value(
            name,
            separator,
            spaced=b" " in found[0],
            text=text[start:stop][:_JUDGED_BYTES],
            delimited=delimited,
            has_scheme=delimited and text[start - 1 : start] == b" ",
            before=before,
            after=text[stop : stop + _CONTEXT_BYTES],
        )
        if is_json_key and not delimited:
            is_secret = level is Secrecy.CERTAIN and len(value.text) > 3 and value.text.isdigit()
        elif partial and value.after[:1] in (b"", b'"') and text[start - 1 : start] != value.after[:1]:
            is_secret = is_mixed(value.text) and value.is_secret(level)
        else:
            is_secret = value.is_secret(level)
        if is_secret:
            yield start, stop
        if not (is_secret and separator == "list" and (item := _NEXT_ITEM.match(text, stop))):
            return
        position = item.end()


def _locate(text: bytes, position: int, separator: str, *, whole_word: bool) -> tuple[int, int, bool] | None:
    """The start and end of the value at a position, without quotes or scheme, and whether it had either."""
    if separator == "tag":
        element = _ELEMENT.match(text, position)
        return element and (*element.span(), True)
    if quoted := _QUOTED.match(text, position):
        start, stop = quoted.span(quoted.lastindex or 0)
        scheme = _SCHEME.match(text, start, stop)
        return scheme.end() if scheme else start, stop, True
    if separator == "loose" and text[position - 1 : position] != b"-":
        return None
    scheme = _SCHEME.match(text, position) if separator == "colon" else None
    start = scheme.end() if scheme else position
    # The limit keeps a line of many names from being read to its end for each.
    bare = (_BARE_WORD if whole_word else _BARE).match(text, start, start + 30 * _JUDGED_BYTES)
    if not bare or bare[0].startswith((b"<", b"{", b"${")) or bare[0].endswith(b"..."):
        return None
    return start, start + len(bare[0].rstrip(b".,;:)]}>")), scheme is not None


def _cookies(text: bytes, found: re.Match[bytes]) -> Iterator[Span]:
    line = text[found.end() : found.end() + 30 * _JUDGED_BYTES].partition(b"\n")[0]
    header = line[:1] + re.split(rb"[\"']", line[1:], maxsplit=1)[0]
    if not (found["space"] or _CLOSING_QUOTE.match(header)):
        for cookie in _COOKIE.finditer(header):
            if is_mixed(cookie[1]) and len(cookie[1]) >= MIN_SECRET_BYTES and not is_placeholder(cookie[1]):
                yield found.end() + cookie.start(1), found.end() + cookie.end(1)
