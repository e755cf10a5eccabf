"""Judges a value by its look: an ordinary word, a stand-in for a secret, or a generated string."""

import re

#: A shorter value is too likely to occur by chance, unless it mixes letters and digits.
MIN_SECRET_BYTES = 8
_MIN_MIXED_BYTES = 6
_MIN_RANDOM_BYTES = 16

_WORD = re.compile(
    rb"""[A-Z]{1,20} | [A-Za-z][a-z]{1,19}(?:[A-Z][a-z]{2,10}|[A-Z]{2,4})? | [\d.:-]{1,12}
    | (?![ersp]k[-_]|.{12})[A-Za-z]{2,}[-_\ ][a-z]{2,}(?<!key)(?<!token)(?<!secret)
    | (?i:python|llama|qwen|gemma|gpt|sha|base|oauth|postgres|mysql|redis|ubuntu)-?(?:\d\d?|256)""",
    re.VERBOSE,
)
_NOT_A_WORD = re.compile(rb"(?i:[^aeiouy\W\d_]{6}|.{4}secret|secret.{5}|password.{2}|.{2}password)")
_LETTER, _DIGIT = re.compile(rb"[A-Za-z]"), re.compile(rb"\d")
_TOKEN = re.compile(rb"[\w.~+/=:|-]+")
_LONG_PIECE = re.compile(rb"[A-Za-z\d]{%d,}" % _MIN_RANDOM_BYTES)
_CHANGE_OF_CLASS = re.compile(rb"[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[A-Za-z])")
_SPELLED = re.compile(rb"[A-Za-z][a-z]{3,}|[A-Z]{4,}")
_HEX = re.compile(rb"(?i:[\da-f]{%d,}|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})" % _MIN_RANDOM_BYTES)

#: Types, literals, and what a setting or a message says of a secret.
_KEYWORDS = frozenset(
    b"""str string bytes int integer number float bool boolean any object dict list array text char varchar
    unknown never void self this none null nil undefined true false yes no on off required optional default
    empty unset set missing invalid incorrect wrong expired changed hidden masked redacted removed filtered
    enabled disabled include omit same-origin inherit auto read write basic bearer digest oauth oauth2 apikey
    password passwd pass pwd pw key token value todo tbd n/a ok error dummy placeholder not-needed
    made-up string!""".split()
)
_PLACEHOLDER = re.compile(
    rb"""(?i: (?:[\w-]{0,14}[-_])?x{3,}[-_x]*$ | (?:\w{1,8}[-_])?(?:your|insert|replace|enter|choose)[-_\ ]
        | .*[-_\ ]here$ | (?:env|vault|file|op|arn|os\.environ)[:/] )
    | \W*$ | .*(?:\.\.\.|\xe2\x80\xa6|[^*]\*\*\*)                    # elided, or masked already
    | .*(?:\$\{|\$\(|\{\{|\{[\w.\[\]'"()]*\}|%\(|<[\w\ -]+>)         # a template
    | \$(?:[A-Z_][A-Z\d_]*|[a-z_]+|\d|env:\w+)(?:/|$) | %(?:[a-z]|\w+%)$   # a variable
    | [\^~<>=v]{0,2}\d+\.\d+\.\d+(?:-[a-z]+[.\d]*)?$ | 0x[\da-fA-F]{40}$  # a version, or a wallet's address
    | [.#][a-z-]+$ | <.*>$ | \[[A-Za-z_\ ]+\]$
    | .*(?:\\[dsw]|\][*+{])                                          # a regular expression
    | \w+://                                                         # a URL's login is found apart""",
    re.VERBOSE,
)
_PATH = re.compile(rb"(?:~|\.{0,2}|[A-Z]:)[/\\][\w./\\ -]+$|[\w./-]+\.(?:json|pem|key|txt|ya?ml|env|p12)$")
_SENTENCE = re.compile(
    rb"(?i:(?<!\S)(?:the|an?|is|are|was|to|of|for|or|in|not|no|must|your|this|with"
    rb"|password|key|token|secret)(?![^\s.,:]))"
)


def is_ordinary(value: bytes) -> bool:
    """Whether a value could be an ordinary word or number, and so must not be masked wherever it occurs."""
    if _WORD.fullmatch(value) and not _NOT_A_WORD.search(value):
        return True
    return len(value) < MIN_SECRET_BYTES and not is_mixed(value)


def is_mixed(value: bytes) -> bool:
    """Whether a value is one word of letters and digits, as most passwords are."""
    if len(value) < _MIN_MIXED_BYTES or b" " in value:
        return False
    return bool(_LETTER.search(value) and _DIGIT.search(value))


def is_random(value: bytes) -> bool:
    """Whether a value looks generated, as a key, a hash or a UUID does."""
    if len(value) < _MIN_RANDOM_BYTES or not _TOKEN.fullmatch(value):
        return False
    if is_hex(value) or any(map(is_mixed, _LONG_PIECE.findall(value))):
        return True
    return len(_CHANGE_OF_CLASS.findall(value)) > len(value) / 4


def is_scrambled(value: bytes) -> bool:
    """Whether a value is a generated password, whose symbols may by chance read as a template or a call."""
    if len(value) < MIN_SECRET_BYTES or any(sign in value for sign in (b" ", b"...", b"***", b"://")):
        return False
    return len(_CHANGE_OF_CLASS.findall(value)) > 2 and len(_SPELLED.sub(b"", value)) > len(value) / 2


def is_hex(value: bytes) -> bool:
    """Whether a value is a long hexadecimal number or a UUID, which is more often an id than a key."""
    return _HEX.fullmatch(value) is not None and not value.isdigit()


def is_placeholder(value: bytes) -> bool:
    """Whether a value only stands for a secret: a type, a variable, a template or a path."""
    if value.strip().lower() in _KEYWORDS or _PLACEHOLDER.match(value):
        return True
    return _PATH.match(value) is not None and not is_random(value)


def is_password(value: bytes) -> bool:
    """Whether a value that stands where only a password does, as in a URL's login, is one."""
    return is_scrambled(value) or not is_placeholder(value)


def is_sentence(value: bytes) -> bool:
    """Whether a value reads as a label or a message about a secret, and not as a passphrase."""
    if b" " not in value or not _SENTENCE.search(value):
        return False
    return all(is_ordinary(word) or not is_mixed(word) for word in value.split())
